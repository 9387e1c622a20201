"""The weights of the global and the local readings, from their left-out scores.

The joined score is a · global + Σ w * local + c, with one a and with a w for each reading and output, by the task's
own loss. These weights are judged on left-out folds too, so that they flatter nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from hkm.machines.classification import Classification
from hkm.machines.labelling import Labelling
from hkm.machines.task import Task

_PRIOR = 3.0  # the precision of a and each w about 0: where few examples are in doubt, those few would set them
_OFFSET_PRIOR = 0.01  # for c, which only a label that a fold lacks would send to infinity


class Joined(NamedTuple):
    """`whole` and `offsets` are (outputs,) and `local` (readings, outputs). `scores` and `losses` are left-out."""

    whole: np.ndarray
    local: np.ndarray
    offsets: np.ndarray
    scores: np.ndarray
    losses: np.ndarray


def join(task: Task, whole: np.ndarray, local: Sequence[np.ndarray], folds: np.ndarray) -> Joined:
    """All have a row for each of the `task`'s. For classes and tags, the joined scores are logits."""
    outputs = task.targets.shape[1]
    temperature = np.maximum(_temperature(task, whole), 1e-6)
    terms = np.array([whole / temperature, *local], np.float64)
    centres = terms.mean(axis=1, keepdims=True)
    terms -= centres
    weights = _fitted(task, terms, None)
    scores = np.zeros(task.targets.shape)
    for fold in np.unique(folds):
        held = folds == fold
        own = weights if held.all() else _fitted(task[~held], terms[:, ~held], weights)
        scores[held] = _scores(own, terms[:, held])
    factors = np.vstack([np.full(outputs, weights[0]), weights[1:-outputs].reshape(-1, outputs)])
    offsets = weights[-outputs:] - np.sum(factors * centres[:, 0], axis=0)
    losses = _losses(task, scores)[0] * task.row_weights / task.row_weights.mean()
    return Joined(factors[0] / temperature, factors[1:], offsets, scores, losses)


def guessing_loss(task: Task, folds: np.ndarray) -> float:
    """The mean of `Joined.losses` where the scores say nothing."""
    return float(join(task, np.zeros(task.targets.shape), [], folds).losses.mean())


def _temperature(task: Task, scores: np.ndarray) -> float | np.ndarray:
    """What brings the global scores to the scale of the local ones."""
    if isinstance(task, Classification):
        return task.temperature(scores)
    return task.calibrate(scores).temperature if isinstance(task, Labelling) else 1.0


def _scores(weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    outputs = terms.shape[2]
    local = np.einsum("rk,rnk->nk", weights[1:-outputs].reshape(-1, outputs), terms[1:])
    return weights[0] * terms[0] + local + weights[-outputs:]


def _losses(task: Task, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss, and its gradient."""
    if isinstance(task, Classification):
        logs = special.log_softmax(scores, axis=1)
        return -np.sum(task.targets * logs, axis=1), np.exp(logs) - task.targets
    if isinstance(task, Labelling):
        return np.sum(np.logaddexp(0, scores) - task.targets * scores, axis=1), special.expit(scores) - task.targets
    return np.sum((scores - task.targets) ** 2, axis=1), 2 * (scores - task.targets)


def _fitted(task: Task, terms: np.ndarray, start: np.ndarray | None) -> np.ndarray:
    """a, the w and c in one vector. No reading may count against a label that it speaks for."""
    outputs, count = terms.shape[2], (len(terms) - 1) * terms.shape[2]
    shares = task.row_weights / task.row_weights.mean()
    priors = np.r_[np.full(1 + count, _PRIOR), np.full(outputs, _OFFSET_PRIOR)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _losses(task, _scores(weights, terms))
        slopes *= shares[:, None]
        by_term = np.einsum("rnk,nk->rk", terms, slopes)
        gradient = np.r_[by_term[0].sum(), by_term[1:].ravel(), slopes.sum(axis=0)] + priors * weights
        return (shares @ losses + priors @ weights**2 / 2) / len(task), gradient / len(task)

    least = 0 if isinstance(task, Labelling) else None
    bounds = [(0, None), *[(least, None)] * count, *[(None, None)] * outputs]
    first = np.zeros(len(priors)) if start is None else start
    return optimize.minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
