"""Several tags for each example, as an indicator matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from hkm.data.batches import is_frame
from hkm.data.labels import check_length
from hkm.runtime.errors import InputError


def is_indicator(y: Any) -> bool:
    """Whether `y` has several columns, and so cannot be one class for each example."""
    if isinstance(y, list | tuple):
        return (
            bool(y) and isinstance(y[0], list | tuple | set | np.ndarray) and any(np.size(list(row)) != 1 for row in y)
        )
    shape = y.shape if hasattr(type(y), "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def encode_tags(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The tags, which are a frame's columns or else numbers, and Boolean (n, tags)."""
    y = y.toarray() if sparse.issparse(y) else y
    check_length("y", y, count)
    try:
        values = np.asarray(y, np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not np.isin(values, (0, 1)).all():
        raise InputError(
            "A y with several columns stands for tags, and must hold only 0 and 1, with no gaps. scikit-learn's "
            "MultiLabelBinarizer makes one from lists of tags; for several numbers, use HKMRegressor."
        )
    names = list(y.columns) if is_frame(y) else list(range(values.shape[1]))
    if len(set(names)) < len(names):
        raise InputError("y has several columns of one name. Give each tag its own.")
    return np.array(names, object if any(isinstance(name, str) for name in names) else None), values > 0
