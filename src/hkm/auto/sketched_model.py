"""Models that know a copy also when it was moved, resized, compressed or brightened, by small sketches of inputs."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from hkm.auto.network_model import NetworkModel
from hkm.auto.recipe import Model, Settings
from hkm.auto.trust.duplicates import CANDIDATES, Copies, Likeness, normalised
from hkm.machines.copies import with_copies_grouped
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.source import Source
from hkm.runtime.tiles import map_tiles, spans

_SCREENED = 40  # examples whose neighbours are looked at, so that a share of _COMMON shows as about two or more
_COMMON = 0.05  # the share of copies that is worth a second fit
_SKETCH_CHANNELS = 4


class SketchedModel(NetworkModel):
    likeness: ClassVar[Likeness]
    symmetry_scores: dict[str, float]

    @abstractmethod
    def unscaled_sketches(self, X: Any) -> Source:
        """Small versions (n, height, width, channels) of the inputs, made as they are indexed."""

    @property
    def symmetry_trials(self) -> dict[str, float]:
        return self.symmetry_scores

    def sketches(self, X: Any, rows: np.ndarray | None = None) -> np.ndarray:
        source = self.unscaled_sketches(X)
        chosen = np.arange(len(source)) if rows is None else rows
        parts = map_tiles(
            lambda span: normalised(source[chosen[span]]), spans(len(chosen), 16), label="Looking for copies"
        )
        return np.concatenate(list(parts))

    def copies(self, X: Any, other: Any = None) -> Copies:
        known, matches = self.sketches(X), self.likeness.matches
        return Copies(matches(known, known), [] if other is None else matches(self.sketches(other), known))


def few_channels(batch: np.ndarray) -> np.ndarray:
    """Evenly spaced channels, enough for a sketch."""
    return batch[..., :: -(-batch.shape[-1] // _SKETCH_CHANNELS)]


def fit_with_copies_grouped(
    recipe: Callable[[Any, Task, Settings], SketchedModel], X: Any, task: Task, settings: Settings
) -> Model:
    """Fit by `recipe`, and a second time if many copies among the examples were left out alone."""
    model: Any = recipe(X, task, settings)
    if (grouped := _regrouped(model, X, task)) is not None:
        if task.trials is not None:
            task.trials.clear()
        model = recipe(X, grouped, settings)
    choices = {name: text for name, text in model.choices.items() if name != "copies"}
    if copies := task.units.max() - replace(task, groups=model.head.groups).units.max():
        choices["copies"] = f"{copies:,} found, each left out together with its original"
    return replace(model, choices=choices)


def _regrouped(model: SketchedModel, X: Any, task: Task) -> Task | None:
    """The task with its copies grouped, if the fit of `model` left many of them out alone.

    All inputs are read again only if, of a few examples, some have a copy as their nearest neighbour.
    """
    head, likeness = model.head, model.likeness
    assert head.examples is not None and head.rows is not None
    task = replace(task, groups=head.groups)
    units, places = task.units, shuffle_rows(len(head.rows), most=_SCREENED)
    with blas_threads():
        distances = head.squared_distances(head.scaler.from_bytes(head.examples[places], slice(None)))
    distances[units[head.rows[places], None] == units[head.rows]] = np.inf
    neighbours = distances.argsort(axis=1)[:, [0, min(CANDIDATES, len(head.rows) // 3)]]
    rows, at = np.unique(head.rows[np.column_stack([places, neighbours])], return_inverse=True)
    trios = model.sketches(X, rows)[at.reshape(-1, 3)]
    nearest, farther = likeness.distances(trios[:, 0], trios[:, 1:]).min(axis=2).T
    if np.count_nonzero(likeness.close(nearest, farther)) < 2:
        return None
    originals = np.arange(len(task))
    for copy in model.copies(X).within:
        originals[copy.row] = copy.original
    grouped = with_copies_grouped(task, originals)
    return grouped if units.max() - grouped.units.max() >= _COMMON * len(task) else None
