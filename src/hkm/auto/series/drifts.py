"""How series drift: the sensor's gain and noise, the trigger and the pace."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from hkm.auto.drifts import Drift, Drifts, noisy, scaled
from hkm.data.series import Series


def _items(X: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Without the NaN that pads them."""
    for block in Series(X).blocks(rows):
        for item in block:
            heard = np.flatnonzero(~np.isnan(item).all(axis=1))
            yield item[heard[0] : heard[-1] + 1] if len(heard) else item


def _shifted(series: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Earlier or later, by whole samples and at least one."""
    step = max(1, round(share * len(series)))
    start = rng.choice([0, 2 * step])
    return np.pad(series, ((step, step), (0, 0)), "symmetric")[start : start + len(series)]


def _faster(series: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """About the middle. Cubic splines keep high tones, but would spread a gap over the whole series."""
    middle = (len(series) - 1) / 2
    at = [middle + (1 + share) * (np.arange(len(series)) - middle)]
    order = 1 if np.isnan(series).any() else 3
    return np.column_stack([ndimage.map_coordinates(each, at, order=order, mode="reflect") for each in series.T])


DRIFTS = Drifts(
    _items,
    (
        Drift("gain", scaled, (0.8, 0.5), "times {:g}"),
        Drift("noise", noisy, (0.1, 0.3), "{:.0%} of the deviation"),
        Drift("shift", _shifted, (0.02, 0.1), "{:.0%} of the length"),
        Drift("speed", _faster, (0.05, 0.15), "{:.0%} faster"),
    ),
)
