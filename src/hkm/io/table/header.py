"""Which of a file's rows starts the table, below any titles and comments, and whether it is a header."""

import re
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from hkm.data.cells import is_missing, is_number
from hkm.data.names import name_key

TOP_ROWS = 200  # the header is sought among these
_MOSTLY = 0.8  # a header or a row of units may stand among the cells that are counted


def find_start(
    top: list[list[str]], comment: list[bool], expected: Sequence[str], header: bool | None
) -> tuple[int, bool]:
    """The table's first row among the `top` ones, and whether it is a header. The lower half shows what is usual."""
    filled = [sum(map(bool, row)) for row in top]
    keys = {name_key(name) for name in expected if not is_number(name)}
    named = [len(keys & {cell.casefold() for cell in row}) for row in top]
    below = list(zip_longest(*top[len(top) // 2 :], fillvalue=""))
    numeric = [place for place, column in enumerate(below) if mostly_numbers(column)]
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
        could_be_title = usual < 3  # so narrow a row may be a title, and the header is then the last of its like
        return max(titled, key=lambda place: (filled[place], place in wordy, place if could_be_title else 0)), True
    if above or header:
        data = next((place for place in wide if place >= data), data)
    return data, bool(header) or not like_data(data) or _numbered_header(top[data:])


def mostly_numbers(cells: Sequence[str]) -> bool:
    known = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_number, known)) > _MOSTLY * len(known)


def _numbered_header(rows: list[list[str]]) -> bool:
    """Whether a first row with numbers holds names: 0, 1, 2 as pandas writes, or years or wavelengths beside a word."""
    first = [cell for cell in rows[0] if cell]
    if len(first) > 2 and first == [str(place) for place in range(len(first))]:
        return True
    values = [float(cell) for cell in first if re.fullmatch(r"\d+(\.\d+)?", cell)]
    words = {cell for cell in first if not is_number(cell) and not is_missing(cell)}
    steps = np.diff(values)
    even = len(values) > 2 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.5)
    return bool(even and words and not any(words.intersection(row) for row in rows[1:]))
