"""The model file: safetensors, with the estimator's JSON tree in the header."""

import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

import hkm
from hkm.runtime.atomic import replacing
from hkm.runtime.codec import decode, encode
from hkm.runtime.errors import InputError

FORMAT = 1

# Importing these registers every class that a file may name.
_PACKAGES = ("hkm.auto", "hkm.density", "hkm.features", "hkm.io.data", "hkm.kernels", "hkm.machines")


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write any hkm estimator to `path`. An existing file is replaced only once the new one is whole."""
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "hkm": hkm.__version__, "model": encode(estimator, arrays)}
    plain = {name: np.asarray(array, array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}
    with replacing(path) as draft:
        draft.write_bytes(serialize(plain, metadata={"hkm": json.dumps(header, allow_nan=False)}))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code from the file is run."""
    if not Path(path).is_file():
        reason = "is a folder" if Path(path).is_dir() else "does not exist"
        raise InputError(f"The model file {path} {reason}.")
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            header = json.loads((file.metadata() or {})["hkm"])
            version, writer, tree = int(header["format"]), header["hkm"], header["model"]
            arrays = {name: file.get_tensor(name) for name in file.keys() if version <= FORMAT}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{path} is not an hkm model file, or it is damaged or cut short.") from None
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from hkm {writer}; this hkm reads formats up to {FORMAT}. Upgrade hkm."
        )
    for package in _PACKAGES:
        import_module(package)
    try:
        return decode(tree, arrays)
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from None
