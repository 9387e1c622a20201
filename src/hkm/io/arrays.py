"""Inputs and labels among the arrays of .npy and .npz files and Zarr stores."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.names import listed
from hkm.io.array_files import intact, lazily, load_array, open_zarr
from hkm.io.data import Data, Request, row_numbers
from hkm.io.kinds import reader_for
from hkm.runtime.errors import InputError, suggest

ARRAY_SUFFIXES = (".npy", ".npz", ".zarr")

_PART = re.compile(r"train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?(?!ue)")
_INPUT_KEYS = ("x", "images", "data", "features", "inputs", "arr0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr1")
_LEAST_SIDE, _MOST_ASPECT = 8, 4  # items both narrower and more elongated than this may be signals


def are_labels_for(inputs: Path, labels: Path) -> bool:
    """Whether two files are X and y, and not two batches of inputs."""
    X, y = load_array(inputs), load_array(labels)
    return 0 < y.ndim <= min(X.ndim, 2) and len(X) == len(y) and X.shape != y.shape


def read_arrays(path: Path, labels: Path | None, request: Request) -> Data:
    if path.suffix.lower() == ".npz":
        with intact(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            members = zipfile.ZipFile(file).infolist()
            sizes = {member.filename[:-4]: member.file_size for member in members if member.filename.endswith(".npy")}
            X, y = _from_archive(archive, sizes, path, request)
    elif path.suffix.lower() == ".zarr" and hasattr(store := open_zarr(path), "arrays"):
        arrays = dict(sorted(store.arrays()))
        X, y = _from_archive(arrays, {key: array.size for key, array in arrays.items()}, path, request)
    else:
        labels = labels or next(map(Path, request.targets), None)
        X, y = load_array(path), None if labels is None else np.array(load_array(labels))
    if X.dtype.kind not in "biuf" or not X.ndim or not X.size:
        raise InputError(f"{path} must hold real numbers, but its array has type {X.dtype} and shape {X.shape}.")
    if y is not None:
        y = _checked_labels(y, len(X), labels or path)
    request.settle(kind=request.reading.kind or _kind(X, path))
    X = reader_for(request.reading.kind).from_array(X, path, request, y is not None)
    return request.data(X, y, row_numbers(range(len(X))), "row")


def _from_archive(archive: Any, sizes: dict[str, int], path: Path, request: Request) -> tuple[Any, np.ndarray | None]:
    keys = _keys_of_part(list(sizes), path, request)
    roles = {key: re.sub(r"[\W_]", "", _PART.sub("", key.lower())) for key in keys}
    remembered = [target for target in request.reading.targets if target in roles.values()]
    labels = [_named(target, roles, path) for target in request.targets or remembered]
    request.settle(targets=tuple(roles[key] for key in labels))
    spare = [key for key in keys if key not in labels]
    if not spare:
        raise InputError(f"{path} holds no array of inputs.")
    inputs = _usual(_INPUT_KEYS, roles, spare) or max(spare, key=sizes.__getitem__)
    X = lazily(archive[inputs])
    spare.remove(inputs)
    if request.labels and not labels:
        labels = _label_keys(archive, roles, spare, X.shape[:1], path)
    request.notes.append(f"Read {listed([inputs, *labels])} from {path}.")
    columns = [np.asarray(lazily(archive[key])) for key in labels]
    if len(columns) > 1:
        return X, np.column_stack([_checked_labels(column, len(X), path) for column in columns])
    return X, next(iter(columns), None)


def _keys_of_part(keys: list[str], path: Path, request: Request) -> list[str]:
    """Of an archive that holds splits, one split's keys: the training one to fit, else the test one."""
    parts: dict[str, list[str]] = {}
    for key in keys:
        if match := _PART.search(key.lower()):
            parts.setdefault(match[0].removesuffix("ing").removesuffix("ation").removesuffix("id"), []).append(key)
    if request.part is not None:
        if request.part not in parts:
            raise InputError(f"{path} has no part {request.part!r}. Its arrays are {listed(keys)}.")
        return parts[request.part]
    order = ("test", "val", "train") if request.fitted else ("train", "val", "test")
    unsplit = [key for key in keys if not _PART.search(key.lower())]
    if any(key.lower() in _INPUT_KEYS for key in unsplit):
        return unsplit
    return next((parts[part] for part in order if part in parts), keys)


def _named(target: str, roles: dict[str, str], path: Path) -> str:
    key = next((key for key, role in roles.items() if target.lower() in (key.lower(), role)), None)
    if key is None:
        hint = suggest(target, roles) or f" Its arrays are {listed(list(roles))}."
        raise InputError(f"{path} has no array {target!r}.{hint}")
    return key


def _usual(names: Sequence[str], roles: dict[str, str], keys: list[str]) -> str | None:
    return next((key for name in names for key in keys if roles[key] == name), None)


def _label_keys(
    archive: Any, roles: dict[str, str], spare: list[str], length: tuple[int, ...], path: Path
) -> list[str]:
    if usual := _usual(_LABEL_KEYS, roles, spare):
        return [usual]
    fitting = [key for key in spare if archive[key].shape[:1] == length]
    if len(fitting) > 1:
        raise InputError(f"The labels in {path} could be {listed(fitting)}. Say which with --target.")
    return fitting


def _checked_labels(y: np.ndarray, count: int, path: Path) -> np.ndarray:
    if y.ndim not in (1, 2) or len(y) != count or y.dtype.kind not in "biufSU":
        raise InputError(
            f"There are {count:,} items, but the labels in {path} have shape {y.shape} and type {y.dtype}."
        )
    return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y


def _kind(X: np.ndarray, path: Path) -> str:
    if X.ndim == 3 and min(X.shape[1:]) < _LEAST_SIDE and max(X.shape[1:]) > _MOST_ASPECT * min(X.shape[1:]):
        raise InputError(f"{path} has shape {X.shape}, which is more like signals than images. Say which with --kind.")
    return "image" if X.ndim > 2 else "table"
