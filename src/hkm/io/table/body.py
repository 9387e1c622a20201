"""A table's named columns, cut out of a file's rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.names import tidy
from hkm.io.table.decoration import before_footnotes, ends_with_totals, is_comment, stray_rows
from hkm.io.table.header import TOP_ROWS, find_start
from hkm.io.table.rows import Grid, check_size
from hkm.runtime.errors import InputError


@dataclass(frozen=True)
class Body:
    """Named `columns` of cells, and the line in the file of each row."""

    names: list[str]
    columns: list[np.ndarray | pd.Series]
    lines: Sequence[int]
    header: bool = True
    notes: tuple[str, ...] = ()


def find_body(
    grid: Grid,
    path: Path,
    expected: Sequence[str],
    header: bool | None,
    *,
    total_is_label: bool = False,
    keep_empty: bool = False,
) -> Body:
    """Cut the table out of `grid`. Its header is the row that names the `expected` columns, if one does.

    `total_is_label` says that "Total" is known as a label. With `keep_empty`, a row of empty cells is data.
    """
    rows, lines, notes = grid.rows, grid.lines, list(grid.notes)
    if not rows:
        raise InputError(f"{path} is empty.")
    width = max(len(rows[len(rows) // 2]), len(rows[-1]))  # one may be a comment, or the other a footnote
    comments = next((count for count, row in enumerate(rows) if not is_comment(row, width)), 0)
    first = max(comments - 1, 0)  # NumPy writes its header as a comment
    top = [[tidy(cell) for cell in row] for row in rows[first : first + TOP_ROWS]]
    start, header = find_start(top, [is_comment(row, width) for row in top], expected, header)
    start += first
    stop = before_footnotes(rows, lines, start + header, by_length=header and grid.separator is not None)
    totals = None if total_is_label else ends_with_totals(rows[start + header : stop])
    if totals:
        stop -= 1
    elif totals is not None:
        notes.append(f"Took line {lines[stop - 1]} as data and not as totals, since none of its numbers is a sum.")
    gaps = _rows_of_gaps(grid, start, stop, header) if keep_empty else []
    check_size(len(gaps) * width, path)
    if start + header >= stop and not gaps:
        raise InputError(f"{path} has a header but no rows.")
    if start > comments:
        notes.append(f"Skipped {lines[start] - 1} lines above the table.")
    if stop < len(rows):
        notes.append(f"Skipped the totals or notes from line {lines[stop]} on: {' '.join(rows[stop]).strip()!r:.60}.")
    if not header:
        notes.append("There is no header, so the columns are named 1, 2, ...; --header takes the first row as one.")

    titles = [tidy(cell) for cell in rows[start]] if header else []
    if header and start < comments:
        titles[0] = re.sub(r"^# +(?=.)", "", titles[0])
    title_row, rows, lines = rows[start], rows[start + header : stop], lines[start + header : stop]
    if header and rows and (strays := stray_rows(rows, title_row)):
        first = min(strays)
        notes.append(
            f"Skipped {len(strays):,} of the table's lines as units, comments or repeats of the header, "
            f"first line {lines[first]}: {' '.join(rows[first]).strip()!r:.60}."
        )
        rows = [row for place, row in enumerate(rows) if place not in strays]
        lines = [line for place, line in enumerate(lines) if place not in strays]
        if not rows:
            raise InputError(f"{path} has a header but no rows.")
    if header and grid.separator is not None:
        notes += _check_lengths(rows, lines, titles, path)
    if gaps:
        notes.append(f"Took {len(gaps):,} empty rows as rows of missing values, first line {gaps[0]}.")
        by_line = dict(zip(lines, rows))
        lines = sorted([*lines, *gaps])
        rows = [by_line.get(line, []) for line in lines]
    names, columns = _columns(rows, titles)
    return Body(names, columns, lines, header, tuple(notes))


def _columns(rows: list[list[str]], titles: list[str]) -> tuple[list[str], list[np.ndarray | pd.Series]]:
    """The names and the cells of the columns, without empty margins. With no `titles` they are numbered."""
    padded = zip_longest(*rows, [""] * len(titles), fillvalue="")  # the extra row keeps titled columns that are empty
    cells = [np.array(column[:-1], object) for column in padded]
    used = [any(map(str.strip, column)) for column in cells]
    if not titles:  # an empty column between others keeps its number
        cells = cells[used.index(True) : len(used) - used[::-1].index(True)]
        return [str(place + 1) for place in range(len(cells))], list(cells)
    named = [(title, column) for title, column, has in zip_longest(titles, cells, used) if title or has]
    names = [title or f"unnamed {place}" for place, (title, _) in enumerate(named, 1)]
    return distinct_names(names), [column for _, column in named]


def _rows_of_gaps(grid: Grid, start: int, stop: int, header: bool) -> list[int]:
    """The lines from row `start` to row `stop` that could be data with every value missing.

    In a text file such a row has its separators. On a sheet, or with a single column, it is a blank line.
    """
    first = grid.lines[start] if header or start else 0
    last = grid.lines[stop - 1]
    gaps = {line for line in grid.empty if first < line and (line < last or stop == len(grid.rows))}
    if grid.separator is None or all(len(row) == 1 for row in grid.rows[start:stop]):
        for row, line, following in zip(grid.rows[start:stop], grid.lines[start:stop], grid.lines[start + 1 : stop]):
            gaps.update(range(line + 1 + (row[0].count("\n") if grid.separator else 0), following))
    return sorted(gaps)


def _check_lengths(rows: list[list[str]], lines: list[int], titles: list[str], path: Path) -> list[str]:
    """Refuse a row with cells beyond the header, since the others may have shifted; report short rows."""
    for row, line in zip(rows, lines):
        if len(row) > len(titles) and any(map(str.strip, row[len(titles) :])):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} cells, but the header names {len(titles)}. "
                "Name every column, and put quotation marks around cells that hold the separator."
            )
    width = max(place for place, title in enumerate(titles, 1) if title)
    short = [line for row, line in zip(rows, lines) if len(row) < width]
    return [f"{len(short):,} rows end early, first on line {short[0]}; the rest counts as missing."] if short else []


def distinct_names(names: list[str]) -> list[str]:
    """Number the repeats of a name: x, x.1, x.2."""
    repeats: dict[str, int] = {}
    distinct = []
    for name in names:
        chosen = name
        while chosen in repeats:
            repeats[name] += 1
            chosen = f"{name}.{repeats[name]}"
        repeats[chosen] = 0
        distinct.append(chosen)
    return distinct
