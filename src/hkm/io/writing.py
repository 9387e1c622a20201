"""Results written as they come: arrays, and CSV in which spreadsheets find no formula."""

import csv
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, TextIO

import numpy as np

from hkm.runtime.atomic import STANDARD_OUTPUT, naming, replacing
from hkm.runtime.errors import printable

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(path: str | os.PathLike[str] | None, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 to `path`, whole or not at all, or to standard output if it is None."""
    if path is None:
        with naming(STANDARD_OUTPUT):
            _write(sys.stdout, header, rows)
        return
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        _write(file, header, rows)


def write_rows(
    path: str | os.PathLike[str], shape: tuple[int, int], batches: Iterable[np.ndarray], beside: dict[str, Any] | None
) -> None:
    """Write float32 rows as they come: to a .npy or, with arrays to go `beside` them, as X of an .npz."""
    with replacing(path) as draft, ExitStack() as stack:
        file: Any = stack.enter_context(draft.open("wb"))
        if beside is not None:
            archive = stack.enter_context(zipfile.ZipFile(file, "w"))
            for name, array in beside.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
            file = stack.enter_context(archive.open("X.npy", "w", force_zip64=True))
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for batch in batches:
            file.write(np.asarray(batch, "<f4").tobytes())


def _write(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    safe = _for_terminal if file.isatty() else _inert
    writer.writerow(map(safe, header))
    writer.writerows(map(safe, row) for row in rows)


def _for_terminal(cell: object) -> object:
    """A file or a pipe gets the text as it is, but a terminal would obey its control characters."""
    return _inert(printable(cell)) if isinstance(cell, str) else cell


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would compute. A signed number is harmless."""
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)  # csv quotes only the line ending that it writes
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
