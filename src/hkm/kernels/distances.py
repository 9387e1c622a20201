"""Euclidean distances between two batches of rows, and functions of them, on the calling thread.

BLAS supplies |a|² + |b|² - 2 a·b on centred rows. Where that difference has cancelled most of its digits, it is
summed again from the rows as given. So an offset costs no precision, and duplicates are at distance exactly zero.
"""

import math
from typing import Any

import numpy as np

from hkm.runtime.jit import jit

SQUARED, GAUSSIAN, LAPLACE = range(3)

_STRIP = 16_384  # entries that pass through all the steps together, while they are in cache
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
        rate = min(rate, float(np.finfo(dtype).max))
        strip = max(_STRIP // len(B), 4 * A.shape[1], 8)
        _radial(A, B, shape, dtype.type(-rate), dtype.type(_CANCELLED[dtype.itemsize]), strip, out)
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
def _radial(A: Any, B: Any, shape: int, rate: Any, cancelled: Any, strip: int, out: Any) -> None:
    centre = np.zeros(B.shape[1], B.dtype)
    for j in range(len(B)):
        for k in range(B.shape[1]):
            centre[k] += B[j, k] / len(B)
    a, a_norms = _centred(A, centre)
    b, b_norms = _centred(B, centre)
    for start in range(0, len(A), strip):
        stop = min(start + strip, len(A))
        np.dot(a[start:stop], b.T, out[start:stop])
        for i in range(start, stop):
            row, norm, suspects = out[i], a_norms[i], False
            for j in range(len(row)):
                row[j] = norm + b_norms[j] - (row[j] + row[j])
                suspects |= not row[j] > cancelled * norm
            if suspects:
                _sum_again(A[i], B, cancelled * norm, row)
            if shape == GAUSSIAN:
                for j in range(len(row)):
                    row[j] = exp(rate * row[j])
            elif shape == LAPLACE:
                for j in range(len(row)):
                    row[j] = exp(rate * np.sqrt(row[j]))


@jit()
def _centred(X: Any, centre: Any) -> Any:
    centred, norms = np.empty(X.shape, X.dtype), np.zeros(len(X), X.dtype)
    for i in range(len(X)):
        norm = norms[i]
        for k in range(X.shape[1]):
            centred[i, k] = X[i, k] - centre[k]
            norm += centred[i, k] * centred[i, k]
        norms[i] = norm
    return centred, norms


@jit()
def _sum_again(a: Any, B: Any, least: Any, row: Any) -> None:
    for j in range(len(row)):
        if not row[j] > least:
            total = row.dtype.type(0)
            for k in range(len(a)):
                total += (a[k] - B[j, k]) * (a[k] - B[j, k])
            row[j] = total
