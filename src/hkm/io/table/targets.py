"""A table split into its inputs and what is to be predicted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hkm.data.names import listed, name_key
from hkm.io.table.cells import is_number
from hkm.io.table.files import Table, TableFormat
from hkm.runtime.errors import InputError

_FEW_CLASSES = 10
_MOST_CODES = 50


@dataclass(frozen=True)
class Labelled:
    """The rows that have a target. `rows` are their positions among all the table's rows."""

    X: pd.DataFrame
    y: np.ndarray
    classify: bool
    targets: tuple[str, ...]
    rows: np.ndarray
    format: TableFormat
    notes: tuple[str, ...]


def split_targets(table: Table, target: str | Sequence[str], classify: bool | None = None) -> Labelled:
    """Take the `target` columns out of a table. Unless `classify` says, their values decide the task."""
    wanted = [target] if isinstance(target, str) else list(target)
    names = list(dict.fromkeys(map(table.column, wanted)))
    rows = np.flatnonzero(table.frame[names].notna().all(axis=1))
    if not len(rows):
        raise InputError(f"No row of {table.path} has a value for {listed(names)}.")
    frame = table.frame.iloc[rows].reset_index(drop=True)
    notes = list(table.notes)
    if len(rows) < len(table.frame):
        notes.append(f"Left out {len(table.frame) - len(rows):,} of {len(table.frame):,} rows, which have no target.")
    if classify is None:
        classify = len(names) == 1 and _holds_classes(frame[names[0]])
        if classify and (count := frame[names[0]].nunique()) > max(_MOST_CODES, len(frame) / 2):
            raise InputError(
                f"The target {names[0]!r} has {count:,} different labels in {len(frame):,} rows, as an identifier "
                "would. Name another column, or insist with --classify or --regress."
            )
        notes.append(_announcement(frame[names], classify))
    if classify and len(names) > 1:
        raise InputError(f"Several targets can only be regressed. To classify, give one of {listed(names)}.")
    if classify and (alike := _alike(frame[names[0]])):
        notes.append(f"The labels {listed(alike)} differ only in letter case, but count as different classes.")
    y = np.column_stack([(_labels if classify else _amounts)(frame[name]) for name in names])
    y = y[:, 0] if len(names) == 1 else y
    return Labelled(frame.drop(columns=names), y, classify, tuple(names), rows, table.format, tuple(notes))


def _holds_classes(column: pd.Series) -> bool:
    """Words; a few whole numbers; or codes that count up from 0 or 1 and are about equally common."""
    if column.dtype.kind != "f":
        return column.dtype.kind != "M"
    values, counts = np.unique(column, return_counts=True)
    if np.any(values != np.round(values)) or len(values) > max(2, len(column) / 2):
        return False
    codes = values[0] in (0, 1) and np.all(np.diff(values) == 1) and counts.max() <= 3 * counts.min()
    return bool(len(values) <= (_MOST_CODES if codes else _FEW_CLASSES))


def _announcement(targets: pd.DataFrame, classify: bool) -> str:
    first, names = targets.iloc[:, 0], listed(list(targets.columns))
    if classify:
        hint = "; --regress treats them as amounts" if first.dtype.kind == "f" else ""
        return f"Classifying: {names} has {first.nunique():,} classes{hint}."
    if targets.shape[1] > 1:
        return f"Regressing on several targets: {names}."
    return f"Regressing: {names} has {first.nunique():,} different numbers; --classify treats them as classes."


def _alike(column: pd.Series) -> list[str]:
    labels = pd.Series(column.unique()).astype(str)
    return sorted(labels[labels.map(name_key).duplicated(keep=False)], key=name_key)


def _labels(column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "f":
        return column.astype(str).to_numpy(object)
    if np.all((column == column.round()) & (column.abs() < 2**53)):
        return column.to_numpy(np.int64)
    return np.array([repr(value).removesuffix(".0") for value in column.tolist()], object)


def _amounts(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "f":
        values = column.to_numpy()
    else:  # codes such as 007 are amounts if the user says so
        values = pd.to_numeric(column.astype(str), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(values).all():
        cells = column[~np.isfinite(values)].astype(str)
        cell = next((cell for cell in cells if not is_number(cell)), cells.iloc[0])
        raise InputError(f"The target {column.name!r} holds {cell!r:.60}, but regression needs finite numbers.")
    return values
