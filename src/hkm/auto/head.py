"""The machine on top of a network's features: standardise them, then a linear or a wide Gaussian ridge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2

import numpy as np

from hkm.auto.head_kernel import KeptGaussian, KeptRows, Pool, gaussian_of
from hkm.auto.head_large import first_alike_in, in_several_groups, solve_blended, solve_exactly
from hkm.auto.head_room import check_head_room, gram_fits, held_rows
from hkm.auto.scaler import CHUNK, Scaler
from hkm.machines.copies import first_alike, with_copies_grouped
from hkm.machines.regression import Regression
from hkm.machines.ridge import counted_rows, ridge_from_features, ridge_from_gram
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.codec import stored
from hkm.runtime.resources import current
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_batch, rows_per_tile, spans, stack_tiles

GAMMAS = (0.0, 0.1, 0.3)  # of exp(-gamma r²) at unit total variance; 0 stands for the linear head
LINEAR = (0.0,)  # the gammas of a head that must do without its examples
PROBE_ROWS = 1000
HELD_GRAM_MOST = 3000

_ALIKE = 0.006  # a squared distance between copies, which is a little more than rounding to bytes can make
_FRESH_BYTES = 2e6  # of raw features, which are standardised while they are still in the cache
_SCALE_ROWS = 1000
_SAMPLE_ROWS = 2000  # examples that the diagnostics get, where the head does not keep them all
_CHOICE_ROWS = 2000
_CHOICE_BYTES = 40  # of the budget for each entry of their matrix, which leaves most of it to the rows that are held
_NARROW_CREDIT = 0.005  # of the loss, for each doubling of the examples past those: a narrower kernel gains more by it


@stored
@dataclass(frozen=True)
class Head:
    """A linear head (`gamma` 0) has a coefficient per feature; a Gaussian one per row of its `centers`.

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
        centers = "" if self.solution.centers is None else f" and {len(self.centers):,} centres"
        return f"{kind} ridge on {len(self.scaler.mean):,} features{centers}, penalty {self.solution.alpha:.2g}"

    @property
    def centers(self) -> np.ndarray:
        """The rows of a Gaussian head's sum, as bytes: the examples, unless the solution has its own."""
        centers = self.examples if self.solution.centers is None else self.solution.centers
        assert centers is not None
        return centers

    def scores(self, features: Source, *, label: str | None = None) -> np.ndarray:
        """Estimates of the targets for rows of raw features, which are read a tile at a time."""
        shape, width = (len(features), len(self.solution.intercept)), features.shape[1]
        count = len(self.solution.coef) if self.gamma else 0
        # A tile pays for turning all the kept bytes into floats, which counts once there are many.
        most = int(np.clip(count // 8, 128, 512)) if self.gamma else 32
        rows = rows_per_batch(4 * width, ideal_bytes=64e6, most=most)
        at_a_time = rows_per_batch(4 * width, ideal_bytes=_FRESH_BYTES)
        scratch = 8 * rows * width + (4 * CHUNK + 24 * rows) * min(count, _centers_per_tile())

        def work(span: slice) -> np.ndarray:
            scaled = np.empty((span.stop - span.start, width), np.float32)
            for part in spans(len(scaled), at_a_time):
                scaled[part] = self.scaler(features[span.start + part.start : span.start + part.stop])
            return self.scaled_scores(scaled)

        return stack_tiles(work, shape, rows, dtype=np.float64, label=label, tile_bytes=scratch, portable=True)

    def scaled_scores(self, rows: np.ndarray) -> np.ndarray:
        """Estimates for a few standardised rows, on the calling thread."""
        if not self.gamma:
            return rows @ self.solution.coef + self.solution.intercept
        scores, own = np.tile(self.solution.intercept, (len(rows), 1)), _squares_of(rows)
        for span in spans(len(self.centers), _centers_per_tile()):
            products = self.scaler.products(rows, self.centers[span])
            scores += gaussian_of(products, own, self._center_squares[span], self.gamma) @ self.solution.coef[span]
        return scores

    def squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """From a few standardised rows to the kept examples."""
        assert self.examples is not None
        parts = spans(len(self.examples), _centers_per_tile())
        products = np.hstack([self.scaler.products(rows, self.examples[span]) for span in parts])
        return np.maximum(_squares_of(rows)[:, None] + self._squares - 2 * products, 0)

    def without_examples(self, task: Task, seed: int) -> "Head":
        """A linear head, which needs none, for the same `task`. A Gaussian one must have kept all its examples."""
        head, scaler, kept = self, self.scaler, self.examples
        if self.gamma:
            assert kept is not None and len(kept) == len(task), "fit with the gammas LINEAR instead"
            task = replace(task, groups=self.groups)
            if gram_fits(task, kept.shape[1]):
                head = _head_on(scaler, kept, self.gram, task, LINEAR, seed)
            else:
                rows = Mapped(lambda some: scaler.from_bytes(some, slice(None)), kept, kept.shape[1:])
                head = replace(self, gamma=0.0, solution=ridge_from_features(rows, task, seed=seed))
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

    @cached_property
    def _center_squares(self) -> np.ndarray:
        return self._squares if self.solution.centers is None else self.scaler.squares(self.centers)


def fit_head(
    features: Source,
    task: Task,
    seed: int,
    *,
    shares: np.ndarray | None = None,
    gammas: Sequence[float] = GAMMAS,
    in_turn: bool = False,
) -> Head:
    """The best head of `gammas`, by left-out loss. `features` computes its rows on the calling thread.

    Where the Gram matrix is too large to factor, the head is linear only if no other gamma is offered. Where it is
    not, `in_turn` asks that every row be left out in turn, even if a hold-out would be much quicker.
    """
    count, width = features.shape
    check_head_room(task, width)
    reader = _Reader(features, task, shares, seed)
    scaler = reader.scaler
    if gram_fits(task, width):
        kept = reader.kept(np.arange(count))
        gram = scaler.gram(kept)
        task = with_copies_grouped(task, first_alike(gram, _ALIKE))
        head = _head_on(scaler, kept, gram, task, gammas, seed, in_turn)
        if count <= HELD_GRAM_MOST:
            vars(head)["gram"] = gram
        return head
    if not any(gammas):
        solution = ridge_from_features(Mapped(scaler, features, (width,)), task, seed=seed)
        chosen = _judged_sample(solution, task, width, seed)
        return Head(scaler, 0.0, solution, reader.kept(chosen), chosen, task.groups)

    room = held_rows(task, width)
    pooled = np.arange(count) if room == count else sample_rows(task, room, seed)
    pool = Pool(pooled, kept := reader.kept(pooled), scaler.squares(kept))
    task = with_copies_grouped(task, first_alike_in(scaler, pool, count, _ALIKE))
    gamma = _probed_gamma(lambda some: scaler.gram(kept[some]), task[pooled], [*filter(None, gammas)], count, seed)
    kernel, rows = KeptGaussian(scaler, gamma), KeptRows(scaler, features, pool, counted_rows(task))
    if len(pooled) >= len(rows):
        return Head(scaler, gamma, solve_exactly(kernel, rows, task, seed), kept, pooled, task.groups)
    solution = solve_blended(kernel, rows, task, seed)
    chosen = _judged_sample(solution, task, width, seed)
    return Head(scaler, gamma, solution, reader.kept(chosen), chosen, task.groups)


class _Reader:
    """Fits a `scaler` to some rows of the features, and gives any rows as bytes without making those again."""

    def __init__(self, features: Source, task: Task, shares: np.ndarray | None, seed: int) -> None:
        self.features, width = features, features.shape[1]
        self.first = sample_rows(task, min(_SCALE_ROWS, rows_per_tile(width, ideal_bytes=np.inf)), seed)
        sample = np.empty((len(self.first), width), np.float32)
        self._fill(sample, np.arange(len(sample)), Mapped(features.__getitem__, self.first, (width,)))
        self.scaler = Scaler.fit(sample, shares)
        self.known = np.empty(sample.shape, np.int8)
        self._fill(self.known, np.arange(len(sample)), Mapped(self.scaler.to_bytes, sample, (width,)))

    def kept(self, rows: np.ndarray) -> np.ndarray:
        scaler, features = self.scaler, self.features
        kept, known = np.empty((len(rows), features.shape[1]), np.int8), np.isin(rows, self.first)
        kept[known] = self.known[np.searchsorted(self.first, rows[known])]
        self.first, self.known = self.first[:0], self.known[:0].copy()
        rest = Mapped(lambda some: scaler.to_bytes(features[some]), rows[~known], kept.shape[1:])
        self._fill(kept, np.flatnonzero(~known), rest)
        return kept

    @staticmethod
    def _fill(out: np.ndarray, places: np.ndarray, source: Source) -> None:
        tiles = spans(len(places), rows_per_batch(4 * out.shape[1], most=16))
        for block, span in zip(map_tiles(source.__getitem__, tiles, label="Features", portable=True), tiles):
            out[places[span]] = block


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
    left_out = probe_left_out(gram, task)
    task = task[left_out.rows]
    losses = task.losses(left_out.scores, choice="features")
    return losses * task.row_weights / task.row_weights.mean(), task.score(left_out.scores)


def probe_left_out(gram: np.ndarray, task: Task, stiffness: float = 1.0) -> LeftOut:
    """The scores that `probe` judges, or those under `stiffness` times its penalty."""
    alpha = stiffness * (0.02 if isinstance(task, Regression) else 0.005) * float(task.row_weights.mean())
    return ridge_from_gram(_head_kernel(gram, 0.2), replace(in_several_groups(task), trials=None), alpha).left_out


def sample_gram(features: Source, task: Task, shares: np.ndarray | None) -> np.ndarray:
    """As `unit_gram`, for rows that are too wide to hold as floats, with the columns' `shares` of the variance."""
    reader = _Reader(features, task, shares, 0)
    return reader.scaler.gram(reader.kept(np.arange(len(task))))


def _head_kernel(gram: np.ndarray, gamma: float) -> np.ndarray:
    """exp(-gamma r²), from the dot products."""
    if not gamma:
        return gram
    return gaussian_of(gram.copy(), gram.diagonal(), gram.diagonal(), gamma)


def _head_on(
    scaler: Scaler,
    kept: np.ndarray,
    gram: np.ndarray,
    task: Task,
    gammas: Sequence[float],
    seed: int,
    in_turn: bool = False,
) -> Head:
    gamma, solution = _best_head(gram, task, gammas, seed, in_turn)
    if not gamma:
        dual = solution.coef
        parts = map_tiles(lambda columns: scaler.from_bytes(kept, columns).T @ dual, spans(kept.shape[1], 256))
        solution = replace(solution, coef=np.concatenate(list(parts)))
    return Head(scaler, gamma, solution, kept, np.arange(len(kept)), task.groups)


def _best_head(
    gram: np.ndarray, task: Task, gammas: Sequence[float], seed: int, in_turn: bool
) -> tuple[float, Solution]:
    if len(task) > _CHOICE_ROWS:
        gammas = [_probed_gamma(lambda rows: gram[np.ix_(rows, rows)], task, gammas, len(task), seed)]
    solutions = (
        (gamma, ridge_from_gram(_head_kernel(gram, gamma), task, seed=seed, in_turn=in_turn)) for gamma in gammas
    )
    return min(solutions, key=lambda pair: pair[1].loss)


def _probed_gamma(
    gram_of: Callable[[np.ndarray], np.ndarray], task: Task, gammas: Sequence[float], count: int, seed: int
) -> float:
    """The gamma for `count` examples, judged on some rows of `task`: from the largest down, while that clearly pays."""
    chosen, *others = sorted(gammas, reverse=True)
    if not others:
        return chosen
    rows = sample_rows(task, min(_CHOICE_ROWS, int(np.sqrt(current().memory / _CHOICE_BYTES))), seed)
    gram, task, credit = gram_of(rows), in_several_groups(task[rows]), _NARROW_CREDIT * log2(count / len(rows))
    best = ridge_from_gram(_head_kernel(gram, chosen), task, seed=seed).loss
    for gamma in others:
        loss = ridge_from_gram(_head_kernel(gram, gamma), task, seed=seed).loss
        if loss * (1 + credit) >= best:
            break
        chosen, best = gamma, loss
    return chosen


def _judged_sample(solution: Solution, task: Task, width: int, seed: int) -> np.ndarray:
    """Some of the rows that have left-out scores."""
    held = solution.left_out.rows
    return np.sort(held[sample_rows(task[held], rows_per_tile(width, ideal_bytes=np.inf, most=_SAMPLE_ROWS), seed)])


def _centers_per_tile() -> int:
    return rows_per_tile(4 * CHUNK, ideal_bytes=np.inf, most=CHUNK)


def _squares_of(rows: np.ndarray) -> np.ndarray:
    parts = [np.vecdot(rows[:, span], rows[:, span]) for span in spans(rows.shape[1], CHUNK)]
    return np.array(parts, np.float64).sum(axis=0)
