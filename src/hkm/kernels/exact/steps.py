"""The few operations on covariances that all layers come down to.

The state after a step is K[p, q], the covariance of position p of one input with position q of the other, and
beside it the tangent kernel T. Positions lie on two axes: a signal has one row, and a vector one cell. Every step
treats the axes apart, so the state is a matrix with a row for each pair (p, q) of image rows and a column for each
pair of image columns. On an axis of n cells a pair is numbered p * n + q.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np
from scipy import sparse

from hkm.layers.base import Layer
from hkm.layers.structure import HW
from hkm.layers.windows import Axis

ROWS, COLUMNS = 0, 1
SHORT = 3  # the most taps that a loop reads without looking them up
_MOST_TERMS = 64


@dataclass(frozen=True, eq=False)
class Window:
    """Weighted sums along one axis: output i reads `cells[i]`, where a weight of 0 marks a tap that reads nothing.

    A convolution reads the same tap on both sides of a pair. A pooling is `independent`: it reads any two.
    """

    length: int
    cells: np.ndarray
    weights: np.ndarray
    independent: bool = False

    @classmethod
    def sliding(cls, axis: Axis) -> "Window":
        cells = axis.cells()
        return cls(axis.length, np.maximum(cells, 0), (cells >= 0).astype(np.float64))

    @classmethod
    def trace(cls, length: int) -> "Window":
        return cls(length, np.arange(length)[None], np.full((1, length), length**-0.5))

    @classmethod
    def pooling(cls, matrix: sparse.csr_array) -> "Window":
        counts = np.diff(matrix.indptr)
        used = np.arange(counts.max()) < counts[:, None]
        cells, weights = np.zeros(used.shape, np.int64), np.zeros(used.shape)
        cells[used], weights[used] = matrix.indices, matrix.data
        return cls(matrix.shape[1], cells, weights, independent=True)

    @property
    def taps(self) -> int:
        """How many input pairs one output pair reads, at most."""
        return self.cells.shape[1] ** (2 if self.independent else 1)

    def stages(self) -> list["Window"]:
        """The same sums as a tree of short ones. A long running sum would lose digits, most of them in float32."""
        if self.taps <= _MOST_TERMS:
            return [self]
        size = isqrt(_MOST_TERMS) if self.independent else _MOST_TERMS
        padding = ((0, 0), (0, -self.cells.shape[1] % size))
        cells, weights = (np.pad(part, padding).reshape(-1, size) for part in (self.cells, self.weights))
        parts = np.arange(len(cells)).reshape(len(self.cells), -1)
        rest = Window(len(cells), parts, np.where(weights.any(axis=1), 1.0, 0.0)[parts], self.independent)
        return [Window(self.length, cells, weights, self.independent), *rest.stages()]

    def reads(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms of these output pairs, at least one for each: its index in `pairs`, input pair and weight."""
        p, q = np.divmod(pairs, len(self.cells))
        left, right = (np.s_[:, :, None], np.s_[:, None, :]) if self.independent else (..., ...)
        weights = (self.weights[p][left] * self.weights[q][right]).reshape(len(pairs), -1)
        used = weights != 0
        used[:, 0] |= ~used.any(axis=1)
        sources = (self.cells[p][left] * self.length + self.cells[q][right]).reshape(used.shape)
        return np.repeat(np.arange(len(pairs), dtype=np.int32), used.sum(axis=1)), sources[used], weights[used]


@dataclass(frozen=True, eq=False)
class Step:
    inputs: tuple["Step", ...]
    extent: tuple[int, ...]  # the cells on each of the two axes

    def window(self, axis: int) -> Window | None:
        """What the step reads along `axis`; None if each pair reads only itself."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.extent}"


@dataclass(frozen=True, eq=False, repr=False)
class Pixels(Step):
    """K = the mean over `channels` of x[p] y[q], and T = 0."""

    channels: int


@dataclass(frozen=True, eq=False, repr=False)
class Whole(Step):
    """K and T of two whole inputs, computed beforehand: those of an HW module, or else the mean of x y."""

    module: HW | None


@dataclass(frozen=True, eq=False, repr=False)
class Mix(Step):
    """A window along one axis, on K and T alike."""

    axis: int
    along: Window

    def window(self, axis: int) -> Window | None:
        return self.along if axis == self.axis else None


@dataclass(frozen=True, eq=False, repr=False)
class Point(Step):
    """Sum a convolution's short window on each axis that has one, scale and shift, and apply the dual of `dual`.

    With `trained` the scale and the shift are a linear layer's, so the new K is added to T.
    """

    windows: tuple[Window | None, ...] = (None, None)
    scale: float = 1.0
    shift: float = 0.0
    trained: bool = False
    dual: Layer | None = None

    def window(self, axis: int) -> Window | None:
        return self.windows[axis]


@dataclass(frozen=True, eq=False, repr=False)
class Blend(Step):
    """A weighted sum of two states."""

    weights: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Step):
    """K becomes scale K + shift, and T becomes scale T + gain K + tangent_shift."""

    scale: float
    shift: float
    gain: float
    tangent_shift: float


def has_deviations(step: Step) -> bool:
    return isinstance(step, Point) and step.dual is not None


def upstream(targets: list[Step]) -> list[Step]:
    """`targets` and all that they read, each after its inputs."""
    done: dict[Step, None] = {}
    stack = targets[::-1]
    while stack:
        if missing := [step for step in stack[-1].inputs if step not in done]:
            stack += missing[::-1]
        else:
            done[stack.pop()] = None
    return list(done)
