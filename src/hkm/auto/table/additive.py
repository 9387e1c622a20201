"""Features whose weighted sums are the additive functions of a table: one curve or set of levels for each column."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hkm.runtime.codec import stored
from hkm.runtime.sampling import draw_rows

LINE, LEVELS, RAMPS, SPIKES = range(4)

_SAMPLE = 20_000  # rows that place the knots
MOST_PIECES = 32  # of one curve
ROWS_PER_PIECE = 20
_RAMP_SHARE, _SPIKE_SHARE = 0.5, 0.15  # of the features that are allowed
_LEAST_REPEATS, _MOST_SPIKES = 4, 48  # a value has to recur to get an effect of its own, and a column has this many
_SAME = 1e-6  # encoded values this close are one value


@stored
@dataclass(frozen=True)
class AdditiveBasis:
    """Encoded rows become their coordinates, then ramps, then spikes.

    The coordinates are held between `lows` and `highs`; in a very wide table, their `projection` stands in for them.
    A ramp rises from 0 to its height as its coordinate goes from its start to its end. With equal variances for their
    weights, a coordinate's ramps add up to a random walk. A spike is 1 where a coordinate has one recurring value.

    The features of one of the `blocks` share a prior variance, and `kinds` says what each block is made of.
    """

    lows: np.ndarray
    highs: np.ndarray
    projection: np.ndarray | None
    ramp_coordinates: np.ndarray
    ramp_starts: np.ndarray
    ramp_ends: np.ndarray
    ramp_heights: np.ndarray
    spike_coordinates: np.ndarray
    spike_values: np.ndarray
    blocks: np.ndarray
    kinds: np.ndarray

    def __len__(self) -> int:
        return len(self.blocks)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Float32 features (n, len(self))."""
        X = X.astype(np.float32, copy=False)
        lines = np.clip(X, self.lows, self.highs)
        ramps = (X[:, self.ramp_coordinates] - self.ramp_starts) / (self.ramp_ends - self.ramp_starts)
        spikes = np.abs(X[:, self.spike_coordinates] - self.spike_values) < _SAME
        lines = lines if self.projection is None else lines @ self.projection
        return np.hstack([lines, np.clip(ramps, 0, 1) * self.ramp_heights, spikes], dtype=np.float32)


def fit_basis(X: np.ndarray, sources: np.ndarray, most: int, seed: int) -> AdditiveBasis:
    """A basis for encoded rows, whose coordinates come from the columns `sources`. It does not look at the targets.

    It has at most `most` coordinates, and fewer ramps and spikes than that.
    """
    sample = X[draw_rows(len(X), _SAMPLE, seed)]
    tallies = [_tally(column) for column in sample.T]
    numbers = [place for place, (values, _) in enumerate(tallies) if len(values) > 2]

    projection = None
    if X.shape[1] > most:
        rank = min(most // 2, len(sample))
        projection = randomized_svd(sample - sample.mean(axis=0), rank, n_iter=2, random_state=seed)[2].T.copy()
        owners = [(LINE, 0)] * rank
    else:
        is_level = (np.bincount(sources)[sources] > 2) & ~np.isin(np.arange(len(sources)), numbers)
        owners = [(LEVELS if level else LINE, source) for level, source in zip(is_level, sources)]

    pieces = int(min(MOST_PIECES, max(len(X) // ROWS_PER_PIECE, 2), _RAMP_SHARE * most // max(len(numbers), 1)))
    ramps, spikes = [], []
    for place in numbers if pieces > 1 else []:
        values, counts = tallies[place]
        knots = _knots(values, counts, pieces)
        height = np.sqrt(6 / (len(knots) - 1))  # which gives the walk a variance of about 1 around its mean
        ramps += [(place, start, end, height) for start, end in zip(knots, knots[1:])]
        if len(values) > len(knots):
            commonest = np.argsort(-counts, kind="stable")[:_MOST_SPIKES]
            spikes += [(rank, place, values[at]) for rank, at in enumerate(commonest) if counts[at] >= _LEAST_REPEATS]
    spikes = sorted(spikes)[: int(_SPIKE_SHARE * most)]  # each column's commonest first

    owners += [(RAMPS, sources[ramp[0]]) for ramp in ramps] + [(SPIKES, sources[spike[1]]) for spike in spikes]
    distinct, blocks = np.unique(owners, axis=0, return_inverse=True)
    ramp_coordinates, starts, ends, heights = np.array(ramps, np.float32).reshape(-1, 4).T.copy()
    _, spike_coordinates, spike_values = np.array(spikes, np.float32).reshape(-1, 3).T.copy()
    return AdditiveBasis(
        lows=X.min(axis=0),
        highs=X.max(axis=0),
        projection=projection,
        ramp_coordinates=ramp_coordinates.astype(np.intp),
        ramp_starts=starts,
        ramp_ends=ends,
        ramp_heights=heights,
        spike_coordinates=spike_coordinates.astype(np.intp),
        spike_values=spike_values,
        blocks=blocks.ravel(),
        kinds=distinct[:, 0].copy(),
    )


def _tally(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values and their counts. A ramp between two that differ only by rounding would hang on that."""
    values, counts = np.unique(column, return_counts=True)
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > _SAME)
    return values[firsts], np.add.reduceat(counts, firsts)


def _knots(values: np.ndarray, counts: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles of sorted `values`. None counts for over a quarter of a piece, or a mass of zeros would take most."""
    if len(values) <= pieces + 1:
        return values
    capped = np.minimum(counts, max(counts.sum() / pieces / 4, 1))
    ranks = np.cumsum(capped) - capped / 2
    places = np.interp(np.linspace(ranks[0], ranks[-1], pieces + 1), ranks, np.arange(len(values)))
    return values[np.unique(np.rint(places).astype(np.intp))]
