"""Learning a hierarchy of words by Lloyd's algorithm.

The top level has its own words for each block. A word is a row of indices into the level below, which all blocks
share, and so on down to parts that hold numbers. Each round finds the mean of the data that chose each word, and
then spells those means again, weighing each by its count: every step lowers the one squared error.
"""

from dataclasses import dataclass

import numpy as np

from hkm.features.kmeans import Update, kmeans, nearest, update_centers
from hkm.runtime.progress import stage
from hkm.runtime.tiles import map_tiles

_ROUNDS = 16  # each is a pass over the data, and gains less than the one before
_FLAT_ROUNDS = 8  # of plain k-means for a start, which the rounds then go on improving
_FIRST_SPELLINGS = 10  # steps in the first round, where the parts are new
_LATER_SPELLINGS = 2  # steps in each later one, where the words have moved only a little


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
            pairs = [(block, entries[:, columns]) for block, entries, columns in zip(blocks, table, used)]
            moves = list(map_tiles(lambda pair: pair[0].move(pair[1]), pairs))
            weights = np.array([move.weights for move in moves]) * used[:, None]
            for block, move in enumerate(moves):
                table[block][:, used[block]] = move.centers
            if below is not None:
                for _ in range(_LATER_SPELLINGS if number else _FIRST_SPELLINGS):
                    spelled = below.spell(table.reshape(-1, used.shape[1]), weights.reshape(-1, used.shape[1]))
                table = spelled.reshape(table.shape)
            advance(1)
    error = sum(move.error for move in moves) / X.size
    if below is None:
        return [], table, error
    spellings, numbers = below.contents()
    return [spellings[0].reshape(len(cells), words, -1), *spellings[1:]], numbers, error


@dataclass(frozen=True)
class _Block:
    """The `places` of the flat items `X` that one byte stands for."""

    X: np.ndarray
    places: np.ndarray
    rng: np.random.Generator

    def start(self, count: int) -> np.ndarray:
        return _first_centers(self.X.take(self.places, axis=1), count, self.rng)

    def move(self, words: np.ndarray) -> Update:
        points = self.X.take(self.places, axis=1)
        return update_centers(points, words, nearest(points, words.astype(points.dtype)), self.rng)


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
            self.entries = _first_centers(points[weights.any(axis=1)], self.count, self.rng)
        owners = nearest(points, self.entries, known=weights > 0)
        move = update_centers(points, self.entries, owners, self.rng, weights=weights)
        self.entries = move.centers if self.below is None else self.below.spell(move.centers, move.weights)
        self.spelling = owners.reshape(len(rows), self.pieces)
        return self.entries[owners].reshape(rows.shape)

    def contents(self) -> tuple[list[np.ndarray], np.ndarray]:
        spellings, parts = ([], self.entries) if self.below is None else self.below.contents()
        return [self.spelling.astype(np.min_scalar_type(len(self.entries) - 1)), *spellings], parts


def _first_centers(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The distinct points themselves, if there are few enough."""
    rows = np.ascontiguousarray(points + 0).view(f"V{points[0].nbytes}")[:, 0]
    distinct = points[np.unique(rows, return_index=True)[1]]
    return distinct if len(distinct) <= count else kmeans(distinct, count, rng, iterations=_FLAT_ROUNDS)
