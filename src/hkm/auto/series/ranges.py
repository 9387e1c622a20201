"""The range of a model's training series, by which series in other units, or with a dead channel, are known."""

import warnings
from dataclasses import dataclass

import numpy as np

from hkm.data.names import listed
from hkm.runtime.codec import stored

_MARGIN = 5  # times beyond the training range; under the 9.8 between g and m/s², the closest usual pair of units
_SHARE = 0.25  # of the new series must be outside, so that a few odd ones pass
_SAME_GAIN = 1.02  # the ratio within which deviations count as equal
_ASSUMED_SPREAD = 20  # times the typical deviation, either way, where the training range was not stored


@stored
@dataclass(frozen=True)
class SeriesRange:
    """For each channel, the least and the greatest (2, channels) among the training series.

    `deviations` are those within a series, and `levels` its means: infinite where they are not known. `filled` marks
    the channels that every series had samples in, and `varying` those that were never constant.
    """

    deviations: np.ndarray
    levels: np.ndarray
    filled: np.ndarray
    varying: np.ndarray

    @classmethod
    def of(cls, levels: np.ndarray, deviations: np.ndarray) -> "SeriesRange":
        """From each series' and channel's mean, NaN if it is empty, and deviation, 0 if it is constant."""
        known, varies = ~np.isnan(levels), deviations > 0
        return cls(
            deviations=_extremes(deviations, varies, otherwise=(0, 0)),
            levels=_extremes(levels, known, otherwise=(-np.inf, np.inf)),
            filled=known.all(axis=0),
            varying=(varies | ~known).all(axis=0) & known.any(axis=0),
        )

    @classmethod
    def around(cls, scale: np.ndarray, offset: np.ndarray | None) -> "SeriesRange":
        """A generous range, for a model that stores only each channel's typical deviation and level."""
        measured = scale != 1  # 1 stands in where a channel was always empty or the same
        reach = _ASSUMED_SPREAD * scale if offset is not None else np.full_like(scale, np.inf)
        centre = 0 if offset is None else offset
        return cls(
            deviations=np.stack([measured * scale / _ASSUMED_SPREAD, scale * _ASSUMED_SPREAD]),
            levels=np.stack([centre - reach, centre + reach]),
            filled=measured,
            varying=np.zeros_like(measured),
        )

    @property
    def has_one_gain(self) -> bool:
        """Whether the series were standardised one by one, so that their gain tells nothing."""
        least, most = self.deviations
        return bool(np.all(most <= _SAME_GAIN * least))

    def check(self, levels: np.ndarray, deviations: np.ndarray, *, uses_levels: bool) -> None:
        """Warn of the first way in which series with these measures, as for `of`, are plainly unlike the training."""
        (least, most), (lowest, highest) = self.deviations, self.levels
        reach = _MARGIN * np.maximum(highest - lowest, most)
        empty = np.isnan(levels)
        shifted = ((levels < lowest - reach) | (levels > highest + reach)) & uses_levels
        rescaled = (deviations > _MARGIN * most) | ((deviations > 0) & (_MARGIN * deviations < least))
        constant = (deviations == 0) & ~empty
        if channels := _often(empty & self.filled):
            fault = f"are empty in {_named(channels, len(most))}, which had samples in training."
        elif channels := _often(constant & self.varying):
            fault = f"are constant in {_named(channels, len(most))}, which always varied in training."
        elif channels := _often(rescaled):
            fault = "are on another scale" + _compared(
                "standard deviation", deviations, rescaled, self.deviations, channels
            )
        elif channels := _often(shifted):
            fault = "are at another level" + _compared("mean", levels, shifted, self.levels, channels)
        else:
            return
        warnings.warn(f"Predictions may be wrong: new series {fault}", stacklevel=2)


def _extremes(values: np.ndarray, valid: np.ndarray, *, otherwise: tuple[float, float]) -> np.ndarray:
    least = values.min(axis=0, where=valid, initial=np.inf)
    greatest = values.max(axis=0, where=valid, initial=-np.inf)
    return np.where(valid.any(axis=0), [least, greatest], np.array(otherwise, float)[:, None])


def _often(odd: np.ndarray) -> list[int]:
    """The channels that are odd in enough of the series."""
    return np.flatnonzero(odd.mean(axis=0) >= _SHARE).tolist()


def _named(channels: list[int], count: int) -> str:
    if len(channels) == count:
        return "their one channel" if count == 1 else "every channel"
    return f"channel{'s' * (len(channels) > 1)} {listed(channels, most=5)} (counting from 0)"


def _compared(measure: str, values: np.ndarray, odd: np.ndarray, seen: np.ndarray, channels: list[int]) -> str:
    """The end of a warning, with the figures of the first channel that is odd."""
    first, count = channels[0], values.shape[1]
    where = "" if count == 1 else f" in {_named(channels, count)}"
    typical = np.median(values[odd[:, first], first])
    expected = " to ".join(dict.fromkeys(f"{end:.3g}" for end in seen[:, first]))
    return f"{where}, with a {measure} of {typical:.3g} where the model expects {expected}. Check their units."
