"""Series as people have them, and what is done to them before the network: gaps filled, levels and scales removed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hkm.layers import Group
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError

MOST_CHANNELS = 64  # more are reduced to this many principal components
LEAST_LENGTH = 3

_LARGEST = 1e9  # deviations; samples are clipped there, so that no sum overflows float32
_MIXING_ROWS = 2000

Batch = np.ndarray | list[np.ndarray]


class Series:
    """Items (length, channels) of real numbers, from an array, a data frame of rows or a list. Nothing is copied."""

    def __init__(self, X: Any) -> None:
        if hasattr(X, "load"):
            raise InputError("These files are images, but kind='series' needs series.")
        X = _numbers(X, "X") if hasattr(X, "columns") or getattr(X, "ndim", 1) > 1 else X
        if not len(X):
            raise InputError("X holds no series.")
        self.items: Batch
        if isinstance(X, np.ndarray) and X.ndim > 1:
            _check_shape(X.shape[1:], "Each series")
            self.items = X if X.ndim == 3 else X[..., None]
        else:
            self.items = [_item(item, f"Series {row}") for row, item in enumerate(X)]
        self.samples = sum(map(len, self.items)) if isinstance(self.items, list) else self.items[..., 0].size
        self.channels = self.items[0].shape[1]
        for row, item in enumerate(self.items if isinstance(self.items, list) else ()):
            if item.shape[1] != self.channels:
                raise InputError(
                    f"Series {row} has {item.shape[1]} channels, but the first has {self.channels}. Series are "
                    "(length, channels); for (channels, length) pass channels_first=True."
                )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> np.ndarray:
        """A float64 copy."""
        item = np.array(self.items[row], np.float64, order="C")
        if np.isinf(item).any():
            raise InputError(f"Series {row} holds infinity. Write NaN for a sample that is missing.")
        return item


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        array = given.to_numpy(np.float64, na_value=np.nan) if hasattr(given, "iloc") else np.asarray(given)
        array = np.where(given.mask, np.nan, array) if isinstance(given, np.ma.MaskedArray) else array
        if array.dtype.kind in "biufO":
            return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must hold real numbers only, with NaN for gaps. Drop any labels, names and dates.")


def _item(given: Any, name: str) -> np.ndarray:
    item = _numbers(given, name)
    _check_shape(item.shape, name)
    return item.reshape(len(item), -1)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2) or 0 in shape:
        hint = " For a single series, pass [series]." if not shape else ""
        raise InputError(
            f"{name} must have shape (length,) or (length, channels), and not be empty; got {shape}.{hint}"
        )


@stored
@dataclass(frozen=True)
class SeriesIntake:
    """Each channel becomes (x - offset) / scale; with no `offset`, each series loses its own mean.

    `length` is the usual one, `cyclic` says that a series' end joins its start, and `mixing` (channels, components)
    reduces very many channels.
    """

    length: int
    offset: np.ndarray | None
    scale: np.ndarray
    mixing: np.ndarray | None = None
    cyclic: bool = False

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
        return replace(self, offset=offset, scale=scale, cyclic="shifts" in group.factors)

    def __call__(self, item: np.ndarray) -> np.ndarray:
        """A float64 series, which is overwritten, as the network sees it."""
        gaps = np.isnan(item)
        if whole := not gaps.any():
            item -= item.mean(axis=0) if self.offset is None else self.offset
        else:
            item -= _means(item) if self.offset is None else self.offset
        item /= self.scale
        np.clip(item, -_LARGEST, _LARGEST, out=item)
        item = item if whole else _filled(item, gaps, self.cyclic)
        item = item if len(item) >= LEAST_LENGTH else item.repeat(LEAST_LENGTH, axis=0)
        return (item if self.mixing is None else item @ self.mixing).astype(np.float32)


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
        items = [self.intake(self.series[row]) for row in (range(len(self))[rows] if isinstance(rows, slice) else rows)]
        return np.stack(items) if len({len(item) for item in items}) == 1 else items


def _means(item: np.ndarray) -> np.ndarray:
    """Of each channel's known samples; 0 where there are none."""
    known = ~np.isnan(item)
    return np.sum(item, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)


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
    means, deviations, lengths = [], [], []
    for row in rows:
        item = series[row]
        known = ~np.isnan(item)
        if len(heard := np.flatnonzero(known.any(axis=1))):
            mean = _means(item)
            apart = np.abs(item - mean)
            unit = np.max(apart, axis=0, where=known, initial=0) + 1e-300  # squares may overflow
            means.append(np.where(known.any(axis=0), mean, np.nan))
            deviations.append(unit * np.sqrt(_means((apart / unit) ** 2)))
            lengths.append(heard[-1] - heard[0] + 1)
    if not lengths:
        raise InputError("The series hold nothing but NaN.")
    levels = np.array(means)
    offset = _medians(levels, ~np.isnan(levels))
    within = _medians(np.array(deviations), np.array(deviations) > 1e-13 * np.abs(levels))
    between = _means(np.abs(levels - offset))
    scale = np.where(within > 0, within, np.where(between > 1e-13 * np.abs(offset), between, 1.0))
    if np.all(np.abs(_means(levels)) < (within + between) / 2):  # near enough, and it keeps negation a symmetry
        offset = np.zeros_like(offset)
    intake = SeriesIntake(max(LEAST_LENGTH, int(np.median(lengths))), offset, scale)
    if series.channels > MOST_CHANNELS:
        intake = SeriesIntake(intake.length, offset, scale, _components(series, rows, intake))
    return intake, float(np.max(between / scale))


def _medians(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.array([np.median(column[where]) if where.any() else 0.0 for column, where in zip(values.T, valid.T)])


def _components(series: Series, rows: np.ndarray, intake: SeriesIntake) -> np.ndarray:
    each = -(-_MIXING_ROWS // len(rows))
    items = (intake(series[row]) for row in rows)
    samples = np.concatenate([item[np.linspace(0, len(item) - 1, each).astype(int)] for item in items])
    with blas_threads(1):
        return np.ascontiguousarray(np.linalg.svd(samples, full_matrices=False)[2][:MOST_CHANNELS].T, np.float64)
