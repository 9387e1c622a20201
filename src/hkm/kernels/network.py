"""The kernel of a network at infinite width."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hkm.kernels.averaging import GroupAverage, block_pairs, preserved
from hkm.kernels.base import Kernel
from hkm.kernels.exact.recursion import recursion
from hkm.kernels.exact.symmetry import preserves
from hkm.kernels.panels import Panels
from hkm.kernels.tiling import TileWork, Tiling, part
from hkm.layers.base import Shape
from hkm.layers.groups import Group
from hkm.layers.network import Network, check_network
from hkm.runtime.arrays import float_array
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.tiles import map_tiles

KINDS = ("nngp", "ntk")
_FEW_TILES = 4  # with fewer than this, smaller tiles share the work out more evenly
_LEAST_SIDE = 4  # of those smaller tiles: 16 pairs fill the widest vector


class Kernels(NamedTuple):
    """The two matrices of a network."""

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

    Parameters
    ----------
    network : Network
        It must end with no positions left. A layer that has no exact kernel is refused by name.
    kind : {"nngp", "ntk"}, default="nngp"
        The mean product of the two inputs' outputs, or the neural tangent kernel.
    dtype : {"float32", "float64"}, default="float32"
        That of all arithmetic and of the result.
    input_shape : tuple or None, default=None
        The shape of an item, channels last, for flat rows or for 3-D data that could be grey images or signals.

    Examples
    --------
    >>> from hkm.layers import Conv, GlobalPool, Relu
    >>> NetworkKernel(Network([Conv(3, padding="circular"), Relu(), GlobalPool()]))(np.ones((1, 8, 8, 3))).round(4)
    array([[0.5]], dtype=float32)
    """

    def __init__(
        self, network: Network, *, kind: str = "nngp", dtype: str = "float32", input_shape: Shape | None = None
    ) -> None:
        self.network = network
        self.kind = kind
        self.dtype = dtype
        self.input_shape = input_shape

    def both(self, X: ArrayLike, Y: ArrayLike | None = None) -> Kernels:
        """The matrices of both kinds, from one pass.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The inputs of the rows. A memory map, a chunked array or image files are read a part at a time.
        Y : array-like of shape (m, ...), default=None
            The inputs of the columns. Without it they are `X`, and only half of the matrix is computed.

        Returns
        -------
        nngp, ntk : ndarray of shape (n, m)
            As a named tuple.
        """
        panels = Panels(partial(self.prepare_for, ntk=True), self.tile_size)
        return Kernels(*panels.matrix(partial(self._matrices, kinds=KINDS), X, Y))

    def prepare(self, X: Any) -> Inputs:
        return self.prepare_for(X, ntk=check_choice("kind", self.kind, KINDS) == "ntk")

    def prepare_for(self, X: Any, *, ntk: bool) -> Inputs:
        """Inputs with their own variances, ready for the NNGP kernel and, with `ntk`, for both."""
        network, dtype = check_network(self.network), _check_dtype(self.dtype)
        if network.spread:
            raise InputError(
                "A network with spread=True has no exact kernel: a deviation over the group is not linear, as the "
                "mean is. Leave spread out, or use hkm.NetworkFeatures, which computes it at a finite width."
            )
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
        return self._matrices(A, B, (self.kind,), label=label)[0]

    def _matrices(
        self, A: Inputs, B: Inputs | None, kinds: tuple[str, ...], *, label: str | None = "Kernel"
    ) -> np.ndarray:
        other = A if B is None else B
        tiling = Tiling(len(A), len(other), self.tile_size(A), symmetric=B is None)
        if len(tiling) < _FEW_TILES:
            tiling = replace(tiling, side=max(tiling.side // 2, min(tiling.side, _LEAST_SIDE)))
        matrices = np.empty((len(kinds), len(A), len(other)), self.dtype)
        work, numbers = TileWork(A, other, tiling, kinds), range(len(tiling))
        for number, block in enumerate(
            map_tiles(work, numbers, label=label, tile_bytes=A.scratch_bytes, portable=True)
        ):
            for rows, columns, piece in tiling.pieces(number, block):
                matrices[:, rows, columns] = piece
        return matrices


@preserved.register
def _(kernel: NetworkKernel, group: Group, shape: Shape) -> bool:
    same_view = kernel.input_shape is None or tuple(kernel.input_shape) == shape
    return same_view and kernel.network.group is None and preserves(kernel.network.layers, group, shape)


@block_pairs.register
def _(kernel: NetworkKernel, A: Any, B: Any) -> np.ndarray:
    return _part(block_pairs(A.engine, *A.against(B)), kernel.kind)


def _part(entries: np.ndarray, kind: str) -> np.ndarray:
    return np.ascontiguousarray(part(entries, kind))


def _check_dtype(given: Any) -> np.dtype:
    name = given if isinstance(given, str) else getattr(given, "name", getattr(given, "__name__", given))
    return np.dtype(check_choice("dtype", name, ("float32", "float64")))
