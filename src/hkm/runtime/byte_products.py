"""Dot products of rows of small whole numbers, with a weight for each run of columns.

Each segment of columns is summed exactly, and the segments are then added in order, in float32. So the compiled loops
and the plain path through BLAS give the same bits, whatever the processor and the tiles.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.core import config

from hkm.runtime.byte_avx2 import SEGMENT, avx2_products
from hkm.runtime.byte_vnni import vnni_products
from hkm.runtime.simd import HAS_AVX2, HAS_VNNI

LARGEST = 63  # magnitude of a number, past which the loop for AVX2 would saturate
_WORTH_COMPILING = 5e8  # multiply-adds, below which BLAS is done before the loop is loaded
_FEWEST_ROWS = 64  # on either side, or packing the other takes longer than BLAS does


class Segments(NamedTuple):
    """The columns from each of `edges` to the next share one of the float32 `weights`."""

    edges: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray) -> "Segments":
        """For a weight of each column."""
        changes = [0, *(np.flatnonzero(np.diff(weights)) + 1), len(weights)]
        starts = np.concatenate([np.arange(start, stop, SEGMENT) for start, stop in zip(changes, changes[1:])])
        return cls(np.append(starts, len(weights)), weights[starts].astype(np.float32))


def byte_products(A: np.ndarray, B: np.ndarray, segments: Segments) -> np.ndarray:
    """Σ weight * A[i] * B[j] in float32, for int8 rows within ±`LARGEST`, on the calling thread.

    If `B` is `A`, only half the work is done.
    """
    worthwhile = A.size * len(B) >= _WORTH_COMPILING and min(len(A), len(B)) >= _FEWEST_ROWS
    if worthwhile and HAS_AVX2 and not config.DISABLE_JIT:
        return _compiled(vnni_products if HAS_VNNI else avx2_products, A, B, segments)
    return _plain(A, B, segments)


def _plain(A: np.ndarray, B: np.ndarray, segments: Segments) -> np.ndarray:
    products = np.zeros((len(A), len(B)), np.float32)
    for start, stop, weight in zip(segments.edges, segments.edges[1:], segments.weights):
        left = A[:, start:stop].astype(np.float32)
        sums = left @ (left if B is A else B[:, start:stop].astype(np.float32)).T
        sums *= weight
        products += sums
    return products


def _compiled(loop: Callable[..., np.ndarray], A: np.ndarray, B: np.ndarray, segments: Segments) -> np.ndarray:
    products = loop(_any_layout(A), _any_layout(B), *segments, B is A)[: len(A), : len(B)]
    return np.where(np.tri(len(A), dtype=bool), products, products.T) if B is A else np.ascontiguousarray(products)


def _any_layout(rows: np.ndarray) -> np.ndarray:
    """A contiguous, read-only view, so that one compiled loop serves every array."""
    view = np.ascontiguousarray(rows).view()
    view.flags.writeable = False
    return view
