"""The scan for exact nearest neighbours.

Float32 products of centred rows, allowing for the worst their rounding can do, give a lower bound on each distance.
That rules out nearly every point, and each of the rest is measured in float64 from the rows as given.

Long rows that lie near a subspace are first shortened to their coordinates in it and the length of what is left.
By Cauchy and Schwarz, the product of two short rows is at least that of the long ones, so the bound still holds.
"""

from typing import Any

import numpy as np

from hkm.runtime.blas import blas_threads
from hkm.runtime.jit import jit
from hkm.runtime.resources import current
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_HUGE, _TINY = 1e30, 1e-30  # squared norms that float32 handles safely
_LONG_ROW, _MANY_ROWS, _MOST_AXES = 128, 8192, 256
_HELD = 0.8  # of the variance: a subspace with less rules out too little


class Heaps:
    """For each query, the k nearest so far of `count` points."""

    def __init__(self, queries: int, k: int, count: int) -> None:
        self.squares, self.indices = np.full((queries, k), np.inf), np.full((queries, k), count)

    def offer(self, squares: np.ndarray, start: int) -> None:
        """Consider the points from `start` on, which are at these squared distances."""
        _offer_block(squares, start, self.squares, self.indices)

    def sorted(self, omitted: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Distances and indices, given what was `omitted` from each query's squares."""
        _sort_heaps(self.squares, self.indices)
        return np.sqrt(np.maximum(self.squares + omitted, 0)), self.indices


class Scan:
    def __init__(self, points: np.ndarray) -> None:
        self.points, (count, width) = points, points.shape
        sample = points[draw_rows(count, 128)].astype(np.float64)
        self.centre = np.median(sample, axis=0)
        self.scale = 1 / max(float(np.median(np.abs(sample - self.centre).max(axis=1))) or 1.0, 1e-150)
        self.slack = (width + 8) * 2.0**-23  # relative to the squared norms
        self.axes = self.short = None
        rank = min(width // 5, _MOST_AXES)
        if width >= _LONG_ROW and count >= _MANY_ROWS and 4 * count * rank < current().memory / 2:
            self.axes = _main_axes(self._centred(points[draw_rows(count, 1024)])[0], rank)
        if self.axes is not None:
            self.slack *= 2 * rank**0.5
            rows = rows_per_tile(4 * width, most=512)
            self.short = stack_tiles(lambda span: self._shortened(points[span]), (count, rank + 2), rows)

    def fill(self, heaps: Heaps, queries: np.ndarray) -> None:
        asked = self._centred(queries) if self.short is None else _split(self._shortened(queries))
        queries, width = queries.astype(np.float64), asked[0].shape[1]
        step = rows_per_tile(4 * max(width, len(queries)), most=256 if width < 256 else 1024)
        for span in spans(len(self.points), step * rows_per_tile(4 * width * step, ideal_bytes=5e5)):
            points = _read_only(self.points[span])
            known = self._centred(points) if self.short is None else _split(self.short[span])
            _scan(queries, *asked, points, *known, span.start, step, self.scale, heaps.squares, heaps.indices)

    def _centred(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _centred(_read_only(X), _read_only(self.centre), self.scale, 1 - self.slack)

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
        axes = sample.T @ (sample @ (sample.T @ generator(0).standard_normal((len(sample), rank), "f4")))
        if not np.isfinite(axes).all():
            return None
        axes = np.linalg.qr(axes.astype(np.float64))[0].astype(np.float32)
        return axes if np.square(sample @ axes).sum() > _HELD * np.square(sample).sum() else None


@jit()
def _scan(
    queries: Any,
    near: Any,
    near_halves: Any,
    points: Any,
    rows: Any,
    halves: Any,
    first: int,
    step: int,
    scale: float,
    squares: Any,
    indices: Any,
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
def _limit(worst: float, scale: float, half_norm: float) -> Any:
    """A point whose half norm less its product passes this is further away than `worst`."""
    return np.float32(0.5000005 * worst * scale * scale + _TINY - half_norm)


@jit()
def _centred(X: Any, centre: Any, scale: float, trust: float) -> Any:
    """Float32 rows, and a lower bound on half the squared norm of each."""
    rows, halves = np.empty(X.shape, np.float32), np.empty(len(X), np.float32)
    for i in range(len(X)):
        norm = 0.0
        for k in range(X.shape[1]):
            offset = (X[i, k] - centre[k]) * scale
            rows[i, k] = offset
            norm += offset * offset
        halves[i] = 0.5 * trust * norm if norm < _HUGE else -np.inf
    return rows, halves


@jit()
def _square(a: Any, b: Any) -> float:
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return total


@jit()
def _offer_block(block: Any, start: int, squares: Any, indices: Any) -> None:
    for i in range(len(block)):
        for j in range(block.shape[1]):
            if block[i, j] <= squares[i, 0]:
                _offer(squares[i], indices[i], block[i, j], start + j)


@jit()
def _offer(squares: Any, indices: Any, square: float, index: int) -> None:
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
def _sort_heaps(squares: Any, indices: Any) -> None:
    for i in range(len(squares)):
        for last in range(squares.shape[1] - 1, 0, -1):
            furthest = squares[i, 0], indices[i, 0]
            _offer(squares[i, :last], indices[i, :last], squares[i, last], indices[i, last])
            squares[i, last], indices[i, last] = furthest
