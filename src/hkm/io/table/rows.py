"""The cells of a text file, as rows. Libraries decode, sniff and split."""

from __future__ import annotations

import csv
import io
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from glob import escape
from itertools import islice
from pathlib import Path

import duckdb

from hkm.runtime.errors import InputError

MAX_CELLS = 100_000_000
_BYTES_PER_CELL = 20  # a float written in full, so that a file's size is refused before it is read
_SNIFFED_LINES = 300


@dataclass(frozen=True)
class Grid:
    """The `rows` that hold anything, the number of each one's line in the file, and the file's separator.

    `empty` are the lines of a text file that have cells, all of them empty.
    """

    rows: list[list[str]]
    lines: list[int]
    separator: str | None = None
    notes: tuple[str, ...] = ()
    empty: tuple[int, ...] = ()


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

    return replace(filled_rows(islice(numbered(), bool(declared), None), path), separator=separator)


def filled_rows(numbered: Iterator[tuple[int, list[str]]], path: Path) -> Grid:
    rows, lines, empty, width = [], [], [], 0
    for line, row in numbered:
        if any(map(str.strip, row)):
            rows.append(row)
            lines.append(line)
            width = max(width, len(row))
            check_size(width * len(rows), path)
        elif row and len(row) >= width:
            empty.append(line)
    return Grid(rows, lines, empty=tuple(empty))


def check_size(cells: int, path: Path) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Load it yourself and pass the array to hkm.")


def decoded(path: Path, encoding: str) -> str:
    """The file's text, without a byte-order mark."""
    check_size(path.stat().st_size // _BYTES_PER_CELL, path)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding. Try cp1252, latin-1 or utf-16.") from None
    except UnicodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text[:4]:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16, "
            "or save it as UTF-8."
        )
    return text


def _separator(text: str) -> str:
    """DuckDB's choice. It knows no decimal commas, so those are hidden where every line has another separator."""
    filled = (line for line in io.StringIO(text) if line.strip() and not line.startswith("#"))
    lines = list(islice(filled, _SNIFFED_LINES)) or list(islice(io.StringIO(text), _SNIFFED_LINES))
    split = [line for line in lines if re.search("[,;\t|]", line.strip())]
    if len(split) <= len(lines) / 2:
        spaced = all(re.fullmatch(r"[-+.\deE]+( +[-+.\deE]+)+", line.strip()) for line in lines[1:] or lines)
        return " " if spaced else ","
    sample = "".join(split)
    if all(re.search("[;\t|]", line) for line in split if re.search(r"\d,\d", line)):
        sample = re.sub(r"(?<=\d),(?=\d)", ".", sample)
    if len(present := set(sample) & set(",;\t|")) == 1:
        return present.pop()
    with tempfile.TemporaryDirectory() as folder, database() as connection:
        Path(folder, "sample").write_text(sample, "utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, null_padding = true, ignore_errors = true)"
        try:
            return str(connection.execute(query, [escape(str(Path(folder, "sample")))]).fetchall()[0][0])
        except duckdb.Error:
            return ","


def database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
