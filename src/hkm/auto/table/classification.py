"""A table's classifier: a norm for each fold, a logistic head and, on clean classes, a ridge head beside it."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from hkm.auto.recipe import Settings
from hkm.auto.table.additive import fit_basis
from hkm.auto.table.folds import FOLDS, deal_folds, learning_rows
from hkm.auto.table.logistic_fit import FoldFit, best_head, sizes_for
from hkm.auto.table.model import Fitted
from hkm.auto.table.norm import NormFamily, Parameters, TableNorm
from hkm.auto.table.norm_learning import Schedule, learn, penalty
from hkm.auto.table.norm_shrinking import shrunk_on_folds
from hkm.auto.table.ridge_fit import left_out_ridge, solve_ridge
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles

FOLD_MOST = 2000  # rows; three such folds measure an accuracy to about half a point
CENTERS = {"low": 250, "medium": 350, "high": 1500}  # more gained nothing on 5,000 rows; ridge takes the fine detail
SCHEDULES = {
    "low": Schedule(steps=40, batches=1, rows=200),
    "medium": Schedule(steps=80, batches=1, rows=200),
    "high": Schedule(steps=160, batches=1, rows=500),
}
LARGE, MOST_GROWTH = 5000, 2.5  # past so many rows, steps, batches and centres grow with the table, up to this factor
_BALANCE = 0.7  # a batch drawn evenly would hold too few rows of a rare class to say anything of it
# The share of steps on neighbourhoods, at these numbers of rows. The first find a norm in which they mean something.
_LOCAL_ROWS, _LOCAL_SHARES = (1000, 3000, 12_000), (0.0, 0.6, 0.8)
_RIDGE_AMPLITUDE = 2.0  # below it the kernel adds little to the additive part, and ridge was seen to add nothing
_RIDGE_UNIT = 8.0  # logits for each unit of a least-squares score: a usual inverse temperature
_BLEND_SPREAD = 0.5  # of the prior on each head's share


def fit_classification(X: np.ndarray, sources: np.ndarray, task: Task, settings: Settings) -> Fitted:
    """Fit to encoded rows, whose coordinates come from the columns `sources`."""
    assert task.likelihood is not None
    weights, offset = task.likelihood.split_weights(task.targets, task.row_weights)
    recorded = replace(task, weights=weights)  # tells the trials of the choices that the left-out scores make
    task, seed, count = replace(recorded, trials=None), settings.seed, FOLDS[settings.effort]
    folds = deal_folds(task, max(count, len(X) // FOLD_MOST), seed, strata=task.targets.argmax(axis=1))[:count]
    (norm, alpha), *of_folds = _norms(X, sources, task, folds, settings)

    sizes = sizes_for(task, round(CENTERS[settings.effort] * np.sqrt(_growth(task))), len(folds))
    with blas_threads(1):
        basis = fit_basis(X, sources, sizes.basis, seed)

    def prepare(number: int) -> FoldFit:
        return FoldFit(basis, of_folds[number][0], X, task, folds[number], sizes, seed + number)

    fits = list(map_tiles(prepare, range(len(folds)), label="Weighing the columns"))
    head, left_out, judges = best_head(fits, recorded)
    judged = [fit.judged for fit in fits]
    del fits

    rows, scores, outputs = left_out.rows, left_out.scores, len(offset)
    no_centers = np.zeros((0, norm.width), np.float32)
    solution = Solution(np.zeros((0, outputs)), offset, alpha, left_out, 0.0, "none", no_centers)
    if head.members[0].amplitude >= _RIDGE_AMPLITUDE:
        parts = [left_out_ridge(own[0], X, task, own[1], fold) for own, fold in zip(of_folds, judged)]
        ridge_scores = np.vstack(parts)[np.argsort(np.concatenate(judged))]
        share, ridge_share, biases = _blend(task[rows], scores, ridge_scores)
        if ridge_share > 0:
            head = replace(head, share=share, ridge_share=ridge_share)
            scores = share * scores + ridge_share * ridge_scores + biases
            solution = solve_ridge(norm, X, task, alpha, seed)
            intercept = ridge_share * solution.intercept + biases + offset
            solution = replace(solution, coef=ridge_share * solution.coef, intercept=intercept)
    solution = replace(solution, left_out=LeftOut(rows, scores + offset), loss=recorded[rows].loss(scores))
    return Fitted(norm, alpha, solution, judges, head)


def _norms(
    X: np.ndarray, sources: np.ndarray, task: Task, folds: list[np.ndarray], settings: Settings
) -> list[tuple[TableNorm, float]]:
    """Norms with their ridge penalties: the model's own, and then one that was learned without each fold."""
    if (like := settings.like) is not None:
        norms = [like.norm] if like.logistic is None else [member.norm for member in like.logistic.members]
        norms = [like.norm, *(norms[number % len(norms)] for number in range(len(folds)))]
        return [(norm, like.relative_alpha) for norm in norms]
    with blas_threads(1):
        family = NormFamily(X, sources, settings.seed)
    schedule, most = _schedule(task, settings.effort), learning_rows(family, X)

    def work(number: int) -> Parameters:
        rows = draw_rows(np.setdiff1d(np.arange(len(X)), folds[number]), most, settings.seed + number)
        return learn(family, X[rows], task[rows], schedule, settings.seed + number)

    scratch = min(len(X), most) * 64 * X.shape[1]
    learned = list(map_tiles(work, range(len(folds)), label="Learning the norm", tile_bytes=scratch))
    with blas_threads(1):
        learned = shrunk_on_folds(family, learned, X, task, folds)
    mean = {name: np.mean([parameters[name] for parameters in learned], axis=0) for name in learned[0]}
    return [(family.norm(parameters), penalty(parameters)) for parameters in (mean, *learned)]


def _growth(task: Task) -> float:
    return float(np.clip(len(task) / LARGE, 1, MOST_GROWTH))


def _schedule(task: Task, effort: str) -> Schedule:
    """With more rows, the steps grow in number and size, and more and more of them are on neighbourhoods."""
    schedule, growth = SCHEDULES[effort], _growth(task)
    steps, rows = min(round(schedule.steps * growth), len(task) // 2), round(schedule.rows * np.sqrt(growth))
    schedule = replace(schedule, steps=steps, rows=rows, balance=_BALANCE)
    if task.groups is not None:  # only the left-out loss on random batches keeps a group's rows from helping each other
        return schedule
    return replace(schedule, local=float(np.interp(len(task), _LOCAL_ROWS, _LOCAL_SHARES)))


def _blend(task: Task, logistic: np.ndarray, ridge: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The shares of two heads' left-out scores, and the biases, whose sum is likeliest.

    A prior holds the shares near a half each, which decides where either head alone makes no error.
    """
    likelihood, weights = task.likelihood, task.row_weights
    assert likelihood is not None
    heads = np.stack([logistic, _RIDGE_UNIT * (ridge - 0.5)])
    prior_means = np.append([0.5, 0.5], np.zeros(logistic.shape[1]))
    precisions = np.append([_BLEND_SPREAD**-2] * 2, np.ones(logistic.shape[1]))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        scores, offsets = np.tensordot(point[:2], heads, 1) + point[2:], point - prior_means
        slopes = weights[:, None] * (likelihood.means(scores) - task.targets)
        gradient = np.append(np.tensordot(heads, slopes), slopes.sum(axis=0)) + precisions * offsets
        return float(weights @ likelihood.losses(scores, task.targets) + precisions @ offsets**2 / 2), gradient

    bounds = [(0, None)] * 2 + [(None, None)] * logistic.shape[1]
    point = optimize.minimize(objective, prior_means, method="L-BFGS-B", jac=True, bounds=bounds).x
    return float(point[0]), float(_RIDGE_UNIT * point[1]), point[2:] - _RIDGE_UNIT * point[1] / 2
