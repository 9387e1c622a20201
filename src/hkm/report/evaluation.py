"""A model of any class on labelled data: what `hkm evaluate` prints and the report shows."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hkm.data.labels import check_length
from hkm.data.names import listed
from hkm.data.tags import encode_tags
from hkm.machines.classification import Classification, class_figures
from hkm.machines.regression import regression_figures
from hkm.machines.tags import Tags, tag_figures
from hkm.runtime.errors import InputError


@dataclass(frozen=True)
class Evaluation:
    """The `figures`, and for each example what was `given` and `predicted`.

    `misses` is 0 for a right answer and grows with how badly wrong one is. `confidence` is the predicted class's
    probability.
    """

    figures: dict[str, Any]
    given: np.ndarray
    predicted: np.ndarray
    misses: np.ndarray
    confidence: np.ndarray | None = None

    @property
    def score(self) -> float:
        return float(self.figures["accuracy" if "accuracy" in self.figures else "r2"])


class TestData(NamedTuple):
    """Inputs, their names if they have any, and how the model did on them."""

    X: Any
    names: Sequence[str] | None
    evaluation: Evaluation


def evaluation(model: Any, X: Any, y: Any, targets: Sequence[str] = ()) -> Evaluation:
    """`targets` name those of a regression."""
    check_length("y", y, len(X))
    if not hasattr(model, "classes_"):
        return _of_numbers(np.asarray(y, np.float64), model.predict(X), targets)
    if getattr(model, "tagged", False):
        return _of_tags(model, X, y)
    return _of_classes(model, X, np.asarray(y).ravel())


def _of_numbers(y: np.ndarray, predicted: np.ndarray, targets: Sequence[str]) -> Evaluation:
    figures, rows = regression_figures(y, predicted, targets), y.reshape(len(y), -1)
    errors = np.abs(rows - predicted.reshape(rows.shape)) / (rows.std(axis=0) + 1e-300)
    return Evaluation(figures, y, predicted, errors.max(axis=1))


def _of_tags(model: Any, X: Any, y: Any) -> Evaluation:
    names, (own, present) = model.classes_.tolist(), encode_tags(y, len(X))
    if set(own.tolist()) == set(names):
        present = present[:, [own.tolist().index(name) for name in names]]
    elif own.tolist() != list(range(len(names))):
        raise InputError(f"The model has the tags {listed(names)}, but y has {listed(own.tolist())}.")
    task, chances = Tags(present.astype(np.float64)), model.predict_proba(X)
    predicted = model.predictions_of(chances)
    figures = {
        "examples": len(task),
        **task.metrics(chances, predicted > 0, names),
        "per_class": tag_figures(present, predicted, names),
    }
    return Evaluation(figures, present, predicted, ~task.hits(predicted > 0) * task.log_losses(chances))


def _of_classes(model: Any, X: Any, y: np.ndarray) -> Evaluation:
    """Examples of a class that the model lacks count as errors, and have no part in the figures of probabilities."""
    names = model.classes_.tolist()
    places = {name: place for place, name in enumerate(names)}
    codes = np.array([places.get(label, -1) for label in y.tolist()])
    _check_classes(names, y[codes < 0].tolist(), len(y))
    chances = model.predict_proba(X)
    predicted = model.predictions_of(chances) if hasattr(model, "predictions_of") else model.classes_[chances.argmax(1)]
    chosen, task = (
        np.array([places[label] for label in predicted.tolist()]),
        Classification.targets_of(codes, len(names)),
    )
    known = codes >= 0
    metrics = Classification(task[known]).metrics(chances[known], chosen[known], names)
    figures = metrics | class_figures(y, predicted, model.classes_)
    misses = (chosen != codes) * Classification(task).log_losses(chances)
    return Evaluation(figures, y, predicted, misses, chances[np.arange(len(y)), chosen])


def _check_classes(classes: list[Any], unknown: list[Any], count: int) -> None:
    labels = listed(list(Counter(unknown)))
    if len(unknown) == count:
        raise InputError(f"None of the labels {labels} is among the model's classes, {listed(classes)}.")
    if unknown:
        warnings.warn(f"The model has no class {labels}, so {len(unknown):,} examples count as errors.", stacklevel=2)
