"""Kernel ridge in a table's norm: the whole model of a regression, and one part of a classifier's."""

from dataclasses import replace

import numpy as np

from hkm.auto.table.importances import Judge
from hkm.auto.table.model import embed
from hkm.auto.table.norm import TableNorm
from hkm.machines.dual import solve_closed
from hkm.machines.ridge import ridge_from_kernel
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.resources import DEFAULT_MEMORY, current, using
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, spans

_SMALL_BUDGET = DEFAULT_MEMORY // 2
_EXACT_MOST = 2500  # rows whose exact left-out scores cost no more than local ones
_TOGETHER, _NEIGHBOURS = 8, 32  # rows that share one local problem, and the neighbours that each brings to it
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
    """The left-out scores of `rows`. In a large table, their neighbours stand in for all the other rows."""
    Z, alpha, units = embed(norm, X, np.float32), relative_alpha * task.row_weights.mean(), task.units

    def among(members: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        solution = solve_closed(norm.kernel.block(Z[members], Z[members]), task[members], alpha, 0)
        return solution.left_out.scores[np.searchsorted(members, wanted)]

    if len(Z) <= min(_EXACT_MOST, np.sqrt(current().memory / 32)):
        return among(np.arange(len(Z)), rows)
    squares = np.einsum("ij,ij->i", Z, Z)

    def work(span: slice) -> np.ndarray:
        wanted = rows[span]
        distances = squares - 2 * Z[wanted] @ Z.T
        distances[units[wanted, None] == units] = np.inf
        neighbours = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
        return among(np.union1d(neighbours, wanted), wanted)

    return np.vstack(list(map_tiles(work, spans(len(rows), _TOGETHER))))


def ridge_judge(norm: TableNorm, X: np.ndarray, task: Task, relative_alpha: float, rows: np.ndarray) -> Judge:
    """A small machine that is fitted without `rows`."""
    most = int(min(_JUDGE_ROWS, np.sqrt(current().memory / 64)))
    kept = draw_rows(np.setdiff1d(np.arange(len(X)), rows), most)
    centers, weights, kernel = norm(X[kept]), task.row_weights[kept], norm.kernel
    system = kernel.block(centers, centers) + 1 + np.diag(relative_alpha * weights.mean() / weights)
    coef = np.linalg.solve(system, task.targets[kept])
    return Judge(lambda some: kernel.times(norm(some), centers, coef) + coef.sum(axis=0), rows)
