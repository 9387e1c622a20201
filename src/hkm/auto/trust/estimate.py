"""The score to expect on new data, and how sure that is."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from scipy import special

from hkm.machines.labelling import Labelling
from hkm.machines.regression import Regression
from hkm.machines.task import Task

LEVEL = 0.95
_MUTUAL = 1.5  # examples that are left out in turn teach each other, so their errors vary more than independent ones


@dataclass(frozen=True)
class Estimate:
    """An accuracy or R², its interval, and the score of always guessing the commonest class or the mean."""

    score: float
    interval: tuple[float, float]
    baseline: float


def estimate(task: Task, scores: np.ndarray, optimism: float, *, in_turn: bool) -> Estimate:
    """From left-out `scores`, whose mean error is `optimism` too low because they also chose the settings.

    `in_turn` says that all examples were left out in turn, and not some held out together.
    """
    return _estimate(task, scores, optimism, _MUTUAL if in_turn else 1)


@singledispatch
def _estimate(task: Task, scores: np.ndarray, optimism: float, inflation: float) -> Estimate:
    """Each type of task has its own interval, whose variance is multiplied by `inflation`."""
    raise NotImplementedError


def estimate_accuracy(task: Labelling, answers: np.ndarray, optimism: float, *, in_turn: bool) -> Estimate:
    """Like `estimate`, for `answers` that were chosen from the scores by some other rule than the usual."""
    return _wilson(task, task.hits(answers), optimism, _MUTUAL if in_turn else 1)


@_estimate.register
def _accuracy(task: Labelling, scores: np.ndarray, optimism: float, inflation: float) -> Estimate:
    return _wilson(task, ~task.row_errors(scores), optimism, inflation)


def _wilson(task: Labelling, hits: np.ndarray, optimism: float, inflation: float) -> Estimate:
    """Wilson's interval, for as many independent examples as the groups and weights are worth."""
    shares = task.row_weights / task.row_weights.sum()
    plain, units = float(np.average(hits, weights=task.weights)), np.bincount(task.units, shares)
    least, most = 1 / np.sum(units**2), 1 / np.sum(shares**2)
    variance = _variance(task, hits - plain)
    # With no error to go by, nothing shows that a group is worth more than one example.
    count = np.clip(plain * (1 - plain) / variance, least, most) if 1e-9 < plain < 1 - 1e-9 and variance else least
    z = _quantile(len(units) if count > 1.01 * least else np.inf)
    score, pull = float(np.clip(plain - optimism, 0, 1)), inflation * z**2 / count
    half = np.sqrt(pull * score * (1 - score) + pull**2 / 4)
    low, high = np.clip((score + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1)
    return Estimate(score, (min(float(low), score), max(float(high), score)), task.commonest())


@_estimate.register
def _r2(task: Regression, scores: np.ndarray, optimism: float, inflation: float) -> Estimate:
    """The delta method on log(1 - R²)."""
    shares = task.row_weights / task.row_weights.sum()
    errors, spreads = (scores - task.targets) ** 2, (task.targets - shares @ task.targets) ** 2
    score, variances = task.score(scores) - optimism, np.maximum(shares @ spreads, 1e-12)
    if score >= 1 or len(task) < 3 or not task.units.any():
        return Estimate(score, (score if score >= 1 else -np.inf, 1.0), 0.0)
    influences = np.mean((errors - spreads * (shares @ errors) / variances) / variances, axis=1) / (1 - score)
    half = min(_quantile(task.units.max() + 1) * np.sqrt(inflation * _variance(task, influences)), 30)
    return Estimate(score, (float(1 - (1 - score) * np.exp(half)), float(1 - (1 - score) * np.exp(-half))), 0.0)


def _variance(task: Task, deviations: np.ndarray) -> float:
    """That of a weighted mean, given its terms' deviations from it. Those of a group vary together."""
    sums = np.bincount(task.units, deviations * task.row_weights / task.row_weights.sum())
    return float(np.sum(sums**2) * len(sums) / max(len(sums) - 1, 1))


def _quantile(units: float) -> float:
    return float(special.stdtrit(np.clip(units - 1, 1, 1e6), (1 + LEVEL) / 2))
