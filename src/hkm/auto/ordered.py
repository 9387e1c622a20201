"""Judging a model as it will be used: on examples that are later than all it has learned from.

The latest examples are cut into stretches of time, and each is scored by a fit to all that came before it.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.recipe import Model
from hkm.machines.classification import Classification
from hkm.machines.labelling import Labelling
from hkm.machines.task import LeftOut, Task
from hkm.runtime.errors import InputError
from hkm.runtime.source import take

# Each stretch costs a fit. Several keep one odd season from setting every figure, and keep each fit near the final one.
_STRETCHES, _STRETCH_SHARE = 3, 0.1
_ENOUGH = 5000  # examples to judge, after which no earlier stretch is added
_PERIODS = 3  # in a stretch, which count as groups, since errors that are close in time are not independent


class Forecast(NamedTuple):
    """The scores of the latest examples; and for all examples their `groups`, and their `stretches` from 0."""

    left_out: LeftOut
    groups: np.ndarray
    stretches: np.ndarray


def stretches_of(task: Task, times: np.ndarray) -> np.ndarray:
    """Each example's stretch: 0 for the early ones, which are never judged. Those of one moment stay together."""
    moments = np.sort(times[task.row_weights > 0])
    starts = 1 + np.flatnonzero(np.diff(moments))
    if not len(starts):
        raise InputError("order has one value for all the examples, so none is later than another.")
    size = min(_STRETCH_SHARE * len(moments), _ENOUGH)
    wanted = len(moments) - size * np.arange(1, 1 + min(_STRETCHES, np.ceil(_ENOUGH / size)))
    cuts = np.unique(starts[np.abs(starts - wanted[:, None]).argmin(axis=1)])
    stretches = np.searchsorted(moments[cuts], times, side="right")
    for stretch in range(1, len(cuts) + 1):
        if len(np.unique(task.units[_past_weights(task, stretches, stretch) > 0])) < 2:
            what = "groups that end" if task.groups is not None else "examples"
            raise InputError(f"With order, there must be two or more {what} before the latest examples begin.")
    return stretches


def _past_weights(task: Task, stretches: np.ndarray, stretch: int) -> np.ndarray:
    """Zero for the examples of this stretch or a later one, and for all that share a group with one of this."""
    return task.row_weights * (stretches < stretch) * ~np.isin(task.units, task.units[stretches == stretch])


def forecast(fit: Callable[[Task], Model], final: Model, X: Any, task: Task, times: np.ndarray) -> Forecast:
    """The latest examples' scores under models that `fit` earlier ones, on the scale of the `final` model's."""
    stretches, counted = stretches_of(task, times), task.row_weights > 0
    scores = np.zeros(task.targets.shape)
    for stretch in range(1, stretches.max() + 1):
        rows = np.flatnonzero(counted & (stretches == stretch))
        with warnings.catch_warnings(action="ignore"):  # the final fit has said what there is to say of this data
            past = fit(replace(task, weights=_past_weights(task, stretches, stretch)))
            scores[rows] = past.scores(take(X, rows))
        if isinstance(task, Labelling):
            theirs, ours = (task[model.left_out.rows].calibrate(model.left_out.scores) for model in (past, final))
            scores[rows] = ours.scores(theirs.logits(scores[rows]))
    rows = _foreseeable(task, stretches, np.flatnonzero(counted & (stretches > 0)))
    groups = replace(task, groups=final.left_out_groups(task)).units
    if task.groups is None:
        periods = np.arange(len(rows)) * (_PERIODS * stretches.max()) // len(rows)
        groups[rows[np.argsort(times[rows], kind="stable")]] = len(task) + periods
    return Forecast(LeftOut(rows, scores[rows]), groups, stretches.astype(np.int8))


def _foreseeable(task: Task, stretches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Without the rows of a class that was new in their stretch. They say nothing of a model that knows it."""
    if not isinstance(task, Classification):
        return rows
    seen = np.array([_past_weights(task, stretches, each) @ task.targets > 0 for each in range(stretches.max() + 1)])
    new = ~seen[stretches[rows], task.targets[rows].argmax(axis=1)]
    if not new.any() or new.all():
        return rows
    warnings.warn(
        f"{np.count_nonzero(new):,} of the latest examples are of a class that had not occurred before them. The model "
        "has learned from them, but its figures leave them out.",
        stacklevel=2,
    )
    return rows[~new]
