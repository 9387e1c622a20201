"""A model with local readings in a graph: their windows' responses, pooled and joined with the global scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.auto.local.feature_maps import FeatureMaps
from hkm.auto.local.model import FINER, LocalModel
from hkm.auto.local.reading import LocalReading
from hkm.exporting.images import image_inputs, resized
from hkm.exporting.layers import follow, pooled_by
from hkm.exporting.maps import Maps
from hkm.exporting.models import Reading, reading
from hkm.exporting.network import averaged_in_place
from hkm.exporting.series import ragged, series_inputs, trimmed
from hkm.layers import Mex, Network, Pool


@reading.register
def _(model: LocalModel) -> Reading:
    whole, size = reading(model.whole), model.readings[0].maps.size
    intake: Any = model.whole.intake  # type: ignore[attr-defined]

    def each(raw: Any) -> Sequence[Any]:
        item = series_inputs(intake, raw) if size is None else image_inputs(intake, raw, size)
        scores, maps = zip(*(_scores_and_map(own, item) for own in model.readings))
        found: Any = sum(np.float32(share) * own for share, own in zip(model.shares, maps))
        if size is not None:
            found = resized(found, [FINER * count for count in model.readings[0].maps.grid(size)])
        if (background := model.background_class) is not None:
            others = np.arange(len(model.offsets)) != background
            found = np.where(others, found, -found[..., np.flatnonzero(others)].max(-1, keepdims=True))
        return *whole.each(raw), np.concatenate(scores), *(ragged(found[0], raw) if size is None else [found[0]])

    def finish(rows: Any, local: Any, maps: Any, counts: Any = None) -> tuple[Any, Any]:
        return model.joined(whole.finish(rows)[0], local), maps if counts is None else trimmed(maps, counts)

    return Reading(whole.port, each, finish)


def _scores_and_map(local: LocalReading, item: Maps) -> tuple[Any, Any]:
    """(1, outputs) and (1, *grid, outputs)."""
    windows = _windows(local.maps, item)
    (peaked, level), biases = np.moveaxis(local.templates, 1, 0).astype(np.float32), local.biases.astype(np.float32)
    responses = windows @ peaked.reshape(len(peaked), -1) + biases[0].ravel()
    pooled = pooled_by(Mex(1.0), responses.reshape(-1, *biases.shape[1:]), 0).mean(0, keepdims=True)
    means = windows.reshape(-1, len(level)).mean(0, keepdims=True) @ level.mean(axis=1) + biases[1].mean(axis=0)
    return pooled + means, windows @ peaked.mean(axis=1) + np.float32(biases[0].mean(axis=0) - local.level)


def _windows(maps: FeatureMaps, item: Maps) -> Any:
    """What `maps` gives, in one tile."""
    item = item if maps.size else _continued(maps, item)
    cells = averaged_in_place(Network(maps.network.layers, group=maps.group), item)
    if maps.size is None and maps.reach:
        usual = (cells.shape[0] - 2 * maps.reach, maps.width)
        cells = Maps(cells.values[:, maps.reach : -maps.reach], usual, (cells.lengths[0] - 2 * maps.reach,))
    if maps.blind_ends:
        place = cells.values.graph.arange(cells.lengths[0])[:, None]
        cells = cells.holding(cells.values * (np.minimum(place, cells.lengths[0] - 1 - place) > 0).astype(np.float32))
    means = follow([Pool(maps.window, 1)], cells).values
    return means / np.sqrt(means + maps.floor)


def _continued(maps: FeatureMaps, item: Maps) -> Maps:
    """A series with its point reflections at both ends, to a whole number of cells and the network's reach beyond."""
    samples, (length,) = item.values[0], item.lengths
    cells = np.maximum(-(-length // maps.cell), maps.window)
    total = (cells + (cells * maps.cell - length) % 2 + 2 * maps.reach) * maps.cell
    times, period = samples.graph.arange(total) - (total - length) // 2, 2 * length - 2
    turns, at = (times // period).astype(np.float32)[:, None], times % period
    near = samples[np.minimum(at, period - at)]
    values = np.where((at < length)[:, None], near, 2 * samples[-1] - near) + turns * 2 * (samples[-1] - samples[0])
    usual = (maps.grid(item.shape[:1])[0] + maps.window - 1 + 2 * maps.reach) * maps.cell
    return Maps(values[None], (usual, item.shape[1]), (total,))
