"""One local reading: feature maps, the templates learned on them, and the pooling of their responses."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hkm.auto.local.bags import COMPONENTS, Item, Whitening, fill_bags
from hkm.auto.local.feature_maps import FeatureMaps
from hkm.auto.local.learning import bag_scores, learn_templates
from hkm.data.images import Images
from hkm.data.masks import Masks
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import map_tiles

_MOST_WINDOWS = 400_000  # in all bags together: each step of learning reads them, which then takes about 50 ms
_BUDGET_SHARE = 0.25  # of the memory, for the bags
_LEAST_PLACES = 256  # in a bag; rather than fewer, there are fewer bags
_MEASURED = 16  # series, the longest of which sets the size of a bag
_MOST_BAGS = 2000  # more hardly improve a template of 128 numbers


@stored
@dataclass(frozen=True)
class LocalReading:
    """A window with the features f responds with f @ templates + biases, which is (2, folds, outputs).

    The first responses are pooled by log mean exp and the second by their mean. An output's score is the sum of the
    two, averaged over the folds. Its map is the first response, averaged over the folds, less its `level`.
    """

    name: str
    maps: FeatureMaps
    templates: np.ndarray
    biases: np.ndarray
    level: np.ndarray

    def responses(self, item: np.ndarray) -> np.ndarray:
        """(*grid, 2, folds, outputs)."""
        flat = self.templates.reshape(len(self.templates), -1)
        found = self.maps(item, lambda features: features @ flat)
        return found.reshape(*found.shape[:-1], *self.biases.shape) + self.biases

    def pooled(self, responses: np.ndarray) -> np.ndarray:
        """Each fold's scores, (folds, outputs)."""
        flat = responses.reshape(-1, *self.biases.shape).astype(np.float64)
        return special.logsumexp(flat[:, 0], axis=0) - np.log(len(flat)) + flat[:, 1].mean(axis=0)

    def map(self, responses: np.ndarray) -> np.ndarray:
        """(*grid, outputs)."""
        return responses[..., 0, :, :].mean(axis=-2) - self.level


class Fitted(NamedTuple):
    """A reading, and its `scores` of some rows, each by the templates of the fold that left it out.

    `mean_scores` are what mean pooling would give in their place, for the rows that were learned from.
    """

    reading: LocalReading
    scores: np.ndarray
    mean_scores: np.ndarray


def item_reader(whole: Any, X: Any, size: tuple[int, int] | None, *, checked: bool = False) -> Item:
    """The inputs as the global reading `whole` takes them in, but images at `size`. `checked` warns of odd images."""
    inputs = whole.inputs(X) if size is None else replace(whole.intake, size=size)(Images(X), training=not checked)
    return lambda row: np.asarray(inputs[np.array([row])][0])


def varied_rows(task: Task, count: int, seed: int, first: np.ndarray | None = None) -> np.ndarray:
    """Up to `count` rows that carry weight, sorted: those marked `first`, then rare labels like common ones."""
    keys = generator(seed).exponential(size=len(task)) * task.peers()
    order = np.lexsort((keys, np.zeros(len(task)) if first is None else ~first))
    return np.sort(order[task.row_weights[order] > 0][:count])


def fit_reading(
    name: str,
    maps: FeatureMaps,
    item: Item,
    task: Task,
    folds: np.ndarray,
    judged: np.ndarray,
    masks: Masks | None,
    steps: int,
    seed: int,
) -> Fitted:
    """Learn from as many rows of the `task` as there is room for, and score those that are to be `judged`."""
    room = int(min(_MOST_WINDOWS, _BUDGET_SHARE * current().memory / (4 * min(maps.width, COMPONENTS))))
    longest = maps.size or (max(len(item(row)) for row in varied_rows(task, _MEASURED, seed)),)
    windows = prod(maps.grid(longest))
    count = min(_MOST_BAGS, max(2, room // min(windows, _LEAST_PLACES)))
    first = None if masks is None else masks.outlined & (np.cumsum(masks.outlined) <= count // 2)
    rows = varied_rows(task, count, seed, first)
    places = min(windows, max(2, room // len(rows)))
    whitening = Whitening.fit(maps, item, rows, seed)
    bags = fill_bags(maps, whitening, item, rows, places, (lambda row: None) if masks is None else masks.get)
    learned = learn_templates(bags, task, folds, steps, seed)

    both = np.stack([learned.peaked, learned.level])
    biases = -both @ whitening.offset
    biases[1] += learned.intercepts
    own_fold = np.arange(len(rows)), folds[rows]
    scores, peaks = (each[own_fold] for each in bag_scores(bags, learned))
    level = _levels(peaks, task.targets[rows])
    reading = LocalReading(name, maps, np.einsum("wd,sfkd->wsfk", whitening.matrix, both), biases, level)

    found = np.zeros(task.targets.shape)
    found[rows] = scores
    rest = np.setdiff1d(judged, rows[bags.counts <= places]).tolist()  # a sample of windows would score differently
    averaged = bags.averaged()
    mean_scores = bag_scores(averaged, learn_templates(averaged, task, folds, steps, seed))[0][own_fold]
    del bags
    again = map_tiles(lambda row: reading.pooled(reading.responses(item(row)))[folds[row]], rest, label="Judging")
    found[rest] = np.reshape(list(again), (len(rest), task.targets.shape[1]))
    return Fitted(reading, found[judged], mean_scores)


def _levels(peaks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each output, half way between the usual peak of a left-out example with much of it and one with little."""
    levels = []
    for own, wanted in zip(peaks.T, targets.T):
        much = wanted > wanted.mean()
        levels.append(np.mean([np.median(side) for side in (own[much], own[~much]) if len(side)]))
    return np.array(levels, np.float32)
