"""The type of a column, taken from all its cells."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from hkm.data.names import tidy
from hkm.io.table import cells as table_cells
from hkm.runtime.errors import InputError

_CODE = re.compile(r"0\d+|\d{16,}")  # leading zeros, or more digits than a float holds
_GUARDED = re.compile(r'^="([^"]*)"$')  # how exports keep a spreadsheet from reading 007 as 7
_STRAIGHT = str.maketrans("‘’“”", "''\"\"")
_FEW = 10


class Column:
    """One column's cells. Each distinct spelling is looked at once; `codes` says which one a row has."""

    def __init__(self, name: str, cells: np.ndarray, lines: Sequence[int], where: str, *, verbatim: bool) -> None:
        self.name, self.lines, self.where = name, lines, where
        self.codes, distinct = pd.factorize(cells)
        self.spellings: list[str] = distinct.tolist()
        if re.search(r'[^!-~]|="', "".join(self.spellings)):
            bare = (_GUARDED.sub(r"\1", cell) for cell in self.spellings)
            self.spellings = [cell.strip() if verbatim else tidy(cell).translate(_STRAIGHT) for cell in bare]
        self.gaps = np.array([not cell[-1:].isdigit() and table_cells.is_missing(cell) for cell in self.spellings])
        self.known = [cell for cell, gap in zip(self.spellings, self.gaps) if not gap]

    @cached_property
    def readings(self) -> dict[str, np.ndarray]:
        """The known cells as numbers, under each decimal mark that fits most of them."""
        marks = ".," if self._could_have_decimal_comma() else "."
        values = {mark: table_cells.numbers(self.known, mark) for mark in marks}
        unread = {mark: np.isnan(values[mark]).sum() for mark in marks}
        return {mark: values[mark] for mark in marks if unread[mark] == min(unread.values())}

    @property
    def decimal_marks(self) -> set[str]:
        """The marks that the column could be using. Empty if it has neither point nor comma."""
        return set(self.readings) if re.search("[.,]", "".join(self.known)) else set()

    def kind(self, keep_na: bool) -> str:
        """One of "number", "date" and "text". Measurements with a few stray words are numbers, and so refused."""
        if not self.known:
            return "text" if keep_na and any(self.spellings) else "empty"
        sample = self.known[:: len(self.known) // 200 + 1]
        if np.mean([table_cells.is_date(cell) for cell in sample]) > 0.7:
            return "date"
        if not any(re.match(r"\W{0,3}\d", cell) for cell in sample):
            return "text"
        values = next(iter(self.readings.values()))
        read = values[~np.isnan(values)]
        fractions, strays = bool(np.any(read != np.round(read))), len(values) - len(read)
        if not fractions and any(map(_CODE.fullmatch, self.known)):
            return "text"
        if fractions or len(read) > _FEW:
            few = strays <= 3 or (fractions and strays < 0.1 * len(read))
            return "number" if few and strays < len(read) else "text"
        labels = keep_na and not table_cells.MISSING_WORDS.isdisjoint(self.spellings)
        return "text" if strays or labels or any(cell[-1].isalpha() for cell in self.known) else "number"

    def numbers(self, decimal: str) -> np.ndarray:
        values = self.readings[decimal] if decimal in self.readings else table_cells.numbers(self.known, decimal)
        return self._spread(values, np.nan, "number")

    def unit(self, earlier: str | None) -> str:
        """The numbers' unit. It may be left unsaid, but not differ from the `earlier` one; 5% may be 5 or 0.05."""
        if table_cells.plain_numbers(self.known) is not None:
            units = dict.fromkeys(islice(filter(float, self.known), 1), "")
        else:
            units = {cell: table_cells.unit(cell) for cell in self.known if cell != "0"}
        usual = max(units.values(), default="") if earlier is None else earlier
        for cell, own in units.items():
            if own != usual and ((own and usual) or "%" in (own, usual)):
                raise InputError(
                    f"{self.locate(cell)}, but {'its other' if earlier is None else 'the earlier'} values have "
                    f"{f'the unit {usual!r}' if usual else 'no unit'}. Write them all alike."
                )
        return usual

    def dates(self, day_first: bool) -> np.ndarray:
        return self._spread(table_cells.dates(self.known, day_first), np.datetime64("NaT"), "date")

    def text(self, keep_na: bool) -> np.ndarray:
        words = self.spellings
        if {word.lower() for word in self.known} <= {"true", "false"}:  # each program has its own case for these
            words = [word if gap else word.capitalize() for word, gap in zip(words, self.gaps)]
        gaps = {""} if keep_na else table_cells.MISSING_WORDS | {""}
        return np.array([np.nan if word in gaps else word for word in words], object)[self.codes]

    def missing_spellings(self, values: np.ndarray) -> pd.Series:
        """How often each word was counted as missing."""
        counts = np.bincount(self.codes[pd.isna(values)], minlength=len(self.spellings))
        used = [place for place in np.flatnonzero(counts) if self.spellings[place]]
        return pd.Series(counts[used], [self.spellings[place] for place in used])

    def locate(self, cell: str) -> str:
        """The start of a message about the first row that holds `cell`."""
        row = np.argmax(self.codes == self.spellings.index(cell))
        return f"{self.where} {self.lines[int(row)]}: the column {self.name!r} holds {cell!r:.60}"

    def _could_have_decimal_comma(self) -> bool:
        grouped = re.compile(r"[^.]*(\.\d{3}(?!\d)[^.]*)*")
        return "," in "".join(self.known) or all(map(grouped.fullmatch, self.known))

    def _spread(self, values: np.ndarray, gap: object, kind: str) -> np.ndarray:
        if (unread := pd.isna(values)).any():
            raise InputError(
                f"{self.locate(self.known[np.argmax(unread)])}, where a {kind} is expected. Correct the cell or "
                f"empty it; or, if the column holds labels, fit with --text {self.name!r}."
            )
        spread = np.full(len(self.spellings), gap, values.dtype)
        spread[~self.gaps] = values
        return spread[self.codes]
