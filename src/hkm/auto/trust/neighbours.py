"""How unusual an input is and how large an error to expect, from the examples near it.

Each measure is also taken of the training examples, without themselves and their groups, which gives it a scale.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hkm.auto.trust.examples import Examples, manageable
from hkm.auto.trust.training import Training
from hkm.machines.classification import Classification
from hkm.runtime.tiles import stack_tiles

_NEIGHBOURS = 20  # whose mean distance says how remote a point is, as in the local outlier factor
_ERROR_NEIGHBOURS, _PRIOR = 30, 5  # whose errors are averaged, together with so many of the usual size
_CLOSEST = 3  # whose distance says how far a prediction reaches out


class Neighbourhood:
    """A manageable set of examples. `judged` are the places of those that have left-out `scores`."""

    def __init__(self, examples: Examples, training: Training) -> None:
        self.examples = examples = manageable(examples, training)
        _, self.judged, places = np.intersect1d(examples.rows, training.left_out.rows, return_indices=True)
        self.scores, self.classify = training.left_out.scores[places], training.task_type is Classification
        task = training.task(examples.rows)
        self.errors = np.abs(misses := task.targets[self.judged] - self.scores)
        distances, units = examples.among(), task.units
        distances[units[:, None] == units] = np.inf
        self.count = int(np.clip(min(len(units) - np.bincount(units).max(), len(units) // 10), 1, _NEIGHBOURS))
        self.radii = _nearest(distances, self.count)[1].mean(axis=1)
        self.unit = float(self.radii.mean()) or 1.0
        self.closest = float(_nearest(distances, min(_CLOSEST, self.count))[1].mean()) or self.unit
        to_errors = distances[np.ix_(self.judged, self.judged)]
        distances = distances[self.judged]
        if training.stretches is not None:  # new inputs will have only the past to be near to
            stretches = training.stretches[examples.rows]
            distances[stretches[self.judged, None] <= stretches] = np.inf
            self.count = int(np.clip(np.count_nonzero(stretches == 0), 1, self.count))
        self.signs = np.sort(signs := self._signs(distances, self.scores), axis=0)
        self.surprises = np.sort(self._surprise(signs, 0))
        self.relative_errors = misses / self._spread(distances, to_errors)

    def novelty(self, X: Any) -> np.ndarray:
        """The percentile of each input's surprise among the left-out examples'."""

        def surprise(distances: np.ndarray, scores: np.ndarray) -> np.ndarray:
            return self._surprise(self._signs(distances, scores), 1)[:, None]

        found = self._each(X, surprise, 1)[:, 0]
        ranks = np.searchsorted(self.surprises, found, "left") + np.searchsorted(self.surprises, found, "right")
        return 50.0 * ranks / len(self.surprises)

    def scores_and_spreads(self, X: Any) -> list[np.ndarray]:
        """Each input's scores, and the scales on which their signed errors are like `relative_errors`."""

        def both(distances: np.ndarray, scores: np.ndarray) -> np.ndarray:
            return np.hstack([scores, self._spread(distances, distances[:, self.judged])])

        return np.hsplit(self._each(X, both, 2 * self.scores.shape[1]), 2)

    def _each(self, X: Any, measure: Callable[[np.ndarray, np.ndarray], np.ndarray], width: int) -> np.ndarray:
        examples, points = self.examples, self.examples.points(X)

        def work(span: slice) -> np.ndarray:
            some = points[span]
            return measure(examples.distances(some), examples.scores(some))

        rows = examples.tile_rows(points)
        return stack_tiles(work, (len(points), width), rows, dtype=np.float64, label="Comparing", tile_bytes=64e6)

    def _signs(self, distances: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Signs of novelty: being farther from the neighbours than they are from theirs, and matching no class."""
        places, apart = _nearest(distances, self.count)
        remote = apart.mean(axis=1) / (self.radii[places].mean(axis=1) + 0.1 * self.unit)
        return np.column_stack([remote, -scores.max(axis=1)] if self.classify else [remote])

    def _surprise(self, signs: np.ndarray, new: int) -> np.ndarray:
        """Fisher's sum of -log p over the signs. Beyond the examples' range it grows on, as for an exponential tail."""
        total, count = np.zeros(len(signs)), len(self.signs)
        for found, known in zip(signs.T, self.signs.T):
            total -= np.log((count - np.searchsorted(known, found) + new) / (count + new))
            total += np.maximum(found - known[-1], 0) / max(known.std(), 1e-6)
        return total

    def _spread(self, distances: np.ndarray, to_errors: np.ndarray) -> np.ndarray:
        """Larger where the neighbours' left-out errors were, and as a Gaussian process's is, far from them all.

        `distances` are to all the examples, and `to_errors` to the judged ones.
        """
        places, apart = _nearest(to_errors, min(_ERROR_NEIGHBOURS, len(self.judged)))
        usual, known = self.errors.mean(axis=0) + 1e-12, np.isfinite(apart)[:, :, None]
        local = (np.sum(self.errors[places] * known, axis=1) + _PRIOR * usual) / (known.sum(axis=1) + _PRIOR)
        closest = _nearest(distances, min(_CLOSEST, self.count))[1].mean(axis=1, keepdims=True)
        return local * np.sqrt(1 + closest / self.closest)


def _nearest(distances: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and the values of each row's least entries."""
    places = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return places, np.take_along_axis(distances, places, axis=1).astype(np.float64)
