"""What the density estimators share."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.data.labels import check_weights
from hkm.runtime.errors import InputError, check_count
from hkm.runtime.on_disk import in_parts, read_whole


class Density(DensityMixin, BaseEstimator):
    """A subclass writes `fit` and `_log_density`."""

    @in_parts
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The natural log of the density at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            -inf where the density is zero.
        """
        check_is_fitted(self)
        return self._log_density(validate_data(self, X, reset=False, dtype=np.float64, order="C"))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.
        y : None
            Ignored, and there for pipelines.

        Returns
        -------
        float
            The sum of `score_samples`.
        """
        return float(self.score_samples(X).sum())

    def _log_density(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _training_rows(
        self, X: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A copy of the rows that have any weight, and their shares of it: None if all are alike."""
        X = np.asarray(validate_data(self, read_whole(X), dtype=np.float64, order="C", copy=True))
        weights = check_weights(sample_weight, len(X))
        if weights is None:
            return X, None
        shares = weights / weights.max()
        shares /= shares.sum()
        return X[shares > 0], shares[shares > 0]


def neighbor_count(name: str, given: int | str, count: int) -> int:
    """A number of neighbours among `count` rows: as given, or the root of `count` for "sqrt"."""
    if isinstance(given, str):
        if given != "sqrt":
            raise InputError(f"{name} must be a whole number or 'sqrt'; got {given!r}.")
        return round(count**0.5)
    if check_count(name, given) > count:
        raise InputError(f"{name} is {given}, but there are too few rows for that: n_samples = {count}.")
    return int(given)


def items(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> np.ndarray:
    """Finite rows or images, in float32 where that holds them exactly and else in float64."""
    if not reset:
        check_is_fitted(estimator)
    X = np.asarray(validate_data(estimator, read_whole(X), reset=reset, allow_nd=True, dtype="numeric"))
    if not X.size:
        raise InputError(f"Each item of X must hold at least one number; got shape {X.shape}.")
    return np.ascontiguousarray(X, np.float32 if np.can_cast(X.dtype, np.float32) else np.float64)


def check_item_shape(X: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if X.shape[1:] != shape:
        raise InputError(f"X has items of shape {X.shape[1:]}, but those given to fit had shape {shape}.")
    return X
