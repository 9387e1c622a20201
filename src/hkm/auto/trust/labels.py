"""Which training labels are likely to be wrong."""

from dataclasses import dataclass, replace

import numpy as np

from hkm.auto.trust.examples import WHOLE_MOST, Examples
from hkm.auto.trust.misfits import label_variances, misfits
from hkm.auto.trust.training import Training
from hkm.machines.classification import Classification
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.tiles import map_tiles, spans

_BLOCK = 1000  # examples that are judged by one solve, where there are too many for a single one
_LANDMARKS = 64  # examples whose distances place the others, for cutting those blocks


@stored
@dataclass(frozen=True)
class LabelAudit:
    """The training `rows` that could be judged, the most suspicious first; the first `likely` are probably wrong.

    `given` is each one's label, and `suggested` what the other examples make of it. `suspicion` is, for classes, 1
    less the probability of the given one; for a regression, the left-out error as a multiple of what is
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
    logits = examples is not None and examples.model.gives_logits
    if examples is not None and len(examples) == len(rows):
        scores = scores[rows]
        if len(training.left_out.rows) < len(rows):
            scores = _left_out(examples, training, np.zeros(len(rows)), 0)
        second = _left_out(examples, training, label_variances(training.task(rows), scores), 1)
        if logits:
            scores, second = (_as_logits(training.task(rows), each) for each in (scores, second))
        # The first round makes up for the edges of the second's blocks, and for a norm that bent towards wrong labels.
        scores = (scores + second) / 2 if examples.saw_labels or len(rows) > WHOLE_MOST else second
    elif fitted is not None and logits:  # a logistic head on many rows hardly bends towards one of them
        fitted[training.left_out.rows] = training.left_out.scores
        scores = fitted[rows]
    elif fitted is not None:
        scores = _as_if_left_out(training, fitted)[rows]
    else:
        rows, scores = training.left_out.rows, training.left_out.scores
    size, suspicion, wrong = misfits(training.task(rows), scores)
    order, suggested = np.lexsort((-size, ~wrong)), training.task(rows).decide(scores)
    return LabelAudit(rows[order], training.answers[rows[order]], suggested[order], suspicion[order], int(wrong.sum()))


def _as_logits(task: Task, scores: np.ndarray) -> np.ndarray:
    """Scores of a logistic and of a least-squares machine differ in scale, until each is divided by its temperature."""
    return scores / task.temperature(scores) if isinstance(task, Classification) else scores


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
