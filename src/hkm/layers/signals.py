"""Layers for signals only."""

from dataclasses import KW_ONLY

import numpy as np

from hkm.layers.base import PlainLayer, Shape
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.values import value


@value
class Difference(PlainLayer):
    """The first difference of a signal, x[t + 1] - x[t], in each channel.

    Parameters
    ----------
    padding : {"valid", "circular"}, default="valid"
        "valid" gives one position fewer. With "circular" the first sample follows the last.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Difference
    >>> Difference()(np.array([[[1.0], [4.0], [9.0]]])).ravel()
    array([3., 5.])
    """

    _: KW_ONLY
    padding: str = "valid"

    def __post_init__(self) -> None:
        check_choice("padding", self.padding, ("valid", "circular"))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        if len(shape) != 2 or shape[0] < 2:
            raise InputError(f"{self!r} needs a signal (length, channels) of two samples or more; got shape {shape}.")
        return (shape[0] - (self.padding == "valid"), shape[1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch[:, 1:] - batch[:, :-1] if self.padding == "valid" else np.roll(batch, -1, axis=1) - batch
