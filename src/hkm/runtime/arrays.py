"""Checks on arrays that are not a scikit-learn estimator's rows."""

from typing import Any

import numpy as np
from scipy import sparse

from hkm.runtime.errors import InputError


def float_array(name: str, given: Any, *, dtype: Any = None) -> np.ndarray:
    """A contiguous batch of finite numbers: float32 if it came so, else float64, unless `dtype` is given."""
    if sparse.issparse(given):
        raise InputError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError
        with np.errstate(over="ignore"):
            array = np.asarray(array, dtype or (np.float32 if array.dtype == np.float32 else np.float64), order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers whose items all have one shape.") from None
    if array.ndim < 2 or not array.size:
        raise InputError(f"{name} must hold at least one item, along its first axis; got shape {array.shape}.")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        item = int(np.argmin(np.isfinite(array).reshape(len(array), -1).all(axis=1)))
        raise InputError(f"Item {item} of {name} holds NaN, infinity or a number too large for {array.dtype}.")
    return array
