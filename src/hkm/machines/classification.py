"""The task of telling classes apart: one-hot targets, a softmax link and the log-loss."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from hkm.machines.likelihood import Softmax
from hkm.machines.task import Task

# The bracket and the start of the search for 1 / temperature. Least-squares scores lie about between 0 and 1.
_COLDEST, _START = 60.0, 8.0
_NEWTON_STEPS, _TOLERANCE = 30, 1e-3


class Classification(Task):
    """The targets are one-hot, and the answers are the classes' numbers."""

    name = "classification"
    likelihood = Softmax()

    @property
    def answers(self) -> np.ndarray:
        return self.targets.argmax(axis=1).astype(np.int32)

    @staticmethod
    def targets_of(answers: np.ndarray, outputs: int) -> np.ndarray:
        return (answers[:, None] == np.arange(outputs)).astype(np.float64)

    @staticmethod
    def decide(scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    @staticmethod
    def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
        """The link."""
        return special.softmax(scores / temperature, axis=1)

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        """The log-loss at the best temperature."""
        return -np.sum(self.targets * special.log_softmax(scores / self.temperature(scores), axis=1), axis=1)

    def row_errors(self, scores: np.ndarray) -> np.ndarray:
        return self.decide(scores) != self.answers

    def score(self, scores: np.ndarray) -> float:
        """The accuracy."""
        return float(np.average(~self.row_errors(scores), weights=self.weights))

    def peers(self) -> np.ndarray:
        return self.targets @ self.targets.sum(axis=0)

    def temperature(self, scores: np.ndarray) -> float:
        """The T for which softmax(scores / T) predicts the classes best.

        The true class counts as n / (n + 1) certain, which keeps T above 0 when the scores make no error.
        """
        doubt = 1 / (len(scores) + 1)
        scores = scores - scores.max(axis=1, keepdims=True)
        wanted = (1 - doubt) * np.sum(self.targets * scores, axis=1) + doubt * scores.mean(axis=1)
        low, high, inverse = 0.0, _COLDEST, _START
        for _ in range(_NEWTON_STEPS):  # the loss is convex in 1 / T, and each step is kept inside a bracket
            chance = np.exp(inverse * scores)
            chance /= chance.sum(axis=1, keepdims=True)
            mean = np.einsum("ij,ij->i", chance, scores)
            slope = np.average(mean - wanted, weights=self.weights)
            curve = np.average(np.einsum("ij,ij,ij->i", chance, scores, scores) - mean**2, weights=self.weights)
            low, high = (low, inverse) if slope > 0 else (inverse, high)
            step = inverse - slope / max(curve, 1e-300)
            step = step if low < step < high else (low + high) / 2
            if abs(step - inverse) < _TOLERANCE * inverse:
                return float(1 / step)
            inverse = step
        return float(1 / inverse)


def class_figures(y: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    """Accuracy overall and by class, and the confusions. A figure that the data leaves undefined is None."""
    truths, guesses = y.tolist(), predicted.tolist()
    pairs, present, guessed = Counter(zip(truths, guesses)), Counter(truths), Counter(guesses)
    per_class = {
        name: {
            "examples": present[name],
            "recall": _share(pairs[name, name], present[name]),
            "precision": _share(pairs[name, name], guessed[name]),
            "f1": _share(2 * pairs[name, name], present[name] + guessed[name]),
        }
        for name in dict.fromkeys([*classes.tolist(), *present])
    }
    return {
        "examples": len(y),
        "accuracy": sum(pairs[name, name] for name in present) / len(y),
        "balanced_accuracy": sum(pairs[name, name] / count for name, count in present.items()) / len(present),
        "per_class": per_class,
        "confusions": [
            {"true": truth, "predicted": guess, "count": count}
            for (truth, guess), count in pairs.most_common()
            if truth != guess
        ],
    }


def reliability(chances: np.ndarray, labels: np.ndarray, bins: int = 15) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each even bin of the top probability that is not empty: its count, mean probability and accuracy."""
    top, hits = chances.max(axis=1), chances.argmax(axis=1) == labels
    places = np.minimum(top * bins, bins - 1).astype(np.intp)
    counts = np.bincount(places)
    stated, found = (np.bincount(places, part)[counts > 0] / counts[counts > 0] for part in (top, hits))
    return counts[counts > 0], stated, found


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
