"""Sets and intervals that hold the truth as often as asked, sized on the left-out examples."""

from math import ceil
from typing import Any

import numpy as np

from hkm.machines.labelling import Labelling
from hkm.runtime.errors import InputError, check_number


def check_coverage(coverage: Any, name: str = "coverage") -> float:
    if not 0 < check_number(name, coverage) < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9 for 90%; got {coverage!r}.")
    return float(coverage)


def bound(misfits: np.ndarray, coverage: float) -> np.ndarray:
    """What a new misfit stays within with chance `coverage`, along the first axis; infinite if too few are known."""
    rank = ceil((len(misfits) + 1) * coverage - 1e-9)
    return np.sort(misfits, axis=0)[rank - 1] if 0 < rank <= len(misfits) else np.full(misfits.shape[1:], np.inf)


def label_sets(
    task: Labelling,
    known: np.ndarray,
    chances: np.ndarray,
    thresholds: np.ndarray | None,
    coverage: float,
    per_class: bool,
) -> np.ndarray:
    """Boolean (n, labels) for `chances`, given the left-out chances `known` of the examples of `task`."""

    def misfits(chances: np.ndarray) -> np.ndarray:
        """-p, but -1 for what is predicted. So each set holds that, and the bound allows for it."""
        return np.where(task.targets_of(task.choose(chances, thresholds), chances.shape[1]), -1, -chances)

    own, present = misfits(known), task.targets > 0
    if per_class:
        return misfits(chances) <= [bound(column[rows], coverage) for column, rows in zip(own.T, present.T)]
    return misfits(chances) <= bound(own.max(axis=1, where=present, initial=-1), coverage)
