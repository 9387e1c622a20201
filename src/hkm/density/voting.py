"""What classifiers that count votes share: priors, and a rule for ties that does not look at the classes' names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from hkm.data.copies import copied_examples, first_equal
from hkm.data.labels import class_factors, encode_labels
from hkm.density.base import check_item_shape, items
from hkm.kernels.base import Kernel, check_kernel
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import in_parts

ClassWeight = str | Mapping[Any, float] | None

_TIE = 1e-11  # votes this close, as a share, differ only by rounding
_PRIOR_SLACK = 0.02  # priors typed to two places, such as 0.33 three times, still count as summing to 1


class Voter(ClassifierMixin, BaseEstimator):
    """Votes are counted in columns that follow the classes' first appearance in the training data, not their names."""

    priors: ArrayLike | None
    class_weight: ClassWeight
    kernel: Kernel | None

    @in_parts
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the weighted votes. The winner of a tie is ahead by a part in 10^11.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Shares that sum to 1, in the order of `classes_`.
        """
        X = self._queries(X)
        return self._shares(X)[:, self.columns_]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the most votes; of several, the one with the nearest training example.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Items shaped like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _shares(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _keep(self, X: ArrayLike, y: ArrayLike) -> None:
        """Set `points_` and their `labels_`, `classes_` and their `columns_`, the `votes_` of each, and `kernel_`."""
        points = items(self, X, reset=True)
        self.classes_, codes = encode_labels(y, len(points))
        _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        votes = self._prior_factors(counts)
        if self.class_weight is not None:
            votes = votes * class_factors(self.class_weight, self.classes_, counts)
        if not votes.any():
            raise InputError("priors and class_weight leave every class with a weight of zero.")
        self.kernel_ = None if self.kernel is None else clone(check_kernel(self.kernel))
        order = np.argsort(firsts)
        self.columns_, self.votes_ = np.argsort(order), votes[order] / votes.max()
        self.points_, self.labels_ = points, self.columns_[codes]

    def _originals(self) -> np.ndarray:
        """For each example, the first of which it is a mere copy. It must be left out with those."""
        return copied_examples(first_equal(self.points_), self.labels_[:, None])

    def _prior_factors(self, counts: np.ndarray) -> np.ndarray:
        if self.priors is None:
            return np.ones(len(counts))
        try:
            priors = np.array(self.priors, np.float64)
        except (TypeError, ValueError):
            priors = np.empty(0)
        if priors.shape != counts.shape or not (priors.min() >= 0 and abs(priors.sum() - 1) < _PRIOR_SLACK):
            raise InputError(
                f"priors must be {len(counts)} probabilities that sum to 1, one for each class in sorted order; got "
                f"{self.priors!r}. For equal priors, class_weight='balanced' also works."
            )
        return priors / counts

    def _queries(self, X: ArrayLike) -> np.ndarray:
        return check_item_shape(items(self, X, reset=False), self.points_.shape[1:])

    def _decide(self, votes: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """Shares of `votes` (rows, classes). A tie, or a row with no vote, goes to the class that is `nearest`."""
        most = votes.max(axis=1)
        tied = (votes >= most[:, None] * (1 - _TIE)) & (self.votes_ > 0)
        rows = np.flatnonzero((tied.sum(axis=1) > 1) | (most == 0))
        distances = np.minimum(nearest[rows], np.finfo(float).max)  # finite, so that any tied class beats the rest
        winners = np.where(tied[rows], distances, np.inf).argmin(axis=1)
        shares = votes.copy()
        shares[rows, winners] = np.where(most[rows] > 0, most[rows] * (1 + _TIE), 1)
        return shares / shares.sum(axis=1, keepdims=True)

    def _marks(self, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For training `rows`, the sums by weight of: ones, right answers, and squared errors of the shares."""
        labels = self.labels_[rows]
        errors = np.einsum("ij,ij->i", shares, shares) - 2 * shares[np.arange(len(rows)), labels] + 1
        return np.array([np.ones(len(rows)), shares.argmax(axis=1) == labels, errors]) @ self.votes_[labels]
