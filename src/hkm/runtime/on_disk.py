"""Memory maps and chunked arrays (Zarr, Dask, HDF5), of which only the rows in use are in memory."""

import mmap
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, wraps
from math import ceil, inf, prod
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from hkm.runtime.errors import InputError
from hkm.runtime.resources import check_room, current
from hkm.runtime.source import Lazy
from hkm.runtime.tiles import rows_per_tile, spans

Method = TypeVar("Method", bound=Callable[..., np.ndarray])

_CACHE_SHARE = 12  # decoded chunks may keep a twelfth of the memory budget, which leaves the job nearly all of it
_LEAST_BLOCK_BYTES = 1_000_000  # small chunks are read together, since each request has a fixed cost
_PART_BYTES = 16  # for each number of a part that `in_parts` reads: a float64, and a copy that the method makes
_PART_ROWS = 1 << 17  # at most, since a method's result and scratch space may be far wider than its input
_MAPPED_BYTES = 8_000_000  # read from a memory map before its pages are given back


class Unreadable(InputError):
    """Part of a store is damaged. The message counts items from the start of the store."""


def on_disk(X: Any) -> Any:
    """`X` as an `OnDisk` if it is a file's memory map or a chunked array of numbers, else as it is."""
    mapped = isinstance(X, np.memmap) and X.mode != "c" and _mapping(X) is not None  # "c" may differ from its file
    chunked = hasattr(X, "chunks") and isinstance(getattr(X, "dtype", None), np.dtype)
    chunked = chunked and not hasattr(type(X), "dims") and not hasattr(type(X), "iloc")  # xarray and pandas
    if not (mapped or chunked) or not X.shape or X.dtype.kind not in "biuf":
        return X
    return OnDisk(X if np.isfinite(X.shape).all() else X.compute_chunk_sizes())


def in_parts(method: Method) -> Method:
    """Let a method that gives a row for each item of `X` read image files and arrays on disk a part at a time."""

    @wraps(method)
    def run(self: Any, X: Any, *arguments: Any, **options: Any) -> np.ndarray:
        if not is_unread(items := on_disk(X)):
            return method(self, X, *arguments, **options)
        result = np.empty(0)
        size = rows_per_tile(_PART_BYTES * prod(items.shape[1:]), ideal_bytes=inf, most=_PART_ROWS)
        for span in spans(len(items), size):
            part = method(self, np.asarray(items[span]), *arguments, **options)
            result = result if span.start else np.empty((len(items), *part.shape[1:]), part.dtype)
            result[span] = part
        return result

    return cast(Method, run)


def read_whole(X: Any) -> Any:
    """Image files or an array on disk in memory, if the budget holds them as floats. Anything else as it is."""
    if not is_unread(items := on_disk(X)) or (isinstance(X, np.memmap) and X.dtype in (np.float32, np.float64)):
        return X
    itemsize = 4 if getattr(items, "dtype", None) == np.float32 else 8
    check_room(f"Holding all {len(items):,} inputs in memory", itemsize * prod(items.shape), "use fewer")
    return np.asarray(items)


def is_unread(X: object) -> bool:
    return isinstance(X, Lazy) and len(X.shape) > 1 and len(X) > 0


class OnDisk(Lazy):
    """Indexing by a number, a slice or an array of indices gives an array in memory.

    `axes` reorders the array's, and may add one of length 1.
    """

    def __init__(self, array: Any, axes: tuple[int, ...] | None = None) -> None:
        self.array, self.axes = array, axes or tuple(range(len(array.shape)))
        self.shape = tuple(int((*array.shape, 1)[axis]) for axis in self.axes)
        self.dtype, self.ndim, self.size = array.dtype, len(self.shape), prod(self.shape)
        self._row_bytes = max(1, prod(self.shape[1:]) * self.dtype.itemsize)
        self._chunk = [int(np.max(sizes, initial=1)) for sizes in getattr(array, "chunks", None) or (1,)]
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
        if isinstance(rows, tuple):
            first, *rest = rows
            if first is None or first is ... or any(map(np.ndim, rest)):
                return self[:][rows]
            return self[first][tuple(rest) if isinstance(first, Integral) else (slice(None), *rest)]
        if isinstance(rows, Integral):
            return self[np.array([range(len(self))[int(rows)]])][0]
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + len(self), rows)
        out = np.empty((len(rows), *self.array.shape[1:]), self.dtype.newbyteorder("="))
        size, order = self._block_rows(), np.argsort(rows, kind="stable")
        block_starts = 1 + np.flatnonzero(np.diff(rows[order] // size))
        for places in np.split(order, block_starts) if len(rows) else ():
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file, and is not sent its content."""
        if _mapping(array := self.array) is None or not os.path.isfile(array.filename or ""):
            return OnDisk, (array, self.axes)
        array.flush()
        whole = array
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return _reopen, (str(array.filename), array.shape, array.dtype, offset, array.strides, self.axes)

    def _block_rows(self) -> int:
        """Whole chunks, which must be decoded whole anyway, as far as the budget holds two."""
        if isinstance(self.array, np.memmap):
            return max(1, _MAPPED_BYTES // self._row_bytes)
        check_room("One chunk of this array", prod(self._chunk) * self.dtype.itemsize, "store it in smaller chunks")
        chunks = ceil(_LEAST_BLOCK_BYTES / (self._chunk[0] * self._row_bytes))
        affordable = current().memory // _CACHE_SHARE // 2 // self._row_bytes
        return max(1, min(chunks * self._chunk[0], affordable))

    def _block(self, start: int, size: int) -> np.ndarray:
        with self._lock:
            block = self._blocks.setdefault((start, size), _Block())
            self._blocks.move_to_end((start, size))
            while len(self._blocks) > max(2, current().memory / _CACHE_SHARE / (size * self._row_bytes)):
                self._blocks.popitem(last=False)
        # A task that asks its own cluster for rows needs a free thread there, so no other may sit waiting for it.
        must_not_wait = self._future is not None and _in_task()
        with nullcontext() if must_not_wait else block.lock:
            if block.rows is None:
                block.rows = self._read(start, min(start + size, len(self)))
            return block.rows

    def _read(self, start: int, stop: int) -> np.ndarray:
        try:
            part = self.array[start:stop]
        except (RuntimeError, ValueError, OSError, EOFError) as error:  # each compressor has its own
            store = getattr(self.array, "store", "the array")
            raise Unreadable(f"Items {start:,} to {stop - 1:,} of {store} cannot be read: {error}.") from error
        if hasattr(part, "compute"):  # on the tile's own thread, unless it lives on a cluster
            part = part.compute(scheduler="synchronous" if self._future is None else self._future.client)
        return np.asarray(part)

    @cached_property
    def _future(self) -> Any:
        """One of the futures of a Dask array that was persisted on a cluster. On a worker its client is None."""
        tasks = getattr(self.array, "dask", {}).values()
        return next((task for task in tasks if type(task).__name__ == "Future"), None)


class _Block:
    """Threads that want the same rows wait for one reading of them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: np.ndarray | None = None


def _in_task() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _mapping(array: object) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def _reopen(
    path: str, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: tuple[int, ...], axes: tuple[int, ...]
) -> OnDisk:
    try:
        whole = np.memmap(path, np.uint8, "r")
        array = np.ndarray.__new__(np.memmap, shape, dtype, whole, offset, strides)
    except (OSError, ValueError, TypeError):
        raise _not_shared(path) from None
    array.filename, array.offset, array.mode = whole.filename, offset, "r"
    return OnDisk(array, axes)


def reduced_zarr(thing: Any) -> tuple[Any, ...] | None:
    """How to pickle a Zarr array in a folder. By its own way, a store that is absent would read as the fill value."""
    if type(thing).__name__ != "Array" or not type(thing).__module__.startswith("zarr"):
        return None
    root = getattr(thing.store, "root", None)
    return (_reopen_zarr, (root.absolute(), thing.path)) if isinstance(root, Path) else None


def _reopen_zarr(root: Path, name: str) -> Any:
    import zarr

    try:
        return zarr.open_array(root, path=name, mode="r")
    except (OSError, ValueError):
        raise _not_shared(root) from None


def _not_shared(path: str | Path) -> InputError:
    return InputError(f"Another process cannot open {path}. Workers need the same data under the same absolute path.")
