"""What a model remembers of its training task, whether or not it keeps the examples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hkm.auto.ordered import Forecast
from hkm.auto.recipe import Model
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression
from hkm.machines.tags import Tags
from hkm.machines.task import LeftOut, Task
from hkm.runtime.codec import stored


@stored
@dataclass(frozen=True)
class Training:
    """`answers` are the classes' numbers or the standardised targets, and `left_out` the recipe's scores of them.

    `sample` holds the features of some `sample_rows`, for a model that asked for `extra_examples`.
    `weights` are those of the fit; `own_weights` are the user's, with nothing for classes or copies. If the examples
    have an order in time, each left-out one was scored from those in earlier `stretches`.
    """

    answers: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    left_out: LeftOut
    sample_rows: np.ndarray | None = None
    sample: np.ndarray | None = None
    own_weights: np.ndarray | None = None
    stretches: np.ndarray | None = None

    @classmethod
    def of(
        cls, model: Model, X: Any, task: Task, seed: int, own_weights: np.ndarray | None, later: Forecast | None
    ) -> "Training":
        groups = model.left_out_groups(task)
        left_out = model.left_out if model.gives_logits else recentred(model.left_out, replace(task, groups=groups))
        left_out, groups, stretches = later or (left_out, groups, None)
        rows, sample = model.extra_examples(X, task, seed) or (None, None)
        return cls(task.answers, task.weights, groups, left_out, rows, sample, own_weights, stretches)

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def task_type(self) -> type[Task]:
        """Each type keeps its answers in an array of its own type."""
        return {"i": Classification, "b": Tags, "f": Regression}[self.answers.dtype.kind]

    @property
    def counted(self) -> np.ndarray:
        """The rows that carry weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def in_turn(self) -> bool:
        """Whether all examples were left out in turn, and not some held out together."""
        return self.left_out.in_turn(len(self.counted))

    @property
    def judged(self) -> Task:
        """The task of the left-out rows, with the weights by which figures are reported."""
        rows = self.left_out.rows
        weights, groups = (None if part is None else part[rows] for part in (self.own_weights, self.groups))
        return replace(self.task(rows), weights=weights, groups=groups)

    def task(self, rows: np.ndarray) -> Task:
        """The task of these rows. If they are all of one group, each is left out alone."""
        targets = self.task_type.targets_of(self.answers[rows], self.left_out.scores.shape[1])
        groups = self.groups[rows] if self.groups is not None and np.ptp(self.groups[rows]) else None
        return self.task_type(targets, None if self.weights is None else self.weights[rows], groups)


def recentred(left_out: LeftOut, task: Task) -> LeftOut:
    """Class scores, less the shift that leaving an example out gives to the shares of the classes.

    The example's own class is always the one that lost a member. Where the inputs say nothing, that alone would make
    every left-out guess wrong, and with the shift undone the guesses are right by chance. A group counts for all its
    rows, or for one if they are alike; the smaller shift is taken, since too large a one gives the label away.
    """
    if not isinstance(task, Classification) or not left_out.in_turn(int(np.count_nonzero(task.row_weights))):
        return left_out
    units, weights = task.units, task.row_weights
    by_rows, by_groups = (_shifts(task, each) for each in (weights, weights / np.bincount(units)[units]))
    smaller = np.abs(by_rows).sum(axis=1, keepdims=True) <= np.abs(by_groups).sum(axis=1, keepdims=True)
    return replace(left_out, scores=left_out.scores + np.where(smaller, by_rows, by_groups)[units[left_out.rows]])


def _shifts(task: Task, weights: np.ndarray) -> np.ndarray:
    """For each unit, the classes' shares less those without it. No shift brings back a class that it holds whole."""
    units = task.units
    sums = np.zeros((units.max() + 1, task.targets.shape[1]))
    np.add.at(sums, units, weights[:, None] * task.targets)
    others = sums.sum(axis=0) - sums
    shifts = sums.sum(axis=0) / weights.sum() - others / others.sum(axis=1, keepdims=True)
    return shifts * np.all((others > 0) | (sums == 0), axis=1, keepdims=True)
