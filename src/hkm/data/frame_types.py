"""A frame's columns as numbers, dates or labels. Its text is typed as a file's is, and its categories stay labels.

A frame has no options with which to settle a doubt, so where a file would be refused, a frame gets a warning.
"""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hkm.data.cells import unit
from hkm.data.column_types import EXACT_INTEGERS, FEW_STRAYS, STRAY_SHARE, Column, as_label, distinct_cells, vectors
from hkm.data.columns import Columns
from hkm.data.conventions import day_comes_first, decimal_mark, is_plain, shown_marks, unsettled_mark
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError

_DAY = np.timedelta64(1, "D")
_NATIVE_KINDS = dict.fromkeys("biufm", "number") | {"M": "date"}


@stored
@dataclass(frozen=True)
class Spelling:
    """How the text of a column was read in training, and so is read later. None means that no cell showed it.

    `strays` are the words that stood among its values and count as gaps. A column that came `as_text` may later
    hold any text, as one of labels may, so a cell that does not fit gets a warning and counts as a gap.
    """

    decimal: str | None = None
    day_first: bool | None = None
    unit: str = ""
    strays: tuple[str, ...] = ()
    as_text: bool = False


def column_types(table: Columns) -> list[tuple[str, Spelling]]:
    """Each column's kind, one of "number", "date", "vector", "text" and "category", and how its text is read."""
    kinds = [_kind_by_type(cells) for cells in table.cells]
    columns = {at: Column(table.name(at), table.cells[at]) for at, kind in enumerate(kinds) if kind is None}
    found = {at: _kind_by_cells(column) for at, column in columns.items()}
    shown = shown_marks(columns[at] for at in columns if found[at] == "number")
    dated = [columns[at] for at in columns if found[at] == "date"]
    types = [(kind or found[at], Spelling()) for at, kind in enumerate(kinds)]
    for at, column in columns.items():
        if found[at] != "text":
            try:
                types[at] = found[at], _spelling(column, found[at], shown, dated)
            except InputError as doubt:
                warnings.warn(f"{doubt} As it stands, the column counts as labels.", stacklevel=2)
                types[at] = "text", Spelling()
    return types


def numbers(cells: pd.Series, name: str, spelling: Spelling) -> np.ndarray:
    """Float64 values, with NaN for gaps. Durations are in days, and Booleans are 0 and 1."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "m":
        return cells.to_numpy() / _DAY
    column, decimal = Column(name, cells), spelling.decimal
    if decimal is None and not is_plain(column) and len(column.decimal_marks) == 2:
        _object(str(unsettled_mark(column)), spelling)
        values = _numbers(column, None)
        return np.where([not re.search("[.,]", column.cell(row)) for row in range(len(values))], values, np.nan)
    values = _numbers(column, decimal)
    _check_read(column, values, "numbers", spelling)
    if column.known and not column.holds_booleans:
        try:
            column.unit(spelling.unit)
        except InputError as other:
            _object(str(other), spelling)
            values[np.array([unit(cell) != spelling.unit for cell in column.spellings])[column.codes]] = np.nan
    return values


def days(cells: pd.Series, name: str, spelling: Spelling) -> np.ndarray:
    """Days since the start of 1970 by the clock on the spot, with NaN for gaps."""
    if cells.dtype.kind == "M":
        moments = cells.dt.tz_localize(None).to_numpy("datetime64[us]")
    else:
        column = Column(name, cells)
        moments = column.dates(day_comes_first([column]) if spelling.day_first is None else spelling.day_first)
        _check_read(column, moments, "dates", spelling)
    return (moments - np.datetime64(0, "D")) / _DAY


def lists(cells: pd.Series, name: str, length: int) -> np.ndarray:
    """Float64 values (rows, length), with NaN for gaps."""
    values = np.full((len(cells), length), np.nan) if cells.isna().all() else vectors(cells)
    if values is None or values.shape[1] != length:
        raise InputError(f"The column {name!r} should hold a list of {length:,} numbers in each row.")
    return values


def labels(cells: pd.Series, *, tidied: bool) -> tuple[np.ndarray, list[str]]:
    """Each row's place in a list of labels, of which "" is a gap. `tidied` labels are spelled as a file's would be."""
    codes, distinct = distinct_cells(cells)
    spelled = np.array([*(as_label(cell).strip() for cell in distinct), ""], object)
    if tidied:
        spelled = Column("", spelled).text()
        spelled[pd.isna(spelled)] = ""
    places, known = pd.factorize(spelled)
    return places[codes], known.tolist()


def _kind_by_type(cells: pd.Series) -> str | None:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    if cells.dtype.kind in "iu" and _too_long_for_floats(cells):
        return "category"
    return "vector" if vectors(cells) is not None else _NATIVE_KINDS.get(cells.dtype.kind)


def _too_long_for_floats(cells: pd.Series) -> bool:
    """Whether whole numbers differ mostly in digits that a float drops, as long codes do."""
    values = cells.to_numpy(np.float64, na_value=0.0)
    return np.abs(values).max() >= EXACT_INTEGERS and 2 * len(np.unique(values[cells.notna()])) <= cells.nunique()


def _kind_by_cells(column: Column) -> str:
    kind = "number" if column.holds_booleans else column.kind()
    return {"duration": "number", "empty": "text"}.get(kind, kind)


def _spelling(column: Column, kind: str, shown: set[str], dated: list[Column]) -> Spelling:
    if kind == "date":
        spelling = Spelling(day_first=day_comes_first([column], _common_order(dated)))
        values = column.dates(spelling.day_first)
    else:
        spelling = Spelling(decimal=decimal_mark(column, shown, separator=","), unit=column.unit(None))
        values = _numbers(column, spelling.decimal)
    spelling, strays = replace(spelling, as_text=bool(column.known)), column.unread(values)
    if not len(strays):
        return spelling
    finding = f"{column.locate(column.cell(strays[0]))}, where a {kind} is expected."
    words = tuple(sorted({column.cell(row) for row in strays}))
    if len(words) > max(FEW_STRAYS, STRAY_SHARE * len(column.spellings)):
        raise InputError(finding)
    warnings.warn(f"{finding} Such cells count as missing; the type 'category' keeps them as labels.", stacklevel=3)
    return replace(spelling, strays=words)


def _common_order(columns: list[Column]) -> bool | None:
    try:
        return day_comes_first(columns)
    except InputError:
        return None


def _numbers(column: Column, decimal: str | None) -> np.ndarray:
    values = column.durations() / _DAY if column.has_durations else column.numbers(decimal)
    if len(rows := column.unread(values)):
        truths = np.array([{"true": 1.0, "false": 0.0}.get(cell.lower(), np.nan) for cell in column.spellings])
        values[rows] = truths[column.codes[rows]]
    return values


def _check_read(column: Column, values: np.ndarray, kind: str, spelling: Spelling) -> None:
    new = [row for row in column.unread(values) if column.cell(row) not in spelling.strays]
    if new:
        cell = column.cell(new[0])
        _object(f"The column {column.name!r} should hold {kind}, but row {new[0]} has {cell!r:.60}.", spelling)


def _object(message: str, spelling: Spelling) -> None:
    if not (spelling.as_text or spelling.strays):
        raise InputError(message)
    warnings.warn(f"{message} Such cells count as missing.", stacklevel=4)
