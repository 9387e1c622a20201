"""Kernel ridge over given centres Z: linear ridge on the features k(x, Z) R, where R Rᵀ = k(Z, Z)⁻¹.

With few rows per centre, or an expensive kernel, their normal equations are added up in one pass. With many, conjugate
gradients are quicker. As in Falkon, the normal equations of the centres' own rows precondition them; adding a sample
of other rows cuts the steps several times.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hkm.kernels.base import Kernel, Prepared
from hkm.machines.cholesky import Cholesky, times_upper
from hkm.machines.iterative import ROUGH, ConjugateGradients, tolerance_for
from hkm.machines.posterior import SpanPosterior
from hkm.machines.primal import NormalEquations, solve_streamed
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import CACHE_BYTES, map_tiles, rows_per_batch, spans

Keeper = Callable[[SpanPosterior], None]

_ROWS_PER_CENTER = 6  # in the preconditioner's sample
_STEPS = 25  # about what a solve takes
_OUTPUT_COST = 8  # operations for each output and entry in a step: two thin products, which BLAS does slowly
_PANEL = 64  # rows that are turned into float64 at a time, so that no copy of the whole matrix is made
_BLOCK_ROWS = 2048  # at most, where the centres are few
_BLOCKS_PER_TILE = 16  # a tile returns a sum as large as the coefficients, so it takes several blocks


def solve_nystrom(
    kernel: Kernel,
    A: Prepared,
    Z: Prepared,
    task: Task,
    alpha: float | None,
    seed: int,
    own_rows: np.ndarray,
    keep: Keeper | None,
) -> Solution:
    """`A` and `Z` are prepared inputs and centres. `own_rows` are the rows of `A` that are known to be centres."""
    root, jitter = _inverse_root(kernel.matrix(Z, label=None))
    alpha = None if alpha is None else max(alpha, jitter)  # or the jitter's own directions would be fitted
    features = Mapped(lambda batch: times_upper(kernel.block(batch, Z), root), A, (len(Z),))
    normal = NormalEquations(features, task, root.dtype)
    # In operations for each entry of the kernel matrix. Iterating adds up only the sample's normal equations.
    saved = 2 * len(Z) * (1 - _ROWS_PER_CENTER * len(Z) / len(A))
    spent = _STEPS * (kernel.cost(A) + _OUTPUT_COST * task.targets.shape[1])
    if saved > spent:
        solution, added = _iterate(kernel, A, Z, root, normal, alpha, seed, own_rows)
    else:
        solution, added = replace(solve_streamed(normal, alpha, seed), solver="nystrom"), np.arange(len(task))
    if keep is not None:
        keep(SpanPosterior.of(kernel, normal, solution, root, task.row_weights[added] @ kernel.diagonal(A)[added]))
    return replace(solution, coef=_product(root, solution.coef))


def _inverse_root(K: np.ndarray) -> tuple[np.ndarray, float]:
    """R, and the jitter that was added to the diagonal of K to find it."""
    system = Cholesky(K)
    system.factor(np.zeros(len(K)))
    return system.invert(), float(system.ridge.mean())


def _product(matrix: np.ndarray, V: np.ndarray) -> np.ndarray:
    """In float64, since the terms cancel."""
    with blas_threads():
        return np.vstack([matrix[rows].astype(np.float64) @ V for rows in spans(len(matrix), _PANEL)])


def _iterate(
    kernel: Kernel,
    A: Prepared,
    Z: Prepared,
    root: np.ndarray,
    normal: NormalEquations,
    alpha: float | None,
    seed: int,
    own_rows: np.ndarray,
) -> tuple[Solution, np.ndarray]:
    """The solution, and the sample of rows that `normal` then holds."""
    task = normal.task
    kept, held, rest = normal.split(seed)
    sample = np.union1d(draw_rows(kept, _ROWS_PER_CENTER * len(Z), seed), own_rows)
    normal.stream(sample)
    share = task.row_weights[sample].sum() / task.row_weights.sum()
    targets = task.targets - normal.mean
    side = rows_per_batch(len(Z) * root.itemsize, ideal_bytes=CACHE_BYTES, most=_BLOCK_ROWS)

    def gather(rows: np.ndarray, V: np.ndarray | None = None) -> np.ndarray:
        """Dᵀ W D V over `rows`, or Dᵀ W y without V."""
        if V is not None:
            coef, offset = _product(root, V[:-1]).astype(root.dtype), V[-1] - normal.shift @ V[:-1]

        def work(span: slice) -> np.ndarray:
            total = np.zeros((len(Z) + 1, targets.shape[1]))
            for some in np.split(rows[span], range(side, span.stop - span.start, side)):
                block = kernel.block(A[some], Z)
                values = targets[some] if V is None else block @ coef + offset
                values = values if task.weights is None else values * task.weights[some, None]
                total[:-1] += block.T @ values.astype(block.dtype)
                total[-1] += values.sum(axis=0)
            return total

        total = np.zeros((len(Z) + 1, targets.shape[1]))
        for part in map_tiles(work, spans(len(rows), _BLOCKS_PER_TILE * side), portable=True):
            total += part
        return np.vstack([_product(root.T, total[:-1]) - np.outer(normal.shift, total[-1]), total[-1]])

    state = ConjugateGradients(gather(kept))

    def fit(alpha: float, rows: np.ndarray = kept, tolerance: float = ROUGH) -> np.ndarray:
        normal.system.factor(normal.ridge(alpha * share))
        state.set_ridge(np.append(normal.system.ridge[:-1] / share, 0))
        converged = state.run(lambda V: gather(rows, V), lambda R: share * normal.system.solve(R), tolerance)
        if not converged and rows is not kept:
            state.warn()
        return state.X

    alpha, state.X, left_out = normal.choose(fit, held, normal.read(held), alpha, seed)
    everything = np.arange(len(task))
    state.set_system(state.B + gather(np.concatenate([held, rest])), gather(everything, state.X))
    return normal.solution(fit(alpha, everything, tolerance_for(root.dtype)), alpha, left_out, "nystrom-cg"), sample
