import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.datasets import load_digits, make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm
from hkm import BackpropClassifier, BackpropRegressor, InputError
from hkm.machines.backprop_pass import IDENTITY, RELU, SIGMOID, TANH, Descent, Perceptron
from hkm.machines.backprop_training import Schedule


def test_the_worked_example_keeps_the_outer_weight():
    net = Perceptron([1, 1, 1], [TANH, TANH], entropy=False, dtype=np.float64)
    net.parameters[:2] = 0.5, -2
    assert net.backward(np.ones((1, 1)), np.ones((1, 1)), np.ones(1)) == pytest.approx(1.492810, abs=1e-6)
    assert_allclose(net.gradient[:2], [1.277826, -0.375426], atol=1e-6)


@pytest.mark.parametrize("activation", [RELU, TANH, SIGMOID])
@pytest.mark.parametrize(("last", "entropy"), [(IDENTITY, True), (IDENTITY, False), (SIGMOID, False)])
def test_gradient_matches_finite_differences(activation, last, entropy):
    rng = np.random.default_rng(0)
    net = Perceptron([3, 5, 4, 4, 3], [activation] * 3 + [last], entropy=entropy, dtype=np.float64)
    start = rng.standard_normal(len(net.parameters))
    batch = rng.standard_normal((7, 3)), np.eye(3)[rng.integers(0, 3, 7)], rng.random(7)

    def loss(parameters):
        net.parameters[:] = parameters
        return net.backward(*batch)

    slopes = [(loss(start + step) - loss(start - step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    loss(start)
    assert_allclose(net.gradient, slopes, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("method", ["sgd", "momentum", "adam"])
def test_steps_follow_their_formulas(method):
    net = Perceptron([2, 2], [IDENTITY], entropy=False, dtype=np.float64)
    descent, expected, mean, square = Descent(net, method, 0.8, 0.5), np.zeros(6), 0, 0
    for t, gradient in enumerate(np.random.default_rng(0).standard_normal((5, 6)), start=1):
        net.gradient[:] = gradient
        descent.step(0.1)
        mean, square = 0.8 * mean + gradient, 0.99 * square + 0.01 * gradient**2
        adam = 0.2 * mean / (1 - 0.8**t) / np.sqrt(square / (1 - 0.99**t))
        expected[:4] *= 0.95
        expected -= 0.1 * {"sgd": gradient, "momentum": mean, "adam": adam}[method]
    assert_allclose(net.parameters, expected, atol=1e-6)


def test_schedules():
    rates = {
        s: [Schedule(10, 1, 2.0, s, 1).rate_at(e) for e in (0.5, 5, 10)] for s in ("constant", "inverse", "cosine")
    }
    assert_allclose(list(rates.values()), [[2, 2, 2], [2, 2 / 6, 2 / 11], [1, 1, 0]], atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh", "optimizer": "momentum"},
        {"activation": "sigmoid"},
        {"loss": "squared"},
        {"optimizer": "sgd", "schedule": "constant", "batch_size": 16, "epochs": 100},
        {"optimizer": "sgd", "schedule": "inverse", "learning_rate": 1.0, "batch_size": 16, "epochs": 100},
    ],
)
def test_learns_two_moons(options):
    X, y = make_moons(600, noise=0.1, random_state=0)
    model = BackpropClassifier(hidden=(32, 32), **options).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.97
    assert model.loss_curve_[-1] < model.loss_curve_[0] / 3


def test_plain_descent_has_no_decay():
    X, y = make_moons(50, random_state=0)
    networks = [
        BackpropClassifier(optimizer="sgd", weight_decay=decay).fit(X, y).network_ for decay in ("auto", 0, 0.1)
    ]
    assert networks[0] == networks[1] != networks[2]


def test_raw_digits():
    X, y = load_digits(return_X_y=True)
    assert BackpropClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


def test_regression_in_any_units():
    X = np.random.default_rng(0).uniform(-2, 2, (600, 2))
    y = np.column_stack([1e6 * np.sin(X[:, 0]) * X[:, 1] + 1e9, 1e-6 * X[:, 0] ** 2])
    X = X * [1e-4, 1e4] + [5, 1e9]
    assert BackpropRegressor().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.99


def test_early_stopping_keeps_the_best_epoch():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((200, 20)), rng.integers(0, 2, 200)
    options = {"early_stopping": True, "patience": 5, "schedule": "constant"}
    model = BackpropClassifier(epochs=100, **options).fit(X, y)
    best = np.argmin(model.validation_curve_) + 1
    assert model.n_iter_ == len(model.loss_curve_) == best + 5 < 100
    assert model.network_ == BackpropClassifier(epochs=best, **options).fit(X, y).network_


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_the_network_is_the_model(activation, tmp_path):
    X, y = make_moons(100, noise=0.2, random_state=0)
    X = 3 * X + 2
    model = BackpropClassifier(hidden=(9, 7), activation=activation, epochs=20).fit(X, np.array(["a", "b"])[y])
    outputs = hkm.NetworkFeatures(model.network_, normalize=False).fit_transform(X)
    assert_allclose(special.softmax(outputs, axis=1), model.predict_proba(X), atol=1e-5)
    hkm.save(model, tmp_path / "model.hkm")
    assert_array_equal(hkm.load(tmp_path / "model.hkm").predict_proba(X), model.predict_proba(X))


def test_weights_move_the_probabilities():
    X, y = np.zeros((40, 1)), np.arange(40) % 2
    model = BackpropClassifier(hidden=(), class_weight={1: 2}).fit(X, y, sample_weight=1 + y)
    assert_allclose(model.predict_proba([[0]]), [[0.2, 0.8]], atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": (4, 0)}, "at least 1"),
        ({"hidden": "big"}, "widths"),
        ({"activation": "logistic"}, "'sigmoid'"),
        ({"momentum": 1}, "below 1"),
        ({"early_stopping": True, "validation_fraction": 1}, "below 1"),
        ({"optimizer": "sgd", "learning_rate": 1e3}, "diverged"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        BackpropRegressor(**options).fit(*make_moons(50, random_state=0))


@parametrize_with_checks(
    [BackpropClassifier(hidden=(16,), epochs=60), BackpropRegressor(hidden=(16,), epochs=60)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "float32 sums round differently over repeated rows"
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_wide_layers_get_a_warning_past_the_budget_and_are_refused_past_the_machine(monkeypatch):
    X = np.eye(4)
    with hkm.resources(memory="1MB"), pytest.warns(UserWarning, match="over the budget"):
        hkm.BackpropRegressor(hidden=(300, 300), epochs=1).fit(X, X[0])
    monkeypatch.setattr(sys.modules["hkm.runtime.resources"], "machine_memory", lambda: 16e9)
    with pytest.raises(hkm.InputError, match="this machine has 16.0 GB"):
        hkm.BackpropRegressor(hidden=(65536, 65536)).fit(X, X[0])
