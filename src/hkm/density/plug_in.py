"""The plug-in bandwidth of Sheather and Jones (1991) for one column, from a histogram of its pairwise differences."""

from math import pi, sqrt

import numpy as np
from numpy.polynomial.hermite_e import HermiteE
from scipy import fft, optimize

SPIKE = 3  # a value counts as at most this many times as common as is usual around it
_BINS = 1 << 16  # over the whole range, which bounds the length of the Fourier transform
_BINS_PER_REACH = 4000  # finer ones would change no digit that matters
_QUARTILES = (0.25 - 1e-9, 0.75 - 1e-9)  # just below, so that a sum of equal shares reaches them despite rounding
_NORMAL_IQR = 1.349  # the interquartile range of a standard normal
_FOURTH_PILOT, _SIXTH_PILOT, _PILOT_RATIO = 1.241, 1.230, 1.357  # the paper's, for a scale in standard deviations
_BRACKET_STEP = 1.3  # small, so that the search for the largest root does not step over a pair of roots
_MOST_RESCALINGS = 30  # each narrows the scale by the factor below or more, so these span over four decades
_SETTLED = 0.7  # a width above this share of its pilots' normal one shows that they were not too wide
_REACH = 8  # pilot bandwidths beyond which a pair adds nothing
_LEAST_LEVELS = 4  # fewer distinct values than this are categories or modes, not a rounded scale


class Column:
    """Values of standard deviation one, with `shares` of the weight, worth `count` equal rows.

    `step` is the unit to which they were rounded: 0 if none repeats.
    """

    def __init__(self, values: np.ndarray, shares: np.ndarray | None, count: float) -> None:
        if shares is None:
            self.levels, repeats = np.unique(values, return_counts=True)
            self.masses: np.ndarray = repeats / len(values)
        else:
            self.levels, places, repeats = np.unique(values, return_inverse=True, return_counts=True)
            self.masses = np.bincount(places, shares)
        self.count, self.repeats, self.gaps = count, repeats, np.diff(self.levels)
        rounded = len(repeats) >= _LEAST_LEVELS and repeats.max() > 1
        self.step = float(np.quantile(self.gaps, 0.25, method="lower")) if rounded else 0.0
        self.normal = (4 / (3 * count)) ** 0.2  # the best width if the values were normal

    def sheather_jones(self) -> float:
        """As published: the pilots are those of a normal density with the data's spread."""
        return self._solve(self.masses, self._spread(self.masses)) if len(self.gaps) else self.normal

    def self_scaled(self) -> float:
        """The pilots take their scale from the answer itself, so that distant modes do not widen them.

        A value far commoner than its neighbours, such as a zero that stands for "none", counts as only a few.
        """
        if len(self.levels) < _LEAST_LEVELS:
            return self.normal * min(1.0, self.gaps.min(initial=np.inf) / 2)
        beside = np.maximum(np.r_[0, self.repeats[:-1]], np.r_[self.repeats[1:], 0])
        masses = self.masses * np.minimum(1, SPIKE * beside / self.repeats)
        masses /= masses.sum()
        scale, least = self._spread(masses), float(np.median(self.gaps)) / 2
        for _ in range(_MOST_RESCALINGS):
            width = self._solve(masses, scale)
            if width < least or width > _SETTLED * self.normal * scale:
                break
            scale = width / self.normal
        return max(width, least)

    def _spread(self, masses: np.ndarray) -> float:
        """The standard deviation, or less where the quartiles say so."""
        low, high = self.levels[np.searchsorted(np.cumsum(masses), _QUARTILES)]
        return min(float(high - low) / _NORMAL_IQR, 1.0) or 1.0

    def _solve(self, masses: np.ndarray, scale: float) -> float:
        """The width that solves the paper's equation, with pilots for a normal density of this `scale`."""
        n = self.count
        fourth_pilot = _FOURTH_PILOT * scale * n ** (-1 / 7)
        sixth_pilot = _SIXTH_PILOT * scale * n ** (-1 / 9)
        spacing, pairs = self._differences(masses, 2 * _REACH * sixth_pilot)

        def roughness(order: int, pilot: float) -> float:
            """The integral of the square of the density's derivative of half this order."""
            u = np.arange(min(len(pairs), int(_REACH * pilot / spacing) + 1)) * (spacing / pilot)
            terms = HermiteE.basis(order)(u) * np.exp(-u * u / 2) * pairs[: len(u)]
            return abs(float(terms.sum())) / (sqrt(2 * pi) * pilot ** (order + 1))

        ratio = _PILOT_RATIO * (roughness(4, fourth_pilot) / roughness(6, sixth_pilot)) ** (1 / 7)

        def excess(width: float) -> float:
            return width - (2 * sqrt(pi) * n * roughness(4, ratio * width ** (5 / 7))) ** -0.2

        # The largest root: ties and rounding add false ones below it.
        width = 2 * self.normal * scale
        if excess(width) <= 0:
            return width
        while width > spacing and excess(width / _BRACKET_STEP) > 0:
            width /= _BRACKET_STEP
        if width <= spacing:
            return width
        return float(optimize.brentq(excess, width / _BRACKET_STEP, width, xtol=1e-9 * width))

    def _differences(self, masses: np.ndarray, reach: float) -> tuple[float, np.ndarray]:
        """A spacing, and the share of all pairs at each multiple of it. Gaps wider than `reach` are closed up to it."""
        places = np.r_[0, np.cumsum(np.minimum(self.gaps, reach))]
        spacing = max(places[-1] / _BINS, reach / _BINS_PER_REACH)
        fraction, cells = np.modf(places / spacing)
        cells, size = cells.astype(np.intp), int(cells[-1]) + 2
        binned = np.bincount(cells, masses * (1 - fraction), size) + np.bincount(cells + 1, masses * fraction, size)
        length = fft.next_fast_len(2 * size, real=True)
        pairs = fft.irfft(np.abs(fft.rfft(binned, length)) ** 2, length)[:size]
        pairs[1:] *= 2
        return float(spacing), pairs
