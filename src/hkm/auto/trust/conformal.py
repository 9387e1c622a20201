"""Sets and intervals that hold the truth as often as asked, sized on the left-out examples."""

from math import ceil
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError, check_number


def check_coverage(coverage: Any, name: str = "coverage") -> float:
    if not 0 < check_number(name, coverage) < 1:
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9 for 90%; got {coverage!r}.")
    return float(coverage)


def bound(misfits: np.ndarray, coverage: float) -> np.ndarray:
    """What a new misfit stays within with chance `coverage`, along the first axis; infinite if too few are known."""
    rank = ceil((len(misfits) + 1) * coverage - 1e-9)
    return np.sort(misfits, axis=0)[rank - 1] if 0 < rank <= len(misfits) else np.full(misfits.shape[1:], np.inf)


def class_sets(
    chances: np.ndarray, known: np.ndarray, labels: np.ndarray, coverage: float, per_class: bool
) -> np.ndarray:
    """Boolean (n, classes) for `chances`, given the left-out chances `known` of examples with these `labels`."""
    own = _misfits(known)[np.arange(len(labels)), labels]
    if per_class:
        return _misfits(chances) <= [bound(own[labels == label], coverage) for label in range(known.shape[1])]
    return _misfits(chances) <= bound(own, coverage)


def _misfits(chances: np.ndarray) -> np.ndarray:
    """-p, but -1 for the best class. So no set is empty, and the bound allows for that."""
    misfits = -chances
    misfits[np.arange(len(chances)), chances.argmax(axis=1)] = -1
    return misfits
