"""Series in their final form: padding trimmed, long recordings cut into windows, equal lengths in one array."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hkm.data.names import listed
from hkm.io.data import Data, Request, counted
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import OnDisk
from hkm.runtime.resources import current

MAX_WINDOWS = 10_000_000

_COUNT = re.compile(r"\d{1,12}")
# A comma may be the decimal mark, but not in 1,500ms, which could mean either.
_DURATION = re.compile(r"(?![1-9]\d*,\d{3}\D)(?P<number>\d{0,9}[.,]?\d{1,9}) ?(?P<unit>m?s)")


def finished_series(data: Data, request: Request) -> Data:
    window = window_length(request)
    hop = _samples("--hop", request.hop, request.reading.rate) or (None if request.window else request.reading.hop)
    if hop and not window:
        raise InputError("--hop is the step between windows, so it needs --window.")
    X = data.X.with_channels() if isinstance(data.X, OnDisk) else data.X
    if isinstance(X, OnDisk) and not window and request.reading.nodata is None:
        return replace(data, X=X)  # it stays on disk, and the recipe cuts off any padding
    X = _unpadded(_with_gaps(X, request.reading.nodata))
    if not isinstance(X, np.memmap) and (infinite := _first(X, lambda series: np.isinf(series).any())) is not None:
        request.notes.append(f"{_described(data, infinite, request)} holds infinity. Write NaN for a missing sample.")
    if not window:
        empty = _first(X, lambda series: np.isnan(series[-1]).all()) if isinstance(X, list) else None
        if empty is not None:
            raise InputError(f"{_described(data, empty, request)} has no samples. Fill it in or remove it.")
        return replace(data, X=_stacked(X))
    request.reading = replace(request.reading, window=window, hop=hop or window)
    return _cut(replace(data, X=X), window, hop or window, request)


def _first(X: Any, is_faulty: Callable[[np.ndarray], Any]) -> int | None:
    return next((row for row, series in enumerate(X) if is_faulty(series)), None)


def _described(data: Data, row: int, request: Request) -> str:
    """A series by its own file, or by its row in the one file that holds them all."""
    within = f"{request.paths[0]}: " if data.named_by != "file" and len(request.paths) == 1 else ""
    return f"{within}The series of {data.named_by} {data.names[row]}"


def window_length(request: Request) -> int | None:
    return _samples("--window", request.window, request.reading.rate) or request.reading.window


def _samples(flag: str, length: int | str | None, rate: int | None) -> int | None:
    """A count of samples, from one or from a duration such as "0.5s" or "20ms"."""
    if length is None:
        return None
    text, count = str(length).strip().lower(), 0
    if _COUNT.fullmatch(text):
        count = int(text)
    elif duration := _DURATION.fullmatch(text):
        if not rate:
            raise InputError(
                f"{flag} {length} needs a sample rate, which this data lacks. Give --rate, or a count of samples."
            )
        seconds = float(duration["number"].replace(",", ".")) / (1000 if duration["unit"] == "ms" else 1)
        count = round(seconds * rate)
    if count < 1:
        raise InputError(f"{flag} must be a count of samples, or a time such as 0.5s or 20ms; got {length!r}.")
    return count


def _with_gaps(X: Any, nodata: float | None) -> Any:
    return X if nodata is None else [np.where(series == nodata, np.nan, series) for series in X]


def _unpadded(X: Any) -> Any:
    """Files of equal rows hold a short series by ending it with NaN."""
    if isinstance(X, np.ndarray) and not np.isnan(X[:, -1]).all(axis=1).any():
        return X
    return [
        series[: len(series) - np.isnan(series[::-1]).all(axis=1).argmin()] if np.isnan(series[-1]).all() else series
        for series in X
    ]


def _stacked(X: Any) -> Any:
    """One array where the lengths agree, unless a second copy of the samples would strain the memory budget."""
    if isinstance(X, list) and len({series.shape for series in X}) == 1 and len(X) * X[0].nbytes < current().memory / 4:
        return np.stack(X)
    return X


def _cut(data: Data, window: int, hop: int, request: Request) -> Data:
    """A recording shorter than a window is one window. A tail shorter than a window is dropped."""
    counts = [max(len(series) - window, 0) // hop + 1 for series in data.X]
    if sum(counts) > MAX_WINDOWS:
        raise InputError(f"That makes {sum(counts):,} windows, and the limit is {MAX_WINDOWS:,}. Give a larger --hop.")
    if not request.fitted and 2 * (longest := max(map(len, data.X))) < window:
        raise InputError(
            f"The window has {window:,} samples, but the longest of the {counted(len(counts), 'recording')} only "
            f"{longest:,}. Give a shorter one; or, if time runs down an array's rows, save it as (1, length, channels)."
        )
    to_learn_classes = request.reading.classify and not request.fitted
    classes = Counter(data.y.tolist() if data.y is not None and to_learn_classes else ())
    if alone := [label for label, count in classes.items() if count == 1]:
        request.notes.append(
            f"All windows of class {listed(alone)} come from one recording, which is left out whole: the estimate "
            "counts the class as never recognised, and probabilities suffer. Give two or more recordings of each."
        )
    if short := sum(len(series) < window for series in data.X):
        request.notes.append(f"Kept whole {counted(short, 'recording')} shorter than the window of {window:,} samples.")
    groups = np.repeat(np.arange(len(counts)), counts)
    starts = np.concatenate([hop * np.arange(count) for count in counts])
    heard = np.concatenate([_heard(series, window, hop, count) for series, count in zip(data.X, counts)])
    if not heard.all():
        request.notes.append(f"Left out {counted(np.sum(~heard), 'window')} lying wholly in a gap.")
    if not heard.any():
        raise InputError("The recordings hold nothing but gaps.")
    groups, starts = groups[heard], starts[heard]
    return replace(
        data,
        X=_stacked([data.X[group][start : start + window] for group, start in zip(groups, starts)]),
        y=None if data.y is None else data.y[groups],
        names=tuple(data.names[group] for group in groups),
        groups=groups,
        starts=starts if data.starts is None else starts + data.starts[groups],
    )


def _heard(series: np.ndarray, window: int, hop: int, count: int) -> np.ndarray:
    """Which windows hold a sample that is not NaN."""
    gaps = np.flatnonzero(np.isnan(series).all(axis=1))
    starts = hop * np.arange(count)
    return np.searchsorted(gaps, starts + window) - np.searchsorted(gaps, starts) < min(window, len(series))
