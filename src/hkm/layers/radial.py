"""Gaussian units on patches: one HyperBF module of a hierarchy."""

from dataclasses import KW_ONLY
from math import prod

import numpy as np

from hkm.layers.base import Shape
from hkm.layers.linear import MAX_WIDTH, Windowed
from hkm.layers.windows import Padding, Size
from hkm.runtime.errors import InputError, check_choice, check_count
from hkm.runtime.values import frozen_array, value

NORMS = ("scalar", "diagonal", "full")


@value
class Radial(Windowed):
    """Gaussian units, exp(-|W (p - t)|^2), for every patch p and each of `width` centres t: a HyperBF module.

    With `size` 1 it also takes vectors.

    Parameters
    ----------
    size : int or tuple of int
        The window's side, or one side for each axis of the positions.
    stride : int or tuple of int, default=1
        How far the window moves at a step.
    padding : {"same", "valid", "circular", "reflect"}, int or tuple of int, default="same"
        What lies beyond the edges: enough zeros to give ceil(length / stride) outputs, nothing, the opposite edge, a
        mirror image, or this many zeros on each side. An odd cell goes at the high end.
    dilation : int or tuple of int, default=1
        The distance between the cells that a window reads.
    width : int, optional
        The number of centres, and so of output channels. By default it is the `width` of the reading.
    centers : {"data", "kmeans"} or array of shape (width, *size, channels), default="data"
        Patches of the training input, their cluster centres, or given centres.
    norm : {"scalar", "diagonal", "full"}, float or array, default="scalar"
        W: a number, a vector for its diagonal, or a matrix (rank, numbers in a patch). A name gives the form that
        training may change, starting from the multiple of the identity that puts the median distance between patches
        and centres at 1.

    Examples
    --------
    >>> from hkm.layers import Network, Radial
    >>> Network([Radial(3, width=20)]).output_shape((8, 8, 3))
    (8, 8, 20)
    """

    size: Size
    _: KW_ONLY
    stride: Size = 1
    padding: Padding = "same"
    dilation: Size = 1
    width: int | None = None
    centers: str | np.ndarray = "data"
    norm: str | float | np.ndarray = "scalar"

    def __post_init__(self) -> None:
        self._check_window()
        if self.width is not None:
            self._set(width=check_count("width", self.width, most=MAX_WIDTH))
        if isinstance(self.centers, str):
            check_choice("centers", self.centers, ("data", "kmeans"))
        else:
            self._set(centers=(centers := frozen_array("centers", self.centers)))
            if centers.ndim < 2 or self.width not in (None, len(centers)):
                raise InputError(f"centers must have a row for each of `width` units; got shape {centers.shape}.")
        if isinstance(self.norm, str):
            check_choice("norm", self.norm, NORMS)
        else:
            norm = frozen_array("norm", self.norm)
            self._set(norm=norm if norm.ndim else float(norm))

    def patch_shape(self, shape: Shape) -> Shape:
        return shape if len(shape) == 1 and self.size == 1 else super().patch_shape(shape)

    def output_shape(self, shape: Shape, width: int) -> Shape:
        patch = self.patch_shape(shape)
        if not isinstance(self.centers, str) and self.centers.shape[1:] not in (patch, (prod(patch),)):
            raise InputError(f"{self!r} needs centers of shape (count, {', '.join(map(str, patch))}) for its input.")
        if isinstance(self.norm, np.ndarray) and (self.norm.ndim > 2 or self.norm.shape[-1] != prod(patch)):
            raise InputError(f"{self!r} needs a norm with {prod(patch)} columns for its input.")
        count = (self.width or width) if isinstance(self.centers, str) else len(self.centers)
        return (*(axis.out for axis in (self.axes(shape) if len(shape) > 1 else ())), count)
