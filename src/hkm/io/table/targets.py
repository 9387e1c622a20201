"""A table split into its inputs and what is to be predicted."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hkm.data.cells import is_number, plain_numbers
from hkm.data.column_types import EXACT_INTEGERS, as_label
from hkm.data.names import listed, name_key
from hkm.data.targets import assumed_task, holds_classes
from hkm.io.table.files import Table
from hkm.runtime.errors import InputError

if TYPE_CHECKING:  # a dataclass would look `pd.DataFrame` up, and so import pandas at once
    from pandas import DataFrame

_MANY_CLASSES = 50  # past this, labels that seldom recur are more likely a wrong column than a task


@dataclass(frozen=True)
class Labelled:
    """The rows that have a target. `rows` are their positions among all the table's rows."""

    X: DataFrame
    y: np.ndarray
    classify: bool
    rows: np.ndarray
    notes: tuple[str, ...]


def split_targets(table: Table, targets: Sequence[str], classify: bool | None = None) -> Labelled:
    """Take the `targets` out of a table. Unless `classify` says, their values decide the task."""
    names = list(dict.fromkeys(map(table.column, targets)))
    rows = np.flatnonzero(table.frame[names].notna().all(axis=1))
    if not len(rows):
        raise InputError(f"No row of {table.path} has a value for {listed(names)}.")
    frame = table.frame.iloc[rows].reset_index(drop=True)
    first, notes = frame[names[0]], list(table.notes)
    if len(rows) < len(table.frame):
        notes.append(f"Left out {len(table.frame) - len(rows):,} of {len(table.frame):,} rows, which have no target.")
    if lists := [name for name in names if table.format.kinds.get(name) == "vector"]:
        raise InputError(f"{table.path}: the target {lists[0]!r} holds lists. Give each of their numbers a column.")
    if classify is None and len(names) > 1:
        classify = False
        notes.append(f"Regressing on several targets: {listed(names)}.")
    elif classify is None:
        values = first.to_numpy(object if first.dtype.kind == "O" else None)
        classify = holds_classes(values)
        if classify and (count := first.nunique()) > max(_MANY_CLASSES, len(frame) / 2):
            raise InputError(
                f"{table.path}: the target {names[0]!r} has {count:,} different labels in {len(frame):,} rows, as an "
                "identifier would. Name another column, or insist with --classify or --regress."
            )
        notes.append(assumed_task(values, classify, repr(names[0])))
    if classify and len(names) > 1:
        raise InputError(
            f"Several targets can only be regressed. To classify, give one of {listed(names)}; for tags, add --tags."
        )
    if classify:
        y = _labels(first, table, rows)
        if alike := _alike(first):
            notes.append(f"The labels {listed(alike)} differ only in letter case or form, but are different classes.")
    else:
        y = np.column_stack([_numbers(frame[name], table) for name in names])
        y = y[:, 0] if len(names) == 1 else y
    return Labelled(frame.drop(columns=names), y, classify, rows, tuple(notes))


def _alike(column: pd.Series) -> list[str]:
    """The labels that another one equals but for letter case, full-width letters or a final full stop."""

    def key(label: str) -> str:
        return name_key(unicodedata.normalize("NFKC", label)).removesuffix(".")

    labels = pd.Series([str(label) for label in column.unique()])
    return sorted(labels[labels.map(key).duplicated(keep=False)], key=key)


def _labels(column: pd.Series, table: Table, rows: np.ndarray) -> np.ndarray:
    """Whole numbers, or else text. Other numbers keep their digits, since 1.1 and 1.10 may be two codes."""
    if column.dtype.kind in "iu":
        return np.array(column.tolist())
    if column.dtype.kind == "O":
        return np.array([as_label(cell) for cell in column.tolist()], object)
    if column.dtype.kind != "f":
        return column.astype(str).to_numpy(object)
    if np.all((column == column.round()) & (column.abs() < EXACT_INTEGERS)):
        return column.to_numpy(np.int64)
    name = str(column.name)
    written = [cell.replace(table.format.marks.get(name, "."), ".") for cell in table.as_written(name).iloc[rows]]
    values = plain_numbers(written)
    if values is None or np.any(values != column):  # grouped, or with a unit
        written = [repr(value) for value in column.tolist()]
    return np.array([cell.removesuffix(".0") for cell in written], object)


def _numbers(column: pd.Series, table: Table) -> np.ndarray:
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64)
    elif column.dtype.kind == "m":
        values = column.to_numpy() / np.timedelta64(1, "D")
    else:  # codes such as 007 are numbers if the user says so
        values = pd.to_numeric(column.astype(str), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(values).all():
        cells = column[~np.isfinite(values)].astype(str)
        cell = next((cell for cell in cells if not is_number(cell)), cells.iloc[0])
        raise InputError(
            f"{table.path}: the target {column.name!r} holds {cell!r:.60}, but regression needs finite numbers."
        )
    return values
