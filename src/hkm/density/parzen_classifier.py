"""Classification by prior times Parzen density."""

from numbers import Real
from typing import Any

import numpy as np

from hkm.density.bandwidths import Scaling, check_bandwidth
from hkm.density.distances import KernelDistance, RowDistance
from hkm.density.sums import WindowSum
from hkm.density.voting import Voter
from hkm.density.windows import Window
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_number
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles

_SCORED_ROWS = 2000
_TRIED = 32


@stored
class ParzenClassifier(Voter):
    """The class with the largest prior times Parzen density. Where every window is empty, the nearest example's.

    `bandwidth` and `window` are as for `ParzenDensity`, but the only rule is "auto": the one number whose
    leave-one-out probabilities have the least squared error. `priors` (in the order of `classes_`) default to the
    classes' frequencies, and `class_weight` multiplies them. With a `kernel`, distances are those between its
    features, and the cube becomes a ball.

    >>> ParzenClassifier(bandwidth=1, window="cube").fit([[0], [3]], ["a", "b"]).predict([[2]]).tolist()
    ['b']
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        window: str = "gaussian",
        priors: Any = None,
        class_weight: Any = None,
        kernel: Any = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.window = window
        self.priors = priors
        self.class_weight = class_weight
        self.kernel = kernel

    def fit(self, X: Any, y: Any) -> "ParzenClassifier":
        """Keep the examples, and settle `bandwidth_` and, for "auto", `validation_score_`."""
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

    def _prepare(self, X: np.ndarray) -> Any:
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

        def work(span: slice) -> np.ndarray:
            logs, nearest = windows.tile(windows.points[rows[span]], tried, own=rows[span])
            return np.array([self._marks(self._from_logs(logs[:, b], nearest), rows[span]) for b in range(_TRIED)])

        tiles = spans(len(rows), self._tile_rows(windows, _TRIED))
        marks = sum(map_tiles(work, tiles, label="Bandwidth"), np.zeros((_TRIED, 3)))
        best = int(np.argmax(marks[:, 2] <= marks[:, 2].min() + 1e-4 * marks[0, 0]))  # of equals, the smoothest
        return float(tried[best]), float(marks[best, 1] / max(marks[best, 0], 1e-300))


def _candidates(windows: WindowSum) -> np.ndarray:
    """Falling bandwidths, from one that spans most pairs to one that holds hardly a neighbour."""
    points, columns = windows.points, windows.distance.tile(windows.points)[1]
    sample = draw_rows(len(points), max(columns, 64))
    squares = windows.distance.squares(points[sample[:: -(-len(sample) // 32)]], points[sample])
    apart = squares > 0
    if not apart.any():
        return np.ones(_TRIED)
    nearest = np.where(apart, squares, np.inf).min(axis=1)[apart.any(axis=1)]
    return np.geomspace(3 * np.sqrt(np.median(squares[apart])), np.sqrt(np.median(nearest)) / 16, _TRIED)
