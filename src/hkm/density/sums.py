"""Exact sums of windows, in logs and in float64.

Each block of terms is summed relative to its largest, so nothing underflows however far away the query is.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hkm.density.distances import Distance
from hkm.density.windows import CUBE, EPANECHNIKOV, GAUSSIAN
from hkm.kernels.base import Prepared
from hkm.runtime.jit import jit
from hkm.runtime.simd import lanes, load, maximum, minimum, polynomial, power_of_two, rounded, splat, store, total
from hkm.runtime.tiles import spans, stack_tiles

_EDGE = 0.25 * (1 + 1e-9)  # a point on the cube's face stays inside, whichever way its scaling was rounded
_LOG_TWO = float(np.log(2))
_VANISHED = -500.0  # octaves below the largest term: nothing beside it, but no slow subnormal number either
# 2^f on [-1/2, 1/2], to a part in 10^12
_OCTAVE = tuple(Chebyshev.interpolate(np.exp2, 8, (-0.5, 0.5)).convert(kind=Polynomial).coef.tolist())


@dataclass(frozen=True)
class WindowSum:
    """The sum over `points` j of exp(log_heights[j]) window(r_j / widths[j]), for a window of peak one.

    `ends` cuts the points into runs, such as classes, that are summed apart.
    """

    distance: Distance
    points: Prepared
    shape: int
    log_heights: np.ndarray
    widths: np.ndarray | None = None
    ends: np.ndarray | None = None

    def __call__(self, queries: Prepared, *, label: str | None = None) -> np.ndarray:
        """The log of the sum at each query, for points that make one run."""
        return stack_tiles(
            lambda span: self.tile(queries[span], np.ones(1))[0][:, 0, 0],
            (len(queries),),
            self.distance.tile(self.points)[0],
            dtype=np.float64,
            label=label,
        )

    def tile(
        self, queries: Prepared, bandwidths: np.ndarray, *, own: np.ndarray | None = None, copies: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Log sums (queries, bandwidths, runs), and the squared distance (queries, runs) to each run's nearest point.

        Query i leaves out point `own[i]`; without `copies` it leaves out every point at distance zero.
        """
        ends = np.array([len(self.points)]) if self.ends is None else self.ends
        logs = np.full((len(queries), len(bandwidths), len(ends)), -np.inf)
        nearest = np.full((len(queries), len(ends)), np.inf)
        for span in spans(len(self.points), self.distance.tile(self.points)[1]):
            squares = self.distance.squares(queries, self.points[span])
            if own is not None:
                rows = np.flatnonzero((span.start <= own) & (own < span.stop))
                squares[rows, own[rows] - span.start] = np.inf
            if not copies:
                squares[squares == 0] = np.inf
            if self.widths is not None:
                squares *= self.widths[span] ** -2.0
            cuts = np.clip(ends - span.start, 0, squares.shape[1])
            _add_block(squares, np.array(self.log_heights[span]), cuts, self.shape, bandwidths**-2.0, logs, nearest)
        return logs, nearest


@jit()
def _add_block(
    squares: np.ndarray,
    log_heights: np.ndarray,
    ends: np.ndarray,
    shape: int,
    rates: np.ndarray,
    logs: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Add a block of points, cut into runs at `ends`, to `logs` and `nearest`. `rates` are 1 / bandwidth²."""
    top = log_heights.max()
    if top == -np.inf:
        return
    drops, ones = (top - log_heights) / _LOG_TWO, np.ones(len(log_heights))
    costs, heights = np.empty_like(drops), np.empty_like(drops)
    for i in range(len(squares)):
        start = 0
        for run, end in enumerate(ends):
            if end > start:
                row, falls = squares[i, start:end], drops[start:end]
                closest = _least(row, 1.0, row) / 2  # the least of row + row, halved
                nearest[i, run] = min(nearest[i, run], closest)
                for b, rate in enumerate(rates):
                    part = -np.inf
                    if shape == GAUSSIAN:
                        part = _log_sum(falls, 0.5 * rate / _LOG_TWO, row, ones)
                    elif rate * closest < 1:
                        _compact_terms(row, shape, rate, costs, heights)
                        part = _log_sum(falls, 1.0, costs, heights)
                    logs[i, b, run] = np.logaddexp(logs[i, b, run], top + part)
            start = end


@jit()
def _compact_terms(squares: np.ndarray, shape: int, rate: float, costs: np.ndarray, heights: np.ndarray) -> None:
    """The heights of a window that ends, and a cost that is infinite outside it."""
    edge = _EDGE if shape == CUBE else 1.0
    for j in range(len(squares)):
        square = min(rate * squares[j], 1.0)
        costs[j] = 0.0 if square < edge else np.inf
        if shape == CUBE:
            heights[j] = 1.0
        elif shape == EPANECHNIKOV:
            heights[j] = 1 - square
        else:
            heights[j] = 1 - np.sqrt(square)


@jit()
def _log_sum(drops: np.ndarray, rate: float, costs: np.ndarray, heights: np.ndarray) -> float:
    """log sum heights 2^-(drops + rate costs), over as many terms as there are `drops`."""
    least, whole = _least(drops, rate, costs), len(drops) - len(drops) % lanes(drops)
    if least == np.inf:
        return -np.inf
    sums = splat(drops, 0.0)
    for j in range(0, whole, lanes(drops)):
        power = minimum(maximum(least - (load(drops, j) + rate * load(costs, j)), _VANISHED), 0.0)
        octaves = rounded(power)
        sums += polynomial(power - octaves, _OCTAVE) * (power_of_two(octaves) * load(heights, j))
    found = total(sums)
    for j in range(whole, len(drops)):
        found += heights[j] * np.exp2(min(least - (drops[j] + rate * costs[j]), 0.0))
    return np.log(found) - least * _LOG_TWO


@jit(inline=True)
def _least(drops: np.ndarray, rate: float, costs: np.ndarray) -> float:
    """The minimum of drops + rate costs."""
    step = lanes(drops)
    whole, each, least = len(drops) - len(drops) % step, splat(drops, np.inf), np.inf
    for j in range(0, whole, step):
        each = minimum(load(drops, j) + rate * load(costs, j), each)
    lows = np.empty(step)
    store(lows, 0, each)
    for j in range(step):
        least = min(least, lows[j])
    for j in range(whole, len(drops)):
        least = min(least, drops[j] + rate * costs[j])
    return least
