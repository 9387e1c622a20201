"""The recipe for tables: encode the columns, learn a norm, then kernel ridge with that norm's Laplace kernel."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hkm.auto.recipe import Settings
from hkm.auto.table.encoding import LabelColumn, TableEncoding, fit_encoding
from hkm.auto.table.model import TableModel, embed, encode
from hkm.auto.table.norm import MOST_BENT, NormFamily, Parameters, TableNorm
from hkm.auto.table.norm_learning import Schedule, learn, penalty
from hkm.auto.table.norm_shrinking import shrunk
from hkm.data.columns import as_columns
from hkm.machines.regression import Regression
from hkm.machines.ridge import ridge_from_kernel
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import read_whole
from hkm.runtime.progress import stage
from hkm.runtime.resources import DEFAULT_MEMORY, check_room, current, using
from hkm.runtime.tiles import map_tiles

SMALL = 2000  # rows up to which the norm is learned once per fold
MOST_LEARNING_ROWS = 40_000
_LEAST_LEARNING_ROWS = 500
_MOST_CHECKING_ROWS = 1000
_SMALL_BUDGET = DEFAULT_MEMORY // 2
_FOLDS = {"low": 2, "medium": 3, "high": 5}
_SMALL_SCHEDULES = {"low": Schedule(40, 1, 200), "medium": Schedule(80, 1, 300), "high": Schedule(120, 1, 600)}
_LARGE_SCHEDULES = {"low": Schedule(80, 2, 240), "medium": Schedule(250, 2, 320), "high": Schedule(500, 4, 480)}


def fit_table(X: Any, task: Task, settings: Settings) -> TableModel:
    """Fit to an array, a list of rows or a data frame."""
    _check(settings)
    task = replace(task, trials=None)  # the rows that judge the model have no say in its settings
    table = as_columns(read_whole(X))
    if len(table) != len(task):
        raise InputError(f"X has {len(table):,} rows but y has {len(task):,}. They need one entry each per example.")
    rows = np.flatnonzero(task.row_weights)
    if len(rows) < 2:
        raise InputError(f"Fitting needs at least two rows with a weight above zero; got {len(rows)} sample.")
    table, task, like = table if len(rows) == len(task) else table.take(rows), task[rows], settings.like
    encoding = like.encoding if like else fit_encoding(table)
    width = len(encoding.sources)
    row_bytes = 4 * width * (3 if width <= MOST_BENT else 2)  # encoded, and in the norm's coordinates
    check_room(f"A table of {len(task):,} rows and {width:,} encoded columns", len(task) * row_bytes, "use fewer")
    encoded = encode(encoding, table)
    if not encoding.columns:
        warnings.warn(f"No column is of use, so every prediction is the same. {_dropped(encoding)}.", stacklevel=3)

    if like:
        norm, alpha = like.norm, like.relative_alpha
        solution = _solve(norm, encoded, task, alpha, settings.seed)
    else:
        with blas_threads(1):
            family = NormFamily(encoded, encoding.sources if encoding.columns else np.zeros(1, np.intp), settings.seed)
        given, solution = (_fit_small if len(task) <= SMALL else _fit_large)(family, encoded, task, settings)
        norm, alpha = family.norm(given), penalty(given)
    solution = replace(solution, left_out=LeftOut(rows[solution.left_out.rows], solution.left_out.scores))
    return TableModel(encoding, norm, solution, alpha, _choices(encoding, norm, solution, encoded))


def _check(settings: Settings) -> None:
    if not settings.keep_examples:
        raise InputError(
            "A table's model is a sum over its training rows, so it cannot do without them. Drop "
            "keep_examples=False (--no-examples); HyperBFClassifier and HyperBFRegressor keep only centres."
        )
    if settings.symmetry not in ("auto", "none", None):
        raise InputError(f"A table has no symmetry; got symmetry={settings.symmetry!r}. It is for images and series.")
    if settings.network is not None:
        raise InputError("A table's model has no network. For one, use KernelRidgeClassifier with a NetworkKernel.")


def _fit_small(family: NormFamily, X: np.ndarray, task: Task, settings: Settings) -> tuple[Parameters, Solution]:
    """The norm is learned from all rows, and again without each fold, to score that fold."""
    schedule = _small_schedule(task, settings.effort)
    folds = _folds(task, _FOLDS[settings.effort], settings.seed)

    def work(fold: int) -> tuple[Parameters, Solution]:
        given = learn(family, X[folds != fold], task[folds != fold], schedule, settings.seed, lambda _: None)
        return given, _solve(family.norm(given), X, task, penalty(given), settings.seed)

    runs = map_tiles(work, range(-1, folds.max() + 1), label="Learning the norm", tile_bytes=24 * len(X) ** 2)
    (given, solution), *others = runs
    scores = np.full(task.targets.shape, np.nan)
    for fold, (_, other) in enumerate(others):
        unseen = folds[other.left_out.rows] == fold
        scores[other.left_out.rows[unseen]] = other.left_out.scores[unseen]
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    return given, _judged(solution, task, rows, scores[rows])


def _small_schedule(task: Task, effort: str) -> Schedule:
    schedule = _SMALL_SCHEDULES[effort]
    likelihood = 0.0 if task.groups is not None else 1.0 if isinstance(task, Regression) else 0.5
    return replace(schedule, steps=min(schedule.steps, len(task) // 2), likelihood=likelihood)


def _fit_large(family: NormFamily, X: np.ndarray, task: Task, settings: Settings) -> tuple[Parameters, Solution]:
    """One norm, learned without the rows that the solver holds out."""
    kept, held = task.split(task.hold_out_size, settings.seed)
    random, checks = np.random.default_rng(settings.seed), kept[:0]
    if task[kept].units.any():
        kept, checks = (
            kept[part] for part in task[kept].split(min(len(kept) // 6, _MOST_CHECKING_ROWS), settings.seed)
        )
    most = _learning_rows(family, X)
    kept, checks = random.permutation(kept)[:most], random.permutation(checks)[: min(most // 4, _MOST_CHECKING_ROWS)]
    schedule = replace(_LARGE_SCHEDULES[settings.effort], local=task.groups is None)
    with stage("Learning the norm", schedule.steps) as advance, blas_threads(1):
        given = learn(family, X[kept], task[kept], schedule, settings.seed, advance)
        if len(checks):
            given = shrunk(family, given, X[kept], task[kept], X[checks], task[checks])
    solution = _solve(family.norm(given), X, task, penalty(given), settings.seed)
    honest = np.isin(solution.left_out.rows, held)
    return given, _judged(solution, task, solution.left_out.rows[honest], solution.left_out.scores[honest])


def _learning_rows(family: NormFamily, X: np.ndarray) -> int:
    """How many rows the norm is learned from. Each is held in many forms, so a small budget allows fewer."""
    memory, row_bytes = current().memory, 36 * X.shape[1] + 32 * len(family.bent) + 8 * len(family.apart)
    rows = max(0.5 * (memory - X.nbytes) / row_bytes, MOST_LEARNING_ROWS * memory / DEFAULT_MEMORY)
    return int(np.clip(rows, _LEAST_LEARNING_ROWS, MOST_LEARNING_ROWS))


def _folds(task: Task, count: int, seed: int) -> np.ndarray:
    """Each row's fold. Groups stay whole."""
    units = task.units
    return np.random.default_rng(seed).permutation(units.max() + 1)[units] % count


def _solve(norm: TableNorm, X: np.ndarray, task: Task, alpha: float, seed: int) -> Solution:
    Z = embed(norm, X, np.float32)
    allowed = current()
    if allowed.memory < _SMALL_BUDGET:  # the rows, and the solver's shuffled copy, count against it
        allowed = replace(allowed, memory=max(allowed.memory - X.nbytes - 2 * Z.nbytes, allowed.memory // 3))
    with using(allowed):
        return ridge_from_kernel(norm.kernel, Z, task, alpha * task.row_weights.mean(), seed=seed)


def _judged(solution: Solution, task: Task, rows: np.ndarray, scores: np.ndarray) -> Solution:
    return replace(solution, left_out=LeftOut(rows, scores), loss=task[rows].loss(scores))


def _choices(encoding: TableEncoding, norm: TableNorm, solution: Solution, X: np.ndarray) -> dict[str, str]:
    kinds = [
        "category" if isinstance(col, LabelColumn) else "date" if col.date else "number" for col in encoding.columns
    ]
    choices = {"columns": ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds)) or "none"}
    if encoding.dropped:
        choices["left out"] = _dropped(encoding)
    if len(encoding.columns) > 1:
        shares = np.bincount(encoding.sources, norm.influence(X[:: len(X) // SMALL + 1]))
        shares = shares / (shares.sum() or 1)
        choices["weightiest"] = ", ".join(
            f"{encoding.name(encoding.columns[place].position)} {shares[place]:.0%}"
            for place in np.argsort(-shares)[:5]
        )
    centers = 0 if solution.centers is None else len(solution.centers)
    choices["head"] = f"Laplace kernel on {centers:,} rows, penalty {solution.alpha:.2g}, solver {solution.solver}"
    return choices


def _dropped(encoding: TableEncoding, most: int = 20) -> str:
    named = [f"{encoding.name(position)} ({reason})" for position, reason in encoding.dropped.items()]
    return ", ".join(named[:most]) + (f" and {len(named) - most:,} more" if len(named) > most else "")
