"""What a table holds: rows of measurements, a list of files, a series per row, or one long recording."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.io.data import Data, Request, row_numbers
from hkm.io.folders import kind_of, read_examples
from hkm.io.labels import class_positions
from hkm.io.listings import file_column, is_file_name, locate
from hkm.io.recordings import from_table
from hkm.io.tables import Table, TableFormat, read_table
from hkm.io.targets import read_labelled
from hkm.runtime.errors import InputError
from hkm.runtime.names import listed, match_names, name_key

_LABEL_NAMES = ("label", "class", "target", "y")


def read_table_data(path: Path, request: Request) -> Data:
    table = _table(path, request)
    files = file_column(table, request)
    if files is None and request.reading.kind == "image":
        raise InputError(f"{path} has no column of image file names, but images are needed.")
    archive = files is None and _is_archive(table, request)
    targets = _targets(table, files, archive, request)
    frame, y, rows = _split(table, targets, archive, request)
    names, named_by = (row_numbers(rows), "row") if request.id is None else _ids(table, rows, request)
    if request.id is not None and not (request.fitted and request.reading.kind != "series"):  # a model may use it
        frame = frame.drop(columns=table.column(request.id), errors="ignore") if request.id != files else frame
    request.settle(table=table.format, targets=targets)
    if files is not None:
        cells = table.frame[files].iloc[rows]
        if len(frame.columns) > 2 and not request.fitted:
            request.notes.append(f"Read the files that {files!r} names; --kind table learns from the other columns.")
        X = read_examples(locate(cells, path, request.root), kind_of(list(cells.dropna()), request), request)
        return request.data(X, y, *((list(cells), "file") if request.id is None else (names, named_by)))
    if not archive and request.reading.kind != "series":
        request.settle(kind="table")
        return request.data(frame, y, names, named_by)
    request.settle(kind="series")
    if _is_recording(table, frame, archive, request):
        return _stretches(table, frame, y, rows, request)
    return request.data(_series_in_rows(table, frame, request), y, names, named_by)


def _table(path: Path, request: Request) -> Table:
    like = request.reading.table
    if like is not None and not request.labels:  # whatever stands in place of the unknown targets is no mistake
        like = replace(
            like, kinds={name: kind for name, kind in like.kinds.items() if name not in request.reading.targets}
        )
    if like is not None and request.reading.kind != "table":  # lists of files and recordings come with or without one
        like = replace(like, header=False, kinds=like.kinds if like.header else {})
    table = read_table(path, like=like, needed=request.targets, options=request.options)
    if request.options.header is None and request.reading.kind != "table" and _header_is_data(table, request):
        return read_table(path, needed=request.targets, options=replace(request.options, header=False))
    return table


def _header_is_data(table: Table, request: Request) -> bool:
    """With no numbers to go by, the first line of a list of files passes for a header."""
    return table.format.header and any(
        is_file_name(name) and is_file_name(column.iloc[0]) for name, column in table.frame.items()
    )


def _is_archive(table: Table, request: Request) -> bool:
    """The layout of the UCR archive: no header, a label, then the samples."""
    if table.format.header or request.reading.kind == "table" or request.reading.columns:
        return False
    if request.targets or request.reading.targets not in ((), ("1",)) or len(table.frame.columns) < 3:
        return False
    if request.reading.kind == "series":
        return not (request.window and len(table.frame) > 8 * len(table.frame.columns) and not request.labels)
    return table.path.suffix.lower() == ".tsv" and "text" not in list(table.format.kinds.values())[1:]


def _starts_with_label(table: Table, request: Request) -> bool:
    """New series may come without their label. The training file's width tells, or else the model's classes."""
    first, trained = table.frame["1"], request.reading.table
    if trained is not None and len(trained.kinds) - len(table.frame.columns) in (0, 1) and request.classes is None:
        return len(trained.kinds) == len(table.frame.columns)
    if request.classes is not None:
        return request.labels or 2 * class_positions(request.classes, first).count(None) <= len(first)
    return request.labels or first.dtype.kind != "f" or bool((first == first.round()).all())


def _targets(table: Table, files: str | None, archive: bool, request: Request) -> tuple[str, ...]:
    """The columns that the caller names; else the model's, if they are here; else the one that is plainly meant."""
    columns = list(table.frame.columns)
    if request.targets:
        return tuple(map(table.column, request.targets))
    if archive:
        if not _starts_with_label(table, request):
            return ()
        request.notes.append("Each row is a label and then a series, as in the UCR archive.")
        return ("1",)
    known = request.reading.targets
    if known and None not in match_names(known, columns) and files not in known:
        return tuple(map(table.column, known))
    if not request.labels:
        return ()
    if files is None and request.reading.kind != "series":
        return tuple(map(table.column, known))
    others = [name for name in columns if name != files and name_key(name) != name_key(request.id)]
    return tuple(
        others if len(others) == 1 and files else [name for name in others if name_key(name) in _LABEL_NAMES][:1]
    )


def _split(
    table: Table, targets: tuple[str, ...], archive: bool, request: Request
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The inputs, the labels, and the positions of the rows that are kept."""
    if archive:
        table = replace(table, notes=tuple(note for note in table.notes if not re.search("header|missing", note)))
    if not (targets and request.labels):
        request.notes.extend(table.notes)
        return table.frame.drop(columns=list(targets)), None, np.arange(len(table.frame))
    first = table.frame[targets[0]].dropna()
    if archive and first.dtype.kind == "f" and (first == first.round()).all():
        request.settle(classify=True)
    options = replace(request.options, header=table.format.header)
    labelled = read_labelled(table.path, targets, classify=request.reading.classify, like=table.format, options=options)
    request.settle(classify=labelled.classify)
    request.notes.extend(labelled.notes)
    return labelled.X, labelled.y, labelled.rows


def _ids(table: Table, rows: np.ndarray, request: Request) -> tuple[list[str], str]:
    """An id is repeated as it was typed, also where the model reads that column as numbers."""
    name = table.column(str(request.id))
    if table.format.kinds.get(name) != "text":
        like = TableFormat(table.format.kinds, table.format.header, table.format.decimal, table.format.day_first, True)
        options = replace(request.options, header=table.format.header)
        table = read_table(table.path, like=like, text=[name], options=options)
    return list(table.frame[name].iloc[rows].fillna("")), name


def _is_recording(table: Table, frame: pd.DataFrame, archive: bool, request: Request) -> bool:
    """Whether time runs down the rows: the model learned from such files, or the table is too narrow for a window."""
    if archive:
        return False
    if request.reading.columns or len(frame.columns) == 1:
        return True
    window = request.window or request.reading.window
    return window is not None and (not str(window).isdecimal() or len(frame.columns) < int(window))


def _stretches(table: Table, frame: pd.DataFrame, y: np.ndarray | None, rows: np.ndarray, request: Request) -> Data:
    """One recording; or, where every sample has a label, one for each unbroken stretch of a label."""
    samples = from_table(table, frame, request)
    if y is None:
        return request.data([samples], None, [table.path.as_posix()], "file")
    changes = (y[1:] != y[:-1]).reshape(len(y) - 1, -1).any(axis=1) | (np.diff(rows) > 1)
    firsts = np.r_[0, np.flatnonzero(changes) + 1]
    if 2 * len(firsts) > len(y):
        raise InputError(f"{table.path} was read as one recording, but its label changes at almost every row.")
    request.notes.append(f"Time runs down the rows; each of the {len(firsts):,} stretches of one label is a recording.")
    data = request.data(np.split(samples, firsts[1:]), y[firsts], [table.path.as_posix()] * len(firsts), "file")
    return replace(data, starts=rows[firsts])


def _series_in_rows(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """The samples are the longest run of names that differ only in a number; runs of equal length are channels."""
    trained = list(request.reading.table.kinds if request.reading.table else ())
    columns = list(frame.columns)
    if table.format.header and set(columns) <= set(trained):
        columns.sort(key={name: position for position, name in enumerate(trained)}.__getitem__)
    runs: dict[str, list[str]] = {}
    for name in columns:
        runs.setdefault(re.sub(r"[-+]?\d+([.,]\d+)?", "#", name_key(name)), []).append(name)
    longest = max(map(len, runs.values()), default=0)
    channels = [run for run in runs.values() if len(run) == longest]
    if longest < 3:
        channels = [[name for name in columns if table.format.kinds.get(name, "number") == "number"]]
    used = {name for channel in channels for name in channel}
    if not used:
        raise InputError(f"{table.path} has no columns of numbers, so its rows are not series.")
    if words := [name for name in columns if name in used and table.format.kinds.get(name, "number") != "number"]:
        raise InputError(f"{table.path}: samples must be numbers, but there are other values in {listed(words)}.")
    if others := [name for name in columns if name not in used]:
        request.notes.append(f"Left out {listed(others)}, which are not samples of the series.")
    request.settle(channels=len(channels))
    return np.stack([frame[channel].to_numpy(np.float64) for channel in channels], axis=-1)
