"""Which training labels are likely to be wrong."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from hkm.auto.trust.examples import WHOLE_MOST, Examples
from hkm.auto.trust.training import Training
from hkm.machines.task import Task
from hkm.runtime.tiles import map_tiles, spans

_BLOCK = 1000
_LANDMARKS = 64
_NOISES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
_SHARPER = (1, 1.15, 1.35, 1.6, 2, 2.6, 3.5)
_AS_LIKELY = 1.0  # in nats
_GROSS = 8  # typical errors
_ALIKE = 41  # examples with the nearest predictions, whose errors say what is typical there


@dataclass(frozen=True)
class LabelAudit:
    """The training `rows` that could be judged, the most suspicious first; the first `likely` are probably wrong.

    `given` is each one's label, and `suggested` what the other examples make of it. `suspicion` is, for classes, 1
    less the probability of the given one; for amounts, the left-out error as a multiple of what is
    typical for such a prediction.
    """

    rows: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    suspicion: np.ndarray
    likely: int


def audit(training: Training, examples: Examples | None, fitted: np.ndarray | None) -> LabelAudit:
    """With all the `examples`, a second round judges each label without the doubtful ones among the others.

    Without them, rows that have no left-out score are judged by the model's `fitted` scores, if those are given.
    """
    rows, scores = training.counted, np.zeros((len(training), training.left_out.scores.shape[1]))
    scores[training.left_out.rows] = training.left_out.scores
    if examples is not None and len(examples) == len(rows):
        scores = scores[rows]
        if len(training.left_out.rows) < len(rows):
            scores = _left_out(examples, training, np.zeros(len(rows)), 0)
        second = _left_out(examples, training, _variances(training.task(rows), scores), 1)
        # The first round makes up for the edges of the second's blocks, and for a norm that bent towards wrong labels.
        scores = (scores + second) / 2 if examples.saw_labels or len(rows) > WHOLE_MOST else second
    elif fitted is not None:
        scores = _as_if_left_out(training, fitted)[rows]
    else:
        rows, scores = training.left_out.rows, training.left_out.scores
    misfit, wrong = _judge(training.task(rows), scores)
    order = np.lexsort((-misfit, ~wrong))
    suggested = scores.argmax(axis=1) if training.classify else scores
    suspicion = -np.expm1(-misfit) if training.classify else misfit
    return LabelAudit(rows[order], training.answers[rows[order]], suggested[order], suspicion[order], int(wrong.sum()))


def _judge(task: Task, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How badly each label fits the `scores`, and whether it is probably wrong."""
    if not task.classify:
        misfit = np.max(np.abs(task.targets - scores) / _typical(task, scores), axis=1)
        return misfit, misfit > _GROSS

    # A share of the labels is taken to be drawn at random. That and softer scores can explain the labels equally well,
    # so the sharpest account is taken that is about as likely as the best.
    classes, plain = scores.shape[1], task.sharpness(scores)
    logs = [special.log_softmax(plain * factor * scores, axis=1)[task.targets > 0] for factor in _SHARPER]
    weights, noises = task.row_weights / task.row_weights.mean(), _NOISES[:, None]
    fits = np.array([np.log((1 - noises) * np.exp(each) + noises / classes + 1e-300) @ weights for each in logs])
    chosen = np.flatnonzero(fits.max(axis=1) >= fits.max() - _AS_LIKELY)[-1]
    return -logs[chosen], _doubts(np.exp(logs[chosen]), _NOISES[fits[chosen].argmax()], classes) > 0.5


def _doubts(chances: np.ndarray, noise: float, classes: int) -> np.ndarray:
    """The probability that a label of this chance is wrong, if a share `noise` of all labels is drawn at random."""
    return noise / classes * (1 - chances) / ((1 - noise) * chances + noise / classes + 1e-300)


def _typical(task: Task, scores: np.ndarray) -> np.ndarray:
    """Each row's deviation of the errors, from quantiles: that of all rows, or of those predicted alike if larger."""
    errors, order = np.abs(task.targets - scores), np.argsort(scores, axis=0, kind="stable")
    local = np.empty_like(errors)
    for column, rows in enumerate(order.T):
        local[rows, column] = ndimage.percentile_filter(errors[rows, column], 75, min(_ALIKE, len(rows))) / 1.15
    # Where most targets are equal, such as 0, the errors there vanish, and any other value nearby would look gross.
    least = np.maximum(1.48 * np.median(errors, axis=0), np.percentile(local, 90, axis=0) / 5)
    return np.maximum(local, np.maximum(least, 0.02))


def _variances(task: Task, scores: np.ndarray) -> np.ndarray:
    """The noise to allow in each label, on the generous side, so that a doubtful one has no say about the others."""
    if not task.classify:
        return np.max(np.maximum(np.abs(task.targets - scores) - 3 * _typical(task, scores), 0), axis=1) ** 2
    chances = special.softmax(2 * task.sharpness(scores) * scores, axis=1)[task.targets > 0]
    return _doubts(chances, 0.1, scores.shape[1]) ** 2


def _left_out(examples: Examples, training: Training, variances: np.ndarray, seed: int) -> np.ndarray:
    """Left-out scores, given more noise in the labels. Many examples are cut into blocks of similar ones."""

    def solve(places: np.ndarray) -> np.ndarray:
        task = training.task(examples.rows[places])
        task = replace(task, weights=1 / (1 / task.row_weights + variances[places] / examples.alpha))
        return examples[places].left_out_scores(task)

    if len(examples) <= WHOLE_MOST:
        return solve(np.arange(len(examples)))
    blocks = _blocks(examples, seed)
    scores = np.zeros((len(examples), training.left_out.scores.shape[1]))
    for found, places in zip(map_tiles(solve, blocks, label="Judging labels", tile_bytes=1e8), blocks):
        scores[places] = found
    return scores


def _blocks(examples: Examples, seed: int) -> list[np.ndarray]:
    """Halve the examples again and again, across a broad direction of their distances to a few of them."""
    rng = np.random.default_rng(seed)
    landmarks = examples[rng.choice(len(examples), _LANDMARKS, replace=False)].own_points()
    place = np.vstack(list(map_tiles(lambda span: examples.distances(landmarks[span]), spans(_LANDMARKS, 32)))).T
    place -= place.mean(axis=1, keepdims=True)
    blocks = [np.arange(len(examples))]
    while len(blocks[0]) > _BLOCK:
        block = blocks.pop(0)
        covariance = np.cov(place[block].T)
        along = place[block] @ (covariance @ covariance @ rng.standard_normal(_LANDMARKS))
        blocks += np.array_split(block[np.argsort(along, kind="stable")], 2)
    return blocks


def _as_if_left_out(training: Training, fitted: np.ndarray) -> np.ndarray:
    """Stretch the errors of the fit by as much as leaving out stretched them in the rows where both are known."""
    targets, known = training.task(np.arange(len(training))).targets, training.left_out
    own = np.linalg.norm(targets[known.rows] - fitted[known.rows])
    scores = targets - (targets - fitted) * np.linalg.norm(targets[known.rows] - known.scores) / max(own, 1e-12)
    scores[known.rows] = known.scores
    return scores
