"""The Laplace kernel of a norm with two parts: Euclidean on some coordinates, city-block on the rest."""

from typing import Any

import numpy as np

from hkm.kernels.base import Kernel
from hkm.kernels.distances import exp, squared_distances
from hkm.runtime.jit import jit
from hkm.runtime.simd import absolute, lanes, load, splat, store

_PADDING = 64  # four vectors of float32


class MixedLaplace(Kernel):
    """k(x, y) = exp(-|u|₂ - |v|₁), where u is the first `split` coordinates of x - y and v is the rest.

    The Euclidean part suits targets that vary along oblique directions. The city-block part is a product over
    coordinates, so it suits sums of effects of one or two columns.
    """

    def __init__(self, split: int) -> None:
        self.split = split

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return self.from_squares(squared_distances(A[:, : self.split], B[:, : self.split]), A, B)

    def from_squares(self, squares: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """Turn the squared Euclidean parts into kernel values, in place."""
        across = np.zeros((B.shape[1] - self.split, -(-len(B) // _PADDING) * _PADDING), squares.dtype)
        across[:, : len(B)] = B[:, self.split :].T
        _finish(squares, np.array(A[:, self.split :], squares.dtype, order="C"), across)
        return squares

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.ones(len(A), A.dtype)

    def cost(self, A: np.ndarray) -> float:
        return 2.0 * self.split + 4.0 * (A.shape[1] - self.split) + 20

    def gradient(self, Z: np.ndarray, squares: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """dL/dZ for the matrix K of `Z` with itself, given the symmetric `slopes` = K dL/dK.

        A pair at distance zero, where the norm has a corner, adds nothing.
        """
        euclidean = Z[:, : self.split]
        pulls = np.divide(slopes, np.sqrt(squares), out=np.zeros_like(slopes), where=squares > 0)
        drawn = pulls @ euclidean - pulls.sum(axis=1, keepdims=True) * euclidean
        signs = _signed_sums(np.ascontiguousarray(Z[:, self.split :].T), np.ascontiguousarray(slopes))
        return 2 * np.hstack([drawn, -signs])


@jit()
def _finish(squares: Any, A: Any, across: Any) -> None:
    width, step = across.shape[1], lanes(across)
    blocks = np.empty(width, across.dtype)
    for i in range(len(A)):
        for j in range(0, width, 4 * step):
            first = second = third = fourth = splat(across, 0)
            for k in range(len(across)):
                own, at = splat(across, A[i, k]), k * width + j
                first += absolute(load(across, at) - own)
                second += absolute(load(across, at + step) - own)
                third += absolute(load(across, at + 2 * step) - own)
                fourth += absolute(load(across, at + 3 * step) - own)
            store(blocks, j, first)
            store(blocks, j + step, second)
            store(blocks, j + 2 * step, third)
            store(blocks, j + 3 * step, fourth)
        row = squares[i]
        for j in range(len(row)):
            row[j] = exp(-np.sqrt(row[j]) - blocks[j])


@jit()
def _signed_sums(columns: Any, slopes: Any) -> Any:
    """Σ_j slopes[i, j] sign(columns[k, i] - columns[k, j]), as (i, k)."""
    sums, zero = np.empty((len(slopes), len(columns)), slopes.dtype), slopes.dtype.type(0)
    for i in range(len(slopes)):
        row = slopes[i]
        for k in range(len(columns)):
            column, own, total = columns[k], columns[k, i], zero
            for j in range(len(row)):
                slope = row[j]
                total += (slope if own > column[j] else zero) - (slope if own < column[j] else zero)
            sums[i, k] = total
    return sums
