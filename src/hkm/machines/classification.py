"""The task of telling classes apart: one-hot targets, a softmax link and the log-loss."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from hkm.machines.labelling import Calibration, Labelling, label_figures, surprise
from hkm.machines.likelihood import Softmax

# The bracket and the start of the search for 1 / temperature. Least-squares scores lie about between 0 and 1.
_COLDEST, _START = 60.0, 8.0
_NEWTON_STEPS, _TOLERANCE = 30, 1e-3
_BENDS = (
    2.0,
    4.0,
    8.0,
    16.0,
    32.0,
)  # of the link; images and series asked for up to 8, and scores with less noise for more
_BEND_COST = 2.0  # nats that a bend must save over all the rows, which chance does about once in twenty times


class Classification(Labelling):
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
    def link(logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits, axis=1)

    @staticmethod
    def choose(chances: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
        """The class that is farthest past its threshold; if none reaches it, the likeliest of those that have none."""
        if thresholds is None:
            return chances.argmax(axis=1)
        ratios, free = _ratios(chances, thresholds), np.isnan(thresholds)
        others = np.where(free, chances, -1).argmax(axis=1)
        return np.where((ratios.max(axis=1) >= 1) | (not free.any()), ratios.argmax(axis=1), others)

    @staticmethod
    def rivalry(chances: np.ndarray, thresholds: np.ndarray, label: int) -> np.ndarray:
        return np.delete(_ratios(chances, thresholds), label, axis=1).max(axis=1, initial=1)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def calibrate(self, scores: np.ndarray) -> Calibration:
        """The best temperature, and the best bend if that predicts clearly better than none."""
        shares = self.row_weights / self.row_weights.sum()

        def loss(bend: float) -> float:
            return float(shares @ self.row_losses(Calibration(1.0, bend=bend).bent(scores)))

        best = 0.0
        least = straight = loss(best)
        for bend in _BENDS:
            if (found := loss(bend)) >= least:
                break
            best, least = bend, found
        if straight - least < _BEND_COST * (shares @ shares):  # over the number of rows that the weights are worth
            best = 0.0
        return Calibration(self.temperature(Calibration(1.0, bend=best).bent(scores)), bend=best)

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        """The log-loss at the best temperature."""
        logits = _below_the_best(scores) / self.temperature(scores)
        return np.einsum("ij,ji->i", self.targets, np.log(np.exp(logits).sum(axis=0)) - logits)

    def log_losses(self, chances: np.ndarray) -> np.ndarray:
        return surprise(np.sum(self.targets * chances, axis=1))

    def balanced_accuracy(self, answers: np.ndarray) -> float:
        return float(np.nanmean(self.recalls(answers)))

    def commonest(self) -> float:
        return float((self.row_weights @ self.targets).max() / self.row_weights.sum())

    def ranked_labels(self, names: list[Any]) -> np.ndarray:
        """Of two classes only one, the positive: the greater of two numbers, or the rarer of two words."""
        labels = super().ranked_labels(names)
        if len(names) > 2 or not len(labels):
            return labels
        first, second = self.targets.sum(axis=0)
        return labels[:1] if isinstance(names[0], str) and first < second else labels[1:]

    def peers(self) -> np.ndarray:
        return self.targets @ self.targets.sum(axis=0)

    def temperature(self, scores: np.ndarray) -> float:
        """The T for which softmax(scores / T) predicts the classes best.

        The true class counts as n / (n + 1) certain, which keeps T above 0 when the scores make no error.
        """
        doubt = 1 / (len(scores) + 1)
        scores, shares = _below_the_best(scores), self.row_weights / self.row_weights.sum()
        wanted = (1 - doubt) * np.einsum("ij,ji->i", self.targets, scores) + doubt * scores.mean(axis=0)
        low, high, inverse = 0.0, _COLDEST, _START
        for _ in range(_NEWTON_STEPS):  # the loss is convex in 1 / T, and each step is kept inside a bracket
            odds = np.exp(inverse * scores)
            total, weighted = odds.sum(axis=0), odds * scores
            mean = weighted.sum(axis=0) / total
            slope = (shares * (mean - wanted)).sum()
            curve = (shares * ((weighted * scores).sum(axis=0) / total - mean**2)).sum()
            low, high = (low, inverse) if slope > 0 else (inverse, high)
            step = inverse - slope / max(curve, 1e-300)
            step = step if low < step < high else (low + high) / 2
            if abs(step - inverse) < _TOLERANCE * inverse:
                return float(1 / step)
            inverse = step
        return float(1 / inverse)


def _below_the_best(scores: np.ndarray) -> np.ndarray:
    """(classes, n): each score less its row's largest. Sums over a few classes are far quicker this way round."""
    columns = np.ascontiguousarray(scores.T)
    return columns - columns.max(axis=0)


def _ratios(chances: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each probability over its threshold, or 0 where there is none."""
    return np.where(np.isnan(thresholds), 0, np.maximum(chances, 1e-300) / np.maximum(thresholds, 1e-300))


def class_figures(y: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    """Accuracy overall and by class, and the confusions. A figure that the data leaves undefined is None."""
    truths, guesses = y.tolist(), predicted.tolist()
    pairs, present, guessed = Counter(zip(truths, guesses)), Counter(truths), Counter(guesses)
    per_class = {
        name: label_figures(pairs[name, name], present[name], guessed[name])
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
