"""The tiles of a network's kernel matrix, as numbered work that can be pickled and done in any order."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import isqrt
from typing import Any

import numpy as np

from hkm.runtime.resources import current
from hkm.runtime.source import Source

_KEPT_SHARE = 8  # prepared inputs may take an eighth of the memory budget, which leaves the rest to the tiles


@dataclass(frozen=True)
class Tiling:
    """Square tiles of a matrix, numbered and not listed, as there can be many millions.

    A `symmetric` matrix has only those on and above its diagonal.
    """

    rows: int
    columns: int
    side: int
    symmetric: bool

    def __len__(self) -> int:
        down, across = -(-self.rows // self.side), -(-self.columns // self.side)
        return down * (down + 1) // 2 if self.symmetric else down * across

    def spans(self, number: int) -> tuple[slice, slice]:
        """The rows and the columns of a tile."""
        if self.symmetric:
            column = (isqrt(8 * number + 1) - 1) // 2
            row = number - column * (column + 1) // 2
        else:
            column, row = divmod(number, -(-self.rows // self.side))
        return self._span(row, self.rows), self._span(column, self.columns)

    def _span(self, index: int, length: int) -> slice:
        return slice(index * self.side, min((index + 1) * self.side, length))

    def pieces(self, number: int, block: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Where a tile's `block` of shape (kinds, rows, columns) goes, and its mirror image if it has one."""
        rows, columns = self.spans(number)
        yield rows, columns, block
        if self.symmetric and rows != columns:
            yield columns, rows, block.swapaxes(1, 2)


@dataclass(frozen=True)
class TileWork:
    """Calling it with a tile's number gives (kinds, rows, columns). Slices of `A` and `B` are a network's `Inputs`."""

    A: Any
    B: Any
    tiling: Tiling
    kinds: tuple[str, ...]

    def __call__(self, number: int) -> np.ndarray:
        rows, columns = self.tiling.spans(number)
        A = self.A[rows]
        if self.tiling.symmetric and rows == columns:
            entries = A.engine.self_block(A.prepared)
        else:
            entries = A.engine.block(*A.against(self.B[columns]))
        return np.stack([part(entries, kind) for kind in self.kinds])


def part(entries: np.ndarray, kind: str) -> np.ndarray:
    """One kind of an engine's entries, which are K or K + iT."""
    return entries.imag if kind == "ntk" else entries.real


@dataclass
class OnDemand:
    """Inputs that are read and prepared when a tile asks for them.

    Tiles come back to the first inputs most often, so those are kept, as far as a share of the memory budget goes.
    """

    prepare: Callable[[Any], Any]
    source: Source
    _kept: dict[int, Any] = field(default_factory=dict, init=False)
    _item_bytes: float = field(default=0.0, init=False)

    def __getitem__(self, span: slice) -> Any:
        if (inputs := self._kept.get(span.start)) is None:
            inputs = self.prepare(self.source[span])
            self._item_bytes = self._item_bytes or len(pickle.dumps(inputs)) / len(inputs)
            if span.stop * self._item_bytes <= current().memory / _KEPT_SHARE:
                self._kept[span.start] = inputs
        return inputs

    def __reduce__(self) -> tuple[Any, ...]:
        return OnDemand, (self.prepare, self.source)
