"""What a machine may ask of any kernel, and kernels made of other kernels."""

from dataclasses import dataclass
from math import isqrt
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from hkm.kernels.panels import Panels
from hkm.runtime.arrays import float_array
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.resources import current
from hkm.runtime.tiles import map_tiles, spans, stack_tiles

_TILE_WORK = 4e9  # arithmetic operations: worth a task, and well under a second
_SIDE_STEP = 16  # a tile's side is a multiple of this, which fills whole vectors
_LARGEST_SIDE = 512  # a float32 block of this side takes 1 MB, and so stays in cache
_BUDGET_PER_ENTRY = 512  # bytes of the memory budget for each entry of a tile that has grown for a device


@dataclass(frozen=True)
class Rows:
    """Parts that each have one entry per input, and are sliced together."""

    parts: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows(tuple(part[rows] for part in self.parts))


Prepared = np.ndarray | Rows  # what `Kernel.prepare` makes of a batch of inputs


class Kernel(BaseEstimator):
    """A positive semidefinite function of two inputs. `+` and `*` make new ones.

    A subclass writes `block` and `block_diag`, and `prepare` if it has work to do once per input. Machines
    prepare their data and then ask for blocks of it, from several threads.

    Examples
    --------
    >>> from hkm.kernels import Linear
    >>> (2 * Linear() + 1)([[1.0, 0.0], [1.0, 1.0]])
    array([[3., 3.],
           [3., 5.]])
    """

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> np.ndarray:
        """The matrix k(x_i, y_j).

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The inputs of the rows. A memory map, a chunked array or image files are read a part at a time.
        Y : array-like of shape (m, ...), default=None
            The inputs of the columns. Without it they are `X`, and only half of the matrix is computed.

        Returns
        -------
        ndarray of shape (n, m)
        """
        return Panels(self.prepare, self.tile_size).matrix(self.matrix, X, Y)

    def diag(self, X: ArrayLike) -> np.ndarray:
        """The diagonal k(x_i, x_i), without the rest of the matrix.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The inputs.

        Returns
        -------
        ndarray of shape (n,)
        """
        return Panels(self.prepare, self.tile_size).diagonal(self.diagonal, X)

    def prepare(self, X: Any) -> Any:
        """Check the parameters and the inputs. The result has a length, and takes slices and arrays of indices."""
        X = float_array("X", X)
        return X.reshape(len(X), -1)

    def block(self, A: Any, B: Any) -> np.ndarray:
        """A new matrix for two prepared batches, computed on the calling thread."""
        raise NotImplementedError

    def block_diag(self, A: Any) -> np.ndarray:
        """The diagonal of `block(A, A)`."""
        raise NotImplementedError

    def cost(self, A: Any) -> float:
        """Roughly the arithmetic operations of one entry, for inputs like the prepared `A`."""
        return 2.0 * A.shape[1] + 20

    def tile_size(self, A: Any) -> int:
        """The side of the blocks that a matrix is cut into."""
        side = int(np.sqrt(_TILE_WORK / self.cost(A)))
        return grown(int(np.clip(side - side % _SIDE_STEP, _SIDE_STEP, _LARGEST_SIDE)))

    def matrix(self, A: Any, B: Any = None, *, label: str | None = "Kernel") -> np.ndarray:
        """The whole matrix for prepared inputs, in tiles."""
        symmetric, B = B is None, A if B is None else B
        side = self.tile_size(A)
        tiles = [
            (rows, columns)
            for rows in spans(len(A), side)
            for columns in spans(len(B), side)
            if not symmetric or columns.start >= rows.start
        ]

        def work(tile: tuple[slice, slice]) -> np.ndarray:
            rows, columns = tile
            return self.self_block(A[rows]) if symmetric and rows == columns else self.block(A[rows], B[columns])

        K = np.empty((0, 0))
        for block, (rows, columns) in zip(map_tiles(work, tiles, label=label, portable=True), tiles):
            K = K if K.size else np.empty((len(A), len(B)), block.dtype)
            K[rows, columns] = block
            if symmetric and rows != columns:
                K[columns, rows] = block.T
        return K

    def diagonal(self, A: Any) -> np.ndarray:
        """The diagonal of `matrix(A)`."""
        dtype = self.block_diag(A[:1]).dtype
        return stack_tiles(lambda span: self.block_diag(A[span]), (len(A),), self.tile_size(A), dtype=dtype)

    def self_times(self, A: Any, V: np.ndarray) -> np.ndarray:
        """`times(A, A, V)`, from half of the tiles."""
        side, V = self.tile_size(A), V.astype(self.block_diag(A[:1]).dtype)
        tiles, product = spans(len(A), side)[::-1], np.zeros(V.shape)

        def work(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            batch, above = A[rows], np.empty((rows.start, *V.shape[1:]), V.dtype)
            total = (self.block(batch, batch) @ V[rows]).astype(np.float64)
            for columns in spans(rows.start, side):
                block = self.block(batch, A[columns])
                total += block @ V[columns]
                np.matmul(block.T, V[rows], out=above[columns])
            return total, above

        for (total, above), rows in zip(map_tiles(work, tiles, portable=True), tiles):
            product[rows] += total
            product[: rows.start] += above
        return product

    def times(self, A: Any, B: Any, V: np.ndarray, *, label: str | None = None) -> np.ndarray:
        """`matrix(A, B) @ V` in float64, for `V` of shape (len(B),) or (len(B), k), without holding the matrix."""
        side = self.tile_size(B)
        parts = [(B[span], V[span].astype(np.float32), V[span]) for span in spans(len(B), side)]

        def work(rows: slice) -> np.ndarray:
            batch, total = A[rows], np.zeros((rows.stop - rows.start, *V.shape[1:]))
            for others, single, double in parts:
                block = self.block(batch, others)
                total += block @ (single if block.dtype == np.float32 else double)
            return total

        return stack_tiles(work, (len(A), *V.shape[1:]), side, dtype=np.float64, label=label, portable=True)

    def self_block(self, A: Any) -> np.ndarray:
        """`block(A, A)`, exactly symmetric. An expensive kernel overrides this to compute only half."""
        block = self.block(A, A)
        return np.triu(block) + np.triu(block, 1).T

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return Sum(self, _as_kernel(other)) if isinstance(other, Kernel | Real) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, _as_kernel(other)) if isinstance(other, Kernel | Real) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__


def grown(side: int) -> int:
    """The side of a tile for the active device, given that for a processor."""
    largest = isqrt(current().memory // _BUDGET_PER_ENTRY)
    return max(side, min(side * current().batch_growth, largest - largest % _SIDE_STEP))


def check_kernel(given: object) -> Kernel:
    """Return `given` if it is one of hkm's kernels."""
    if not isinstance(given, Kernel):
        raise InputError(f"kernel must be one from hkm.kernels, such as Gaussian(1.0); got {given!r:.80}.")
    return given


def check_widths(A: np.ndarray, B: np.ndarray) -> None:
    """Refuse two batches of rows that differ in length."""
    if A.shape[1] != B.shape[1]:
        raise InputError(f"A kernel compares inputs of one size; these hold {A.shape[1]} and {B.shape[1]} numbers.")


def _as_kernel(other: Any) -> Kernel:
    return other if isinstance(other, Kernel) else Constant(check_number("A number in a kernel", other, least=0))


@stored
class Constant(Kernel):
    """The same `value` for every pair: what a number stands for in `2 * kernel + 1`."""

    def __init__(self, value: float) -> None:
        self.value = value

    def prepare(self, X: Any) -> np.ndarray:
        check_number("value", self.value, least=0)
        return float_array("X", X).reshape(len(X), -1)[:, :0]

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return np.full((len(A), len(B)), self.value, np.result_type(A, B))

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.full(len(A), self.value, A.dtype)


class _Pair(Kernel):
    _combine: np.ufunc

    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right

    def prepare(self, X: Any) -> Rows:
        return Rows((check_kernel(self.left).prepare(X), check_kernel(self.right).prepare(X)))

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        return self._combine(self.left.block(A.parts[0], B.parts[0]), self.right.block(A.parts[1], B.parts[1]))

    def self_block(self, A: Rows) -> np.ndarray:
        return self._combine(self.left.self_block(A.parts[0]), self.right.self_block(A.parts[1]))

    def block_diag(self, A: Rows) -> np.ndarray:
        return self._combine(self.left.block_diag(A.parts[0]), self.right.block_diag(A.parts[1]))

    def cost(self, A: Rows) -> float:
        return self.left.cost(A.parts[0]) + self.right.cost(A.parts[1])


@stored
class Sum(_Pair):
    """`left + right`."""

    _combine = np.add


@stored
class Product(_Pair):
    """`left * right`."""

    _combine = np.multiply
