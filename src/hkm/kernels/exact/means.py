"""The mean over the channels at each position of one input, as an expression in that input's deviations.

The recursion holds mean products. A mean is needed to turn one into a covariance, for `LayerNorm`, and for the
product of two independent branches that are not centred, for `Add`. An expression's value is (inputs, rows, columns).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import cos, pi
from typing import Any

import numpy as np
from scipy import sparse

from hkm.kernels.exact import hermite
from hkm.kernels.exact.mixtures import MEAN_SIZE, as_mixture
from hkm.kernels.exact.steps import Step
from hkm.layers import activations
from hkm.layers.activations import Activation
from hkm.layers.elementwise import Elementwise
from hkm.layers.groups import as_group
from hkm.layers.modes import reduce
from hkm.layers.structure import HW


class Known:
    """Some `items`, of shape (inputs, *positions, channels), and the `deviations` of those duals that are measured."""

    def __init__(self, items: np.ndarray, deviations: Callable[[Step], np.ndarray]) -> None:
        self.items, self.deviations = items, deviations
        self._means: dict[Mean, np.ndarray] = {}

    def mean(self, expression: "Mean", evaluate: Callable[["Mean", "Known"], Any] | None = None) -> np.ndarray:
        """Its value, by NumPy or by `evaluate`. That is kept, as every later block of a residual network asks again."""
        if expression not in self._means:
            self._means[expression] = evaluate(expression, self) if evaluate else expression.of(self)
        return self._means[expression]


@dataclass(frozen=True, eq=False, repr=False)
class Mean:
    parts: tuple["Mean", ...]

    def of(self, known: Known) -> np.ndarray:
        raise NotImplementedError

    def sources(self) -> Iterator[Step]:
        """The steps whose deviations it needs."""
        for part in self.parts:
            yield from part.sources()


@dataclass(frozen=True, eq=False, repr=False)
class InputMean(Mean):
    extent: tuple[int, ...]

    def of(self, known: Known) -> np.ndarray:
        return known.items.mean(axis=-1, dtype=np.float64).reshape(-1, *self.extent)


@dataclass(frozen=True, eq=False, repr=False)
class ModuleMean(Mean):
    """After an HW module on the whole input."""

    module: HW

    def of(self, known: Known) -> np.ndarray:
        group, linear, items = as_group(self.module.group), self.module.linear, known.items
        elements = range(group.order(items.shape[1:]))
        squares = [
            np.square(group.act(items, each), dtype=np.float64).reshape(len(items), -1).mean(1) for each in elements
        ]
        means = activation_mean(self.module.activation, np.sqrt(linear.w_std**2 * np.array(squares) + linear.b_std**2))
        return reduce(self.module.pool, means, 0)[:, None, None]


@dataclass(frozen=True, eq=False, repr=False)
class ActivationMean(Mean):
    """After `activation`, whose input has the deviations of `step`."""

    step: Step
    activation: Activation

    def of(self, known: Known) -> np.ndarray:
        return activation_mean(self.activation, known.deviations(self.step).astype(np.float64))

    def sources(self) -> Iterator[Step]:
        yield self.step


@dataclass(frozen=True, eq=False, repr=False)
class NormalizedMean(Mean):
    """Its one part, over the deviations of `step`."""

    step: Step

    def of(self, known: Known) -> np.ndarray:
        sizes = known.deviations(self.step)
        return known.mean(self.parts[0]) / np.where(sizes > 0, sizes, 1)

    def sources(self) -> Iterator[Step]:
        yield from (self.step, *super().sources())


@dataclass(frozen=True, eq=False, repr=False)
class PooledMean(Mean):
    """Its one part, after an (outputs, cells) matrix on the rows and another on the columns."""

    matrices: tuple[sparse.csr_array, ...]

    def of(self, known: Known) -> np.ndarray:
        means = known.mean(self.parts[0])
        for matrix in self.matrices:  # each turn takes the first position axis and leaves it last
            pooled = matrix @ np.moveaxis(means, 1, 0).reshape(means.shape[1], -1)
            means = pooled.T.reshape(len(means), means.shape[2], -1)
        return means


@dataclass(frozen=True, eq=False, repr=False)
class SummedMean(Mean):
    weights: tuple[float, ...]

    def of(self, known: Known) -> np.ndarray:
        return np.sum([weight * known.mean(part) for weight, part in zip(self.weights, self.parts)], axis=0)


def summed(means: list[Mean | None], weights: list[float]) -> Mean | None:
    """A weighted sum, where None stands for zero. Sums of sums are flattened, as a deep residual network nests them."""
    terms: list[tuple[Mean, float]] = []
    for mean, weight in zip(means, weights):
        if isinstance(mean, SummedMean):
            terms += [(part, weight * inner) for part, inner in zip(mean.parts, mean.weights)]
        elif mean is not None:
            terms.append((mean, weight))
    return SummedMean(*zip(*terms)) if terms else None


def activation_mean(layer: Activation, x: np.ndarray) -> np.ndarray:
    """E f(x Z) for a standard normal Z and each deviation x."""
    match layer:
        case activations.Relu():
            return (1 - layer.slope) / 2 * MEAN_SIZE * x
        case activations.Abs():
            return MEAN_SIZE * x
        case activations.Step():
            return 0.5 * (x > 0)
        case activations.Sigmoid():
            return np.full_like(x, 0.5)
        case activations.Gelu():
            return x * x / np.sqrt(2 * pi * (1 + x * x))
        case activations.Cos():
            return layer.a * cos(layer.c) * np.exp(-0.5 * (layer.b * x) ** 2)
        case activations.Rbf():
            return np.exp(-layer.gamma * x * x)
        case activations.Softplus() | activations.Silu() | activations.Elu():
            mixture = as_mixture(layer, np.dtype(np.float64))
            rises = np.hypot(x[..., None], mixture.scales) - mixture.scales
            return mixture.at_zero + MEAN_SIZE * (rises * mixture.even).sum(axis=-1)
        case Elementwise():
            return hermite.expand(layer, x.ravel()).coefficients[:, 0].reshape(x.shape)
    return np.zeros_like(x)  # the others are odd
