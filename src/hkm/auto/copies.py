"""Copies among the examples, such as those a user made for augmentation, are left out together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hkm.machines.task import Task
from hkm.runtime.tiles import spans

_SAME = 0.003  # a squared distance, where that of two unrelated examples is about 2


def same_features(gram: np.ndarray) -> list[tuple[int, int]]:
    """Each row that the head cannot tell from an earlier one, with the first such. The total variance is 1."""
    squares, pairs = gram.diagonal(), []
    for span in spans(len(gram), 256):
        firsts = np.argmax(squares[span, None] + squares[: span.stop] - 2 * gram[span, : span.stop] < _SAME, axis=1)
        pairs += [(row, int(first)) for row, first in enumerate(firsts, span.start) if first < row]
    return pairs


def with_copies_grouped(task: Task, pairs: Sequence[tuple[int, int]]) -> Task:
    """`task` with groups that also keep these `pairs` of rows together; `task` itself if they change nothing.

    Examples that make up half of their class, or a quarter of a regression, are not copies: the class is like that.
    """
    if not pairs:
        return task
    links = np.array(pairs).T
    families = _joined(links, len(task))
    kin = task.peers()
    units = task.units
    links = units[links[:, (np.bincount(families)[families] < kin / 2)[links[0]]]]
    groups = _joined(links, units.max() + 1)[units]
    # Copies that span the user's groups could chain them into one, and then nothing can be left out.
    if groups.max() == units.max() or np.bincount(groups, task.weights).max() > task.row_weights.sum() / 2:
        return task
    return replace(task, groups=groups)


def _joined(links: np.ndarray, count: int) -> np.ndarray:
    return connected_components(coo_array((np.ones(links.shape[1]), tuple(links)), (count, count)), directed=False)[1]
