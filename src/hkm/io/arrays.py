"""NumPy's .npy and .npz files, and Zarr stores. Nothing in them is unpickled."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.bands import bands_come_first, filled
from hkm.data.names import listed
from hkm.io.data import Data, Request, row_numbers
from hkm.runtime.errors import InputError, suggest
from hkm.runtime.on_disk import OnDisk, on_disk

ARRAY_SUFFIXES = (".npy", ".npz", ".zarr")

_PART = re.compile(r"train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?(?!ue)")
_INPUT_KEYS = ("x", "images", "data", "features", "inputs", "arr0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr1")
_PLAINLY = 8


def load_array(path: str | Path) -> Any:
    """The array of a .npy file, mapped into memory, or of a Zarr store."""
    if Path(path).suffix.lower() == ".zarr":
        if not hasattr(stored := _open_zarr(path), "shape"):
            raise InputError(f"{path} holds several arrays. Give it alone, and name the labels with --target.")
        return _lazy(stored)
    with _intact(path):
        array = np.load(path, mmap_mode="r")
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} holds several arrays. Give it the extension .npz.")
    return array


def are_labels_for(inputs: Path, labels: Path) -> bool:
    """Whether two files are X and y, and not two batches of inputs."""
    X, y = load_array(inputs), load_array(labels)
    return 0 < y.ndim <= min(X.ndim, 2) and len(X) == len(y) and X.shape != y.shape


def read_arrays(path: Path, labels: Path | None, request: Request) -> Data:
    if path.suffix.lower() == ".npz":
        with _intact(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            members = zipfile.ZipFile(file).infolist()
            sizes = {member.filename[:-4]: member.file_size for member in members if member.filename.endswith(".npy")}
            X, y = _from_archive(archive, sizes, path, request)
    elif path.suffix.lower() == ".zarr" and hasattr(store := _open_zarr(path), "arrays"):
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
    if request.reading.kind == "image":
        alone = y is None and _is_one_image(X, request) and not (X.ndim == 2 and path.suffix.lower() != ".npy")
        X = _images(np.asarray(X)[None] if alone else X, path, request)
    elif request.reading.kind == "series":
        X = _series(np.asarray(X)[None] if y is None and _is_one_recording(X, request) else X, path, request)
    elif X.ndim > 2:
        raise InputError(f"{path} has shape {X.shape}, but a table has only rows and columns.")
    return request.data(np.asarray(X)[:, None] if X.ndim == 1 else X, y, row_numbers(range(len(X))), "row")


def _open_zarr(path: str | Path) -> Any:
    try:
        import zarr
    except ModuleNotFoundError:
        raise InputError(f"Reading {path} needs the package zarr. Install hkm with its extra 'dask'.") from None
    try:
        return zarr.open(Path(path).absolute(), mode="r")
    except (ValueError, OSError):
        raise InputError(f"{path} is not a Zarr store, or it is damaged.") from None


def _lazy(stored: Any) -> Any:
    """A Zarr array of numbers stays where it is; any other is read."""
    if isinstance(array := on_disk(stored), OnDisk | np.ndarray):
        return array
    array = np.asarray(stored[...])
    return np.array(array.tolist()) if array.dtype.kind in "TO" else array


@contextmanager
def _intact(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # damaged bytes make zipfile and NumPy raise errors of every kind
        if "object" in str(error).lower() and "pickled" not in str(error):
            raise InputError(
                f"{path} holds Python objects, and opening those could run code. Save numbers, with NaN after "
                "the end of short series, and labels as y.astype(str)."
            ) from None
        raise InputError(f"{path} is not a NumPy file, or it is damaged or cut short.") from None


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
    X = _lazy(archive[inputs])
    spare.remove(inputs)
    if request.labels and not labels:
        labels = _label_keys(archive, roles, spare, X.shape[:1], path)
    request.notes.append(f"Read {listed([inputs, *labels])} from {path}.")
    columns = [np.asarray(_lazy(archive[key])) for key in labels]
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
    if X.ndim == 3 and min(X.shape[1:]) < _PLAINLY and max(X.shape[1:]) > 4 * min(X.shape[1:]):
        raise InputError(f"{path} has shape {X.shape}, which is more like signals than images. Say which with --kind.")
    return "image" if X.ndim > 2 else "table"


def _is_one_image(X: np.ndarray, request: Request) -> bool:
    bands = request.reading.channels or 1
    if X.ndim == 2:  # a far longer side betrays flattened rows
        return max(X.shape) < _PLAINLY * min(X.shape)
    return X.ndim == 3 and (X.shape[2] in (1, 3, bands) or (bands > 1 and len(X) == bands))


def _is_one_recording(X: np.ndarray, request: Request) -> bool:
    return X.ndim == 1 or (X.ndim == 2 and (request.reading.channels or 1) in X.shape)


def _images(X: np.ndarray, path: Path, request: Request) -> np.ndarray:
    if X.ndim not in (3, 4):
        raise InputError(f"{path} has shape {X.shape}, but images are (n, height, width) or (n, height, width, bands).")
    first = request.reading.channels_first
    if X.ndim == 4 and (bands_come_first(X.shape[1:]) if first is None else first):
        X = X.channels_last() if isinstance(X, OnDisk) else np.moveaxis(X, 1, -1)
        if first is None:
            request.notes.append("Took the bands to come first in each image; --channels-last says otherwise.")
    request.settle(channels=X.shape[3] if X.ndim == 4 else 1)
    if request.reading.nodata is None and X.dtype.kind in "bu":
        return X
    images = (
        filled(image, request.reading.nodata, f"Image {row} of {path}") for row, image in enumerate(on_disk(X), 1)
    )
    if request.reading.nodata is not None:
        return np.stack(list(images))
    for _ in images:  # only the check is wanted, and the array stays on disk
        pass
    return X


def _series(X: np.ndarray, path: Path, request: Request) -> Any:
    if X.ndim not in (2, 3):
        raise InputError(f"{path} has shape {X.shape}, but series are (n, length) or (n, length, channels).")
    if X.ndim == 3 and _channels_come_first(X.shape, path, request):
        X = X.channels_last() if isinstance(X, OnDisk) else X.swapaxes(1, 2)
    X = X[..., None] if X.ndim == 2 and not isinstance(X, OnDisk) else X
    request.settle(channels=(*X.shape, 1)[2])
    return X


def _channels_come_first(shape: tuple[int, ...], path: Path, request: Request) -> bool:
    _, second, third = shape
    if request.reading.channels_first is not None:
        return request.reading.channels_first
    if request.reading.channels in shape[1:]:
        return third != request.reading.channels
    if second < third < _PLAINLY * second:
        raise InputError(f"{path} has shape {shape}. Say where the channels are: --channels-first or --channels-last.")
    if second < third:
        request.notes.append(f"Took the channels to come first in {shape[1:]}; --channels-last says otherwise.")
    return second < third
