"""The recipe for tables: encode the columns, fit the task's kind of head, and weigh the columns."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hkm.auto.recipe import Settings
from hkm.auto.table.classification import fit_classification
from hkm.auto.table.curves import note_a_curve
from hkm.auto.table.encoding import LabelColumn, TableEncoding, fit_encoding
from hkm.auto.table.importances import norm_shares, permutation_importances
from hkm.auto.table.model import Fitted, TableModel, encode
from hkm.auto.table.norm import MOST_BENT
from hkm.auto.table.regression import fit_regression
from hkm.data.columns import as_columns
from hkm.machines.task import LeftOut, Task
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import read_whole
from hkm.runtime.resources import check_room

_COLUMNS_NAMED = 5


def fit_table(X: Any, task: Task, settings: Settings) -> TableModel:
    """Fit to an array, a list of rows or a data frame."""
    _check(settings)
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
    note_a_curve(table)
    if not encoding.columns:
        warnings.warn(f"No column is of use, so every prediction is the same. {_dropped(encoding)}.", stacklevel=3)

    sources = encoding.sources if encoding.columns else np.zeros(1, np.intp)
    fitted = (fit_regression if task.likelihood is None else fit_classification)(encoded, sources, task, settings)
    importances = np.zeros(encoding.count)
    if encoding.columns:
        guesses = norm_shares(fitted.norm, encoded, sources)
        shares = permutation_importances(fitted.judges, encoded, task, sources, guesses, settings.seed)
        importances[[column.position for column in encoding.columns]] = shares
    left_out = fitted.solution.left_out
    return TableModel(
        encoding=encoding,
        norm=fitted.norm,
        solution=replace(fitted.solution, left_out=LeftOut(rows[left_out.rows], left_out.scores)),
        relative_alpha=fitted.relative_alpha,
        choices=_choices(encoding, fitted, importances),
        logistic=fitted.logistic,
        importances=importances,
    )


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


def _choices(encoding: TableEncoding, fitted: Fitted, importances: np.ndarray) -> dict[str, str]:
    kinds = [
        "category" if isinstance(col, LabelColumn) else "date" if col.date else "number" for col in encoding.columns
    ]
    choices = {"columns": ", ".join(f"{kinds.count(kind):,} {kind}" for kind in dict.fromkeys(kinds)) or "none"}
    if encoding.dropped:
        choices["left out"] = _dropped(encoding)
    if len(encoding.columns) > 1:
        best = [place for place in np.argsort(-importances, kind="stable")[:_COLUMNS_NAMED] if importances[place]]
        choices["weightiest"] = ", ".join(f"{encoding.name(place)} {importances[place]:.0%}" for place in best)
    heads, solution = [] if fitted.logistic is None else [str(fitted.logistic)], fitted.solution
    if centers := len(solution.coef):
        heads.append(f"Laplace kernel on {centers:,} rows, penalty {solution.alpha:.2g}, solver {solution.solver}")
    choices["head"] = "; with ridge by a ".join(heads)
    return choices


def _dropped(encoding: TableEncoding, most: int = 20) -> str:
    named = [f"{encoding.name(position)} ({reason})" for position, reason in encoding.dropped.items()]
    return ", ".join(named[:most]) + (f" and {len(named) - most:,} more" if len(named) > most else "")
