"""Pull a learned norm back towards the plain one, as far as rows that it was not learned from ask."""

import numpy as np

from hkm.auto.table.norm import NormFamily, Parameters
from hkm.auto.table.norm_learning import nearest, penalty
from hkm.machines.task import Task
from hkm.runtime.tiles import map_tiles, spans

_SHARES = (1.0, 0.6, 0.35, 0.2)
_TOGETHER, _NEIGHBOURS = 8, 32


def shrunk(
    family: NormFamily, given: Parameters, X: np.ndarray, task: Task, new: np.ndarray, wanted: Task
) -> Parameters:
    """`given`, scaled down for as long as the rows `X` predict the rows `new` within a standard error of their best."""
    chosen, best, weights = given, None, wanted.row_weights / wanted.row_weights.sum()
    for share in _SHARES:
        trial = {name: share * part for name, part in given.items()}
        losses = wanted.losses(local_scores(family, trial, X, task, new))
        if best is None or (excess := weights @ (losses - best)) < 0:
            best = losses
        elif excess > np.linalg.norm(weights * (losses - best - excess)):
            break
        chosen = trial
    return chosen


def local_scores(family: NormFamily, given: Parameters, X: np.ndarray, task: Task, new: np.ndarray) -> np.ndarray:
    """Ridge predictions for `new`, a few at a time from their neighbours in `X`, which stand in for the whole table."""
    norm, ridge = family.norm(given), penalty(given) * task.row_weights.mean() / task.row_weights
    Z, queries, block = norm(X), norm(new), norm.kernel.block

    def work(span: slice) -> np.ndarray:
        rows = np.unique(nearest(Z, queries[span], _NEIGHBOURS))
        C = block(Z[rows], Z[rows]) + 1 + np.diag(ridge[rows])
        return (block(queries[span], Z[rows]) + 1) @ np.linalg.solve(C, task.targets[rows])

    return np.vstack(list(map_tiles(work, spans(len(new), _TOGETHER))))
