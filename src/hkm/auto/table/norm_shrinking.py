"""Pull a learned norm back towards the plain one, as far as rows that it was not learned from ask."""

import numpy as np

from hkm.auto.table.norm import NormFamily, Parameters
from hkm.auto.table.norm_learning import nearest, penalty
from hkm.auto.table.ridge_fit import ridge_judge
from hkm.machines.task import Task
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, spans

_SHARES = (1.0, 0.6, 0.35, 0.2)
_TOGETHER, _NEIGHBOURS = 8, 32
_FOLD_SHARES = (0.0, 0.5, 1.0)
_FITTED_ROWS, _JUDGED_ROWS = 800, 700  # of each fold's trial; enough to rank three norms, for a tenth of the fit's time
_TIE = 3.0  # nats over all the judged rows, within which two norms count as equally good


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


def shrunk_on_folds(
    family: NormFamily, learned: list[Parameters], X: np.ndarray, task: Task, folds: list[np.ndarray]
) -> list[Parameters]:
    """The norms that were `learned` without each fold, at the least share that predicts the folds about the best.

    Where the plain norm already parts the classes, a learned one has only dropped columns that it had no need of. The
    plain one keeps them, and so still works when a few of them change.
    """
    judged = [draw_rows(fold, _JUDGED_ROWS) for fold in folds]
    wanted = task[np.concatenate(judged)]

    def scaled(share: float) -> list[Parameters]:
        return [{name: part if name == "alpha" else share * part for name, part in each.items()} for each in learned]

    def total_loss(share: float) -> float:
        scores = [
            ridge_judge(family.norm(given), X, task, penalty(given), fold, _FITTED_ROWS).scores(X[rows])
            for given, fold, rows in zip(scaled(share), folds, judged)
        ]
        return wanted.loss(np.vstack(scores)) * len(wanted)

    losses = list(map_tiles(total_loss, _FOLD_SHARES, tile_bytes=16 * _FITTED_ROWS**2))
    return scaled(next(share for share, loss in zip(_FOLD_SHARES, losses) if loss <= min(losses) + _TIE))


def local_scores(family: NormFamily, given: Parameters, X: np.ndarray, task: Task, new: np.ndarray) -> np.ndarray:
    """Ridge predictions for `new`, a few at a time from their neighbours in `X`, which stand in for the whole table."""
    norm, ridge = family.norm(given), penalty(given) * task.row_weights.mean() / task.row_weights
    Z, queries, block = norm(X), norm(new), norm.kernel.block

    def work(span: slice) -> np.ndarray:
        rows = np.unique(nearest(Z, queries[span], _NEIGHBOURS))
        C = block(Z[rows], Z[rows]) + 1 + np.diag(ridge[rows])
        return (block(queries[span], Z[rows]) + 1) @ np.linalg.solve(C, task.targets[rows])

    return np.vstack(list(map_tiles(work, spans(len(new), _TOGETHER))))
