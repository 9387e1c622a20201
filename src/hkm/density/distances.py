"""The distances that windows and neighbours are measured in."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hkm.density.windows import CUBE, Window
from hkm.kernels.base import Kernel, Rows
from hkm.kernels.distances import squared_distances
from hkm.runtime.jit import jit
from hkm.runtime.tiles import rows_per_tile

_FEW_COLUMNS = 4  # up to here, plain differences beat a matrix product
_TILE_ROWS, _TILE_COLUMNS = 256, 1024  # 2 MB of squares, which are still in cache when the windows are summed
_POINTS_BYTES = 4e6  # fewer columns for long points, which are copied for each tile


class Distance(Protocol):
    """Between batches of inputs, each in the form that its own kind of distance takes."""

    def squares(self, A: Any, B: Any) -> np.ndarray:
        """A new float64 matrix of squared distances, computed on the calling thread."""

    def tile(self, B: Any) -> tuple[int, int]:
        """The rows and columns of a matrix that is worth a call."""


@dataclass(frozen=True)
class RowDistance:
    """Between rows: Euclidean, or the largest difference in any coordinate."""

    largest: bool = False

    @classmethod
    def of(cls, window: Window) -> "RowDistance":
        return cls(largest=window.shape == CUBE)

    def squares(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        A = np.require(A, np.float64, ["C", "W"])
        if self.largest or A.shape[1] <= _FEW_COLUMNS:
            return _by_differences(A, np.array(B.T, np.float64, order="C"), self.largest)
        return squared_distances(A, B)

    def tile(self, B: np.ndarray) -> tuple[int, int]:
        columns = rows_per_tile(8 * B.shape[1], ideal_bytes=_POINTS_BYTES, most=_TILE_COLUMNS)
        return rows_per_tile(8 * columns, most=_TILE_ROWS), columns


@dataclass(frozen=True)
class KernelDistance:
    """k(x, x) + k(y, y) - 2 k(x, y), the squared distance between the kernel's features, for prepared inputs."""

    kernel: Kernel

    def prepare(self, X: np.ndarray) -> Rows:
        A = self.kernel.prepare(X)
        return Rows((A, self.kernel.diagonal(A).astype(np.float64)))

    def squares(self, A: Rows, B: Rows) -> np.ndarray:
        squares = self.ranks(A, B, 0.0) + A.parts[1][:, None]
        return np.maximum(squares, 0, out=squares)

    def ranks(self, A: Rows, B: Rows, typical: float) -> np.ndarray:
        """`squares` less k(a, a) + `typical`. Where k(b, b) is `typical`, a tiny k(a, b) is not rounded away."""
        return (B.parts[1] - typical) - 2 * self.kernel.block(A.parts[0], B.parts[0])

    def tile(self, B: Rows) -> tuple[int, int]:
        side = self.kernel.tile_size(B.parts[0])
        return rows_per_tile(8 * side, most=side), side


@jit()
def _by_differences(A: np.ndarray, columns: np.ndarray, largest: bool) -> np.ndarray:
    """The squared distances to the points whose coordinates are the rows of `columns` (d, points)."""
    squares = np.empty((len(A), columns.shape[1]))
    for i in range(len(A)):
        row, a, column = squares[i], A[i, 0], columns[0]
        for j in range(len(row)):
            row[j] = (a - column[j]) ** 2
        for k in range(1, len(columns)):
            a, column = A[i, k], columns[k]
            if largest:
                for j in range(len(row)):
                    row[j] = max(row[j], (a - column[j]) ** 2)
            else:
                for j in range(len(row)):
                    row[j] += (a - column[j]) ** 2
    return squares
