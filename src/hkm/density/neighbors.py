"""Exact nearest neighbours: by SciPy's tree in few dimensions, else by a scan of all pairs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hkm.density.distances import KernelDistance
from hkm.density.scan import Heaps, PairScan
from hkm.kernels.base import Kernel, Prepared
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

Found = tuple[np.ndarray, np.ndarray]  # distances and indices, (rows, k) each

_TREE_ROWS = 500  # the tree wins past this many rows, doubled for each column
_TILE_ROWS = 512  # queries at most, so that a few thousand already keep several threads busy
_PRODUCT_BYTES = 4096  # for each query: its float32 products with up to 1,024 points at a time


class NeighborIndex:
    """Finds the nearest of `points`, by the Euclidean distance or by a kernel's."""

    def __init__(self, points: np.ndarray, kernel: Kernel | None = None) -> None:
        self.distance = None if kernel is None else KernelDistance(kernel)
        self.points: Any = self._prepare(points)
        few_columns = kernel is None and len(points) >> points[0].size >= _TREE_ROWS
        self.tree = KDTree(self.points, balanced_tree=False) if few_columns else None
        self.scan = PairScan(np.asarray(self.points)) if kernel is None and not few_columns else None

    def tiles(self, X: np.ndarray, k: int, *, label: str | None = "Neighbours") -> Iterator[tuple[slice, Found]]:
        """Rows of `X`, with the distances and indices (rows, k) of their neighbours, nearest first."""
        queries = self._prepare(X)
        rows = rows_per_tile(16 * k + 4 * X[0].size + _PRODUCT_BYTES, most=_TILE_ROWS)  # its heap, itself, products
        if self.distance is not None:
            rows = min(rows, self.distance.tile(self.points)[0])
        tiles = spans(len(X), rows)
        for found, span in zip(map_tiles(lambda span: self._find(queries[span], k), tiles, label=label), tiles):
            if not np.isfinite(found[0][:, -1]).all():
                raise InputError("Some distances are too large to square (past 1e154). Scale the data down.")
            yield span, found

    def radii(self, X: np.ndarray, k: int) -> np.ndarray:
        """The distance to the k-th neighbour."""
        return np.concatenate([distances[:, -1].copy() for _, (distances, _) in self.tiles(X, k)])

    def _prepare(self, X: np.ndarray) -> Prepared:
        return np.ascontiguousarray(X).reshape(len(X), -1) if self.distance is None else self.distance.prepare(X)

    def _find(self, queries: Any, k: int) -> Found:
        if self.tree is not None:
            distances, indices = self.tree.query(queries, k)
            return distances.reshape(-1, k), indices.reshape(-1, k)
        heaps = Heaps(len(queries), k, len(self.points))
        if self.scan is not None:
            self.scan.fill(heaps, queries)
            return heaps.sorted()
        assert self.distance is not None
        typical = self.points.parts[1].min()
        for span in spans(len(self.points), self.distance.tile(self.points)[1]):
            heaps.offer(self.distance.ranks(queries, self.points[span], typical), span.start)
        return heaps.sorted(queries.parts[1][:, None] + typical)


def without_self(found: Found, own: np.ndarray) -> Found:
    """Drop point `own[i]` from row i; where its copies crowded it out, drop the last."""
    distances, indices = found
    others = indices != own[:, None]
    others[others.all(axis=1), -1] = False
    return distances[others].reshape(len(own), -1), indices[others].reshape(len(own), -1)
