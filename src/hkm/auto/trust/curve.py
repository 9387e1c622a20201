"""The learning curve: what the model's machine scores with fewer of its examples."""

import numpy as np

from hkm.auto.trust.examples import Examples, manageable
from hkm.auto.trust.training import Training, recentred
from hkm.machines.dual import solve_closed
from hkm.machines.task import Task
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.tiles import map_tiles

_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_LEAST = 8


def learning_curve(examples: Examples, training: Training, score: float) -> tuple[np.ndarray, np.ndarray]:
    """Counts of examples and their scores, ending with all of them and the model's own `score`.

    A point is a mean over random sets of whole groups. Each is judged on the same examples, its own being left out in
    turn. The features stay those that all the examples chose.
    """
    examples = manageable(examples, training)
    task, gram = training.task(examples.rows), examples.gram()
    units = task.units

    def judge(draw: tuple[float, int]) -> tuple[int, float]:
        share, seed = draw
        chosen = shuffle_rows(units.max() + 1, seed)[units] < max(2, share * (units.max() + 1))
        return int(chosen.sum()), _score(gram, task, np.flatnonzero(chosen), examples.alpha)

    shares = [share for share in _SHARES if share * len(task) >= _LEAST and share * (units.max() + 1) >= 2]
    points = [np.mean(list(map_tiles(judge, [(share, seed) for seed in range(6)])), axis=0) for share in shares]
    counts, scores = np.array([*points, judge((1, 0))]).T
    if len(examples) < len(training.counted) and training.stretches is None:
        return np.append(counts, len(training.counted)), np.append(scores, score)
    return counts, scores - (scores[-1] - score)  # whatever flatters the last point flatters the others too


def _score(gram: np.ndarray, task: Task, rows: np.ndarray, alpha: float) -> float:
    solution = solve_closed(gram[np.ix_(rows, rows)], task[rows], alpha, 0)
    scores = gram[:, rows] @ solution.coef + solution.intercept
    scores[rows] = recentred(solution.left_out, task[rows]).scores
    return task.score(scores)
