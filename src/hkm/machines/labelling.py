"""What tasks share whose targets are 0 or 1: a link from scores to probabilities, decisions, and their metrics."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from hkm.machines.task import Task

_LEAST_CHANCE = 1e-15  # at which the log-loss is cut off


class Calibration(NamedTuple):
    """Scores become logits as bent(scores) / temperature + offsets. The last two are one number, or one per output.

    A least-squares score estimates a probability, whose logarithm falls ever faster towards zero. A straight line
    cannot follow that, and leaves a floor under the probabilities. A `bend` b makes it asinh(b score) / asinh(b).
    """

    temperature: Any
    offsets: Any = 0.0
    bend: float = 0.0

    def bent(self, scores: np.ndarray) -> np.ndarray:
        return np.arcsinh(self.bend * scores) / np.arcsinh(self.bend) if self.bend else scores

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.bent(scores) / self.temperature + self.offsets

    def scores(self, logits: np.ndarray) -> np.ndarray:
        bent = (logits - self.offsets) * self.temperature
        return np.sinh(bent * np.arcsinh(self.bend)) / self.bend if self.bend else bent


class Labelling(Task):
    """Each output stands for a label that an example has or lacks."""

    @abstractmethod
    def calibrate(self, scores: np.ndarray) -> Calibration:
        """That under which `scores` predict these targets best."""

    @staticmethod
    @abstractmethod
    def link(logits: np.ndarray) -> np.ndarray:
        """The labels' probabilities."""

    @staticmethod
    @abstractmethod
    def choose(chances: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
        """The answers for these probabilities. `thresholds` has one for each label, or NaN for the usual rule."""

    @staticmethod
    @abstractmethod
    def rivalry(chances: np.ndarray, thresholds: np.ndarray, label: int) -> np.ndarray:
        """How many times its threshold each row's probability of `label` must be, for that label to be chosen."""

    @abstractmethod
    def commonest(self) -> float:
        """The accuracy of always giving the commonest answer."""

    @abstractmethod
    def log_losses(self, chances: np.ndarray) -> np.ndarray:
        """Each row's, for these probabilities."""

    @abstractmethod
    def balanced_accuracy(self, answers: np.ndarray) -> float: ...

    def hits(self, answers: np.ndarray) -> np.ndarray:
        """Whether each row's answer is wholly right."""
        return (answers == self.answers).reshape(len(self), -1).all(axis=1)

    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        return ~self.hits(self.decide(scores))

    def score(self, scores: np.ndarray) -> float:
        """The accuracy."""
        return float(np.average(~self.row_errors(scores), weights=self.weights))

    @staticmethod
    def score_text(score: float) -> str:
        return f"{score:.1%} accuracy"

    def recalls(self, answers: np.ndarray) -> np.ndarray:
        """For each label, the share of the rows that have it in which it was found; NaN if none has it."""
        found = self.row_weights @ (self.targets * self.targets_of(answers, self.targets.shape[1]))
        totals = self.row_weights @ self.targets
        return found / np.where(totals > 0, totals, np.nan)

    def ranked_labels(self, names: list[Any]) -> np.ndarray:
        """Those whose ranking of the rows is judged: all that some rows have and others lack."""
        counts = self.targets[self.row_weights > 0].sum(axis=0)
        return np.flatnonzero((counts > 0) & (counts < np.count_nonzero(self.row_weights)))

    def metrics(self, chances: np.ndarray, answers: np.ndarray, names: list[Any]) -> dict[str, Any]:
        """The figures for these probabilities and the `answers` chosen from them. An undefined one is NaN."""
        each = [_areas(self.targets[:, at], chances[:, at], self.row_weights) for at in self.ranked_labels(names)]
        auc, average_precision = np.mean(each, axis=0).tolist() if each else (np.nan, np.nan)
        return {
            "accuracy": float(np.average(self.hits(answers), weights=self.weights)),
            "balanced_accuracy": self.balanced_accuracy(answers),
            "auc": auc,
            "average_precision": average_precision,
            "log_loss": float(np.average(self.log_losses(chances), weights=self.weights)),
            "recall": dict(zip(names, self.recalls(answers).tolist())),
        }


def _areas(present: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """One label's AUC and average precision, as scikit-learn has them. Its checks would outlast a small fit."""
    ranks = np.unique(-chances, return_inverse=True)[1]
    hits, misses = (np.bincount(ranks, weights * part) for part in (present, 1 - present))
    found, flagged = np.cumsum(hits), np.cumsum(hits + misses)
    precisions = found / np.where(flagged > 0, flagged, 1)
    return misses @ (found - hits / 2) / (found[-1] * misses.sum()), hits @ precisions / found[-1]


def surprise(chances: np.ndarray) -> np.ndarray:
    """-log p, kept finite."""
    return -np.log(np.maximum(chances, _LEAST_CHANCE))


def label_figures(found: int, present: int, guessed: int) -> dict[str, Any]:
    """For a label that was `guessed` so often, and `found` in so many of the examples where it is `present`."""
    return {
        "examples": present,
        "recall": found / present if present else None,
        "precision": found / guessed if guessed else None,
        "f1": 2 * found / (present + guessed) if present + guessed else None,
    }
