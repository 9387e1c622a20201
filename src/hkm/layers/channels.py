"""Layers that rescale or split the channels of each position."""

from dataclasses import KW_ONLY

import numpy as np
from scipy import special

from hkm.layers.base import PlainLayer, Shape
from hkm.runtime.errors import InputError, check_count, check_number
from hkm.runtime.values import value


def _root_mean_square(batch: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(batch, dtype=np.float64), axis=-1, keepdims=True)).astype(batch.dtype)


@value
class Normalize(PlainLayer):
    """Put each position's channels on the sphere where their mean square is 1. Zeros stay zeros."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = _root_mean_square(batch)
        return batch / np.where(size > 0, size, 1)


@value
class Ramps(PlainLayer):
    """relu(s - b) for every channel, then relu(-s - b): twice the channels.

    b is `threshold` times the root mean square of that position's channels, so only the best matches respond.
    """

    _: KW_ONLY
    threshold: float = 1.0

    def __post_init__(self) -> None:
        self._set(threshold=check_number("threshold", self.threshold, least=0))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], 2 * shape[-1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(np.concatenate([batch, -batch], axis=-1) - self.threshold * _root_mean_square(batch), 0)


@value
class Winner(PlainLayer):
    """Let each `size` channels in a row compete: 1 for the largest, and for any that tie with it; 0 for the rest."""

    size: int

    def __post_init__(self) -> None:
        self._set(size=check_count("size", self.size, least=2))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        if shape[-1] % self.size:
            raise InputError(f"{self!r} needs a multiple of {self.size} channels, but its input has {shape[-1]}.")
        return shape

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        rivals = batch.reshape(-1, self.size)
        return (rivals == rivals.max(axis=1, keepdims=True)).astype(batch.dtype).reshape(batch.shape)


@value
class Probabilities(PlainLayer):
    """exp(s) over its sum across each position's channels, as at the end of a classifier; with `log`, its logarithm."""

    _: KW_ONLY
    log: bool = False

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return (special.log_softmax if self.log else special.softmax)(batch, axis=-1)


@value
class Root(PlainLayer):
    """The signed square root, s / sqrt(|s| + floor). A `floor` keeps rounding errors near zero from growing."""

    _: KW_ONLY
    floor: float = 0.0

    def __post_init__(self) -> None:
        self._set(floor=check_number("floor", self.floor, least=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = np.abs(batch)
        size += max(self.floor, float(np.finfo(batch.dtype).tiny))
        return np.divide(batch, np.sqrt(size, out=size), out=size)
