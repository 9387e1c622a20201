"""The detector for series: short waves at every octave, pooled onto fine cells for events and coarse ones for the
whole shape; and for long series a spectrogram, for a tone that does not belong."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import log2
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.detection.fitting import ScaleDesign, fit_scales
from hkm.auto.detection.images import GIVEN_WIDTH
from hkm.auto.detection.memory import MemoryDesign
from hkm.auto.detection.model import DetectorModel, Fitted, Scale, checked_group
from hkm.auto.detection.simple_cells import TAPS, on_each_channel, wave_templates
from hkm.auto.gain import gain_choice
from hkm.auto.maps import Extent
from hkm.auto.previews import Preview, Trace
from hkm.auto.recipe import Settings
from hkm.auto.series.features import resampled
from hkm.auto.series.intake import Inputs, SeriesIntake, fit_intake
from hkm.auto.series.views import series_extents
from hkm.data.series import Series
from hkm.features.fitting import fit_network
from hkm.features.plan import Plan, plan
from hkm.layers import Concat, Conv, Dense, FilterBank, Group, Network, Pool, Ramps, Root
from hkm.layers.base import Layer
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows, generator


class _Effort(NamedTuple):
    """A memory's `entries`, the cells that are `candidates` for them, and the most `examples` that those come from."""

    entries: int
    candidates: int
    examples: int


_EFFORTS = {
    "low": _Effort(entries=512, candidates=10_000, examples=2000),
    "medium": _Effort(entries=2048, candidates=40_000, examples=10_000),
    "high": _Effort(entries=8192, candidates=200_000, examples=50_000),
}

_INTAKE_SERIES = 256  # from which levels and scales are measured, and a given network's templates drawn
_VERY_LONG = 2**30  # samples, a multiple of any cell
_KEPT_PLANS = 64  # for series of other lengths

# Fine cells are so many in a usual series, but of 2 to 16 samples, since a click drowns in a longer one; and in a very
# long series no more than a map needs.
_FINE_CELLS, _SHORTEST_CELL, _LONGEST_CELL, _MOST_CELLS = 48, 2, 16, 1024
_COARSE_CELLS = 4  # enough to tell the start of a series from its end
_WIDEST = 16  # fine cells between the taps of the slowest template
_MOST_MIXES = 8  # with more channels than this, each template looks at several together
_ROOT = Root(floor=1e-3)  # as in the classifier's features

_LEAST_SPECTRUM = 1024  # samples in a usual series, below which windows are too short to tell tones apart
_FRAMES, _LONGEST_FRAME = 8, 1024  # windows that fit in a usual series, and their most samples
_BANDS = 48
_STEADY_FRAMES = 8  # are averaged, since the spectrum of noise in one frame is itself noise

_AXES = 48  # further ones hold mostly noise
_RIDGE = 1.0  # of a feature's variance: a few dozen series cannot bear more whitening
_REACH = 3.0  # a cell is matched within about a fifth of the series, unless its like is found only farther away
_COARSE_NEIGHBOURS = 5  # coarse cells are few, so it pays to look between them


@stored
@dataclass(frozen=True)
class SeriesDetector(DetectorModel):
    """Each of `networks` gives the map of one scale. Any axes after the first are all features."""

    intake: SeriesIntake
    networks: tuple[Network, ...]
    group: str | Group | None
    scales: tuple[Scale, ...]
    choices: dict[str, str]

    most_items = 64

    @property
    def gain(self) -> str:
        return self.intake.gain

    @property
    def first_network(self) -> Network:
        return self.networks[0]

    def inputs(self, X: Any) -> Inputs:
        return self.intake.checked(Series(X))

    def maps(self, items: np.ndarray) -> list[np.ndarray]:
        return [self._map(network, items) for network in self.networks]

    def _map(self, network: Network, items: np.ndarray) -> np.ndarray:
        """The first half of the cells lies as from the start of a usual series, and the second as from its end."""
        if not (spare := int(spare_samples(network, self.intake.shape, items.shape[1]))):
            return self._cells(network, items)
        early, late = self._cells(network, items[:, :-spare]), self._cells(network, items[:, spare:])
        return np.hstack([early[:, : early.shape[1] // 2], late[:, early.shape[1] // 2 :]])

    def _cells(self, network: Network, items: np.ndarray) -> np.ndarray:
        compute, items = _plan(network, items.shape[1:], self.intake.length), np.ascontiguousarray(items)
        maps = compute(items if compute.input_shape == items.shape[1:] else resampled(items, self.intake.length))
        return maps.reshape(len(items), maps.shape[1] if maps.ndim > 2 else 1, -1)

    def extents(self, X: Any) -> list[Extent]:
        return series_extents(X)

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        inputs = Inputs(Series(X), self.intake)
        return [Trace(np.asarray(inputs[row : row + 1][0])) for row in rows]


def spare_samples(network: Network, usual: tuple[int, int], length: Any) -> Any:
    """By how much a `length` passes the usual one and a whole number of the network's cells.

    With those samples, the cells at the ends would hold more or fewer than any in the memory, and so look odd.
    """
    step = _cell_step(network, usual[1])
    return (length - usual[0]) % step * np.minimum(length // (3 * step), 1)  # a series of a cell or two has no halves


@lru_cache(_KEPT_PLANS)
def _cell_step(network: Network, channels: int) -> int:
    """The samples from one cell to the next; 1 if the cells are no more in a longer series."""
    try:
        fewer, more = (network.output_shape((count * _VERY_LONG, channels)) for count in (1, 2))
    except InputError:
        return 1
    return max(round(_VERY_LONG / (more[0] - fewer[0])), 1) if len(more) > 1 and more[0] > fewer[0] else 1


@lru_cache(_KEPT_PLANS)
def _plan(network: Network, shape: tuple[int, int], usual_length: int) -> Plan:
    """For series of `shape`; or of the usual length, if a given network would have other features for these."""
    usual = (usual_length, shape[1])
    try:
        fits = network.output_shape(shape)[-1] == network.output_shape(usual)[-1]
    except InputError:
        fits = False
    return plan(network, shape if fits else usual)


def detect_series(X: Any, groups: np.ndarray | None, settings: Settings) -> Fitted:
    """With no labels to decide by, "auto" keeps gain: a machine that grows loud is an anomaly."""
    series, effort, rng = Series(X), _EFFORTS[settings.effort], generator(settings.seed)
    rows, gain = (
        draw_rows(len(series), _INTAKE_SERIES, settings.seed),
        "keep" if settings.gain == "auto" else settings.gain,
    )
    intake = replace(fit_intake(series, rows)[0], gain=gain)
    if (group := checked_group(settings.symmetry, intake.shape)) is not None:
        intake = intake.under(as_group(group))
    inputs, length = Inputs(series, intake), intake.length

    memory = MemoryDesign(effort.entries, effort.candidates, axes=_AXES, ridge=_RIDGE, reach=_REACH)
    if settings.network is not None:
        sample = resampled(inputs[rows], length)
        networks, memories = [fit_network(settings.network, sample, GIVEN_WIDTH, rng)], [memory]
        choices = {"network": "as given"}
    else:
        fine = max(
            int(np.clip(_power_of_two(length / _FINE_CELLS), _SHORTEST_CELL, _LONGEST_CELL)),
            _power_of_two(length / _MOST_CELLS),
        )
        coarse = max(fine, _power_of_two(length / _COARSE_CELLS))
        networks = [_waves(intake.shape, fine, cell, rng) for cell in (fine, coarse)]
        memories = [memory, replace(memory, neighbours=_COARSE_NEIGHBOURS)]
        choices = {"cells": f"of {fine:,} and of {coarse:,} samples"}
        if length >= _LEAST_SPECTRUM:
            frame = max(2 * fine, min(_power_of_two(length / _FRAMES), _LONGEST_FRAME))
            networks.append(_spectrogram(intake.shape[1], frame, rng))
            memories.append(memory)
            choices["spectrogram"] = f"windows of {frame:,} samples"
    model = SeriesDetector(intake, tuple(networks), group, (), {**choices, **gain_choice(gain, gain)})
    return fit_scales(model, inputs, groups, list(map(ScaleDesign, memories)), settings, most=effort.examples)


def _waves(shape: tuple[int, int], fine: int, cell: int, rng: np.random.Generator) -> Network:
    """For each `cell` of samples, the pooled responses of both signs at each octave, and each channel's mean.

    An octave is computed at twice the rate of its taps, or at that of the `fine` cells if that is higher.
    """
    length, channels = shape
    branches: list[list[Layer]] = []
    for octave in range(int(log2(np.clip(length / TAPS, 1, _WIDEST * fine))) + 1):
        spacing = 2**octave
        step = min(max(spacing // 2, 1), fine)
        bank = on_each_channel(wave_templates(finest=spacing == 1), _mixes(channels, rng))
        conv = Conv((TAPS,), padding="reflect", dilation=spacing // step, templates=bank)
        smooth = [_means(spacing, step)] if spacing > 1 else []
        branches.append([*smooth, conv, Ramps(threshold=0), _means(2 * cell // step, cell // step), _ROOT])
    return Network([Concat(*branches, [_means(2 * cell, cell)])])


def _spectrogram(channels: int, frame: int, rng: np.random.Generator) -> Network:
    mixes = [Dense(templates=np.ascontiguousarray(_mixes(channels, rng).T))] if channels > _MOST_MIXES else []
    steady = Pool((_STEADY_FRAMES, 1), (_STEADY_FRAMES // 4, 1), padding="same", count_padding=False)
    return Network([*mixes, FilterBank(frame, bands=_BANDS), steady])


def _means(size: int, stride: int) -> Pool:
    return Pool((size,), stride, padding="same", count_padding=False)


def _mixes(channels: int, rng: np.random.Generator) -> np.ndarray:
    """(channels, mixes): each channel alone; or, of many, every one in some mix, with a random sign."""
    if channels <= _MOST_MIXES:
        return np.eye(channels, dtype=np.float32)
    member = rng.permutation(channels)[:, None] % _MOST_MIXES == np.arange(_MOST_MIXES)
    return (member * rng.choice([-1, 1], (channels, 1)) / np.sqrt(member.sum(axis=0))).astype(np.float32)


def _power_of_two(number: float) -> int:
    """The nearest, and at least 1."""
    return 2 ** max(round(log2(number)), 0)
