"""Labels from folder names, arrays and series files: whether they are classes, and which of a model's they name."""

from contextlib import suppress
from math import isfinite
from typing import Any

import numpy as np

from hkm.data.names import name_key
from hkm.data.targets import assumed_task, holds_classes
from hkm.io.data import Request
from hkm.runtime.errors import InputError


def settled_labels(y: np.ndarray, request: Request) -> np.ndarray:
    """Classes, spelled as the model spells them, or float64 targets for regression."""
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        item = np.argwhere(~np.isfinite(y))[0, 0] + 1
        raise InputError(f"The label of item {item:,} is NaN or infinite. Leave out the items that have no label.")
    if request.reading.classify is not False and _is_one_hot(y):
        request.notes.append("The labels are one-hot, so each class is its column's number, from 0.")
        y = y.argmax(axis=1)
    if request.reading.classify is None:
        request.settle(classify=(classify := holds_classes(y)))
        if y.dtype.kind in "iuf":
            request.notes.append(assumed_task(y, classify, "the target"))
    if not request.reading.classify:
        return _regression_targets(y)
    if y.ndim > 1:
        raise InputError(f"Classes are one label per item, but the labels have shape {y.shape}. Pass --regress.")
    return y if request.classes is None else _spelled_as(request.classes, y)


def _is_one_hot(y: np.ndarray) -> bool:
    return y.ndim == 2 and y.dtype.kind in "biuf" and bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _regression_targets(y: np.ndarray) -> np.ndarray:
    for label in () if y.dtype.kind in "biuf" else dict.fromkeys(y.ravel().tolist()):
        if isinstance(_key(label), str):
            raise InputError(f"Regression needs numbers such as 1.5, but one label is {label!r:.60}.")
    return y.astype(np.float64)


def _key(label: Any) -> float | str:
    """Python's float also takes "1_5" for 15, and the word "nan"."""
    with suppress(TypeError, ValueError):
        if isfinite(number := float(label)) and "_" not in str(label):
            return number
    return name_key(label)


def class_positions(classes: np.ndarray, labels: Any) -> list[int | None]:
    """The class that each label names: exactly, or else alone, but for case, spaces and a number's spelling."""
    exact = {str(name): position for position, name in enumerate(classes.tolist())}
    loose: dict[float | str, int | None] = {}
    for name, position in exact.items():
        loose[_key(name)] = None if _key(name) in loose else position
    return [exact.get(str(label), loose.get(_key(label))) for label in labels]


def _spelled_as(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A label that names none of the classes stays as it is."""
    labels = list(dict.fromkeys(y.tolist()))
    positions = class_positions(classes, labels)
    known = classes.tolist()
    spelling = {label: label if at is None else known[at] for label, at in zip(labels, positions)}
    return np.array([spelling[label] for label in y.tolist()], object if None in positions else classes.dtype)
