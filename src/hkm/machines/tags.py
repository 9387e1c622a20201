"""The task of giving each example any number of tags: a sigmoid link and a log-loss for each."""

from typing import Any

import numpy as np
from scipy import special

from hkm.data.copies import first_equal
from hkm.machines.labelling import Calibration, Labelling, label_figures, surprise
from hkm.machines.likelihood import Bernoulli

_NEWTON_STEPS, _TOLERANCE = 50, 1e-6
_LEAST_SLOPE = 1e-6  # a tag that the scores say nothing about gets its base rate, and the order of its scores stays


class Tags(Labelling):
    """The targets are an indicator matrix, and so are the answers."""

    name = "tags"
    likelihood = Bernoulli()

    @property
    def answers(self) -> np.ndarray:
        return self.targets > 0

    @staticmethod
    def targets_of(answers: np.ndarray, outputs: int) -> np.ndarray:
        return answers.astype(np.float64)

    @staticmethod
    def link(logits: np.ndarray) -> np.ndarray:
        return special.expit(logits)

    @staticmethod
    def choose(chances: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
        return chances >= (0.5 if thresholds is None else np.nan_to_num(thresholds, nan=0.5))

    @staticmethod
    def rivalry(chances: np.ndarray, thresholds: np.ndarray, label: int) -> np.ndarray:
        return np.ones(len(chances))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return self.calibrate(scores).logits(scores) >= 0

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return self.log_losses(self.link(self.calibrate(scores).logits(scores)))

    def log_losses(self, chances: np.ndarray) -> np.ndarray:
        return surprise(np.where(self.answers, chances, 1 - chances)).mean(axis=1)

    def peers(self) -> np.ndarray:
        """Those with the same tags; but rare combinations are many, so never fewer than a tenth of all rows."""
        alike = first_equal(self.targets)
        return np.maximum(np.bincount(alike)[alike], len(self) / 10)

    def commonest(self) -> float:
        return float(np.bincount(first_equal(self.targets), self.row_weights).max() / self.row_weights.sum())

    def balanced_accuracy(self, answers: np.ndarray) -> float:
        """Each tag's, averaged."""
        absences = Tags(1 - self.targets, self.weights).recalls(~answers)
        return float(np.nanmean([self.recalls(answers), absences], axis=0).mean())

    def calibrate(self, scores: np.ndarray) -> Calibration:
        """Platt's scaling of each tag: a logistic regression on its score, with targets pulled off 0 and 1."""
        weights = (self.row_weights / self.row_weights.mean())[:, None]
        present = np.sum(weights * self.targets, axis=0)
        wanted = np.where(self.answers, (present + 1) / (present + 2), 1 / (len(self) - present + 2))
        base = special.logit(np.sum(weights * wanted, axis=0) / len(self))
        mean, spread = scores.mean(axis=0), scores.std(axis=0) + 1e-12
        slopes, offsets = _logistic_lines((scores - mean) / spread, wanted, weights, base)
        useless = slopes < _LEAST_SLOPE
        slopes, offsets = np.where(useless, _LEAST_SLOPE, slopes / spread), np.where(useless, base, offsets)
        return Calibration(1 / slopes, offsets - slopes * mean)


def _logistic_lines(x: np.ndarray, wanted: np.ndarray, weights: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Each column's slope and offset, by Newton's method from a flat line at `base`. A step that fails is halved."""

    def losses(line: np.ndarray) -> np.ndarray:
        logits = line[0] * x + line[1]
        return np.sum(weights * (np.logaddexp(0, logits) - wanted * logits), axis=0)

    line, lengths = np.array([np.zeros_like(base), base]), np.ones_like(base)
    terms, loss = np.array([x, np.ones_like(x)]), losses(line)
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(line[0] * x + line[1])
        gradient = np.einsum("ank,nk->ka", terms, weights * (chances - wanted))
        hessian = np.einsum("ank,bnk,nk->kab", terms, terms, weights * chances * (1 - chances)) + 1e-9 * np.eye(2)
        step = lengths * np.linalg.solve(hessian, gradient[..., None])[..., 0].T
        if np.abs(step).max() < _TOLERANCE:
            break
        tried = losses(line - step)
        better = tried <= loss
        line, loss = np.where(better, line - step, line), np.minimum(tried, loss)
        lengths = np.where(better, 1, lengths / 2)
    return line


def tag_figures(y: np.ndarray, predicted: np.ndarray, names: list[Any]) -> dict[str, Any]:
    """Each tag's count, recall, precision and F1. A figure that the data leaves undefined is None."""
    return {
        name: label_figures(int(np.sum(truth & guess)), int(truth.sum()), int(guess.sum()))
        for name, truth, guess in zip(names, y.T > 0, predicted.T > 0)
    }
