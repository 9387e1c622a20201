"""Inputs that are copies of others, also when turned, mirrored, resized, compressed or brightened."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import fft
from sklearn.neighbors import NearestNeighbors

from hkm.auto.copies import with_copies_grouped
from hkm.auto.image_input import resize
from hkm.auto.network_model import NetworkModel
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import map_tiles, spans

_SIDE, _LENGTH, _CHANNELS = 16, 256, 4
_CANDIDATES = 16
_SAME, _NEAR = 0.01, 0.25  # distances between sketches of norm 1
_NEARER = 0.25  # of the distance to the farther candidates, which are merely alike
_SCREENED = 48
_COMMON = 0.05  # the share of copies that is worth a second fit


@dataclass(frozen=True)
class Duplicate:
    """Input `row` is a copy of the training input `original`. `how` is "same", "turned", "mirrored" or "reversed"."""

    row: int
    original: int
    how: str
    distance: float


def duplicates(model: Any, X: Any, X_other: Any = None) -> tuple[list[Duplicate], list[Duplicate]]:
    """The inputs of `X` that copy an earlier one, and those of `X_other` that copy one of `X`."""
    if not isinstance(model, NetworkModel):
        first: dict[bytes, int] = {}
        own = [first.setdefault(key, row) for row, key in enumerate(_keys(model, X))]
        others = [] if X_other is None else [first.get(key) for key in _keys(model, X_other)]
        return (
            [Duplicate(row, found, "same", 0.0) for row, found in enumerate(own) if found < row],
            [Duplicate(row, found, "same", 0.0) for row, found in enumerate(others) if found is not None],
        )
    known = _sketches(model.inputs(X))
    return _matches(known, known), [] if X_other is None else _matches(_sketches(model.inputs(X_other)), known)


def regrouped(model: NetworkModel, X: Any, task: Task) -> Task | None:
    """The task with its copies grouped, if the fit of `model` left many of them out alone.

    All inputs are read again only if that shows in a few examples and their nearest neighbours.
    """
    head, inputs = model.head, model.inputs(X)
    assert head.examples is not None and head.rows is not None
    task = replace(task, groups=head.groups)
    units = task.units

    def apart(rows: np.ndarray) -> list[tuple[int, int]]:
        sketches = _sketches(Mapped(inputs.__getitem__, rows, ()))
        pairs = [(rows[each.row], rows[each.original]) for each in _matches(sketches, sketches)]
        return [(one, other) for one, other in pairs if units[one] != units[other]]

    places = np.random.default_rng(0).permutation(len(head.rows))[:_SCREENED]
    with blas_threads():
        distances = head.squared_distances(head.scaler.from_bytes(head.examples[places], slice(None)))
    distances[units[head.rows[places], None] == units[head.rows]] = np.inf
    if len(apart(head.rows[np.union1d(places, distances.argmin(axis=1))])) < 2:
        return None
    grouped = with_copies_grouped(task, apart(np.arange(len(task))))
    return grouped if units.max() - grouped.units.max() >= _COMMON * len(task) else None


def _keys(model: Any, X: Any) -> list[bytes]:
    """Rows are copies if they agree in every column that the model uses."""
    return [row.tobytes() for row in model.encoding.encode(X) + np.float32(0)] if model.encoding.columns else []


def _sketches(inputs: Any) -> np.ndarray:
    """Small versions (n, height, width, channels) of norm 1. A trace of the mean tells flat ones apart."""

    def sketch(item: np.ndarray) -> np.ndarray:
        item = item[..., :: -(-item.shape[-1] // _CHANNELS)]
        size = (_SIDE, _SIDE) if item.ndim == 3 else (_LENGTH, 1)
        small = resize(np.ascontiguousarray(item.reshape(1, len(item), -1, item.shape[-1]), np.float32), size)[0]
        small = small - 0.99 * small.mean(axis=(0, 1))
        return small / (np.linalg.norm(small) or 1)

    def work(span: slice) -> np.ndarray:
        return np.stack([sketch(np.asarray(item)) for item in inputs[span]])

    return np.concatenate(list(map_tiles(work, spans(len(inputs), 16), label="Looking for copies")))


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

    def work(span: slice) -> list[Duplicate]:
        hows, moved = zip(*_moves(sketches[span]))
        others = known[candidates[span]]
        apart = np.stack([np.sqrt(np.square(others - each[:, None]).sum(axis=(2, 3, 4))) for each in moved], axis=2)
        found = []
        for row, originals, each in zip(range(span.start, span.stop), candidates[span], apart):
            least = each.min(axis=1)
            copies = least < np.clip(_NEARER * np.quantile(least, 0.75), _SAME, _NEAR)
            if (copies := copies & (originals < row if sketches is known else True)).any():
                first = copies.argmax()
                how = hows[np.argmax(each[first] <= least[first] + 1e-4)]
                found.append(Duplicate(row, int(originals[first]), how, float(least[first])))
        return found

    return [each for found in map_tiles(work, spans(len(sketches), 64)) for each in found]
