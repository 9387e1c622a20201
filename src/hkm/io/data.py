"""What `read` is asked, what it returns, and what it must repeat for a model's later files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.batches import Dataset
from hkm.io.table.files import TableFormat, TableOptions
from hkm.runtime.codec import stored

KINDS = ("image", "series", "table")


@stored
@dataclass(frozen=True)
class Reading:
    """How a model's training files were read. None leaves a matter open.

    `columns` are the channels of recordings kept as tables, and `step` the time between their rows. `rate` is the
    sample rate of sound. `window` and `hop` are in samples.
    """

    kind: str | None = None
    classify: bool | None = None
    targets: tuple[str, ...] = ()
    id: str | None = None
    table: TableFormat | None = None
    channels: int | None = None
    channels_first: bool | None = None
    nodata: float | None = None
    alpha_is_band: bool | None = None
    columns: tuple[str, ...] = ()
    step: float | None = None
    rate: int | None = None
    window: int | None = None
    hop: int | None = None


@stored("ReadData")
@dataclass(frozen=True, eq=False)
class Data(Dataset):
    """Inputs `X` and labels `y`, which is None if the files have none. It unpacks as `X, y`.

    `names` tells each item's file, row or id, and `named_by` which of those. Windows have their recording's number
    in `groups` and their first sample in `starts`. `notes` say what was assumed or left out.
    """

    X: Any
    y: np.ndarray | None
    names: Sequence[str]
    named_by: str
    reading: Reading
    groups: np.ndarray | None = None
    starts: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return str(self.reading.kind)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    def __repr__(self) -> str:
        return f"<{len(self.names):,} {'un' * (self.y is None)}labelled items of kind {self.kind!r}>"


@dataclass
class Request:
    """One call of `read`. Readers settle the open matters of `reading` as they go, and add to `notes`.

    `fitted` says that the data is for a model that is already settled, whose `classes` may then be known.
    `targets` and `id` are those that the caller named, as opposed to a model's.
    """

    reading: Reading
    options: TableOptions
    targets: tuple[str, ...]
    labels: bool
    fitted: bool
    classes: np.ndarray | None
    id: str | None
    text: tuple[str, ...]
    root: Path | None
    part: str | None
    window: int | str | None
    hop: int | str | None
    notes: list[str] = field(default_factory=list)

    def settle(self, **matters: Any) -> None:
        """Record what this data shows, where nothing has been recorded."""
        self.reading = replace(
            self.reading,
            **{name: value for name, value in matters.items() if getattr(self.reading, name) in (None, ())},
        )

    def data(self, X: Any, y: Any, names: Sequence[str], named_by: str) -> Data:
        labels = np.asarray(y) if self.labels and y is not None else None
        return Data(X, labels, tuple(names), named_by, self.reading)


def row_numbers(rows: Any) -> list[str]:
    """Names for the rows at these positions, counting from 1."""
    return [str(row + 1) for row in rows]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
