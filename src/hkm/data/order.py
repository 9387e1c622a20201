"""The order of examples in time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hkm.data.labels import check_length
from hkm.runtime.errors import InputError


def time_ranks(order: Any, count: int, name: str = "order", *, first: int = 0) -> np.ndarray:
    """Each example's place among the distinct moments of `order`: numbers, dates, or dates written year first.

    Messages call it `name`, and count the examples from `first`.
    """
    check_length(name, order, count)
    if np.ndim(order) != 1:
        raise InputError(f"{name} needs one time for each example; got shape {np.shape(order)}.")
    times = order if isinstance(order, pd.Series) else pd.Series(np.asarray(order)).infer_objects()
    if (missing := times.isna().to_numpy()).any():
        raise InputError(f"{name} has no time for example {first + missing.argmax():,}. Give it one, or leave it out.")
    if isinstance(times.dtype, pd.CategoricalDtype) and not times.cat.ordered:
        times = times.astype(times.cat.categories.dtype)
    if times.dtype == object or isinstance(times.dtype, pd.StringDtype):
        times = _moments(times, name)
    return pd.factorize(times, sort=True)[0]


def _moments(cells: pd.Series, name: str) -> pd.Series:
    """Text is never sorted as text, which would put 10 before 9 and December before March."""
    numbers = pd.to_numeric(cells.astype(str), errors="coerce")
    if numbers.notna().all():
        return numbers
    dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        raise InputError(
            f"{name} must hold numbers or dates, but has {cells[dates.isna()].iloc[0]!r:.60}. Write dates year "
            "first, as in 2024-03-01."
        )
    return dates
