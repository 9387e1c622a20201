"""CSV output that programs read plainly and in which spreadsheets find no formula."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from hkm.runtime.atomic import replacing

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(path: str | os.PathLike[str] | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 to `path`, whole or not at all, or to standard output if it is None."""
    if path is None:
        _write(sys.stdout, header, rows)
        return
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        _write(file, header, rows)


def _write(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would compute. A signed number is harmless."""
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)  # csv quotes only the line ending that it writes
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
