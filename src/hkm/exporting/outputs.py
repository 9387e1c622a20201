"""From a model's scores to what its estimator says: in a graph, and by hkm itself for comparison."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.estimators import HKMClassifier, HKMRegressor
from hkm.exporting.operations import softmax
from hkm.machines.classification import Classification
from hkm.machines.tags import Tags


class Output(NamedTuple):
    """A tensor with its `shape` after the batch's axis. Its differences from hkm's are counted in `unit`s; with none it
    is a decision, which follows from the others."""

    values: Any
    shape: tuple[int | str, ...]
    unit: Any = None


@singledispatch
def outputs(estimator: Any, scores: Any) -> dict[str, Output]:
    raise NotImplementedError


@singledispatch
def answers(estimator: Any, X: Any) -> dict[str, np.ndarray]:
    """hkm's own values of the outputs."""
    return {"prediction": estimator.predict(X)}


@outputs.register
def _(estimator: HKMClassifier, scores: Any) -> dict[str, Output]:
    logits, classes = estimator.calibration.logits(scores.astype(np.float64)), estimator.classes_
    chances = Tags.link(logits) if estimator.tagged else softmax(logits)
    if estimator.tagged:
        prediction = Output(Tags.choose(chances, estimator.thresholds_).astype(np.int64), classes.shape)
    else:
        chosen = Classification.choose(chances, estimator.thresholds_)
        prediction = Output(scores.graph.constant(plain_labels(classes)).take(chosen, 0), ())
    return {"prediction": prediction, "probabilities": Output(chances.astype(np.float32), classes.shape, 1.0)}


@answers.register
def _(estimator: HKMClassifier, X: Any) -> dict[str, np.ndarray]:
    return {"probabilities": estimator.predict_proba(X)}


@outputs.register
def _(estimator: HKMRegressor, scores: Any) -> dict[str, Output]:
    shape = estimator.target_shape_
    numbers = estimator.numbers_of(scores.astype(np.float64)).reshape(-1, *shape)
    return {"prediction": Output(numbers, shape, np.reshape(estimator.target_scale_, shape))}


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """Truths, int64 or float64; anything else as text."""
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    plain = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}
    return classes.astype(plain.get(classes.dtype.kind, str))
