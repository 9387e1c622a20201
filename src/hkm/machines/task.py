"""What a machine is asked to learn, and how predictions for it are judged."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from sklearn.metrics import r2_score

from hkm.machines.trials import Trials
from hkm.runtime.codec import stored

MAX_SHARPNESS = 60.0


@stored
@dataclass(frozen=True)
class LeftOut:
    """Scores (len(rows), outputs) of the training `rows`, each from a fit that saw neither it nor its group."""

    rows: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Task:
    """Float64 `targets` (n, outputs), one-hot when `classify`; `weights` (n,); and whole-number `groups` (n,).

    Rows of one group never stand on both sides of a validation split. `trials`, if given, is told of every set of
    scores that is judged, on this task or on any part of it.
    """

    targets: np.ndarray
    classify: bool
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    trials: Trials | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: slice | np.ndarray) -> "Task":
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
        order = order[np.argsort(sizes[order] > max(count, len(self) // 2), kind="stable")]
        taken = 1 + np.argmin(np.abs(np.cumsum(sizes[order[:-1]]) - count))
        held = np.isin(groups, order[:taken])
        return np.flatnonzero(~held), np.flatnonzero(held)

    def score(self, scores: np.ndarray) -> float:
        """The weighted accuracy for classes, else R² averaged over the outputs."""
        if self.classify:
            return float(np.average(scores.argmax(axis=1) == self.targets.argmax(axis=1), weights=self.weights))
        return float(r2_score(self.targets, scores, sample_weight=self.weights)) if len(self) > 1 else 0.0

    def loss(self, scores: np.ndarray) -> float:
        """The mean of `losses`, by which every setting is chosen."""
        return float(np.average(self.losses(scores), weights=self.weights))

    def losses(self, scores: np.ndarray, *, choice: str = "machine") -> np.ndarray:
        """Per row: the log-loss at the best sharpness for classes, else the squared error.

        `choice` says, for the `trials`, what is being chosen.
        """
        if self.classify:
            losses = -np.sum(self.targets * special.log_softmax(self.sharpness(scores) * scores, axis=1), axis=1)
        else:
            losses = np.mean((scores - self.targets) ** 2, axis=1)
        if self.trials is not None:
            errors = scores.argmax(axis=1) != self.targets.argmax(axis=1) if self.classify else losses
            self.trials.add((choice, hash(self.targets.tobytes())), losses, errors, self.row_weights, self.units)
        return losses

    def sharpness(self, scores: np.ndarray) -> float:
        """The factor s, an inverse temperature, for which softmax(s * scores) predicts the classes best.

        The true class counts as n / (n + 1) certain, which keeps s finite when the scores make no error.
        """
        doubt = 1 / (len(scores) + 1)
        scores = scores - scores.max(axis=1, keepdims=True)
        wanted = (1 - doubt) * np.sum(self.targets * scores, axis=1) + doubt * scores.mean(axis=1)
        low, high, factor = 0.0, MAX_SHARPNESS, 8.0
        for _ in range(30):  # Newton's method on a convex function, kept inside a bracket
            chance = np.exp(factor * scores)
            chance /= chance.sum(axis=1, keepdims=True)
            mean = np.einsum("ij,ij->i", chance, scores)
            slope = np.average(mean - wanted, weights=self.weights)
            curve = np.average(np.einsum("ij,ij,ij->i", chance, scores, scores) - mean**2, weights=self.weights)
            low, high = (low, factor) if slope > 0 else (factor, high)
            step = factor - slope / max(curve, 1e-300)
            step = step if low < step < high else (low + high) / 2
            if abs(step - factor) < 1e-3 * factor:
                return float(step)
            factor = step
        return float(factor)
