"""scikit-learn's input contract, for transformers that also take images and signals."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from hkm.runtime.on_disk import OnDisk, on_disk, read_whole
from hkm.runtime.source import Lazy, Mapped, Source

_FLOATS = (np.float64, np.float32)


def check_items(estimator: BaseEstimator, X: ArrayLike, *, reset: bool, dtype: Sequence[type] = _FLOATS) -> np.ndarray:
    """`X` as a finite array with an item per row. `n_features_in_` is the length of its second axis."""
    return np.asarray(validate_data(estimator, read_whole(X), reset=reset, allow_nd=True, dtype=dtype))


def check_source(estimator: BaseEstimator, X: Any, *, reset: bool, dtype: Sequence[type] = _FLOATS) -> Source:
    """Like `check_items`, but files and arrays on disk stay there, and are checked as they are read."""
    X = on_disk(X)
    if not isinstance(X, Lazy) or (len(X.shape) == 1 and not isinstance(X, OnDisk)):
        return check_items(estimator, X, reset=reset, dtype=dtype)
    check_items(estimator, X[:1], reset=reset, dtype=dtype)
    return Mapped(partial(check_array, allow_nd=True, dtype=dtype), X, tuple(X.shape[1:]))


def shaped(items: Source, shape: tuple[int, ...]) -> Source:
    """The same items, each in `shape`."""
    return Mapped(lambda batch: batch.reshape(-1, *shape), items, shape)
