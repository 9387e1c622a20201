"""The model file: safetensors, with the estimator's JSON tree in the header."""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize

import hkm
from hkm.runtime.atomic import replacing
from hkm.runtime.codec import decode, encode
from hkm.runtime.errors import InputError
from hkm.schema.records import FORMAT


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write any hkm estimator to a model file, with all its preprocessing.

    The file holds the estimator's parameters, its fitted attributes and what `set_output` chose. Requests for metadata
    routing are left out, and so, with a warning, are attributes of your own. Pickle keeps both.

    Parameters
    ----------
    estimator : estimator
        One of hkm's estimators, fitted or not.
    path : str or path-like
        Where to write. An existing file is replaced only once the new one is whole.

    Raises
    ------
    InputError
        If the estimator holds code of your own, such as a kernel or a callable. Pickle takes those.

    Examples
    --------
    >>> import hkm, tempfile
    >>> model = hkm.KNNClassifier(k=1).fit([[0], [1], [8], [9]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     hkm.save(model, f"{folder}/model.hkm")
    """
    path = _checked(path)
    arrays: dict[str, np.ndarray] = {}
    tree = encode(estimator, arrays)
    plain = {name: np.asarray(array, array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}
    header = {"format": FORMAT, "hkm": hkm.__version__, "sha256": _digest(tree, plain), "model": tree}
    with replacing(path) as draft:
        draft.write_bytes(serialize(plain, metadata={"hkm": json.dumps(header, allow_nan=False)}))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this version of hkm or an earlier one. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The estimator, which answers as it did when it was saved.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a model file, or of a later format.

    Examples
    --------
    >>> import hkm, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     hkm.save(hkm.KNNClassifier(k=3), f"{folder}/model.hkm")
    ...     hkm.load(f"{folder}/model.hkm")
    KNNClassifier(k=3)
    """
    if not (path := _checked(path)).is_file():
        reason = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The model file {path} {reason}.")
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            header = json.loads((file.metadata() or {})["hkm"])
            if (version := header["format"]) <= FORMAT:
                tree, arrays = header["model"], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                if version not in range(1, FORMAT + 1) or header["sha256"] != _digest(tree, arrays):
                    raise ValueError
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not an hkm model file, or it is damaged or cut short.") from None
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, from the newer hkm {header.get('hkm')}; this hkm reads formats up to "
            f"{FORMAT}. Upgrade hkm."
        )
    try:
        return decode(tree, arrays, int(version))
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
