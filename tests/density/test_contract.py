import doctest
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm


@parametrize_with_checks(
    [
        hkm.ParzenDensity(),
        hkm.HistogramDensity(),
        hkm.KNNDensity(),
        hkm.ParzenClassifier(),
        hkm.KNNClassifier(),
        hkm.HVQ(code_bytes=2),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (hkm.ParzenDensity(adaptive=True, bounds=[(0, None), None]), "score_samples"),
        (hkm.ParzenDensity(bandwidth=np.eye(2), method="grid"), "score_samples"),
        (hkm.HistogramDensity(), "score_samples"),
        (hkm.KNNDensity(), "score_samples"),
        (hkm.ParzenClassifier(class_weight={"a": 2}), "predict_proba"),
        (hkm.KNNClassifier(), "predict_proba"),
        (hkm.HVQ(code_bytes=1, words=8, parts=4), "transform"),
    ],
)
def test_saved_and_refitted_models_answer_alike(model, method, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((80, 2)), columns=["u", "v"])
    y = np.where(X.u > X.v, "a", "b")
    expected = getattr(clone(model).fit(X, y), method)(X)
    hkm.save(model.fit(X[:30] + 1, y[:30]).fit(X, y), tmp_path / "model.hkm")
    assert_array_equal(getattr(model, method)(X), expected)
    assert_array_equal(getattr(hkm.load(tmp_path / "model.hkm"), method)(X), expected)


@pytest.mark.parametrize("name", ["parzen", "histogram", "knn", "parzen_classifier", "knn_classifier", "hvq"])
def test_docstring_examples(name):
    results = doctest.testmod(import_module(f"hkm.density.{name}"))
    assert results.attempted and not results.failed
