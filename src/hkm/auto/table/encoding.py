"""A table's columns as numbers of about unit spread. Nothing here looks at the targets."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hkm.data.columns import Columns, as_columns, days, kind_of, labels, numbers
from hkm.data.names import find_columns, name_key
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current

MOST_LEVELS = 256
_FARTHEST = 1e6  # in spreads; where infinity lands
_LEVEL = np.sqrt(2)  # two labels are as far apart as the two values of a standardised coin toss
_YEAR = 365.2425

_KEY_NAME = re.compile(r"(.* )?((row|uu|gu)?id|key|index|idx|row|no|nr|number|#)|id .*|unnamed.*")
_TIME_NAME = re.compile(r"(.* )?(t|x|time|step|second|minute|hour|day|week|month|year|age|period)s?( .*)?")


@stored
@dataclass(frozen=True)
class NumberColumn:
    """Each part x of the column becomes arcsinh((x - center) / spread) / size, which tames long tails.

    A number has one part. A date has the `parts` of `_date_parts` that varied. A gap counts as the centre, and if
    training had `gaps`, one more number marks it.
    """

    position: int
    date: bool
    parts: tuple[int, ...]
    centers: tuple[float, ...]
    spreads: tuple[float, ...]
    sizes: tuple[float, ...]
    gaps: bool

    @property
    def width(self) -> int:
        return len(self.parts) + self.gaps

    def encode(self, cells: pd.Series, name: str, out: np.ndarray) -> None:
        values = _parts(cells, name, self.date)
        out[:, : len(self.parts)] = _tamed(values[:, self.parts], self.centers, self.spreads) / self.sizes
        if self.gaps:
            out[:, -1] = _LEVEL * np.isnan(values[:, 0])


@stored
@dataclass(frozen=True)
class LabelColumn:
    """A number for each of the `levels`. Any other label, rare or new, is zero in all of them."""

    position: int
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, cells: pd.Series, name: str, out: np.ndarray) -> None:
        codes, known = labels(cells)
        exact = {level: place for place, level in enumerate(self.levels)}
        loose = {_loosely(level): place for level, place in reversed(exact.items())}
        places = np.array([exact.get(label, loose.get(_loosely(label), -1)) for label in known])[codes]
        out[np.flatnonzero(places >= 0), places[places >= 0]] = _LEVEL


@stored
@dataclass(frozen=True)
class TableEncoding:
    """The `columns` in use, of the `count` that training had, and the reason for each one `dropped`."""

    count: int
    names: tuple[str, ...] | None
    columns: tuple[NumberColumn | LabelColumn, ...]
    dropped: dict[int, str]

    @property
    def sources(self) -> np.ndarray:
        """For each encoded number, the place in `columns` of the column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns]).astype(np.intp)

    def name(self, position: int) -> str:
        return repr(self.names[position]) if self.names else str(position)

    def select(self, X: Any) -> tuple[list[pd.Series], int]:
        """The cells of the columns in use, by name if both tables have names, and the number of rows."""
        table, positions = X if isinstance(X, Columns) else as_columns(X), [column.position for column in self.columns]
        if self.names and table.names:
            positions = find_columns([self.names[position] for position in positions], table.names, "The table")
        elif len(table.cells) != self.count:
            raise InputError(f"X has {len(table.cells)} features, but hkm is expecting {self.count} features as input.")
        return [table.cells[position] for position in positions], len(table)

    def encode(self, X: Any) -> np.ndarray:
        """Float32 rows, as wide as `sources` is long."""
        selected, count = self.select(X)
        encoded, start = np.zeros((count, len(self.sources)), np.float32), 0
        for column, cells in zip(self.columns, selected):
            column.encode(cells, self.name(column.position), encoded[:, start : start + column.width])
            start += column.width
        return encoded


def fit_encoding(table: Columns) -> TableEncoding:
    """Type and scale each column. Constants, identifiers and free text are dropped."""
    kinds = [kind_of(cells) for cells in table.cells]
    room = current().memory / (24 * len(table) * max(kinds.count("label"), 1))
    columns: list[NumberColumn | LabelColumn] = []
    dropped = {}
    for position, (cells, kind) in enumerate(zip(table.cells, kinds)):
        name = table.names[position] if table.names else str(position)
        if kind == "label":
            column = _label_column(position, cells, int(np.clip(room, 8, MOST_LEVELS)))
        elif kind == "number" and table.names and len(kinds) > 1 and _numbers_rows(numbers(cells, name), name):
            column = "identifier"
        else:
            column = _number_column(position, _parts(cells, repr(name), kind == "date"))
        if isinstance(column, str):
            dropped[position] = column
        else:
            columns.append(column)
    return TableEncoding(len(kinds), table.names, tuple(columns), dropped)


def _loosely(label: str) -> str:
    """A label without its letter case, or the leading zeros that a spreadsheet drops."""
    return label.lstrip("0") or "0" if label.isdecimal() else name_key(label)


def _label_column(position: int, cells: pd.Series, most: int) -> Any:
    """The column's encoder, or the reason to drop it."""
    codes, known = labels(cells)
    counts = np.bincount(codes, minlength=len(known))
    if np.count_nonzero(counts) < 2:
        return "constant" if counts[known.index("")] == 0 else "empty"
    filled = len(codes) - counts[known.index("")]
    if len(known) - 1 > max(filled / 2, 8):
        return "free text" if np.mean([label.count(" ") for label in known]) >= 2 else "identifier"
    order = sorted(range(len(known)), key=lambda place: (-counts[place], known[place]))
    return LabelColumn(position, tuple(known[place] for place in order[:most] if counts[place]))


def _number_column(position: int, values: np.ndarray) -> Any:
    """The column's encoder, or the reason to drop it."""
    scalings = {part: _scaling(column) for part, column in enumerate(values.T)}
    varied = {part: scaling for part, scaling in scalings.items() if scaling}
    gaps = np.isnan(values[:, 0])
    if gaps.all() or not (varied or gaps.any()):
        return "empty" if gaps.all() else "constant"
    centers, spreads, sizes = zip(*varied.values()) if varied else ((), (), ())
    return NumberColumn(position, values.shape[1] > 1, tuple(varied), centers, spreads, sizes, bool(gaps.any()))


def _scaling(values: np.ndarray) -> tuple[float, float, float] | None:
    """Centre, spread and size for values that vary."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return None
    low, center, high = np.quantile(values, [0.1, 0.5, 0.9])
    spread = (high - low) / 2 or np.median(np.abs(values[values != center] - center))
    tamed = _tamed(values, center, spread)
    # A value that seldom differs from the rest would be blown up if only the deviation counted.
    size = max(tamed.std(), np.median(np.abs(tamed[tamed != 0])) / 2)
    return float(center), float(spread), float(size)


def _tamed(values: np.ndarray, centers: Any, spreads: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        scaled = np.clip((values - centers) / spreads, -_FARTHEST, _FARTHEST)
    return np.arcsinh(np.where(np.isnan(scaled), 0, scaled))


def _parts(cells: pd.Series, name: str, date: bool) -> np.ndarray:
    return _date_parts(days(cells, name)) if date else numbers(cells, name)[:, None]


def _date_parts(day: np.ndarray) -> np.ndarray:
    """The moment, the day of the week from Monday, and the season and the time of day as points on circles."""
    season, hour = 2 * np.pi * np.floor(day) / _YEAR, 2 * np.pi * np.round(day % 1, 6)
    return np.column_stack([day, (np.floor(day) + 3) % 7, np.cos(season), np.sin(season), np.cos(hour), np.sin(hour)])


def _numbers_rows(values: np.ndarray, name: str) -> bool:
    """Whether whole numbers, nearly all different, are named like a key or count the rows of the file."""
    if len(values) < 10 or np.any(values != np.round(values)) or len(np.unique(values)) < 0.95 * len(values):
        return False
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|#", name)).lower()
    if _TIME_NAME.fullmatch(words):
        return False
    counts = values[0] in (0, 1) and np.all(np.diff(values) > 0) and values[-1] < 2 * len(values)
    return bool(counts or _KEY_NAME.fullmatch(words))
