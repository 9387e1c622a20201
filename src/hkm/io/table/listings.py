"""A table that lists files: a column of file names, and perhaps a class or a number for each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from hkm.data.names import listed, name_key
from hkm.io.data import Request, counted
from hkm.io.folders import IMAGE_SUFFIXES, MEDIA_SUFFIXES, subfolders, suffix
from hkm.io.table.files import TABLE_SUFFIXES, Table
from hkm.runtime.errors import InputError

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
    return _stem_column(table, request)


def _stem_column(table: Table, request: Request) -> str | None:
    """A column of ids that name images but for the extension. A table that could be learned from must ask for it."""
    asked = request.reading.kind == "image" or request.root is not None
    if request.reading.kind == "series" or not (asked or len(table.frame.columns) == 2):
        return None
    for name, column in table.frame.items():
        cells = column.dropna()
        fractions = cells.dtype.kind == "f" and (cells % 1 != 0).any()
        if table.format.kinds.get(name) == "vector" or fractions or 2 * cells.nunique() <= len(cells):
            continue
        stems = [f"{cell:.0f}" if cells.dtype.kind == "f" else str(cell) for cell in cells.iloc[:5]]
        for base in [request.root] if request.root else _bases(table.path):
            if 2 * _matches(base, stems, IMAGE_SUFFIXES) > len(stems):
                if table.format.header and request.options.header is None and _matches(base, [name], IMAGE_SUFFIXES):
                    raise InputError(f"The first row of {table.path} names an image, {name!r}. Pass --no-header.")
                request.notes.append(f"Took {name!r} to name images; --kind table reads the table by itself.")
                return str(name)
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
    # The folder with most matches may be another split's, whose files have the same names.
    likely = [base for base, count in zip(bases, counts) if 2 * count > max(counts)] or bases
    if likely[0] not in bases[:3] and len(likely) > 1:
        raise InputError(f"The files that {table} lists could be in {likely[0]} or in {likely[1]}. Give --root.")
    return likely[0]


def _matches(base: Path, names: Sequence[str], endings: Sequence[str] = ("",)) -> int:
    """How many of `names` are files in `base`, with one of `endings`."""
    finder = _Finder(base)
    return sum(any(str(path).lower().endswith(tuple(endings)) for path in finder.all(name)) for name in names)


class _Finder:
    """Finds names as others write them: with backslashes, in another case, with accents decomposed, or as stems."""

    def __init__(self, base: Path) -> None:
        self.base, self.listing = base, cache(_listing)

    def find(self, name: str) -> str | None:
        if len(paths := self.all(name)) > 1:
            raise InputError(f"{name!r} could be {paths[0]} or {paths[1]}. List the files with their extensions.")
        return paths[0] if paths else None

    def all(self, name: str) -> list[str]:
        path = self.base / os.path.expanduser(name.strip().replace("\\", "/"))
        if os.path.isfile(path):
            return [str(path)]
        found = Path(path.anchor)
        for part in path.parts[bool(path.anchor) :]:
            found /= part if os.path.exists(found / part) else self.listing(found).get(name_key(part), part)
        if os.path.isfile(found):
            return [str(found)]
        beside, stem = self.listing(found.parent), name_key(path.name)
        return [str(found.parent / beside[stem + ending]) for ending in IMAGE_SUFFIXES if stem + ending in beside]


def _listing(folder: Path) -> dict[str, str]:
    readable = os.path.isdir(folder) and os.access(folder, os.R_OK)
    return {name_key(name): name for name in sorted(os.listdir(folder))} if readable else {}
