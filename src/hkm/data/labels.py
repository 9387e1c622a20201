"""Checks on labels and weights, as scikit-learn's users give them."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from hkm.runtime.errors import InputError, check_number, suggest


def encode_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each example's place among them."""
    check_length("y", y, count)
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, object)  # NumPy would turn NaN and numbers into text
    y = column_or_1d(y, warn=True)
    if (missing := pd.isna(y)).any():
        raise InputError(f"y has no label (NaN or None) for example {missing.argmax()}. Leave such examples out.")
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError:
        raise InputError("y mixes labels of several types, such as text and numbers. Give them one type.") from None
    if y.dtype.kind == "f" or (y.dtype == object and not isinstance(classes[0], str | Integral)):
        check_classification_targets(y)
    if len(classes) < 2:
        raise InputError(
            f"y holds one class, {classes.tolist()[0]!r}. A classifier needs at least two. To learn from good examples "
            "alone, use HKMDetector (hkm fit --detect)."
        )
    return classes, codes


def check_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    """Float64 weights (count,), or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,):
        raise InputError(f"sample_weight needs one number for each of {count} examples; got shape {weights.shape}.")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise InputError("The weights must be finite, not negative and not all zero.")
    return weights


def check_length(name: str, given: Any, count: int) -> None:
    if given is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    length = len(given) if isinstance(given, list | tuple) else (np.asarray(given).shape or (1,))[0]
    if length != count:
        raise InputError(f"X has {count:,} examples but {name} has {length:,}. They need one entry each per example.")
    if not count:
        raise InputError("Found 0 sample(s): X and y are empty. Fitting needs examples.")


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise InputError(f"class_weight must be None, 'balanced' or a dict from class to weight; got {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):  # a fold may lack a class
        raise InputError(f"class_weight names {unknown[0]!r}, which is not a class in y.{suggest(unknown[0], labels)}")
    return np.array([check_number("A class weight", class_weight.get(label, 1.0), least=0) for label in labels])
