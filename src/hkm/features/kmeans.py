"""Lloyd's k-means, for templates and codebooks."""

import numpy as np
from scipy import sparse

from hkm.runtime.tiles import rows_per_tile, stack_tiles


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The index of the centre nearest to each point."""
    middle = centres.mean(axis=0)
    centres = centres - middle
    half_squares = 0.5 * np.einsum("ij,ij->i", centres, centres)

    def work(span: slice) -> np.ndarray:
        closeness = (points[span] - middle) @ centres.T
        closeness -= half_squares
        return closeness.argmax(axis=1)

    rows = rows_per_tile(4 * (len(centres) + points.shape[1]), ideal_bytes=1e6)
    return stack_tiles(work, (len(points),), rows, dtype=np.intp)


def kmeans(points: np.ndarray, count: int, rng: np.random.Generator, *, iterations: int = 20) -> np.ndarray:
    """`count` centres, started from a sample. One that loses its points moves to a point that is badly served."""
    centres = points[rng.choice(len(points), count, replace=count > len(points))]
    owners = np.full(len(points), -1)
    for _ in range(iterations):
        owners, before = nearest(points, centres), owners
        if np.array_equal(owners, before):
            break
        sizes = np.bincount(owners, minlength=count)
        members = sparse.csc_array((1 / sizes[owners], owners, np.arange(len(points) + 1)), (count, len(points)))
        centres = (members @ points).astype(points.dtype)
        if len(empty := np.flatnonzero(sizes == 0)):
            errors = np.sum((points - centres[owners]) ** 2, axis=1, dtype=np.float64) + 1e-300
            centres[empty] = points[rng.choice(len(points), len(empty), p=errors / errors.sum())]
    return centres
