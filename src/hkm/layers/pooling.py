"""Layers that shrink the positions."""

from dataclasses import KW_ONLY
from functools import lru_cache
from math import prod

import numpy as np
from scipy import sparse

from hkm.layers.base import Layer, PlainLayer, Shape
from hkm.layers.modes import Mode, check_mode
from hkm.layers.windows import Axis, Padding, Size, check_padding, check_size, per_axis, place, positions
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.values import value


class Pooling(Layer):
    """A layer that pools each channel over windows of positions."""

    mode: Mode

    def weights(self, shape: Shape) -> tuple[sparse.csr_array, ...]:
        """For a linear mode, the (outputs, cells) matrix that acts on each position axis."""
        raise NotImplementedError


class BoxPooling(Pooling):
    """A pooling whose windows have sharp edges."""

    def axes(self, shape: Shape) -> tuple[Axis, ...]:
        raise NotImplementedError

    @property
    def counts_padding(self) -> bool:
        return False

    def weights(self, shape: Shape) -> tuple[sparse.csr_array, ...]:
        matrices = []
        for axis in self.axes(shape):
            cells = axis.cells()
            windows, taps = np.nonzero(cells >= 0)
            counted = np.full(axis.out, axis.size) if self.counts_padding else (cells >= 0).sum(axis=1)
            share = 1 / counted[windows] if self.mode == "mean" else np.ones(len(windows))
            matrices.append(sparse.csr_array((share, (windows, cells[windows, taps])), (axis.out, axis.length)))
        return tuple(matrices)


@value
class Pool(BoxPooling):
    """Pool each channel over a sliding window.

    Parameters
    ----------
    size : int or tuple of int
        The window's side, or one side for each axis of the positions.
    stride : int or tuple of int, optional
        How far the window moves at a step. By default it is `size`, so that windows do not overlap.
    padding : {"same", "valid", "circular", "reflect"}, int or tuple of int, default="valid"
        What lies beyond the edges: enough zeros to give ceil(length / stride) outputs, nothing, the opposite edge, a
        mirror image, or this many zeros on each side. An odd cell goes at the high end.
    mode : {"mean", "sum", "max"}, Softmax or Mex, default="mean"
        How a window's numbers become one. Only "mean" and "sum" have an exact kernel.
    count_padding : bool, default=True
        Whether padding zeros count in a mean, `Softmax` and `Mex`. A max never sees them.

    Examples
    --------
    >>> from hkm.layers import Network, Pool
    >>> Network([Pool(2, mode="max")]).output_shape((8, 8, 3))
    (4, 4, 3)
    """

    size: Size
    stride: Size | None = None
    _: KW_ONLY
    padding: Padding = "valid"
    mode: Mode = "mean"
    count_padding: bool = True

    def __post_init__(self) -> None:
        self._set(size=check_size("size", self.size), padding=check_padding(self.padding))
        self._set(mode=check_mode("mode", self.mode))
        if self.stride is not None:
            self._set(stride=check_size("stride", self.stride))

    @property
    def counts_padding(self) -> bool:
        return self.count_padding and self.mode != "max"

    def axes(self, shape: Shape) -> tuple[Axis, ...]:
        axes = place(self, shape, self.size, self.stride or self.size, self.padding, 1)
        if any(axis.before >= axis.size for axis in axes):
            raise InputError(f"{self!r} has windows that hold only padding. Pad by less than the size.")
        return axes

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*(axis.out for axis in self.axes(shape)), shape[-1])


@value
class GlobalPool(BoxPooling):
    """Pool each channel over all positions, leaving a vector.

    Parameters
    ----------
    mode : {"mean", "sum", "max"}, Softmax or Mex, default="mean"
        How a channel's numbers become one. Only "mean" and "sum" have an exact kernel.

    Examples
    --------
    >>> from hkm.layers import GlobalPool, Network
    >>> Network([GlobalPool()]).output_shape((8, 8, 3))
    (3,)
    """

    _: KW_ONLY
    mode: Mode = "mean"

    def __post_init__(self) -> None:
        self._set(mode=check_mode("mode", self.mode))

    def axes(self, shape: Shape) -> tuple[Axis, ...]:
        return place(self, shape, positions(self, shape), 1, "valid", 1)

    def output_shape(self, shape: Shape, width: int) -> Shape:
        positions(self, shape)
        return shape[-1:]


@value
class SmoothPool(Pooling):
    """Average each channel onto a fixed grid, whatever the input's size, with Gaussian weights.

    Parameters
    ----------
    cells : int or tuple of int
        The grid's side, or one side for each axis of the positions.
    sigma : float, default=0.5
        The weights' standard deviation, in cells. At 0 each cell averages the positions that it touches, all alike.

    Examples
    --------
    >>> from hkm.layers import Network, SmoothPool
    >>> Network([SmoothPool(2)]).output_shape((9, 14, 3))
    (2, 2, 3)
    """

    cells: Size
    _: KW_ONLY
    sigma: float = 0.5

    mode = "mean"

    def __post_init__(self) -> None:
        self._set(cells=check_size("cells", self.cells), sigma=check_number("sigma", self.sigma, least=0))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*per_axis(self, self.cells, shape), shape[-1])

    def weights(self, shape: Shape) -> tuple[sparse.csr_array, ...]:
        counts = per_axis(self, self.cells, shape)
        return tuple(
            (_kept_smooth_weights if length <= _SHORT_AXIS else _smooth_weights)(length, count, self.sigma)
            for length, count in zip(shape, counts)
        )


def _smooth_weights(length: int, count: int, sigma: float) -> sparse.csr_array:
    # Twice the distance between centres, in units of 1 / (length * count): whole numbers keep it symmetric.
    apart = np.abs((2 * np.arange(length) + 1) * count - (2 * np.arange(count)[:, None] + 1) * length)
    if sigma == 0:
        weight = (apart < length + count).astype(np.float64)
    else:
        exponent = 0.5 * (apart / (2 * length * sigma)) ** 2
        weight = np.exp(exponent.min(axis=1, keepdims=True) - exponent)
        weight[weight < 1e-8] = 0
    return sparse.csr_array(weight / weight.sum(axis=1, keepdims=True))


# Inputs of unequal sizes are planned one by one, and ask for the same few matrices again and again.
_SHORT_AXIS = 256
_kept_smooth_weights = lru_cache(512)(_smooth_weights)


@value
class Flatten(PlainLayer):
    """Lay all positions and channels out as one vector.

    Parameters
    ----------
    channels_first : bool, default=False
        Whether the positions vary fastest, as in PyTorch. By default the channels do.

    Examples
    --------
    >>> from hkm.layers import Flatten, Network
    >>> Network([Flatten()]).output_shape((8, 8, 3))
    (192,)
    """

    _: KW_ONLY
    channels_first: bool = False

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (prod(shape),)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return (np.moveaxis(batch, -1, 1) if self.channels_first else batch).reshape(len(batch), -1)
