"""A table's columns as numbers of about unit spread. Nothing here looks at the targets."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hkm.auto.table import drift
from hkm.auto.table.drift import Usual
from hkm.data.columns import Columns, as_columns
from hkm.data.frame_types import Spelling, column_types, days, labels, lists, numbers
from hkm.data.names import find_columns, name_key
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current

MOST_LEVELS = 256
_FARTHEST = 1e6  # in spreads; where infinity lands
_LARGEST = np.finfo(np.float64).max
_LEVEL = 2**0.5  # two labels are as far apart as the two values of a standardised coin toss
_YEAR = 365.2425
_FEWEST_LEVELS = 8  # kept whatever the memory budget; a column with so few is never taken for an identifier
_BYTES_PER_LEVEL = 24  # for each row, in all the forms that a fit holds
_NARROW = 10  # columns; a wider table has more chances of a false alarm, and so needs more evidence in each
_MOST_FINDINGS = 5

_KEY_NAME = re.compile(r"(.* )?((row|uu|gu)?id|key|index|idx|row|no|nr|number|#)|id .*|unnamed.*")
_TIME_NAME = re.compile(r"(.* )?(t|x|time|step|second|minute|hour|day|week|month|year|age|period)s?( .*)?")


@stored
@dataclass(frozen=True)
class NumberColumn:
    """Each part x of the column becomes arcsinh((x - center) / spread) / size, which tames long tails.

    A number has one part, and a list of `length` numbers has that many. A date has those of `date_parts`. Only the
    `parts` that varied are used. A gap counts as the centre, and if training had `gaps`, one more number marks it.
    """

    position: int
    date: bool
    parts: tuple[int, ...]
    centers: tuple[float, ...]
    spreads: tuple[float, ...]
    sizes: tuple[float, ...]
    gaps: bool
    length: int | None = None
    spelling: Spelling | None = None
    usual: Usual | None = None
    mark: float = _LEVEL
    clip: float = _FARTHEST

    @property
    def width(self) -> int:
        return len(self.parts) + self.gaps

    def encode(self, cells: pd.Series, name: str, out: np.ndarray, level: float) -> str | None:
        """Fill `out`, and say how the cells are unlike the training ones if their chance is below `level`."""
        values = _parts(cells, name, self.date, self.length, self.spelling or Spelling())
        gaps = np.isnan(values[:, 0])
        out[:, : len(self.parts)] = tamed(values[:, self.parts], self.centers, self.spreads, self.clip) / self.sizes
        if self.gaps:
            out[:, -1] = self.mark * gaps
        if len(cells) == 1:
            return None
        usual = self.usual or self._assumed()
        return drift.emptied(gaps, usual, level) or drift.rescaled(values[:, 0], usual, level)

    def _assumed(self) -> Usual:
        center, spread = (0.0, 0.0) if self.date or not self.parts else (self.centers[0], self.spreads[0])
        return drift.assumed_numbers(center, spread, self.gaps)


@stored
@dataclass(frozen=True)
class LabelColumn:
    """A number for each of the `levels`. Any other label, rare or new, is zero in all of them.

    Text is `tidied` as a file's is, so that "NA" is a gap; categories are taken as they are.
    """

    position: int
    levels: tuple[str, ...]
    tidied: bool = False
    usual: Usual | None = None
    mark: float = _LEVEL

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, cells: pd.Series, name: str, out: np.ndarray, level: float) -> str | None:
        """Fill `out`, and say how the cells are unlike the training ones if their chance is below `level`."""
        codes, known = labels(cells, tidied=self.tidied)
        places = self.places(codes, known)
        out[np.flatnonzero(places >= 0), places[places >= 0]] = self.mark
        usual, gaps = self.usual or drift.assumed_labels(self.levels), codes == known.index("")
        example = known[codes[np.argmin(gaps)]]
        return drift.emptied(gaps, usual, level) or drift.relabelled(places[~gaps] < 0, example, usual, level)

    def places(self, codes: np.ndarray, known: list[str]) -> np.ndarray:
        """Each row's place among the levels, or -1, given its code among the `known` labels."""
        exact = {label: place for place, label in enumerate(self.levels)}
        loose = {_loosely(label): place for label, place in reversed(exact.items())}
        return np.array([exact.get(label, loose.get(_loosely(label), -1)) for label in known])[codes]


@stored
@dataclass(frozen=True)
class TableEncoding:
    """The `columns` in use, of the `count` that training had, and the reason for each one `dropped`.

    `names` and `keys` are those of the training table's `Columns`.
    """

    count: int
    names: tuple[str, ...] | None
    columns: tuple[NumberColumn | LabelColumn, ...]
    dropped: dict[int, str]
    keys: tuple[str, ...] | None = None

    @property
    def sources(self) -> np.ndarray:
        """For each encoded number, the place in `columns` of the column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns]).astype(np.intp)

    def name(self, position: int) -> str:
        """A column's name as messages give it."""
        if self.names:
            return repr(self.names[position])
        return self.keys[position] if self.keys else str(position)

    def select(self, X: Any) -> tuple[list[pd.Series], int]:
        """The cells of the columns in use, by name if both tables have names, and the number of rows.

        Keys count as names if the table has all of them.
        """
        table, positions = X if isinstance(X, Columns) else as_columns(X), [column.position for column in self.columns]
        own, given = self.names or self.keys, table.names or table.keys
        if own and given and ((self.names and table.names) or set(own) <= set(given)):
            positions = find_columns([own[position] for position in positions], given, "The table")
        elif len(table.cells) != self.count:
            raise InputError(f"X has {len(table.cells)} features, but hkm is expecting {self.count} features as input.")
        return [table.cells[position] for position in positions], len(table)

    def encode(self, X: Any) -> np.ndarray:
        """Float32 rows, as wide as `sources` is long. It warns of columns that are plainly unlike the training ones."""
        selected, count = self.select(X)
        encoded, start = np.zeros((count, len(self.sources)), np.float32), 0
        level, titles = drift.FALSE_ALARMS / max(1, len(self.columns) / _NARROW), self.names or self.keys
        findings = []
        for column, cells in zip(self.columns, selected):
            name = titles[column.position] if titles else str(column.position)
            if finding := column.encode(cells, name, encoded[:, start : start + column.width], level):
                findings.append(f"column {self.name(column.position)} {finding}")
            start += column.width
        if findings:
            more = f"; and {len(findings) - _MOST_FINDINGS:,} more" if len(findings) > _MOST_FINDINGS else ""
            message = f"This data is unlike the training data: {'; '.join(findings[:_MOST_FINDINGS])}{more}."
            warnings.warn(message, stacklevel=2)
        return encoded


def fit_encoding(table: Columns) -> TableEncoding:
    """Type and scale each column. Constants, identifiers and free text are dropped."""
    types = column_types(table)
    labelled = sum(kind in ("text", "category") for kind, _ in types)
    room = current().memory / (_BYTES_PER_LEVEL * len(table) * max(labelled, 1))
    most_levels = int(np.clip(room, _FEWEST_LEVELS, MOST_LEVELS))
    columns: list[NumberColumn | LabelColumn] = []
    dropped = {}
    for position, (kind, spelling) in enumerate(types):
        column: NumberColumn | LabelColumn | str
        if kind in ("text", "category"):
            column = _label_column(position, table.cells[position], most_levels, tidied=kind == "text")
        else:
            column = _number_column(table, position, kind, spelling)
        if isinstance(column, str):
            dropped[position] = column
        else:
            columns.append(column)
    return TableEncoding(len(types), table.names, tuple(columns), dropped, table.keys)


def _loosely(label: str) -> str:
    """A label without its letter case, or the leading zeros that a spreadsheet drops."""
    return label.lstrip("0") or "0" if label.isdecimal() else name_key(label)


def _label_column(position: int, cells: pd.Series, most: int, *, tidied: bool) -> LabelColumn | str:
    """The column's encoder, or the reason to drop it."""
    codes, known = labels(cells, tidied=tidied)
    counts, gap = np.bincount(codes, minlength=len(known)), known.index("")
    if np.count_nonzero(counts) < 2:
        return "constant" if counts[gap] == 0 else "empty"
    filled = len(codes) - counts[gap]
    if len(known) - 1 > max(filled / 2, _FEWEST_LEVELS):
        return "free text" if np.mean([label.count(" ") for label in known]) >= 2 else "identifier"
    order = sorted(range(len(known)), key=lambda place: (-counts[place], known[place]))
    levels = tuple(known[place] for place in order[:most] if counts[place])
    return LabelColumn(position, levels, tidied, drift.usual_labels(np.delete(counts, gap), counts[gap], most))


def _number_column(table: Columns, position: int, kind: str, spelling: Spelling) -> NumberColumn | str:
    """The column's encoder, or the reason to drop it."""
    cells, name = table.cells[position], table.name(position)
    length = len(cells.dropna().iloc[0]) if kind == "vector" else None
    values = _parts(cells, name, kind == "date", length, spelling)
    if kind == "number" and table.names and len(table.cells) > 1 and _numbers_rows(values[:, 0], name):
        return "identifier"
    scalings = {part: _scaling(column) for part, column in enumerate(values.T)}
    varied = {part: scaling for part, scaling in scalings.items() if scaling}
    gaps = np.isnan(values[:, 0])
    if not varied and (gaps.all() or not gaps.any()):
        return "empty" if gaps.all() else "constant"
    centers, spreads, sizes = zip(*varied.values()) if varied else ((), (), ())
    return NumberColumn(
        position=position,
        date=kind == "date",
        parts=tuple(varied),
        centers=centers,
        spreads=spreads,
        sizes=sizes,
        gaps=bool(gaps.any()),
        length=length,
        spelling=None if spelling == Spelling() else spelling,
        usual=Usual(drift.usual_gaps(gaps)) if kind == "date" else drift.usual_numbers(values[:, 0]),
    )


def _scaling(values: np.ndarray) -> tuple[float, float, float] | None:
    """Centre, spread and size for values that vary."""
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return None
    shrink = _shrink(np.abs(values).max())
    shrunk = values * shrink
    low, center, high = np.quantile(shrunk, [0.1, 0.5, 0.9])
    spread = (high - low) / 2 or np.median(np.abs(shrunk[shrunk != center] - center))
    center, spread = center / shrink, min(spread, _LARGEST * shrink) / shrink
    seen = tamed(values, center, spread)
    # A value that seldom differs from the rest would be blown up if only the deviation counted.
    size = max(seen.std(), np.median(np.abs(seen[seen != 0])) / 2)
    return float(center), float(spread), float(size)


def _shrink(magnitudes: ArrayLike) -> np.ndarray:
    """A power of two, which changes no digit, that keeps sums and differences of such numbers finite."""
    return np.where(np.asarray(magnitudes) > 1, 1 / 8, 1.0)


def tamed(values: np.ndarray, centers: ArrayLike, spreads: ArrayLike, clip: float = _FARTHEST) -> np.ndarray:
    shrink = _shrink(spreads)
    with np.errstate(over="ignore"):
        scaled = np.clip((values * shrink - centers * shrink) / (spreads * shrink), -clip, clip)
    return np.arcsinh(np.where(np.isnan(scaled), 0, scaled))


def _parts(cells: pd.Series, name: str, date: bool, length: int | None, spelling: Spelling) -> np.ndarray:
    if length is not None:
        return lists(cells, name, length)
    return date_parts(days(cells, name, spelling)) if date else numbers(cells, name, spelling)[:, None]


def date_parts(day: np.ndarray) -> np.ndarray:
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
    counts = values[0] in (0, 1) and np.all(values[1:] > values[:-1]) and values[-1] < 2 * len(values)
    return bool(counts or _KEY_NAME.fullmatch(words))
