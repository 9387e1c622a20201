"""Series in one table: a series per row, as in the UCR archive, or one recording that runs down the rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from hkm.data.names import name_key
from hkm.io.data import Data, Request
from hkm.io.labels import class_positions
from hkm.io.series.clocks import clock_columns, restarts, runs_backwards, tells_time
from hkm.io.series.recordings import LABEL_NAMES, from_table, whole_table
from hkm.io.series.sample_columns import numbers_samples
from hkm.io.series.windows import window_length
from hkm.io.table.files import Table
from hkm.runtime.errors import InputError


def is_archive(table: Table, request: Request) -> bool:
    """The layout of the UCR archive: no header, a label, then the samples."""
    if table.format.header or request.reading.kind == "table" or request.reading.columns:
        return False
    columns = len(table.frame.columns)
    if request.targets or request.reading.targets not in ((), ("1",)) or columns < 3:
        return False
    if request.reading.kind == "series":
        return not _too_narrow(table, request)
    return table.path.suffix.lower() == ".tsv" and 4 * list(table.format.kinds.values())[1:].count("text") < columns


def starts_with_label(table: Table, request: Request) -> bool:
    """New series may come without their label. The training file's width tells, or else the model's classes."""
    first, last = table.frame.iloc[:, 0], table.frame.iloc[:, -1]
    trained, classes = request.reading.table, request.classes
    named = classes is not None and 2 * class_positions(classes, first).count(None) <= len(first)
    if trained is None and request.labels and not _whole(first) and _whole(last) and 1 < last.nunique() < len(last) / 2:
        raise InputError(
            f"The labels of {table.path} seem to be in its last column. Say which: --target {last.name} or --target 1."
        )
    if _width(request) == len(table.frame.columns) + 1:
        return request.labels and named
    if request.labels or named or classes is None:
        return request.labels or named or trained is not None or _whole(first)
    return _width(request) == len(table.frame.columns) and _whole(first)  # it stands in for the unknown label


def unnamed_targets(table: Table, request: Request) -> tuple[str, ...] | None:
    """Where this table or the training one has no header, targets go by place, if the two are equally wide."""
    trained, targets, columns = request.reading.table, request.reading.targets, list(table.frame.columns)
    if request.reading.kind != "series" or trained is None or (trained.header and table.format.header) or not targets:
        return None
    if len(columns) == _width(request) > 2 and set(targets) <= set(trained.kinds):
        places = [list(trained.kinds).index(name) if trained.header else int(name) - 1 for name in targets]
        return tuple(columns[place] for place in places)
    return None if request.labels else ()


def usual_label(columns: list[str], request: Request) -> tuple[str, ...]:
    """The column that is plainly the label. A "y" beside an "x" is a channel."""
    keys = {name_key(name): name for name in columns if name not in request.reading.columns}
    axes = "x" in map(name_key, columns)
    return tuple(keys[key] for key in (*LABEL_NAMES, *["y"] * (not axes)) if key in keys)[:1]


def is_recording(table: Table, frame: pd.DataFrame, request: Request) -> bool:
    """Whether time runs down the rows: the model learned from such files, a column says so, or a window needs it."""
    if request.reading.columns or len(frame.columns) == 1 or _too_narrow(table, request):
        return True
    if not table.format.header or _like_training(table, request) or numbers_samples(list(frame.columns)):
        return False
    return len(frame) > len(frame.columns) and any(tells_time(frame[name]) for name in clock_columns(frame))


def stretches(table: Table, frame: pd.DataFrame, y: np.ndarray | None, rows: np.ndarray, request: Request) -> Data:
    """One recording for each stretch of rows in which the label and the id stay the same and the time runs on."""
    changes, clocks, name = np.diff(rows) > 1, clock_columns(frame), table.path.as_posix()
    if y is not None:
        changes |= (y[1:] != y[:-1]).any(axis=tuple(range(1, y.ndim)))
    if request.reading.id in table.frame.columns:
        codes = pd.factorize(table.frame[request.reading.id].iloc[rows])[0]
        changes |= (np.diff(codes) != 0) & (2 * codes.max() < len(codes))  # an id for each row names no recording
    backwards = bool(clocks) and runs_backwards(frame[clocks[-1]])
    if clocks and not backwards:
        changes[restarts(frame[clocks[-1]]) - 1] = True
    if y is None and not changes.any():
        return request.data([whole_table(table, frame, request)], None, [name], "file")
    firsts = np.r_[0, np.flatnonzero(changes) + 1]
    if 2 * len(firsts) > len(rows):
        hint = f" If each row is a series, pass --id {clocks[-1]!r}." if clocks else ""
        raise InputError(f"{table.path} was read as one recording, but its label changes at almost every row.{hint}")
    if backwards:
        raise InputError(f"The rows of {table.path} stand newest first. Sort them by {clocks[-1]!r}, oldest first.")
    samples = np.split(from_table(table, frame, request), firsts[1:])
    request.notes.append(f"Time runs down the rows, in {len(firsts):,} unbroken stretches; each is a recording.")
    data = request.data(samples, None if y is None else y[firsts], [name] * len(firsts), "file")
    return replace(data, starts=rows[firsts])


def _too_narrow(table: Table, request: Request) -> bool:
    """Whether the table is long, and no row of it could hold a window."""
    rows, columns = table.frame.shape
    return rows > 4 * columns and columns < (window_length(request) or 0) and not _like_training(table, request)


def _like_training(table: Table, request: Request) -> bool:
    """Whether a model learned from rows like these, with or without their targets."""
    trained = request.reading.table
    if not request.fitted or trained is None:
        return False
    inputs = {name for name, kind in trained.kinds.items() if kind == "number"} - set(request.reading.targets)
    if trained.header:
        return len(inputs) > 2 and inputs - {request.reading.id} <= set(table.frame.columns)
    return _width(request) - len(table.frame.columns) in (0, len(request.reading.targets))


def _width(request: Request) -> int:
    """The number of columns in the training table; 0 if there was none."""
    trained = request.reading.table
    return 0 if trained is None else len(trained.kinds) if trained.header else max(map(int, trained.kinds))


def _whole(column: pd.Series) -> bool:
    """Whether it could hold classes."""
    return column.dtype.kind != "f" or bool((column == column.round()).all())
