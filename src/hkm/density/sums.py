"""Exact sums of windows, in logs and in float64.

Each block of terms is summed relative to its largest, so nothing underflows however far away the query is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.density.distances import Distance
from hkm.density.windows import CUBE, EPANECHNIKOV, GAUSSIAN
from hkm.kernels.distances import exp
from hkm.runtime.jit import jit
from hkm.runtime.tiles import spans, stack_tiles

_EDGE = 0.25 * (1 + 1e-9)  # a point on the cube's face stays inside, whichever way its scaling was rounded


@dataclass(frozen=True)
class WindowSum:
    """The sum over `points` j of exp(log_heights[j]) window(r_j / widths[j]), for a window of peak one.

    `ends` cuts the points into runs, such as classes, that are summed apart.
    """

    distance: Distance
    points: Any
    shape: int
    log_heights: np.ndarray
    widths: np.ndarray | None = None
    ends: np.ndarray | None = None

    def __call__(self, queries: Any, *, label: str | None = None) -> np.ndarray:
        """The log of the sum at each query, for points that make one run."""
        return stack_tiles(
            lambda span: self.tile(queries[span], np.ones(1))[0][:, 0, 0],
            (len(queries),),
            self.distance.tile(self.points)[0],
            dtype=np.float64,
            label=label,
        )

    def tile(
        self, queries: Any, bandwidths: np.ndarray, *, own: np.ndarray | None = None, copies: bool = True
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
def _add_block(squares: Any, log_heights: Any, ends: Any, shape: int, rates: Any, logs: Any, nearest: Any) -> None:
    top = log_heights.max()
    if top == -np.inf:
        return
    drops, scratch = np.abs(top - log_heights), np.empty(len(log_heights))
    for i in range(len(squares)):
        start = 0
        for run, end in enumerate(ends):
            if end > start:
                row = squares[i, start:end]
                nearest[i, run] = min(nearest[i, run], _least(row))
                for b, rate in enumerate(rates):
                    part = _log_sum(row, drops[start:end], shape, rate, scratch[: end - start])
                    logs[i, b, run] = np.logaddexp(logs[i, b, run], top + part)
            start = end


@jit()
def _log_sum(squares: Any, drops: Any, shape: int, rate: float, costs: Any) -> float:
    """log sum exp(-drops) window(sqrt(rate * squares))."""
    if shape == GAUSSIAN:
        for j in range(len(costs)):
            costs[j] = drops[j] + 0.5 * rate * squares[j]
    else:
        edge = _EDGE if shape == CUBE else 1.0
        for j in range(len(costs)):
            costs[j] = drops[j] + (0.0 if rate * squares[j] < edge else np.inf)
    least, total = _least(costs), 0.0
    if least == np.inf:
        return -np.inf
    if shape == GAUSSIAN:
        for j in range(len(costs)):
            total += exp(least - costs[j])
    else:
        for j in range(len(costs)):
            square = rate * squares[j]
            height = 1.0 if shape == CUBE else 1 - square if shape == EPANECHNIKOV else 1 - np.sqrt(square)
            total += max(height, 0.0) * exp(least - costs[j])
    return np.log(total) - least


@jit(inline=True)
def _least(numbers: Any) -> float:
    """The minimum of numbers that are not negative. Their bits sort as they do, and only that loop vectorises."""
    bits, least = numbers.view(np.int64), np.int64(0x7FF0000000000000)
    for j in range(len(bits)):
        least = min(least, bits[j])
    return np.int64(least).view(np.float64)
