"""An approximate sum of windows in one or two dimensions: spread the points on a grid, convolve, and read off.

Spreading and reading both use the quadratic B-spline, whose blur is the same wherever a point falls. A Gaussian
window is narrowed by exactly that much. Every step adds positive numbers, so the result is never negative.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import ndimage, signal

from hkm.density.bandwidths import Scaling
from hkm.density.distances import RowDistance
from hkm.density.sums import WindowSum
from hkm.density.windows import GAUSSIAN, Window
from hkm.runtime.codec import stored
from hkm.runtime.jit import jit
from hkm.runtime.resources import current
from hkm.runtime.tiles import map_tiles, spans

REACH = 10  # bandwidths, at which a Gaussian window is cut

_MAX_CELLS, _TILE_ROWS = 1 << 22, 1 << 18
_SMOOTH_CELLS, _KINKED_CELLS = (16, 4), (256, 16)  # per bandwidth, in one and in two dimensions


@stored
@dataclass(frozen=True)
class ParzenGrid:
    """`heights` at `corner + index / fineness`, for bandwidth one. `strays` are the points that it leaves out."""

    corner: np.ndarray
    fineness: int
    heights: np.ndarray
    strays: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, shares: np.ndarray | None, window: Window, scaling: Scaling) -> "ParzenGrid":
        d, smooth = window.dimension, window.shape == GAUSSIAN
        fineness = (_SMOOTH_CELLS if smooth else _KINKED_CELLS)[d - 1]
        margin = int(min(window.radius, REACH) * fineness) + 2
        corners = np.array(list(product(*((column.min(), column.max()) for column in X.T))))
        low, high = _covered(scaling(corners), min(_MAX_CELLS, current().memory / 32) / fineness**d)
        masses, strays = np.zeros(((high - low) * fineness).astype(np.intp) + 5), []
        steps, start = np.linalg.inv(scaling.stretch(np.eye(d))) * fineness, 2 - low * fineness

        def work(span: slice) -> tuple[np.ndarray, np.ndarray]:
            part, weights = np.zeros(masses.shape), None if shares is None else shares[span]
            lost = _spread(X[span], weights, scaling.origin, steps, start, part.reshape(len(part), -1))
            return part, span.start + np.flatnonzero(lost)

        for part, lost in map_tiles(work, spans(len(X), max(_TILE_ROWS, 8 * masses.size)), tile_bytes=masses.nbytes):
            masses += part
            strays.append(lost)
        masses *= fineness**d / (len(X) if shares is None else 1)
        heights = _convolve(np.pad(masses, margin), window, fineness, margin - 2)
        return cls(low - (margin + 2) / fineness, fineness, heights, np.concatenate(strays))

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        """The log of the density."""
        heights = np.require(self.heights.reshape(len(self.heights), -1), requirements=["C", "W"])
        with np.errstate(divide="ignore"):
            return np.log(_read(queries, np.array(self.corner), self.fineness, heights))


def _covered(points: np.ndarray, volume: float) -> tuple[np.ndarray, np.ndarray]:
    """The box around the points, which surround the origin, with its longest sides cut to keep it within `volume`."""
    low, high = points.min(axis=0), points.max(axis=0)
    reach = np.maximum(high, -low).max()
    while np.prod(high - low + 2 * REACH) > volume and reach > REACH:
        reach *= 0.9
        low, high = np.maximum(low, -reach), np.minimum(high, reach)
    return low, high


def _convolve(masses: np.ndarray, window: Window, fineness: int, margin: int) -> np.ndarray:
    steps = np.arange(-margin, margin + 1.0)
    if window.shape == GAUSSIAN:
        taps = np.exp(-(steps**2) / (2 * (fineness**2 - 0.5)))  # each of the two splines adds a variance of 1/4
        for axis in range(masses.ndim):
            masses = ndimage.correlate1d(masses, taps / taps.sum(), axis, mode="constant")
        return masses
    # The window's mean over each cell, from four samples a side.
    d = window.dimension
    samples = (steps[:, None] + np.array([-3, -1, 1, 3]) / 8).ravel() / fineness
    places = np.stack(np.meshgrid(*[samples] * d), axis=-1).reshape(-1, d)
    logs = WindowSum(RowDistance.of(window), np.zeros((1, d)), window.shape, np.zeros(1))(places)
    taps = np.exp(logs).reshape((len(steps), 4) * d).sum(axis=tuple(range(1, 2 * d, 2)))
    heights = signal.oaconvolve(masses, taps / taps.sum(), mode="same")
    return np.where(heights > 1e-13 * heights.max(), heights, 0)  # less is the transform's rounding


@jit(inline=True)
def _spline(place: float, size: int) -> tuple[int, tuple[float, float, float]]:
    """The first of three cells, or -1 off the grid, and their weights."""
    if not 0.5 <= place < size - 1.5:
        return -1, (0.0, 0.0, 0.0)
    middle = np.floor(place + 0.5)
    offset = place - middle
    return int(middle) - 1, (0.5 * (0.5 - offset) ** 2, 0.75 - offset * offset, 0.5 * (0.5 + offset) ** 2)


@jit(reorder=False)
def _spread(X: Any, shares: Any, origin: Any, steps: Any, start: Any, masses: Any) -> Any:
    """Row x lands at cell start + (x - origin) @ steps. Returns which rows missed the grid."""
    lost, (height, width) = np.zeros(len(X), np.bool_), masses.shape
    x0, y0, top, left = origin[0], origin[-1], start[0], start[-1]
    xx, xy, yy = steps[0, 0], steps[0, -1], steps[-1, -1]  # the map is triangular
    if X.shape[1] == 1:
        cells = masses.ravel()
        for i in range(len(X)):
            row, down = _spline(top + (X[i, 0] - x0) * xx, height)
            if row < 0:
                lost[i] = True
            else:
                share = 1.0 if shares is None else shares[i]
                for a in range(3):
                    cells[np.uintp(row + a)] += share * down[a]
        return lost
    for i in range(len(X)):
        row, down = _spline(top + (X[i, 0] - x0) * xx, height)
        column, across = _spline(left + (X[i, 0] - x0) * xy + (X[i, 1] - y0) * yy, width)
        if row < 0 or column < 0:
            lost[i] = True
        else:
            share = 1.0 if shares is None else shares[i]
            for a in range(3):
                for b in range(3):
                    masses[np.uintp(row + a), np.uintp(column + b)] += share * down[a] * across[b]
    return lost


@jit()
def _read(queries: Any, corner: Any, fineness: int, heights: Any) -> Any:
    found = np.zeros(len(queries))
    for i in range(len(queries)):
        row, down = _spline((queries[i, 0] - corner[0]) * fineness, heights.shape[0])
        if row >= 0 and queries.shape[1] == 1:
            for a in range(3):
                found[i] += down[a] * heights[row + a, 0]
        elif row >= 0:
            column, across = _spline((queries[i, 1] - corner[1]) * fineness, heights.shape[1])
            if column >= 0:
                for a in range(3):
                    for b in range(3):
                        found[i] += down[a] * across[b] * heights[row + a, column + b]
    return found
