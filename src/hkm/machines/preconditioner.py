"""An approximate inverse of K + diag(ridge) that needs only a few of its entries.

The first rows are landmarks, and are eliminated exactly; that removes the smooth part of the kernel. What is left
of each later row is nearly explained by its few most similar predecessors, which gives a sparse inverse Cholesky
factor. Both steps look only backwards, so the leading rows of the result serve the leading rows of K.
"""

import numpy as np
from scipy import sparse

from hkm.kernels.base import Kernel, Prepared
from hkm.machines.cholesky import Cholesky, least_ridge, times_upper
from hkm.runtime.blas import blas_threads
from hkm.runtime.jit import jit
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_NEIGHBOURS = 15  # with the row itself they make a 16 x 16 system, whose cost grows as the cube
_TILE_ROWS = 512  # so that a few thousand rows already keep several threads busy
_TOGETHER = 8  # neighbourhoods that share one call of the kernel


class Preconditioner:
    """For the prepared inputs `A`, in random order, whose first `rank` are the landmarks.

    `similarity`, if given, is a cheaper kernel by which to find each row's neighbours.
    """

    def __init__(
        self, kernel: Kernel, A: Prepared, diagonal: np.ndarray, rank: int, similarity: Kernel | None = None
    ) -> None:
        self.kernel, self.landmarks, self.others, self.rank = kernel, A[:rank], A[rank:], rank
        self.diagonal = diagonal
        self.near = _neighbours(similarity or kernel, self.others, diagonal[rank:])

    def factor(self, ridge: np.ndarray) -> None:
        """Make the inverse for this diagonal. `self.ridge` is what was really added, as in `Cholesky`."""
        dtype, count = self.diagonal.dtype, len(self.near)
        self.root = self.smooth = np.empty(0, dtype)  # the old ones make way
        self.ridge = np.maximum(ridge, least_ridge(self.diagonal, dtype))
        head = Cholesky(self.kernel.matrix(self.landmarks, label=None).astype(np.float64))
        head.factor(self.ridge[: self.rank])
        self.root = head.invert().astype(dtype)
        self.smooth = stack_tiles(
            lambda rows: times_upper(self.kernel.block(self.others[rows], self.landmarks), self.root),
            (count, self.rank),
            rows_per_tile(8 * self.rank, most=_TILE_ROWS),
            dtype=dtype,
        )
        entries = stack_tiles(self._factor_rows, self.near.shape, _TILE_ROWS // 2, dtype=np.float64)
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
        """These rows of the sparse inverse factor, with an entry for the row itself and one for each neighbour."""
        near, ridge = self.near[rows], self.ridge[self.rank :]
        size = near.shape[1]
        local = np.empty((len(near), size, size))  # each neighbourhood's kernel, less what the landmarks explain
        for some in spans(len(near), _TOGETHER):
            members = near[some]
            inputs, smooth = self.others[members.ravel()], self.smooth[members]
            each = np.arange(len(members))
            blocks = self.kernel.block(inputs, inputs).reshape(len(each), size, len(each), size)
            local[some] = blocks[each, :, each] - smooth @ smooth.mT
        local += np.eye(size) * ridge[near][:, None]
        absent = (near[:, :, None] < 0) | (near[:, None, :] < 0)
        local = np.where(absent, np.eye(size), local)
        first = np.arange(size) == 0
        entries = np.linalg.solve(local, first.astype(np.float64))
        diagonal_only = first / np.maximum(local[:, 0, :1], ridge[rows, None])
        entries = np.where(entries[:, :1] > 0, entries, diagonal_only)  # rounding can leave a neighbourhood indefinite
        return entries / np.sqrt(entries[:, :1])


def _neighbours(kernel: Kernel, A: Prepared, diagonal: np.ndarray) -> np.ndarray:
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
def _keep_best(block: np.ndarray, scales: np.ndarray, top: int, left: int, best: np.ndarray, near: np.ndarray) -> None:
    """Insert the columns of a block whose corner is at (top, left) into each row's sorted list of the most similar."""
    last = best.shape[1] - 1
    for i in range(len(block)):
        row, worst = block[i], best[i, last]
        for j in range(np.uint64(min(len(row), top + i - left))):  # unsigned, to spare the test for negative indices
            similarity = abs(row[j]) * scales[j]
            if similarity > worst:
                place = last
                while place > 0 and best[i, place - 1] < similarity:
                    best[i, place], near[i, place] = best[i, place - 1], near[i, place - 1]
                    place -= 1
                best[i, place], near[i, place] = similarity, left + np.int64(j)
                worst = best[i, last]
