"""Whether a target holds classes or numbers to regress on. One rule serves every format."""

import numpy as np
import pandas as pd

_FEW_CLASSES = 10  # digits and most rating scales
_RAREST_CODE = 0.25  # of the mean count. Counts and ages thin out toward their ends, and class codes do not.


def holds_classes(y: np.ndarray) -> bool:
    """Text and Booleans; a few whole numbers that recur; or codes that count up from 0 or 1, none of them rare."""
    if y.dtype.kind not in "iufmM":
        return True
    if y.dtype.kind in "mM" or y.ndim > 1:
        return False
    values, counts = np.unique(y, return_counts=True)
    if np.any(values != np.round(values)) or len(values) > max(2, len(y) / 2):
        return False
    if len(values) <= _FEW_CLASSES:
        return True
    counts_up = values[0] in (0, 1) and np.all(np.diff(values) == 1)
    return bool(counts_up and counts.min() >= _RAREST_CODE * counts.mean())


def assumed_task(y: np.ndarray, classify: bool, subject: str) -> str:
    """A sentence on what was assumed about `y`, which it calls `subject`, and on how to say otherwise."""
    count = len(pd.unique(y.ravel()))
    if not classify:
        return f"Regressing: {subject} has {count:,} different numbers; --classify treats them as classes."
    hint = "; --regress treats them as numbers" if y.dtype.kind in "iuf" else ""
    return f"Classifying: {subject} has {count:,} classes{hint}."
