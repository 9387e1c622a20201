"""Whether a column of new data is plainly unlike the training data: now empty, on another scale, or all new labels.

A finding must hold for most of the rows, and be too unlikely for rows drawn like the training ones. So the smaller a
batch or the training set is, the more it takes, and a single row is never judged.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from hkm.runtime.codec import stored

FALSE_ALARMS = 1e-4  # the chance at which a finding is made, for each column of a narrow table
_TAIL = 0.01  # the share of training values at each end that may be wild, and does not stretch the usual range


@stored
@dataclass(frozen=True)
class Usual:
    """What training leads one to expect of a column.

    `gaps` is the chance of a gap. `odd` is that of a new label, or of a number other than zero that lies outside
    `low` to `high` or is smaller in magnitude than `least`. Zeros are set aside because every unit shares them.
    """

    gaps: float
    odd: float = 1.0
    low: float = 0.0
    high: float = 0.0
    least: float = 0.0


def usual_gaps(gaps: np.ndarray) -> float:
    return _chance(int(gaps.sum()), len(gaps))


def usual_numbers(values: np.ndarray) -> Usual:
    gaps, values = usual_gaps(np.isnan(values)), values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return Usual(gaps)
    low, lower, upper, high = np.quantile(values, [_TAIL, 0.1, 0.9, 1 - _TAIL], method="nearest").tolist()
    margin = upper / 2 - lower / 2 or abs(upper)  # room for a trend to go on, as years do
    least = float(np.quantile(np.abs(values), _TAIL, method="nearest")) / 2
    odd = max(3 * _TAIL, _chance(2, len(values)))  # there are three bounds to pass
    return Usual(gaps=gaps, odd=odd, low=low - margin, high=high + margin, least=least)


def usual_labels(counts: np.ndarray, gaps: int, kept: int) -> Usual:
    """From the `counts` of the labels, of which `kept` are told apart. Labels seen once foretell new ones."""
    counts = np.sort(counts)[::-1]
    rare = counts[kept:].sum() + np.count_nonzero(counts[:kept] == 1)
    return Usual(gaps=_chance(gaps, counts.sum() + gaps), odd=_chance(rare, counts.sum()))


def assumed_numbers(center: float, spread: float, had_gaps: bool) -> Usual:
    """For a model of format 1, which knows only these. Its bounds are wide, since the tails could be long."""
    gaps = 1.0 if had_gaps else 0.04  # three rows suffice
    if center == 0:  # mostly zeros, which say nothing of the other values
        return Usual(gaps)
    least = abs(center) / 30 if abs(center) > spread / 2 else 0.0
    return Usual(gaps=gaps, odd=0.1, low=center - 20 * spread, high=center + 20 * spread, least=least)


def assumed_labels(levels: tuple[str, ...]) -> Usual:
    """For a model of format 1. Three rows suffice where there were few labels, and fourteen otherwise."""
    return Usual(gaps=1.0 if "" in levels else 0.04, odd=0.04 if len(levels) <= 16 else 0.5)


def emptied(gaps: np.ndarray, usual: Usual, level: float) -> str | None:
    return "is empty in every row" if gaps.all() and _unlikely(len(gaps), len(gaps), usual.gaps, level) else None


def rescaled(values: np.ndarray, usual: Usual, level: float) -> str | None:
    values = values[~np.isnan(values) & (values != 0)]
    odd = values[(values < usual.low) | (values > usual.high) | (np.abs(values) < usual.least)]
    if 2 * len(odd) <= len(values) or not _unlikely(len(odd), len(values), usual.odd, level):
        return None
    return f"seems to be in another unit or on another scale, with values such as {np.sort(odd)[len(odd) // 2]:.4g}"


def relabelled(new: np.ndarray, example: str, usual: Usual, level: float) -> str | None:
    """`new` says for each row that has a label whether the model lacks it."""
    if new.all() and _unlikely(len(new), len(new), usual.odd, level):
        return f"has only labels that are new, such as {example!r:.40}"
    return None


def _chance(count: int, total: int) -> float:
    """The chance of what was seen `count` times. One more is allowed for, so it is never zero."""
    return min(1.0, float(count + 1) / float(total + 1))


def _unlikely(count: int, total: int, chance: float, level: float) -> bool:
    """Whether at least `count` of `total` rows would seldom show what each does with this `chance`."""
    return count > 1 and bdtrc(count - 1, total, chance) < level
