"""A global reading and local ones, joined into one model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hkm.auto.image.intake import resize
from hkm.auto.local.examples import JoinedExamples
from hkm.auto.local.joining import join
from hkm.auto.local.reading import LocalReading, item_reader
from hkm.auto.maps import EvidenceMap
from hkm.auto.network_model import NetworkModel
from hkm.auto.previews import Preview
from hkm.auto.recipe import Model
from hkm.auto.trust.duplicates import Copies
from hkm.auto.trust.evidence import Evidence, shapley_credits
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.training import Training
from hkm.layers import Network
from hkm.machines.task import LeftOut, Task
from hkm.runtime.codec import stored
from hkm.runtime.tiles import map_tiles, stack_tiles

FINER = 3  # cells of an image's map to the step between windows; an odd number keeps a cell on each window's centre

_ITEMS_PER_TILE = 2
_FULL_EVIDENCE = 2.0  # a response this far above its level multiplies the odds by about 7
_ORDERS = 16  # in which the parts are revealed; a step costs only a sum


@stored
@dataclass(frozen=True)
class LocalModel(Model):
    """Scores are whole_weights * the `whole` model's + Σ weights * the `readings`' + offsets.

    A map is Σ shares * the readings' maps, for images resized to `FINER` times the cells. That of a
    `background_class` is minus the highest of the others.
    `left_out_local` (rows, readings, outputs) has the readings' scores of the left-out rows, which lie in `folds`.
    """

    whole: NetworkModel
    readings: tuple[LocalReading, ...]
    whole_weights: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    shares: np.ndarray
    background_class: int | None
    logits: bool
    left_out_scores: LeftOut
    left_out_local: np.ndarray
    folds: np.ndarray
    local_choices: dict[str, str]

    searches = True

    def scores(self, X: Any) -> np.ndarray:
        return self.joined(self.whole.scores(X), self.local_scores(X))

    def joined(self, whole: np.ndarray, local: np.ndarray) -> np.ndarray:
        return self.whole_weights * whole + np.sum(self.weights * local, axis=-2) + self.offsets

    def local_scores(self, X: Any) -> np.ndarray:
        """(n, readings, outputs)."""
        item = item_reader(self.whole, X, self._size)

        def work(span: slice) -> np.ndarray:
            return np.array([self._local(item(row)) for row in range(span.start, span.stop)])

        shape = (len(X), *self.weights.shape)
        return stack_tiles(work, shape, _ITEMS_PER_TILE, dtype=np.float64, label="Searching", tile_bytes=self._scratch)

    def locate(self, X: Any) -> list[EvidenceMap]:
        item, extents = item_reader(self.whole, X, self._size, checked=True), self.whole.extents(X)

        def work(row: int) -> EvidenceMap:
            pixels = item(row)
            maps = [each.map(each.responses(pixels)) for each in self.readings]
            values = np.sum([share * each for share, each in zip(self.shares, maps)], axis=0)
            parts = 1 if self._size is None else FINER
            if parts > 1:  # windows overlap, so their responses are smooth enough to place a peak between them
                values = resize(values[None], (FINER * values.shape[0], FINER * values.shape[1]))[0]
            if self.background_class is not None:
                values[..., self.background_class] = -np.delete(values, self.background_class, -1).max(axis=-1)
            return EvidenceMap(values, self.readings[0].maps.edges(pixels.shape[:-1], extents[row], parts))

        return list(map_tiles(work, range(len(extents)), label="Locating", tile_bytes=self._scratch))

    def evidence(self, X: Any) -> Evidence:
        """The local readings' credits go to the same parts as the global one's."""
        whole_credits, item = self.whole.evidence(X), item_reader(self.whole, X, self._size)

        def credits(row: int) -> tuple[np.ndarray, np.ndarray]:
            (found, blank), pixels = whole_credits(row), item(row)
            local, blanks = zip(*(_credits(each, pixels, found.shape[:-1]) for each in self.readings))
            joined = self.whole_weights * found + sum(weight * part for weight, part in zip(self.weights, local))
            return joined, self.joined(blank, np.array(blanks))

        return credits

    def examples(self, training: Training) -> Examples | None:
        inner = self.whole.examples(training)
        return None if inner is None else JoinedExamples.of(self, inner)

    def features(self, X: Any) -> np.ndarray:
        return np.hstack([self.whole.features(X), self.local_features(self.local_scores(X))])

    def local_features(self, local: np.ndarray) -> np.ndarray:
        """The readings' part of the scores, standardised so that it varies half as much as the global features."""
        known = np.sum(self.weights * self.left_out_local, axis=1)
        spread = np.sqrt(2 * known.var(axis=0).sum()) or 1.0
        return ((np.sum(self.weights * local, axis=1) - known.mean(axis=0)) / spread).astype(np.float32)

    def without_examples(self, task: Task, seed: int) -> Self:
        whole = self.whole.without_examples(task, seed)
        rows, theirs, ours = np.intersect1d(whole.left_out.rows, self.left_out.rows, return_indices=True)
        local, folds = self.left_out_local[ours], self.folds[ours]
        joined = join(task[rows], whole.left_out.scores[theirs], list(local.swapaxes(0, 1)), folds)
        weights = {"whole_weights": joined.whole, "weights": joined.local, "offsets": joined.offsets}
        left_out = LeftOut(rows, joined.scores, whole.left_out.withheld)
        return replace(self, whole=whole, **weights, left_out_scores=left_out, left_out_local=local, folds=folds)  # type: ignore[arg-type]

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        return self.whole.previews(X, rows)

    def copies(self, X: Any, other: Any = None) -> Copies:
        return self.whole.copies(X, other)

    def left_out_groups(self, task: Task) -> np.ndarray | None:
        return self.whole.left_out_groups(task)

    @property
    def choices(self) -> dict[str, str]:  # type: ignore[override]
        """What the global reading would suggest for its own errors no longer holds."""
        return {name: text for name, text in self.whole.choices.items() if name != "suggestion"} | self.local_choices

    @property
    def network(self) -> Network | None:  # type: ignore[override]
        return self.whole.network

    @property
    def left_out(self) -> LeftOut:
        return self.left_out_scores

    @property
    def width(self) -> int:
        return self.whole.width + len(self.offsets)

    @property
    def background(self) -> int | None:
        return self.background_class

    @property
    def full_evidence(self) -> float:
        return _FULL_EVIDENCE

    @property
    def symmetry(self) -> str | None:
        return self.readings[0].maps.group

    @property
    def symmetry_trials(self) -> dict[str, float]:
        return self.whole.symmetry_trials

    @property
    def gain(self) -> str | None:
        return self.whole.gain

    @property
    def gives_logits(self) -> bool:
        return self.logits

    @property
    def backbone_name(self) -> str | None:
        return self.whole.backbone_name

    @property
    def _size(self) -> tuple[int, int] | None:
        return self.readings[0].maps.size

    @property
    def _scratch(self) -> float:
        """Bytes for one input, in a few copies, and for one tile's maps."""
        return 64e6 + 48 * float(np.prod(self._size or 0))

    def _local(self, pixels: np.ndarray) -> list[np.ndarray]:
        return [each.pooled(each.responses(pixels)).mean(axis=0) for each in self.readings]


def _credits(reading: LocalReading, pixels: np.ndarray, grid: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Shapley credits (*grid, outputs) of an even grid's parts, and a blank's scores. A hidden part is the blank's."""
    if len(grid) == pixels.ndim:  # a spectrogram's; a window in time holds all its frequencies
        credits, blank = _credits(reading, pixels, grid[1:])
        return np.broadcast_to(credits / grid[0], (grid[0], *credits.shape)), blank
    edges = reading.maps.edges(pixels.shape[:-1], [(0, count) for count in grid])
    parts = np.ravel_multi_index(np.ix_(*(((each[:-1] + each[1:]) / 2).astype(int) for each in edges)), grid).ravel()
    count = int(np.prod(grid))

    def by_part(item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flat = reading.responses(item).reshape(len(parts), *reading.biases.shape).astype(np.float64)
        peaked, level = np.full((count, *flat.shape[2:]), -np.inf), np.zeros((count, *flat.shape[2:]))
        np.logaddexp.at(peaked, parts, flat[:, 0] - np.log(len(parts)))
        np.add.at(level, parts, flat[:, 1] / len(parts))
        return peaked, level

    sums = list(zip(by_part(pixels), by_part(np.zeros_like(pixels))))

    def scores(shown: np.ndarray) -> np.ndarray:
        peaked, level = (np.where(shown[..., None, None], own, blank) for own, blank in sums)
        return (np.logaddexp.reduce(peaked, axis=1) + level.sum(axis=1)).mean(axis=1)

    credits, blank = shapley_credits(scores, count, _ORDERS)
    return credits.reshape(*grid, -1), blank
