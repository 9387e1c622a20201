"""Detectors in a graph: maps of features, their distances from a memory, and the peak of those."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy import ndimage

from hkm.auto.detection.images import ImageDetector
from hkm.auto.detection.memory import TINY, Memory
from hkm.auto.detection.model import Scale
from hkm.auto.detection.series import SeriesDetector, spare_samples
from hkm.auto.detection.tables import TableDetector, labelled
from hkm.exporting.images import ImagePort, image_inputs
from hkm.exporting.layers import follow
from hkm.exporting.maps import Maps
from hkm.exporting.models import Reading, reading
from hkm.exporting.network import features, orbit
from hkm.exporting.operations import squares
from hkm.exporting.series import SeriesPort, ragged, series_inputs, trimmed
from hkm.exporting.tables import TablePort
from hkm.layers import Conv, Group, Network
from hkm.layers.groups import as_group

_TRUNCATE = 4  # deviations at which SciPy cuts a Gaussian


@reading.register
def _(model: ImageDetector) -> Reading:
    def each(pixels: Any) -> Sequence[Any]:
        maps = [features(model.network, each) for each in _moved(model.group, image_inputs(model.intake, pixels))]
        maps = [each if each.lengths else Maps.fixed(each.values[:, None, None], (1, 1, *each.shape)) for each in maps]
        return _score_and_map([[_oddness(model.scales[0], each) for each in maps]])

    return Reading(ImagePort(model.intake), each, lambda scores, maps: (scores, maps))


@reading.register
def _(model: SeriesDetector) -> Reading:
    def each(samples: Any) -> Sequence[Any]:
        item, oddness = series_inputs(model.intake, samples), []
        for network, scale in zip(model.networks, model.scales):
            oddness.append([_oddness(scale, _from_both_ends(network, each)) for each in _moved(model.group, item)])
        score, found = _score_and_map(oddness)
        return score, *ragged(found, samples)

    return Reading(SeriesPort(model.intake), each, lambda scores, maps, counts: (scores, trimmed(maps, counts)))


@reading.register
def _(model: TableDetector) -> Reading:
    def each(row: Any) -> Sequence[Any]:
        blocks = (np.flatnonzero(model.encoding.sources == place) for place in labelled(model.encoding))
        unknown = [(row[:, block].max(1) == 0) * surprise for block, surprise in zip(blocks, model.surprises)]
        cell = np.column_stack([row, *unknown]).astype(np.float32)
        width = len(model.encoding.sources) + len(unknown)
        return [_oddness(model.scales[0], Maps.fixed(cell, (width,)))[0]]

    return Reading(TablePort(model.encoding), each, lambda scores: (scores, None))


def _moved(group: str | Group | None, item: Maps) -> list[Maps]:
    """Each transform of an item, its own first."""
    if group is None:
        return [item]
    moved, order = orbit(as_group(group), item), as_group(group).order(item.shape)
    return [item.holding(moved[element : element + 1]) for element in range(order)]


def _from_both_ends(network: Network, item: Maps) -> Maps:
    """A series detector's map."""
    (length,), usual = item.lengths, (item.shape[0], item.shape[1])
    spare = spare_samples(network, usual, length)
    early, late = (
        _along_time(features(network, Maps(item.values[:, span], usual, (length - spare,))))
        for span in (slice(0, length - spare), slice(spare, length))
    )
    half = early.lengths[0] // 2
    return early.holding(np.concatenate([early.values[:, :half], late.values[:, half:]], axis=1))


def _along_time(maps: Maps) -> Maps:
    """With one axis of cells, and all the others as features."""
    cells, usual = (maps.lengths[0], maps.shape[0]) if maps.lengths else (1, 1)
    return Maps(maps.values.reshape(1, cells, -1), (usual, int(np.prod(maps.shape)) // usual), (cells,))


def _oddness(scale: Scale, maps: Maps) -> Any:
    """`Scale.oddness`, as (*cells, 1)."""
    graph, places = maps.values.graph, list[Any]()
    cell = graph.arange(reduce(np.multiply, maps.lengths, 1))
    for length in reversed(maps.lengths):
        places.insert(0, (cell % length + 0.5) / length)
        cell = cell // length
    located = np.column_stack(places).astype(np.float32) if places else np.zeros((1, 0), np.float32)
    points = scale.memory.coordinates(maps.values.reshape(-1, maps.shape[-1]), located)
    found = maps.holding(_distances(scale.memory, points).astype(np.float32).reshape(1, *maps.lengths, 1), 1)
    if scale.blur:
        radius = int(_TRUNCATE * scale.blur + 0.5)
        taps = ndimage.gaussian_filter1d(np.eye(2 * radius + 1)[radius], scale.blur, mode="constant")
        sizes = 1 + 2 * radius * np.eye(len(maps.lengths), dtype=int)
        found = follow([Conv(tuple(size.tolist()), templates=taps[None]) for size in sizes], found)
    return (found.values[0] - scale.centre) / scale.spread


def _distances(memory: Memory, points: Any) -> Any:
    """`Memory.distances`."""
    graph, entries = points.graph, memory.entries if memory.neighbours == 1 else memory.entries.astype(np.float64)
    nearness = points @ (2 * entries.T) - np.sum(entries**2, axis=1)
    if memory.neighbours == 1:
        return np.sqrt(squares(points - graph.constant(entries).take(nearness.argmax(1), 0)))
    apart = np.maximum(squares(points.astype(np.float64)) - nearness, 0)
    count = min(memory.neighbours, len(entries))
    least = graph.add("TopK", apart, [count], largest=0, unused=1)
    excess = np.maximum(apart - least[:, min(1, count - 1), None], 0)
    weights = np.exp(-memory.sharpness * excess / (least.mean(1, keepdims=True) + TINY))
    weights = weights / weights.sum(1, keepdims=True)
    scatter = (weights * apart).sum(1, keepdims=True)
    return np.sqrt((1 - memory.scatter) * squares(points - weights @ entries) + memory.scatter * scatter)


def _score_and_map(oddness: Sequence[Sequence[Any]]) -> tuple[Any, Any]:
    """Given each scale's oddness under each transform. A coarse cell's value goes to the oddest fine cell within it."""
    score = reduce(np.maximum, (sum(map(_peak, each)) / len(each) for each in oddness))
    joined = fine = oddness[0][0]
    for coarse, *_ in oddness[1:]:
        within = (fine.graph.arange(fine.length(0)) * coarse.length(0) // fine.length(0))[:, None]
        tops = fine.graph.add("ScatterElements", np.minimum(coarse, -np.inf), within, fine, reduction="max")
        joined = np.maximum(joined, fine + (coarse - tops)[within[:, 0]])
    return score, joined + (score - _peak(joined))


def _peak(values: Any) -> Any:
    return values.reshape(-1).max(0)
