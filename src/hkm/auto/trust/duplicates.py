"""Inputs that are copies of others: equal ones, or those whose sketches nearly match after some move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hkm.data.copies import first_equal
from hkm.runtime.blas import blas_threads
from hkm.runtime.tiles import map_tiles, spans

CANDIDATES = 16  # neighbours by signature that are compared in full
_SAME = 0.01  # the distance within which sketches of norm 1 are always copies
_NEARER = 0.25  # of the distance to the farther candidates, which are merely alike
_MEAN_KEPT = 0.01  # a trace of the mean tells flat sketches apart


@dataclass(frozen=True)
class Duplicate:
    """Input `row` is a copy of the training input `original`. `how` is "same", or names the move between them."""

    row: int
    original: int
    how: str


class Copies(NamedTuple):
    """Those `within` the training inputs, and those of other inputs that are `shared` with them."""

    within: list[Duplicate]
    shared: list[Duplicate]


def equal_rows(rows: np.ndarray, others: np.ndarray | None) -> Copies:
    count = len(rows)
    originals = first_equal(rows if others is None else np.vstack([rows, others])).tolist()
    return Copies(
        [Duplicate(row, first, "same") for row, first in enumerate(originals[:count]) if first < row],
        [Duplicate(row, first, "same") for row, first in enumerate(originals[count:]) if first < count],
    )


def normalised(sketches: np.ndarray) -> np.ndarray:
    """Small versions (n, height, width, channels) of inputs, brought to norm 1 whatever their level and contrast."""
    sketches = sketches - (1 - _MEAN_KEPT) * sketches.mean(axis=(1, 2), keepdims=True)
    return sketches / (np.sqrt(np.square(sketches).sum(axis=(1, 2, 3), keepdims=True)) + 1e-30)


@dataclass(frozen=True)
class Likeness:
    """How one kind's sketches are compared.

    `moves` gives each named way in which a copy may be moved, `signatures` a vector that none of them changes, and
    `near` is the greatest distance of a copy.
    """

    moves: Callable[[np.ndarray], list[tuple[str, np.ndarray]]]
    signatures: Callable[[np.ndarray], np.ndarray]
    near: float

    def matches(self, sketches: np.ndarray, known: np.ndarray) -> list[Duplicate]:
        """The `sketches` that copy one of the `known`; an earlier one, if the two are the same array."""
        from sklearn.neighbors import NearestNeighbors  # slow to import, and no prediction needs it

        index = NearestNeighbors(n_neighbors=min(CANDIDATES, len(known)), algorithm="brute").fit(self.signatures(known))
        with blas_threads():
            candidates = np.sort(index.kneighbors(self.signatures(sketches), return_distance=False), axis=1)
        hows = [how for how, _ in self.moves(known[:1])]

        def work(span: slice) -> list[Duplicate]:
            rows, originals = np.arange(span.start, span.stop), candidates[span]
            apart = self.distances(sketches[span], known[originals])
            least = apart.min(axis=2)
            copies = self.close(least, np.quantile(least, 0.75, axis=1, keepdims=True))
            if sketches is known:
                copies &= originals < rows[:, None]
            moves = np.argmax(apart <= least[..., None] + 1e-4, axis=2)  # the plainest of those that tie
            return [
                Duplicate(int(rows[at]), int(originals[at, first]), hows[moves[at, first]])
                for at, first in enumerate(copies.argmax(axis=1))
                if copies[at, first]
            ]

        return [each for found in map_tiles(work, spans(len(sketches), 128)) for each in found]

    def distances(self, sketches: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(n, others, moves): from each sketch, moved in every way, to its own `others`."""
        moved = np.stack([each.reshape(len(each), -1) for _, each in self.moves(sketches)], axis=2).astype(np.float64)
        others = others.reshape(*others.shape[:2], -1).astype(np.float64)
        squares = np.square(others).sum(axis=2)[..., None] + np.square(moved).sum(axis=1)[:, None] - 2 * others @ moved
        return np.sqrt(np.maximum(squares, 0))

    def close(self, distances: np.ndarray, farther: np.ndarray) -> np.ndarray:
        """Whether these are the `distances` of copies, where inputs that are merely alike lie `farther`."""
        return distances < np.clip(_NEARER * farther, _SAME, self.near)
