"""The distances that windows and neighbours are measured in."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hkm.density.windows import CUBE, Window
from hkm.kernels.base import Kernel, Rows
from hkm.kernels.distances import squared_distances
from hkm.runtime.jit import jit
from hkm.runtime.tiles import rows_per_tile, stack_tiles

_FEW_COLUMNS = 4  # up to here, plain differences beat a matrix product


class Distance(Protocol):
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
        A = np.require(A, np.float64, "CW")
        if self.largest or A.shape[1] <= _FEW_COLUMNS:
            return _by_differences(A, np.array(B.T, np.float64, order="C"), self.largest)
        return squared_distances(A, B)

    def tile(self, B: np.ndarray) -> tuple[int, int]:
        columns = rows_per_tile(8 * B.shape[1], ideal_bytes=4e6, most=1024)
        return rows_per_tile(8 * columns, most=256), columns


@dataclass(frozen=True)
class KernelDistance:
    """k(x, x) + k(y, y) - 2 k(x, y), the squared distance between the kernel's features, for prepared inputs."""

    kernel: Kernel

    def prepare(self, X: np.ndarray) -> Rows:
        A = self.kernel.prepare(X)
        diagonal = stack_tiles(
            lambda span: self.kernel.block_diag(A[span]), (len(A),), self.kernel.tile_size(A), dtype=np.float64
        )
        return Rows((A, diagonal))

    def squares(self, A: Rows, B: Rows) -> np.ndarray:
        squares = np.add.outer(A.parts[1], B.parts[1]) - 2 * self.kernel.block(A.parts[0], B.parts[0])
        return np.maximum(squares, 0, out=squares)

    def tile(self, B: Rows) -> tuple[int, int]:
        side = self.kernel.tile_size(B.parts[0])
        return rows_per_tile(8 * side, most=side), side


@jit()
def _by_differences(A: Any, columns: Any, largest: bool) -> Any:
    squares = np.empty((len(A), columns.shape[1]))
    for i in range(len(A)):
        row = squares[i]
        row[:] = 0
        for k in range(len(columns)):
            a, column = A[i, k], columns[k]
            for j in range(len(row)):
                square = (a - column[j]) ** 2
                row[j] = max(row[j], square) if largest else row[j] + square
    return squares
