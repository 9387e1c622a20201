"""What a machine is asked to learn. Each type of task owns its targets, its loss, its link and its metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from hkm.machines.likelihood import Likelihood
from hkm.machines.trials import Trials
from hkm.runtime.codec import stored


@stored
@dataclass(frozen=True)
class LeftOut:
    """Scores (len(rows), outputs) of the training `rows`, each from a fit that saw neither it nor its group.

    So many more rows were left out too, but are `withheld`, since the features learned from their labels.
    """

    rows: np.ndarray
    scores: np.ndarray
    withheld: int = 0

    def __getitem__(self, places: np.ndarray) -> "LeftOut":
        return replace(self, rows=self.rows[places], scores=self.scores[places])

    def in_turn(self, count: int) -> bool:
        """Whether all `count` rows were left out in turn, and not some held out together."""
        return len(self.rows) + self.withheld >= count


@dataclass(frozen=True)
class Task(ABC):
    """Float64 `targets` (n, outputs), `weights` (n,) and whole-number `groups` (n,).

    Rows of one group never stand on both sides of a validation split. `trials`, if given, is told of every set of
    scores that is judged, on this task or on any part of it.
    """

    targets: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    trials: Trials | None = None

    name: ClassVar[str]
    likelihood: ClassVar[Likelihood | None] = None  # of a logistic head; None stands for least squares

    @property
    @abstractmethod
    def answers(self) -> np.ndarray:
        """The targets in the compact form that a model keeps."""

    @staticmethod
    @abstractmethod
    def targets_of(answers: np.ndarray, outputs: int) -> np.ndarray:
        """The inverse of `answers`."""

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The answers that `scores` stand for."""

    @abstractmethod
    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        """Each row's loss, by which settings are chosen."""

    @abstractmethod
    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        """Each row's error, whose mean `score` falls short of 1 by."""

    @abstractmethod
    def score(self, scores: np.ndarray) -> float:
        """The weighted figure that scikit-learn's `score` gives."""

    @staticmethod
    @abstractmethod
    def score_text(score: float) -> str:
        """A `score` with its name, for people."""

    @abstractmethod
    def peers(self) -> np.ndarray:
        """For each row, about how many rows have a target like its own."""

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        weights, groups = (None if part is None else part[rows] for part in (self.weights, self.groups))
        return replace(self, targets=self.targets[rows], weights=weights, groups=groups)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def units(self) -> np.ndarray:
        """For each row, the number from 0 of its group, or its own where there are no groups."""
        return np.arange(len(self)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    @property
    def hold_out_size(self) -> int:
        """A fifth of a small task, a tenth of a larger one, and at most 5,000 rows."""
        return max(1, min(len(self) // 5, 1000), min(len(self) // 10, 5000))

    def split(self, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Sorted rows to keep, and about `count` drawn rows to hold out, in whole groups. Neither part is empty."""
        groups = self.units
        sizes = np.bincount(groups)
        order = np.random.default_rng(seed).permutation(len(sizes))
        too_large = sizes[order] > max(count, len(self) // 2)
        order = order[np.argsort(too_large, kind="stable")]
        taken = 1 + np.argmin(np.abs(np.cumsum(sizes[order[:-1]]) - count))
        held = np.isin(groups, order[:taken])
        return np.flatnonzero(~held), np.flatnonzero(held)

    def loss(self, scores: np.ndarray) -> float:
        """The weighted mean of `losses`."""
        return float(np.average(self.losses(scores), weights=self.weights))

    def losses(self, scores: np.ndarray, *, choice: str = "machine") -> np.ndarray:
        """The `row_losses` of a candidate, which is recorded in the `trials` as one for this `choice`."""
        losses = self.row_losses(scores)
        if self.trials is not None:
            contest = choice, hash(self.targets.tobytes())
            self.trials.add(contest, losses, self.row_errors(scores), self.row_weights, self.units)
        return losses
