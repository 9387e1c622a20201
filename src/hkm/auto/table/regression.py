"""A table's regression: learn a norm and a penalty, then kernel ridge with that norm's Laplace kernel."""

from dataclasses import replace

import numpy as np

from hkm.auto.recipe import Settings
from hkm.auto.table.folds import FOLDS, deal_folds, learning_rows
from hkm.auto.table.importances import Judge
from hkm.auto.table.model import Fitted
from hkm.auto.table.norm import NormFamily, Parameters
from hkm.auto.table.norm_learning import Schedule, learn, penalty
from hkm.auto.table.norm_shrinking import shrunk
from hkm.auto.table.ridge_fit import ridge_judge, solve_ridge
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.progress import stage
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import map_tiles

SMALL = 2000  # rows up to which the norm is learned once per fold
_MOST_CHECKING_ROWS = 1000
_LOCAL_SHARE = 0.8  # of a large table's steps; the first fifth find a norm in which neighbours mean something
_SMALL_SCHEDULES = {
    "low": Schedule(steps=40, batches=1, rows=200),
    "medium": Schedule(steps=80, batches=1, rows=300),
    "high": Schedule(steps=120, batches=1, rows=600),
}
_LARGE_SCHEDULES = {
    "low": Schedule(steps=80, batches=2, rows=240),
    "medium": Schedule(steps=250, batches=2, rows=320),
    "high": Schedule(steps=500, batches=4, rows=480),
}


def fit_regression(X: np.ndarray, sources: np.ndarray, task: Task, settings: Settings) -> Fitted:
    """Fit to encoded rows, whose coordinates come from the columns `sources`."""
    task = replace(task, trials=None)  # the rows that judge the model have no say in its settings
    if (like := settings.like) is not None:
        norm, alpha = like.norm, like.relative_alpha
        judge = ridge_judge(norm, X, task, alpha, task.split(task.hold_out_size, settings.seed)[1])
        return Fitted(norm, alpha, solve_ridge(norm, X, task, alpha, settings.seed), [judge])
    with blas_threads(1):
        family = NormFamily(X, sources, settings.seed)
    return (_fit_small if len(task) <= SMALL else _fit_large)(family, X, task, settings)


def _fit_small(family: NormFamily, X: np.ndarray, task: Task, settings: Settings) -> Fitted:
    """The norm is learned from all rows, and again without each fold, to score that fold."""
    schedule = _SMALL_SCHEDULES[settings.effort]
    # The marginal likelihood overfits few rows the least, but it knows nothing of groups.
    schedule = replace(schedule, steps=min(schedule.steps, len(task) // 2), likelihood=float(task.groups is None))
    folds = deal_folds(task, FOLDS[settings.effort], settings.seed)

    def work(fold: np.ndarray) -> tuple[Parameters, Solution]:
        rows = np.setdiff1d(np.arange(len(X)), fold)
        parameters = learn(family, X[rows], task[rows], schedule, settings.seed)
        return parameters, solve_ridge(family.norm(parameters), X, task, penalty(parameters), settings.seed)

    no_fold = np.zeros(0, np.intp)
    runs = map_tiles(work, [no_fold, *folds], label="Learning the norm", tile_bytes=24 * len(X) ** 2)
    (parameters, solution), *others = runs
    scores, judges = np.full(task.targets.shape, np.nan), []
    for fold, (learned, other) in zip(folds, others):
        unseen = np.isin(other.left_out.rows, fold)
        scores[other.left_out.rows[unseen]] = other.left_out.scores[unseen]
        judges.append(ridge_judge(family.norm(learned), X, task, penalty(learned), fold))
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    return _fitted(family, parameters, _judged(solution, task, rows, scores[rows]), judges)


def _fit_large(family: NormFamily, X: np.ndarray, task: Task, settings: Settings) -> Fitted:
    """One norm, learned without the rows that the solver holds out, and shrunk as far as some other rows ask."""
    kept, held = task.split(task.hold_out_size, settings.seed)
    random, checks = generator(settings.seed), kept[:0]
    if task[kept].units.any():
        learning, checking = task[kept].split(min(len(kept) // 6, _MOST_CHECKING_ROWS), settings.seed)
        kept, checks = kept[learning], kept[checking]
    most = learning_rows(family, X)
    kept, checks = random.permutation(kept)[:most], random.permutation(checks)[: min(most // 4, _MOST_CHECKING_ROWS)]
    schedule = replace(_LARGE_SCHEDULES[settings.effort], local=_LOCAL_SHARE if task.groups is None else 0.0)
    with stage("Learning the norm", schedule.steps) as advance, blas_threads(1):
        parameters = learn(family, X[kept], task[kept], schedule, settings.seed, advance)
        if len(checks):
            parameters = shrunk(family, parameters, X[kept], task[kept], X[checks], task[checks])
    norm, alpha = family.norm(parameters), penalty(parameters)
    solution = solve_ridge(norm, X, task, alpha, settings.seed)
    unseen = np.isin(solution.left_out.rows, held)
    solution = _judged(solution, task, solution.left_out.rows[unseen], solution.left_out.scores[unseen])
    return _fitted(family, parameters, solution, [ridge_judge(norm, X, task, alpha, held)])


def _fitted(family: NormFamily, parameters: Parameters, solution: Solution, judges: list[Judge]) -> Fitted:
    return Fitted(family.norm(parameters), penalty(parameters), solution, judges)


def _judged(solution: Solution, task: Task, rows: np.ndarray, scores: np.ndarray) -> Solution:
    return replace(solution, left_out=LeftOut(rows, scores), loss=task[rows].loss(scores))
