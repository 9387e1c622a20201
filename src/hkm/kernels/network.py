"""The kernel of a network at infinite width."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hkm.kernels.averaging import GroupAverage, block_pairs, preserved
from hkm.kernels.base import Kernel
from hkm.kernels.exact.recursion import recursion
from hkm.kernels.exact.symmetry import preserves
from hkm.layers.base import Shape
from hkm.layers.groups import Group
from hkm.layers.network import Network, check_network
from hkm.runtime.arrays import float_array
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.tiles import map_tiles, spans

KINDS = ("nngp", "ntk")


class Kernels(NamedTuple):
    nngp: np.ndarray
    ntk: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """Inputs of one `shape`, as the `engine` that was planned for it prepared them."""

    shape: Shape
    engine: Kernel
    scratch_bytes: int
    prepared: Any

    def __len__(self) -> int:
        return len(self.prepared)

    def __getitem__(self, rows: Any) -> "Inputs":
        return replace(self, prepared=self.prepared[rows])

    def against(self, other: "Inputs") -> tuple[Any, Any]:
        if self.shape != other.shape:
            raise InputError(f"A kernel compares inputs of one shape; these have {self.shape} and {other.shape}.")
        return self.prepared, other.prepared


@stored
class NetworkKernel(Kernel):
    """The exact kernel of `network` as every layer grows infinitely wide.

    `kind` is "nngp", the mean product of the two inputs' outputs, or "ntk", the neural tangent kernel. `dtype` is
    that of all arithmetic and of the result. Flat rows that hold images or signals need `input_shape`.

    >>> from hkm.layers import Conv, GlobalPool, Relu
    >>> NetworkKernel(Network([Conv(3, padding="circular"), Relu(), GlobalPool()]))(np.ones((1, 8, 8, 3)))
    array([[0.5]], dtype=float32)
    """

    def __init__(
        self, network: Network, *, kind: str = "nngp", dtype: str = "float32", input_shape: Shape | None = None
    ) -> None:
        self.network = network
        self.kind = kind
        self.dtype = dtype
        self.input_shape = input_shape

    def both(self, X: Any, Y: Any = None) -> Kernels:
        """The matrices of both kinds, from one pass."""
        A, B = self.prepare_for(X, ntk=True), None if Y is None else self.prepare_for(Y, ntk=True)
        return Kernels(**self._matrices(A, B, KINDS, "Kernel"))

    def prepare(self, X: Any) -> Inputs:
        return self.prepare_for(X, ntk=check_choice("kind", self.kind, KINDS) == "ntk")

    def prepare_for(self, X: Any, *, ntk: bool) -> Inputs:
        """Inputs with their own variances, ready for the NNGP kernel and, with `ntk`, for both."""
        network, dtype = check_network(self.network), _check_dtype(self.dtype)
        X = float_array("X", X, dtype=dtype)
        shape = network.item_shape(X.shape, self.input_shape)
        plain = recursion(tuple(network.layers), shape, dtype, ntk)
        engine = plain if network.group is None else GroupAverage(plain, network.group, input_shape=shape)
        return Inputs(shape, engine, plain.scratch_bytes, engine.prepare(X.reshape(len(X), *shape)))

    def block(self, A: Inputs, B: Inputs) -> np.ndarray:
        return _part(A.engine.block(*A.against(B)), self.kind)

    def self_block(self, A: Inputs) -> np.ndarray:
        return _part(A.engine.self_block(A.prepared), self.kind)

    def block_diag(self, A: Inputs) -> np.ndarray:
        return _part(A.engine.block_diag(A.prepared), self.kind)

    def cost(self, A: Inputs) -> float:
        return A.engine.cost(A.prepared)

    def tile_size(self, A: Inputs) -> int:
        return A.engine.tile_size(A.prepared)

    def matrix(self, A: Inputs, B: Inputs | None = None, *, label: str | None = "Kernel") -> np.ndarray:
        return self._matrices(A, B, (self.kind,), label)[self.kind]

    def _matrices(self, A: Inputs, B: Inputs | None, kinds: tuple[str, ...], label: str | None) -> dict[str, Any]:
        matrices = {kind: np.empty((len(A), len(A if B is None else B)), self.dtype) for kind in kinds}
        self.fill(matrices, A, B, label=label)
        return matrices

    def fill(self, matrices: Mapping[str, Any], A: Inputs, B: Inputs | None, *, label: str | None) -> None:
        """Write the matrix of each kind, a tile at a time, to anything that takes slices."""
        side, other = self.tile_size(A), A if B is None else B
        row_spans, column_spans = spans(len(A), side), spans(len(other), side)
        # Tiles are numbered, not listed: there can be many millions.
        counts = len(column_spans) - np.arange(len(row_spans)) * (B is None)
        ends = np.cumsum(counts)

        def work(number: int) -> tuple[slice, slice, np.ndarray]:
            row = int(np.searchsorted(ends, number, side="right"))
            rows, columns = row_spans[row], column_spans[number - ends[row]]
            if B is None and rows == columns:
                return rows, columns, A.engine.self_block(A.prepared[rows])
            return rows, columns, A.engine.block(*A[rows].against(other[columns]))

        for rows, columns, block in map_tiles(work, range(ends[-1]), label=label, tile_bytes=A.scratch_bytes):
            for kind, matrix in matrices.items():
                matrix[rows, columns] = part = _part(block, kind)
                if B is None and rows != columns:
                    matrix[columns, rows] = part.T


@preserved.register
def _(kernel: NetworkKernel, group: Group, shape: Shape) -> bool:
    return kernel.network.group is None and preserves(kernel.network.layers, group, shape)


@block_pairs.register
def _(kernel: NetworkKernel, A: Any, B: Any) -> np.ndarray:
    return _part(block_pairs(A.engine, *A.against(B)), kernel.kind)


def _part(entries: np.ndarray, kind: str) -> np.ndarray:
    return np.ascontiguousarray(entries.imag if kind == "ntk" else entries.real)


def _check_dtype(given: Any) -> np.dtype:
    name = given if isinstance(given, str) else getattr(given, "name", getattr(given, "__name__", given))
    return np.dtype(check_choice("dtype", name, ("float32", "float64")))
