"""Measuring and standardising the columns of wide float32 rows, each in one pass."""

import numpy as np

from hkm.runtime.jit import jit


def moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, in float64. A constant column has a deviation of exactly 0."""
    sums, squares = np.zeros((2, rows.shape[1]))
    _add_up(_plain(rows), sums, squares)
    shifts = sums / len(rows)
    return rows[0] + shifts, np.sqrt(np.maximum(squares / len(rows) - shifts**2, 0))


def standardised(rows: np.ndarray, mean: np.ndarray, scale: np.ndarray, limit: float, weight: np.ndarray) -> np.ndarray:
    """clip((rows - mean) / scale, -limit, limit) * weight, with the bits that NumPy gives in float32."""
    out = np.empty(rows.shape, np.float32)
    _standardise(_plain(rows), _plain(mean), _plain(scale), np.float32(limit), _plain(weight), out)
    return out


def _plain(array: np.ndarray) -> np.ndarray:
    """So that one compiled loop serves every array."""
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view


@jit(reorder=False, allocates=False)
def _add_up(rows: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    """Of the differences from the first row, so that a large mean costs no digits."""
    first = rows[0]
    for row in range(len(rows)):
        own = rows[row]
        for at in range(len(sums)):
            difference = np.float64(own[at]) - np.float64(first[at])
            sums[at] += difference
            squares[at] += difference * difference


@jit(reorder=False, allocates=False)
def _standardise(
    rows: np.ndarray, mean: np.ndarray, scale: np.ndarray, limit: np.float32, weight: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(rows)):
        own, target = rows[row], out[row]
        for at in range(len(mean)):
            value = (own[at] - mean[at]) / scale[at]
            value = limit if value > limit else value  # unlike min, this lets NaN pass
            target[at] = (-limit if value < -limit else value) * weight[at]
