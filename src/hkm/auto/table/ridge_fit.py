"""Kernel ridge in a table's norm: the whole model of a regression, and one part of a classifier's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from hkm.auto.table.importances import Judge
from hkm.auto.table.model import embed
from hkm.auto.table.norm import TableNorm
from hkm.kernels.base import Kernel
from hkm.machines.dual import solve_closed
from hkm.machines.ridge import ridge_from_kernel
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.resources import DEFAULT_MEMORY, current, using
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, spans

_SMALL_BUDGET = DEFAULT_MEMORY // 2
_EXACT_MOST = 2500  # rows whose exact left-out scores cost no more than local ones
_TOGETHER, _NEIGHBOURS = 8, 24  # rows that share one local problem, and the neighbours that each brings to it
_JUDGE_ROWS = 1500


def solve_ridge(norm: TableNorm, X: np.ndarray, task: Task, relative_alpha: float, seed: int) -> Solution:
    """Fit to the encoded rows `X`. `relative_alpha` is the penalty for weights that average one."""
    Z = embed(norm, X, np.float32)
    allowed = current()
    if allowed.memory < _SMALL_BUDGET:  # the rows, and the solver's shuffled copy, count against it
        allowed = replace(allowed, memory=max(allowed.memory - X.nbytes - 2 * Z.nbytes, allowed.memory // 3))
    with using(allowed):
        return ridge_from_kernel(norm.kernel, Z, task, relative_alpha * task.row_weights.mean(), seed=seed)


def left_out_ridge(norm: TableNorm, X: np.ndarray, task: Task, relative_alpha: float, rows: np.ndarray) -> np.ndarray:
    """The left-out scores of the fold `rows`. In a large table, their neighbours stand in for all the other rows."""
    Z, alpha, units = embed(norm, X, np.float32), relative_alpha * task.row_weights.mean(), task.units
    if len(Z) <= min(_EXACT_MOST, np.sqrt(current().memory / 32)):
        return solve_closed(norm.kernel.block(Z, Z), task, alpha, 0).left_out.scores[rows]
    squares, order = np.einsum("ij,ij->i", Z, Z), np.argsort(units[rows], kind="stable")
    ridge = alpha / task.row_weights

    def work(span: slice) -> np.ndarray:
        wanted = rows[order[span]]
        distances, own = squares - 2 * Z[wanted] @ Z.T, np.isin(units, units[wanted])
        distances[:, own] = np.inf
        near = np.unique(np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS])
        near = near[~own[near]]
        return _machine(norm.kernel, Z[near], task.targets[near], ridge[near])(Z[wanted])

    return np.vstack(list(map_tiles(work, spans(len(rows), _TOGETHER))))[np.argsort(order)]


def ridge_judge(
    norm: TableNorm, X: np.ndarray, task: Task, relative_alpha: float, rows: np.ndarray, most: int = _JUDGE_ROWS
) -> Judge:
    """A small machine that is fitted without `rows`, to at `most` so many of the others."""
    kept = draw_rows(np.setdiff1d(np.arange(len(X)), rows), int(min(most, np.sqrt(current().memory / 64))))
    weights = task.row_weights[kept]
    machine = _machine(norm.kernel, norm(X[kept]), task.targets[kept], relative_alpha * weights.mean() / weights)
    return Judge(lambda some: machine(norm(some)), rows)


def _machine(kernel: Kernel, Z: np.ndarray, targets: np.ndarray, ridge: np.ndarray) -> Callable[..., np.ndarray]:
    """The scores of kernel ridge on a few rows. A constant added to the kernel stands for the intercept."""
    system = kernel.block(Z, Z) + 1
    system.flat[:: len(Z) + 1] += ridge
    gesv = linalg.get_lapack_funcs("gesv", (system,))  # unlike Cholesky's method, it survives the rounding of float32
    coef = gesv(system.T, targets, overwrite_a=True)[2].astype(np.float64)
    return lambda new: (kernel.block(new, Z) + 1) @ coef
