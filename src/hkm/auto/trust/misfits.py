"""How badly each label fits the scores that the other examples give it. Each type of task has its own measure."""

from collections.abc import Iterator
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from hkm.machines.classification import Classification
from hkm.machines.regression import Regression
from hkm.machines.tags import Tags
from hkm.machines.task import Task

# Wrong labels flatten the fitted softmax. So the share of random labels is sought together with a factor by which
# the temperature should fall, on this grid.
_NOISES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
_COOLINGS = (1, 1.15, 1.35, 1.6, 2, 2.6, 3.5)
_AS_LIKELY = 1.0  # nats within which two accounts of the labels are not told apart
_GENEROUS_NOISE, _GENEROUS_COOLING = 0.1, 2  # the account by which labels are muted

_GROSS, _DOUBTFUL = 8, 3  # typical errors beyond which a target is called wrong, and beyond which it is muted
_ALIKE = 41  # examples with the nearest predictions, whose errors say what is typical there
_NORMAL_MEDIAN, _NORMAL_QUARTILE = 1 / 1.48, 1.15  # the median and the upper quartile of |z| for a standard normal z
_LEAST_TYPICAL = 0.02  # of the targets' deviation, so that a near-perfect fit does not accuse rounding


class Misfits(NamedTuple):
    """For each row: how badly its label fits, that as users are told it, and whether it is probably wrong."""

    size: np.ndarray
    suspicion: np.ndarray
    wrong: np.ndarray


@singledispatch
def misfits(task: Task, scores: np.ndarray) -> Misfits:
    raise NotImplementedError


@singledispatch
def label_variances(task: Task, scores: np.ndarray) -> np.ndarray:
    """The noise to allow in each label, on the generous side, so that a doubtful one has no say about the others."""
    raise NotImplementedError


@misfits.register
def _class_misfits(task: Classification, scores: np.ndarray) -> Misfits:
    """A share of the labels is taken to be drawn at random.

    That and softer scores can explain the labels equally well, so the coldest account is taken that is about as likely
    as the best.
    """
    classes, logits = scores.shape[1], scores / task.temperature(scores)
    logs = [special.log_softmax(cooling * logits, axis=1)[task.targets > 0] for cooling in _COOLINGS]
    weights, noises = task.row_weights / task.row_weights.mean(), _NOISES[:, None]
    fits = np.array([np.log((1 - noises) * np.exp(each) + noises / classes + 1e-300) @ weights for each in logs])
    chosen = np.flatnonzero(fits.max(axis=1) >= fits.max() - _AS_LIKELY)[-1]
    doubts = _doubts(np.exp(logs[chosen]), _NOISES[fits[chosen].argmax()], classes)
    return Misfits(size=-logs[chosen], suspicion=-np.expm1(logs[chosen]), wrong=doubts > 0.5)


@label_variances.register
def _class_variances(task: Classification, scores: np.ndarray) -> np.ndarray:
    chances = task.link(_GENEROUS_COOLING * scores / task.temperature(scores))[task.targets > 0]
    return _doubts(chances, _GENEROUS_NOISE, scores.shape[1]) ** 2


@misfits.register
def _tag_misfits(task: Tags, scores: np.ndarray) -> Misfits:
    """Each tag is judged as a pair of classes, and a row by the tag that fits it worst."""
    return Misfits(*(np.max(part, axis=0) for part in zip(*(misfits(*pair) for pair in _by_tag(task, scores)))))


@label_variances.register
def _tag_variances(task: Tags, scores: np.ndarray) -> np.ndarray:
    return np.max([label_variances(*pair) for pair in _by_tag(task, scores)], axis=0)


def _by_tag(task: Tags, scores: np.ndarray) -> Iterator[tuple[Classification, np.ndarray]]:
    for present, logits in zip(task.targets.T, task.calibrate(scores).logits(scores).T):
        yield Classification(np.column_stack([1 - present, present]), task.weights), np.outer(logits, [0, 1])


@misfits.register
def _target_misfits(task: Regression, scores: np.ndarray) -> Misfits:
    size = np.max(np.abs(task.targets - scores) / _typical(task, scores), axis=1)
    return Misfits(size=size, suspicion=size, wrong=size > _GROSS)


@label_variances.register
def _target_variances(task: Regression, scores: np.ndarray) -> np.ndarray:
    excess = np.abs(task.targets - scores) - _DOUBTFUL * _typical(task, scores)
    return np.max(np.maximum(excess, 0), axis=1) ** 2


def _doubts(chances: np.ndarray, noise: float, classes: int) -> np.ndarray:
    """The probability that a label of this chance is wrong, if a share `noise` of all labels is drawn at random."""
    return noise / classes * (1 - chances) / ((1 - noise) * chances + noise / classes + 1e-300)


def _typical(task: Task, scores: np.ndarray) -> np.ndarray:
    """Each row's deviation of the errors, from quantiles: that of all rows, or of those predicted alike if larger."""
    errors, order = np.abs(task.targets - scores), np.argsort(scores, axis=0, kind="stable")
    local = np.empty_like(errors)
    for column, rows in enumerate(order.T):
        quartiles = ndimage.percentile_filter(errors[rows, column], 75, min(_ALIKE, len(rows)))
        local[rows, column] = quartiles / _NORMAL_QUARTILE
    # Where most targets are equal, such as 0, the errors there vanish, and any other value nearby would look gross.
    least = np.maximum(np.median(errors, axis=0) / _NORMAL_MEDIAN, np.percentile(local, 90, axis=0) / 5)
    return np.maximum(local, np.maximum(least, _LEAST_TYPICAL))
