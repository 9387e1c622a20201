"""Copies among the examples, such as those a user made for augmentation, are left out together."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hkm.data.copies import copied_examples, first_equal
from hkm.machines.task import Task
from hkm.runtime.tiles import spans

_SAME = 0.003  # a squared distance, where that of two unrelated examples is about 2


def first_alike(gram: np.ndarray, within: float = _SAME) -> np.ndarray:
    """The originals of rows that a head cannot tell apart: `within` a squared distance, given their dot products."""
    squares, originals = gram.diagonal(), np.arange(len(gram))
    for span in spans(len(gram), 256):
        distances = squares[span, None] + squares[: span.stop] - 2 * gram[span, : span.stop]
        originals[span] = np.argmax(distances <= within, axis=1)
    return originals


def with_repeats_grouped(task: Task, X: np.ndarray) -> Task:
    """`task` with groups that also keep the equal examples among `X` together, unless they are observations."""
    return with_copies_grouped(task, copied_examples(first_equal(X), task.targets))


def with_copies_grouped(task: Task, originals: np.ndarray) -> Task:
    """`task` with groups that also keep each row with its original; `task` itself if that changes nothing.

    Examples that make up half of their class, or a quarter of a regression, are not copies: the class is like that.
    """
    copies = np.flatnonzero(originals != np.arange(len(task)))
    if not len(copies):
        return task
    families = _joined(copies, originals[copies], len(task))
    copies = copies[(np.bincount(families)[families] < task.peers() / 2)[copies]]
    units = task.units
    groups = _joined(units[copies], units[originals[copies]], units.max() + 1)[units]
    # Copies that span the user's groups could chain them into one, and then nothing can be left out.
    if groups.max() == units.max() or np.bincount(groups, task.weights).max() > task.row_weights.sum() / 2:
        return task
    return replace(task, groups=groups)


def _joined(some: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """The number of each node's connected component, where `some` are linked to `others`."""
    links = coo_array((np.ones(len(some)), (some, others)), (count, count))
    return connected_components(links, directed=False)[1]
