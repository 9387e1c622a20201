"""Reflection: what a density puts beyond a bound is folded back, so that it still integrates to one."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hkm.density.distances import RowDistance
from hkm.kernels.distances import exp
from hkm.runtime.errors import InputError
from hkm.runtime.jit import jit

MAX_IMAGES = 20_000  # each costs a pass over the windows
_LEAST_GAIN = 1e-14  # less is lost in a float64 sum, and is not worth a logarithm


def check_bounds(given: Any, X: np.ndarray) -> np.ndarray:
    """(columns, 2) limits, infinite where there is none, that hold every row of `X`."""
    try:
        one_pair = all(np.ndim(part) == 0 for part in given) and len(given) == 2
        pairs = [given] * X.shape[1] if one_pair else given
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
        width = high - low
        if np.isfinite(width):
            phase = (column - low) % (2 * width)  # reflection between two bounds repeats every two widths
            column[:] = np.clip(high - np.abs(phase - width), low, high)
        else:
            below, above = column < low, column > high  # at most one bound is finite
            column[below] = 2 * low - column[below]
            column[above] = 2 * high - column[above]
    return X


def reflections(bounds: np.ndarray, reach: np.ndarray, *, apart: bool) -> list[int]:
    """For each column, how many times in a row to reflect for windows that are negligible past `reach`.

    Unless the columns are reflected `apart`, every combination of their images is needed.
    """
    widths, sides = bounds[:, 1] - bounds[:, 0], np.isfinite(bounds).sum(axis=1)
    counts = [
        2 + int(min(far / width, MAX_IMAGES)) if side == 2 else 1 for far, width, side in zip(reach, widths, sides)
    ]
    per_column = [1 + int(side) * count for side, count in zip(sides, counts)]
    images = sum(per_column) if apart else prod(per_column)
    if images > MAX_IMAGES:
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
            for places, wall in _column_images(points[:, column], bounds[column], counts[column]):
                near = np.abs(places - wall) <= reach[rows, column]
                if near.any():
                    images = points[near]
                    images[:, column] = places[near]
                    yield rows[near], images
                    yield from beyond(rows[near], images, column + 1)

    return beyond(np.arange(len(X)), X, 0)


@dataclass(frozen=True)
class ReflectedDistance:
    """The r² for which exp(-r²/2) is a Gaussian plus all its mirror images, for rows within the bounds.

    That sum is a product over the columns, so it costs the sum of their counts of images and not the product.
    """

    bounds: np.ndarray
    counts: list[int]

    def squares(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        squares = RowDistance().squares(A, B)
        for column, (limits, count) in enumerate(zip(self.bounds, self.counts)):
            if images := [image for image, _ in _column_images(A[:, column], limits, count)]:
                _add_images(A[:, column].copy(), np.column_stack(images), B[:, column].copy(), squares)
        return squares

    def tile(self, B: np.ndarray) -> tuple[int, int]:
        return RowDistance().tile(B)


@jit()
def _add_images(places: np.ndarray, images: np.ndarray, others: np.ndarray, squares: np.ndarray) -> None:
    """No image is nearer than the place itself, so its term is taken relative to that one's."""
    gains = np.empty(len(others))
    for i, place in enumerate(places):
        gains[:] = 0
        for image in images[i]:
            for j in range(len(others)):
                gains[j] += exp(min(0.5 * (place - image) * (place + image - 2 * others[j]), 0.0))
        for j in range(len(others)):
            if gains[j] > _LEAST_GAIN:
                squares[i, j] -= 2 * np.log(1 + gains[j])


def _column_images(places: np.ndarray, limits: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, float]]:
    """Successive reflections outwards on each side, with the bound of that side."""
    low, high = limits
    for bound, width in ((low, low - high), (high, high - low)):
        image, mirror = places, bound
        for _ in range(count if np.isfinite(bound) else 0):
            image, mirror = mirror + (mirror - image), mirror + width
            yield image, bound
