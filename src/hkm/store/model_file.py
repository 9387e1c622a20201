"""The model file: safetensors, with the estimator's JSON tree in the header."""

import json
import os
from hashlib import sha256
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
    path = _checked(path)
    arrays: dict[str, np.ndarray] = {}
    tree = encode(estimator, arrays)
    plain = {name: np.asarray(array, array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "hkm": hkm.__version__, "sha256": _digest(tree, plain), "model": tree}
    with replacing(path) as draft:
        draft.write_bytes(serialize(plain, metadata={"hkm": json.dumps(header, allow_nan=False)}))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code from the file is run."""
    if not (path := _checked(path)).is_file():
        reason = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The model file {path} {reason}.")
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            header = json.loads((file.metadata() or {})["hkm"])
            if (version := header["format"]) <= FORMAT:
                tree, arrays = header["model"], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                if version != FORMAT or header["sha256"] != _digest(tree, arrays):
                    raise ValueError
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not an hkm model file, or it is damaged or cut short.") from None
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from the newer hkm {header.get('hkm')}; this hkm reads formats up to "
            f"{FORMAT}. Upgrade hkm."
        )
    for package in _PACKAGES:
        import_module(package)
    try:
        return decode(tree, arrays)
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from None


def _checked(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file; got {path!r:.80}. The order is hkm.save(estimator, path).")
    return Path(os.path.expanduser(path))


def _digest(tree: Any, arrays: dict[str, np.ndarray]) -> str:
    """A changed bit anywhere would otherwise give a model that is quietly wrong."""
    listing = [[name, array.dtype.name, array.shape] for name, array in sorted(arrays.items())]
    digest = sha256(json.dumps([tree, listing]).encode())
    for name in sorted(arrays):
        little = np.asarray(arrays[name], arrays[name].dtype.newbyteorder("<"), order="C")
        digest.update(little.reshape(-1).view("u1").data)
    return digest.hexdigest()
