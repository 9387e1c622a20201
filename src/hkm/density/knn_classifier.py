"""The k-nearest-neighbour rule."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hkm.density.base import neighbor_count
from hkm.density.neighbors import Found, NeighborIndex, without_self
from hkm.density.voting import ClassWeight, Voter
from hkm.kernels.base import Kernel
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows

_SCORED_ROWS = 4000  # left-out rows, whose accuracy then has a standard error below 0.8%
_MOST_TRIED = 256  # the search slows as k grows, and the accuracy hardly changes among such large ones


@stored
class KNNClassifier(Voter):
    """A vote among the k nearest training examples. A tie goes to the class with the nearest one.


    Parameters
    ----------
    k : int, "sqrt" or "auto", default="auto"
        The neighbours that vote. "sqrt" is the square root of the number of examples, and "auto" is the k of the
        best leave-one-out accuracy.
    priors : array-like of shape (n_classes,), default=None
        In the order of `classes_`. By default they are the classes' frequencies.
    class_weight : "balanced" or dict, default=None
        A weight for each class, which multiplies its prior.
    kernel : Kernel, default=None
        Distances are those between this kernel's features. By default they are Euclidean.

    Attributes
    ----------
    k_ : int
        The k in use.
    kernel_ : Kernel or None
        A copy of `kernel`.
    validation_score_ : float or None
        The leave-one-out accuracy of what "auto" chose; None if nothing was chosen.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> KNNClassifier(k=2).fit([[0], [1], [3]], ["a", "b", "b"]).predict([[0.4], [0.6]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        *,
        k: int | str = "auto",
        priors: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.k = k
        self.priors = priors
        self.class_weight = class_weight
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep the examples, and set `k_`. A float array is kept without a copy, so leave it unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows, signals or images of finite numbers.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        if isinstance(self.k, str) and self.k not in ("auto", "sqrt"):
            raise InputError(f"k must be a whole number, 'auto' or 'sqrt'; got {self.k!r}.")
        self._keep(X, y)
        self._search = NeighborIndex(self.points_, self.kernel_)
        self.validation_score_: float | None = None
        if self.k == "auto":
            self.k_, self.validation_score_ = self._choose()
        else:
            self.k_ = neighbor_count("k", self.k, len(self.points_))
        return self

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Found | np.ndarray:
        """The exact nearest training examples of each query, nearest first.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...), default=None
            The queries. Without them they are the training examples, none of which is its own neighbour.
        n_neighbors : int, default=None
            How many to find; by default `k_`.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_neighbors)
            Only if `return_distance` is true.
        indices : ndarray of shape (n_samples, n_neighbors)
            Rows of the training data.
        """
        check_is_fitted(self)
        own = X is None
        queries = self.points_ if X is None else self._queries(X)
        k = neighbor_count("n_neighbors", self.k_ if n_neighbors is None else n_neighbors, len(self.points_) - own)
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.intp)
        for span, found in self._search.tiles(queries, k + own):
            distances[span], indices[span] = without_self(found, np.arange(span.start, span.stop)) if own else found
        return (distances, indices) if return_distance else indices

    @cached_property
    def _search(self) -> NeighborIndex:
        return NeighborIndex(self.points_, self.kernel_)

    def _shares(self, X: np.ndarray) -> np.ndarray:
        shares = np.empty((len(X), len(self.classes_)))
        for span, (_, indices) in self._search.tiles(X, self.k_):
            labels = self.labels_[indices]
            shares[span] = self._decide(self._votes(labels), self._first_places(labels))
        return shares

    def _votes(self, labels: np.ndarray) -> np.ndarray:
        classes = len(self.classes_)
        cells = labels + classes * np.arange(len(labels))[:, None]
        return np.bincount(cells.ravel(), minlength=len(labels) * classes).reshape(-1, classes) * self.votes_

    def _first_places(self, labels: np.ndarray) -> np.ndarray:
        """The rank of each class's nearest neighbour."""
        places = np.full((len(labels), len(self.classes_)), np.inf)
        np.minimum.at(places, (np.arange(len(labels))[:, None], labels), np.arange(labels.shape[1], dtype=float))
        return places

    def _choose(self) -> tuple[int, float]:
        """One search serves every k. Of equally accurate ones, that with the best probabilities wins."""
        count = len(self.points_)
        originals = self._originals()
        common = np.bincount(originals)[originals] > _MOST_TRIED  # such a row recurs in new data too
        originals[common] = np.flatnonzero(common)
        largest = int(np.bincount(originals).max())
        most = min(count - largest, round(2 * count**0.5), _MOST_TRIED)
        rows, marks = draw_rows(count, _SCORED_ROWS), np.zeros((most, 3))
        for span, found in self._search.tiles(self.points_[rows], most + largest, label="Choosing k"):
            own = originals[found[1]] == originals[rows[span], None]  # the row itself, and its copies
            others = np.take_along_axis(found[1], np.argsort(own, axis=1, kind="stable")[:, :most], axis=1)
            labels = self.labels_[others]
            places, votes = self._first_places(labels), np.zeros((len(labels), len(self.classes_)))
            for k in range(most):
                votes += self._votes(labels[:, k : k + 1])
                marks[k] += self._marks(self._decide(votes, places), rows[span])
        weights, right, errors = marks.T
        best = int(np.lexsort((errors, -right))[0])
        return best + 1, float(right[best] / (weights[best] or 1))
