import warnings

import numpy as np
import pytest
from oracles.ridge import centers_ridge
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm
from hkm import HyperBFClassifier, HyperBFRegressor
from hkm.machines import objective as objective_module
from hkm.machines.bases import BASES
from hkm.machines.objective import Objective, Parameters
from hkm.machines.regression import Regression

pytestmark = pytest.mark.filterwarnings("ignore:This network has")

FORMULAS = {
    "gaussian": lambda r: np.exp(-(r**2)),
    "laplace": lambda r: np.exp(-r),
    "matern": lambda r: (1 + r) * np.exp(-r),
    "cauchy": lambda r: 1 / (1 + r**2),
    "inverse_multiquadric": lambda r: (1 + r**2) ** -0.5,
}
RESAMPLED = {"check_sample_weight_equivalence_on_dense_data": "copies of a row change the hold-out and the centres"}


def design(basis, X, centers, W):
    W = W if W.ndim == 2 else W * np.eye(X.shape[1])
    return FORMULAS[basis](cdist(X @ W.T, centers @ W.T))


def differences(function, array):
    slopes = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        step = np.zeros(array.shape)
        step[index] = 1e-6
        slopes[index] = (function(array + step) - function(array - step)) / 2e-6
    return slopes


def ridge_along_one_direction(n, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 6))
    return X, np.sin(1.5 * (X[:, 0] - X[:, 1]))


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3), (3, 3)])
@pytest.mark.parametrize("basis", BASES)
def test_gradients_match_finite_differences_of_the_definition(basis, shape, monkeypatch):
    monkeypatch.setattr(objective_module, "rows_per_tile", lambda *_, **__: 7)
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.uniform(0.5, 2, 20)
    objective = Objective(X, Regression(Y, weights), BASES[basis], 0.3)
    centers, W = rng.normal(size=(4, 3)), rng.normal(size=shape) / 2

    def definition(centers, W, coef):
        errors = Y - design(basis, X, centers, W) @ coef[:-1] - coef[-1]
        return weights @ np.sum(errors**2, 1) + 0.3 * np.trace(
            coef[:-1].T @ design(basis, centers, centers, W) @ coef[:-1]
        )

    at = Parameters(centers, W, rng.normal(size=(5, 2)))
    H, gradient = objective.gradient(at)
    assert np.isclose(H, definition(*at))
    for name in at._fields:
        expected = differences(lambda part, name=name: definition(*at._replace(**{name: part})), getattr(at, name))
        np.testing.assert_allclose(getattr(gradient, name), expected, atol=1e-6, rtol=1e-6)

    solved = objective.gradient(Parameters(centers, W, objective.best_coef(centers, W)))[1]
    np.testing.assert_allclose(solved.coef, 0, atol=1e-7)
    expected = differences(lambda centers: definition(centers, W, objective.best_coef(centers, W)), centers)
    np.testing.assert_allclose(solved.centers, expected, atol=1e-6, rtol=1e-6)


def test_a_laplace_centre_on_an_example_feels_no_pull_from_it():
    X = np.array([[1.0, 2.0], [3.0, 1.0]])
    at = Parameters(X[:1], np.eye(2), np.array([[1.0], [0.0]]))
    both, other = (
        Objective(X[rows], Regression(np.full((2, 1), 5.0))[rows], BASES["laplace"], 0.1).gradient(at)[1]
        for rows in (slice(0, 2), slice(1, 2))
    )
    np.testing.assert_allclose(both.centers, other.centers)
    np.testing.assert_allclose(both.W, other.W)


@pytest.mark.parametrize("basis", BASES)
def test_fixed_centres_give_the_classical_network(basis):
    X, y = ridge_along_one_direction(300)
    model = HyperBFRegressor(centers=X[:20], move_centers=False, norm="scalar", basis=basis, alpha=0.1, max_iter=5)
    model.fit(X, y)
    np.testing.assert_array_equal(model.centers_, X[:20])
    assert np.ptp(model.components_) == 0
    A, B = (design(basis, rows, X[:20], model.components_) for rows in (X, X[:20]))
    coef, intercept = centers_ridge(A, B, y[:, None], np.ones(300), 0.1)
    np.testing.assert_allclose(model.predict(X), (A @ coef + intercept)[:, 0], atol=1e-5)


@pytest.mark.parametrize(("norm", "least"), [("full", 0.99), (1, 0.99), (2, 0.99), ("diagonal", 0.9)])
def test_the_norm_finds_what_matters_whatever_the_units(norm, least):
    units = np.array([1, 1000, 1e-3, 1, 50, 0])
    (X, y), (new, wanted) = ridge_along_one_direction(800), ridge_along_one_direction(300, 1)
    model = HyperBFRegressor(centers=15, norm=norm, basis="gaussian", max_iter=80).fit(X * units + 1e4, y)
    assert model.score(new * units + 1e4, wanted) > least
    assert model.feature_importances_[:2].sum() > 0.98
    reduced = model.transform(new * units + 1e4)
    assert reduced.shape == (300, 6 if isinstance(norm, str) else norm)
    if norm == 1:
        assert abs(np.corrcoef(reduced[:, 0], new[:, 0] - new[:, 1])[0, 1]) > 0.999


@pytest.mark.parametrize("init", ["kmeans", "sample"])
@pytest.mark.parametrize(("solver", "share"), [("lbfgs", 0.1), ("langevin", 0.5)])
def test_training_improves_on_the_start(solver, share, init):
    (X, y), new = ridge_along_one_direction(500), ridge_along_one_direction(300, 1)
    errors = [
        1 - HyperBFRegressor(centers=15, solver=solver, init=init, max_iter=steps).fit(X, y).score(*new)
        for steps in (0, 150)
    ]
    assert errors[1] < share * errors[0]


def test_noise_is_stopped_early():
    rng = np.random.default_rng(0)
    model = HyperBFRegressor(centers=30).fit(rng.normal(size=(300, 5)), rng.normal(size=300))
    assert model.n_iter_ < 50
    assert model.predict(rng.normal(size=(300, 5))).std() < 0.5


def test_threads_change_nothing_and_a_saved_model_is_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(objective_module, "rows_per_tile", lambda *_, **__: 100)
    X, y = make_moons(400, noise=0.15, random_state=0)
    models = []
    for threads in (1, 3):
        with hkm.resources(threads=threads):
            models.append(HyperBFClassifier(centers=6, max_iter=20).fit(X, np.array(["in", "out"])[y]))
    np.testing.assert_array_equal(models[0].centers_, models[1].centers_)
    hkm.save(models[0], tmp_path / "model.hkm")
    loaded = hkm.load(tmp_path / "model.hkm")
    np.testing.assert_array_equal(loaded.predict_proba(X), models[0].predict_proba(X))
    assert loaded.score(X, np.array(["in", "out"])[y]) > 0.97


def test_more_parameters_than_examples_is_a_warning():
    X, y = ridge_along_one_direction(56)
    with warnings.catch_warnings(action="error"):
        HyperBFRegressor(centers=5, max_iter=1).fit(X, y)
    with pytest.warns(UserWarning, match="56 parameters for 55 examples"):
        HyperBFRegressor(centers=5, max_iter=1).fit(X[1:], y[1:])


@pytest.mark.parametrize(
    "parameters",
    [
        {"norm": "low-rank"},
        {"norm": 7},
        {"basis": "thin_plate"},
        {"centers": 0},
        {"centers": np.ones((3, 2))},
        {"alpha": -1},
        {"solver": "adam"},
        {"move_centers": "no"},
    ],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(hkm.InputError, match=next(iter(parameters))):
        HyperBFRegressor(**parameters).fit(*ridge_along_one_direction(30))


@parametrize_with_checks(
    [HyperBFClassifier(centers=8, max_iter=8), HyperBFRegressor(centers=8, max_iter=8)],
    expected_failed_checks=lambda _: RESAMPLED,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
