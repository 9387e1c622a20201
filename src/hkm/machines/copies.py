"""Copies among the examples, such as those a user made for augmentation, are left out together.

However copies are found, the result is their `originals`: for each row, the first that it copies, or else itself.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hkm.machines.task import Task
from hkm.runtime.tiles import spans

_SAME = 0.003  # a squared distance, where that of two unrelated examples is about 2


def first_equal(rows: np.ndarray) -> np.ndarray:
    """The originals of rows (n, columns) of numbers, by equality."""
    if not rows.size:
        return np.zeros(len(rows), np.intp)
    rows = np.ascontiguousarray(rows + rows.dtype.type(0))  # which turns -0.0 into 0.0
    whole = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    _, firsts, places = np.unique(whole, return_index=True, return_inverse=True)
    return firsts[places]


def first_alike(gram: np.ndarray) -> np.ndarray:
    """The originals of rows that a head cannot tell apart, given their dot products. The total variance is 1."""
    squares, originals = gram.diagonal(), np.arange(len(gram))
    for span in spans(len(gram), 256):
        distances = squares[span, None] + squares[: span.stop] - 2 * gram[span, : span.stop]
        originals[span] = np.argmax(distances < _SAME, axis=1)
    return originals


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
