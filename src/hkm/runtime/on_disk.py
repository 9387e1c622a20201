"""Memory maps and chunked arrays (Zarr, Dask, HDF5), of which only the rows in use are in memory."""

import mmap
import threading
from collections import OrderedDict
from collections.abc import Iterator
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from hkm.runtime.resources import current

_CACHE_SHARE = 12  # of the memory budget
_LEAST_BLOCK_BYTES = 1_000_000
_MAPPED_BYTES = 8_000_000  # read from a memory map before its pages are given back


def on_disk(X: Any) -> Any:
    """`X` as an `OnDisk` if it is a read-only memory map or a chunked array of numbers, else as it is."""
    mapped = isinstance(X, np.memmap) and X.mode == "r" and _mapping(X) is not None
    chunked = hasattr(X, "chunks") and isinstance(getattr(X, "dtype", None), np.dtype) and not hasattr(X, "dims")
    if not (mapped or chunked) or not X.shape or X.dtype.kind not in "biuf":
        return X
    return OnDisk(X if np.isfinite(X.shape).all() else X.compute_chunk_sizes())


class OnDisk:
    """Indexing by a number, a slice or an array of indices gives an array in memory.

    `axes` reorders the array's, and may add one of length 1.
    """

    def __init__(self, array: Any, axes: tuple[int, ...] | None = None) -> None:
        self.array, self.axes = array, axes or tuple(range(len(array.shape)))
        self.shape = tuple(int((*array.shape, 1)[axis]) for axis in self.axes)
        self.dtype, self.ndim, self.size = array.dtype, len(self.shape), prod(self.shape)
        self._row_bytes = max(1, prod(self.shape[1:]) * self.dtype.itemsize)
        self._blocks: OrderedDict[tuple[int, int], _Block] = OrderedDict()
        self._lock = threading.Lock()

    def channels_last(self) -> "OnDisk":
        return OnDisk(self.array, (0, *self.axes[2:], self.axes[1]))

    def with_channels(self) -> "OnDisk":
        """With a last axis of length 1, if there are only two."""
        return self if self.ndim > 2 else OnDisk(self.array, (0, 1, 2))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, Integral):
            return self[np.array([range(len(self))[int(rows)]])][0]
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + len(self), rows)
        out = np.empty((len(rows), *self.array.shape[1:]), self.dtype.newbyteorder("="))
        size, order = self._block_rows(), np.argsort(rows, kind="stable")
        for places in np.split(order, 1 + np.flatnonzero(np.diff(rows[order] // size))) if len(rows) else ():
            start = int(rows[places[0]]) // size * size
            if (mapping := _mapping(self.array)) is None:
                out[places] = self._block(start, size)[rows[places] - start]
            else:
                out[places] = self.array[rows[places]]
                if hasattr(mapping, "madvise"):  # the pages stay in the system's cache, but are no longer ours
                    mapping.madvise(mmap.MADV_DONTNEED)
        return (out[..., None] if out.ndim < self.ndim else out).transpose(self.axes)

    def __iter__(self) -> Iterator[np.ndarray]:
        size = self._block_rows()
        return (item for start in range(0, len(self), size) for item in self[start : start + size])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file, and is not sent its content."""
        if _mapping(array := self.array) is None or array.filename is None:
            return OnDisk, (array, self.axes)
        whole = array
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return _reopen, (str(array.filename), array.shape, array.dtype, offset, array.strides, self.axes)

    def _block_rows(self) -> int:
        """Whole chunks, which must be decoded whole anyway, as far as the budget holds two."""
        if isinstance(self.array, np.memmap):
            return max(1, _MAPPED_BYTES // self._row_bytes)
        chunk = int(np.max(self.array.chunks[0])) if self.array.chunks else 1
        rows = max(chunk, 1) * -(-_LEAST_BLOCK_BYTES // (max(chunk, 1) * self._row_bytes))
        return max(1, min(rows, current().memory // _CACHE_SHARE // 2 // self._row_bytes))

    def _block(self, start: int, size: int) -> np.ndarray:
        with self._lock:
            block = self._blocks.setdefault((start, size), _Block())
            self._blocks.move_to_end((start, size))
            while len(self._blocks) > max(2, current().memory / _CACHE_SHARE / (size * self._row_bytes)):
                self._blocks.popitem(last=False)
        with block.lock:
            if block.rows is None:
                part = self.array[start : start + size]
                block.rows = np.asarray(part.compute(**_scheduler(part)) if hasattr(part, "compute") else part)
            return block.rows


class _Block:
    """Threads that want the same rows wait for one reading of them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: np.ndarray | None = None


def _scheduler(part: Any) -> dict[str, str]:
    """A Dask array is computed on the tile's own thread, unless it was persisted on a cluster."""
    persisted = any(type(task).__name__ == "Future" for task in part.dask.values())
    return {} if persisted else {"scheduler": "synchronous"}


def _mapping(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def _reopen(path: str, shape: Any, dtype: np.dtype, offset: int, strides: Any, axes: tuple[int, ...]) -> OnDisk:
    whole = np.memmap(path, np.uint8, "r")
    array = np.ndarray.__new__(np.memmap, shape, dtype, whole, offset, strides)
    array.filename, array.offset, array.mode = whole.filename, offset, "r"
    return OnDisk(array, axes)
