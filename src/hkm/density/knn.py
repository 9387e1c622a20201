"""The k-nearest-neighbour estimate of a density."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hkm.density.base import Density, neighbor_count
from hkm.density.neighbors import Search
from hkm.density.windows import log_ball
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError


@stored
class KNNDensity(Density):
    """p(x) = k / (n V(x)), where V(x) is the volume of the ball that reaches the k-th nearest training row.

    It converges at each point but **does not integrate to one**: its tails fall like |x|^-d, so its integral is
    infinite. Do not compare its scores with those of a true density. It is infinite where k rows coincide with x.
    `k="sqrt"` is the root of the row count.

    >>> np.exp(KNNDensity(k=2).fit([[0], [1], [3], [9]]).score_samples([[2]]))
    array([0.25])
    """

    def __init__(self, *, k: int | str = "sqrt") -> None:
        self.k = k

    def fit(self, X: Any, y: Any = None) -> "KNNDensity":
        """Keep the rows and settle `k_`."""
        points = self._training_rows(X)[0]
        self.k_, self.points_ = neighbor_count("k", self.k, len(points)), points
        self._search = Search(points)
        return self

    def score_samples(self, X: Any = None) -> np.ndarray:
        """The log of the estimate at each row; without `X`, at each training row, from the others."""
        if X is not None:
            return super().score_samples(X)
        check_is_fitted(self)
        if self.k_ == len(self.points_):
            raise InputError(f"k is {self.k_}, so no row can be left out. Give a smaller k.")
        return self._from_radii(self._search.radii(self.points_, self.k_ + 1), len(self.points_) - 1)

    @cached_property
    def _search(self) -> Search:
        return Search(self.points_)

    def _log_density(self, X: np.ndarray) -> np.ndarray:
        return self._from_radii(self._search.radii(X, self.k_), len(self.points_))

    def _from_radii(self, radii: np.ndarray, count: int) -> np.ndarray:
        d = self.points_.shape[1]
        with np.errstate(divide="ignore"):
            return np.log(self.k_ / count) - log_ball(d) - d * np.log(radii)
