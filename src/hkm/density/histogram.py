"""A histogram in any dimension."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hkm.density.bandwidths import column_deviations, effective_count
from hkm.density.base import Density
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_count
from hkm.runtime.sampling import RandomState, generator
from hkm.runtime.values import frozen_array

_FURTHEST_CELL = 2.0**52  # past this a float64 no longer tells neighbouring cells apart
_SCOTT = 3.5  # Scott's rule: about the best width for normal data, in deviations times n^(-1/(d + 2))
_SLACK = 1e-9  # of a cell, so that 0.3 is on the edge of cells 0.1 wide although 0.3 / 0.1 < 3


@stored
class HistogramDensity(Density):
    """The share of the weight in a query's cell, over the cell's volume. Only occupied cells are stored.

    Cell i holds origin + i width <= x < origin + (i + 1) width.

    Parameters
    ----------
    width : float, array-like of shape (n_features,) or "auto", default="auto"
        The sides of a cell. "auto" is Scott's rule, 3.5 standard deviations times n^(-1/(d + 2)).
    origin : float or array-like of shape (n_features,), default=None
        A corner of a cell. By default it is each column's least training value.

    Attributes
    ----------
    width_, origin_ : ndarray of shape (n_features,)
        Those in use.
    cells_ : ndarray of shape (n_cells, n_features)
        The whole-number indices i of the occupied cells.
    weights_ : ndarray of shape (n_cells,)
        Their shares of the weight, which sum to 1.

    Examples
    --------
    >>> np.exp(HistogramDensity(width=2).fit([[0], [1], [3], [9]]).score_samples([[0.5], [5]]))
    array([0.25, 0.  ])
    """

    def __init__(self, *, width: ArrayLike | str = "auto", origin: ArrayLike | None = None) -> None:
        self.width = width
        self.origin = origin

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the occupied `cells_` and their `weights_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.
        y : None
            Ignored, and there for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. Only their ratios matter.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, shares = self._training_rows(X, sample_weight)
        d = X.shape[1]
        if isinstance(self.width, str):
            if self.width != "auto":
                raise InputError(f"width must be a number, one for each column, or 'auto'; got {self.width!r}.")
            self.width_ = _SCOTT * column_deviations(X, shares) * effective_count(X, shares) ** (-1 / (d + 2))
        else:
            self.width_ = _per_column("width", self.width, d)
            if self.width_.min() <= 0:
                raise InputError(f"width must be above 0; got {self.width!r}.")
        self.origin_ = X.min(axis=0) if self.origin is None else _per_column("origin", self.origin, d)
        cells = self._cells(X)
        if np.abs(cells).max() >= _FURTHEST_CELL:
            raise InputError("Some rows are too many cells from the origin to count exactly. Give a larger width.")
        _, firsts, places = np.unique(_keys(cells), return_index=True, return_inverse=True)
        self.cells_ = cells[firsts]
        self.weights_ = np.bincount(places) / len(X) if shares is None else np.bincount(places, shares)
        return self

    def sample(self, n_samples: int = 1, *, random_state: RandomState = None) -> np.ndarray:
        """Rows drawn from the density.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.
        random_state : int, RandomState or None, default=None
            Seeds the draw.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The drawn rows.
        """
        check_is_fitted(self)
        rng = generator(random_state)
        cells = rng.choice(self.cells_, check_count("n_samples", n_samples, least=0), p=self.weights_)
        return self.origin_ + (cells + rng.random(cells.shape)) * self.width_

    def _cells(self, X: np.ndarray) -> np.ndarray:
        places = np.floor((X - self.origin_) / self.width_ + _SLACK)
        return np.clip(places, -_FURTHEST_CELL, _FURTHEST_CELL).astype(np.int64)

    def _log_density(self, X: np.ndarray) -> np.ndarray:
        known, asked = _keys(self.cells_), _keys(self._cells(X))
        places = np.minimum(np.searchsorted(known, asked), len(known) - 1)
        return np.where(known[places] == asked, np.log(self.weights_[places]) - np.log(self.width_).sum(), -np.inf)


def _per_column(name: str, given: ArrayLike, dimension: int) -> np.ndarray:
    numbers = frozen_array(name, given, dtype=np.float64)
    if numbers.shape not in ((), (dimension,)):
        raise InputError(f"{name} must be a number, or one for each of the {dimension} columns; got {given!r}.")
    return numbers * np.ones(dimension)


def _keys(cells: np.ndarray) -> np.ndarray:
    """One string of bytes per row, which sort as the rows do, on any machine."""
    return np.ascontiguousarray(cells + int(_FURTHEST_CELL), ">u8").view(f"S{8 * cells.shape[1]}")[:, 0]
