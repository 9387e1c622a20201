"""The ordinary ways in which data changes between training and use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Drift:
    """`change(item, strength, rng)` alters one float item with its channels last, and keeps its shape.

    `strengths` are a mild and a strong one, and `form` formats either for people. Items with fewer than
    `least_channels` cannot drift in this way.
    """

    name: str
    change: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
    strengths: tuple[float, float]
    form: str
    least_channels: int = 1

    def __call__(self, item: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
        """The changed item in its own type. Whole numbers are rounded and clipped, as a sensor's are."""
        changed = self.change(item.astype(np.result_type(item, np.float32)), strength, rng)
        if item.dtype.kind == "f":
            return changed.astype(item.dtype)
        low, high = (0, 1) if item.dtype == bool else (np.iinfo(item.dtype).min, np.iinfo(item.dtype).max)
        return np.clip(np.rint(changed), low, high).astype(item.dtype)


@dataclass(frozen=True)
class Drifts:
    """Those of one kind of data. `items(X, rows)` gives its inputs one by one, as they are and with channels."""

    items: Callable[[Any, np.ndarray], Iterable[np.ndarray]]
    every: tuple[Drift, ...]


def scaled(item: np.ndarray, factor: float, rng: np.random.Generator) -> np.ndarray:
    return item * factor


def noisy(item: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """With white noise whose deviation is a `share` of each channel's own."""
    deviations = np.nanstd(item.reshape(-1, item.shape[-1]), axis=0)
    return item + share * deviations * rng.standard_normal(item.shape, np.float32)
