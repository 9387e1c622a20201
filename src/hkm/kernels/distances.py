"""Euclidean distances between two batches of rows, and functions of them, on the calling thread.

BLAS supplies |a|² + |b|² - 2 a·b on centred rows. Where that difference has cancelled most of its digits, it is
summed again from the rows as given. So an offset costs no precision, and duplicates are at distance exactly zero.
"""

import math
from typing import Any

import numpy as np

from hkm.runtime.gemm import gemm, gemm_address
from hkm.runtime.jit import jit

SQUARED, GAUSSIAN, LAPLACE = range(3)

_STRIP, _PANEL, _FEW = 12, 256, 128
_CANCELLED = {4: 2.0**-8, 8: 2.0**-14}

# Series for 2^f on [-1/2, 1/2], highest power first.
_SINGLE = tuple(np.float32(math.log(2) ** k / math.factorial(k)) for k in range(7, -1, -1))
_DOUBLE = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))


def squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """|a_i - b_j|² for rows (m, d) and (n, d): float32 if both are, else float64."""
    return radial(A, B, SQUARED, 1.0)


def radial(A: np.ndarray, B: np.ndarray, shape: int, rate: float) -> np.ndarray:
    """r² for SQUARED, exp(-rate r²) for GAUSSIAN or exp(-rate r) for LAPLACE. Rows are centred on the mean of `B`."""
    dtype = np.result_type(A, B, np.float32)
    A, B = np.require(A, dtype, "CW"), np.require(B, dtype, "CW")
    out = np.empty((len(A), len(B)), dtype)
    if out.size:
        rate = min(rate, float(np.finfo(dtype).max) / 2)
        cancelled = dtype.type(_CANCELLED[dtype.itemsize])
        _radial(gemm_address(dtype.type), A, B, shape, dtype.type(-rate), cancelled, out)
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
        series = _SINGLE[0]
        for term in _SINGLE[1:]:
            series = series * (power - whole) + term
        return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    power64 = max(x * (1 / math.log(2)), -1023.0)
    whole64 = np.rint(power64)
    series64 = _DOUBLE[0]
    for term64 in _DOUBLE[1:]:
        series64 = series64 * (power64 - whole64) + term64
    return series64 * np.int64((np.int32(whole64) + 1023) << 52).view(np.float64)


@jit()
def _radial(address: int, A: Any, B: Any, shape: int, rate: Any, cancelled: Any, out: Any) -> None:
    n, d = B.shape
    a, b = _factors(A, B)
    # With few columns the passes over the result are most of the work, so its pieces are kept in the nearest cache.
    height, width = (_STRIP, _PANEL) if d <= _FEW else (len(A), n)
    for left in range(0, n, width):
        count = min(width, n - left)
        panel = _transposed(b[left : left + count])
        squares = np.empty((min(height, len(A)), count), out.dtype)
        for top in range(0, len(A), height):
            rows = min(height, len(A) - top)
            gemm(address, rows, count, d + 2, (a, top * (d + 2), d + 2), (panel, 0, count), (squares, 0, count))
            for i in range(top, top + rows):
                least, row = cancelled * a[i, d], out[i, left : left + count]
                if _profile(squares[i - top], shape, rate, least, row):
                    _sum_again(A[i], B[left : left + count], squares[i - top], shape, rate, least, row)


@jit(inline=True)
def _profile(squares: Any, shape: int, rate: Any, least: Any, row: Any) -> bool:
    """Fill `row`, and say whether any square is in doubt."""
    doubts = np.int32(0)
    if shape == GAUSSIAN:
        for j in range(len(row)):
            doubts = np.int32(doubts | np.int32(not squares[j] > least))
            row[j] = exp(rate * squares[j])
    elif shape == LAPLACE:
        for j in range(len(row)):
            doubts = np.int32(doubts | np.int32(not squares[j] > least))
            row[j] = exp(rate * np.sqrt(squares[j]))
    else:
        for j in range(len(row)):
            doubts = np.int32(doubts | np.int32(not squares[j] > least))
            row[j] = squares[j]
    return doubts != 0


@jit()
def _sum_again(a: Any, B: Any, squares: Any, shape: int, rate: Any, least: Any, row: Any) -> None:
    for j in range(len(row)):
        if not squares[j] > least:
            square = row.dtype.type(0)
            for k in range(len(a)):
                square += (a[k] - B[j, k]) * (a[k] - B[j, k])
            row[j] = square if shape == SQUARED else exp(rate * (square if shape == GAUSSIAN else np.sqrt(square)))


@jit()
def _factors(A: Any, B: Any) -> Any:
    """Rows (a, |a|², 1) and (-2b, 1, |b|²) about the mean of B, whose dot products are the squared distances."""
    d = B.shape[1]
    centre, share = np.zeros(d, B.dtype), B.dtype.type(1 / len(B))
    for j in range(len(B)):
        for k in range(d):
            centre[k] += share * B[j, k]
    a, b = np.empty((len(A), d + 2), A.dtype), np.empty((len(B), d + 2), A.dtype)
    for X, x, side in ((A, a, 0), (B, b, 1)):
        factor = A.dtype.type(1 - 3 * side)
        for i in range(len(X)):
            norm = A.dtype.type(0)
            for k in range(d):
                x[i, k] = factor * (X[i, k] - centre[k])
                norm += (X[i, k] - centre[k]) * (X[i, k] - centre[k])
            x[i, d + side], x[i, d + 1 - side] = norm, 1
    return a, b


@jit()
def _transposed(X: Any) -> Any:
    turned = np.empty((X.shape[1], len(X)), X.dtype)
    for start in range(0, len(X), 16):
        rows = X[start : start + 16]
        for k in range(X.shape[1]):
            part = turned[k, start:]
            for i in range(len(rows)):
                part[i] = rows[i, k]
    return turned
