"""Lloyd's k-means, for templates, codebooks and the centres of radial networks.

`weights`, where given, has a row per point. One column weighs whole points, and a column per coordinate weighs each
coordinate by itself.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hkm.runtime.tiles import CACHE_BYTES, rows_per_tile, stack_tiles

ITERATIONS = 20  # the centres are only a start or a sample of the data, so they need not converge
_RESTARTED_WEIGHT = 1e-6  # above zero, so that a level below fits the centre, but too little to sway it


class Update(NamedTuple):
    """The new `centers`, the total weight of each one's points, and the squared error before they moved."""

    centers: np.ndarray
    weights: np.ndarray
    error: float


def kmeans(
    points: np.ndarray,
    start: int | np.ndarray,
    rng: np.random.Generator,
    *,
    weights: np.ndarray | None = None,
    iterations: int = ITERATIONS,
) -> np.ndarray:
    """Centres for `points` (n, d), in their precision. `start` is the first centres, or how many points to draw."""
    if isinstance(start, np.ndarray):
        centers = start
    else:
        centers = points[rng.choice(len(points), start, replace=start > len(points))]
    owners = np.full(len(points), -1)
    for _ in range(iterations):
        owners, before = nearest(points, centers), owners
        if np.array_equal(owners, before):
            break
        centers = update_centers(points, centers, owners, rng, weights=weights).centers.astype(points.dtype)
    return centers


def nearest(points: np.ndarray, centers: np.ndarray, *, known: np.ndarray | None = None) -> np.ndarray:
    """The index of the centre nearest to each point, judged by its `known` coordinates (n, d) if those are given."""
    middle = centers.mean(axis=0)
    centers = centers - middle  # a large offset would cost the products their digits
    half_squares = 0.5 * np.einsum("ij,ij->i", centers, centers)
    terms = None if known is None else np.hstack([centers, -0.5 * centers**2]).T

    def work(span: slice) -> np.ndarray:
        centred = points[span] - middle
        if known is None:
            closeness = centred @ centers.T
            closeness -= half_squares
        else:
            closeness = np.hstack([centred * known[span], known[span]]) @ terms
        return closeness.argmax(axis=1)

    rows = rows_per_tile(4 * (len(centers) + points.shape[1]), ideal_bytes=CACHE_BYTES)
    return stack_tiles(work, (len(points),), rows, dtype=np.intp)


def update_centers(
    points: np.ndarray,
    centers: np.ndarray,
    owners: np.ndarray,
    rng: np.random.Generator,
    *,
    weights: np.ndarray | None = None,
) -> Update:
    """Move each centre to the mean of the points that it owns. One that owns none restarts at a badly served point."""
    count = len(points)
    members = sparse.csc_array((np.ones(count), owners, np.arange(count + 1)), (len(centers), count))
    offsets = points - centers[owners]
    pulls = offsets if weights is None else weights * offsets
    totals = members @ (np.ones((count, 1)) if weights is None else weights)
    means = centers + members @ pulls / np.where(totals > 0, totals, 1)
    errors = np.einsum("ij,ij->i", pulls, offsets).astype(np.float64)
    idle = np.flatnonzero(~totals.any(axis=1))[: np.count_nonzero(errors)]
    if len(idle):
        means[idle] = points[rng.choice(count, len(idle), replace=False, p=errors / errors.sum())]
        totals[idle] = _RESTARTED_WEIGHT
    return Update(means, totals, float(errors.sum()))
