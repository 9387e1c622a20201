"""Each layer whose arrays are all given, as a module on channels-first batches, on any device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce as fold
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hkm.layers import HW, Add, Attention, Conv, Dense, Dropout, FilterBank, GlobalPool, PatchNorm, Radial
from hkm.layers.base import Layer, Shape
from hkm.layers.pooling import BoxPooling, Pooling
from hkm.layers.structure import Branching
from hkm.torch import plain
from hkm.torch.geometry import Action, Windows, array, tensor
from hkm.torch.modes import reduce

MECHANISMS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda scores: scores.softmax(-1),
    "relu": torch.relu,
    "abs": torch.abs,
    "identity": lambda scores: scores,
}


class Reading(nn.Module):
    """A layer for items whose channels-last shape is `shape`."""

    def __init__(self, layer: Any, shape: Shape) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, batch: Tensor) -> Tensor:
        return plain.apply(self.layer, batch)

    def current(self) -> Layer:
        """The layer with the weights that the module has now."""
        return self.layer

    def extra_repr(self) -> str:
        return repr(self.layer)


class Linear(Reading):
    """Conv or Dense. The templates are `weight_scale * weight`, and likewise the biases."""

    def __init__(self, layer: Conv | Dense, shape: Shape, patch: Shape | None = None) -> None:
        super().__init__(layer, shape)
        self.windows = Windows(layer.axes(shape)) if isinstance(layer, Conv) else None
        patch = patch or layer.patch_shape(shape)
        self.weight = nn.Parameter(tensor(np.moveaxis(np.reshape(layer.templates, (-1, *patch)), -1, 1)))
        self.bias = None if layer.bias is None else nn.Parameter(tensor(layer.bias))
        self.weight_scale = self.bias_scale = 1.0

    def factor_out(self, weight_scale: float, bias_scale: float) -> None:
        """Keep the function, and move these factors out of the parameters."""
        self.weight_scale, self.bias_scale = weight_scale, bias_scale
        self.weight.data /= weight_scale or 1
        if self.bias is not None:
            self.bias.data /= bias_scale

    def arrays(self) -> tuple[Tensor, Tensor | None]:
        return _scaled(self.weight, self.weight_scale), _scaled(self.bias, self.bias_scale)

    def forward(self, batch: Tensor) -> Tensor:
        if self.weight_scale != 1 and batch.numel() < self.weight.numel():  # scale whichever is smaller
            return self.match(self.weight_scale * batch, self.weight, _scaled(self.bias, self.bias_scale))
        return self.match(batch, *self.arrays())

    def match(self, batch: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if batch.ndim == 2:
            return functional.linear(batch, weight, bias)
        convolve = functional.conv1d if batch.ndim == 3 else functional.conv2d
        if (windows := self.windows) is None:
            return convolve(batch, weight.reshape(*weight.shape, *[1] * (batch.ndim - 2)), bias)
        padded = batch if windows.margins else windows.pad(batch)
        return convolve(padded, weight, bias, windows.stride, windows.margins or 0, windows.dilation)

    def current(self) -> Layer:
        weight, bias = self.arrays()
        return replace(self.layer, templates=array(weight.movedim(1, -1)), bias=None if bias is None else array(bias))


def _scaled(parameter: Any, scale: float) -> Any:
    return parameter if parameter is None or scale == 1 else scale * parameter


class Orbits(Reading):
    """HW. Only one template of each orbit is a parameter, so training cannot break the symmetry."""

    def __init__(self, layer: HW, shape: Shape) -> None:
        super().__init__(layer, shape)
        self.linear = Linear(layer.linear, shape, layer.patch_shape(shape))
        self.action = Action(layer.group, layer.patch_shape(shape))

    def forward(self, batch: Tensor) -> Tensor:
        weight, bias = self.linear.arrays()
        if self.linear.windows is None:
            products = functional.linear(self.action(batch).flatten(2), weight.flatten(1), bias)
        else:
            biases = None if bias is None else bias.repeat(self.action.order)
            products = self.linear.match(batch, self.action(weight).flatten(0, 1), biases)
            products = products.unflatten(1, (self.action.order, -1)).transpose(0, 1)
        return reduce(self.layer.pool, plain.apply(self.layer.activation, products), -products.ndim)

    def current(self) -> Layer:
        return replace(self.layer, linear=self.linear.current())


class Heads(Reading):
    """Attention."""

    def __init__(self, layer: Attention, shape: Shape) -> None:
        super().__init__(layer, shape)
        # Not a ModuleDict, which has methods named `keys` and `values`.
        self.projections = nn.ModuleList(Linear(projection, shape) for projection in layer.projections().values())

    def forward(self, batch: Tensor) -> Tensor:
        split = (self.layer.heads, -1)
        keys, values, *queries = (project(batch).flatten(2).unflatten(1, split) for project in self.projections)
        scores = (queries[0] if queries else keys).mT @ keys * self.layer.score_scale(keys.shape[2])
        weights = MECHANISMS[self.layer.mechanism](scores)
        return (values @ weights.mT).flatten(1, 2).unflatten(2, batch.shape[2:])

    def current(self) -> Layer:
        return replace(self.layer, **dict(zip(self.layer.projections(), current_chain(self.projections))))


class Masks(Reading):
    """Dropout."""

    def forward(self, batch: Tensor) -> Tensor:
        return functional.dropout(batch, self.layer.rate, self.training)


class Patches(Reading):
    """PatchNorm. Its whitening is a constant, not a parameter."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, layer: PatchNorm, shape: Shape) -> None:
        super().__init__(layer, shape)
        assert layer.mean is not None and layer.matrix is not None
        self.windows = Windows(layer.axes(shape))
        self.register_buffer("mean", tensor(layer.mean))
        self.register_buffer("matrix", tensor(layer.matrix))

    def forward(self, batch: Tensor) -> Tensor:
        white = (self.windows.patches(batch) - self.mean) @ self.matrix
        squares = white.square().sum(-1, keepdim=True) + self.layer.floor
        return (white * squares ** (-0.5 * self.layer.power)).movedim(-1, 1)

    def current(self) -> Layer:
        return replace(self.layer, mean=array(self.mean), matrix=array(self.matrix))


class Units(Reading):
    """Radial. It takes no root of a distance, so the gradient is finite on a centre too."""

    def __init__(self, layer: Radial, shape: Shape) -> None:
        super().__init__(layer, shape)
        assert not isinstance(layer.centers, str) and not isinstance(layer.norm, str)
        self.windows = Windows(layer.axes(shape)) if len(shape) > 1 else None
        self.centers, self.norm = nn.Parameter(tensor(layer.centers)), nn.Parameter(tensor(layer.norm))

    def forward(self, batch: Tensor) -> Tensor:
        patches, centers = batch if self.windows is None else self.windows.patches(batch), self.centers.flatten(1)
        origin = centers.detach().mean(0)  # expanding the square loses fewest digits from here
        patches, centers = self._project(patches - origin), self._project(centers - origin)
        exponents = functional.linear(patches, 2 * centers, -centers.square().sum(1))
        return (exponents - patches.square().sum(-1, keepdim=True)).clamp_max(0).exp().movedim(-1, 1)

    def _project(self, rows: Tensor) -> Tensor:
        return rows @ self.norm.T if self.norm.ndim == 2 else rows * self.norm

    def current(self) -> Layer:
        return replace(self.layer, centers=array(self.centers), norm=array(self.norm))


class Spectra(Reading):
    """FilterBank. It has nothing to train, and passes gradients on to the signal."""

    taper: Tensor
    weights: Tensor

    def __init__(self, layer: FilterBank, shape: Shape) -> None:
        super().__init__(layer, shape)
        self.windows = Windows([layer.axis(shape)])
        self.register_buffer("taper", tensor(layer.taper), persistent=False)
        self.register_buffer("weights", tensor(layer.weights), persistent=False)

    def forward(self, batch: Tensor) -> Tensor:
        waves = torch.fft.rfft(self.windows(batch) * self.taper)
        return ((waves.real.square() + waves.imag.square()) @ self.weights + self.layer.floor).log()


class Boxes(Reading):
    """Pool, by PyTorch's own operation where it has one."""

    real: Tensor | None

    def __init__(self, layer: BoxPooling, shape: Shape) -> None:
        super().__init__(layer, shape)
        self.windows = windows = Windows(layer.axes(shape))
        fits = windows.margins and all(2 * axis.before <= axis.size for axis in windows.axes)
        self.native = bool(fits) and isinstance(layer.mode, str)
        real = None if self.native or layer.counts_padding else self._values(torch.ones(1, 1, *shape[:-1])) > 0
        self.register_buffer("real", None if real is None or real.all() else real, persistent=False)

    def _values(self, batch: Tensor) -> Tensor:
        return self.windows(batch).flatten(batch.ndim)

    def forward(self, batch: Tensor) -> Tensor:
        if not self.native:
            return reduce(self.layer.mode, self._values(batch), -1, self.real)
        window: Any = (self.windows.size, self.windows.stride, self.windows.margins)
        if self.layer.mode == "max":
            return (functional.max_pool1d if batch.ndim == 3 else functional.max_pool2d)(batch, *window)
        average: Any = functional.avg_pool1d if batch.ndim == 3 else functional.avg_pool2d
        if self.layer.mode == "sum":
            return average(batch, *window) * prod(self.windows.size)
        return average(batch, *window, count_include_pad=self.layer.counts_padding)


class Everywhere(Reading):
    """GlobalPool."""

    def forward(self, batch: Tensor) -> Tensor:
        return reduce(self.layer.mode, batch.flatten(2), -1)


class Weighted(Reading):
    """A pooling that is one matrix on each axis."""

    def __init__(self, layer: Pooling, shape: Shape) -> None:
        super().__init__(layer, shape)
        for number, matrix in enumerate(layer.weights(shape)):
            self.register_buffer(f"matrix{number}", tensor(matrix.toarray().T), persistent=False)

    def forward(self, batch: Tensor) -> Tensor:
        for number in range(batch.ndim - 2):  # each turn takes the first position axis and leaves it last
            batch = batch.movedim(2, -1) @ getattr(self, f"matrix{number}")
        return batch


class Branches(Reading):
    """Add or Concat."""

    def __init__(self, layer: Branching, shape: Shape) -> None:
        super().__init__(layer, shape)
        self.branches = nn.ModuleList(read_chain(branch, shape) for branch in layer.branches)

    def forward(self, batch: Tensor) -> Tensor:
        outputs = [branch(batch) for branch in self.branches]
        return fold(torch.add, outputs) if isinstance(self.layer, Add) else torch.cat(outputs, 1)

    def current(self) -> Layer:
        return type(self.layer)(*map(current_chain, self.branches))

    def extra_repr(self) -> str:
        return type(self.layer).__name__


# The first entry that a layer is an instance of reads it.
_READINGS: dict[Any, type[Reading]] = {
    Conv | Dense: Linear,
    HW: Orbits,
    Attention: Heads,
    Dropout: Masks,
    PatchNorm: Patches,
    Radial: Units,
    FilterBank: Spectra,
    GlobalPool: Everywhere,
    BoxPooling: Boxes,
    Pooling: Weighted,
    Branching: Branches,
    Layer: Reading,
}


def read_chain(layers: Sequence[Layer], shape: Shape) -> nn.Sequential:
    chain = nn.Sequential()
    for layer in layers:
        chain.append(next(reading for kind, reading in _READINGS.items() if isinstance(layer, kind))(layer, shape))
        shape = layer.output_shape(shape, 0)
    return chain


def current_chain(chain: Any) -> list[Layer]:
    """The layers that compute what the readings do in evaluation mode, where dropout does nothing."""
    return [reading.current() for reading in chain if not isinstance(reading, Masks)]
