"""What all supervised estimators share: labels and weights in, labels and probabilities out."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from hkm.machines.task import LeftOut, Task
from hkm.runtime.errors import InputError, check_count, check_number, suggest


class Classifier(ClassifierMixin, BaseEstimator):
    """`fit` calls `_task` and then `_calibrate`; `_scores(X)` checks its input and estimates the one-hot targets."""

    def _scores(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _task(self, y: Any, count: int, sample_weight: Any = None, groups: Any = None) -> Task:
        """The task for `count` examples. Sets `classes_`, and reads the parameter `class_weight` if there is one."""
        self.classes_, codes = encode_labels(y, count)
        weights = check_weights(sample_weight, count)
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            factors = _class_factors(class_weight, self.classes_, np.bincount(codes, weights))
            weights = check_weights(factors[codes] * (1 if weights is None else weights), count)
        targets = np.zeros((count, len(self.classes_)))
        targets[np.arange(count), codes] = 1
        return Task(targets, True, weights, _group_codes(groups, count, weights))

    def _calibrate(self, task: Task, left_out: LeftOut) -> None:
        """Set `sharpness_` and `validation_score_`."""
        task = task[left_out.rows]
        self.sharpness_ = task.sharpness(left_out.scores)
        self.validation_score_ = task.score(left_out.scores)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each input, of the type that `fit` was given."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any) -> np.ndarray:
        """A score per class; with two classes, one number that is positive for `classes_[1]`."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of the scores, at the sharpness that suited the left-out training examples best."""
        return special.softmax(self._scores(X) * self.sharpness_, axis=1)


class Regressor(RegressorMixin, BaseEstimator):
    """`fit` calls `_task` and then `_calibrate`; `_scores(X)` checks its input and returns (n, outputs)."""

    def _scores(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _task(self, y: Any, count: int, sample_weight: Any = None, groups: Any = None) -> Task:
        """The task for `count` examples. Sets `target_shape_`, the shape of one prediction."""
        _check_length("y", y, count)
        try:
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        except ValueError as error:
            raise InputError(f"A regressor's y must hold finite numbers, one or one row per example. {error}") from None
        self.target_shape_ = y.shape[1:]
        weights = check_weights(sample_weight, count)
        return Task(y.reshape(count, -1), False, weights, _group_codes(groups, count, weights))

    def _calibrate(self, task: Task, left_out: LeftOut) -> None:
        """Set `validation_score_`."""
        self.validation_score_ = task[left_out.rows].score(left_out.scores)

    def predict(self, X: Any) -> np.ndarray:
        """An estimate per input, shaped like the rows of `y`."""
        return self._scores(X).reshape(-1, *self.target_shape_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def seed_of(random_state: Any) -> int:
    """A whole number from scikit-learn's `random_state`: a number, None or a RandomState."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return check_count("random_state", random_state, least=0, most=2**32 - 1)


def encode_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each example's place among them."""
    _check_length("y", y, count)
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
        raise InputError(f"y holds one class, {classes.tolist()[0]!r}. A classifier needs at least two.")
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


def _check_length(name: str, given: Any, count: int) -> None:
    if given is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    length = len(given) if isinstance(given, list | tuple) else (np.asarray(given).shape or (1,))[0]
    if length != count:
        raise InputError(f"X has {count:,} examples but {name} has {length:,}. They need one entry each per example.")
    if not count:
        raise InputError("Found 0 sample(s): X and y are empty. Fitting needs examples.")


def _class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise InputError(f"class_weight must be None, 'balanced' or a dict from class to weight; got {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):  # a fold may lack a class
        raise InputError(f"class_weight names {unknown[0]!r}, which is not a class in y.{suggest(unknown[0], labels)}")
    return np.array([check_number("A class weight", class_weight.get(label, 1.0), least=0) for label in labels])


def _group_codes(groups: Any, count: int, weights: np.ndarray | None) -> np.ndarray | None:
    if groups is None:
        return None
    _check_length("groups", groups, count)
    codes = pd.factorize(column_or_1d(np.asarray(groups, object)))[0]
    if codes.min() < 0:
        raise InputError(f"groups has no value for example {codes.argmin()}.")
    if len(np.unique(codes if weights is None else codes[weights > 0])) < 2:
        raise InputError("groups names a single group, so none can be left out. Give two or more, or no groups.")
    return codes
