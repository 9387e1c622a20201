"""Noticing a table whose columns are the samples of one curve, such as a spectrum or a waveform.

The table recipe does not know the order of its columns. In a curve, one short filter predicts every column from those
just before it, far better than it could if the columns were shuffled.
"""

import warnings
from math import isqrt

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hkm.data.columns import Columns
from hkm.runtime.sampling import draw_rows, shuffle_rows

_FEWEST_COLUMNS = 20  # fewer that go together are as likely to be related measurements
_FEWEST_ROWS = 10
_MOST_ROWS, _MOST_COLUMNS = 100, 256  # that are looked at
_NUMERIC = 0.9  # the least share of the columns; a few may be notes on the curve
_TAPS = 6  # three resonances
_PLAIN = 0.4  # of the error that is left when the columns are shuffled
_ALIKE = 1.25  # the typical ratio of neighbours' deviations: samples of one curve have one unit


def note_a_curve(table: Columns) -> None:
    if is_curve(table):
        warnings.warn(
            "The columns look like the samples of one curve, such as a spectrum or a waveform, and a table's model "
            'ignores their order. If they are, kind="series" (--kind series) is often more accurate.',
            stacklevel=4,
        )


def is_curve(table: Columns) -> bool:
    numbers = [column for column in table.cells if column.dtype.kind in "iuf"]
    if len(table) < _FEWEST_ROWS or len(numbers) < max(_FEWEST_COLUMNS, _NUMERIC * len(table.cells)):
        return False
    rows, start = draw_rows(len(table), _MOST_ROWS), max(len(numbers) - _MOST_COLUMNS, 0) // 2
    middle = numbers[start : start + _MOST_COLUMNS]
    values = np.column_stack([column.iloc[rows].to_numpy(np.float64, na_value=np.nan) for column in middle])
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < _FEWEST_ROWS:
        return False
    values /= np.abs(values).max() or 1  # so that no square overflows
    sizes = values.std(axis=0)
    if np.count_nonzero(sizes) < _NUMERIC * len(sizes):
        return False
    values, sizes = (values - values.mean(axis=0))[:, sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]
    if np.median(np.abs(np.diff(np.log(sizes)))) > np.log(_ALIKE) or _has_rows_of_pixels(values, len(table.cells)):
        return False
    return _error(values) < _PLAIN * _error(values[:, shuffle_rows(len(sizes))])


def _error(values: np.ndarray) -> float:
    """The typical column's mean square error under the one filter that best predicts all from those before them."""
    windows = sliding_window_view(values, _TAPS + 1, axis=1)
    products = np.einsum("rci,rcj->ij", windows, windows)
    taps = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=None)[0]
    return float(np.median(np.mean((windows[..., -1] - windows[..., :-1] @ taps) ** 2, axis=0)))


def _has_rows_of_pixels(values: np.ndarray, columns: int) -> bool:
    """In a flattened square image, a pixel is more like the one below it than like any half a row away."""
    for bands in (1, 3):
        side = isqrt(columns // bands)
        if bands * side**2 == columns and (row := bands * side) < values.shape[1]:
            below, beside = (np.mean(values[:, lag:] * values[:, :-lag]) for lag in (row, bands * (side // 2)))
            return bool(below > max(abs(beside), 0.5))
    return False
