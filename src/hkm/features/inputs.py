"""scikit-learn's input contract, for transformers that also take images and signals."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data


def check_items(estimator: Any, X: Any, *, reset: bool, dtype: Any = (np.float64, np.float32)) -> np.ndarray:
    """`X` as a finite array with an item per row. `n_features_in_` is the length of its second axis."""
    return np.asarray(validate_data(estimator, X, reset=reset, allow_nd=True, dtype=dtype))
