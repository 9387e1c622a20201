"""The k-nearest-neighbour rule."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hkm.density.base import neighbor_count
from hkm.density.neighbors import Search, without_self
from hkm.density.voting import Voter
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows

_SCORED_ROWS = 4000
_MOST_TRIED = 256


@stored
class KNNClassifier(Voter):
    """A vote among the k nearest training examples. A tie goes to the class with the nearest one.

    `k` is a number, "sqrt", or "auto" for the best leave-one-out accuracy. `priors` (in the order of `classes_`)
    and `class_weight` weigh the votes. With a `kernel`, distances are those between its features.

    >>> KNNClassifier(k=2).fit([[0], [1], [3]], ["a", "b", "b"]).predict([[0.4], [0.6]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self, *, k: int | str = "auto", priors: Any = None, class_weight: Any = None, kernel: Any = None
    ) -> None:
        self.k = k
        self.priors = priors
        self.class_weight = class_weight
        self.kernel = kernel

    def fit(self, X: Any, y: Any) -> "KNNClassifier":
        """Keep the examples, and settle `k_` and, for "auto", `validation_score_`."""
        if isinstance(self.k, str) and self.k not in ("auto", "sqrt"):
            raise InputError(f"k must be a whole number, 'auto' or 'sqrt'; got {self.k!r}.")
        self._keep(X, y)
        self._search = Search(self.points_, self.kernel_)
        self.validation_score_: float | None
        self.k_, self.validation_score_ = (
            self._choose() if self.k == "auto" else (neighbor_count("k", self.k, len(self.points_)), None)
        )
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Exact distances and indices (rows, n_neighbors) of the nearest training examples, nearest first.

        The arguments are scikit-learn's: `n_neighbors` defaults to `k_`, and without `X` the queries are the
        training examples, none of which is its own neighbour.
        """
        check_is_fitted(self)
        own = X is None
        queries = self.points_ if own else self._queries(X)
        k = neighbor_count("n_neighbors", self.k_ if n_neighbors is None else n_neighbors, len(self.points_) - own)
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.intp)
        for span, found in self._search.tiles(queries, k + own):
            distances[span], indices[span] = without_self(found, np.arange(span.start, span.stop)) if own else found
        return (distances, indices) if return_distance else indices

    @cached_property
    def _search(self) -> Search:
        return Search(self.points_, self.kernel_)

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
        most = min(count - 1, round(2 * count**0.5), _MOST_TRIED)
        rows, marks = draw_rows(count, _SCORED_ROWS), np.zeros((most, 3))
        for span, found in self._search.tiles(self.points_[rows], most + 1, label="Choosing k"):
            labels = self.labels_[without_self(found, rows[span])[1]]
            places, votes = self._first_places(labels), np.zeros((len(labels), len(self.classes_)))
            for k in range(most):
                votes += self._votes(labels[:, k : k + 1])
                marks[k] += self._marks(self._decide(votes, places), rows[span])
        best = int(np.lexsort((marks[:, 2], -marks[:, 1]))[0])
        return best + 1, float(marks[best, 1] / max(marks[best, 0], 1e-300))
