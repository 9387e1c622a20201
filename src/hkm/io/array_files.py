"""Opening NumPy's files and Zarr stores. Nothing in them is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import OnDisk, on_disk


def load_array(path: str | Path) -> Any:
    """The array of a .npy file, mapped into memory, or of a Zarr store."""
    if Path(path).suffix.lower() == ".zarr":
        if not hasattr(stored := open_zarr(path), "shape"):
            raise InputError(f"{path} holds several arrays. Give it alone, and name the labels with --target.")
        return lazily(stored)
    with intact(path):
        array = np.load(path, mmap_mode="r")
    if not isinstance(array, np.ndarray):
        raise InputError(f"{path} holds several arrays. Give it the extension .npz.")
    return array


def open_zarr(path: str | Path) -> Any:
    try:
        import zarr
    except ModuleNotFoundError:
        raise InputError(f"Reading {path} needs the package zarr. Install hkm with its extra 'dask'.") from None
    try:
        return zarr.open(Path(path).absolute(), mode="r")
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, OSError):
        raise InputError(f"{path} is not a Zarr store, or it is damaged.") from None


def lazily(stored: Any) -> Any:
    """A Zarr array of numbers stays where it is; any other is read."""
    if isinstance(array := on_disk(stored), OnDisk | np.ndarray):
        return array
    array = np.asarray(stored[...])
    return np.array(array.tolist()) if array.dtype.kind in "TO" else array


@contextmanager
def intact(path: str | Path) -> Iterator[None]:
    """Whatever goes wrong in the block is an error that names the file."""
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
