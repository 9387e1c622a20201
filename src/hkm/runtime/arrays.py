"""Checks on arrays that are not a scikit-learn estimator's rows."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from hkm.runtime.errors import InputError


def float_array(name: str, given: ArrayLike, *, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous batch of finite numbers: float32 if it came so, else float64, unless `dtype` is given."""
    if sparse.issparse(given):
        raise InputError(f"{name} is sparse, which is not supported. Pass {name}.toarray().")
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "biufO":
            raise TypeError
        if dtype is None:
            dtype = np.float32 if array.dtype == np.float32 else np.float64
        with np.errstate(over="ignore"):
            array = np.asarray(array, dtype, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers whose items all have one shape.") from None
    if array.ndim < 2 or not array.size:
        raise InputError(f"{name} must hold at least one item, along its first axis; got shape {array.shape}.")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        item = int(np.argmin(np.isfinite(array).reshape(len(array), -1).all(axis=1)))
        raise InputError(f"Item {item} of {name} holds NaN, infinity or a number too large for {array.dtype}.")
    return array
