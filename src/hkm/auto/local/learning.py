"""Templates for each output, learned once for each fold of the examples.

With z for a bag's windows and m for their mean, a score is log mean exp(t · z) + v · m + b: Mex pooling of the
responses to a template t, and a linear term that takes what differs all over the input off the template's hands.
Each output is learned against the rest. All folds and outputs are columns of one product, so they share each pass
over the windows, but no step of one depends on another.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hkm.auto.local.bags import Bags
from hkm.machines.labelling import Labelling
from hkm.machines.task import Task
from hkm.runtime.progress import stage
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import CACHE_BYTES, map_tiles, spans

_FOLDS = 5
_PENALTY = 0.02  # on |t|² + |v|², over 2; left-out scores are level from half of it to twice
_FIRST_STEP = 0.45  # the length of a step, which falls to 0; a good template has a length of 2 to 3
_MOMENTUM, _MEMORY = 0.7, 0.8  # of the gradient, and of its squared length
_MOST_OUTLINE = 2.0  # times its example's weight
_START_LENGTH = 1.5  # enough for Mex to single out a few windows from the first step
_NEWTON_STEPS, _LONGEST_NEWTON_STEP = 6, 2.0  # for the intercepts, after each step
_TARGET_SCALE = 3.0  # of numbers: responses must differ by several units before Mex is more than a mean
_NUMBER_CURVATURE = 0.25  # of their loss, like the logistic one's at its steepest
_LEAST_EXPONENT = -40.0  # below this, float32 products turn subnormal, which is slow
_TILE_CACHES = 8  # a tile of bags is so many caches' worth; each bag is read twice while it is in one


def deal_folds(task: Task, seed: int, folds: int = _FOLDS) -> np.ndarray:
    """Each row's fold. Groups stay whole, and are dealt in the order of their targets, so that the folds are alike."""
    units = task.units
    sums = np.zeros((units.max() + 1, task.targets.shape[1]))
    np.add.at(sums, units, task.targets * (task.row_weights > 0)[:, None])
    counts = np.bincount(units, task.row_weights > 0)
    order = np.lexsort((generator(seed).random(len(sums)), *(sums.T / np.maximum(counts, 1)), counts == 0))
    return np.argsort(order)[units] % min(folds, np.count_nonzero(counts))


class Templates(NamedTuple):
    """t and v, each (folds, outputs, components), and b (folds, outputs). A number may fall as its score rises."""

    peaked: np.ndarray
    level: np.ndarray
    intercepts: np.ndarray


@dataclass(frozen=True)
class _Lesson:
    """`targets` and `weights` have a row for each of the `bags`, and a column for each fold and output."""

    bags: Bags
    targets: np.ndarray
    weights: np.ndarray


def learn_templates(bags: Bags, task: Task, folds: np.ndarray, steps: int, seed: int) -> Templates:
    """`task` and `folds` have a row for every example, of which the `bags` hold some."""
    labels = isinstance(task, Labelling)
    count, outputs = folds.max() + 1, task.targets.shape[1]
    targets = task.targets if labels else _TARGET_SCALE * np.hstack([task.targets, -task.targets])
    seen = (folds[:, None] != np.arange(count)) * task.row_weights[:, None]
    lessons = _lessons(bags, np.tile(targets, count), seen.repeat(targets.shape[1], axis=1), labels, seed)
    learned = _descend(lessons, labels, steps)
    learned = Templates(*(part.reshape(count, targets.shape[1], *part.shape[1:]) for part in learned))
    if labels:
        return learned
    # A thing may raise a number or lower it. The sign that fits better is kept.
    errors = (bag_scores(bags, learned)[0] - targets[bags.rows, None]) ** 2
    rising, falling = np.hsplit(np.einsum("bf,bfk->fk", seen[bags.rows], errors), 2)
    chosen = np.arange(outputs) + outputs * (falling.sum(axis=0) < rising.sum(axis=0))
    return Templates(*(part[:, chosen] for part in learned))


def bag_scores(bags: Bags, templates: Templates) -> tuple[np.ndarray, np.ndarray]:
    """Each bag's scores and highest responses, both (bags, folds, outputs)."""
    shape = (len(bags.rows), *templates.intercepts.shape)
    pooled, peaks, _ = _pooled(bags, templates.peaked.reshape(-1, templates.peaked.shape[-1]))
    level = np.einsum("bd,fkd->bfk", bags.means, templates.level)
    return pooled.reshape(shape) + level + templates.intercepts, peaks.reshape(shape)


def _lessons(bags: Bags, targets: np.ndarray, weights: np.ndarray, labels: bool, seed: int) -> list[_Lesson]:
    """The whole examples; and for outlined ones, that what they show is inside the outline and not outside."""
    if labels:  # those with a label weigh as much as those without
        sides = [weights * side for side in (targets, 1 - targets)]
        weights = np.sum([side / np.maximum(2 * side[bags.rows].sum(axis=0), 1e-12) for side in sides], axis=0)
    else:
        weights = weights / np.maximum(weights[bags.rows].sum(axis=0), 1e-12)
    lessons = [_Lesson(bags, targets[bags.rows], weights[bags.rows])]
    if not len(bags.outlined):
        return lessons
    shown = weights * (targets > 0)
    inside, outside = bags.inside(seed), bags.outside()
    # The outlined examples stand in for the others that have the label, but one outline is not all there is to see.
    shown *= np.minimum(
        shown[bags.rows].sum(axis=0) / np.maximum(shown[outside.rows].sum(axis=0), 1e-12), _MOST_OUTLINE
    )
    each = np.bincount(inside.rows)[inside.rows, None]
    lessons.append(_Lesson(inside, targets[inside.rows], shown[inside.rows] / each))
    if labels:
        lessons.append(_Lesson(outside, 0 * targets[outside.rows], shown[outside.rows]))
    return lessons


def _descend(lessons: list[_Lesson], labels: bool, steps: int) -> Templates:
    """Steps of falling length along a running mean of the gradient, with the best intercepts at each."""
    peaked = _start(lessons)
    both = np.stack([peaked, np.zeros_like(peaked)])
    targets, weights = (np.vstack([getattr(each, part) for each in lessons]) for part in ("targets", "weights"))
    means = np.vstack([each.bags.means for each in lessons])
    direction, squares, intercepts = np.zeros_like(both), np.zeros(len(peaked)), None
    with stage("Learning templates", steps + 1) as advance:
        for step in range(steps + 1):
            pooled, _, attended = map(np.concatenate, zip(*(_pooled(each.bags, both[0]) for each in lessons)))
            scores = pooled + np.einsum("bd,cd->bc", means, both[1])
            intercepts, errors = _intercepts(scores, targets, weights, labels, intercepts)
            advance(1)
            if step == steps:
                break
            errors = (weights * errors).astype(np.float32)
            slopes = np.einsum("bc,bcd->cd", errors, attended), np.einsum("bc,bd->cd", errors, means)
            gradient = np.stack(slopes) + _PENALTY * both
            direction = _MOMENTUM * direction + (1 - _MOMENTUM) * gradient
            squares = _MEMORY * squares + (1 - _MEMORY) * np.sum(gradient**2, axis=(0, 2))
            usual = np.sqrt(squares / (1 - _MEMORY ** (step + 1))) + 1e-12
            both -= (_FIRST_STEP * (1 - step / steps) / usual)[:, None].astype(np.float32) * direction
    assert intercepts is not None
    return Templates(both[0], both[1], intercepts.astype(np.float32))


def _start(lessons: list[_Lesson]) -> np.ndarray:
    """What the outlined windows show or, without any, how the most unusual windows go with the targets.

    From zero the first gradient would be that of mean pooling, in which a small thing is lost.
    """
    whole = lessons[0]
    lengths = np.sqrt(np.einsum("bpd,bpd->bp", whole.bags.windows, whole.bags.windows))
    attention = special.softmax(lengths / (lengths.std() + 1e-12) + whole.bags.log_weights, axis=1)
    unusual = np.einsum("bp,bpd->bd", np.where(attention > 1e-12, attention, 0), whole.bags.windows)
    centred = whole.targets - np.sum(whole.weights * whole.targets, axis=0)
    start = np.einsum("bc,bd->cd", whole.weights * centred, unusual)
    for inside in lessons[1:2]:
        outlined = np.einsum("bc,bd->cd", inside.weights, inside.bags.windows[:, 0])
        start = np.where(outlined.any(axis=1, keepdims=True), outlined, start)
    return (_START_LENGTH * start / (np.linalg.norm(start, axis=1, keepdims=True) + 1e-30)).astype(np.float32)


def _intercepts(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, labels: bool, start: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The best intercepts, and the slope of each score's loss with them."""
    total = np.maximum(weights.sum(axis=0), 1e-12)
    if not labels:
        intercepts = np.sum(weights * (targets - scores), axis=0) / total
        return intercepts, _NUMBER_CURVATURE * (scores + intercepts - targets)
    intercepts = -np.sum(weights * scores, axis=0) / total if start is None else start
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(scores + intercepts)
        slope, curve = (np.sum(weights * part, axis=0) for part in (chances - targets, chances * (1 - chances)))
        intercepts = intercepts - np.clip(slope / (curve + 1e-4), -_LONGEST_NEWTON_STEP, _LONGEST_NEWTON_STEP)
    return intercepts, special.expit(scores + intercepts) - targets


def _pooled(bags: Bags, templates: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each bag and template: the Mex of the responses, the highest, and the Mex's gradient (…, components)."""
    rows = max(1, int(CACHE_BYTES // bags.windows[0].nbytes))

    def some(span: slice) -> tuple[np.ndarray, ...]:
        windows = bags.windows[span]
        responses = templates @ windows.swapaxes(1, 2)
        peaks = responses.max(axis=2)
        responses += bags.log_weights[span, None]
        top = responses.max(axis=2, keepdims=True)
        responses -= top
        np.exp(np.maximum(responses, _LEAST_EXPONENT, out=responses), out=responses)
        total = responses.sum(axis=2, keepdims=True)
        return (top + np.log(total))[..., 0], peaks, responses @ windows / total

    def tile(parts: slice) -> list[tuple[np.ndarray, ...]]:
        return [some(span) for span in cut[parts]]

    cut = spans(len(bags.rows), rows)
    found = [each for part in map_tiles(tile, spans(len(cut), _TILE_CACHES)) for each in part]
    return tuple(map(np.concatenate, zip(*found)))
