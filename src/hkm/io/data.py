"""What `read` is asked, what it returns, and what it must repeat for a model's later files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.batches import Dataset
from hkm.data.channels import ChannelAxis
from hkm.io.table.files import TableFormat, TableOptions
from hkm.runtime.codec import stored


@stored
@dataclass(frozen=True)
class Reading:
    """How a model's training files were read. None leaves a matter open.

    `columns` are the channels of recordings kept as tables, and `step` the time between their rows. `rate` is the
    sample rate of sound. `window` and `hop` are in samples or pixels. `tags` is None unless the labels are tags.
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
    tags: tuple[str, ...] | None = None


@stored("ReadData")
@dataclass(frozen=True, eq=False)
class Data(Dataset):
    """What `hkm.read` returns. It unpacks as `X, y`.

    Attributes
    ----------
    X : ndarray, list of ndarray, DataFrame or lazy sequence
        The inputs, with any channels last. Image files are a sequence that decodes on demand; series are an array
        (n, length, channels), or a list if their lengths differ; a table is a data frame. A large array may stay on
        disk.
    y : ndarray of shape (n,) or (n, targets), DataFrame, or None
        The classes or targets, or a column of 0 and 1 for each tag; None if the files have none, or
        with `labels=False`.
    kind : str
        "image", "series" or "table".
    names : sequence of str
        Each item's file, row or id.
    named_by : str
        Which of those: "file", "row" or the name of the column of ids.
    reading : Reading
        How the files were read. Give it to a model as `reading_`, and later files are read alike.
    groups : ndarray of shape (n,), or None
        For windows and tiles, the number of each one's recording or image. Pass it to `fit`.
    starts : ndarray of shape (n,) or (n, 2), or None
        Each window's first sample, or each tile's top and left.
    notes : tuple of str
        What was assumed or left out.

    Examples
    --------
    >>> import tempfile, hkm
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/a.npz", X=np.ones((2, 100)), y=["on", "off"])
    ...     data = hkm.read(f"{folder}/a.npz", kind="series", window=50)
    >>> data.X.shape, data.groups.tolist(), data.starts.tolist()
    ((4, 50, 1), [0, 0, 1, 1], [0, 50, 0, 50])
    """

    X: Any
    y: Any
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
    paths: tuple[Path, ...] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def channel_axis(self) -> ChannelAxis:
        return ChannelAxis(first=self.reading.channels_first, count=self.reading.channels)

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


def listed_paths(paths: Sequence[str], *, most: int = 2) -> str:
    """The first few paths and a count of the rest. They are not shortened, since the end names the file."""
    rest = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(map(repr, paths[:most])) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def item_names(data: Data) -> tuple[str, ...]:
    """Such as "cats/1.png", "row 12", "hum.wav at 8000" and "city.tif at 0,64"."""
    names = data.names if data.named_by == "file" else [f"{data.named_by} {name}" for name in data.names]
    if data.starts is None:
        return tuple(names)
    starts = data.starts.reshape(len(names), -1).tolist()
    return tuple(f"{name} at {','.join(map(str, start))}" for name, start in zip(names, starts))
