"""Tables as people save them, read into a frame of numbers, dates and text."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.names import find_columns, listed, match_names, tidy
from hkm.io.table import cells as table_cells
from hkm.io.table.columns import Column
from hkm.io.table.header import Body, find_body
from hkm.io.table.rows import parquet_frame, sheet_rows, text_rows
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice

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
    """How a file was read. `kinds` maps each column that held anything to "number", "date" or "text".

    `units` has those that were written after a column's numbers.
    """

    kinds: dict[str, str]
    header: bool = True
    decimal: str | None = None
    day_first: bool | None = None
    keep_na: bool = False
    units: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """A file's rows, how they were read, and sentences for the user about what was skipped or assumed."""

    frame: pd.DataFrame
    format: TableFormat
    notes: tuple[str, ...]
    path: Path

    def column(self, name: str) -> str:
        """The frame's spelling of `name`."""
        names = list(self.frame.columns)
        return names[find_columns([name], names, str(self.path))[0]]


def read_table(
    path: str | os.PathLike[str],
    *,
    like: TableFormat | None = None,
    needed: Sequence[str] = (),
    only: bool = False,
    text: Sequence[str] = (),
    options: TableOptions | None = None,
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file. The `needed` and `text` columns must be there; `text` stays text.

    With `only`, other columns are not read. Columns that the earlier file `like` had keep its spelling and types.
    Its decimal mark and order of day and month hold wherever this file leaves them open.
    """
    path, options = Path(path), options or TableOptions()
    earlier = like or TableFormat({}, header=False)
    body, separator = _body(path, [*needed, *text, *earlier.kinds], options, earlier.header)
    names = list(body.names)
    for name, position in zip(earlier.kinds, match_names(list(earlier.kinds), names)):
        if position is not None:
            names[position] = name
    picked = [names[position] for position in find_columns(needed, names, str(path))]
    verbatim = [names[position] for position in find_columns(text, names, str(path))]
    kinds = earlier.kinds | dict.fromkeys(verbatim, "text")
    keep_na = options.keep_na or earlier.keep_na

    where = f"{path}, {'line' if separator else 'row'}"
    values = {name: cells for name, cells in zip(names, body.columns) if not only or name in (*picked, *verbatim)}
    columns = [
        Column(name, cells if cells.dtype == object else _spelled(cells), body.lines, where, verbatim=name in verbatim)
        for name, cells in values.items()
        if cells.dtype == object or kinds.get(name, "number") != "number"
    ]
    kinds = dict.fromkeys(values, "number") | {col.name: kinds.get(col.name) or col.kind(keep_na) for col in columns}
    decimal = _decimal([col for col in columns if kinds[col.name] == "number"], options, earlier, separator)
    day_first = _day_first([col for col in columns if kinds[col.name] == "date"], options, earlier)
    gaps: Counter[str] = Counter()
    units = {}
    for column in columns:
        if kinds[column.name] == "text":
            values[column.name] = column.text(keep_na)
        elif kinds[column.name] == "date":
            values[column.name] = column.dates(bool(day_first))
        else:
            own = column.decimal_marks if options.decimal is None else set()
            values[column.name] = column.numbers(own.pop() if len(own) == 1 else decimal or ".")
            if unit := column.unit(earlier.units.get(column.name, "" if column.name in earlier.kinds else None)):
                units[column.name] = unit
        gaps.update(column.missing_spellings(values[column.name]).to_dict())

    notes = list(body.notes)
    if gaps:
        hint = "; --keep-na keeps such words as labels" if "text" in kinds.values() and not keep_na else ""
        notes.append(f"Counted {listed(list(gaps))} as missing, in {gaps.total():,} cells{hint}.")
    kinds = {name: kind for name, kind in kinds.items() if kind != "empty"}
    how = TableFormat(kinds, body.header, decimal, day_first, keep_na, units)
    return Table(pd.DataFrame(values), how, tuple(notes), path)


def _body(path: Path, expected: list[str], options: TableOptions, had_header: bool) -> tuple[Body, str | None]:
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
        frame = parquet_frame(path)
        if frame.empty:
            raise InputError(f"{path} has no rows.")
        columns = [
            cells.to_numpy(np.float64, na_value=np.nan) if cells.dtype.kind in "iuf" else cells.to_numpy(object)
            for _, cells in frame.items()
        ]
        return Body([tidy(name) for name in frame.columns], columns, range(1, len(frame) + 1)), None
    grid = sheet_rows(path, options.sheet) if suffix in _WORKBOOKS else text_rows(path, options.encoding)
    header = (had_header or None) if options.header is None else options.header
    return find_body(grid, path, expected, header), grid.separator


def _spelled(numbers: np.ndarray) -> np.ndarray:
    return np.array(["" if np.isnan(x) else repr(x).removesuffix(".0") for x in numbers.tolist()], object)


def _decimal(columns: list[Column], options: TableOptions, earlier: TableFormat, separator: str | None) -> str | None:
    """The decimal mark for cells such as 1,234 that could have either: the one that the other columns use."""
    if options.decimal is not None:
        return check_choice("--decimal", options.decimal, ".,")
    shown = {mark for column in columns if len(marks := column.decimal_marks) == 1 for mark in marks}
    if len(shown) == 1:
        return shown.pop()
    for column in columns:
        if len(column.decimal_marks) == 2:
            cell = next(cell for cell in column.known if re.search("[.,]", cell))
            if earlier.decimal is not None and "," in cell:
                break
            if not shown and (separator in (",", None) or (separator != ";" and "," not in cell)):
                return "."
            if earlier.decimal is None:
                raise InputError(
                    f"{column.locate(cell)}, whose mark could be a decimal one or could group thousands. "
                    "Say which with --decimal . or --decimal ,"
                )
    return earlier.decimal


def _day_first(columns: list[Column], options: TableOptions, earlier: TableFormat) -> bool | None:
    """Whether the day comes before the month in dates that end with the year."""
    if options.day_first is not None:
        return options.day_first
    cells = [cell for column in columns for cell in column.known]
    if len(orders := table_cells.day_orders(cells)) == 1:
        return orders.pop()
    if orders and earlier.day_first is None:
        column, cell = next((col, cell) for col in columns for cell in col.known if table_cells.day_orders([cell]))
        raise InputError(
            f"{column.locate(cell)}, and no date shows whether the day or the month comes first. "
            "Say which with --day-first or --month-first."
        )
    return earlier.day_first
