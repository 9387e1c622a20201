import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm
from hkm import KernelRidgeClassifier, KernelRidgeRegressor
from hkm.kernels import Gaussian, Laplace, Linear

RESAMPLED = {"check_sample_weight_equivalence_on_dense_data": "copies of a row change what is left out or drawn"}


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return data.images[:600], data.target[:600], data.images[600:900], data.target[600:900]


@pytest.mark.parametrize("shape", [(80, 5), (20, 60)])
def test_the_linear_kernel_is_scikit_learns_ridge(shape):
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=shape) + 1e4, rng.normal(size=(shape[0], 3)), rng.uniform(0, 2, shape[0])
    ours, theirs = KernelRidgeRegressor(kernel=Linear(), alpha=2).fit(X, Y, weights), Ridge(2).fit(X, Y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_.T, atol=1e-9)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 4.0}])
def test_class_weights_are_scikit_learns(class_weight):
    X, y = make_classification(100, weights=[0.85], random_state=0)
    ours = KernelRidgeClassifier(kernel=Linear(), alpha=1, class_weight=class_weight).fit(X, y)
    theirs = RidgeClassifier(class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)


def test_defaults_on_images(digits):
    X, y, new, wanted = digits
    model = KernelRidgeClassifier().fit(X, y)
    assert np.isclose(model.kernel_.scale, np.median(pdist(X.reshape(len(X), -1))))
    assert model.score(new, wanted) > 0.93
    assert abs(model.predict_proba(new).max(axis=1).mean() - model.score(new, wanted)) < 0.05
    with pytest.raises(hkm.InputError, match="shape"):
        model.predict(new[:, :, :4])


@pytest.mark.parametrize("centers", [None, 50])
@pytest.mark.parametrize("kernel", [None, Linear(), 2 * Laplace(40) * Gaussian(90) + Linear() * 1e-4])
def test_a_saved_model_predicts_the_same(kernel, centers, digits, tmp_path):
    X, y, new, _ = digits
    model = KernelRidgeClassifier(kernel=kernel, centers=centers).fit(X[:200], pd.Series(y[:200]).map("{:03}".format))
    hkm.save(model, tmp_path / "model.hkm")
    loaded = hkm.load(tmp_path / "model.hkm")
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    assert set(loaded.predict(new)) == {f"00{digit}" for digit in range(10)}


def test_precomputed_and_nested_parameters_work_in_model_selection(digits):
    X, y = digits[0][:150], digits[1][:150]
    given = cross_val_score(KernelRidgeClassifier(kernel="precomputed"), Gaussian(30)(X), y, cv=3)
    search = GridSearchCV(KernelRidgeClassifier(kernel=Gaussian()), {"kernel__scale": [0.1, 30]}, cv=3).fit(X, y)
    assert search.best_params_ == {"kernel__scale": 30}
    assert np.isclose(search.best_score_, given.mean())


def test_distances_are_not_taken_for_a_precomputed_kernel():
    X, y = make_classification(30, random_state=0)
    with pytest.raises(hkm.InputError, match="distances"):
        KernelRidgeClassifier(kernel="precomputed").fit(squareform(pdist(X)), y)


def test_groups_keep_copies_from_flattering_the_estimate():
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(100, 5)), 3, axis=0), np.repeat(rng.random(100) > 0.5, 3)
    X += rng.normal(0, 0.02, X.shape)  # exact copies need no groups
    names = np.repeat([f"slide {index}" for index in range(100)], 3)
    assert KernelRidgeClassifier().fit(X, y).validation_score_ > 0.95
    assert KernelRidgeClassifier().fit(X, y, groups=names).validation_score_ < 0.65


def test_a_penalty_below_float32s_reach_is_honoured():
    X = np.linspace(0, 5, 40, dtype=np.float32)[:, None].repeat(2, axis=0)
    y = np.sin(X[:, 0]) + np.tile([0.2, -0.2], 40)
    model = KernelRidgeRegressor(kernel=Gaussian(), alpha=1e-8).fit(X, y)
    np.testing.assert_allclose(model.predict(X), np.sin(X[:, 0]), atol=1e-4)


def test_the_model_does_not_share_the_users_array():
    X, y = make_classification(30, random_state=0)
    model, new = KernelRidgeRegressor().fit(X, y), X.copy()
    before = model.predict(new)
    X[:] = 0
    np.testing.assert_array_equal(model.predict(new), before)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"kernel": "rbf"}, {}, "hkm.kernels"),
        ({"kernel": Gaussian(0)}, {}, "scale"),
        ({"kernel": "precomputed"}, {}, "symmetric"),
        ({"alpha": "best"}, {}, "alpha"),
        ({"centers": 0.5}, {}, "centers"),
        ({"class_weight": {"cats": 2}}, {}, "Did you mean 'cat'"),
        ({}, {"y": ["cat"] * 4}, "one class"),
        ({}, {"y": ["cat", "dog", np.nan, "dog"]}, "no label"),
        ({}, {"y": ["cat", "dog", 1, "dog"]}, "several types"),
        ({}, {"y": ["cat", "dog"]}, "4 examples"),
        ({}, {"sample_weight": [1, 1, -1, 1]}, "negative"),
        ({}, {"groups": [1, 1, 1, 1]}, "single group"),
        ({}, {"groups": ["a", "b", None, "a"]}, "no value"),
    ],
)
def test_mistakes_are_named(parameters, arguments, message):
    arguments = {"y": ["cat", "dog"] * 2} | arguments
    with pytest.raises(hkm.InputError, match=message):
        KernelRidgeClassifier(**parameters).fit(np.arange(16.0).reshape(4, 4), **arguments)


@parametrize_with_checks(
    [
        KernelRidgeClassifier(),
        KernelRidgeRegressor(kernel=Linear(), alpha=1.0),
        KernelRidgeRegressor(kernel=Laplace(5.0), alpha=0.1),
        KernelRidgeRegressor(centers=40),
    ],
    expected_failed_checks=lambda estimator: RESAMPLED if estimator.alpha == "auto" else {},
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
