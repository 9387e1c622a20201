"""Where a table lies among a file's rows: below titles and comments, above totals and footnotes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.cells import is_date, is_missing, is_number, numbers, unit
from hkm.data.names import name_key, tidy
from hkm.io.table.rows import Grid, check_size
from hkm.runtime.errors import InputError

_TOP_ROWS = 200
_FOOT_ROWS = 10
_ROUNDING = 0.005  # by which a total may differ from the sum of the cells as they are shown
TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?")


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
    width = len(rows[len(rows) // 2])
    comments = next((count for count, row in enumerate(rows) if not _is_comment(row, width)), 0)
    first = max(comments - 1, 0)  # NumPy writes its header as a comment
    top = [[tidy(cell) for cell in row] for row in rows[first : first + _TOP_ROWS]]
    start, header = _start(top, [_is_comment(row, width) for row in top], expected, header)
    start += first
    stop = _before_footnotes(rows, lines, start + header, by_length=header and grid.separator is not None)
    if not total_is_label and _ends_with_totals(rows[start + header : stop]):
        stop -= 1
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
    titles[:1] = [re.sub(r"^# +(?=.)", "", title) for title in titles[:1] if start < comments] or titles[:1]
    title_row, rows, lines = rows[start], rows[start + header : stop], lines[start + header : stop]
    if header and rows and (strays := _strays(rows, title_row)):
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
    cells = [np.array(column, object) for column in zip_longest(*rows, [""] * len(titles), fillvalue="")]
    named = [
        (title, column[:-1])
        for title, column in zip_longest(titles, cells, fillvalue="")
        if title or any(map(str.strip, column))
    ]
    if not header:  # an empty column keeps its number unless it is a margin
        used = [any(map(str.strip, column)) for column in cells]
        named = [("", column[:-1]) for column in cells[used.index(True) : len(used) - used[::-1].index(True)]]
    blank = "unnamed {}" if header else "{}"
    names = distinct_names([title or blank.format(place) for place, (title, _) in enumerate(named, 1)])
    return Body(names, [np.asarray(column) for _, column in named], lines, header, tuple(notes))


def _is_comment(row: list[str], width: int) -> bool:
    """At the start of a row that fits the table, #1 or #ff0000 is a cell."""
    return row[0].startswith("#") and (row[0].startswith("# ") or len(row) != width or not any(row[1:]))


def _start(top: list[list[str]], comment: list[bool], expected: Sequence[str], header: bool | None) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    filled = [sum(map(bool, row)) for row in top]
    keys = {name_key(name) for name in expected if not is_number(name)}
    named = [len(keys & {cell.casefold() for cell in row}) for row in top]
    below = list(zip_longest(*top[len(top) // 2 :], fillvalue=""))
    numeric = [place for place, column in enumerate(below) if _mostly_numbers(column)]
    usual = sorted(filled[len(top) // 2 :])[len(top) // 4]
    wide = [place for place, count in enumerate(filled) if count > usual / 2] or [0]

    def like_data(place: int) -> bool:
        cells = [top[place][column] for column in numeric if column < len(top[place])]
        return any(map(is_number, cells)) and all(is_number(cell) or is_missing(cell) for cell in cells)

    data = next((place for place in range(len(top)) if like_data(place) and not comment[place]), None)
    if header is not False and any(named):
        return max(range(len(top)), key=lambda place: (named[place], place in wide)), True
    if data is None:
        return next((place for place in wide if not comment[place]), 0), header is not False
    if header is False:
        return data, False
    # The line "# x,y" is a header only if it fits the table; any other line above the numbers may be one.
    above = [place for place in range(data) if not comment[place] or filled[place] == usual > 1]
    if titled := [place for place in above if place in wide]:
        wordy = [place for place in titled if not any(map(is_number, top[place]))]
        return max(titled, key=lambda place: (filled[place], place in wordy, place if usual < 3 else 0)), True
    data = next((place for place in wide if place >= data), data) if above or header else data
    return data, bool(header) or not like_data(data) or _numbered_header(top[data:])


def _mostly_numbers(cells: Sequence[str]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_number, known)) > 0.8 * len(known)


def _numbered_header(rows: list[list[str]]) -> bool:
    """Whether a first row with numbers holds names: 0, 1, 2 as pandas writes, or years or wavelengths beside a word."""
    first = [cell for cell in rows[0] if cell]
    if len(first) > 2 and first == [str(place) for place in range(len(first))]:
        return True
    numbers = [float(cell) for cell in first if re.fullmatch(r"\d+(\.\d+)?", cell)]
    words = {cell for cell in first if not is_number(cell) and not is_missing(cell)}
    steps = np.diff(numbers)
    even = len(numbers) > 2 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.5)
    return bool(even and words and not any(words.intersection(row) for row in rows[1:]))


def _strays(rows: list[list[str]], titles: list[str]) -> set[int]:
    """The rows that are no data: comments, the header again where files were joined, and units under the header."""
    worded = len(titles) > 1 and not any(map(is_number, titles))
    strays = {
        place
        for place, row in enumerate(rows)
        if (worded and row == titles) or (row[0].startswith("# ") and len(row) < len(titles))
    }
    below = zip_longest(*rows[1:_TOP_ROWS], fillvalue="")
    first = [cell.strip() for cell, column in zip(rows[0], below) if _mostly_numbers(column)]
    words = [cell for cell in first if not is_missing(cell)]
    alone = len(words) == sum(not is_missing(cell.strip()) for cell in rows[0]) < len(titles)
    if (len(words) > 1 or (words and alone)) and not any(unit(cell) or re.match(r"\W*\d", cell) for cell in words):
        strays.add(0)
    return strays


def _before_footnotes(rows: list[list[str]], lines: list[int], start: int, *, by_length: bool) -> int:
    """The end of the data: before footnotes, which stand apart or have no separator."""
    stop, width = len(rows), sum(map(bool, rows[max(start - 1, 0)]))
    for place in range(stop - 1, max(start + 1, stop - _FOOT_ROWS - 1), -1):
        cells = [cell.strip() for cell in rows[place] if cell.strip()]
        sentence = re.search(r"[^\W\d][: ]", cells[0]) and not is_date(cells[0])
        like_data = len(cells) > max(1, width // 2) or any(map(is_number, cells[1:]))
        if not sentence or width < 2 or (like_data and ":" not in cells[0]):
            break
        if lines[place] > lines[place - 1] + 1 and lines[place - 1] == lines[place - 2] + 1:
            stop = place
    if by_length and len(rows[start - 1]) > 1:
        while stop > start + 1 and len(rows[stop - 1]) == 1 and not is_number(rows[stop - 1][0]):
            stop -= 1
    return stop


def _ends_with_totals(rows: list[list[str]]) -> bool:
    """Whether the last row says "Total", and cannot be data: the word stands among numbers, or a column adds up."""
    if len(rows) < 3:
        return False
    (place, word), *others = ((place, cell.strip()) for place, cell in enumerate(rows[-1]) if cell.strip())

    def above(place: int) -> list[str]:
        return [row[place].strip() for row in rows[:-1] if place < len(row)]

    if not TOTAL.fullmatch(name_key(word)) or word in above(place):
        return False
    if all(is_number(cell) or is_date(cell) or is_missing(cell) for cell in above(place)):
        return True
    sums = [(place, cell) for place, cell in others if not is_missing(cell)]
    return not sums or any(_adds_up(above(place), cell) for place, cell in sums)


def _adds_up(cells: list[str], total: str) -> bool:
    readings = (numbers([*cells, total], mark) for mark in ".,")
    return any(np.isclose(np.nansum(values[:-1]), values[-1], rtol=_ROUNDING) and values[-1] for values in readings)


def _rows_of_gaps(grid: Grid, start: int, stop: int, header: bool) -> list[int]:
    """The lines from row `start` to row `stop` that could be data with every value missing.

    In a text file such a row has its separators. On a sheet, or with a single column, it is a blank line.
    """
    first, last = grid.lines[start] if header or start else 0, grid.lines[stop - 1]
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
