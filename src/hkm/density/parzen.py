"""The Parzen window estimate of a density."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hkm.density.bandwidths import Scaling, check_bandwidth, choose_bandwidth
from hkm.density.base import Density, neighbor_count
from hkm.density.bounds import ReflectedDistance, check_bounds, fold, mirror_images, reflections
from hkm.density.distances import Distance, RowDistance
from hkm.density.grid import ParzenGrid
from hkm.density.neighbors import NeighborIndex
from hkm.density.sums import WindowSum
from hkm.density.windows import GAUSSIAN, Window
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.sampling import RandomState, generator

Limits = tuple[float | None, float | None]

_NEGLIGIBLE = 25.0  # nats below a sum, at which a mirror image adds nothing
_FEW_BOUNDED = 3  # up to this many bounded columns, the combinations of their images are few enough to sum
_PAST_THE_EDGE = 1.001  # of a window's radius, so that rounding loses no image on its very edge
_LEAST_RADIUS = 1e-150  # the distance between distinct rows can underflow, and zero has no logarithm


@stored
class ParzenDensity(Density):
    """p(x) = sum_i w_i window((x - x_i) / h) / h^d, for weights w that sum to one.


    Parameters
    ----------
    bandwidth : float, array-like or str, default="auto"
        h: a number, one for each column, a matrix (n_features, n_features) that stands for h², or one of the rules
        "auto", "scott", "silverman", "sheather-jones", "loo" and "sqrt".
    window : {"gaussian", "cube", "epanechnikov", "triangular"}, default="gaussian"
        The window's shape.
    adjust : float, default=1.0
        A factor on the widths.
    adaptive : bool or int, default=False
        Widen the windows where rows are sparse, judging by the distance to this many neighbours. True is the square
        root of the number of rows.
    bounds : (low, high), or such a pair for each column, default=None
        Limits at which the density is reflected. None in a pair is no limit.
    method : {"exact", "grid"}, default="exact"
        "grid" is a fast approximation for one or two columns, without `adaptive`.

    Attributes
    ----------
    bandwidth_ : ndarray of shape (n_features,) or (n_features, n_features)
        The widths in the columns' units, after `adjust`, or the matrix.

    Examples
    --------
    >>> density = ParzenDensity(bandwidth=1).fit([[0], [1], [3]])
    >>> np.exp(density.score_samples([[0.5]])).round(6)
    array([0.240553])
    """

    def __init__(
        self,
        *,
        bandwidth: ArrayLike | str = "auto",
        window: str = "gaussian",
        adjust: float = 1.0,
        adaptive: bool | int = False,
        bounds: Limits | Sequence[Limits | None] | None = None,
        method: str = "exact",
    ) -> None:
        self.bandwidth = bandwidth
        self.window = window
        self.adjust = adjust
        self.adaptive = adaptive
        self.bounds = bounds
        self.method = method

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the rows, and set `bandwidth_`.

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
        window, adjust = Window.named(self.window, X.shape[1]), check_number("adjust", self.adjust, above=0)
        on_grid = check_choice("method", self.method, ("exact", "grid")) == "grid"
        if on_grid and (X.shape[1] > 2 or self.adaptive):
            raise InputError(
                f"method='grid' is for one or two columns and adaptive=False; X has {X.shape[1]} and adaptive is "
                f"{self.adaptive!r}. Use method='exact'."
            )
        self.bounds_ = None if self.bounds is None else check_bounds(self.bounds, X)
        if isinstance(self.bandwidth, str):
            bandwidth = choose_bandwidth(self.bandwidth, X, shares, window)
        else:
            bandwidth = check_bandwidth(self.bandwidth, X.shape[1])
        self.bandwidth_ = bandwidth * adjust**bandwidth.ndim  # a matrix holds squared widths
        self.points_, self.weights_ = X, shares
        scaling = Scaling(self.bandwidth_, X)
        self.widths_ = self._local_widths(scaling(X)) if self.adaptive else None
        self.grid_ = ParzenGrid.of(X, shares, window, scaling) if on_grid else None
        if self.bounds_ is not None:
            self._reflections(scaling)  # refuses too many images at once, and not at the first query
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
        rows = rng.choice(len(self.points_), check_count("n_samples", n_samples, least=0), p=self.weights_)
        steps = self._window.draw(len(rows), rng) * (1 if self.widths_ is None else self.widths_[rows, None])
        drawn = self.points_[rows] + Scaling(self.bandwidth_, self.points_).stretch(steps)
        return drawn if self.bounds_ is None else fold(drawn, self.bounds_)

    @property
    def _window(self) -> Window:
        return Window.named(self.window, self.points_.shape[1])

    def _local_widths(self, points: np.ndarray) -> np.ndarray:
        """Factors of geometric mean one. In one and two dimensions they follow Abramson's law, density^(-1/2).

        The density is counted in a ball that reaches several distinct rows, so that ties make no spikes.
        """
        (n, d), given = points.shape, "sqrt" if isinstance(self.adaptive, bool | np.bool_) else self.adaptive
        k = neighbor_count("adaptive", given, n)
        distinct, places, repeats = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        k = min(ceil(k * (len(distinct) / n) ** 0.5), len(distinct) - 1)
        log_spacings = np.zeros(len(distinct))  # of density^(-1/d)
        for span, (radii, rows) in NeighborIndex(distinct).tiles(distinct, k + 1):  # each is its own first neighbour
            counts = repeats[rows].sum(axis=1)
            log_spacings[span] = np.log(np.maximum(radii[:, -1], _LEAST_RADIUS)) - np.log(counts) / d
        log_spacings = log_spacings[places.ravel()]
        return np.exp((log_spacings - log_spacings.mean()) * min(1, d / 2))

    def _log_density(self, X: np.ndarray) -> np.ndarray:
        scaling = Scaling(self.bandwidth_, self.points_)
        summed = self._summed(scaling)
        logs = summed(X, "Density")
        if self.bounds_ is not None:
            inside = ((self.bounds_[:, 0] <= X) & (self.bounds_[:, 1] >= X)).all(axis=1)
            if not self._reflects_apart:
                reach = np.where(inside, self._reach(logs), -1)[:, None] * scaling.extents
                for rows, images in mirror_images(X, self.bounds_, self._reflections(scaling), reach):
                    logs[rows] = np.logaddexp(logs[rows], summed(images, None))
            logs[~inside] = -np.inf
        return logs - scaling.log_volume

    @property
    def _reflects_apart(self) -> bool:
        """Whether the window is one product over the columns, and enough are bounded for that to save time."""
        plain = self.window == "gaussian" and self.bandwidth_.ndim == 1 and self.widths_ is None
        return plain and self.bounds_ is not None and np.isfinite(self.bounds_).any(axis=1).sum() > _FEW_BOUNDED

    def _summed(self, scaling: Scaling) -> Callable[[np.ndarray, str | None], np.ndarray]:
        """The log-density in scaled coordinates: the grid, if there is one, plus the windows that it does not hold."""
        window, grid = self._window, self.grid_
        rows = slice(None) if grid is None else grid.strays
        points = scaling(self.points_[rows])
        shares = np.full(len(points), 1 / len(self.points_)) if self.weights_ is None else self.weights_[rows]
        log_heights = np.log(shares) + window.log_peak
        if self.widths_ is not None:
            log_heights -= window.dimension * np.log(self.widths_)
        distance: Distance = RowDistance.of(window)
        if self.bounds_ is not None and self._reflects_apart:
            distance = ReflectedDistance(scaling(self.bounds_.T).T, self._reflections(scaling))
        windows = WindowSum(distance, points, window.shape, log_heights, self.widths_)

        def log_density(X: np.ndarray, label: str | None) -> np.ndarray:
            queries = scaling(X)
            if grid is None:
                return windows(queries, label=label)
            return np.logaddexp(grid(queries), windows(queries, label=label)) if len(points) else grid(queries)

        return log_density

    def _reach(self, logs: np.ndarray) -> np.ndarray:
        """The distance, in bandwidths, from beyond which the windows add nothing to scaled log-densities `logs`."""
        window, widths = self._window, np.ones(1) if self.widths_ is None else self.widths_
        if window.shape != GAUSSIAN:
            return np.full(len(logs), _PAST_THE_EDGE * window.radius * widths.max())
        peak = window.log_peak - window.dimension * np.log(widths.min())
        return np.sqrt(2 * (peak - logs + _NEGLIGIBLE)) * widths.max()

    def _reflections(self, scaling: Scaling) -> list[int]:
        assert self.bounds_ is not None
        reach = self._reach(np.array([self._window.log_peak])) * scaling.extents
        return reflections(self.bounds_, reach, apart=self._reflects_apart)
