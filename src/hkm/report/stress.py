"""A model's score under drifts, on labelled data or on training examples that are held out."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from hkm.auto.kinds import kind_named
from hkm.auto.trust.stress import Stress, drifts_of, held_out_stress, stress
from hkm.report.evaluation import TestData
from hkm.runtime.sampling import draw_rows

_IN_REPORT = 100  # examples, each predicted up to 17 times: about the time of a fit


def stress_on(model: Any, X: Any, given: np.ndarray, most: int) -> Stress:
    """On up to `most` inputs. `given` is what `predict` should say of them."""
    drifts, rows = drifts_of(kind_named(model.kind_)), draw_rows(len(given), most)
    truth = given[rows].reshape(len(rows), -1)

    def predict(items: list[np.ndarray]) -> np.ndarray:
        return model.predict([np.moveaxis(item, -1, 0) for item in items] if model.channels_first else items)

    def score(predicted: np.ndarray) -> float:
        predicted = predicted.reshape(truth.shape)
        if model.__sklearn_tags__().estimator_type == "regressor":
            return float(r2_score(truth, predicted))
        return float((predicted == truth).all(axis=1).mean())

    return stress(drifts, model.batch_of(X), rows, predict, score)


def stress_section(model: Any, X: Any, test: TestData | None) -> Stress | None:
    """For the report, from the test data if there is any, else from the training inputs `X`."""
    kind = kind_named(model.kind_)
    if kind.drifts is None:
        return None
    if test is not None:
        return stress_on(model, test.X, test.evaluation.given, _IN_REPORT)
    if X is None:
        return None
    return held_out_stress(kind, model.model_, model.training_, model.batch_of(X), _IN_REPORT)
