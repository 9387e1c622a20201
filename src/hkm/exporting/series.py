"""Series in a graph: from samples of any length, with gaps, to the network's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.auto.series.intake import LEAST_LENGTH, ROUNDING, SeriesIntake
from hkm.data.series import Series
from hkm.exporting.graph import Graph
from hkm.exporting.maps import Maps
from hkm.exporting.ports import Example, Port
from hkm.layers import Network
from hkm.layers.groups import as_group
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows

_CHECKED = 16  # series that the check runs both ways
_SPARE_CELLS = 64  # by which the map of a very short series may be longer than it


@dataclass(frozen=True)
class SeriesPort(Port):
    intake: SeriesIntake

    def for_each(self, graph: Graph, work: Callable[[Any], Sequence[Any]]) -> list[Any]:
        return graph.for_each(graph.input("series", np.float32, ("n", "length", len(self.intake.scale))), work)

    def given(self, X: Any) -> Iterator[Example]:
        series = Series(X)
        self.intake.checked(series)
        return map(_example, series.blocks(draw_rows(len(series), _CHECKED)))

    def generated(self, rng: np.random.Generator) -> Iterator[Example]:
        """Noise on a random walk; the second of each pair has a gap, and ends early."""
        intake = self.intake
        for length in (intake.length, 3 * intake.length // 2 + 1):
            noise, steps = rng.standard_normal((2, 2, length, len(intake.scale)))
            samples = (noise / 2 + steps.cumsum(axis=1) * 2 / np.sqrt(length)) * intake.scale
            samples[1, length // 3, 0] = samples[1, length - length // 8 :] = np.nan
            yield _example(samples + (0 if intake.offset is None else intake.offset))


def _example(samples: np.ndarray) -> Example:
    samples = samples.astype(np.float32)
    return Example(samples, {"series": samples})


def series_inputs(intake: SeriesIntake, samples: Any, network: Network | None = None) -> Maps:
    """As `SeriesIntake` gives them, as a batch of one, for `samples` (length, channels).

    They are resampled to the usual length if the `network` would give other columns at another.
    """
    values = samples.astype(np.float64)
    known = ~np.isnan(values)
    if intake.gain == "ignore":
        values = _levelled(intake, _filled(values, known, intake.cyclic))
    else:
        means = np.where(known, values, 0).sum(0) / np.maximum(known.sum(0), 1)
        values = (values - (means if intake.offset is None else intake.offset)) / intake.scale
        values = _filled(np.clip(values, -intake.clip, intake.clip), known, intake.cyclic)
    repeats = np.where(values.length(0) < LEAST_LENGTH, LEAST_LENGTH, 1)
    values = values.take(values.graph.arange(values.length(0) * repeats) // repeats, 0)
    values = (values if intake.mixing is None else values @ intake.mixing).astype(np.float32)
    if network is None or _takes_any_length(network, intake.shape):
        return Maps(values[None], intake.shape, (values.length(0),))
    last = values.length(0) - 1
    at = np.linspace(0, 1, intake.length) * last
    below = np.floor(at).astype(np.int64)
    values = _between(values[below], values[np.minimum(below + 1, last)], (at - below).astype(np.float32)[:, None])
    return Maps.fixed(values[None], intake.shape)


def ragged(cells: Any, samples: Any) -> tuple[Any, Any]:
    """A series' map (cells, outputs) filled up with NaN to a length that its whole batch shares, and its own length."""
    graph, count = cells.graph, cells.length(0)
    pads = graph.vector([0, 0, samples.length(0) + _SPARE_CELLS - count, 0])
    return graph.add("Pad", cells.astype(np.float32), pads, np.float32(np.nan)), count


def trimmed(maps: Any, counts: Any) -> Any:
    """A stack of `ragged` maps, cut to the longest."""
    return maps[:, : counts.max(0)]


def _takes_any_length(network: Network, shape: tuple[int, int]) -> bool:
    try:
        alike = network.output_shape((2 * shape[0] + 1, shape[1])) == network.output_shape(shape)
    except InputError:
        return False
    return alike and (network.group is None or as_group(network.group).name is not None)


def _levelled(intake: SeriesIntake, values: Any) -> Any:
    peaks = np.abs(values).max(0)
    values = values / np.where(peaks > 0, peaks, 1)
    values = values - values.mean(0) if intake.offset is None else values
    sizes = np.sqrt(np.square(values).mean(0))
    values = values / np.where(sizes > ROUNDING, sizes, np.inf)
    if intake.offset is not None:
        values = values * np.hypot(intake.offset / intake.scale, 1) - intake.offset / intake.scale
    return np.clip(values, -intake.clip, intake.clip)


def _filled(values: Any, known: Any, cyclic: bool) -> Any:
    """Gaps bridged by straight lines. Padding is cut off the ends, and out of a cycle any gap longer than a tenth."""
    graph, length = values.graph, values.length(0)
    times, (before, after) = graph.arange(length), _neighbours(known.T, cyclic)
    filled = np.where(known, values, 0).T
    first, last = (graph.add("GatherElements", filled, at % length, axis=1) for at in (before, after))
    values = _between(first, last, (times - before) / np.maximum(after - before, 1)).T

    heard = known.sum(1) > 0
    before, after = (each[0] for each in _neighbours(heard[None], cyclic))
    kept = 10 * (after - before - 1) <= length if cyclic else (before <= times) & (times <= after)
    return graph.add("Compress", values, kept | (heard.sum(0) == 0), axis=0)


def _neighbours(known: Any, cyclic: bool) -> tuple[Any, Any]:
    """For each cell of `known` (lines, length), the times of the nearest known ones: no later, and no earlier.

    Past a line's first or last, that is the same one; or in a cycle the other end's, a whole length away.
    """
    graph, length = known.graph, known.length(1)
    places = graph.add("NonZero", known.reshape(-1), dtype=np.int64, ndim=2)[0]
    times = np.concatenate([places % length, np.zeros(1, np.int64)])  # a line with none known reads the next entry
    counts = known.sum(1, keepdims=True)
    firsts, counts, so_far = np.cumsum(counts, 0) - counts, np.maximum(counts, 1), np.cumsum(known, 1)

    def time_of(rank: Any) -> Any:
        if cyclic:
            return times[firsts + rank % counts] + rank // counts * length
        return times[firsts + np.clip(rank, 0, counts - 1)]

    return time_of(so_far - 1), time_of(so_far - known)


def _between(low: Any, high: Any, share: Any) -> Any:
    return low + (high - low) * share
