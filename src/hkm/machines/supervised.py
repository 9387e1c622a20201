"""What all supervised estimators share: labels and weights in, labels and probabilities out."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

from hkm.data.labels import check_length, check_weights, class_factors, encode_labels
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression
from hkm.machines.task import LeftOut, Task
from hkm.runtime.errors import InputError

_LARGEST_TARGET = 1e150  # sums of squared errors must stay within float64


class Classifier(ClassifierMixin, BaseEstimator):
    """`fit` calls `_task` and then `_calibrate`; `_scores(X)` checks its input and estimates the one-hot targets."""

    def _scores(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _task(self, y: Any, count: int, sample_weight: Any = None, groups: Any = None) -> Classification:
        """The task for `count` examples. Sets `classes_`, and reads the parameter `class_weight` if there is one."""
        self.classes_, codes = encode_labels(y, count)
        weights = check_weights(sample_weight, count)
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            factors = class_factors(class_weight, self.classes_, np.bincount(codes, weights))
            weights = check_weights(factors[codes] * (1 if weights is None else weights), count)
        targets = Classification.targets_of(codes, len(self.classes_))
        return Classification(targets, weights, group_codes(groups, count, weights))

    def _calibrate(self, task: Task, left_out: LeftOut) -> None:
        """Set `temperature_` and `validation_score_`."""
        task = task[left_out.rows]
        assert isinstance(task, Classification)
        self.temperature_ = task.temperature(left_out.scores)
        self.validation_score_ = task.score(left_out.scores)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each input.

        Parameters
        ----------
        X : array-like
            Inputs of the kind and shape that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            Labels of the type that `fit` was given.
        """
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class, before calibration.

        Parameters
        ----------
        X : array-like
            Inputs of the kind and shape that `fit` was given.

        Returns
        -------
        ndarray of shape (n, classes), or (n,) for two classes
            With two classes it is positive for `classes_[1]`.
        """
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax of the scores, at the temperature that suited the left-out training examples best.

        Parameters
        ----------
        X : array-like
            Inputs of the kind and shape that `fit` was given.

        Returns
        -------
        ndarray of shape (n, classes)
            Probabilities, in the order of `classes_`.
        """
        return Classification.link(self._scores(X) / self.temperature_)


class Regressor(RegressorMixin, BaseEstimator):
    """`fit` calls `_task` and then `_calibrate`; `_scores(X)` checks its input and returns (n, outputs)."""

    def _scores(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def _task(self, y: Any, count: int, sample_weight: Any = None, groups: Any = None) -> Regression:
        """The task for `count` examples. Sets `target_shape_`, the shape of one prediction."""
        check_length("y", y, count)
        try:
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        except ValueError as error:
            raise InputError(f"A regressor's y must hold finite numbers, one or one row per example. {error}") from None
        if (largest := np.abs(y).max()) > _LARGEST_TARGET or 0 < largest < 1 / _LARGEST_TARGET:
            raise InputError(
                f"The largest number in y has the size {largest:.3g}, but squared errors can be summed only between "
                f"{1 / _LARGEST_TARGET:g} and {_LARGEST_TARGET:g}. Give y in another unit."
            )
        self.target_shape_ = y.shape[1:]
        weights = check_weights(sample_weight, count)
        return Regression(y.reshape(count, -1), weights, group_codes(groups, count, weights))

    def _calibrate(self, task: Task, left_out: LeftOut) -> None:
        """Set `validation_score_`."""
        self.validation_score_ = task[left_out.rows].score(left_out.scores)

    def predict(self, X: Any) -> np.ndarray:
        """An estimate of the targets of each input.

        Parameters
        ----------
        X : array-like
            Inputs of the kind and shape that `fit` was given.

        Returns
        -------
        ndarray of shape (n,) or (n, targets)
            Shaped like the rows of `y`.
        """
        return self._scores(X).reshape(-1, *self.target_shape_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def group_codes(groups: Any, count: int, weights: np.ndarray | None) -> np.ndarray | None:
    if groups is None:
        return None
    check_length("groups", groups, count)
    groups = np.asarray(groups, object)
    if groups.size != count:
        raise InputError(f"groups needs one value for each example; got shape {groups.shape}. Join several into one.")
    codes = pd.factorize(groups.ravel())[0]
    if codes.min() < 0:
        raise InputError(f"groups has no value for example {codes.argmin()}.")
    if len(np.unique(codes if weights is None else codes[weights > 0])) < 2:
        raise InputError("groups names a single group, so none can be left out. Give two or more, or no groups.")
    return codes
