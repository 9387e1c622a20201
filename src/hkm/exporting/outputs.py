"""From a model's scores to what its estimator says: in a graph, and by hkm itself for comparison."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.detection.estimator import HKMDetector
from hkm.auto.estimators import HKMClassifier, HKMRegressor
from hkm.exporting.operations import softmax
from hkm.machines.classification import Classification
from hkm.machines.tags import Tags

_MAP_UNIT = 4.0  # a map is about log-odds, of which a probability moves by at most a quarter


class Output(NamedTuple):
    """A tensor with its `shape` after the batch's axis. Its differences from hkm's are counted in `unit`s; with none it
    is a decision, which follows from the others. A value that is `unbounded` is its own unit where it is larger."""

    values: Any
    shape: tuple[int | str, ...]
    unit: Any = None
    unbounded: bool = False


@singledispatch
def outputs(estimator: Any, scores: Any, maps: Any) -> dict[str, Output]:
    raise NotImplementedError


@singledispatch
def answers(estimator: Any, X: Any) -> dict[str, np.ndarray]:
    """hkm's own values of the outputs that have a unit, but for the map."""
    return {"prediction": estimator.predict(X)}


def located(estimator: Any, X: Any) -> np.ndarray:
    """hkm's own maps, the shorter ones filled up with NaN."""
    maps = [each.values for each in estimator.locate(X)]
    stacked = np.full((len(maps), *max(each.shape for each in maps)), np.nan)
    for place, values in zip(stacked, maps):
        place[: len(values)] = values
    return stacked


def _map(maps: Any, count: int) -> dict[str, Output]:
    if maps is None:
        return {}
    axes = ("rows", "columns") if maps.ndim == 4 else ("cells",)
    return {"map": Output(maps.astype(np.float32), (*axes, count), _MAP_UNIT, unbounded=True)}


@outputs.register
def _(estimator: HKMClassifier, scores: Any, maps: Any) -> dict[str, Output]:
    logits, classes = estimator.calibration.logits(scores.astype(np.float64)), estimator.classes_
    chances = Tags.link(logits) if estimator.tagged else softmax(logits)
    if estimator.tagged:
        prediction = Output(Tags.choose(chances, estimator.thresholds_).astype(np.int64), classes.shape)
    else:
        chosen = Classification.choose(chances, estimator.thresholds_)
        prediction = Output(scores.graph.constant(plain_labels(classes)).take(chosen, 0), ())
    probabilities = Output(chances.astype(np.float32), classes.shape, 1.0)
    return {"prediction": prediction, "probabilities": probabilities, **_map(maps, len(classes))}


@answers.register
def _(estimator: HKMClassifier, X: Any) -> dict[str, np.ndarray]:
    return {"probabilities": estimator.predict_proba(X)}


@outputs.register
def _(estimator: HKMRegressor, scores: Any, maps: Any) -> dict[str, Output]:
    shape = estimator.target_shape_
    numbers = estimator.numbers_of(scores.astype(np.float64)).reshape(-1, *shape)
    return {
        "prediction": Output(numbers, shape, np.reshape(estimator.target_scale_, shape)),
        **_map(maps, estimator.output_count),
    }


@outputs.register
def _(estimator: HKMDetector, oddness: Any, maps: Any) -> dict[str, Output]:
    scores = -oddness.astype(np.float32)
    return {
        "prediction": Output(np.where(scores >= estimator.offset_, 1, -1).astype(np.int64), ()),
        "score": Output(scores, (), 1.0, unbounded=True),
        **_map(None if maps is None else maps + estimator.offset_, 1),
    }


@answers.register
def _(estimator: HKMDetector, X: Any) -> dict[str, np.ndarray]:
    return {"score": estimator.score_samples(X)}


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """Truths, int64 or float64; anything else as text."""
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    plain = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}
    return classes.astype(plain.get(classes.dtype.kind, str))
