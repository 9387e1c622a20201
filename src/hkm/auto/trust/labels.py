"""Which training labels are likely to be wrong."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hkm.auto.trust.examples import WHOLE_MOST, Examples
from hkm.auto.trust.training import Training
from hkm.runtime.tiles import map_tiles, spans

_BLOCK = 1000
_LANDMARKS = 64
_NOISES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
_SHARPER = (1, 1.15, 1.35, 1.6, 2, 2.6, 3.5)
_GROSS = 8  # typical errors


@dataclass(frozen=True)
class LabelAudit:
    """The training `rows` that could be judged, the most suspicious first; the first `likely` are probably wrong.

    `given` is each one's label, and `suggested` what the other examples make of it. `suspicion` is, for classes, 1
    less the probability of the given one; for amounts, the left-out error as a multiple of a typical one.
    """

    rows: np.ndarray
    given: np.ndarray
    suggested: np.ndarray
    suspicion: np.ndarray
    likely: int


def audit(training: Training, examples: Examples | None, fitted: np.ndarray | None) -> LabelAudit:
    """With all the `examples`, a second round judges each label by the others' corrected ones.

    Without them, rows that have no left-out score are judged by the model's `fitted` scores, if those are given.
    """
    rows, scores = training.counted, np.zeros((len(training), training.left_out.scores.shape[1]))
    scores[training.left_out.rows] = training.left_out.scores
    if examples is not None and len(examples) == len(rows):
        targets, scores = training.task(rows).targets, scores[rows]
        if len(training.left_out.rows) < len(rows):
            scores = _left_out(examples, training, targets, [0])
        scores = _left_out(examples, training, _judge(training, rows, scores)[2], [1, 2])
    elif fitted is not None:
        scores = _as_if_left_out(training, fitted)[rows]
    else:
        rows, scores = training.left_out.rows, training.left_out.scores
    misfit, wrong, _ = _judge(training, rows, scores)
    order = np.lexsort((-misfit, ~wrong))
    suggested = scores.argmax(axis=1) if training.classify else scores
    suspicion = -np.expm1(-misfit) if training.classify else misfit
    return LabelAudit(rows[order], training.answers[rows[order]], suggested[order], suspicion[order], int(wrong.sum()))


def _judge(training: Training, rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How badly each label fits the `scores`, whether it is probably wrong, and the targets corrected."""
    task = training.task(rows)
    if not task.classify:
        errors = task.targets - scores
        typical = np.maximum(1.48 * np.median(np.abs(errors), axis=0), 0.02)
        misfit = np.max(np.abs(errors) / typical, axis=1)
        return misfit, misfit > _GROSS, scores + np.clip(errors, -3 * typical, 3 * typical)

    # A share of the labels is taken to be drawn at random. It and the sharpness are those of greatest likelihood.
    classes, given, plain = scores.shape[1], task.targets > 0, task.sharpness(scores)
    chances = np.array([special.softmax(plain * factor * scores, axis=1)[given] for factor in _SHARPER])
    fits = [np.log((1 - noise) * chances + noise / classes + 1e-300) @ task.row_weights for noise in _NOISES]
    level, sharper = np.unravel_index(np.argmax(fits), np.shape(fits))
    logs = special.log_softmax(plain * _SHARPER[sharper] * scores, axis=1)
    posterior = special.softmax(logs + np.log((1 - _NOISES[level]) * given + _NOISES[level] / classes + 1e-300), axis=1)
    return -logs[given], posterior[given] < 0.5, posterior


def _left_out(examples: Examples, training: Training, targets: np.ndarray, seeds: list[int]) -> np.ndarray:
    """Left-out scores of other `targets`. Many examples are cut into blocks of similar ones, once for each seed."""

    def solve(places: np.ndarray) -> np.ndarray:
        task = replace(training.task(examples.rows[places]), targets=targets[places], classify=False)
        return examples[places].left_out_scores(task)

    if len(examples) <= WHOLE_MOST:
        return solve(np.arange(len(examples)))
    blocks, scores = [block for seed in seeds for block in _blocks(examples, seed)], np.zeros(targets.shape)
    for found, places in zip(map_tiles(solve, blocks, label="Judging labels", tile_bytes=1e8), blocks):
        scores[places] += found / len(seeds)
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
