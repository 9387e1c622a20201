"""What a table holds: rows of measurements, a list of files, a series per row, or one long recording."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from hkm.data.cells import MISSING_WORDS
from hkm.data.column_types import Column
from hkm.data.names import listed, match_names, name_key
from hkm.io.data import Data, Request, row_numbers
from hkm.io.folders import kind_of, read_examples
from hkm.io.series.sample_columns import series_in_rows
from hkm.io.series.tables import is_archive, is_recording, starts_with_label, stretches, unnamed_targets, usual_label
from hkm.io.table.files import Table, read_table
from hkm.io.table.listings import file_column, is_file_name, locate
from hkm.io.table.targets import split_targets
from hkm.runtime.errors import InputError


def read_table_data(path: Path, request: Request) -> Data:
    table = _table(path, request)
    files = file_column(table, request)
    if files is None and request.reading.kind == "image":
        raise InputError(f"{path} has no column of image file names, but images are needed.")
    archive = files is None and is_archive(table, request)
    targets = _targets(table, files, archive, request)
    if targets and not request.fitted:
        request.reading = replace(request.reading, targets=targets)
    frame, y, rows = _split(table, targets, archive, request)
    request.settle(kind="series" if archive else None, table=table.format, targets=targets)
    names, named_by = row_numbers(rows), "row"
    ids = request.reading.id if request.id is None else table.column(request.id)
    if ids in table.frame.columns:
        request.settle(id=ids)
        named_by = str(ids)
        names = list(table.as_written(named_by).iloc[rows].fillna(""))
    if files is not None:
        cells = table.as_written(files).iloc[rows]
        if len(frame.columns) > 2 and not request.fitted:
            request.notes.append(f"Read the files that {files!r} names; --kind table learns from the other columns.")
        X = read_examples(locate(cells, path, request.root), kind_of(list(cells.dropna()), request), request)
        return request.data(X, y, *((list(cells), "file") if request.id is None else (names, named_by)))
    request.settle(kind="table")
    if ids is not None and not (request.fitted and request.reading.kind == "table"):  # a model may use it
        frame = frame.drop(columns=ids, errors="ignore")
    if request.reading.kind == "table":
        return request.data(_with_categories(frame, table, request), y, names, named_by)
    if not archive and is_recording(table, frame, request):
        return stretches(table, frame, y, rows, request)
    return request.data(series_in_rows(table, frame, request), y, names, named_by)


def _table(path: Path, request: Request) -> Table:
    like = request.reading.table
    if like is not None and not request.labels:  # whatever stands in place of the unknown targets is no mistake
        like = replace(
            like, kinds={name: kind for name, kind in like.kinds.items() if name not in request.reading.targets}
        )
    if like is not None and request.reading.kind != "table":  # lists of files and recordings come with or without one
        like = replace(like, header=False, kinds=like.kinds if like.header else {})
    to_predict = request.fitted and request.reading.kind == "table" and not request.labels
    table = read_table(
        path, like=like, needed=request.targets, text=request.text, options=request.options, keep_empty=to_predict
    )
    if request.options.header is None and request.reading.kind != "table" and _header_is_data(table, request):
        return read_table(
            path, needed=request.targets, text=request.text, options=replace(request.options, header=False)
        )
    return table


def _header_is_data(table: Table, request: Request) -> bool:
    """With no numbers to go by, the first line of a list of files passes for a header."""
    return table.format.header and any(
        is_file_name(name) and is_file_name(column.iloc[0]) for name, column in table.frame.items()
    )


def _targets(table: Table, files: str | None, archive: bool, request: Request) -> tuple[str, ...]:
    """The columns that the caller names; else the model's, if they are here; else the one that is plainly meant."""
    columns = list(table.frame.columns)
    if request.targets:
        return _in_the_models_order(tuple(map(table.column, request.targets)), request)
    if archive:
        if not starts_with_label(table, request):
            return ()
        request.notes.append("Each row is a label and then a series, as in the UCR archive.")
        return ("1",)
    if files is None and (placed := unnamed_targets(table, request)) is not None:
        return placed
    known = request.reading.targets
    if known and None not in match_names(known, columns) and files not in known:
        return tuple(map(table.column, known))
    if not request.labels:
        return ()
    if files is None and request.reading.kind != "series":
        return tuple(map(table.column, known))
    others = [
        name for name in columns if name != files and name_key(name) != name_key(request.id or request.reading.id)
    ]
    return tuple(others) if len(others) == 1 and files else usual_label(others, request)


def _in_the_models_order(given: tuple[str, ...], request: Request) -> tuple[str, ...]:
    """Several targets go by name. Those with other names go by position, if no name says otherwise."""
    known = request.reading.targets if request.fitted and request.labels else ()
    places = match_names(known, given)
    if len(known) < 2 or all(place is None for place in places):
        return given
    if len(given) == len(known):
        if None not in places:
            return tuple(given[place] for place in places if place is not None)
        if all(place in (None, at) for at, place in enumerate(places)):
            return given
    raise InputError(f"The model predicts {listed(known)}, but --target names {listed(given)}. Name them all, or none.")


def _split(
    table: Table, targets: tuple[str, ...], archive: bool, request: Request
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The inputs, the labels, and the positions of the rows that are kept."""
    if archive:
        table = replace(table, notes=tuple(note for note in table.notes if not re.search("header|missing", note)))
    if not (targets and request.labels):
        request.notes.extend(table.notes)
        return table.frame.drop(columns=list(targets)), None, np.arange(len(table.frame))
    if request.reading.tags is not None:  # an empty cell may mean no tag, so every row is kept
        request.notes.extend(table.notes)
        cells = np.column_stack([table.as_written(name).fillna("") for name in targets])
        return table.frame.drop(columns=list(targets)), cells, np.arange(len(table.frame))
    first = table.frame[targets[0]].dropna()
    if archive and first.dtype.kind == "f" and (first == first.round()).all():
        request.settle(classify=True)
    labelled = split_targets(table, targets, request.reading.classify)
    request.settle(classify=labelled.classify)
    request.notes.extend(labelled.notes)
    return labelled.X, labelled.y, labelled.rows


def _with_categories(frame: pd.DataFrame, table: Table, request: Request) -> pd.DataFrame:
    """Labels that only an option made labels become categories, or a model would type them anew."""
    asked = frame.columns if table.format.keep_na else [table.column(name) for name in request.text]
    for name in asked:
        if name in frame.columns and table.format.kinds.get(name) == "text":
            column = Column(name, frame[name])
            if column.kind() != "text" or not MISSING_WORDS.isdisjoint(column.spellings):
                frame = frame.astype({name: "category"})
    return frame
