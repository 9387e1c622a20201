"""Euclidean distances between two batches of rows, and functions of them, on the calling thread.

Short rows are subtracted directly, in registers. For long ones BLAS supplies |a|² + |b|² - 2 a·b about their mean, and
where that has cancelled most of its digits it is summed again from the rows as given. Either way an offset costs no
precision, and duplicates are at distance exactly zero.
"""

import math
from typing import Any

import numpy as np

from hkm.runtime import simd
from hkm.runtime.jit import jit

SQUARED, GAUSSIAN, LAPLACE = range(3)

_SHORT = 48  # columns, up to which rows are subtracted directly rather than multiplied by BLAS
_PANEL_BYTES = 16_384  # of B, which stay in the nearest cache while all of A passes
# By the bytes of a float: a square below this share of |a|² has lost too many bits, and is summed again.
_CANCELLED = {4: 2.0**-8, 8: 2.0**-14}


def _series(degree: int) -> list[float]:
    """A polynomial for 2^f on [-1/2, 1/2], lowest power first: Taylor's, with its high terms folded into the others."""
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    folded = taylor.convert((-0.5, 0.5), np.polynomial.Chebyshev).truncate(degree)
    return [1.0, *folded.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()]


_SINGLE, _DOUBLE = tuple(map(np.float32, _series(6))), tuple(_series(11))
_SINGLE_DOWN, _DOUBLE_DOWN = _SINGLE[::-1], _DOUBLE[::-1]


def squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """|a_i - b_j|² for rows (m, d) and (n, d): float32 if both are, else float64."""
    return radial(A, B, SQUARED, 1.0)


def radial(A: np.ndarray, B: np.ndarray, shape: int, rate: float) -> np.ndarray:
    """r² for SQUARED, exp(-rate r²) for GAUSSIAN or exp(-rate r) for LAPLACE."""
    dtype = np.result_type(A, B, np.float32)
    A, B = np.require(A, dtype, ["C", "W"]), np.require(B, dtype, ["C", "W"])
    out = np.empty((len(A), len(B)), dtype)
    power = dtype.type(-min(rate / math.log(2), float(np.finfo(dtype).max)))
    if out.size and A.shape[1] <= _SHORT:
        if (lacking := simd.VECTOR_BYTES // dtype.itemsize - len(B)) > 0:
            return radial(A, np.pad(B, ((0, lacking), (0, 0))), shape, rate)[:, : len(B)].copy()
        _subtract(A, B, shape, power, out)
    elif out.size:
        with np.errstate(over="ignore", invalid="ignore"):
            centre = B.mean(axis=0)
            a, b = A - centre, B - centre
            np.matmul(a, b.T, out=out)
            norms = np.einsum("ij,ij->i", a, a), np.einsum("ij,ij->i", b, b)
        _complete(A, B, *norms, dtype.type(_CANCELLED[dtype.itemsize]), shape, power, out)
    return out


def median_distance(X: np.ndarray, *, most: int = 1000) -> float:
    """The median distance between distinct rows, among at most `most` evenly spread ones; 1 if all are alike."""
    sample = X[:: -(-len(X) // most)].astype(np.float64)
    squares = squared_distances(sample, sample)
    return float(np.sqrt(np.median(squares[squares > 0]))) if squares.any() else 1.0


@jit(inline=True)
def exp(x: Any) -> Any:
    """e^x for x <= 0, in the precision of x, in a form that loops vectorise. What would be subnormal is zero."""
    if isinstance(x, np.float32):
        power = max(x * np.float32(1 / math.log(2)), np.float32(-127))
        whole = np.rint(power)
        series = _SINGLE_DOWN[0]
        for term in _SINGLE_DOWN[1:]:
            series = series * (power - whole) + term
        return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    power64 = max(x * (1 / math.log(2)), -1023.0)
    whole64 = np.rint(power64)
    series64 = _DOUBLE_DOWN[0]
    for term64 in _DOUBLE_DOWN[1:]:
        series64 = series64 * (power64 - whole64) + term64
    return series64 * np.int64((np.int32(whole64) + 1023) << 52).view(np.float64)


@simd.inlined
def _profile(squares: Any, shape: int, power: Any) -> Any:
    """The values for a vector of squares. `power` is the rate for base 2, negated."""
    if shape == SQUARED:
        return squares
    x = (simd.sqrt(squares) if shape == LAPLACE else squares) * power
    x = simd.maximum(x, simd.by_precision(x, (-127.0, -1023.0)))
    whole = simd.rounded(x)
    return simd.polynomial(x - whole, simd.by_precision(x, (_SINGLE, _DOUBLE))) * simd.power_of_two(whole)


@jit(reorder=False)
def _subtract(A: Any, B: Any, shape: int, power: Any, out: Any) -> None:
    """B has at least a vector of rows. At either edge the last step moves back, and writes some entries again."""
    (n, d), lanes, last = B.shape, simd.lanes(A), len(A) - 1
    most = _PANEL_BYTES // simd.VECTOR_BYTES // max(d, 8)
    panel, strip = np.empty((most, d, lanes), A.dtype), np.empty((most, 3, lanes), A.dtype)
    for left in range(0, n, most * lanes):
        vectors = min(most, -(-(n - left) // lanes))
        for vector in range(vectors):
            for j in range(lanes):
                for k in range(d):
                    panel[vector, k, j] = B[min(left + vector * lanes, n - lanes) + j, k]
        for top in range(0, len(A), 3):
            i0, i1, i2 = np.uint64(top), np.uint64(min(top + 1, last)), np.uint64(min(top + 2, last))
            for vector in range(vectors):
                s0 = s1 = s2 = simd.splat(A, 0)  # a fourth sum would not stay in AVX2's registers
                for k in range(d):
                    b, column = simd.load(panel, (vector * d + k) * lanes), np.uint64(k)
                    u0, u1, u2 = b - A[i0, column], b - A[i1, column], b - A[i2, column]
                    s0, s1, s2 = s0 + u0 * u0, s1 + u1 * u1, s2 + u2 * u2
                simd.store(strip, 3 * vector * lanes, s0)
                simd.store(strip, (3 * vector + 1) * lanes, s1)
                simd.store(strip, (3 * vector + 2) * lanes, s2)
            for i in range(min(3, len(A) - top)):
                for vector in range(vectors):
                    values = _profile(simd.load(strip, (3 * vector + i) * lanes), shape, power)
                    simd.store(out, (top + i) * n + min(left + vector * lanes, n - lanes), values)


@jit()
def _complete(A: Any, B: Any, a_norms: Any, b_norms: Any, cancelled: Any, shape: int, power: Any, out: Any) -> None:
    """`out` comes with the dot products of the centred rows, whose squared norms are given."""
    n, lanes = len(B), simd.lanes(out)
    squares = np.zeros(-(-n // lanes) * lanes, out.dtype)
    for i in range(len(A)):
        row, norm, least, doubts = out[i], a_norms[i], cancelled * a_norms[i], np.int32(0)
        for j in range(n):
            squares[j] = norm + b_norms[j] - (row[j] + row[j])
            doubts = np.int32(doubts | np.int32(not squares[j] > least))
        for j in range(n if doubts else 0):
            if not squares[j] > least:
                square = out.dtype.type(0)
                for k in range(A.shape[1]):
                    square += (A[i, k] - B[j, k]) * (A[i, k] - B[j, k])
                squares[j] = square
        for j in range(0, n, lanes):
            simd.store(squares, j, _profile(simd.load(squares, j), shape, power))
        for j in range(n):
            row[j] = squares[j]
