"""The scan for exact nearest neighbours.

Float32 products of centred rows, allowing for the worst their rounding can do, give a lower bound on each distance.
That rules out nearly every point, and each of the rest is measured in float64 from the rows as given.

Long rows that lie near a subspace are first shortened to their coordinates in it and the length of what is left.
By Cauchy and Schwarz, the product of two short rows is at least that of the long ones, so the bound still holds.
"""

import numpy as np

from hkm.runtime.blas import blas_threads
from hkm.runtime.jit import jit
from hkm.runtime.resources import current
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_HUGE, _TINY = 1e30, 1e-30  # squared norms that float32 handles safely
_LEAST_SPREAD = 1e-150  # so that the square of its inverse is still finite
_CENTER_ROWS = 128  # any typical row serves as the centre, which only guards the precision
_ROUNDED_HALF = 0.5000005  # a half, raised by more than the cast to float32 can take away

# Shortening pays only for long rows, and for enough of them to repay finding the subspace.
_LONG_ROW = 128
_MANY_ROWS = 8192
_SHORTENING = 5  # the subspace has a fifth of the dimensions
_MOST_AXES = 256
_AXES_ROWS = 4 * _MOST_AXES  # the sample that it is found from
_HELD = 0.8  # of the variance: a subspace with less rules out too little

_TILE_ROWS = 512  # to shorten at a time
_BLOCK_BYTES = 5e5  # of points in one call of the compiled loop, which stay in cache
_WIDE = 256  # from this width on the product outweighs the scan of it, and BLAS likes it larger
_NARROW_STEP, _WIDE_STEP = 256, 1024  # points in one product


class Heaps:
    """For each query, the k nearest so far of `count` points."""

    def __init__(self, queries: int, k: int, count: int) -> None:
        self.squares, self.indices = np.full((queries, k), np.inf), np.full((queries, k), count)

    def offer(self, squares: np.ndarray, start: int) -> None:
        """Consider the points from `start` on, which are at these squared distances."""
        _offer_block(squares, start, self.squares, self.indices)

    def sorted(self, omitted: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Distances and indices, given what was `omitted` from each query's squares."""
        _sort_heaps(self.squares, self.indices)
        return np.sqrt(np.maximum(self.squares + omitted, 0)), self.indices


class PairScan:
    """Fills heaps with the nearest of `points` (n, d), by the bounds above."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, (count, width) = points, points.shape
        sample = points[draw_rows(count, _CENTER_ROWS)].astype(np.float64)
        self.center = np.median(sample, axis=0)
        spread = float(np.median(np.abs(sample - self.center).max(axis=1))) or 1.0
        self.scale = 1 / max(spread, _LEAST_SPREAD)
        self.slack = (width + 8) * 2.0**-23  # of the squared norms: one rounding for each term, and a few around them
        self.axes = self.short = None
        rank = min(width // _SHORTENING, _MOST_AXES)
        affordable = 4 * count * rank < current().memory / 2
        if width >= _LONG_ROW and count >= _MANY_ROWS and affordable:
            sample, _ = self._centred(points[draw_rows(count, _AXES_ROWS)])
            self.axes = _main_axes(sample, rank)
        if self.axes is not None:
            self.slack *= 2 * rank**0.5
            rows = rows_per_tile(4 * width, most=_TILE_ROWS)
            self.short = stack_tiles(lambda span: self._shortened(points[span]), (count, rank + 2), rows)

    def fill(self, heaps: Heaps, queries: np.ndarray) -> None:
        asked = self._centred(queries) if self.short is None else _split(self._shortened(queries))
        queries, width = queries.astype(np.float64), asked[0].shape[1]
        step = rows_per_tile(4 * max(width, len(queries)), most=_NARROW_STEP if width < _WIDE else _WIDE_STEP)
        for span in spans(len(self.points), step * rows_per_tile(4 * width * step, ideal_bytes=_BLOCK_BYTES)):
            points = _read_only(self.points[span])
            known = self._centred(points) if self.short is None else _split(self.short[span])
            _scan(queries, *asked, points, *known, span.start, step, self.scale, heaps.squares, heaps.indices)

    def _centred(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _centred(_read_only(X), _read_only(self.center), self.scale, 1 - self.slack)

    def _shortened(self, X: np.ndarray) -> np.ndarray:
        """Coordinates, an upper bound on the length of the rest, and the half norm that `_centred` gives."""
        rows, halves = self._centred(X)
        with np.errstate(all="ignore"):
            along = rows @ self.axes
            rest = 2 * halves * (1 + 3 * self.slack) - np.einsum("ij,ij->i", along, along)
            return np.column_stack([along, np.sqrt(np.maximum(rest, 0) + _TINY), halves])


def _split(short: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return short[:, :-1].copy(), short[:, -1].copy()


def _read_only(array: np.ndarray) -> np.ndarray:
    """So that memory maps need no second compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def _main_axes(sample: np.ndarray, rank: int) -> np.ndarray | None:
    """Orthonormal columns near the sample's principal axes, or None if they hold too little of it."""
    with blas_threads(1), np.errstate(all="ignore"):
        sketch = sample.T @ generator(0).standard_normal((len(sample), rank), np.float32)
        axes = sample.T @ (sample @ sketch)  # one step of the power method
        if not np.isfinite(axes).all():
            return None
        axes = np.linalg.qr(axes.astype(np.float64))[0].astype(np.float32)
        return axes if np.square(sample @ axes).sum() > _HELD * np.square(sample).sum() else None


@jit()
def _scan(
    queries: np.ndarray,
    near: np.ndarray,
    near_halves: np.ndarray,
    points: np.ndarray,
    rows: np.ndarray,
    halves: np.ndarray,
    first: int,
    step: int,
    scale: float,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """`near` and `rows` are the float32 forms of `queries` and of `points`, whose indices begin at `first`."""
    products = np.empty(len(queries) * step, np.float32)
    for start in range(0, len(points), step):
        norms = halves[start : start + step]
        dots = products[: len(near) * len(norms)].reshape(len(near), len(norms))
        np.dot(near, rows[start : start + step].T, dots)
        for i in range(len(near)):
            row, heap = dots[i], squares[i]
            limit, doubtful = _limit(heap[0], scale, near_halves[i]), False
            for j in range(len(row)):
                doubtful |= not norms[j] - row[j] > limit
            if doubtful:
                for j in range(len(row)):
                    if not norms[j] - row[j] > limit:
                        _offer(heap, indices[i], _square(queries[i], points[start + j]), first + start + j)
                        limit = _limit(heap[0], scale, near_halves[i])


@jit(inline=True)
def _limit(worst: float, scale: float, half_norm: float) -> np.float32:
    """A point whose half norm less its product passes this is further away than `worst`."""
    return np.float32(_ROUNDED_HALF * worst * scale * scale + _TINY - half_norm)


@jit()
def _centred(X: np.ndarray, center: np.ndarray, scale: float, trust: float) -> tuple[np.ndarray, np.ndarray]:
    """Float32 rows, and a lower bound on half the squared norm of each."""
    rows, halves = np.empty(X.shape, np.float32), np.empty(len(X), np.float32)
    for i in range(len(X)):
        norm = 0.0
        for k in range(X.shape[1]):
            offset = (X[i, k] - center[k]) * scale
            rows[i, k] = offset
            norm += offset * offset
        halves[i] = 0.5 * trust * norm if norm < _HUGE else -np.inf
    return rows, halves


@jit()
def _square(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return total


@jit()
def _offer_block(block: np.ndarray, start: int, squares: np.ndarray, indices: np.ndarray) -> None:
    for i in range(len(block)):
        for j in range(block.shape[1]):
            if block[i, j] <= squares[i, 0]:
                _offer(squares[i], indices[i], block[i, j], start + j)


@jit()
def _offer(squares: np.ndarray, indices: np.ndarray, square: float, index: int) -> None:
    """Put a point in the place of a heap's furthest, if it is nearer. Of two at one distance the earlier is nearer."""
    if (square, index) >= (squares[0], indices[0]):
        return
    at, child = 0, 1
    while child < len(squares):
        if child + 1 < len(squares) and (squares[child + 1], indices[child + 1]) > (squares[child], indices[child]):
            child += 1
        if (squares[child], indices[child]) <= (square, index):
            break
        squares[at], indices[at] = squares[child], indices[child]
        at, child = child, 2 * child + 1
    squares[at], indices[at] = square, index


@jit()
def _sort_heaps(squares: np.ndarray, indices: np.ndarray) -> None:
    for i in range(len(squares)):
        for last in range(squares.shape[1] - 1, 0, -1):
            furthest = squares[i, 0], indices[i, 0]
            _offer(squares[i, :last], indices[i, :last], squares[i, last], indices[i, last])
            squares[i, last], indices[i, last] = furthest
