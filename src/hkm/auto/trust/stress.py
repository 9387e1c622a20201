"""What would break a model: its score under the ordinary drifts of its kind of data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from hkm.auto.drifts import Drifts
from hkm.auto.kinds import Kind
from hkm.auto.recipe import Model, Settings
from hkm.auto.trust.training import Training
from hkm.runtime.errors import InputError
from hkm.runtime.progress import stage
from hkm.runtime.sampling import draw_rows, generator, shuffle_rows
from hkm.runtime.source import take
from hkm.runtime.tiles import map_tiles, rows_per_tile

_NEGLIGIBLE = 0.01  # a fall in accuracy or R² that is not worth a reader's worry
_COPIES = 16  # of an item's bytes that a batch holds: the original, its drifted copy, and their floats
_HELD_OUT = 0.2  # of the training examples, at most, when they must stand in for test data
_MOST_LEARNED = 2000  # examples in the head that judges those: how a score falls hardly depends on more
_FEWEST = 10  # held-out examples that are worth showing


@dataclass(frozen=True)
class Trial:
    """The `score` under one `drift` at one `strength`, which is in words."""

    drift: str
    strength: str
    score: float


@dataclass(frozen=True)
class Stress:
    """The accuracy or R² of so many `examples`, as they are and in each of the `trials`."""

    examples: int
    score: float
    trials: tuple[Trial, ...]

    @property
    def worst(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.score)

    def verdict(self, form: str) -> str:
        """One line, with scores in this format."""
        worst = self.worst
        if self.score - worst.score < _NEGLIGIBLE:
            return f"No drift hurts much: the score stays at {worst.score:{form}} or more."
        return (
            f"{worst.drift[0].upper()}{worst.drift[1:]} hurts most: at {worst.strength} the score falls from "
            f"{self.score:{form}} to {worst.score:{form}}."
        )

    def by_drift(self) -> list[tuple[Trial, Trial]]:
        """The mild and the strong trial of each drift."""
        return list(zip(self.trials[::2], self.trials[1::2]))


def drifts_of(kind: Kind) -> Drifts:
    if kind.drifts is None:
        raise InputError(f"Drifts are known for images and series, but this model is for kind={kind.name!r}.")
    return kind.drifts


def stress(
    drifts: Drifts,
    X: Any,
    rows: np.ndarray,
    predict: Callable[[list[np.ndarray]], np.ndarray],
    score: Callable[[np.ndarray], float],
) -> Stress:
    """The `score` of what `predict` says of the inputs at `rows`, which are read once, a batch at a time."""
    first = next(iter(drifts.items(X, rows[:1])))
    cases = [(each, at) for each in drifts.every if first.shape[-1] >= each.least_channels for at in each.strengths]
    items, size = zip(rows, drifts.items(X, rows)), rows_per_tile(_COPIES * first.nbytes, ideal_bytes=2.5e8, most=256)
    predicted: list[list[np.ndarray]] = []
    with warnings.catch_warnings(), stage("Trying drifts", len(rows)) as advance:
        warnings.simplefilter("ignore")  # the inputs are meant to be odd
        while batch := list(islice(items, size)):
            predicted.append([predict([item for _, item in batch])])
            for drift, at in cases:
                changed = map_tiles(lambda pair: drift(pair[1], at, generator(int(pair[0]))), batch)  # noqa: B023
                predicted[-1].append(predict(list(changed)))
            advance(len(batch))
    plain, *scores = (score(np.concatenate(parts)) for parts in zip(*predicted))
    trials = (Trial(drift.name, drift.form.format(at), found) for (drift, at), found in zip(cases, scores))
    return Stress(len(rows), plain, tuple(trials))


def held_out_stress(kind: Kind, model: Model, training: Training, X: Any, most: int) -> Stress | None:
    """On up to `most` training inputs, by a new head that has not seen them or their groups; None if too few."""
    counted = training.counted
    units = training.task(counted).units
    order = shuffle_rows(units.max() + 1)
    wanted = min(most, _HELD_OUT * len(counted))
    held = np.isin(units, order[: np.searchsorted(np.cumsum(np.bincount(units)[order]), wanted) + 1])
    rows, rest = draw_rows(counted[held], most), draw_rows(counted[~held], _MOST_LEARNED)
    if min(len(rows), len(rest)) < _FEWEST:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # fit has given these already
        refitted = kind.fit(take(X, rest), training.task(rest), Settings(like=model, backbone=model.backbone_name))
    return stress(drifts_of(kind), X, rows, refitted.scores, training.task(rows).score)
