"""The type of a column, taken from all its cells, whether a file or a frame holds them.

Text is read as people spell numbers and dates. A typed cell, such as a workbook's number or a frame's timestamp,
keeps its value.
"""

from __future__ import annotations

import datetime
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hkm.data import cells as spelled
from hkm.data.names import tidy
from hkm.runtime.errors import InputError

EXACT_INTEGERS = 2.0**53  # a float holds every whole number below this
_CODE = re.compile(r"0\d+|\d{16,}")  # leading zeros, or more digits than a float holds
_GUARDED = re.compile(r'^="([^"]*)"$')  # how exports keep a spreadsheet from reading 007 as 7
_GROUPED_BY_POINTS = re.compile(r"[^.]*(\.\d{3}(?!\d)[^.]*)*")
_STRAIGHT = str.maketrans("‘’“”", "''\"\"")
_EPOCH = datetime.datetime(1970, 1, 1)
_SAMPLE = 200  # distinct cells that are tried as dates, which is slow
_MOSTLY = 0.7  # a column with this share of dates is one of dates, and its other cells are mistakes
_FEW_CODES = 10  # so few whole numbers beside a word are more likely labels (1, 2, 3+) than measurements
FEW_STRAYS, STRAY_SHARE = 3, 0.1  # so many words, or this share, are mistakes among measurements and not labels


class Column:
    """One column's cells. Each distinct cell is looked at once, and `codes` says which one a row has.

    `spellings` has every distinct cell as a label, and `known` the text among them that is no gap. A file's column
    has the `lines` of its rows, and `where` starts a message about one. `verbatim` text is only stripped.
    """

    def __init__(
        self,
        name: str,
        cells: pd.Series | np.ndarray,
        *,
        where: str = "Row",
        lines: Sequence[int] | None = None,
        verbatim: bool = False,
    ) -> None:
        self.name, self.where, self.lines = name, where, lines
        self.codes, distinct = distinct_cells(cells)
        self._typed: dict[int, tuple[str, Any]] = {}
        if set(map(type, distinct)) - {str}:
            self._typed = {place: (kind, cell) for place, cell in enumerate(distinct) if (kind := _kind_of_cell(cell))}
            distinct = [
                cell.decode(errors="replace") if isinstance(cell, bytes) else as_label(cell) for cell in distinct
            ]
        self.spellings: list[str] = [*distinct, ""]  # the code -1 is a gap
        if re.search(r'[^!-~]|="', "".join(self.spellings)):
            bare = (_GUARDED.sub(r"\1", cell) for cell in self.spellings)
            self.spellings = [cell.strip() if verbatim else tidy(cell).translate(_STRAIGHT) for cell in bare]
        self._gaps = np.array([not cell[-1:].isdigit() and spelled.is_missing(cell) for cell in self.spellings])
        self._is_text = ~self._gaps
        self._is_text[list(self._typed)] = False
        self.known = [cell for cell, is_text in zip(self.spellings, self._is_text) if is_text]

    def kind(self, keep_na: bool = False) -> str:
        """One of "number", "date", "duration", "text" and "empty". Measurements with a few stray words are numbers."""
        typed, count = Counter(kind for kind, _ in self._typed.values()), len(self.known) + len(self._typed)
        if not count:
            words = any(self.spellings) if keep_na else any(map(spelled.could_be_label, self.spellings))
            return "text" if words else "empty"
        sample = self.known[:: len(self.known) // _SAMPLE + 1]
        durations = typed["duration"] + len(self.known) * sum(map(spelled.is_duration, sample)) / max(len(sample), 1)
        if durations and durations + typed["time"] > _MOSTLY * count:
            return "duration"
        written_dates = len(self.known) * sum(map(spelled.is_date, sample)) / max(len(sample), 1)
        if written_dates + typed["date"] + typed["time"] > _MOSTLY * count:
            return "date"
        if not typed["number"] and not any(re.match(r"\W{0,3}\d", cell) for cell in sample):
            return "text"
        return "number" if self._holds_measurements(count, keep_na) else "text"

    @property
    def holds_booleans(self) -> bool:
        return bool(self.known) and not self._typed and all(cell.lower() in ("true", "false") for cell in self.known)

    @property
    def has_durations(self) -> bool:
        typed = any(kind == "duration" for kind, _ in self._typed.values())
        return typed or any(map(spelled.is_duration, self.known[:_SAMPLE]))

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the column's text could be using. Empty if it has neither point nor comma."""
        return set(self._readings) if re.search("[.,]", "".join(self.known)) else set()

    def numbers(self, decimal: str | None) -> np.ndarray:
        """Each row's float64 value; NaN for a gap, and for a cell that is no number."""
        decimal = decimal or "."
        values = self._readings[decimal] if decimal in self._readings else spelled.numbers(self.known, decimal)
        return self._by_row(values, np.nan, {"number": float})

    def dates(self, day_first: bool | None) -> np.ndarray:
        """Each row's moment as a clock on the spot showed it, or NaT. A bare time falls on 1 January 1970."""
        typed: dict[str, Callable[[Any], Any]] = {
            "date": lambda cell: pd.Timestamp(cell).tz_localize(None).to_datetime64(),
            "time": lambda cell: _EPOCH + _since_midnight(cell),
            "duration": lambda cell: _EPOCH + pd.Timedelta(cell).to_pytimedelta(),
        }
        return self._by_row(spelled.dates(self.known, bool(day_first)), np.datetime64("NaT", "us"), typed)

    def durations(self) -> np.ndarray:
        """Each row's length of time, or NaT."""
        typed = {"duration": lambda cell: pd.Timedelta(cell).to_timedelta64(), "time": _since_midnight}
        return self._by_row(spelled.durations(self.known), np.timedelta64("NaT", "us"), typed)

    def text(self, keep_na: bool = False) -> np.ndarray:
        """Each row's label, or NaN."""
        words = self.spellings
        if self.holds_booleans:  # each program has its own case for these
            words = [word if gap else word.capitalize() for word, gap in zip(words, self._gaps)]
        gaps = {""} if keep_na else spelled.MISSING_WORDS | {""}
        return np.array([np.nan if word in gaps else word for word in words], object)[self.codes]

    def unread(self, values: np.ndarray) -> np.ndarray:
        """The rows that hold something, but have no value among these `values`."""
        return np.flatnonzero(pd.isna(values) & ~self._gaps[self.codes])

    def cell(self, row: int) -> str:
        return self.spellings[self.codes[row]]

    def unit(self, earlier: str | None) -> str:
        """The numbers' unit. It may be left unsaid, but not differ from the `earlier` one; 5% may be 5 or 0.05."""
        if self.has_durations:
            return ""
        if spelled.plain_numbers(self.known) is not None:
            units = dict.fromkeys(islice(filter(float, self.known), 1), "")
        else:
            units = {cell: spelled.unit(cell) for cell in self.known if cell != "0" and re.search(r"\d", cell)}
        typed = (self.spellings[place] for place, (kind, cell) in self._typed.items() if kind == "number" and cell)
        units |= dict.fromkeys(islice(typed, 1), "")
        usual = max(units.values(), default="") if earlier is None else earlier
        for cell, own in units.items():
            if own != usual and ((own and usual) or spelled.FACTORS & {own, usual}):
                raise InputError(
                    f"{self.locate(cell)}, but {'its other' if earlier is None else 'the earlier'} values have "
                    f"{f'the unit {usual!r}' if usual else 'no unit'}. Write them all alike."
                )
        return usual

    def missing_spellings(self, values: np.ndarray) -> dict[str, int]:
        """How often each word was counted as missing."""
        counts = np.bincount(self.codes[pd.isna(values) & (self.codes >= 0)])
        return {self.spellings[place]: int(counts[place]) for place in np.flatnonzero(counts) if self.spellings[place]}

    def locate(self, cell: str) -> str:
        """The start of a message about the first row that holds `cell`."""
        row = int(np.argmax(self.codes == self.spellings.index(cell)))
        line = row if self.lines is None else self.lines[row]
        return f"{self.where} {line}: the column {self.name!r} holds {cell!r:.60}"

    @cached_property
    def _readings(self) -> dict[str, np.ndarray]:
        """The known cells as numbers, under each decimal mark that fits most of them."""
        could_be_comma = "," in "".join(self.known) or all(map(_GROUPED_BY_POINTS.fullmatch, self.known))
        values = {mark: spelled.numbers(self.known, mark) for mark in (".," if could_be_comma else ".")}
        unread = {mark: np.isnan(values[mark]).sum() for mark in values}
        return {mark: values[mark] for mark in values if unread[mark] == min(unread.values())}

    def _holds_measurements(self, count: int, keep_na: bool) -> bool:
        """As opposed to codes, or to labels of which some look like numbers."""
        typed = [float(cell) for kind, cell in self._typed.values() if kind == "number"]
        values = np.append(next(iter(self._readings.values())), typed)
        read = values[~np.isnan(values)]
        fractions, strays = bool(np.any(read != np.round(read))), count - len(read)
        if not fractions and any(map(_CODE.fullmatch, self.known)):
            return False
        if fractions or len(read) > _FEW_CODES:
            few = strays <= FEW_STRAYS or (fractions and strays < STRAY_SHARE * len(read))
            return few and strays < len(read)
        kept_words = keep_na and not spelled.MISSING_WORDS.isdisjoint(self.spellings)
        return not (strays or kept_words or any(cell[-1].isalpha() for cell in self.known))

    def _by_row(self, from_text: np.ndarray, gap: object, typed: dict[str, Callable[[Any], Any]]) -> np.ndarray:
        values = np.full(len(self.spellings), gap, from_text.dtype)
        values[self._is_text] = from_text
        for place, (kind, cell) in self._typed.items():
            if kind in typed:
                with suppress(ValueError, OverflowError):  # beyond what NumPy's times hold, so it stays unread
                    values[place] = typed[kind](cell)
        return values[self.codes]


def distinct_cells(cells: pd.Series | np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the distinct cells, or -1 for a gap; and those cells."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:  # lists or dicts in the cells
        codes, distinct = pd.factorize(pd.Series(cells, dtype=object).map(str, na_action="ignore"))
    return codes, distinct.tolist()


def as_label(cell: object) -> str:
    """3, 3.0 and "3" are one label."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def vectors(cells: pd.Series | np.ndarray) -> np.ndarray | None:
    """The values (rows, length) if every cell that is no gap lists equally many numbers, as an embedding does."""
    if cells.dtype != object:
        return None
    filled = np.asarray(pd.notna(cells))
    lists = np.asarray(cells)[filled]
    if not len(lists) or not all(isinstance(cell, list | tuple | np.ndarray) for cell in lists):
        return None
    try:
        arrays = [np.ma.asarray(cell) for cell in lists]
        if any(array.ndim != 1 or not array.size or array.dtype.kind not in "biufO" for array in arrays):
            return None
        known = np.stack([np.ma.filled(array.astype(np.float64), np.nan) for array in arrays])
    except (TypeError, ValueError, OverflowError):  # of unequal lengths, or not numbers
        return None
    values = np.full((len(cells), known.shape[1]), np.nan)
    values[filled] = known
    return values


def _kind_of_cell(cell: object) -> str | None:
    """None for text, and for whatever else can only be a label."""
    if isinstance(cell, float):
        return "number"
    if isinstance(cell, str | bool | np.bool_) or (isinstance(cell, int) and abs(cell) > sys.float_info.max):
        return None
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return "duration"
    if isinstance(cell, Real | Decimal):
        return "number"
    if isinstance(cell, datetime.date | np.datetime64):
        return "date"
    return "time" if isinstance(cell, datetime.time) else None


def _since_midnight(time: datetime.time) -> datetime.timedelta:
    return datetime.datetime.combine(_EPOCH, time, None) - _EPOCH
