"""Bandwidths: given ones, checked, and the rules that choose one per column in the data's units."""

from math import ceil, log

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from hkm.density.distances import RowDistance
from hkm.density.plug_in import SPIKE, Column
from hkm.density.sums import WindowSum
from hkm.density.windows import GAUSSIAN, Window
from hkm.runtime.errors import InputError, check_choice
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, spans
from hkm.runtime.values import frozen_array

RULES = ("auto", "scott", "silverman", "sheather-jones", "loo", "sqrt")

_SCORED_ROWS = 2000  # left-out rows whose mean log-likelihood places the peak well enough
_WINDOW_ROWS = 20_000  # rows that give them a density; the result is rescaled to all rows by n^(-1/(d + 4))
_ORIGIN_ROWS = 101  # any typical row serves as the origin, which only guards the precision
_ASYMMETRY = 1e-6  # of a bandwidth matrix's correlations, that rounding in float32 can explain
_COMMON_REPEATS = 0.9  # the quantile of the rows' repeats by which a spike is judged
_COARSE_STEP = 1.5  # octaves between the widths of the first pass
_COARSE_OCTAVES = np.arange(3, -18, -_COARSE_STEP)  # from far wider than the data to tight clusters in it
_FINE_OCTAVES = np.linspace(-_COARSE_STEP, _COARSE_STEP, 13)  # quarter octaves, as far as the coarse neighbours
_SAME_SHAPE = 0.5  # spread of the logs of the ratios between two sets of widths, below which one stands for both


def check_bandwidth(given: ArrayLike, dimension: int) -> np.ndarray:
    """A vector (d,) of widths, or a matrix (d, d) that stands for their squares."""
    bandwidth = np.array(frozen_array("bandwidth", given, dtype=np.float64))
    if bandwidth.shape not in ((), (dimension,), (dimension, dimension)):
        raise InputError(
            f"bandwidth must be a number, one for each of the {dimension} columns, or a {dimension} x {dimension} "
            f"matrix; got shape {bandwidth.shape}."
        )
    if bandwidth.ndim < 2:
        if bandwidth.min() <= 0:
            raise InputError(f"bandwidth must be above 0; got {given!r}.")
        return bandwidth * np.ones(dimension)
    try:
        widths = np.linalg.norm(np.linalg.cholesky(bandwidth), axis=1)
        if np.allclose((bandwidth - bandwidth.T) / np.outer(widths, widths), 0, atol=_ASYMMETRY):
            return bandwidth
    except np.linalg.LinAlgError:
        pass
    raise InputError("A bandwidth matrix must be symmetric and positive definite, like a covariance.")


class Scaling:
    """The map to coordinates in which the bandwidth is one, with the origin among the `points`."""

    def __init__(self, bandwidth: np.ndarray, points: np.ndarray) -> None:
        self.root = np.linalg.cholesky(bandwidth) if bandwidth.ndim == 2 else bandwidth
        stride = ceil(len(points) / _ORIGIN_ROWS)
        self.origin = np.quantile(points[::stride], 0.5, axis=0, method="lower")

    def __call__(self, X: np.ndarray) -> np.ndarray:
        offsets = X - self.origin
        if self.root.ndim == 1:
            offsets /= self.root
            return offsets
        return np.ascontiguousarray(linalg.solve_triangular(self.root, offsets.T, lower=True, check_finite=False).T)

    def stretch(self, steps: np.ndarray) -> np.ndarray:
        """Steps in the scaled coordinates, in the data's."""
        return steps * self.root if self.root.ndim == 1 else steps @ self.root.T

    @property
    def log_volume(self) -> float:
        return float(np.log(self.root if self.root.ndim == 1 else self.root.diagonal()).sum())

    @property
    def extents(self) -> np.ndarray:
        """How far, in each column, a step goes at most whose scaled coordinates are all within one."""
        return self.root if self.root.ndim == 1 else np.abs(self.root).sum(axis=1)


def column_deviations(X: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """Standard deviations. A constant column has no scale of its own, and is given 1."""
    offsets = X - X[0]
    offsets -= np.average(offsets, axis=0, weights=shares)
    units = np.maximum(offsets.max(axis=0), -offsets.min(axis=0))
    offsets /= np.where(units > 0, units, 1)  # so that no square overflows or vanishes
    variances = np.average(np.square(offsets, out=offsets), axis=0, weights=shares)
    count = effective_count(X, shares)
    bessel = count / (count - 1) if count > 1 else 1
    return np.where(variances > 0, units * np.sqrt(variances * bessel), 1.0)


def effective_count(X: np.ndarray, shares: np.ndarray | None) -> float:
    """The number of equal rows that would give a mean as precise as the weighted one (Kish)."""
    return len(X) if shares is None else float(1 / np.square(shares).sum())


def choose_bandwidth(rule: str, X: np.ndarray, shares: np.ndarray | None, window: Window) -> np.ndarray:
    """Rules are stated for the Gaussian; another window is widened to the same variance."""
    check_choice("bandwidth", rule, RULES)
    n, d, deviations = effective_count(X, shares), X.shape[1], column_deviations(X, shares)
    if rule == "sqrt":  # the window's own volume is V1 / sqrt(n)
        return deviations * n ** (-1 / (2 * d))
    if rule == "scott":
        widths = deviations * n ** (-1 / (d + 4))
    elif rule == "silverman":
        widths = deviations * _normal_factor(n, d)
    elif rule == "loo":
        widths = _most_likely(X, shares, [deviations], robust=False)
    else:
        widths = _plug_in(X, shares, deviations, auto=rule == "auto")
    return widths / window.deviation


def _normal_factor(n: float, d: int) -> float:
    """The best bandwidth for standard normal data."""
    return float((n * (d + 2) / 4) ** (-1 / (d + 4)))


def _plug_in(X: np.ndarray, shares: np.ndarray | None, deviations: np.ndarray, *, auto: bool) -> np.ndarray:
    """Each column's plug-in width, rescaled for the dimension. With `auto` none is under half its rounding step."""
    n, d = effective_count(X, shares), X.shape[1]
    widths, floors = np.empty(d), np.empty(d)
    for j, deviation in enumerate(deviations):
        column = Column((X[:, j] - X[0, j]) / deviation, shares, n)
        widths[j] = column.self_scaled() if auto else column.sheather_jones()
        floors[j] = column.step / 2
    widths = deviations * widths * (_normal_factor(n, d) / _normal_factor(n, 1))
    if auto and d > 1:  # single columns do not show how the rows lie, nor whether their detail can be afforded
        detailed = widths / _normal_factor(n, d)
        alike = np.ptp(np.log(detailed / deviations)) < _SAME_SHAPE
        shapes = [detailed] if alike else [detailed, np.sqrt(detailed) * np.sqrt(deviations), deviations]
        widths = _most_likely(X, shares, shapes, robust=True)
    return np.maximum(widths, deviations * floors) if auto else widths


def _most_likely(X: np.ndarray, shares: np.ndarray | None, shapes: list[np.ndarray], *, robust: bool) -> np.ndarray:
    """The multiple of one of `shapes` with the best likelihood when each row is left out, together with its copies.

    If `robust`, no row can lose more than log n against its own best bandwidth, so outliers do not decide; nor does
    a row that is repeated far more often than the rest.
    """
    kept, d = draw_rows(len(X), _WINDOW_ROWS), X.shape[1]
    sample, rows = X[kept], draw_rows(len(kept), _SCORED_ROWS)
    if (sample == sample[0]).all():
        return shapes[0] * _normal_factor(len(X), d)
    weights = np.ones(len(kept)) if shares is None else shares[kept]
    if robust:
        _, places, repeats = np.unique(sample, axis=0, return_inverse=True, return_counts=True)
        most = SPIKE * np.quantile(repeats, _COMMON_REPEATS)
        weights = weights * np.minimum(1, most / repeats)[places.ravel()]

    def log_densities(widths: np.ndarray, octaves: np.ndarray) -> np.ndarray:
        points = Scaling(widths, sample)(sample)
        windows = WindowSum(RowDistance(), points, GAUSSIAN, np.log(weights))

        def work(span: slice) -> np.ndarray:
            return windows.tile(points[rows[span]], 2.0**octaves, copies=False)[0][:, :, 0]

        tiles = spans(len(rows), windows.distance.tile(points)[0])
        logs = np.concatenate(list(map_tiles(work, tiles, label="Bandwidth")))
        return logs - d * log(2) * octaves - np.log(widths).sum()

    surveys = [log_densities(shape, _COARSE_OCTAVES) for shape in shapes]
    floor = np.hstack(surveys).max(axis=1, keepdims=True) - log(len(kept)) if robust else -np.inf

    def likelihoods(logs: np.ndarray) -> np.ndarray:
        return np.average(np.logaddexp(logs, floor), axis=0, weights=weights[rows])

    def refined(shape: np.ndarray, survey: np.ndarray) -> tuple[float, np.ndarray]:
        octaves = _COARSE_OCTAVES[likelihoods(survey).argmax()] + _FINE_OCTAVES
        heights = likelihoods(log_densities(shape, octaves))
        return heights.max(), shape * 2.0 ** _peak(octaves, heights)

    _, widths = max(map(refined, shapes, surveys), key=lambda found: found[0])
    return widths * (len(kept) / len(X)) ** (1 / (d + 4))


def _peak(places: np.ndarray, heights: np.ndarray) -> float:
    """The top of the parabola through the highest of evenly spaced points and its neighbours."""
    best = int(heights.argmax())
    if best in (0, len(places) - 1):
        return float(places[best])
    before, at, after = heights[best - 1 : best + 2]
    return float(places[best] + (places[1] - places[0]) * (after - before) / (2 * (2 * at - before - after)))
