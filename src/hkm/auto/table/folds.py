"""Which rows a norm is learned from, and which are kept from it so that they can judge it."""

import numpy as np

from hkm.auto.table.norm import NormFamily
from hkm.machines.task import Task
from hkm.runtime.resources import DEFAULT_MEMORY, current
from hkm.runtime.sampling import shuffle_rows

FOLDS = {"low": 2, "medium": 3, "high": 5}
_LEARNING_ROWS = (500, 40_000)  # beyond the most, the steps would not visit them all


def deal_folds(task: Task, count: int, seed: int, *, strata: np.ndarray | None = None) -> list[np.ndarray]:
    """The rows of `count` folds, or of fewer if there are fewer groups. Groups stay whole, and `strata` even."""
    units = task.units
    turns = shuffle_rows(units.max() + 1, seed)
    if strata is not None:
        of_unit = np.empty(len(turns), strata.dtype)
        of_unit[units] = strata
        turns = np.argsort(np.lexsort((turns, of_unit)))
    folds = turns[units] % count
    return [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]


def learning_rows(family: NormFamily, X: np.ndarray) -> int:
    """How many rows a norm may be learned from. Each is held in many forms, so a small budget allows fewer."""
    memory, row_bytes = current().memory, 36 * X.shape[1] + 32 * len(family.bent) + 8 * len(family.apart)
    rows = max(0.5 * (memory - X.nbytes) / row_bytes, _LEARNING_ROWS[1] * memory / DEFAULT_MEMORY)
    return int(np.clip(rows, *_LEARNING_ROWS))
