"""A table that lists files: a column of file names, and perhaps a class or a number for each."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from hkm.io.data import Request, counted
from hkm.io.folders import MEDIA_SUFFIXES, subfolders, suffix
from hkm.io.tables import TABLE_SUFFIXES, Table
from hkm.runtime.errors import InputError
from hkm.runtime.names import listed, name_key

_SUFFIXES = frozenset((*MEDIA_SUFFIXES, *TABLE_SUFFIXES, ".npy"))
_SAMPLE = 50


def is_file_name(cell: object) -> bool:
    return isinstance(cell, str) and suffix(cell.strip()) in _SUFFIXES


def file_column(table: Table, request: Request) -> str | None:
    """The first column that names files, unless those are absent and the table has measurements of its own."""
    if request.reading.kind == "table":
        return None
    for name, kind in table.format.kinds.items():
        sample = _sample(table.frame[name].dropna()) if kind == "text" else []
        if 2 * sum(map(is_file_name, sample)) > len(sample):
            measured = len(table.frame.columns) > 3 and request.reading.kind is None and request.root is None
            if not measured or any(_matches(base, sample) for base in _bases(table.path)):
                return name
    return None


def locate(cells: pd.Series, table: Path, root: Path | None) -> list[str]:
    """The files that `cells` name, from `root`, or else from the one folder at or near the table that has them."""
    if cells.isna().any():
        raise InputError(f"{table}: row {cells.isna().argmax() + 1} has no file name in {cells.name!r}.")
    base = root or _best_base(table, _sample(cells))
    finder = _Finder(base)
    paths = [finder.find(name) for name in cells]
    if missing := [name for name, path in zip(cells, paths) if path is None]:
        raise InputError(
            f"{table} lists {counted(len(missing), 'file')} not found in the folder {base}: {listed(missing, most=3)}. "
            "If the names start from another folder, give it as --root."
        )
    return [path for path in paths if path is not None]


def _sample(cells: pd.Series) -> list[str]:
    return list(cells.iloc[:: len(cells) // _SAMPLE + 1])


def _bases(table: Path) -> list[Path]:
    return [table.parent, Path(), table.with_suffix(""), *subfolders(table.parent)]


def _best_base(table: Path, sample: Sequence[str]) -> Path:
    bases = _bases(table)
    counts = [_matches(base, sample) for base in bases]
    best = [base for base, count in zip(bases, counts) if count == max(counts)]
    if best[0] not in bases[:3] and len(best) > 1:
        raise InputError(f"The files that {table} lists could be in {best[0]} or in {best[1]}. Say which with --root.")
    return best[0]


def _matches(base: Path, names: Sequence[str]) -> int:
    finder = _Finder(base)
    return sum(finder.find(name) is not None for name in names)


class _Finder:
    """Finds names as other systems write them: with backslashes, in another case, or with accents decomposed."""

    def __init__(self, base: Path) -> None:
        self.base, self.listing = base, cache(_listing)

    def find(self, name: str) -> str | None:
        path = self.base / name.strip().replace("\\", "/")
        if os.path.isfile(path):
            return str(path)
        found = Path(path.anchor)
        for part in path.parts[bool(path.anchor) :]:
            found /= part if os.path.exists(found / part) else self.listing(found).get(name_key(part), part)
        return str(found) if os.path.isfile(found) else None


def _listing(folder: Path) -> dict[str, str]:
    readable = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return {name_key(name): name for name in sorted(os.listdir(folder))} if readable else {}
