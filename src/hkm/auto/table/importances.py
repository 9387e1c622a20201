"""How much each column adds to left-out predictions: the rise in loss when its cells are taken from other rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hkm.auto.table.norm import TableNorm
from hkm.machines.task import Task
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.tiles import map_tiles

_ROWS = 900  # predictions for each column; a smaller table's rows are used several times
_MOST_REPEATS = 5
_MOST_ALONE = 40  # columns that are tried one by one, so that a wide table costs no more than a narrow one
_GUESSING_ROWS = 2000


class Judge(NamedTuple):
    """A function from encoded rows to scores, and the training `rows` that had no part in it."""

    scores: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray


def norm_shares(norm: TableNorm, X: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Each column's share of the distances between the encoded rows `X`."""
    lengths = np.bincount(sources, norm.influence(X[draw_rows(len(X), _GUESSING_ROWS)]))
    return lengths / (lengths.sum() or 1)


def permutation_importances(
    judges: Sequence[Judge], X: np.ndarray, task: Task, sources: np.ndarray, guesses: np.ndarray, seed: int
) -> np.ndarray:
    """A share for each column that `sources` names; they add up to 1.

    The columns with the least `guesses` are permuted together, and divide what they earn by those guesses.
    """
    random, peers = generator(seed), task.peers()
    judged = np.concatenate([judge.rows for judge in judges])
    # Rows of a rare class are drawn more often, and count for less in return.
    chances = np.maximum(peers, 1) ** -0.5
    chances = np.minimum(chances * _ROWS / chances[judged].sum(), 1)
    repeats = int(np.clip(_ROWS // len(judged), 1, _MOST_REPEATS))
    drawn = [np.tile(judge.rows[random.random(len(judge.rows)) < chances[judge.rows]], repeats) for judge in judges]
    donors = [random.integers(len(X), size=len(rows)) for rows in drawn]
    all_drawn = np.concatenate(drawn)
    weights = task.row_weights[all_drawn] / chances[all_drawn]

    def loss(columns: np.ndarray) -> float:
        swapped = np.isin(sources, columns)
        parts = [
            judge.scores(np.where(swapped, X[others], X[rows]))
            for judge, rows, others in zip(judges, drawn, donors)
            if len(rows)
        ]
        scores, targets = np.vstack(parts), task.targets[all_drawn]
        if task.likelihood is None:
            return float(weights @ np.mean((scores - targets) ** 2, axis=1))
        return float(weights @ task.likelihood.losses(scores, targets))

    order = np.argsort(-guesses, kind="stable")
    sets = np.split(order, np.arange(1, min(len(order), _MOST_ALONE + 1)))
    whole, *losses = map_tiles(loss, [order[:0], *sets])
    rises = np.zeros(len(guesses))
    for columns, permuted in zip(sets, losses):
        within = guesses[columns] + 1e-12
        rises[columns] = max(permuted - whole, 0) * within / within.sum()
    return rises / rises.sum() if rises.any() else np.full(len(rises), 1 / len(rises))
