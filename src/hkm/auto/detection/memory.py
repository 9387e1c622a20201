"""A compact memory of normal feature vectors, and how far another lies from it.

A cell with features f, at the place p in its input (from 0 to 1 along each axis), has the coordinates

    u = (f - offset) / scale,    v = u @ axes,    z = [v, sqrt(|u|² - |v|²)] * gains,    x = [z, reach * p].

The last number of z measures all that the axes leave out, so that a change of a kind that no good example shows is not
lost. With no axes, z = u.

With one neighbour, a cell's distance is that from x to the nearest entry. With k neighbours, the entries e_j, at the
distances d_j, are weighed by a Parzen window whose width h² is the mean of the k least d_j²:

    w_j ~ exp(-sharpness d_j² / h²),   distance² = (1 - scatter) |x - sum_j w_j e_j|² + scatter sum_j w_j d_j².

The first term is the step of mean shift, which is small between neighbours and large beside them. The nearest entry
weighs no more than the second, so that one stray example does not make its like normal.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hkm.runtime.codec import stored
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import CACHE_BYTES, rows_per_tile, spans, stack_tiles

_SHARPNESS = 4.0  # an entry as far as the k nearest are on average weighs e^-4 of one on the spot
_SCATTER = 0.15  # enough that the middle of a hole among the entries is not taken for normal
TINY = 1e-12  # a width for a window among equal entries
_LEAST_EXPONENT = -60.0  # smaller weights count for nothing, and underflow is slow
_LEAST_ROWS = 48  # of a product with the entries, which repay reading them

_COVARIANCE_CELLS = 16_000  # enough for the covariance of a few hundred features
_FAINT = 0.05  # of the features' usual deviation: one that varies less is not blown up
_FLAT = 1e-3  # a deviation of features that is hardly more than their rounding
_REST_AXES = 4  # what the axes leave out counts as much as if it lay along so many of them
_ROUNDS = 12  # in which entries are drawn, each knowing what the earlier ones cover
_COVER_POWER = 2  # of the squared distance: high enough to reach rare cells, low enough to follow the common ones
_TILE_CELLS = 4096


@stored
@dataclass(frozen=True)
class Memory:
    """`entries` (count, coordinates) stand for the cells of good examples. The module has the formulas."""

    offset: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | None
    gains: np.ndarray | None
    reach: float
    entries: np.ndarray
    neighbours: int
    sharpness: float = _SHARPNESS
    scatter: float = _SCATTER

    def coordinates(self, features: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Of cells with `features` (n, features) at `places` (n, axes)."""
        points = (features - self.offset) / self.scale
        if self.axes is not None:
            along = points @ self.axes
            rest = np.sqrt(np.maximum(_squares(points) - _squares(along), 0))
            points = np.column_stack([along, rest]) * self.gains
        return np.column_stack([points, self.reach * places]).astype(np.float32)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """How far each of `points` (n, coordinates) lies from the memory."""
        steps, squares = self.departures(points)
        return np.sqrt((1 - self.scatter) * _squares(steps) + self.scatter * squares)

    def departures(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point less the mean of its neighbours, and its mean squared distance from them."""
        if self.neighbours == 1:
            steps = points - self.entries[_nearest(points, self._panel)[0]]
            return steps, _squares(steps)
        parts = [self._in_window(points[span]) for span in spans(len(points), _rows(self._panel))]
        steps, squares = map(np.concatenate, zip(*parts))
        return steps, squares

    def _in_window(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, panel = points.astype(np.float64), self._panel
        squares = np.maximum(_squares(points)[:, None] + _with_ones(points) @ panel, 0)
        count = min(self.neighbours, len(self.entries))
        least = np.partition(squares, count - 1, axis=1)[:, :count]
        exponents = np.maximum(squares - np.sort(least, axis=1)[:, [min(1, count - 1)]], 0)
        exponents *= -self.sharpness / (least.mean(axis=1, keepdims=True) + TINY)
        weights = np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)
        totals = weights.sum(axis=1)
        means = -0.5 * (weights @ panel[:-1].T) / totals[:, None]
        return points - means, np.einsum("ij,ij->i", weights, squares) / totals

    @cached_property
    def _panel(self) -> np.ndarray:
        return _panel(self.entries if self.neighbours == 1 else self.entries.astype(np.float64))


@dataclass(frozen=True)
class MemoryDesign:
    """How to make a `Memory` of `size` entries from at most `candidates` cells.

    It has so many principal `axes`; with None, features are compared as they are. Each feature is standardised, and
    each axis divided by sqrt(its variance + `ridge`). With no `ridge`, features and axes keep their relative sizes.
    """

    size: int
    candidates: int
    axes: int | None = None
    ridge: float | None = None
    reach: float = 0.0
    neighbours: int = 1

    def without_examples(self) -> "MemoryDesign":
        """One entry, the mean. The distance is then that of Mahalanobis, with a ridge."""
        return replace(self, size=1, axes=_GAUSSIAN_AXES, ridge=_GAUSSIAN_RIDGE, reach=0.0, neighbours=1)


_GAUSSIAN_AXES = 128  # more than a memory needs, since they are all that a single entry knows
_GAUSSIAN_RIDGE = 0.05  # and low, since the directions in which good cells hardly vary tell the most


def fit_memory(features: np.ndarray, places: np.ndarray, design: MemoryDesign, rng: np.random.Generator) -> Memory:
    """A memory of the cells with `features` (n, features) at `places` (n, axes)."""
    empty = _metric(features[draw_rows(len(features), _COVARIANCE_CELLS, rng)], design)
    width = empty.coordinates(features[:1], places[:1]).shape[1]
    points = stack_tiles(
        lambda span: empty.coordinates(features[span], places[span]), (len(features), width), _TILE_CELLS
    )
    return replace(empty, entries=points if len(points) <= design.size else _cover(points, design.size, rng))


def _metric(features: np.ndarray, design: MemoryDesign) -> Memory:
    """A memory with no entries yet. Along its axes, if it has any, these cells have a total variance of about 1."""
    offset, scale = features.mean(axis=0, dtype=np.float64).astype(np.float32), np.ones(features.shape[1], np.float32)
    empty = Memory(offset, scale, None, None, design.reach, features[:0], design.neighbours)
    if design.axes is None:
        return empty
    centred = features - offset
    deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    usual = max(float(np.sqrt(np.mean(deviations**2))), _FLAT)
    scale = usual * scale if design.ridge is None else np.maximum(deviations, max(_FAINT * usual, _FLAT))
    centred /= scale
    variances, axes = np.linalg.eigh((centred.T @ centred / len(centred)).astype(np.float64))
    variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1][:, : design.axes]
    kept, rest = variances[: design.axes], variances[design.axes :].sum()
    gains = np.ones(len(kept) + 1)
    if design.ridge is not None:
        gains = 1 / np.sqrt(np.append(kept, rest / _REST_AXES) + design.ridge)
    gains[-1] *= len(kept) < len(variances)  # otherwise only rounding is left out
    gains /= np.sqrt(max(kept @ gains[:-1] ** 2, 1))
    return replace(empty, scale=scale, axes=np.ascontiguousarray(axes, np.float32), gains=gains.astype(np.float32))


def _cover(points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """At most `size` entries near to all `points`, the rare ones too.

    Each round draws points that lie far from those drawn so far. Then each moves to the mean of those nearest to it.
    """
    squares, owners, count = np.ones(len(points)), np.zeros(len(points), np.intp), 0
    for wanted in np.diff(np.linspace(0, size, min(_ROUNDS, size) + 1).astype(int)):
        drawn = np.argpartition(-(squares**_COVER_POWER) / rng.exponential(size=len(points)), wanted)[:wanted]
        panel = _panel(points[np.sort(drawn)])
        nearest, found = stack_tiles(
            lambda span: np.column_stack(_nearest(points[span], panel)),  # noqa: B023
            (len(points), 2),
            _TILE_CELLS,
            dtype=np.float64,
        ).T
        nearer = found < (squares if count else np.inf)
        owners[nearer], squares[nearer] = count + nearest[nearer], found[nearer]
        count += wanted
    counts = np.bincount(owners)
    shares = sparse.csr_array((1 / counts[owners], (owners, np.arange(len(points)))))
    return (shares @ points)[counts > 0].astype(np.float32)


def _nearest(points: np.ndarray, panel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of the entry nearest to each point, and about its squared distance."""
    nearest, squares = np.empty(len(points), np.intp), _squares(points)
    for span in spans(len(points), _rows(panel)):
        rest = _with_ones(points[span]) @ panel
        nearest[span] = rest.argmin(axis=1)
        squares[span] += rest[np.arange(len(rest)), nearest[span]]
    return nearest, np.maximum(squares, 0)


def _panel(entries: np.ndarray) -> np.ndarray:
    """The matrix whose product with [x, 1] is |x - e|² - |x|² for each entry e."""
    return np.ascontiguousarray(np.column_stack([-2 * entries, _squares(entries)]).T)


def _rows(panel: np.ndarray) -> int:
    """Points whose products with `panel` stay in the cache. A deep panel wants more, to be read less often."""
    return max(_LEAST_ROWS, 2 * len(panel), rows_per_tile(panel[0].nbytes, ideal_bytes=CACHE_BYTES))


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), points.dtype)])


def _squares(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)
