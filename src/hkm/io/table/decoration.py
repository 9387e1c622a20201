"""The rows that cannot be data: comments, units, a repeated header, totals and footnotes."""

import re
from itertools import zip_longest

import numpy as np

from hkm.data.cells import is_date, is_missing, is_number, numbers, unit
from hkm.data.names import name_key
from hkm.io.table.header import TOP_ROWS, mostly_numbers

_FOOT_ROWS = 10  # footnotes are sought among these
_ROUNDING = 0.005  # by which a total may differ from the sum of the cells as they are shown
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?")


def is_comment(row: list[str], width: int) -> bool:
    """At the start of a row that fits the table, #1 or #ff0000 is a cell."""
    return row[0].startswith("#") and (row[0].startswith("# ") or len(row) != width or not any(row[1:]))


def stray_rows(rows: list[list[str]], titles: list[str]) -> set[int]:
    """The comments among the data, the header again where files were joined, and units under the header."""
    worded = len(titles) > 1 and not any(map(is_number, titles))
    strays = {
        place
        for place, row in enumerate(rows)
        if (worded and row == titles) or (row[0].startswith("# ") and len(row) < len(titles))
    }
    below = zip_longest(*rows[1:TOP_ROWS], fillvalue="")
    first = [cell.strip() for cell, column in zip(rows[0], below) if mostly_numbers(column)]
    words = [cell for cell in first if not is_missing(cell)]
    alone = len(words) == sum(not is_missing(cell.strip()) for cell in rows[0]) < len(titles)
    if (len(words) > 1 or (words and alone)) and not any(unit(cell) or re.match(r"\W*\d", cell) for cell in words):
        strays.add(0)
    return strays


def before_footnotes(rows: list[list[str]], lines: list[int], start: int, *, by_length: bool) -> int:
    """The end of the data: before footnotes, which stand apart or have no separator."""
    stop, width = len(rows), sum(map(bool, rows[max(start - 1, 0)]))
    for place in range(stop - 1, max(start + 1, stop - _FOOT_ROWS - 1), -1):
        cells = [cell.strip() for cell in rows[place] if cell.strip()]
        sentence = re.search(r"[^\W\d][: ]", cells[0]) and not is_date(cells[0])
        like_data = len(cells) > max(1, width // 2) or any(map(is_number, cells[1:]))
        if not sentence or width < 2 or (like_data and ":" not in cells[0]):
            break
        double_spaced = lines[place - 1] > lines[place - 2] + 1
        if lines[place] > lines[place - 1] + 1 and not double_spaced:
            stop = place
    if by_length and len(rows[start - 1]) > 1:
        while stop > start + 1 and len(rows[stop - 1]) == 1 and not is_number(rows[stop - 1][0]):
            stop -= 1
    return stop


def says_total(cell: str) -> bool:
    return _TOTAL.fullmatch(name_key(cell)) is not None


def ends_with_totals(rows: list[list[str]]) -> bool | None:
    """Whether a last row that alone says "Total" is one: the word stands among numbers, or a column adds up.

    None if there is no such row.
    """
    if len(rows) < 3:
        return None
    (place, word), *others = ((place, cell.strip()) for place, cell in enumerate(rows[-1]) if cell.strip())

    def above(place: int) -> list[str]:
        return [row[place].strip() for row in rows[:-1] if place < len(row)]

    if not says_total(word) or word in above(place):
        return None
    if all(is_number(cell) or is_date(cell) or is_missing(cell) for cell in above(place)):
        return True
    sums = [(place, cell) for place, cell in others if not is_missing(cell)]
    return not sums or any(_adds_up(above(place), cell) for place, cell in sums)


def _adds_up(cells: list[str], total: str) -> bool:
    readings = (numbers([*cells, total], mark) for mark in ".,")
    return any(np.isclose(np.nansum(values[:-1]), values[-1], rtol=_ROUNDING) and values[-1] for values in readings)
