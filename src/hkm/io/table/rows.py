"""The cells of a text file or a workbook, as rows of text. Libraries decode, sniff and split."""

import csv
import io
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from glob import escape
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from hkm.data.names import listed, match_names
from hkm.runtime.errors import InputError, suggest

MAX_CELLS = 100_000_000
_SNIFFED_LINES = 300


@dataclass(frozen=True)
class Grid:
    """The `rows` that hold anything, the number of each one's line in the file, and the file's separator."""

    rows: list[list[str]]
    lines: list[int]
    separator: str | None = None
    notes: tuple[str, ...] = ()


def text_rows(path: Path, encoding: str) -> Grid:
    """Split a CSV file, whatever its separator."""
    text = decoded(path, encoding)
    declared = re.match(r'"?sep=(.)"?\n', text)
    separator = declared[1] if declared else _separator(text)
    if '"' in text:  # a comment is free text, and spaces may stray in after a closing quotation mark
        text = re.sub(r"\A(# .*\n|#?\n)+", lambda comments: comments[0].replace('"', ""), text)
        text = re.sub(rf'(?<!{re.escape(separator)})" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)

    def numbered() -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            long = f", or a cell has over {csv.field_size_limit():,} characters" if "limit" in str(error) else ""
            raise InputError(f"{path}, line {line}: the quotation marks do not pair up{long}.") from None

    return Grid(*_filled(islice(numbered(), bool(declared), None), path), separator)


def sheet_rows(path: Path, sheet: str | None) -> Grid:
    """Read the named sheet of a workbook, or else its longest visible one."""
    import openpyxl

    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                pages = [page for page in book.worksheets if sheet is not None or page.sheet_state == "visible"]
                titles = [page.title for page in pages]
                if sheet is not None:
                    if (position := match_names([sheet], titles)[0]) is None:
                        hint = suggest(sheet, titles) or f" Its sheets are {listed(titles)}."
                        raise InputError(f"{path} has no sheet {sheet!r}.{hint}")
                    pages = [pages[position]]
                found = {page.title: _filled(_sheet_cells(page), path) for page in pages}
    except (InputError, MemoryError):
        raise
    except Exception:  # damaged bytes make zipfile and openpyxl raise errors of every kind
        raise InputError(f"{path} is not an xlsx workbook, or it is damaged or has a password.") from None
    title = max(found, key=lambda title: len(found[title][0]), default="")
    others = [other for other in found if other != title and found[other][0]]
    notes = (f"Read the sheet {title!r}, not {listed(others)}; --sheet picks another.",) if others else ()
    return Grid(*found.get(title, ([], [])), notes=notes)


def parquet_frame(path: Path) -> pd.DataFrame:
    """A Parquet file's columns: numbers as they are, all else as text, to be typed as in any other file."""
    try:
        with _database() as database:
            table = database.read_parquet(escape(str(path.resolve())))
            check_size(len(table) * len(table.columns), path)
            picks = [
                f"#{place}" if re.match(r"DOUBLE|FLOAT|U?(TINY|SMALL)?INT(EGER)?$", str(kind))
                else f"coalesce(#{place}::VARCHAR, '')"
                for place, kind in enumerate(table.types, 1)
            ]  # fmt: skip
            frame = table.project(", ".join(picks)).df().set_axis(table.columns, axis=1)
    except (duckdb.Error, RuntimeError, UnicodeError):
        raise InputError(f"{path} is not a Parquet file, or it is damaged or cut short.") from None
    return frame.drop(columns="__index_level_0__", errors="ignore")


def check_size(cells: int, path: Path) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Load it yourself and pass the array to hkm.")


def decoded(path: Path, encoding: str) -> str:
    """The file's text, without a byte-order mark."""
    check_size(path.stat().st_size // 20, path)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding. Try cp1252, latin-1 or utf-16.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text[:4]:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16, "
            "or save it as UTF-8."
        )
    return text


def _separator(text: str) -> str:
    """DuckDB's choice. It knows no decimal commas, so those are hidden where every line has another separator."""
    filled = (line for line in io.StringIO(text) if line.strip() and not line.startswith("#"))
    lines = list(islice(filled, _SNIFFED_LINES))
    split = [line for line in lines if re.search("[,;\t|]", line.strip())]
    if len(split) <= len(lines) / 2:
        spaced = all(re.fullmatch(r"[-+.\deE]+( +[-+.\deE]+)+", line.strip()) for line in lines[1:] or lines)
        return " " if spaced else ","
    sample = "".join(split)
    if all(re.search("[;\t|]", line) for line in split if re.search(r"\d,\d", line)):
        sample = re.sub(r"(?<=\d),(?=\d)", ".", sample)
    if len(present := set(sample) & set(",;\t|")) == 1:
        return present.pop()
    with tempfile.TemporaryDirectory() as folder, _database() as database:
        Path(folder, "sample").write_text(sample, "utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, null_padding = true, ignore_errors = true)"
        try:
            return str(database.execute(query, [escape(str(Path(folder, "sample")))]).fetchall()[0][0])
        except duckdb.Error:
            return ","


def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def _sheet_cells(page: Any) -> Iterator[tuple[int, list[str]]]:
    page.reset_dimensions()  # some programs record a wrong size
    for line, row in enumerate(page.iter_rows(), 1):
        yield line, [_shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    """A cell as text, with the leading zeros that its format displays."""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _filled(numbered: Iterator[tuple[int, list[str]]], path: Path) -> tuple[list[list[str]], list[int]]:
    rows, lines, width = [], [], 0
    for line, row in numbered:
        if any(map(str.strip, row)):
            rows.append(row)
            lines.append(line)
            width = max(width, len(row))
            check_size(width * len(rows), path)
    return rows, lines
