"""Layers that take dot products with templates, and the patches that they may look at."""

from dataclasses import KW_ONLY
from math import prod

import numpy as np

from hkm.layers.base import Layer, Shape
from hkm.layers.windows import Axis, Padding, Size, check_padding, check_size, place
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.values import frozen_array, value

TEMPLATES = ("gaussian", "data", "kmeans")
PARAMETERIZATIONS = ("ntk", "improved_standard")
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
    parameterization: str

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
        check_choice("parameterization", self.parameterization, PARAMETERIZATIONS)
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
    """A convolution: the dot products of every patch with `width` templates, plus a bias for each.

    It takes signals (length, channels) or images (height, width, channels).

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
    w_std : float, default=1.0
        The scale of drawn templates. Gaussian entries have the standard deviation w_std / sqrt(fan_in), where fan_in is
        the number of entries in a template; templates from data have the norm `w_std`.
    b_std : float, default=0.0
        The standard deviation of the Gaussian biases. 0 means no bias.
    width : int, optional
        The number of templates, and so of output channels. By default it is the `width` of the reading, such as that of
        `NetworkFeatures`.
    templates : {"gaussian", "data", "kmeans"} or array of shape (width, *size, channels), default="gaussian"
        Independent normal numbers, patches of the training input, their cluster centres, or given weights, which are
        used unscaled. Only "gaussian" has an exact kernel.
    bias : array of shape (width,), optional
        Given biases, in place of Gaussian ones.
    parameterization : {"ntk", "improved_standard"}, default="ntk"
        What is trained, which changes the tangent kernel and no output: standard normal numbers that `w_std` and
        `b_std` scale, or the weights and biases themselves (Sohl-Dickstein et al., 2020). Then the layer's share of
        the tangent kernel grows with its fan-in, for which a layer with no `width` counts as 256 wide.

    Examples
    --------
    >>> from hkm.layers import Conv, Network
    >>> Network([Conv(3, stride=2, width=16)]).output_shape((8, 8, 3))
    (4, 4, 16)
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
    parameterization: str = "ntk"

    def __post_init__(self) -> None:
        self._check_window()
        self._check_templates()

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*(axis.out for axis in self.axes(shape)), self.count(self.patch_shape(shape), width))


@value
class Dense(Templated):
    """A fully connected layer: the dot products of the channels with `width` templates, plus a bias for each.

    On signals and images it acts at each position, as a convolution of size 1 does.

    Parameters
    ----------
    w_std : float, default=1.0
        The scale of drawn templates. Gaussian entries have the standard deviation w_std / sqrt(fan_in), where fan_in is
        the number of entries in a template; templates from data have the norm `w_std`.
    b_std : float, default=0.0
        The standard deviation of the Gaussian biases. 0 means no bias.
    width : int, optional
        The number of templates, and so of output channels. By default it is the `width` of the reading, such as that of
        `NetworkFeatures`.
    templates : {"gaussian", "data", "kmeans"} or array of shape (width, channels), default="gaussian"
        Independent normal numbers, channel vectors of the training input, their cluster centres, or given weights,
        which are used unscaled. Only "gaussian" has an exact kernel.
    bias : array of shape (width,), optional
        Given biases, in place of Gaussian ones.
    parameterization : {"ntk", "improved_standard"}, default="ntk"
        What is trained, which changes the tangent kernel and no output: standard normal numbers that `w_std` and
        `b_std` scale, or the weights and biases themselves (Sohl-Dickstein et al., 2020). Then the layer's share of
        the tangent kernel grows with its fan-in, for which a layer with no `width` counts as 256 wide.

    Examples
    --------
    >>> from hkm.layers import Dense, Network
    >>> Network([Dense(width=10)]).output_shape((8, 8, 3))
    (8, 8, 10)
    """

    _: KW_ONLY
    w_std: float = 1.0
    b_std: float = 0.0
    width: int | None = None
    templates: str | np.ndarray = "gaussian"
    bias: np.ndarray | None = None
    parameterization: str = "ntk"

    def __post_init__(self) -> None:
        self._check_templates()

    def patch_shape(self, shape: Shape) -> Shape:
        return shape[-1:]

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], self.count(shape[-1:], width))


@value
class PatchNorm(Windowed):
    """Put the normalised patch around each position into its channels, for a `Dense` layer to match.

    A patch p of d numbers becomes z = (p - mean) @ matrix and then z / (|z|^2 + floor)^(power / 2). A fitted matrix
    is scaled so that |z|^2 averages 1, and is averaged over the network's group so that it commutes with it.

    Parameters
    ----------
    size : int or tuple of int
        The window's side, or one side for each axis of the positions.
    stride : int or tuple of int, default=1
        How far the window moves at a step.
    padding : {"same", "valid", "circular", "reflect"}, int or tuple of int, default="reflect"
        What lies beyond the edges: enough zeros to give ceil(length / stride) outputs, nothing, the opposite edge, a
        mirror image, or this many zeros on each side. An odd cell goes at the high end.
    dilation : int or tuple of int, default=1
        The distance between the cells that a window reads.
    center : bool, default=True
        Whether the fitted matrix takes each patch's own mean away.
    whiten : float or None, default=0.01
        The share of the mean eigenvalue that ZCA whitening adds to all eigenvalues. None means no whitening.
    power : float, default=0.5
        The power of its norm by which a patch is divided: 0 keeps all of its contrast, and 1 none.
    floor : float, default=0.01
        Above 0. It keeps the noise in nearly blank patches from being amplified.
    mean : array of shape (d,), optional
        The mean patch. It is fitted unless it is given, together with `matrix`.
    matrix : array of shape (d, d), optional
        The whitening matrix. If it is given, `center` and `whiten` have no effect.

    Examples
    --------
    >>> from hkm.layers import Network, PatchNorm
    >>> Network([PatchNorm(3)]).output_shape((8, 8, 3))
    (8, 8, 27)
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
