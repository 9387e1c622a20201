"""An expensive kernel's matrix, computed once and held in an eighth or a quarter of its size.

K = S Sᵀ + E, where S comes from some landmarks. What they leave, E, is small off its diagonal, so one triangle of it
is held as whole numbers of one or two bytes, with a scale for each row of a tile. Rounding perturbs K by a random
matrix, whose norm is about twice the length of its rows; so much is added to the diagonal, and K stays definite.
"""

from typing import Any

import numpy as np

from hkm.kernels.base import Kernel, Rows
from hkm.machines.cholesky import Cholesky, times_upper
from hkm.runtime.blas import blas_threads
from hkm.runtime.jit import jit
from hkm.runtime.tiles import map_tiles, spans, stack_tiles

_MOST_LANDMARKS = 512  # more shrink E only slowly, and each costs a multiplication for every entry
_ROWS_PER_LANDMARK = 16  # at least, so that S is smaller than the triangle
_TILE_COPIES = 5  # of a tile in float32, while it is computed and rounded
_CACHED_COLUMNS = 128  # of a panel at a time, so that the product with its transpose finds them in the cache


def triangle_bytes(count: int, side: int, dtype: type) -> float:
    """The size of a `Triangle` of `count` inputs whose kernel has tiles of this `side`."""
    return count * (np.dtype(dtype).itemsize * (count + side) / 2 + 4 * count / side + 4 * _landmarks(count))


class Remainder(Kernel):
    """E without its diagonal. Inputs are the numbers of its rows."""

    def __init__(self, sides: list[slice], dtype: type) -> None:
        self.sides = sides
        lengths = np.concatenate([np.full(rows.stop - rows.start, rows.stop) for rows in sides])
        self.starts = np.concatenate([[0], np.cumsum(lengths)])  # a row runs to the end of its tile on the diagonal
        self.tiles = np.arange(len(lengths)) // sides[0].stop
        self.entries = np.empty(self.starts[-1], dtype)
        self.scales = np.zeros((len(lengths), len(sides)), np.float32)

    def set_tile(self, rows: slice, columns: slice, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the squared rounding errors that are expected in each of its rows and columns."""
        if rows == columns:
            block = np.tril(block, -1)
        scales = np.maximum(np.abs(block).max(axis=1) / np.iinfo(self.entries.dtype).max, np.finfo(np.float32).tiny)
        self.scales[rows, self.tiles[columns.start]] = scales
        self._panel(rows)[:, columns] = np.rint(block / scales[:, None])
        variances = scales.astype(np.float64) ** 2 / 12 / (2 if rows == columns else 1)
        return block.shape[1] * variances, variances.sum()

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        block = np.empty((len(A), len(B)), np.float32)
        _gather(self.entries, self.starts, self.scales, self.tiles, A, B, block)
        return block

    def cost(self, A: np.ndarray) -> float:
        return 1.0

    def self_times(self, A: np.ndarray, V: np.ndarray) -> np.ndarray:
        """`A` must be the leading rows."""
        padded, product = np.zeros((len(self.tiles), V.shape[1]), np.float32), np.zeros(V.shape)
        padded[: len(A)] = V

        def work(rows: slice) -> np.ndarray:
            panel, part = self._panel(rows), np.empty((rows.stop, V.shape[1]), np.float32)
            own = np.zeros(padded[rows].shape)
            for tile, scales in zip(self.sides[: self.tiles[rows.start] + 1], self.scales[rows].T):
                scaled, total = padded[rows] * scales[:, None], np.zeros(own.shape, np.float32)
                for start in range(tile.start, tile.stop, _CACHED_COLUMNS):
                    columns = slice(start, min(start + _CACHED_COLUMNS, tile.stop))
                    block = panel[:, columns].astype(np.float32)
                    total += block @ padded[columns]
                    np.matmul(block.T, scaled, out=part[columns])
                own += total * scales[:, None]
            part[rows] += own
            return part[: len(A)]

        for part in map_tiles(work, [rows for rows in reversed(self.sides) if rows.start < len(A)]):
            product[: len(part)] += part
        return product

    def _panel(self, rows: slice) -> np.ndarray:
        return self.entries[self.starts[rows.start] : self.starts[rows.stop]].reshape(-1, rows.stop)


class Triangle(Kernel):
    """The float32 `kernel` on the prepared inputs `A[order]`. Its own inputs are their places in that order."""

    def __init__(self, kernel: Kernel, A: Any, order: np.ndarray, dtype: type) -> None:
        count, side = len(order), kernel.tile_size(A)
        landmarks = A[order[: _landmarks(count)]]
        system = Cholesky(kernel.matrix(landmarks, label=None).astype(np.float64), np.float32)
        system.factor(np.zeros(len(landmarks)))
        root = system.invert().astype(np.float32)
        self.smooth = stack_tiles(
            lambda rows: times_upper(kernel.block(A[order[rows]], landmarks), root), (count, len(landmarks)), side
        )
        self.remainder, self.own = Remainder(spans(count, side), dtype), np.empty(count, np.float32)

        def fill(tile: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = tile
            left = A[order[rows]]
            block = kernel.block(left, left if rows == columns else A[order[columns]])
            block -= self.smooth[rows] @ self.smooth[columns].T
            if rows == columns:
                self.own[rows] = block.diagonal()
            return self.remainder.set_tile(rows, columns, block)

        sides, errors = self.remainder.sides, np.zeros(count)
        tiles = [(rows, columns) for rows in sides for columns in sides if columns.start <= rows.start]
        parts = landmarks.parts if isinstance(landmarks, Rows) else (landmarks,)
        scratch = side * (2 * sum(part[0].nbytes for part in parts) + _TILE_COPIES * 4 * side)
        filled = map_tiles(fill, tiles, label="Comparing examples", tile_bytes=scratch)
        for (by_row, by_column), (rows, columns) in zip(filled, tiles):
            errors[rows] += by_row
            errors[columns] += by_column
        self.own += np.sqrt(errors) + np.sqrt(errors.mean())

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        block = self.remainder.block(A, B)
        block += self.smooth[A] @ self.smooth[B].T
        block += (A[:, None] == B) * self.own[B]
        return block

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return self.own[A] + np.einsum("ij,ij->i", self.smooth[A], self.smooth[A])

    def cost(self, A: np.ndarray) -> float:
        return 2.0 * self.smooth.shape[1]

    def self_times(self, A: np.ndarray, V: np.ndarray) -> np.ndarray:
        """`A` must be the leading places."""
        smooth = self.smooth[: len(A)]
        with blas_threads():
            product = smooth @ (smooth.T @ V.astype(np.float32))
        return product + self.own[: len(A), None] * V + self.remainder.self_times(A, V)


def _landmarks(count: int) -> int:
    return int(np.clip(count // _ROWS_PER_LANDMARK, 1, _MOST_LANDMARKS))


@jit(allocates=False)
def _gather(
    entries: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    tiles: np.ndarray,
    A: np.ndarray,
    B: np.ndarray,
    block: np.ndarray,
) -> None:
    for i in range(len(A)):
        for j in range(len(B)):
            row, column = np.uint64(max(A[i], B[j])), np.uint64(min(A[i], B[j]))  # unsigned, to spare a test
            block[i, j] = entries[np.uint64(starts[row]) + column] * scales[row, np.uint64(tiles[column])]
