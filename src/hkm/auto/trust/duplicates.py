"""Inputs that are copies of others, also when turned, mirrored, resized, compressed or brightened."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import fft
from sklearn.neighbors import NearestNeighbors

from hkm.auto.copies import with_copies_grouped
from hkm.auto.image.intake import ImageIntake, resize
from hkm.auto.network_model import NetworkModel
from hkm.data.images import Images
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.tiles import map_tiles, spans

_SIDE, _LENGTH, _CHANNELS = 16, 256, 4
_CANDIDATES = 16
_SAME, _NEAR = 0.01, 0.25  # distances between sketches of norm 1
_NEAR_SERIES = 0.05  # smooth series lie closer together than pictures, and are seldom recompressed
_NEARER = 0.25  # of the distance to the farther candidates, which are merely alike
_SCREENED = 40
_COMMON = 0.05  # the share of copies that is worth a second fit


@dataclass(frozen=True)
class Duplicate:
    """Input `row` is a copy of the training input `original`. `how` is "same", "turned", "mirrored" or "reversed"."""

    row: int
    original: int
    how: str


def duplicates(model: Any, X: Any, X_other: Any = None) -> tuple[list[Duplicate], list[Duplicate]]:
    """The inputs of `X` that copy an earlier one, and those of `X_other` that copy one of `X`."""
    if not isinstance(model, NetworkModel):
        first: dict[bytes, int] = {}
        own = [first.setdefault(key, row) for row, key in enumerate(_keys(model, X))]
        others = [] if X_other is None else [first.get(key) for key in _keys(model, X_other)]
        return (
            [Duplicate(row, found, "same") for row, found in enumerate(own) if found < row],
            [Duplicate(row, found, "same") for row, found in enumerate(others) if found is not None],
        )
    known = _sketches(model, X)
    return _matches(known, known), [] if X_other is None else _matches(_sketches(model, X_other), known)


def regrouped(model: NetworkModel, X: Any, task: Task) -> Task | None:
    """The task with its copies grouped, if the fit of `model` left many of them out alone.

    All inputs are read again only if, of a few examples, some have a copy as their nearest neighbour.
    """
    head = model.head
    assert head.examples is not None and head.rows is not None
    task = replace(task, groups=head.groups)
    units, places = task.units, np.random.default_rng(0).permutation(len(head.rows))[:_SCREENED]
    with blas_threads():
        distances = head.squared_distances(head.scaler.from_bytes(head.examples[places], slice(None)))
    distances[units[head.rows[places], None] == units[head.rows]] = np.inf
    neighbours = distances.argsort(axis=1)[:, [0, min(_CANDIDATES, len(head.rows) // 3)]]
    rows, at = np.unique(head.rows[np.column_stack([places, neighbours])], return_inverse=True)
    trios = _sketches(model, X, rows)[at.reshape(-1, 3)]
    nearest, farther = _apart(trios[:, 0], trios[:, 1:]).min(axis=2).T
    if np.count_nonzero(_close(nearest, farther, trios[:, 0])) < 2:
        return None
    grouped = with_copies_grouped(task, [(each.row, each.original) for each in duplicates(model, X)[0]])
    return grouped if units.max() - grouped.units.max() >= _COMMON * len(task) else None


def _keys(model: Any, X: Any) -> list[bytes]:
    """Rows are copies if they agree in every column that the model uses."""
    return [row.tobytes() for row in model.encoding.encode(X) + np.float32(0)] if model.encoding.columns else []


def _sketches(model: Any, X: Any, rows: np.ndarray | None = None) -> np.ndarray:
    """Small versions (n, height, width, channels) of norm 1. A trace of the mean tells flat ones apart."""
    if isinstance(model.intake, ImageIntake):
        inputs, size = replace(model.intake, size=(2 * _SIDE,) * 2)(Images(X), training=True), (_SIDE, _SIDE)
    else:
        inputs, size = model.inputs(X), (int(np.clip(model.intake.shape[0], 2, _LENGTH)), 1)
    chosen = np.arange(len(inputs)) if rows is None else rows

    def shrunk(batch: np.ndarray) -> np.ndarray:
        batch = batch[..., :: -(-batch.shape[-1] // _CHANNELS)]
        batch = batch if batch.ndim == 4 else _shortened(batch, 2 * _LENGTH)[:, :, None]
        return resize(np.ascontiguousarray(batch, np.float32), size)

    def work(span: slice) -> np.ndarray:
        items: Any = inputs[chosen[span]]
        small = shrunk(items) if isinstance(items, np.ndarray) else np.vstack([shrunk(item[None]) for item in items])
        small = small - 0.99 * small.mean(axis=(1, 2), keepdims=True)
        return small / (np.sqrt(np.square(small).sum(axis=(1, 2, 3), keepdims=True)) + 1e-30)

    return np.concatenate(list(map_tiles(work, spans(len(chosen), 16), label="Looking for copies")))


def _shortened(series: np.ndarray, most: int) -> np.ndarray:
    """Means over equal stretches, since `resize` holds a weight for every pair of an old and a new sample."""
    if (length := series.shape[1]) <= most:
        return series
    whole, part = np.divmod(np.arange(1, most + 1) * length, most)
    sums = np.cumsum(series, axis=1, dtype=np.float64)[:, whole - 1]
    sums += series[:, np.minimum(whole, length - 1)] * (part / most)[:, None]
    return np.diff(sums, axis=1, prepend=0) * (most / length)


def _signatures(sketches: np.ndarray) -> np.ndarray:
    """The sizes of the slowest cosine waves, which no turn or mirror changes."""
    if sketches.shape[2] == 1:
        return np.abs(fft.dct(sketches, axis=1, norm="ortho")[:, :64]).reshape(len(sketches), -1)
    waves = np.abs(fft.dctn(sketches, axes=(1, 2), norm="ortho")[:, :8, :8])
    return (waves + waves.swapaxes(1, 2))[:, *np.triu_indices(8)].reshape(len(sketches), -1)


def _moves(sketches: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if sketches.shape[2] == 1:
        return [("same", sketches), ("reversed", sketches[:, ::-1])]
    turned = [np.rot90(sketches, turn, (1, 2)) for turn in range(4)]
    return [*zip(("same", "turned", "turned", "turned"), turned), *(("mirrored", each[:, ::-1]) for each in turned)]


def _matches(sketches: np.ndarray, known: np.ndarray) -> list[Duplicate]:
    index = NearestNeighbors(n_neighbors=min(_CANDIDATES, len(known)), algorithm="brute").fit(_signatures(known))
    with blas_threads():
        candidates = np.sort(index.kneighbors(_signatures(sketches), return_distance=False), axis=1)

    hows = [how for how, _ in _moves(known[:1])]

    def work(span: slice) -> list[Duplicate]:
        rows, originals = np.arange(span.start, span.stop), candidates[span]
        apart = _apart(sketches[span], known[originals])
        least = apart.min(axis=2)
        copies = _close(least, np.quantile(least, 0.75, axis=1, keepdims=True), known)
        copies &= originals < rows[:, None] if sketches is known else True
        moves, firsts = np.argmax(apart <= least[..., None] + 1e-4, axis=2), copies.argmax(axis=1)
        found = ((at, firsts[at]) for at in np.flatnonzero(copies.any(axis=1)))
        return [Duplicate(int(rows[at[0]]), int(originals[at]), hows[moves[at]]) for at in found]

    return [each for found in map_tiles(work, spans(len(sketches), 128)) for each in found]


def _apart(sketches: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distances (n, others, moves) from each sketch, moved in every way, to its own `others`."""
    moved = np.stack([each.reshape(len(each), -1) for _, each in _moves(sketches)], axis=2).astype(np.float64)
    others = others.reshape(*others.shape[:2], -1).astype(np.float64)
    squares = np.square(others).sum(axis=2)[..., None] + np.square(moved).sum(axis=1)[:, None] - 2 * others @ moved
    return np.sqrt(np.maximum(squares, 0))


def _close(distances: np.ndarray, farther: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    return distances < np.clip(_NEARER * farther, _SAME, _NEAR_SERIES if sketches.shape[2] == 1 else _NEAR)
