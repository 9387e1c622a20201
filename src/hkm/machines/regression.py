"""The task of predicting numbers: no link, and the squared error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.machines.task import Task
from hkm.runtime.errors import InputError


class Regression(Task):
    """The answers are the targets themselves."""

    name = "regression"

    @property
    def answers(self) -> np.ndarray:
        return self.targets

    @staticmethod
    def targets_of(answers: np.ndarray, outputs: int) -> np.ndarray:
        return answers

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return np.mean((scores - self.targets) ** 2, axis=1)

    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        return self.row_losses(scores)

    def score(self, scores: np.ndarray) -> float:
        """R², averaged over the outputs."""
        from sklearn.metrics import r2_score  # slow to import, and no prediction needs it

        return float(r2_score(self.targets, scores, sample_weight=self.weights)) if len(self) > 1 else 0.0

    @staticmethod
    def score_text(score: float) -> str:
        return f"an R² of {score:.3f}"

    def peers(self) -> np.ndarray:
        """Half of all rows, as if they were split at the median."""
        return np.full(len(self), len(self) / 2)

    def metrics(self, predicted: np.ndarray) -> dict[str, float]:
        """RMSE, MAE and R², each the mean of the outputs' own."""
        errors = np.abs(predicted - self.targets)
        return {
            "rmse": float(np.sqrt(np.average(errors**2, axis=0, weights=self.weights)).mean()),
            "mae": float(np.average(errors, axis=0, weights=self.weights).mean()),
            "r2": self.score(predicted),
        }

    def mean_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Each output's weighted mean and deviation. One that varies by rounding at most gets a scale of 1."""
        mean = np.average(self.targets, axis=0, weights=self.weights)
        deviation = np.sqrt(np.average((self.targets - mean) ** 2, axis=0, weights=self.weights))
        return mean, np.where(deviation > 1e-14 * np.abs(mean), deviation, 1.0)


def regression_figures(y: np.ndarray, predicted: np.ndarray, targets: Sequence[str]) -> dict[str, Any]:
    """With several targets, each figure is the mean of the targets' own."""
    y, predicted = y.reshape(len(y), -1), predicted.reshape(len(y), -1)
    if y.shape != predicted.shape:
        raise InputError(f"The model predicts {predicted.shape[1]} targets, but the data has {y.shape[1]}.")
    squared, spread = np.mean((y - predicted) ** 2, axis=0), y.var(axis=0)
    each = {
        "rmse": np.sqrt(squared),
        "mae": np.abs(y - predicted).mean(axis=0),
        "r2": 1 - squared / np.where(spread > 0, spread, np.nan),
    }
    figures: dict[str, Any] = {"examples": len(y), **{key: float(values.mean()) for key, values in each.items()}}
    if y.shape[1] > 1:
        names = targets or [str(number) for number in range(1, y.shape[1] + 1)]
        figures["per_target"] = {name: dict(zip(each, own)) for name, *own in zip(names, *each.values())}
    return figures
