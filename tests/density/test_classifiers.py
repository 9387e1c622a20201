import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.densities import log_parzen
from scipy import special
from sklearn.datasets import load_digits
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import hkm
from hkm import InputError, KNNClassifier, ParzenClassifier
from hkm.kernels import Gaussian, GroupAverage, Linear


def blobs(count, seed=0, d=2):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.2, 0.5, 0.3])
    return rng.standard_normal((count, d)) + y[:, None], y


def test_cover_and_hart():
    rng, y = np.random.default_rng(0), np.arange(20_000) % 2
    X, X_test = rng.standard_normal((2, 20_000, 1)) + (2 * y - 1)[:, None]
    one, many = (1 - KNNClassifier(k=k).fit(X, y).score(X_test, y) for k in (1, "sqrt"))
    assert one == pytest.approx(0.2248, abs=0.009)
    assert many == pytest.approx(0.158655, abs=0.009)
    assert 0.158655 < one < 0.266968


def test_knn_probabilities_match_scikit_learn():
    (X, y), queries = blobs(300), blobs(100, 1)[0]
    expected = KNeighborsClassifier(6).fit(X, y).predict_proba(queries)
    assert_allclose(KNNClassifier(k=6).fit(X, y).predict_proba(queries), expected, atol=1e-10)
    weighted = expected * [0.6, 0.1, 0.3] / np.bincount(y) * [1, 3, 1]
    model = KNNClassifier(k=6, priors=[0.6, 0.1, 0.3], class_weight={1: 3}).fit(X, y)
    assert_allclose(model.predict_proba(queries), weighted / weighted.sum(axis=1, keepdims=True), atol=1e-10)


@pytest.mark.parametrize("window", ["gaussian", "cube", "epanechnikov", "triangular"])
@pytest.mark.parametrize("bandwidth", [3.0, [3, 5], [[9, 2], [2, 8]]])
def test_parzen_probabilities_are_prior_times_density(window, bandwidth):
    (X, y), queries, priors = blobs(1300), blobs(40, 1)[0], np.array([0.6, 0.1, 0.3])
    logs = np.column_stack([log_parzen(X[y == c], queries, bandwidth, window) for c in range(3)])
    model = ParzenClassifier(bandwidth=bandwidth, window=window, priors=priors).fit(X, y)
    assert_allclose(model.predict_proba(queries), special.softmax(logs + np.log(priors), axis=1), atol=1e-9)


def test_auto_k_has_the_best_leave_one_out_accuracy():
    X, y = blobs(36)
    model = KNNClassifier().fit(X, y)
    scores = [np.mean(cross_val_predict(KNNClassifier(k=k), X, y, cv=LeaveOneOut()) == y) for k in range(1, 13)]
    assert model.validation_score_ == pytest.approx(max(scores)) == scores[model.k_ - 1]
    assert min(scores) < max(scores)


@pytest.mark.parametrize("window", ["gaussian", "cube"])
def test_auto_bandwidth_has_the_best_left_out_probabilities(window):
    X, y = blobs(60)
    model = ParzenClassifier(window=window).fit(X, y)
    others = (ParzenClassifier(bandwidth=model.bandwidth_ * factor, window=window) for factor in (1, 0.5, 2))
    chances = [cross_val_predict(other, X, y, cv=LeaveOneOut(), method="predict_proba") for other in others]
    assert np.argmin([np.square(chance - np.eye(3)[y]).sum() for chance in chances]) == 0
    assert model.validation_score_ == pytest.approx(np.mean(chances[0].argmax(axis=1) == y))
    assert ParzenClassifier(window=window).fit(1e6 * X, y).bandwidth_ == pytest.approx(1e6 * model.bandwidth_)


@pytest.mark.parametrize("window", ["gaussian", "cube", "triangular"])
def test_a_vanishing_window_is_the_nearest_neighbour(window):
    (X, y), queries = blobs(200, d=1), 3 * blobs(100, 1, d=1)[0]
    expected = KNeighborsClassifier(1).fit(X, y).predict_proba(queries)
    assert_allclose(ParzenClassifier(bandwidth=1e-7, window=window).fit(X, y).predict_proba(queries), expected)


def test_raw_digits_need_sums_in_logs():
    X, y = load_digits(return_X_y=True)
    for model in (ParzenClassifier(bandwidth=1, class_weight="balanced"), ParzenClassifier(), KNNClassifier()):
        assert model.fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.96


@pytest.mark.parametrize(
    "model",
    [
        KNNClassifier(k=4),
        KNNClassifier(),
        ParzenClassifier(bandwidth=2, window="cube"),
        ParzenClassifier(window="cube"),
    ],
)
def test_renaming_the_classes_changes_nothing(model):
    (X, y), queries, names = blobs(60), (2 * blobs(300, 1)[0]).round(), np.array(["z", "a", "m"])
    X = (2 * X).round()
    before = model.fit(X, y).predict(queries)
    assert_array_equal(model.fit(X, names[y]).predict(queries), names[before])


@pytest.mark.parametrize("model", [KNNClassifier(k=2), ParzenClassifier(bandwidth=9, window="cube")])
def test_a_tied_vote_goes_to_the_nearer_class(model):
    assert model.fit([[0], [1]], ["a", "b"]).predict([[0.4], [0.6]]).tolist() == ["a", "b"]


@pytest.mark.parametrize("model", [KNNClassifier(k=1), ParzenClassifier(bandwidth=0.1, window="cube")])
def test_a_class_with_no_prior_is_never_predicted(model):
    assert model.set_params(priors=[0, 1]).fit([[0], [1]], ["a", "b"]).predict([[0], [-5]]).tolist() == ["b", "b"]


@pytest.mark.parametrize("estimator", [KNNClassifier, ParzenClassifier])
def test_the_linear_kernel_gives_the_euclidean_distance(estimator):
    (X, y), queries = blobs(200), blobs(50, 1)[0]
    options = {"k": 5} if estimator is KNNClassifier else {"bandwidth": 0.5}
    plain, linear = (estimator(kernel=kernel, **options).fit(X, y) for kernel in (None, Linear()))
    assert_allclose(linear.predict_proba(queries), plain.predict_proba(queries), atol=1e-9)


@pytest.mark.parametrize("estimator", [KNNClassifier, ParzenClassifier])
def test_an_invariant_kernel_gives_invariant_neighbours(estimator, tmp_path):
    X, y = load_digits(return_X_y=True)
    images = X.reshape(-1, 8, 8, 1)
    model = estimator(kernel=GroupAverage(Gaussian(30.0), "c4")).fit(images[:400], y[:400])
    hkm.save(model, tmp_path / "model.hkm")
    turned = np.rot90(images[400:500], axes=(1, 2))
    assert_array_equal(hkm.load(tmp_path / "model.hkm").predict(turned), model.predict(images[400:500]))
    assert model.score(turned, y[400:500]) > 0.75


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNNClassifier(k=31), "too few rows"),
        (KNNClassifier(k="best"), "'auto'"),
        (KNNClassifier(priors=[0.5, 0.5]), "3 probabilities"),
        (KNNClassifier(kernel="rbf"), "hkm.kernels"),
        (ParzenClassifier(bandwidth="scott"), "'auto'"),
        (ParzenClassifier(bandwidth=[1, 2], kernel=Linear()), "given a kernel"),
        (ParzenClassifier(class_weight={0: 0, 1: 0, 2: 0}), "weight of zero"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*blobs(30))
