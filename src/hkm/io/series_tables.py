"""Series in one table: a series per row, as in the UCR archive, or one recording that runs down the rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from hkm.io.data import Data, Request
from hkm.io.labels import class_positions
from hkm.io.recordings import from_table, whole_table
from hkm.io.tables import Table
from hkm.runtime.errors import InputError
from hkm.runtime.names import listed, name_key

_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?")


def is_archive(table: Table, request: Request) -> bool:
    """The layout of the UCR archive: no header, a label, then the samples."""
    if table.format.header or request.reading.kind == "table" or request.reading.columns:
        return False
    rows, columns = table.frame.shape
    if request.targets or request.reading.targets not in ((), ("1",)) or columns < 3:
        return False
    if request.reading.kind == "series":
        return not (request.window and rows > 8 * columns and not request.labels)
    return table.path.suffix.lower() == ".tsv" and 4 * list(table.format.kinds.values())[1:].count("text") < columns


def starts_with_label(table: Table, request: Request) -> bool:
    """New series may come without their label. The training file's width tells, or else the model's classes."""
    first, trained, classes = table.frame["1"], request.reading.table, request.classes
    named = classes is not None and 2 * class_positions(classes, first).count(None) <= len(first)
    if trained is not None and len(table.frame.columns) == len(trained.kinds) - 1:
        return request.labels and named
    if request.labels or classes is not None:
        return request.labels or named
    return trained is not None or first.dtype.kind != "f" or bool((first == first.round()).all())


def is_recording(frame: pd.DataFrame, request: Request) -> bool:
    """Whether time runs down the rows: the model learned from such files, or the table is too narrow for a window."""
    if request.reading.columns or len(frame.columns) == 1:
        return True
    window, (rows, columns) = request.window or request.reading.window, frame.shape
    return window is not None and rows > 4 * columns and (not str(window).isdecimal() or columns < int(window))


def stretches(table: Table, frame: pd.DataFrame, y: np.ndarray | None, rows: np.ndarray, request: Request) -> Data:
    """One recording; or, where every sample has a label, one for each unbroken stretch of a label."""
    if y is None:
        return request.data([whole_table(table, frame, request)], None, [table.path.as_posix()], "file")
    samples = from_table(table, frame, request)
    changes = (y[1:] != y[:-1]).any(axis=tuple(range(1, y.ndim))) | (np.diff(rows) > 1)
    firsts = np.r_[0, np.flatnonzero(changes) + 1]
    if 2 * len(firsts) > len(y):
        raise InputError(f"{table.path} was read as one recording, but its label changes at almost every row.")
    request.notes.append(f"Time runs down the rows; each of the {len(firsts):,} stretches of one label is a recording.")
    data = request.data(np.split(samples, firsts[1:]), y[firsts], [table.path.as_posix()] * len(firsts), "file")
    return replace(data, starts=rows[firsts])


def series_in_rows(table: Table, frame: pd.DataFrame, request: Request) -> np.ndarray:
    """The samples are the longest run of names that differ only in a number; runs of equal length are channels."""
    trained = list(request.reading.table.kinds if request.reading.table else ())
    columns = list(frame.columns)
    if table.format.header and set(columns) <= set(trained):
        columns.sort(key={name: position for position, name in enumerate(trained)}.__getitem__)
    runs: dict[str, list[str]] = {}
    for name in columns:
        runs.setdefault(_NUMBER.sub("#", name_key(name)), []).append(name)
    longest = max(map(len, runs.values()), default=0)
    channels = [_in_order(run) for run in runs.values() if len(run) == longest]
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


def _in_order(run: list[str]) -> list[str]:
    """Columns that some program sorted as text (t1, t10, t2) go back into the order of their numbers."""
    found = [_NUMBER.findall(name_key(name)) for name in run]
    if any(len(numbers) != 1 for numbers in found):
        return run
    places = np.array([float(number.replace(",", ".")) for (number,) in found])
    return run if np.all(np.diff(places) < 0) else [run[at] for at in np.argsort(places, kind="stable")]
