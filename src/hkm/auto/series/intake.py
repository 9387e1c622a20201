"""Series as people have them, and what is done to them before the network: gaps filled, levels and scales removed."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from hkm.auto.series.ranges import SeriesRange
from hkm.data.series import Series
from hkm.layers import Group
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import generator

MOST_CHANNELS = 64  # more are reduced to this many principal components
LEAST_LENGTH = 3

_LARGEST = 1e9  # deviations; samples are clipped there, so that no sum overflows float32
_MIXING_ROWS = 2000  # samples from which the principal components are found
ROUNDING = 1e-13  # of a level: a deviation below it is only the rounding of float64
_CHECKED_SERIES = 64  # of a batch, evenly spaced, are compared with the training range

Batch = np.ndarray | list[np.ndarray]


@stored
@dataclass(frozen=True)
class SeriesIntake:
    """Each channel becomes (x - offset) / scale; with no `offset`, each series loses its own mean.

    `length` is the usual one, `cyclic` says that a series' end joins its start, and `mixing` (channels, components)
    reduces very many channels. `range` is that of the training series, if it was stored. Where `gain` is
    "ignore", each channel of each series is first scaled to the usual root mean square.
    """

    length: int
    offset: np.ndarray | None
    scale: np.ndarray
    mixing: np.ndarray | None = None
    cyclic: bool = False
    range: SeriesRange | None = None
    clip: float = _LARGEST
    gain: str = "keep"

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, len(self.scale) if self.mixing is None else self.mixing.shape[1]

    def under(self, group: Group) -> "SeriesIntake":
        """An intake that commutes with `group`."""
        offset, scale = self.offset, self.scale
        if "negate" in group.factors and offset is not None:
            offset = np.zeros_like(offset) if np.all(np.abs(offset) < 100 * scale) else None
        if group.name is None:  # it may mix the channels and change a series' mean
            offset, scale = np.zeros_like(scale), np.full_like(scale, scale.mean())
            if self.gain == "ignore" and not self._commutes(group):
                raise InputError("This symmetry mixes the channels, so their gains cannot be ignored. Keep gain.")
        return replace(self, offset=offset, scale=scale, cyclic="shifts" in group.factors)

    def _commutes(self, group: Group) -> bool:
        """Whether a series whose channels have one size keeps that under `group`."""
        shape = (self.length, len(self.scale))
        series = generator(0).standard_normal((1, *shape))
        series /= np.linalg.norm(series, axis=1)
        sizes = [np.linalg.norm(group.act(series, element), axis=1) for element in range(group.order(shape))]
        return bool(np.allclose(sizes, 1, atol=1e-5))

    def checked(self, series: Series) -> "Inputs":
        """New series as the network sees them, with a warning if they are plainly unlike the training series."""
        inputs = Inputs(series, self)
        rows = np.linspace(0, len(series) - 1, min(len(series), _CHECKED_SERIES)).astype(int)
        levels, deviations, _ = _measured(series, rows)
        seen = self.range or SeriesRange.around(self.scale, self.offset)
        seen.check(levels, deviations, uses_levels=self.offset is not None)
        return inputs

    def reused(self, series: Series, rows: np.ndarray) -> "SeriesIntake":
        """The same intake for a new head, which learns from `series` and so takes their range, from `rows`."""
        self.checked(series)
        levels, deviations, _ = _measured(series, rows)
        return replace(self, range=SeriesRange.of(levels, deviations))

    def __call__(self, block: np.ndarray) -> Batch:
        """Float64 series (count, length, channels), which are overwritten, as the network sees them."""
        gaps = np.isnan(block)
        if self.gain == "ignore" and gaps.any():
            filled = (_filled(item, holes, self.cyclic) for item, holes in zip(block, gaps))
            return [self._finished(self._levelled(item[None])[0]) for item in filled]
        if self.gain == "ignore":
            return self._finished(self._levelled(block))
        with np.errstate(over="ignore"):
            block -= _means(block)[:, None] if self.offset is None else self.offset
            block /= self.scale
        np.clip(block, -self.clip, self.clip, out=block)
        if gaps.any():
            return [self._finished(_filled(item, holes, self.cyclic)) for item, holes in zip(block, gaps)]
        return self._finished(block)

    def _levelled(self, block: np.ndarray) -> np.ndarray:
        """A block with no gaps, standardised in place whatever each channel's gain. Silence stays silent."""
        peaks = np.abs(block).max(axis=1, keepdims=True)
        block /= np.where(peaks > 0, peaks, 1)  # so that no square overflows
        if self.offset is None:
            block -= block.mean(axis=1, keepdims=True)
        sizes = np.sqrt(np.mean(block**2, axis=1, keepdims=True))
        block /= np.where(sizes > ROUNDING, sizes, np.inf)
        if self.offset is not None:
            block *= np.hypot(self.offset / self.scale, 1)
            block -= self.offset / self.scale
        return np.clip(block, -self.clip, self.clip, out=block)

    def _finished(self, samples: np.ndarray) -> np.ndarray:
        samples = samples if samples.shape[-2] >= LEAST_LENGTH else samples.repeat(LEAST_LENGTH, axis=-2)
        return (samples if self.mixing is None else samples @ self.mixing).astype(np.float32)


@dataclass(frozen=True)
class Inputs:
    """Series that pass the intake as they are indexed. A batch is an array if its lengths agree, else a list."""

    series: Series
    intake: SeriesIntake

    def __post_init__(self) -> None:
        if self.series.channels != len(self.intake.scale):
            raise InputError(
                f"The model takes series of {len(self.intake.scale)} channels, but these have {self.series.channels} "
                f"(the first has shape {self.series.items[0].shape}). Check the order of the axes and channels_first."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.intake.shape)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Any) -> Batch:
        parts = [self.intake(block) for block in self.series.blocks(rows)]
        if len(parts) == 1 and isinstance(parts[0], np.ndarray):
            return parts[0]
        items = [item for part in parts for item in part]
        return np.stack(items) if len({len(item) for item in items}) == 1 else items


def _means(samples: np.ndarray) -> np.ndarray:
    """Over the last axis but one, of the samples that are known; 0 where there are none."""
    gaps = np.isnan(samples)
    if not gaps.any():
        return samples.mean(axis=-2)
    return np.where(gaps, 0, samples).sum(axis=-2) / np.maximum((~gaps).sum(axis=-2), 1)


def _filled(item: np.ndarray, gaps: np.ndarray, cyclic: bool) -> np.ndarray:
    """Gaps bridged by straight lines, and those at the ends, which are padding, cut off.

    A cycle has no ends, so there every gap longer than a tenth of it is cut out.
    """
    heard = np.flatnonzero(~gaps.all(axis=1))
    if not len(heard):
        return np.zeros_like(item)
    for channel, missing in zip(item.T, gaps.T):
        holes, known = np.flatnonzero(missing), np.flatnonzero(~missing)
        channel[holes] = (
            np.interp(holes, known, channel[known], period=len(item) if cyclic else None) if len(known) else 0
        )
    if not cyclic:
        return item[heard[0] : heard[-1] + 1]
    runs = np.diff(heard, append=heard[0] + len(item))
    before = np.searchsorted(heard, np.arange(len(item)), side="right") - 1
    return item[~gaps.all(axis=1) | (runs[before] - 1 <= len(item) / 10)]


def fit_intake(series: Series, rows: np.ndarray) -> tuple[SeriesIntake, float]:
    """The intake for these rows, and how far their levels differ, in deviations, in the channel where that is most."""
    levels, deviations, lengths = _measured(series, rows, clip=False)
    if not len(lengths):
        raise InputError("The series hold nothing but NaN.")
    offset = _medians(levels, ~np.isnan(levels))
    within = _medians(deviations, deviations > 0)
    between = _means(np.abs(levels - offset))
    scale = np.where(within > 0, within, np.where(between > ROUNDING * np.abs(offset), between, 1.0))
    if np.all(np.abs(_means(levels)) < (within + between) / 2):  # near enough, and it keeps negation a symmetry
        offset = np.zeros_like(offset)
    length = max(LEAST_LENGTH, int(np.median(lengths)))
    intake = SeriesIntake(length, offset, scale, range=SeriesRange.of(levels, deviations))
    if series.channels > MOST_CHANNELS:
        intake = replace(intake, mixing=_components(series, rows, intake))
    return intake, float(np.max(between / scale))


def _measured(series: Series, rows: np.ndarray, *, clip: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_measures` of the series at `rows`, with a deviation of 0 where a channel is constant."""
    levels, deviations, lengths = map(np.concatenate, zip(*map(_measures, series.blocks(rows, clip=clip))))
    return levels, np.where(deviations > ROUNDING * np.abs(levels), deviations, 0), lengths


def _measures(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each channel's mean (NaN if unknown) and deviation, and the lengths without padding of series that have any."""
    known, means = ~np.isnan(block), _means(block)
    block -= means[:, None]
    unit = np.max(np.abs(block), axis=1, where=known, initial=0)
    block /= np.where(unit > 0, unit, 1)[:, None]  # so that no square overflows
    heard = known.any(axis=2)
    lengths = block.shape[1] - heard.argmax(axis=1) - heard[:, ::-1].argmax(axis=1)
    return np.where(known.any(axis=1), means, np.nan), unit * np.sqrt(_means(block**2)), lengths[heard.any(axis=1)]


def _medians(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.array([np.median(column[where]) if where.any() else 0.0 for column, where in zip(values.T, valid.T)])


def _components(series: Series, rows: np.ndarray, intake: SeriesIntake) -> np.ndarray:
    each = ceil(_MIXING_ROWS / len(rows))
    items = (item for block in series.blocks(rows) for item in intake(block))
    samples = np.concatenate([item[np.linspace(0, len(item) - 1, each).astype(int)] for item in items])
    with blas_threads(1):
        return np.ascontiguousarray(np.linalg.svd(samples, full_matrices=False)[2][:MOST_CHANNELS].T, np.float64)
