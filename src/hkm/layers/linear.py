"""Layers that take dot products with templates, and the patches that they may look at."""

from dataclasses import KW_ONLY
from math import prod

import numpy as np

from hkm.layers.base import Layer, Shape
from hkm.layers.windows import Axis, Padding, Size, check_padding, check_size, place
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.values import frozen_array, value

TEMPLATES = ("gaussian", "data", "kmeans")
MAX_WIDTH = 1 << 20


class Windowed(Layer):
    """A layer that slides a window over the positions."""

    size: Size
    stride: Size
    padding: Padding
    dilation: Size

    def axes(self, shape: Shape) -> tuple[Axis, ...]:
        return place(self, shape, self.size, self.stride, self.padding, self.dilation)

    def patch_shape(self, shape: Shape) -> Shape:
        return (*(axis.size for axis in self.axes(shape)), shape[-1])

    def _check_window(self) -> None:
        self._set(padding=check_padding(self.padding))
        self._set(**{name: check_size(name, getattr(self, name)) for name in ("size", "stride", "dilation")})


class Templated(Layer):
    """A layer whose channels are dot products with templates, plus a bias."""

    w_std: float
    b_std: float
    width: int | None
    templates: str | np.ndarray
    bias: np.ndarray | None

    @property
    def gaussian(self) -> bool:
        """Whether templates and biases are all drawn from centred Gaussians, as the exact kernel needs."""
        return isinstance(self.templates, str) and self.templates == "gaussian" and self.bias is None

    def count(self, patch: Shape, width: int) -> int:
        """The number of templates, having checked that given ones fit patches of this shape."""
        if isinstance(self.templates, str):
            return self.width or width
        if self.templates.shape[1:] not in (patch, (prod(patch),)):
            raise InputError(f"{self!r} needs templates of shape (count, {', '.join(map(str, patch))}) for its input.")
        return len(self.templates)

    def _check_templates(self) -> None:
        self._set(w_std=check_number("w_std", self.w_std, least=0), b_std=check_number("b_std", self.b_std, least=0))
        counts = set()
        if self.width is not None:
            self._set(width=check_count("width", self.width, most=MAX_WIDTH))
            counts.add(self.width)
        if isinstance(self.templates, str):
            check_choice("templates", self.templates, TEMPLATES)
        else:
            given = frozen_array("templates", self.templates)
            if given.ndim < 2:
                raise InputError(f"templates must have one template per row; got shape {given.shape}.")
            self._set(templates=given)
            counts.add(len(given))
        if self.bias is not None:
            bias = frozen_array("bias", self.bias)
            if bias.ndim != 1 or not counts:
                raise InputError("bias must have one number per template, and needs width or given templates.")
            self._set(bias=bias)
            counts.add(len(bias))
        if len(counts) > 1:
            raise InputError("width, templates and bias must agree on the number of templates.")


@value
class Conv(Windowed, Templated):
    """Dot products of every patch with `width` templates, plus a bias for each.

    `templates` is "gaussian" (entries of deviation w_std / sqrt(fan_in)), "data" (patches of the training input)
    or "kmeans" (their cluster centres), both at norm `w_std`, or an array (width, *size, channels), used unscaled.
    Biases are `bias` if given, else Gaussian with deviation `b_std`. `padding` is "same", "valid", "circular",
    "reflect" or a number of zero cells on each side.
    """

    size: Size
    _: KW_ONLY
    stride: Size = 1
    padding: Padding = "same"
    dilation: Size = 1
    w_std: float = 1.0
    b_std: float = 0.0
    width: int | None = None
    templates: str | np.ndarray = "gaussian"
    bias: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._check_window()
        self._check_templates()

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*(axis.out for axis in self.axes(shape)), self.count(self.patch_shape(shape), width))


@value
class Dense(Templated):
    """Dot products of the channels at each position with `width` templates. Arguments are as for `Conv`."""

    _: KW_ONLY
    w_std: float = 1.0
    b_std: float = 0.0
    width: int | None = None
    templates: str | np.ndarray = "gaussian"
    bias: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._check_templates()

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], self.count(shape[-1:], width))


@value
class PatchNorm(Windowed):
    """Put the normalised patch around each position into its channels, for a `Dense` layer to match.

    A patch p becomes z = (p - mean) @ matrix and then z / (|z|^2 + floor)^(power / 2). Unless they are given,
    `mean` and `matrix` are fitted: `center` takes each patch's own mean away, and `whiten` is the share of the
    mean eigenvalue that ZCA whitening adds to all (None for no whitening). The matrix is scaled so that |z|^2
    averages 1, and is averaged over the network's group so that it commutes with it.
    """

    size: Size
    _: KW_ONLY
    stride: Size = 1
    padding: Padding = "reflect"
    dilation: Size = 1
    center: bool = True
    whiten: float | None = 0.01
    power: float = 0.5
    floor: float = 0.01
    mean: np.ndarray | None = None
    matrix: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._check_window()
        self._set(power=check_number("power", self.power, least=0), floor=check_number("floor", self.floor, above=0))
        if self.whiten is not None:
            self._set(whiten=check_number("whiten", self.whiten, above=0))
        if self.mean is not None or self.matrix is not None:
            mean, matrix = frozen_array("mean", self.mean), frozen_array("matrix", self.matrix)
            if mean.ndim != 1 or matrix.shape != mean.shape * 2:
                raise InputError("PatchNorm needs a mean of shape (d,) together with a matrix of shape (d, d).")
            self._set(mean=mean, matrix=matrix)

    def output_shape(self, shape: Shape, width: int) -> Shape:
        depth = prod(self.patch_shape(shape))
        if self.mean is not None and len(self.mean) != depth:
            raise InputError(f"{self!r} is for patches of {len(self.mean)} numbers, but its input's have {depth}.")
        return (*(axis.out for axis in self.axes(shape)), depth)
