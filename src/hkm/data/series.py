"""Series as users give them: an array, a data frame with a series in each row, or a list."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hkm.data.batches import is_frame, is_pandas
from hkm.data.images import LazyImages
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import OnDisk
from hkm.runtime.tiles import spans

_LARGEST_SAMPLE = 1e300  # leaves float64 room for the sum of a long series
_BLOCK = 1 << 16  # numbers converted at a time


class Series:
    """Items (length, channels) of real numbers, from an array, a data frame of rows or a list. Nothing is copied."""

    def __init__(self, X: Any) -> None:
        if isinstance(X, LazyImages):
            raise InputError("These files are images, but kind='series' needs series.")
        if is_frame(X) or (getattr(X, "ndim", 1) > 1 and not isinstance(X, OnDisk)):
            X = _numbers(X, "X")
        if not len(X):
            raise InputError("X holds no series.")
        self.items: Any
        if isinstance(X, np.ndarray | OnDisk) and X.ndim > 1:
            _check_shape(X.shape[1:], "Each series")
            self.items = X.with_channels() if isinstance(X, OnDisk) else np.atleast_3d(X)
        else:
            _check_names(X)
            self.items = [_item(item, f"Series {row}") for row, item in enumerate(X)]
        self.samples = sum(map(len, self.items)) if isinstance(self.items, list) else len(X) * X.shape[1]
        self.channels = self.items[0].shape[1]
        for row, item in enumerate(self.items if isinstance(self.items, list) else ()):
            if item.shape[1] != self.channels:
                raise InputError(
                    f"Series {row} has {item.shape[1]} channels, but the first has {self.channels}. Series are "
                    "(length, channels); for (channels, length) pass channels_first=True."
                )

    def __len__(self) -> int:
        return len(self.items)

    def blocks(self, rows: Any, *, clip: bool = True) -> Iterator[np.ndarray]:
        """Float64 copies (count, length, channels) of the series at a slice or at indices, a few at a time.

        Samples that would overflow a sum are clipped or, without `clip`, refused.
        """
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        items = self.items
        for span in spans(len(rows), 1 if isinstance(items, list) else max(1, _BLOCK // items[0].size)):
            taken = items[rows[span.start]][None] if isinstance(items, list) else items[rows[span]]
            block = np.array(taken, np.float64, order="C")
            if (extreme := np.abs(block) > _LARGEST_SAMPLE).any():
                refused = np.isinf(block) if clip else extreme
                if refused.any():
                    row = rows[span][refused.any(axis=(1, 2)).argmax()]
                    what = "infinity" if np.isinf(block[refused]).any() else "a number beyond 1e300"
                    raise InputError(f"Series {row} holds {what}. Write NaN for a sample that is missing.")
                np.clip(block, -_LARGEST_SAMPLE, _LARGEST_SAMPLE, out=block)
            yield block


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        array = _frame_numbers(given) if is_pandas(given) else np.asarray(given)
        array = np.where(given.mask, np.nan, array) if isinstance(given, np.ma.MaskedArray) else array
        if array.dtype.kind in "biufO":
            return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must hold real numbers only, with NaN for gaps. Drop any labels, names and dates.")


def _frame_numbers(frame: Any) -> np.ndarray:
    """pandas would turn dates into counts of nanoseconds, and drop imaginary parts."""
    if any(dtype.kind in "mMc" for dtype in (frame.dtypes if frame.ndim == 2 else [frame.dtype])):
        raise TypeError
    return frame.to_numpy(np.float64, na_value=np.nan)


def _check_names(items: Any) -> None:
    """Channels go by position, so data frames must agree on them."""
    names = {row: list(item.columns) for row, item in enumerate(items) if is_frame(item)}
    first = next(iter(names.values()), [])
    for row, own in names.items():
        if own != first and set(own) == set(first):
            raise InputError(f"Series {row} has its columns in another order than the first. Pass frame[{first}].")


def _item(given: Any, name: str) -> np.ndarray:
    item = _numbers(given, name)
    _check_shape(item.shape, name)
    return item.reshape(len(item), -1)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2) or 0 in shape:
        hint = " For a single series, pass [series]." if not shape else ""
        raise InputError(
            f"{name} must have shape (length,) or (length, channels), and not be empty; got {shape}.{hint}"
        )
