import tracemalloc

import numpy as np
import pytest

import hkm
from hkm.auto import head, head_room
from hkm.auto.head import fit_head
from hkm.kernels import Gaussian
from hkm.machines.classification import Classification
from hkm.machines.dual import solve_held
from hkm.machines.regression import Regression
from hkm.machines.triangle import Triangle

WIDTH = 96


def quadratic(count, seed=0, noise=0.1):
    """Features, and a target that no linear head can follow."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(count, 12))
    features = hidden @ np.random.default_rng(99).normal(size=(12, WIDTH)) + 0.3 * rng.normal(size=(count, WIDTH))
    return np.float32(features), hidden[:, :1] * hidden[:, 1:2] + noise * rng.normal(size=(count, 1))


@pytest.fixture
def holding(monkeypatch):
    """Makes a small job a large one: `holding(rows, centers)`."""

    def limit(rows, centers=100):
        monkeypatch.setattr(head_room, "GRAM_MOST", 0)
        monkeypatch.setattr(head_room, "_MOST_CENTERS", centers)
        monkeypatch.setattr(head, "held_rows", lambda task, _: min(rows, len(task)))
        monkeypatch.setattr(head, "_CHOICE_ROWS", 200)
        monkeypatch.setattr("hkm.machines.dual.PILOT_ROWS", 200)

    return limit


def error(fitted):
    X, y = quadratic(1000, seed=1, noise=0)
    return np.mean((fitted.scores(X) - y) ** 2)


@pytest.mark.parametrize(("dtype", "most"), [(np.int8, 0.07), (np.int16, 5e-4)])
def test_a_triangle_is_near_its_matrix_and_hardly_less_definite(dtype, most):
    X, kernel, order = quadratic(700)[0], Gaussian(30.0), np.random.default_rng(0).permutation(700)
    X[5] = X[6]
    held, places, exact = Triangle(kernel, kernel.prepare(X), order, dtype), np.arange(700), kernel(X[order])
    whole = held.block(places, places).astype(np.float64)
    excess = np.linalg.eigvalsh(whole - exact)
    assert -most / 10 < excess.min() and excess.max() < most
    V = np.random.default_rng(1).normal(size=(650, 3))
    np.testing.assert_allclose(held.self_times(places[:650], V), whole[:650, :650] @ V, atol=1e-3)


def test_iterating_solves_the_weighted_problem(holding):
    holding(900)
    (X, y), weights = quadratic(900, noise=0.5), np.tile([1.0, 3.0, 0.0], 300)
    fitted = fit_head(X, Regression(y, weights), 0, gammas=(0.3,))
    rows, counted = fitted.scaler.from_bytes(fitted.examples, slice(None)).astype(np.float64), weights > 0
    K = np.exp(-0.3 * np.maximum(np.sum(rows**2, axis=1)[:, None] + np.sum(rows**2, axis=1) - 2 * rows @ rows.T, 0))
    system = np.ones((601, 601))
    system[:-1, :-1], system[-1, -1] = (
        K[np.ix_(counted, counted)] + np.diag(fitted.solution.alpha / weights[counted]),
        0,
    )
    solved = np.linalg.solve(system, np.append(y[counted], 0))
    expected = K[:, counted] @ solved[:-1] + solved[-1]
    assert fitted.solution.solver == "cg" and not fitted.solution.coef[~counted].any()
    assert np.std(fitted.scaled_scores(np.float32(rows))[:, 0] - expected) < 0.03 * expected.std()
    assert counted[fitted.solution.left_out.rows].all()


def test_no_method_loses_accuracy_and_more_examples_gain_past_the_last(holding):
    X, y = quadratic(4000, noise=0.5)
    direct = error(fit_head(X[:800], Regression(y[:800]), 0))
    holding(800, centers=300)
    iterated, blended, more = (fit_head(X[:count], Regression(y[:count]), 0) for count in (800, 801, 4000))
    assert direct < 0.2  # a linear head has 1
    assert max(error(iterated), error(blended)) < 1.15 * direct and error(more) < 0.6 * direct
    assert len(more.centers) <= 800 and "centres" in str(more)


@pytest.mark.parametrize("rows", [1200, 400])
def test_left_out_scores_know_nothing_of_their_labels_nor_of_their_copies(holding, rows):
    holding(rows, centers=300)
    rng = np.random.default_rng(0)
    X, labels = np.float32(rng.normal(size=(600, WIDTH))), rng.integers(2, size=600)
    groups = None if rows == 1200 else np.tile(np.arange(600), 2)  # copies are found only among the rows that are held
    task = Classification(np.eye(2)[np.tile(labels, 2)], groups=groups)
    fitted = fit_head(np.tile(X, (2, 1)), task, 0, gammas=(0.7,))
    left_out = fitted.solution.left_out
    np.testing.assert_array_equal(fitted.groups[:600], fitted.groups[600:])
    assert task[left_out.rows].score(left_out.scores) < 0.62


def test_the_budget_bounds_the_work_and_the_model():
    X, y = quadratic(4500)
    for dtype in (np.int8, np.int16):  # compiling is no part of the budget
        solve_held(Gaussian(30.0), Gaussian(30.0).prepare(X[:60]), Regression(y[:60]), None, 0, dtype)
    tracemalloc.start()
    with hkm.resources(memory="12MB"):
        fitted = fit_head(X, Regression(y), 0, gammas=(0.3,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6 and len(fitted.centers) < 4000 and error(fitted) < 0.05


def test_a_large_model_saves_its_centres_or_does_without_any_example(holding, tmp_path):
    holding(60, centers=30)
    X = np.random.default_rng(0).normal(size=(200, 40))
    X[::2, 10:20] += 2
    y = np.arange(200) % 2
    model = hkm.HKMClassifier(kind="series", effort="low").fit(X, y)
    hkm.save(model, tmp_path / "m.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "m.hkm").predict_proba(X), model.predict_proba(X))
    assert model.model_.head.solution.centers is not None and model.score(X, y) > 0.9
    bare = model.set_params(keep_examples=False).fit(X, y).model_.head
    assert bare.examples is None and bare.solution.centers is None and model.score(X, y) > 0.9
