"""`--leave-out-by`: labelled data whose examples are grouped by a column, a subfolder or a part of the file name."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hkm.cli.inputs import Reader, need_labels
from hkm.cli.terminal import say
from hkm.data.names import listed, match_names, name_key, tidy
from hkm.io.data import Data
from hkm.io.table.files import TABLE_SUFFIXES
from hkm.runtime.errors import InputError, suggest

_FORMS = r"Give a column, the word subfolder, or a regular expression for the file names, such as '(slide\d+)_'."


def read_grouped(read: Reader, paths: Sequence[Path], by: str, *, needs_labels: bool = True, **how: Any) -> Data:
    """The labelled data, with `groups` as `by` says."""
    whole = {"kind": "table", "labels": False, "window": None, "hop": None, "quiet": True}
    tabular = paths[0].is_file() and paths[0].suffix.lower() in TABLE_SUFFIXES
    columns = list(read(paths[:1], **whole).reading.table.kinds) if tabular else []  # type: ignore[union-attr]
    (place,) = match_names([by], columns)
    data = read(paths, **how, text=[] if place is None else [columns[place]])
    if needs_labels:
        need_labels(data, paths)
    recordings = {path.as_posix(): path for path in paths}
    if place is not None and columns[place] in data.reading.targets:
        raise InputError(
            f"--leave-out-by {by} names the target. Name what examples share besides it, such as a patient."
        )
    if place is not None and data.starts is not None and data.names[0] in recordings:  # time runs down the rows
        cells = {name: read([path], **whole, id=by).names for name, path in recordings.items()}
        keys = [cells[name][start] for name, start in zip(data.names, data.starts)]
    elif place is not None:
        keys = list(read(paths, **how, text=[columns[place]], id=by, quiet=True).names)
        if isinstance(data.X, pd.DataFrame):
            data = replace(data, X=data.X.drop(columns=columns[place], errors="ignore"))
    elif data.named_by != "file":
        has = f"{paths[0]} has no column {by!r}.{suggest(by, columns) or f' Its columns are {listed(columns)}.'}"
        raise InputError(has if columns else f"--leave-out-by needs columns or file names, and {paths[0]} has neither.")
    elif name_key(by) in ("subfolder", "subfolders", "folder"):
        keys = _subfolders(data.names, paths, class_folders=data.y is not None)
    else:
        keys = _matches(data.names, by, suggest(by, columns))
    return replace(data, groups=_numbered(keys, data if needs_labels else replace(data, y=None), by))


def _subfolders(names: Sequence[str], paths: Sequence[Path], *, class_folders: bool) -> list[str]:
    """The folder just beneath the class's, or for a list of files each one's own. A file in none stands alone."""
    keys = []
    for name in names:
        prefixes = (f"{path.as_posix()}/" for path in paths if len(paths) > 1)
        parts = (
            name.removeprefix(next((each for each in prefixes if name.startswith(each)), ""))
            .replace("\\", "/")
            .split("/")
        )
        folders = parts[class_folders:-1][:1] if paths[0].is_dir() else parts[:-1]
        keys.append("/".join(folders) or name)
    if keys == list(names):
        raise InputError(f"--leave-out-by subfolder needs files such as CLASS/GROUP/FILE, but one is {names[0]}.")
    return keys


def _matches(names: Sequence[str], pattern: str, hint: str) -> list[str]:
    """What the pattern's parentheses, or else all of it, match. It sees the folders only if it holds a slash."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--leave-out-by {pattern} is no column, nor a valid pattern: {error}. {_FORMS}") from None
    keys = []
    for name in names:
        path = name.replace("\\", "/")
        if (match := compiled.search(path if "/" in pattern else path.rpartition("/")[2])) is None:
            raise InputError(f"--leave-out-by {pattern} is no column, and does not match {name}.{hint} {_FORMS}")
        keys.append("/".join(filter(None, match.groups())) if compiled.groups else match[0])
    return keys


def _numbered(keys: list[str], data: Data, by: str) -> np.ndarray:
    """Letter case and stray spaces do not make another group."""
    codes, _ = pd.factorize(np.array([name_key(key) for key in keys], object))
    if blank := [name for name, key in zip(data.names, keys) if not tidy(key)]:
        raise InputError(f"--leave-out-by {by} is empty for {data.named_by} {blank[0]}. Every example needs a group.")
    if not codes.any():
        raise InputError(f"--leave-out-by {by} puts every example in the one group {keys[0]!r}. {_FORMS}")
    say(f"Leaving out {codes.max() + 1:,} groups in turn: {listed(list(dict(zip(codes, keys)).values()), most=4)}.")
    if data.y is not None and data.reading.classify and data.reading.tags is None:
        spread = pd.Series(codes).groupby(data.y).nunique()
        if alone := spread.index[spread == 1].tolist():
            message = f"All of class {listed(alone)} lies in one group, so the estimate counts it as never recognised."
            warnings.warn(message, stacklevel=2)
    return codes
