"""Data that is read a tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike


class Source(Protocol):
    """Items of one shape. An array or a memory map is one; so is anything that computes its rows on request."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        """The items at a slice or at an array of indices."""


class Lazy(ABC):
    """Items that stay in their files until they are indexed. `np.asarray` reads them all."""

    shape: tuple[int, ...]  # (n,) alone if the items differ in shape

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Any, /) -> Any: ...

    @abstractmethod
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray: ...


@dataclass(frozen=True)
class Mapped:
    """The source `function(items[rows])`, whose items have `item_shape`."""

    function: Callable[[Any], np.ndarray]
    items: Any
    item_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items), *self.item_shape)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.function(take(self.items, rows))


def take(items: Any, rows: slice | np.ndarray) -> Any:
    """`items[rows]` for a slice or an array of indices, also where `items` is a list or a data frame."""
    if hasattr(type(items), "iloc"):
        return items.iloc[rows]
    if isinstance(items, list | tuple) and not isinstance(rows, slice):
        return [items[row] for row in rows]
    return items[rows]
