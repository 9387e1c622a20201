"""What users pass as `X`, told apart by its type.

A frame answers to the names of its columns as attributes, so nothing here asks an object what attributes it has.
"""

import os
from typing import Any

import numpy as np
from scipy import sparse

from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import on_disk
from hkm.runtime.source import Lazy


class Dataset:
    """Inputs together with their labels, as `hkm.read` returns them."""


def is_frame(X: object) -> bool:
    """Whether `X` is a data frame, of pandas, Polars or another library."""
    return hasattr(type(X), "columns")


def is_pandas(X: object) -> bool:
    """Whether `X` is a pandas frame or column."""
    return hasattr(type(X), "iloc")


def is_listed(X: Any) -> bool:
    """Whether the batch `X` is a list of items, which may differ in shape."""
    return isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object)


def as_batch(X: Any) -> Any:
    """`X` with one item per example: a NumPy array, an `OnDisk`, `LazyImages`, a list, a tuple or a data frame."""
    if sparse.issparse(X):
        raise InputError("Sparse input is not supported. Pass X.toarray().")
    if isinstance(X, str | os.PathLike):
        raise InputError(f"X is a path. Open it first: data = hkm.read({str(X)!r}), then pass data.X.")
    if isinstance(X, Dataset):
        raise InputError("X is a result of hkm.read. Unpack it: X, y = hkm.read(path).")
    if isinstance(X, list | tuple) or is_frame(X):
        return X
    X = on_disk(X)
    if isinstance(X, Lazy):
        return X
    X = np.asanyarray(X)
    if X.ndim == 0:
        raise InputError(f"X must hold one item per example; got {X!r:.80}.")
    return X
