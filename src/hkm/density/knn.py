"""The k-nearest-neighbour estimate of a density."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hkm.density.base import Density, neighbor_count
from hkm.density.neighbors import NeighborIndex
from hkm.density.windows import log_ball
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError


@stored
class KNNDensity(Density):
    """p(x) = k / (n V(x)), where V(x) is the volume of the ball that reaches the k-th nearest training row.

    It converges at each point but **does not integrate to one**: its tails fall like |x|^-d, so its integral is
    infinite. Do not compare its scores with those of a true density. It is infinite where k rows coincide with x.

    Parameters
    ----------
    k : int or "sqrt", default="sqrt"
        The neighbour that the ball reaches. "sqrt" is the square root of the number of rows.

    Attributes
    ----------
    k_ : int
        The k in use.

    Examples
    --------
    >>> np.exp(KNNDensity(k=2).fit([[0], [1], [3], [9]]).score_samples([[2]]))
    array([0.25])
    """

    def __init__(self, *, k: int | str = "sqrt") -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the rows, and set `k_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.
        y : None
            Ignored, and there for pipelines.

        Returns
        -------
        self
            The fitted estimator.
        """
        points = self._training_rows(X)[0]
        self.k_, self.points_ = neighbor_count("k", self.k, len(points)), points
        self._search = NeighborIndex(points)
        return self

    def score_samples(self, X: ArrayLike | None = None) -> np.ndarray:
        """The natural log of the estimate at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), default=None
            The queries. Without them, each training row is scored by the others.

        Returns
        -------
        ndarray of shape (n_samples,)
            +inf where k training rows coincide with the query.
        """
        if X is not None:
            return super().score_samples(X)
        check_is_fitted(self)
        if self.k_ == len(self.points_):
            raise InputError(f"k is {self.k_}, so no row can be left out. Give a smaller k.")
        return self._from_radii(self._search.radii(self.points_, self.k_ + 1), len(self.points_) - 1)

    @cached_property
    def _search(self) -> NeighborIndex:
        return NeighborIndex(self.points_)

    def _log_density(self, X: np.ndarray) -> np.ndarray:
        return self._from_radii(self._search.radii(X, self.k_), len(self.points_))

    def _from_radii(self, radii: np.ndarray, count: int) -> np.ndarray:
        d = self.points_.shape[1]
        with np.errstate(divide="ignore"):
            return np.log(self.k_ / count) - log_ball(d) - d * np.log(radii)
