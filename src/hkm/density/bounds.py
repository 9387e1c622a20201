"""Reflection: what a density puts beyond a bound is folded back, so that it still integrates to one."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError

MAX_IMAGES = 20_000


def check_bounds(given: Any, X: np.ndarray) -> np.ndarray:
    """(columns, 2) limits, infinite where there is none, that hold every row of `X`."""
    try:
        pairs = [given] * X.shape[1] if all(np.ndim(part) == 0 for part in given) and len(given) == 2 else given
        bounds = np.array([(None, None) if pair is None else pair for pair in pairs], np.float64)
        if bounds.shape != (X.shape[1], 2):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be (low, high), or such a pair for each of the {X.shape[1]} columns, with None for no "
            f"limit; got {given!r}."
        ) from None
    bounds = np.where(np.isnan(bounds), (-np.inf, np.inf), bounds)
    for column, ((low, high), least, most) in enumerate(zip(bounds, X.min(axis=0), X.max(axis=0))):
        if low >= high:
            raise InputError(f"A lower bound must be below its upper one; got {low:g} and {high:g}.")
        if least < low or most > high:
            raise InputError(
                f"The bounds of column {column} are {low:g} and {high:g}, but its values run from {least} to {most}."
            )
    return bounds


def fold(X: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Reflect rows until they are within the bounds."""
    X = X.copy()
    for column, (low, high) in zip(X.T, bounds):
        if np.isfinite(high - low):
            column[:] = np.clip(high - np.abs((column - low) % (2 * (high - low)) - (high - low)), low, high)
        else:
            column[:] = np.where(column < low, 2 * low - column, np.where(column > high, 2 * high - column, column))
    return X


def reflections(bounds: np.ndarray, reach: np.ndarray) -> list[int]:
    """For each column, how many times in a row to reflect for windows that are negligible past `reach`."""
    widths, sides = bounds[:, 1] - bounds[:, 0], np.isfinite(bounds).sum(axis=1)
    counts = [
        2 + int(min(far / width, MAX_IMAGES)) if side == 2 else 1 for far, width, side in zip(reach, widths, sides)
    ]
    if prod(1 + int(side) * count for side, count in zip(sides, counts)) > MAX_IMAGES:
        raise InputError(
            f"Reflection would need more than {MAX_IMAGES:,} mirror images of each point. "
            "Give bounds for fewer columns, or a bandwidth that is small beside the range between them."
        )
    return counts


def mirror_images(
    X: np.ndarray, bounds: np.ndarray, counts: list[int], reach: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `X`, and an image of each, for every image that lies within `reach` (rows, columns) of the bounds."""
    walled = np.flatnonzero(np.isfinite(bounds).any(axis=1))

    def beyond(rows: np.ndarray, points: np.ndarray, first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for column in walled[walled >= first]:
            for places, wall in _column_images(points[:, column], *bounds[column], counts[column]):
                near = np.abs(places - wall) <= reach[rows, column]
                if near.any():
                    images = points[near]
                    images[:, column] = places[near]
                    yield rows[near], images
                    yield from beyond(rows[near], images, column + 1)

    return beyond(np.arange(len(X)), X, 0)


def _column_images(places: np.ndarray, low: float, high: float, count: int) -> Iterator[tuple[np.ndarray, float]]:
    """Successive reflections outwards on each side, with the bound of that side."""
    for bound, width in ((low, low - high), (high, high - low)):
        image, mirror = places, bound
        for _ in range(count if np.isfinite(bound) else 0):
            image, mirror = mirror + (mirror - image), mirror + width
            yield image, bound
