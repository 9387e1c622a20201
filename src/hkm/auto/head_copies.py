"""A head that also learns from altered copies of its examples. Each is left out together with its original.

Features come a round at a time: those of all the originals, then those of the first copy of each, and so on.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from hkm.auto.head import Head, fit_head, probe_left_out, sample_gram
from hkm.auto.head_room import GRAM_MOST, gram_fits, held_rows
from hkm.machines.ridge import CLOSED_FORM_MOST
from hkm.machines.task import LeftOut, Task
from hkm.runtime.source import Source

_MOST_COPIES = 8  # of an example; the last ones add little
_STIFFNESS = 10  # times a probe's usual penalty, with which a head would follow each copy's own noise
_ONE_COPY = 32_000  # examples from which each gets one; fewer get more, by the root, so the cost is in proportion


def copy_count(task: Task, width: int) -> int:
    """How many copies each example can have, with `width` features. The memory budget may allow none."""
    count = int(np.clip(sqrt(_ONE_COPY / len(task)), 1, _MOST_COPIES))
    if len(task) <= CLOSED_FORM_MOST:  # so that every example is still left out in turn
        count = min(count, GRAM_MOST // len(task) - 1)
    while count and not gram_fits(whole := with_copies(task, count), width) and held_rows(whole, width) < len(whole):
        count -= 1
    return count


def with_copies(task: Task, copies: int) -> Task:
    """The task of the originals and their copies. Only choices on the originals are recorded, so it has no trials."""
    rows = np.tile(np.arange(len(task)), 1 + copies)
    return replace(task[rows], groups=task.units[rows], trials=None) if copies else task


def fit_head_with_copies(
    features: Source, task: Task, seed: int, *, shares: np.ndarray | None, gammas: Sequence[float]
) -> Head:
    """As `fit_head`. The copies are centres of the head, but no examples, and have no left-out scores."""
    count = len(task)
    if len(features) == count:
        return fit_head(features, task, seed, shares=shares, gammas=gammas)
    whole = with_copies(task, len(features) // count - 1)
    head = fit_head(features, whole, seed, shares=shares, gammas=gammas, in_turn=count <= CLOSED_FORM_MOST)
    assert head.examples is not None and head.rows is not None and head.groups is not None
    left_out, own = _of_originals(head.solution.left_out, count), head.rows < count
    loss = task[left_out.rows].loss(left_out.scores)
    solution = replace(head.solution, left_out=left_out, loss=loss, centers=head.centers if head.gamma else None)
    groups = task.groups if head.groups is whole.groups else head.groups[:count]
    return Head(head.scaler, head.gamma, solution, head.examples[own], head.rows[own], groups)


def probe_with_copies(
    features: Source, task: Task, shares: np.ndarray | None, choice: str, unjudged: Sequence[int] | np.ndarray = ()
) -> np.ndarray:
    """The left-out loss of each original under a middling head, recorded as a candidate for this `choice`.

    The head learns from the `unjudged` rows too, but their losses are left out.
    """
    whole = with_copies(task, len(features) // len(task) - 1)
    left_out = _of_originals(probe_left_out(sample_gram(features, whole, shares), whole, _STIFFNESS), len(task))
    left_out = left_out[~np.isin(left_out.rows, unjudged)]
    judged = task[left_out.rows]
    return judged.losses(left_out.scores, choice=choice) * judged.row_weights / judged.row_weights.mean()


def _of_originals(left_out: LeftOut, count: int) -> LeftOut:
    return left_out[left_out.rows < count]
