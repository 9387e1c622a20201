"""An approximate sum of windows in one or two dimensions: spread the points on a grid, convolve, and read off.

Spreading and reading both use the quadratic B-spline, whose blur is the same wherever a point falls. A Gaussian
window is narrowed by exactly that much. Every step adds positive numbers, so the result is never negative.
"""

from dataclasses import dataclass
from itertools import product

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

_MAX_CELLS = 1 << 22  # 34 MB of heights, which the model keeps; points beyond them are summed exactly
_BYTES_PER_CELL = 32  # four float64 copies, while the grid is padded and convolved
_TILE_ROWS = 1 << 18  # at least: each tile fills a grid of its own, which must then be added
_ROWS_PER_CELL = 8  # at least, in a tile, for the same reason
_PAD = 2  # cells on each side, into which the splines of the outermost points reach
_TRIM = 0.9  # the factor by which a box that is too large is shortened at a time
_FFT_NOISE = 1e-13  # of the greatest height: less is the transform's rounding
_CELL_SAMPLES = np.array([-3, -1, 1, 3]) / 8  # the middles of a cell's quarters

# Cells per bandwidth, in one and in two dimensions. A window with a kink or an edge needs more.
_SMOOTH_CELLS = (16, 4)
_KINKED_CELLS = (256, 16)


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
        radius = int(min(window.radius, REACH) * fineness)
        margin = radius + _PAD
        corners = np.array(list(product(*((column.min(), column.max()) for column in X.T))))
        most_cells = min(_MAX_CELLS, current().memory / _BYTES_PER_CELL)
        low, high = _covered(scaling(corners), most_cells / fineness**d)
        masses = np.zeros(((high - low) * fineness).astype(np.intp) + 2 * _PAD + 1)
        steps = np.linalg.inv(scaling.stretch(np.eye(d))) * fineness
        start, strays = _PAD - low * fineness, []

        def work(span: slice) -> tuple[np.ndarray, np.ndarray]:
            part, weights = np.zeros(masses.shape), None if shares is None else shares[span]
            lost = _spread(X[span], weights, scaling.origin, steps, start, part.reshape(len(part), -1))
            return part, span.start + np.flatnonzero(lost)

        tiles = spans(len(X), max(_TILE_ROWS, _ROWS_PER_CELL * masses.size))
        for part, lost in map_tiles(work, tiles, tile_bytes=masses.nbytes):
            masses += part
            strays.append(lost)
        masses *= fineness**d / (len(X) if shares is None else 1)
        heights = _convolve(np.pad(masses, margin), window, fineness, radius)
        return cls(low - (margin + _PAD) / fineness, fineness, heights, np.concatenate(strays))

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
        reach *= _TRIM
        low, high = np.maximum(low, -reach), np.minimum(high, reach)
    return low, high


def _convolve(masses: np.ndarray, window: Window, fineness: int, radius: int) -> np.ndarray:
    """`masses` blurred by the window, which is cut at `radius` cells."""
    steps = np.arange(-radius, radius + 1.0)
    if window.shape == GAUSSIAN:
        taps = np.exp(-(steps**2) / (2 * (fineness**2 - 0.5)))  # each of the two splines adds a variance of 1/4
        for axis in range(masses.ndim):
            masses = ndimage.correlate1d(masses, taps / taps.sum(), axis, mode="constant")
        return masses
    # The window's mean over each cell, from four samples a side.
    d = window.dimension
    samples = (steps[:, None] + _CELL_SAMPLES).ravel() / fineness
    places = np.stack(np.meshgrid(*[samples] * d), axis=-1).reshape(-1, d)
    logs = WindowSum(RowDistance.of(window), np.zeros((1, d)), window.shape, np.zeros(1))(places)
    taps = np.exp(logs).reshape((len(steps), len(_CELL_SAMPLES)) * d).sum(axis=tuple(range(1, 2 * d, 2)))
    heights = signal.oaconvolve(masses, taps / taps.sum(), mode="same")
    return np.where(heights > _FFT_NOISE * heights.max(), heights, 0)


@jit(inline=True)
def _spline(place: float, size: int) -> tuple[int, tuple[float, float, float]]:
    """The first of three cells, or -1 off the grid, and their weights."""
    if not 0.5 <= place < size - 1.5:
        return -1, (0.0, 0.0, 0.0)
    middle = np.floor(place + 0.5)
    offset = place - middle
    return int(middle) - 1, (0.5 * (0.5 - offset) ** 2, 0.75 - offset * offset, 0.5 * (0.5 + offset) ** 2)


@jit(reorder=False)
def _spread(
    X: np.ndarray,
    shares: np.ndarray | None,
    origin: np.ndarray,
    steps: np.ndarray,
    start: np.ndarray,
    masses: np.ndarray,
) -> np.ndarray:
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
def _read(queries: np.ndarray, corner: np.ndarray, fineness: int, heights: np.ndarray) -> np.ndarray:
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
