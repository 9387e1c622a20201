"""Tables as people save them, read into a frame of numbers, dates and text."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hkm.data.column_types import EXACT_INTEGERS, Column, vectors
from hkm.data.conventions import day_comes_first, decimal_mark, is_plain, shown_marks
from hkm.data.names import find_columns, listed, match_names, tidy
from hkm.io.table.body import Body, distinct_names, find_body
from hkm.io.table.decoration import says_total
from hkm.io.table.parquet import parquet_frame
from hkm.io.table.rows import text_rows
from hkm.io.table.workbooks import UNCOMPUTED, TypedCell, sheet_rows
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice

if TYPE_CHECKING:  # a dataclass would look `pd.DataFrame` up, and so import pandas at once
    from pandas import DataFrame

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", *_PARQUET, *_WORKBOOKS)


@dataclass(frozen=True)
class TableOptions:
    """What a user may say about a file. None leaves it to the file."""

    encoding: str = "utf-8"
    keep_na: bool = False
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None
    sheet: str | None = None


@stored
@dataclass(frozen=True)
class TableFormat:
    """How a file was read.

    `kinds` maps each column that held anything to "number", "date", "duration", "vector" or "text". `units` has those
    that were written after a column's numbers, and `marks` the decimal mark of each column that showed one; `decimal`
    is the mark on which all agreed. `total_is_label` says that a word such as "Total" stood among the data.

    A `legacy` format, from a model of format 1, had one decimal mark for all columns, and ignored the types that
    pandas records in Parquet.
    """

    kinds: dict[str, str]
    header: bool = True
    decimal: str | None = None
    day_first: bool | None = None
    keep_na: bool = False
    units: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    separator: str | None = None
    total_is_label: bool = False
    legacy: bool = False


@dataclass(frozen=True)
class Table:
    """A file's rows, how they were read, and sentences for the user about what was skipped or assumed.

    `cells` has each column as the file holds it.
    """

    frame: DataFrame
    format: TableFormat
    notes: tuple[str, ...]
    path: Path
    cells: dict[str, np.ndarray | pd.Series]

    def column(self, name: str) -> str:
        """The frame's spelling of `name`."""
        names = list(self.frame.columns)
        return names[find_columns([name], names, str(self.path))[0]]

    def as_written(self, name: str) -> pd.Series:
        """A column's own text, also where the frame has numbers or gaps."""
        return pd.Series(Column(name, self.cells[name], verbatim=True).text(keep_na=True), name=name, dtype=object)


def read_table(
    path: str | os.PathLike[str],
    *,
    like: TableFormat | None = None,
    needed: Sequence[str] = (),
    only: bool = False,
    text: Sequence[str] = (),
    options: TableOptions | None = None,
    keep_empty: bool = False,
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file. The `needed` and `text` columns must be there; `text` stays text.

    With `only`, other columns are not read. Columns that the earlier file `like` had keep its spelling and types.
    Its decimal mark and order of day and month hold wherever this file leaves them open. With `keep_empty`, a row
    of empty cells is a row of gaps.
    """
    path, options = Path(path), options or TableOptions()
    earlier = like or TableFormat({}, header=False)
    body, separator = _body(path, [*needed, *text, *earlier.kinds], options, earlier, keep_empty)
    names = list(body.names)
    for name, position in zip(earlier.kinds, match_names(list(earlier.kinds), names)):
        if position is not None:
            names[position] = name
    picked = [names[position] for position in find_columns(needed, names, str(path))]
    verbatim = [names[position] for position in find_columns(text, names, str(path))]
    cells = {name: column for name, column in zip(names, body.columns) if not only or name in (*picked, *verbatim)}
    keep_na, where = options.keep_na or earlier.keep_na, f"{path}, {'line' if separator else 'row'}"

    kinds, values, columns = {}, {}, []
    for name, column in cells.items():
        wanted = "text" if name in verbatim else earlier.kinds.get(name)
        kind, values[name] = _typed(column)
        if kind is None or wanted not in (None, kind):
            columns.append(Column(name, column, where=where, lines=body.lines, verbatim=name in verbatim))
            kind = wanted or columns[-1].kind(keep_na)
        kinds[name] = kind
    notes = [*body.notes, *_check_formulas(columns, earlier)]
    numeric = [column for column in columns if kinds[column.name] == "number"]
    marks = _marks(numeric, options, earlier, separator, notes)
    day_first = options.day_first
    if day_first is None:
        day_first = day_comes_first((column for column in columns if kinds[column.name] == "date"), earlier.day_first)

    gaps: Counter[str] = Counter()
    for column in columns:
        values[column.name] = _values(column, kinds[column.name], marks.get(column.name), day_first, keep_na)
        gaps.update(column.missing_spellings(values[column.name]))
    if gaps:
        hint = "; --keep-na keeps such words as labels" if "text" in kinds.values() and not keep_na else ""
        notes.append(f"Counted {listed(list(gaps))} as missing, in {gaps.total():,} cells{hint}.")
    earlier_units = dict.fromkeys(earlier.kinds, "") | earlier.units
    words = (word for column in columns if kinds[column.name] == "text" for word in column.known)
    how = TableFormat(
        kinds={name: kind for name, kind in kinds.items() if kind != "empty"},
        header=body.header,
        decimal=options.decimal or (next(iter(marks.values())) if len(set(marks.values())) == 1 else earlier.decimal),
        day_first=day_first,
        keep_na=keep_na,
        units={column.name: unit for column in numeric if (unit := column.unit(earlier_units.get(column.name)))},
        marks=marks,
        separator=separator,
        total_is_label=any(map(says_total, words)),
    )
    return Table(pd.DataFrame(values), how, tuple(notes), path, cells)


def _body(
    path: Path, expected: list[str], options: TableOptions, earlier: TableFormat, keep_empty: bool
) -> tuple[Body, str | None]:
    """The file's columns, and its separator if it is text."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of spreadsheet that hkm does not read. Save it as xlsx or CSV.")
    try:
        path.open("rb").close()
    except FileNotFoundError:
        raise InputError(f"The file {path} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if suffix in _PARQUET:
        frame = parquet_frame(path, pandas_types=not earlier.legacy)
        if frame.empty:
            raise InputError(f"{path} has no rows.")
        names = distinct_names([tidy(name) for name in frame.columns])
        return Body(names, [cells for _, cells in frame.items()], range(1, len(frame) + 1)), None
    grid = sheet_rows(path, options.sheet) if suffix in _WORKBOOKS else text_rows(path, options.encoding)
    header = (earlier.header or None) if options.header is None else options.header
    body = find_body(grid, path, expected, header, total_is_label=earlier.total_is_label, keep_empty=keep_empty)
    if suffix in _WORKBOOKS:
        value = np.frompyfunc(lambda cell: cell.value if isinstance(cell, TypedCell) else cell, 1, 1)
        body = replace(body, columns=[value(column) for column in body.columns])
    return body, grid.separator


def _typed(cells: np.ndarray | pd.Series) -> tuple[str | None, Any]:
    """The kind and the values of a column that has a type as a whole, as in Parquet."""
    if isinstance(cells, np.ndarray):
        return None, None
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "text", cells
    if cells.dtype.kind == "M":
        return "date", cells.to_numpy("datetime64[us]")
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return "number", cells if cells.dtype.kind != "f" and np.any(np.abs(values) >= EXACT_INTEGERS) else values
    return ("vector", cells) if vectors(cells) is not None else (None, None)


def _values(column: Column, kind: str, mark: str | None, day_first: bool | None, keep_na: bool) -> np.ndarray:
    if kind == "text":
        return column.text(keep_na)
    if kind == "date":
        values = column.dates(day_first)
    else:
        values = column.durations() if kind == "duration" else column.numbers(mark)
    if len(unread := column.unread(values)):
        raise InputError(
            f"{column.locate(column.cell(unread[0]))}, where a {kind} is expected. Correct the cell or "
            f"empty it; or, if the column holds labels, fit with --text {column.name!r}."
        )
    return values


def _check_formulas(columns: list[Column], earlier: TableFormat) -> list[str]:
    """Refuse formulas that were never calculated where a model needs their values, and report the others."""
    remedy = "Open the workbook in a spreadsheet program and save it."
    columns = [column for column in columns if UNCOMPUTED in column.spellings]
    for column in columns:
        if column.name in earlier.kinds:
            raise InputError(f"{column.locate(UNCOMPUTED)}: a formula with no stored value. {remedy}")
    names = listed([column.name for column in columns])
    return [f"The formulas in {names} have no stored values, so they count as missing. {remedy}"] if columns else []


def _marks(
    columns: list[Column], options: TableOptions, earlier: TableFormat, separator: str | None, notes: list[str]
) -> dict[str, str]:
    """The decimal mark of each column that needs one. The earlier file's hold unless this one is saved another way."""
    marked = [column for column in columns if column.decimal_marks]
    if options.decimal is not None:
        return dict.fromkeys((column.name for column in marked), check_choice("--decimal", options.decimal, ".,"))
    shown, marks = shown_marks(marked), {}
    settled = {column.name: earlier.marks.get(column.name, earlier.decimal) for column in marked}
    saved_alike = all(settled[column.name] in (None, *column.decimal_marks) for column in marked)
    same_separator = separator == earlier.separator and not earlier.legacy
    for column in marked:
        mark, is_open = settled[column.name], len(column.decimal_marks) == 2
        # 1.250 stays a plain number in a file that shows no other sign of the earlier decimal comma.
        applies = not is_plain(column) or same_separator or separator == ";" or shown == {mark}
        if is_open and earlier.legacy and len(shown) == 1:
            mark = next(iter(shown))
        elif not (is_open and mark and saved_alike and applies):
            mark = decimal_mark(column, shown, separator)
            if is_open and shown and mark not in shown:
                notes.append(f"Read the points in {column.name!r} as decimal, though other columns have a comma.")
        marks[column.name] = mark or "."
    return marks
