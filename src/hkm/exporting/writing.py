"""`hkm.export`."""

import os
from pathlib import Path
from typing import Any

from hkm.runtime.atomic import check_writable, replacing
from hkm.runtime.errors import InputError


def export(model: Any, path: str | os.PathLike[str], *, X: Any = None) -> float:
    """Write a fitted model as one ONNX file, having checked that ONNX Runtime gives hkm's answers.

    The file takes decoded pixels, samples or raw columns, and gives the `prediction` and, as they apply, the
    `probabilities`, the `score` and the `map`. It needs the extra `onnx`.

    Parameters
    ----------
    model : HKMClassifier, HKMRegressor or HKMDetector
        A fitted model with no backbone.
    path : str or path-like
        The file to write.
    X : array-like, list, data frame or image files, optional
        Inputs on a few of which the file is checked. By default they are generated.

    Returns
    -------
    float
        The largest difference that the check found: in probabilities, or as a share of the targets' deviation.

    Raises
    ------
    InputError
        If a part of the model cannot be exported, which the message names, or if the check fails.

    Examples
    --------
    >>> import hkm, tempfile
    >>> from sklearn.datasets import load_iris
    >>> model = hkm.HKMClassifier(effort="low").fit(*load_iris(return_X_y=True))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     hkm.export(model, f"{folder}/iris.onnx") < 1e-3
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file; got {path!r:.80}. The order is hkm.export(model, path).")
    if not hasattr(model, "model_"):
        raise InputError(f"Only a fitted HKMClassifier, HKMRegressor or HKMDetector exports; got {model!r:.80}.")
    check_writable(path := Path(path).expanduser())
    try:
        from hkm.exporting.assembly import checked_file
    except ModuleNotFoundError as error:
        raise InputError(f"Export needs the package {error.name}. Install hkm with its extra 'onnx'.") from None
    file, difference = checked_file(model, X)
    with replacing(path) as draft:
        draft.write_bytes(file)
    return difference
