"""Near copies, such as several shots of one part, vouch for each other when examples are left out one at a time."""

import numpy as np

from hkm.auto.trust.examples import Examples
from hkm.auto.trust.training import Training, recentred
from hkm.machines.copies import with_copies_grouped
from hkm.machines.task import LeftOut
from hkm.runtime.blas import blas_threads
from hkm.runtime.sampling import shuffle_rows

_LEAST_EXAMPLES = 30
_SCREENED = 32  # examples whose neighbours are looked at before anything more is spent
_MOST_JUDGED = 1500  # examples, which keeps the two solves well below the cost of a fit
_LARGEST = 24  # examples in a cluster
_GAP = 1.3  # the nearest example outside a cluster is this many times as far as the farthest one inside
_COMMON, _COMMON_SCREENED = 0.4, 0.25  # the share of examples that must lie in clusters, and of the screened few
_LEAST_FALL, _SURE = 0.04, 3.0  # a fall in the score counts if it is this large, and this many standard errors


def cluster_fall(examples: Examples, training: Training) -> float | None:
    """How much lower the score is with tight clusters left out whole; None unless that is clearly so."""
    if len(examples) < _LEAST_EXAMPLES:
        return None
    seeds = shuffle_rows(len(examples), 0)
    distances = _distances_from(examples, seeds[:_SCREENED])
    mates = _mates(distances, seeds[:_SCREENED], training, examples)
    if mates.any(axis=1).mean() < _COMMON_SCREENED:
        return None
    if len(examples) > _MOST_JUDGED:  # whole clusters are drawn, since a sample of single examples would split them
        seeds = seeds[: int(_MOST_JUDGED / (1 + mates.sum(axis=1).mean()))]
        mates = _mates(_distances_from(examples, seeds), seeds, training, examples)
        examples = examples[np.union1d(seeds, np.flatnonzero(mates.any(axis=0)))]
    own = np.arange(len(examples))
    mates = _mates(examples.among(), own, training, examples)
    if mates.any(axis=1).mean() < _COMMON:
        return None
    mates &= mates.T
    alone = training.task(examples.rows)
    together = with_copies_grouped(alone, np.argmax(mates | np.eye(len(own), dtype=bool), axis=1))
    if together is alone:
        return None
    scores = [recentred(LeftOut(own, examples.left_out_scores(task)), task).scores for task in (alone, together)]
    fall = alone.score(scores[0]) - alone.score(scores[1])
    changes = np.bincount(together.units, 1.0 * alone.row_errors(scores[1]) - alone.row_errors(scores[0]))
    if fall < _LEAST_FALL or changes.mean() < _SURE * changes.std() / np.sqrt(len(changes)):
        return None
    return fall


def _distances_from(examples: Examples, places: np.ndarray) -> np.ndarray:
    with blas_threads():
        return examples.distances(examples[places].own_points())


def _mates(distances: np.ndarray, places: np.ndarray, training: Training, examples: Examples) -> np.ndarray:
    """Boolean, like `distances`: the others in the cluster of each example at `places`, which ends at the widest gap.

    Those that are left out with it anyway do not count.
    """
    units = training.task(examples.rows).units
    distances = np.where(units[places, None] == units, np.inf, distances)
    count = min(_LARGEST, len(units) // 5)
    nearest = np.sort(np.partition(distances, count, axis=1)[:, : count + 1], axis=1)
    nearest = np.minimum(nearest, np.finfo(np.float32).max / 4)
    rows, last = np.arange(len(places)), np.diff(nearest, axis=1).argmax(axis=1)
    inside, outside = nearest[rows, last], nearest[rows, last + 1]
    return (distances <= inside[:, None]) & (outside > _GAP * inside)[:, None]
