"""Kernels of data on disk. Inputs are read and prepared a panel at a time, and each panel holds whole tiles."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from math import isqrt
from typing import Any

import numpy as np

from hkm.runtime.arrays import float_array
from hkm.runtime.on_disk import is_unread, on_disk
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.source import Source
from hkm.runtime.tiles import rows_per_tile, spans

_PANEL_BYTES = 128e6  # a larger panel would save no time worth its memory
_BLOCK_SHARE = 16  # of the memory budget, for the float64 block between two panels


@dataclass(frozen=True)
class Panels:
    """A kernel's own `prepare` and `tile_size`, applied to inputs wherever they lie."""

    prepare: Callable[[Any], Any]
    tile_size: Callable[[Any], int]

    def matrix(self, between: Callable[..., np.ndarray], X: Any, Y: Any) -> np.ndarray:
        """`between(A, B)` for the prepared `X` and `Y`, whose last two axes they are. `B` is None if `Y` is."""
        symmetric, X, Y = Y is None or Y is X, on_disk(X), on_disk(Y)
        if not (is_unread(X) or is_unread(Y)):
            return between(self.prepare(X), None if symmetric else self.prepare(Y))
        X = X if is_unread(X) else float_array("X", X)
        Y = X if symmetric else Y if is_unread(Y) else float_array("Y", Y)
        size, whole = self._size(X), np.empty(0)
        with stage("Kernel", len(X) * (len(X) + 1) / 2 if symmetric else len(X) * len(Y)) as advance:
            for rows in spans(len(X), size):
                A = self._read("X", X, rows)
                for columns in spans(len(Y), size)[rows.start // size if symmetric else 0 :]:
                    own = symmetric and rows == columns
                    block = between(A, None if own else self._read("X" if symmetric else "Y", Y, columns), label=None)
                    whole = whole if whole.size else np.empty((*block.shape[:-2], len(X), len(Y)), block.dtype)
                    whole[..., rows, columns] = block
                    if symmetric and not own:
                        whole[..., columns, rows] = block.mT
                    advance(len(A) * (len(A) + 1) / 2 if own else len(A) * block.shape[-1])
        return whole

    def diagonal(self, of: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
        """`of(A)` for the prepared `X`."""
        if not is_unread(X := on_disk(X)):
            return of(self.prepare(X))
        return np.concatenate([of(self._read("X", X, rows)) for rows in spans(len(X), self._size(X))])

    def _size(self, X: Source) -> int:
        """Whole tiles, as far as the budget holds one, so that the bits are those of an array in memory."""
        first = self._read("X", X, slice(0, 1))
        item_bytes = _array_bytes(first) + 8 * int(np.prod(X.shape[1:]))
        size = rows_per_tile(item_bytes, ideal_bytes=_PANEL_BYTES, most=isqrt(current().memory // _BLOCK_SHARE // 8))
        return size - size % tile if size >= (tile := self.tile_size(first)) else size

    def _read(self, name: str, items: Source, rows: slice) -> Any:
        return self.prepare(float_array(f"{name}[{rows.start}:{rows.stop}]", items[rows]))


def _array_bytes(prepared: Any) -> int:
    if isinstance(prepared, tuple):
        return sum(map(_array_bytes, prepared))
    if is_dataclass(prepared):
        return sum(_array_bytes(getattr(prepared, field.name)) for field in fields(prepared))
    return prepared.nbytes if isinstance(prepared, np.ndarray) else 0
