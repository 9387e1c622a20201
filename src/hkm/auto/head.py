"""The machine on top of a network's features: standardise them, then a linear or a wide Gaussian ridge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hkm.machines.ridge import ridge_from_features, ridge_from_gram
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles

GAMMAS = (0.0, 0.1, 0.3)  # of exp(-gamma r²) at unit total variance; 0 stands for the linear head
GRAM_MOST = 12_000  # examples; with more the head is linear, and their features are streamed and not kept
PROBE_ROWS = 1000

_STEP = 1 / 12  # of a deviation: kept features are bytes, whose rounding adds 0.06% to their variance
_LIMIT = 127 * _STEP
_SCALE_ROWS = 1000
_CHOICE_ROWS = 2000
_CHUNK = 2048  # columns multiplied in float32 before a sum in float64


@stored
@dataclass(frozen=True)
class Scaler:
    """Columns to clip((f - mean) / scale) * weight, with a total variance of 1."""

    mean: np.ndarray
    scale: np.ndarray
    weight: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, shares: np.ndarray | None = None) -> "Scaler":
        """Each column's variance is in proportion to `shares`. Those that hardly vary are not blown up."""

        def measure(span: slice) -> np.ndarray:
            part = features[:, span]
            return np.stack([part.mean(axis=0, dtype=np.float64), (part - part[0]).std(axis=0)])

        mean, deviation = np.hstack(list(map_tiles(measure, spans(features.shape[1], 512))))
        scale = deviation + (max(0.05 * deviation.mean(), 1e-5 * np.abs(mean).mean()) or 1.0)
        shares = np.ones(len(scale)) if shares is None else shares
        weight = np.sqrt(shares / max(np.sum(shares * (deviation / scale) ** 2), 1e-3 * shares.sum()))
        return cls(*(np.asarray(part, np.float32) for part in (mean, scale, weight)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = self._deviations(features)
        scaled *= self.weight
        return scaled

    def to_bytes(self, features: np.ndarray) -> np.ndarray:
        steps = self._deviations(features)
        steps /= _STEP
        return np.rint(steps, out=steps).astype(np.int8)

    def from_bytes(self, kept: np.ndarray, columns: slice) -> np.ndarray:
        return kept[:, columns] * (self.weight[columns] * np.float32(_STEP))

    def _deviations(self, features: np.ndarray) -> np.ndarray:
        deviations = features - self.mean
        deviations /= self.scale
        return np.clip(deviations, -_LIMIT, _LIMIT, out=deviations)


@stored
@dataclass(frozen=True)
class Head:
    """A linear head (`gamma` 0) has a coefficient per feature; a Gaussian one per row of the kept `examples`."""

    scaler: Scaler
    gamma: float
    solution: Solution
    examples: np.ndarray | None = None

    def __str__(self) -> str:
        kind = f"Gaussian (gamma {self.gamma:g})" if self.gamma else "linear"
        return f"{kind} ridge on {len(self.scaler.mean):,} features, penalty {self.solution.alpha:.2g}"

    def scores(self, features: Source, *, label: str | None = None) -> np.ndarray:
        """Estimates of the targets for rows of raw features, which are read a tile at a time."""
        shape, width = (len(features), len(self.solution.intercept)), features.shape[1]
        rows = rows_per_tile(4 * width, ideal_bytes=64e6, most=128 if self.gamma else 32)
        scratch = 8 * rows * width + (0 if self.examples is None else 4 * _CHUNK * len(self.examples))
        return stack_tiles(
            lambda span: self._scores(features[span]), shape, rows, dtype=np.float64, label=label, tile_bytes=scratch
        )

    def _scores(self, features: np.ndarray) -> np.ndarray:
        rows = self.scaler(features)
        if self.examples is not None:
            products = np.zeros((len(rows), len(self.examples)))
            for columns in spans(rows.shape[1], _CHUNK):
                products += rows[:, columns] @ self.scaler.from_bytes(self.examples, columns).T
            rows = _gaussian(products, np.einsum("ij,ij->i", rows, rows, dtype=np.float64), self._squares, self.gamma)
        return rows @ self.solution.coef + self.solution.intercept

    @cached_property
    def _squares(self) -> np.ndarray:
        assert self.examples is not None
        chunks = (self.scaler.from_bytes(self.examples, part) for part in spans(self.examples.shape[1], 256))
        return np.sum([np.einsum("ij,ij->i", chunk, chunk) for chunk in chunks], axis=0, dtype=np.float64)


def fit_head(
    features: Source, task: Task, seed: int, *, shares: np.ndarray | None = None, gammas: Sequence[float] = GAMMAS
) -> Head:
    """The best head of `gammas`, by left-out loss. `features` computes its rows on the calling thread."""
    count, width = features.shape
    rows = rows_per_tile(4 * width, most=16)

    def read(source: Source, dtype: type) -> np.ndarray:
        return stack_tiles(source.__getitem__, source.shape, rows, dtype=dtype, label="Features")

    first = sample_rows(task, min(_SCALE_ROWS, rows_per_tile(width, ideal_bytes=np.inf)), seed)
    sample = read(Mapped(features.__getitem__, first, (width,)), np.float32)
    scaler = Scaler.fit(sample, shares)
    if count > GRAM_MOST:
        del sample
        return Head(scaler, 0.0, ridge_from_features(Mapped(scaler, features, (width,)), task, seed=seed))

    kept = np.empty((count, width), np.int8)
    kept[first] = read(Mapped(scaler.to_bytes, sample, (width,)), np.int8)
    del sample
    rest = np.setdiff1d(np.arange(count), first)
    kept[rest] = read(Mapped(lambda some: scaler.to_bytes(features[some]), rest, (width,)), np.int8)
    gamma, solution = _best_head(_gram(scaler, kept), task, gammas, seed)
    if gamma:
        return Head(scaler, gamma, solution, kept)
    parts = map_tiles(lambda columns: scaler.from_bytes(kept, columns).T @ solution.coef, spans(width, 256))
    return Head(scaler, 0.0, replace(solution, coef=np.concatenate(list(parts))))


def sample_rows(task: Task, count: int, seed: int) -> np.ndarray:
    """Up to `count` rows that carry weight, drawn at random and sorted."""
    rows = np.flatnonzero(task.row_weights)
    return rows if len(rows) <= count else np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))


def unit_gram(features: np.ndarray) -> np.ndarray:
    """The Gram matrix of a few rows of standardised features."""
    rows = Scaler.fit(features)(features)
    return rows @ rows.T


def probe(gram: np.ndarray, task: Task) -> np.ndarray:
    """Each row's left-out loss under one middling head: a cheap way to compare features, given their `unit_gram`."""
    if task.groups is not None and np.ptp(task.groups) == 0:
        task = replace(task, groups=None)
    alpha = (0.005 if task.classify else 0.02) * float(task.row_weights.mean())
    left_out = ridge_from_gram(_head_kernel(gram, 0.2), task, alpha).left_out
    task = task[left_out.rows]
    return task.losses(left_out.scores) * task.row_weights / task.row_weights.mean()


def _gaussian(products: np.ndarray, left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """exp(-gamma r²), from the dot products and the squared norms on each side."""
    exponent = products * products.dtype.type(2 * gamma)
    exponent -= gamma * left[:, None]
    exponent -= gamma * right
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def _head_kernel(gram: np.ndarray, gamma: float) -> np.ndarray:
    return _gaussian(gram, gram.diagonal(), gram.diagonal(), gamma) if gamma else gram


def _gram(scaler: Scaler, kept: np.ndarray) -> np.ndarray:
    """In square tiles; few rows are also cut by columns, so that every thread has work."""
    count, width = kept.shape
    sides, strips = spans(count, 2048), spans(width, 4 * _CHUNK if count <= 4096 else width)
    tiles = [(a, b, strip) for a in sides for b in sides if b.start <= a.start for strip in strips]

    def work(tile: tuple[slice, slice, slice]) -> np.ndarray:
        a, b, strip = tile
        block = np.zeros((a.stop - a.start, b.stop - b.start), np.float32)
        for start in range(strip.start, strip.stop, _CHUNK):
            left = scaler.from_bytes(kept[a], slice(start, start + _CHUNK))
            block += left @ (left if a == b else scaler.from_bytes(kept[b], slice(start, start + _CHUNK))).T
        return block

    gram = np.zeros((count, count), np.float32)
    for block, (a, b, _) in zip(map_tiles(work, tiles, label="Comparing examples", tile_bytes=7e7), tiles):
        gram[a, b] += block
        if a != b:
            gram[b, a] += block.T
    return gram


def _best_head(gram: np.ndarray, task: Task, gammas: Sequence[float], seed: int) -> tuple[float, Solution]:
    def solve(gamma: float, rows: np.ndarray | None = None) -> Solution:
        part, subtask = (gram, task) if rows is None else (gram[np.ix_(rows, rows)], task[rows])
        return ridge_from_gram(_head_kernel(part, gamma), subtask, seed=seed)

    if len(task) > _CHOICE_ROWS and len(gammas) > 1:
        rows = sample_rows(task, _CHOICE_ROWS, seed)
        gammas = [min(gammas, key=lambda gamma: solve(gamma, rows).loss)]
    return min(((gamma, solve(gamma)) for gamma in gammas), key=lambda pair: pair[1].loss)
