"""Classification by prior times Parzen density."""

from math import ceil
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hkm.density.bandwidths import Scaling, check_bandwidth
from hkm.density.distances import KernelDistance, RowDistance
from hkm.density.sums import WindowSum
from hkm.density.voting import ClassWeight, Voter
from hkm.density.windows import Window
from hkm.kernels.base import Kernel, Prepared
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles

_SCORED_ROWS = 2000  # left-out rows, each of which is summed over all the others at every bandwidth
_TRIED = 32  # bandwidths, close enough together that the error hardly changes from one to the next
_TIED = 1e-4  # mean squared errors this close count as equal
_PROBES, _FEWEST_TARGETS = 32, 64  # rows between which distances are sampled: only two medians are needed
_WIDEST = 3  # median distances: such a window is nearly flat over the data
_NARROWEST = 1 / 16  # of the median distance to a nearest neighbour: such a window is the 1-NN rule


@stored
class ParzenClassifier(Voter):
    """The class with the largest prior times Parzen density. Where every window is empty, the nearest example's.


    Parameters
    ----------
    bandwidth : float, array-like or "auto", default="auto"
        A number, one for each column, or a matrix that stands for their squares; with a `kernel`, only a number.
        "auto" is the one number whose leave-one-out probabilities have the least squared error.
    window : {"gaussian", "cube", "epanechnikov", "triangular"}, default="gaussian"
        The window's shape. With a `kernel`, the cube becomes a ball.
    priors : array-like of shape (n_classes,), default=None
        In the order of `classes_`. By default they are the classes' frequencies.
    class_weight : "balanced" or dict, default=None
        A weight for each class, which multiplies its prior.
    kernel : Kernel, default=None
        Distances are those between this kernel's features. By default they are Euclidean.

    Attributes
    ----------
    bandwidth_ : float or ndarray
        The bandwidth in use.
    kernel_ : Kernel or None
        A copy of `kernel`.
    validation_score_ : float or None
        The leave-one-out accuracy of what "auto" chose; None if nothing was chosen.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> ParzenClassifier(bandwidth=1, window="cube").fit([[0], [3]], ["a", "b"]).predict([[2]]).tolist()
    ['b']
    """

    def __init__(
        self,
        *,
        bandwidth: ArrayLike | str = "auto",
        window: str = "gaussian",
        priors: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.window = window
        self.priors = priors
        self.class_weight = class_weight
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Keep the examples, and set `bandwidth_`.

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
        self._keep(X, y)
        order = np.argsort(self.labels_, kind="stable")
        self.points_, self.labels_ = self.points_[order], self.labels_[order]
        dimension = Window.named(self.window, self.points_[0].size).dimension
        self.bandwidth_: Any
        self.validation_score_: float | None = None
        if isinstance(self.bandwidth, str) and self.bandwidth == "auto":
            self.bandwidth_ = 1.0
            self.bandwidth_, self.validation_score_ = self._choose()
        elif isinstance(self.bandwidth, Real):
            self.bandwidth_ = check_number("bandwidth", self.bandwidth, above=0)
        elif isinstance(self.bandwidth, str) or self.kernel is not None:
            allowed = "a number, a vector, a matrix" if self.kernel is None else "a number, given a kernel,"
            raise InputError(f"bandwidth must be {allowed} or 'auto'; got {self.bandwidth!r}.")
        else:
            self.bandwidth_ = check_bandwidth(self.bandwidth, dimension)
        return self

    def _prepare(self, X: np.ndarray) -> Prepared:
        if self.kernel_ is not None:
            return KernelDistance(self.kernel_).prepare(X)
        X, points = X.reshape(len(X), -1), self.points_.reshape(len(self.points_), -1)
        return Scaling(self.bandwidth_, points)(X.astype(np.float64)) if np.ndim(self.bandwidth_) else X

    def _windows(self) -> WindowSum:
        window = Window.named(self.window, self.points_[0].size)
        distance = RowDistance.of(window) if self.kernel_ is None else KernelDistance(self.kernel_)
        ends = np.cumsum(np.bincount(self.labels_))
        return WindowSum(distance, self._prepare(self.points_), window.shape, np.zeros(ends[-1]), ends=ends)

    def _tile_rows(self, windows: WindowSum, bandwidths: int) -> int:
        return rows_per_tile(8 * bandwidths * len(self.classes_), most=windows.distance.tile(windows.points)[0])

    def _shares(self, X: np.ndarray) -> np.ndarray:
        windows, queries = self._windows(), self._prepare(X)
        bandwidth = np.array([1.0 if np.ndim(self.bandwidth_) else self.bandwidth_])

        def work(span: slice) -> np.ndarray:
            logs, nearest = windows.tile(queries[span], bandwidth)
            return self._from_logs(logs[:, 0], nearest)

        shape = (len(X), len(self.classes_))
        return stack_tiles(work, shape, self._tile_rows(windows, 1), dtype=np.float64, label="Windows")

    def _from_logs(self, logs: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            logs = logs + np.log(self.votes_)
        most = logs.max(axis=1, keepdims=True)
        return self._decide(np.exp(logs - np.where(most > -np.inf, most, 0)), nearest)

    def _choose(self) -> tuple[float, float]:
        """Every candidate is scored from the same tiles of distances."""
        windows, rows = self._windows(), draw_rows(len(self.points_), _SCORED_ROWS)
        tried = _candidates(windows)
        no_copies = np.array_equal(self._originals(), np.arange(len(self.points_)))

        def work(span: slice) -> np.ndarray:
            logs, nearest = windows.tile(windows.points[rows[span]], tried, own=rows[span], copies=no_copies)
            return np.array([self._marks(self._from_logs(logs[:, b], nearest), rows[span]) for b in range(_TRIED)])

        tiles = spans(len(rows), self._tile_rows(windows, _TRIED))
        marks = sum(map_tiles(work, tiles, label="Bandwidth"), np.zeros((_TRIED, 3)))
        weights, right, errors = marks.T
        best = int(np.argmax(errors <= errors.min() + _TIED * weights[0]))  # of equals, the smoothest
        return float(tried[best]), float(right[best] / (weights[best] or 1))


def _candidates(windows: WindowSum) -> np.ndarray:
    """Falling bandwidths, from one that spans most pairs to one that holds hardly a neighbour."""
    points, columns = windows.points, windows.distance.tile(windows.points)[1]
    sample = draw_rows(len(points), max(columns, _FEWEST_TARGETS))
    probes = sample[:: ceil(len(sample) / _PROBES)]
    squares = windows.distance.squares(points[probes], points[sample])
    apart = squares > 0
    if not apart.any():
        return np.ones(_TRIED)
    nearest = np.where(apart, squares, np.inf).min(axis=1)[apart.any(axis=1)]
    return np.geomspace(_WIDEST * np.sqrt(np.median(squares[apart])), _NARROWEST * np.sqrt(np.median(nearest)), _TRIED)
