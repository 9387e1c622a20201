"""The memories of a detector, and left-out scores from memories that were made without each fold of the examples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hkm.auto.detection.memory import MemoryDesign, fit_memory
from hkm.auto.detection.model import DetectorModel, Fitted, Scale, peaks, places
from hkm.auto.recipe import Settings
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.tiles import map_tiles

LEAST_EXAMPLES = 3  # one to leave out, and two to show what varies

# A memory made without a fold knows less, and so sets the threshold a little high. More folds cost more.
_FOLDS, _FOLDS_WHERE_EXPENSIVE = 10, 5
_EXPENSIVE = 1e8  # distances between candidates and entries
_CANDIDATE_BYTES = 32  # for each feature: a pool of twice the size, a fold's copy, and their coordinates
_KEPT_SHARE = 0.25  # of the memory budget, within which maps are kept and not computed a second time
_NORMAL_SPREAD = 1.28  # deviations from the median to the ninth decile
_LEAST_SPREAD = 1e-3  # of peaks, where cells have a variance of about 1
_LEAST_RELATIVE_SPREAD = 0.02  # of their median, so that a few that happen to agree do not make a scale oversensitive

Run = list[np.ndarray]  # each scale's features (n, transforms, *cells, features), for examples of one shape


class ScaleDesign(NamedTuple):
    memory: MemoryDesign
    blur: float = 0.0


def check_examples(count: int) -> None:
    if count < LEAST_EXAMPLES:
        raise InputError(
            f"A detector needs at least {LEAST_EXAMPLES} good examples, and twenty or more to set a threshold well; "
            f"got {count} sample{'s' * (count != 1)}."
        )


def fit_scales(
    model: DetectorModel,
    inputs: Any,
    groups: np.ndarray | None,
    designs: Sequence[ScaleDesign],
    settings: Settings,
    *,
    most: int,
    join_copies: bool = True,
) -> Fitted:
    """Give `model` a scale for each of its maps, from at most `most` of the `inputs`.

    With `join_copies`, examples with equal features are left out together.
    """
    rng, rows = generator(settings.seed), draw_rows(len(inputs), most, settings.seed)
    if not settings.keep_examples:
        designs = [design._replace(memory=design.memory.without_examples()) for design in designs]
    tiles = model.tiles(inputs, len(rows))
    pools, digests, kept = _read(model, inputs, rows, tiles, designs, rng)
    given = np.arange(len(rows)) if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    if not given.any():
        raise InputError("Nearly all examples lie in one group, so none can be left out. Give more groups, or none.")
    units = _with_copies_joined(given, digests) if join_copies else given
    expensive = any(
        min(len(pool.owners), design.memory.size) * len(pool.owners) > _EXPENSIVE
        for pool, design in zip(pools, designs)
    )
    folds = _folds(units, _FOLDS_WHERE_EXPENSIVE if expensive else _FOLDS, rng)

    fitted = []  # the scales without each fold, and last those of all examples
    with stage("Remembering", folds.max() + 2) as advance, blas_threads(1):
        for fold in range(folds.max() + 2):
            fitted.append([pool.scale(folds != fold, design, rng) for pool, design in zip(pools, designs)])
            advance(1)

    def left_out(number: int) -> np.ndarray:
        runs = kept[number] if number < len(kept) else model.orbit_maps(inputs[rows[tiles[number]]])
        return np.concatenate(list(_left_out_peaks(runs, folds[tiles[number]], fitted)))

    found = np.concatenate(list(map_tiles(left_out, range(len(tiles)), label="Leaving out")))
    centres, deciles = np.quantile(found, (0.5, 0.9), axis=0)
    spreads = np.maximum(
        (deciles - centres) / _NORMAL_SPREAD, np.maximum(_LEAST_RELATIVE_SPREAD * centres, _LEAST_SPREAD)
    )
    scales = tuple(
        replace(scale, centre=float(at), spread=float(by)) for scale, at, by in zip(fitted[-1], centres, spreads)
    )

    choices = {**model.choices, "memory": _memory_text(scales, settings.keep_examples)}
    if len(rows) < len(inputs):
        choices["sample"] = f"{len(rows):,} of the examples, drawn at random"
    if copies := given.max() - units.max():
        choices["copies"] = f"{copies:,} found, each left out together with its original"
    whole = replace(model, scales=scales, choices=choices)  # type: ignore[type-var]
    return Fitted(whole, rows, ((found - centres) / spreads).max(axis=1))


class _Pool:
    """A uniform sample of the cells that pass: their `features`, `places`, and the examples that are their `owners`."""

    def __init__(self, most: int) -> None:
        self.most, self.count = most, 0
        self.parts: list[tuple[np.ndarray, ...]] = []

    def add(self, maps: np.ndarray, first: int, rng: np.random.Generator) -> None:
        """The cells of the examples from `first` on."""
        features = maps.reshape(-1, maps.shape[-1])
        owners = first + np.arange(len(maps)).repeat(prod(maps.shape[1:-1]))
        self.most = min(self.most, max(1, current().memory // (_CANDIDATE_BYTES * features.shape[1])))
        self.parts.append((rng.random(len(features)), features, places(maps), owners))
        self.count += len(features)
        if self.count > 2 * self.most:
            self.settle()

    def settle(self) -> None:
        """Keep the cells with the lowest random keys."""
        keys = np.concatenate([part[0] for part in self.parts])
        limit = np.partition(keys, self.most - 1)[self.most - 1] if len(keys) > self.most else np.inf
        chosen = ([column[part[0] <= limit] for column in part] for part in self.parts)
        self.parts = [tuple(map(np.concatenate, zip(*chosen)))]
        _, self.features, self.places, self.owners = self.parts[0]
        self.count = len(self.owners)

    def scale(self, allowed: np.ndarray, design: ScaleDesign, rng: np.random.Generator) -> Scale:
        """From the cells of the `allowed` examples."""
        cells = allowed[self.owners]
        if not cells.any():
            raise InputError("One example or group holds nearly all the data. Cut long series into windows.")
        return Scale(fit_memory(self.features[cells], self.places[cells], design.memory, rng), design.blur)


def _read(
    model: DetectorModel,
    inputs: Any,
    rows: np.ndarray,
    tiles: list[slice],
    designs: Sequence[ScaleDesign],
    rng: np.random.Generator,
) -> tuple[list[_Pool], list[bytes], list[list[Run]]]:
    """A pool for each scale, a digest of each example, and the maps of the first tiles while there is room."""
    pools, streams = [_Pool(design.memory.candidates) for design in designs], rng.spawn(len(designs))
    digests: list[bytes] = []
    kept, room = [], _KEPT_SHARE * current().memory

    def read(span: slice) -> tuple[list[Run], list[bytes]]:
        items = inputs[rows[span]]
        return list(model.orbit_maps(items)), [blake2b(item.tobytes(), digest_size=16).digest() for item in items]

    for span, (runs, own) in zip(tiles, map_tiles(read, tiles, label="Features")):
        digests += own
        first = span.start
        for run in runs:
            for pool, maps, stream in zip(pools, run, streams):
                pool.add(maps, first, stream)
                room -= maps.nbytes
            first += len(run[0])
        if room >= 0:
            kept.append(runs)
    for pool in pools:
        pool.settle()
    return pools, digests, kept


def _with_copies_joined(units: np.ndarray, digests: list[bytes]) -> np.ndarray:
    """Units that share an example become one, unless that leaves nothing to compare with."""
    originals: dict[bytes, int] = {}
    links = [originals.setdefault(digest, unit) for digest, unit in zip(digests, units)]
    graph = sparse.coo_array((np.ones(len(units)), (units, links)), shape=(units.max() + 1,) * 2)
    count, joined = connected_components(graph, directed=False)
    return joined[units] if count > 1 else units


def _folds(units: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Each example's fold. The units are dealt out in turn, the largest first and equal ones at random."""
    sizes = np.bincount(units)
    order = np.lexsort((rng.random(len(sizes)), -sizes))
    return (order.argsort() % most)[units]


def _left_out_peaks(runs: Any, folds: np.ndarray, fitted: list[list[Scale]]) -> Iterator[np.ndarray]:
    """For each run, the peaks (n, scales) under the scales that were fitted without each example's fold."""
    for run in runs:
        own, folds = np.split(folds, [len(run[0])])
        found = np.empty((len(own), len(run)))
        for fold in np.unique(own):
            for column, (scale, maps) in enumerate(zip(fitted[fold], run)):
                found[own == fold, column] = peaks(scale.oddness(maps[own == fold]))
        yield found


def _memory_text(scales: Sequence[Scale], keeps_examples: bool) -> str:
    if not keeps_examples:
        return "a Gaussian, which holds no example"
    sizes = (scale.memory.entries.shape for scale in scales)
    return "; ".join(f"{count:,} entries of {width:,} number{'s' * (width != 1)}" for count, width in sizes)
