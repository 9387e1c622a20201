"""Intervals for numbers: as lopsided as the errors are, and within the bounds that the targets keep."""

import numpy as np

from hkm.auto.trust.conformal import bound

_EVEN_EXAMPLES = 50  # the errors' own skew counts as much as an even split does with this many
_LEAST_SIDE = 0.1  # of the width, so that an interval holds its prediction with room on both sides
_LEAST_TARGETS = 20  # fewer may all be positive by chance
_PILE_COUNT, _PILE_SHARE = 5, 0.01  # targets at the very end of their range, which then is a floor or a cap
_FEW_VALUES = 12  # as on a scale of ratings, whose end is at least half as common as its neighbour, unlike a tail
_NEIGHBOURS, _PILE_HEIGHT = 5, 3  # of more values, the end must be so many times as common as those beside it
_SCALE_ENDS, _NEAR_END = (1.0, 100.0), 0.98  # shares and percentages that come this near their end keep to it


def margins(errors: np.ndarray, coverage: float) -> tuple[np.ndarray, np.ndarray]:
    """How far below and above its prediction the truth is held, given signed left-out `errors` (n, outputs).

    The errors' quantiles say how to divide the width between the sides, and one conformal bound sets the width.
    """
    low, high = np.quantile(errors, [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
    upper = np.clip(np.divide(high, high - low, out=np.full_like(high, 0.5), where=high > low), 0, 1)
    upper = (len(errors) * upper + _EVEN_EXAMPLES / 2) / (len(errors) + _EVEN_EXAMPLES)
    upper = np.clip(upper, _LEAST_SIDE, 1 - _LEAST_SIDE)
    width = bound(np.maximum(errors / upper, -errors / (1 - upper)), coverage)
    return width * (1 - upper), width * upper


def kept_bounds(targets: np.ndarray) -> np.ndarray:
    """The floor and the cap (2, outputs) that the targets plainly keep to; infinite where there is none."""
    return np.array([[-_cap(-column), _cap(column)] for column in targets.T]).T + 0.0


def _cap(values: np.ndarray) -> float:
    least, most = values.min(), values.max()
    if len(values) < _LEAST_TARGETS or least == most:
        return np.inf
    if _piles_at_the_top(values):
        return float(most)
    if most <= 0:
        return 0.0
    return next((end for end in _SCALE_ENDS if least >= 0 and _NEAR_END * end <= most <= end), np.inf)


def _piles_at_the_top(values: np.ndarray) -> bool:
    """Repeated examples make every value recur, so the highest is compared with its neighbours."""
    *others, top = np.unique(values, return_counts=True)[1].tolist()
    bar = others[-1] / 2 if len(others) < _FEW_VALUES else _PILE_HEIGHT * np.median(others[-_NEIGHBOURS:])
    return bool(top >= max(_PILE_COUNT, _PILE_SHARE * len(values), bar))
