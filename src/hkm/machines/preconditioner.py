"""An approximate inverse of K + diag(ridge) that needs only a few of its entries.

The first rows are landmarks, and are eliminated exactly; that removes the smooth part of the kernel. What is left
of each later row is nearly explained by its few most similar predecessors, which gives a sparse inverse Cholesky
factor. Both steps look only backwards, so the leading rows of the result serve the leading rows of K.
"""

from typing import Any

import numpy as np
from scipy import sparse

from hkm.kernels.base import Kernel
from hkm.machines.cholesky import Cholesky, least_ridge, times_upper
from hkm.runtime.blas import blas_threads
from hkm.runtime.jit import jit
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_NEIGHBOURS = 15
_TOGETHER = 8  # neighbourhoods that share one call of the kernel


class Preconditioner:
    """For the prepared inputs `A`, in random order, whose first `rank` are the landmarks."""

    def __init__(self, kernel: Kernel, A: Any, diagonal: np.ndarray, rank: int) -> None:
        self.kernel, self.landmarks, self.others, self.rank = kernel, A[:rank], A[rank:], rank
        self.diagonal = diagonal
        self.near = _neighbours(kernel, self.others, diagonal[rank:])

    def factor(self, ridge: np.ndarray) -> None:
        dtype, count = self.diagonal.dtype, len(self.near)
        self.root = self.smooth = np.empty(0, dtype)  # the old ones make way
        self.ridge = np.maximum(ridge, least_ridge(self.diagonal, dtype))
        head = Cholesky(self.kernel.matrix(self.landmarks, label=None).astype(np.float64))
        head.factor(self.ridge[: self.rank])
        self.root = head.invert().astype(dtype)
        self.smooth = stack_tiles(
            lambda rows: times_upper(self.kernel.block(self.others[rows], self.landmarks), self.root),
            (count, self.rank),
            rows_per_tile(8 * self.rank, most=512),
            dtype=dtype,
        )
        entries = stack_tiles(self._factor_rows, self.near.shape, 32 * _TOGETHER, dtype=np.float64)
        starts = np.arange(0, entries.size + 1, entries.shape[1])
        self.sparse = sparse.csr_array((entries.ravel(), np.maximum(self.near, 0).ravel(), starts), (count, count))

    def solve(self, B: np.ndarray, count: int) -> np.ndarray:
        """About (K + ridge)⁻¹ B for the first `count` rows and columns, with zeros after it."""
        dtype = self.root.dtype
        with blas_threads():
            head = self.root.T @ B[: self.rank].astype(dtype)
            half = self.sparse @ (B[self.rank :] - self.smooth @ head)
            half[count - self.rank :] = 0
            tail = self.sparse.T @ half
            return np.vstack([self.root @ (head - (tail.T.astype(dtype) @ self.smooth).T), tail])

    def _factor_rows(self, rows: slice) -> np.ndarray:
        near = self.near[rows]
        size = near.shape[1]
        local = np.empty((len(near), size, size))
        for some in spans(len(near), _TOGETHER):
            inputs, smooth, each = self.others[near[some].ravel()], self.smooth[near[some]], np.arange(len(near[some]))
            blocks = self.kernel.block(inputs, inputs).reshape(len(each), size, len(each), size)
            local[some] = blocks[each, :, each] - smooth @ smooth.mT
        first = np.arange(size) == 0
        local += np.eye(size) * self.ridge[self.rank :][near][:, None]
        local = np.where((near[:, :, None] < 0) | (near[:, None, :] < 0), np.eye(size), local)
        entries = np.linalg.solve(local, first.astype(np.float64))
        plain = first / np.maximum(local[:, 0, :1], self.ridge[self.rank :][rows, None])
        entries = np.where(entries[:, :1] > 0, entries, plain)  # rounding can leave a neighbourhood indefinite
        return entries / np.sqrt(entries[:, :1])


def _neighbours(kernel: Kernel, A: Any, diagonal: np.ndarray) -> np.ndarray:
    """For each row: itself, then the earlier rows most correlated with it; -1 where there are too few."""
    side, scales = kernel.tile_size(A), np.where(diagonal > 0, diagonal, np.inf) ** -0.5

    def work(rows: slice) -> np.ndarray:
        near = np.full((rows.stop - rows.start, _NEIGHBOURS), -1)
        best = np.zeros(near.shape, diagonal.dtype)
        for columns in spans(rows.stop, side):
            _keep_best(kernel.block(A[rows], A[columns]), scales[columns], rows.start, columns.start, best, near)
        return np.column_stack([np.arange(rows.start, rows.stop), near])

    return stack_tiles(work, (len(A), _NEIGHBOURS + 1), side, dtype=np.int64)


@jit()
def _keep_best(block: Any, scales: Any, top: int, left: int, best: Any, near: Any) -> None:
    last = best.shape[1] - 1
    for i in range(len(block)):
        row, worst = block[i], best[i, last]
        for j in range(np.uint64(min(len(row), top + i - left))):
            likeness = abs(row[j]) * scales[j]
            if likeness > worst:
                place = last
                while place > 0 and best[i, place - 1] < likeness:
                    best[i, place], near[i, place] = best[i, place - 1], near[i, place - 1]
                    place -= 1
                best[i, place], near[i, place] = likeness, left + np.int64(j)
                worst = best[i, last]
