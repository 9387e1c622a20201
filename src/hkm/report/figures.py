"""The figures that `evaluate` prints and the report shows. One that the data leaves undefined is None, or NaN."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError


def amount(value: float, digits: int = 4, sign: str = "") -> str:
    """`value` with at least `digits` digits, and no exponent unless it is tiny or vast. `sign` may be "+"."""
    return format(value, f"{sign},.0f" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{sign}.{digits}g")


def class_figures(y: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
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


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def reliability(chances: np.ndarray, labels: np.ndarray, bins: int = 15) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each even bin of the top probability that is not empty: its count, mean probability and accuracy."""
    top, hits = chances.max(axis=1), chances.argmax(axis=1) == labels
    places = np.minimum(top * bins, bins - 1).astype(np.intp)
    counts = np.bincount(places)
    stated, found = (np.bincount(places, part)[counts > 0] / counts[counts > 0] for part in (top, hits))
    return counts[counts > 0], stated, found
