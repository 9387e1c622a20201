"""The machine on top of a network's features: standardise them, then a linear or a wide Gaussian ridge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hkm.auto.scaler import CHUNK, Scaler
from hkm.machines.copies import first_alike, with_copies_grouped
from hkm.machines.regression import Regression
from hkm.machines.ridge import ridge_from_features, ridge_from_gram
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.resources import check_room, current
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_batch, rows_per_tile, spans, stack_tiles

GAMMAS = (0.0, 0.1, 0.3)  # of exp(-gamma r²) at unit total variance; 0 stands for the linear head
GRAM_MOST = 12_000  # examples; with more the head is linear, their features are streamed, and only a sample is kept
PROBE_ROWS = 1000
STREAMED_SAMPLE = 2000
HELD_GRAM_MOST = 3000

_ALIKE = 0.006  # a squared distance between copies, which is a little more than rounding to bytes can make
_SCALE_ROWS = 1000
_CHOICE_ROWS = 2000


@stored
@dataclass(frozen=True)
class Head:
    """A linear head (`gamma` 0) has a coefficient per feature; a Gaussian one per row of the kept `examples`.

    `examples` are the features, as bytes, of the training `rows`. `groups` are those that were left out together:
    the user's, joined where they hold copies.
    """

    scaler: Scaler
    gamma: float
    solution: Solution
    examples: np.ndarray | None = None
    rows: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __str__(self) -> str:
        kind = f"Gaussian (gamma {self.gamma:g})" if self.gamma else "linear"
        return f"{kind} ridge on {len(self.scaler.mean):,} features, penalty {self.solution.alpha:.2g}"

    def scores(self, features: Source, *, label: str | None = None) -> np.ndarray:
        """Estimates of the targets for rows of raw features, which are read a tile at a time."""
        shape, width = (len(features), len(self.solution.intercept)), features.shape[1]
        # A tile pays for turning all the kept bytes into floats, which counts once there are many.
        most = int(np.clip(len(self.solution.coef) // 8, 128, 512)) if self.gamma else 32
        rows = rows_per_batch(4 * width, ideal_bytes=64e6, most=most)
        scratch = 8 * rows * width + ((4 * CHUNK + 24 * rows) * len(self.solution.coef) if self.gamma else 0)

        def work(span: slice) -> np.ndarray:
            return self.scaled_scores(self.scaler(features[span]))

        return stack_tiles(work, shape, rows, dtype=np.float64, label=label, tile_bytes=scratch, portable=True)

    def scaled_scores(self, rows: np.ndarray) -> np.ndarray:
        """Estimates for a few standardised rows, on the calling thread."""
        if self.gamma:
            rows = np.exp(-self.gamma * self.squared_distances(rows))
        return rows @ self.solution.coef + self.solution.intercept

    def squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """From a few standardised rows to the kept examples."""
        assert self.examples is not None
        own = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
        return np.maximum(own[:, None] + self._squares - 2 * self.scaler.products(rows, self.examples), 0)

    def without_examples(self, task: Task, seed: int) -> "Head":
        """A linear head, which needs none, for the same examples and `task`."""
        head = self
        if self.gamma:
            assert self.examples is not None
            head = _head_on(self.scaler, self.examples, self.gram, replace(task, groups=self.groups), (0.0,), seed)
        return replace(head, examples=None, rows=None)

    @cached_property
    def gram(self) -> np.ndarray:
        """The dot products of the kept examples."""
        assert self.examples is not None
        return self.scaler.gram(self.examples)

    @cached_property
    def _squares(self) -> np.ndarray:
        assert self.examples is not None
        return self.scaler.squares(self.examples)


def fit_head(
    features: Source, task: Task, seed: int, *, shares: np.ndarray | None = None, gammas: Sequence[float] = GAMMAS
) -> Head:
    """The best head of `gammas`, by left-out loss. `features` computes its rows on the calling thread."""
    count, width = features.shape
    check_head_room(task, width)
    rows = rows_per_batch(4 * width, most=16)

    def read(source: Source, dtype: type) -> np.ndarray:
        return stack_tiles(source.__getitem__, source.shape, rows, dtype=dtype, label="Features", portable=True)

    def read_bytes(chosen: np.ndarray) -> np.ndarray:
        return read(Mapped(lambda some: scaler.to_bytes(features[some]), chosen, (width,)), np.int8)

    first = sample_rows(task, min(_SCALE_ROWS, rows_per_tile(width, ideal_bytes=np.inf)), seed)
    sample = read(Mapped(features.__getitem__, first, (width,)), np.float32)
    scaler = Scaler.fit(sample, shares)
    if count > GRAM_MOST:
        del sample
        solution = ridge_from_features(Mapped(scaler, features, (width,)), task, seed=seed)
        held = solution.left_out.rows
        chosen = np.sort(held[sample_rows(task[held], STREAMED_SAMPLE, seed)])
        return Head(scaler, 0.0, solution, read_bytes(chosen), chosen, task.groups)

    kept = np.empty((count, width), np.int8)
    kept[first] = read(Mapped(scaler.to_bytes, sample, (width,)), np.int8)
    del sample
    rest = np.setdiff1d(np.arange(count), first)
    kept[rest] = read_bytes(rest)
    gram = scaler.gram(kept)
    head = _head_on(scaler, kept, gram, with_copies_grouped(task, first_alike(gram, _ALIKE)), gammas, seed)
    if count <= HELD_GRAM_MOST:
        vars(head)["gram"] = gram
    return head


def check_head_room(task: Task, width: float, *, least: float | None = None) -> None:
    """Refuse a head on about `width` features if it cannot keep to the memory budget, even with the `least` width."""
    count = len(task)

    def needed(width: float) -> float:
        return (5.5 * width**2 if count > GRAM_MOST else 1.2 * count * width + 14 * count**2) + 4 * task.targets.nbytes

    if least is None or needed(least) > current().memory:
        remedy = "lower the effort" if count > GRAM_MOST or width > 12 * count else "use fewer examples"
        check_room(f"A model of {count:,} examples", needed(width), remedy)


def sample_rows(task: Task, count: int, seed: int) -> np.ndarray:
    """Up to `count` rows that carry weight, drawn at random and sorted."""
    return draw_rows(np.flatnonzero(task.row_weights), count, seed)


def unit_gram(features: np.ndarray) -> np.ndarray:
    """The Gram matrix of a few rows of standardised features."""
    rows = Scaler.fit(features)(features)
    return rows @ rows.T


def probe(gram: np.ndarray, task: Task) -> np.ndarray:
    """Each row's left-out loss under one middling head: a cheap way to compare features, given their `unit_gram`."""
    return probe_scored(gram, task)[0]


def probe_scored(gram: np.ndarray, task: Task) -> tuple[np.ndarray, float]:
    """The losses of `probe`, and its left-out accuracy or R²."""
    if task.groups is not None and np.ptp(task.groups) == 0:
        task = replace(task, groups=None)
    alpha = (0.02 if isinstance(task, Regression) else 0.005) * float(task.row_weights.mean())
    left_out = ridge_from_gram(_head_kernel(gram, 0.2), replace(task, trials=None), alpha).left_out
    task = task[left_out.rows]
    losses = task.losses(left_out.scores, choice="features")
    return losses * task.row_weights / task.row_weights.mean(), task.score(left_out.scores)


def _head_kernel(gram: np.ndarray, gamma: float) -> np.ndarray:
    """exp(-gamma r²), from the dot products."""
    if not gamma:
        return gram
    exponent = gram * gram.dtype.type(2 * gamma)
    exponent -= gamma * gram.diagonal()[:, None]
    exponent -= gamma * gram.diagonal()
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def _head_on(
    scaler: Scaler, kept: np.ndarray, gram: np.ndarray, task: Task, gammas: Sequence[float], seed: int
) -> Head:
    gamma, solution = _best_head(gram, task, gammas, seed)
    if not gamma:
        dual = solution.coef
        parts = map_tiles(lambda columns: scaler.from_bytes(kept, columns).T @ dual, spans(kept.shape[1], 256))
        solution = replace(solution, coef=np.concatenate(list(parts)))
    return Head(scaler, gamma, solution, kept, np.arange(len(kept)), task.groups)


def _best_head(gram: np.ndarray, task: Task, gammas: Sequence[float], seed: int) -> tuple[float, Solution]:
    def solve(gamma: float, rows: np.ndarray | None = None) -> Solution:
        part, subtask = (gram, task) if rows is None else (gram[np.ix_(rows, rows)], task[rows])
        return ridge_from_gram(_head_kernel(part, gamma), subtask, seed=seed)

    if len(task) > _CHOICE_ROWS and len(gammas) > 1:
        rows = sample_rows(task, _CHOICE_ROWS, seed)
        gammas = [min(gammas, key=lambda gamma: solve(gamma, rows).loss)]
    return min(((gamma, solve(gamma)) for gamma in gammas), key=lambda pair: pair[1].loss)
