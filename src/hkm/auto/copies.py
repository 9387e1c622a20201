"""Examples that are copies of each other as the head sees them, such as those a user made for augmentation."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hkm.machines.task import Task
from hkm.runtime.tiles import spans

_NEAR = 0.2  # a squared distance, where that of two unrelated examples is about 2
_NEARER = 0.1  # of the squared distance to a neighbour that is too far down the list to be a copy
_MOST_COPIES = 32


def with_copies_grouped(gram: np.ndarray, task: Task) -> Task:
    """`task`, with groups that also keep copies together. The features of `gram` have a total variance of 1.

    At most half of a class can be copies of one example, so a class whose examples are all alike stays as it is.
    """
    squares, count = gram.diagonal(), len(task)
    alike = task.targets @ task.targets.sum(axis=0) if task.classify else np.full(count, count / 2)
    ranks = np.minimum(alike // 2, _MOST_COPIES).astype(np.intp)
    pairs = []
    for span in spans(count, 256):
        distances = squares[span, None] + squares - 2 * gram[span]
        for place in np.flatnonzero(np.count_nonzero(distances < _NEAR, axis=1) > 1):
            row, own = span.start + place, np.maximum(distances[place], 1e-5)
            near = np.flatnonzero(own < min(_NEAR, _NEARER * np.partition(own, ranks[row])[ranks[row]]))
            pairs += [(row, other) for other in near if other != row]
    if not pairs:
        return task
    units = task.units
    links = coo_array((np.ones(len(pairs)), tuple(units[np.array(pairs).T])), shape=(units.max() + 1,) * 2)
    groups = connected_components(links, directed=False)[1][units]
    # Copies that span the user's groups could chain them into one, and then nothing can be left out.
    return (
        replace(task, groups=groups) if np.bincount(groups, task.weights).max() <= task.row_weights.sum() / 2 else task
    )
