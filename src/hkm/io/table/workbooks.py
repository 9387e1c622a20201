"""The cells of an xlsx workbook, with their types."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hkm.data.names import listed, match_names
from hkm.io.table.rows import Grid, filled_rows
from hkm.runtime.errors import InputError, suggest

UNCOMPUTED = "#FORMULA!"  # stands for a formula without a stored value, and is a gap as "#DIV/0!" is


class TypedCell(str):
    """A number, date or duration. Its text serves only to find the table on the sheet; its `value` is what is read."""

    __slots__ = ("value",)
    value: object


def sheet_rows(path: Path, sheet: str | None) -> Grid:
    """Read the named sheet of a workbook, or else its longest visible one."""
    with _opened(path, values=True) as book:
        pages = [page for page in book.worksheets if sheet is not None or page.sheet_state == "visible"]
        titles = [page.title for page in pages]
        if sheet is not None:
            if (position := match_names([sheet], titles)[0]) is None:
                hint = suggest(sheet, titles) or f" Its sheets are {listed(titles)}."
                raise InputError(f"{path} has no sheet {sheet!r}.{hint}")
            pages = [pages[position]]
        found = {page.title: filled_rows(_cells(page, path), path) for page in pages}
    title = max(found, key=lambda title: len(found[title].rows), default="")
    others = [other for other in found if other != title and found[other].rows]
    notes = (f"Read the sheet {title!r}, not {listed(others)}; --sheet picks another.",) if others else ()
    grid = found.get(title, Grid([], []))
    return Grid(grid.rows, grid.lines, notes=notes)


@contextmanager
def _opened(path: Path, *, values: bool) -> Iterator[Any]:
    """The workbook with the stored values of its formulas, or with the formulas themselves."""
    import openpyxl

    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=values)) as book:
                for page in book.worksheets:
                    page.reset_dimensions()  # some programs record a wrong size
                yield book
    except (InputError, MemoryError):
        raise
    except Exception:  # damaged bytes make zipfile and openpyxl raise errors of every kind
        raise InputError(f"{path} is not an xlsx workbook, or it is damaged or has a password.") from None


def _cells(page: Any, path: Path) -> Iterator[tuple[int, list[str]]]:
    formulas: set[tuple[int, int]] | None = None  # finding them takes a second pass, which most sheets do not need
    for line, row in enumerate(page.iter_rows(), 1):
        cells = [_cell(cell) for cell in row]
        for place, cell in enumerate(row):
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "row"):  # recorded, but with no value
                formulas = _formulas(path, page.title) if formulas is None else formulas
                cells[place] = UNCOMPUTED if (cell.row, cell.column) in formulas else ""
        yield line, cells


def _formulas(path: Path, title: str) -> set[tuple[int, int]]:
    with _opened(path, values=False) as book:
        return {(cell.row, cell.column) for row in book[title].iter_rows() for cell in row if cell.data_type == "f"}


def _cell(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):  # a code with leading zeros
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.year <= 1904 and not re.search("(?i)[dy]", cell.number_format):
        from openpyxl.utils.datetime import to_excel

        days = to_excel(value, cell.parent.parent.epoch)  # shown as a time of day, but 24 hours or more
        value = datetime.timedelta(milliseconds=round(days * 86_400_000))
    typed = TypedCell(value.total_seconds() if isinstance(value, datetime.timedelta) else value)
    typed.value = value
    return typed
