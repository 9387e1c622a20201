"""Learning a hierarchy of words by Lloyd's algorithm.

The top level has its own words for each block. A word is a row of indices into the level below, which all blocks
share, and so on down to parts that hold numbers. Each round finds the mean of the data that chose each word, and
then spells those means again, weighing each by its count: every step lowers the one squared error.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hkm.features.kmeans import kmeans, nearest
from hkm.runtime.progress import stage
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

_ROUNDS, _FLAT_ROUNDS, _FIRST_SPELLINGS = 16, 8, 10


def expand(spellings: list[np.ndarray], parts: np.ndarray) -> np.ndarray:
    """The numbers that the words of the highest level stand for, one flat row per word."""
    for spelling in reversed(spellings):
        parts = parts[spelling].reshape(*spelling.shape[:-1], -1)
    return parts


def learn(
    X: np.ndarray, cells: np.ndarray, words: int, parts: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray, float]:
    """The spellings from the top down, the parts, and the mean squared error on the flat items `X`."""
    used = (cells >= 0).reshape(len(cells), -1)
    blocks = [_Block(X, places[places >= 0], seed) for places, seed in zip(cells, rng.spawn(len(cells)))]
    with stage("Codebook", _ROUNDS + 1) as advance:
        starts = list(map_tiles(lambda block: block.start(words), blocks))
        words = max(map(len, starts))
        table = np.zeros((len(cells), words, used.shape[1]))
        for block, start in enumerate(starts):
            table[block][:, used[block]] = np.resize(start, (words, start.shape[1]))
        below = _Level(cells.shape[1:-1], parts, rng) if cells.ndim > 2 else None
        for number in range(_ROUNDS + 1):
            moves = list(map_tiles(lambda b: blocks[b].move(table[b][:, used[b]]), range(len(blocks))))  # noqa: B023
            weights = np.array([move.counts for move in moves]) * used[:, None]
            for block, move in enumerate(moves):
                table[block][:, used[block]] = move.means
            if below is not None:
                for _ in range(2 if number else _FIRST_SPELLINGS):
                    spelled = below.spell(table.reshape(-1, used.shape[1]), weights.reshape(-1, used.shape[1]))
                table = spelled.reshape(table.shape)
            advance(1)
    error = sum(move.error for move in moves) / X.size
    if below is None:
        return [], table, error
    spellings, numbers = below.contents()
    return [spellings[0].reshape(len(cells), words, -1), *spellings[1:]], numbers, error


@dataclass(frozen=True)
class _Move:
    means: np.ndarray
    counts: np.ndarray
    error: float


@dataclass(frozen=True)
class _Block:
    X: np.ndarray
    places: np.ndarray
    rng: np.random.Generator

    def start(self, count: int) -> np.ndarray:
        return _first_centres(self.X.take(self.places, axis=1), count, self.rng)

    def move(self, words: np.ndarray) -> _Move:
        points = self.X.take(self.places, axis=1)
        return _move(points, np.ones((len(points), 1)), words, nearest(points, words.astype(points.dtype)), self.rng)


class _Level:
    """Up to `count` shared entries, in which rows are spelled `pieces[0]` at a time."""

    def __init__(self, pieces: tuple[int, ...], count: int, rng: np.random.Generator) -> None:
        self.pieces, self.count, self.rng = pieces[0], count, rng
        self.below = _Level(pieces[1:], count, rng) if len(pieces) > 1 else None
        self.entries: np.ndarray = np.empty(0)
        self.spelling: np.ndarray = np.empty(0)

    def spell(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One step of Lloyd's algorithm at this level and those below. Returns `rows` as they are now spelled."""
        points, weights = (part.reshape(len(rows) * self.pieces, -1) for part in (rows, weights))
        if not self.entries.size:
            self.entries = _first_centres(points[weights.any(axis=1)], self.count, self.rng)
        owners = _nearest_weighted(points, weights > 0, self.entries)
        move = _move(points, weights, self.entries, owners, self.rng)
        self.entries = move.means if self.below is None else self.below.spell(move.means, move.counts)
        self.spelling = owners.reshape(len(rows), self.pieces)
        return self.entries[owners].reshape(rows.shape)

    def contents(self) -> tuple[list[np.ndarray], np.ndarray]:
        spellings, parts = ([], self.entries) if self.below is None else self.below.contents()
        return [self.spelling.astype(np.min_scalar_type(len(self.entries) - 1)), *spellings], parts


def _first_centres(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The distinct points themselves, if there are few enough."""
    rows = np.ascontiguousarray(points + 0).view(f"V{points[0].nbytes}")[:, 0]
    distinct = points[np.unique(rows, return_index=True)[1]]
    return distinct if len(distinct) <= count else kmeans(distinct, count, rng, iterations=_FLAT_ROUNDS)


def _nearest_weighted(points: np.ndarray, known: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The nearest centres, judged by the `known` coordinates of each point."""
    middle = centres.mean(axis=0)
    terms = np.hstack([centres - middle, -0.5 * (centres - middle) ** 2]).T

    def work(span: slice) -> np.ndarray:
        return (np.hstack([(points[span] - middle) * known[span], known[span]]) @ terms).argmax(axis=1)

    return np.concatenate(list(map_tiles(work, spans(len(points), rows_per_tile(8 * len(centres), ideal_bytes=1e6)))))


def _move(
    points: np.ndarray, weights: np.ndarray, centres: np.ndarray, owners: np.ndarray, rng: np.random.Generator
) -> _Move:
    """Centres move to their points' mean. One that has none moves to a point that is badly served."""
    members = sparse.csc_array((np.ones(len(points)), owners, np.arange(len(points) + 1)), (len(centres), len(points)))
    offsets = points - centres[owners]
    pulls, counts = weights * offsets, members @ weights
    means = centres + members @ pulls / np.maximum(counts, 1e-300)
    errors = np.einsum("ij,ij->i", pulls, offsets)
    idle = np.flatnonzero(~counts.any(axis=1))[: np.count_nonzero(errors)]
    if len(idle):
        means[idle] = points[rng.choice(len(points), len(idle), replace=False, p=errors / errors.sum())]
        counts[idle] = 1e-6
    return _Move(means, counts, float(errors.sum()))
