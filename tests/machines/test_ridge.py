import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from oracles.ridge import centers_ridge, kernel_ridge, refitted
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import hkm
from hkm.kernels import Gaussian, Laplace
from hkm.machines import dual, nystrom, primal, ridge, spectral
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression
from hkm.machines.ridge import ridge_from_features, ridge_from_gram, ridge_from_kernel
from hkm.runtime.source import Mapped


def problem(n, d=4, *, dtype=np.float64, grouped=False):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d)).astype(dtype)
    Y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1] + 50, X[:, 2] * X[:, 3]]) + 0.3 * rng.normal(size=(n, 2))
    return X, Regression(Y, rng.uniform(0.2, 3, n), rng.integers(0, 12, n) if grouped else None)


def laplace(X, Y):
    return np.exp(-cdist(X, Y) / 3)


def held_out(task, solution):
    """Labels under which `refitted` leaves out the solution's left-out rows together."""
    return np.isin(np.arange(len(task)), solution.left_out.rows)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 2e-3)])
@pytest.mark.parametrize("method", ["spectral", "cholesky", "primal", "wide"])
def test_closed_form_equals_refitting_without_each_row_or_group(method, dtype, tolerance, grouped):
    X, task = problem(60, 90 if method == "wide" else 4, dtype=dtype, grouped=grouped)
    if method in ("primal", "wide"):
        K = X.astype(float) @ X.astype(float).T
        solution = ridge_from_features(X, task, 0.7)
        fitted = solution.predict(X)
    else:
        K = laplace(X, X)
        solution = (spectral.solve_dual if method == "spectral" else ridge_from_gram)(K.astype(dtype), task, 0.7)
        fitted = solution.predict(K)
    coef, intercept = kernel_ridge(K, task.targets, task.weights, 0.7)
    np.testing.assert_allclose(fitted, K @ coef + intercept, atol=tolerance, rtol=0)
    expected = refitted(K, task.targets, task.weights, 0.7, task.groups if grouped else np.arange(60))
    np.testing.assert_allclose(solution.left_out.scores, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize("spectral_most", [10, 1000])
def test_automatic_penalty_is_as_good_as_a_fine_grid(classify, spectral_most, monkeypatch):
    X, task = problem(300)
    task = Classification(np.eye(2)[(task.targets[:, 1] > 0) * 1]) if classify else task
    K = Gaussian(2.0)(X)
    losses = [ridge_from_gram(K, task, alpha).loss for alpha in np.logspace(-4, 2, 25)]
    monkeypatch.setattr(ridge, "SPECTRAL_MOST", spectral_most)
    assert ridge_from_gram(K, task).loss < 1.02 * min(losses) < 0.8 * max(losses)


@pytest.mark.parametrize("alpha", [0.3, "auto"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("solver", "bytes_per_entry"), [("direct", 2), ("cg", 0.9)])
def test_small_budgets_give_the_exact_solution_and_an_honest_hold_out(solver, bytes_per_entry, dtype, alpha):
    X, task = problem(700, dtype=dtype, grouped=True)
    with hkm.resources(memory=int(bytes_per_entry * 700**2 * X.itemsize)):
        solution = ridge_from_kernel(Laplace(3.0), X, task, alpha)
    assert solution.solver == solver
    K, out = laplace(X, X), held_out(task, solution)
    coef, intercept = kernel_ridge(K, task.targets, task.weights, solution.alpha)
    tolerance = 1e-2 if dtype == np.float32 else 2e-4
    np.testing.assert_allclose(solution.predict_kernel(Laplace(3.0), X), K @ coef + intercept, atol=tolerance, rtol=0)
    assert not set(task.groups[out]) & set(task.groups[~out])
    expected = refitted(K, task.targets, task.weights, solution.alpha, out)[solution.left_out.rows]
    assert np.std(solution.left_out.scores - expected) < 0.02


@pytest.mark.parametrize("quick", [0, 3000])
@pytest.mark.parametrize("alpha", [2.0, "auto"])
def test_streamed_rows_are_read_once_and_never_held(alpha, quick, monkeypatch):
    monkeypatch.setattr(primal, "_QUICK_FACTOR", quick)
    X, task = problem(12_000, 150, dtype=np.float32, grouped=True)
    X += 1000
    reads = np.zeros(len(X), int)

    def rows(index):
        reads[index] += 1
        return X[index]

    tracemalloc.start()
    with hkm.resources(memory="3MB"):
        solution = ridge_from_features(Mapped(rows, np.arange(len(X)), (150,)), task, alpha)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (reads == 1).all()
    assert peak < 4e6 < X.nbytes
    F, eye = X.astype(float), np.eye(150)
    coef, intercept = centers_ridge(F, eye, task.targets, task.weights, solution.alpha)
    np.testing.assert_allclose(solution.predict(X), F @ coef + intercept, atol=5e-3, rtol=0)
    kept = ~np.isin(task.groups, task.groups[solution.left_out.rows])
    coef, intercept = centers_ridge(F[kept], eye, task.targets[kept], task.weights[kept], solution.alpha)
    assert np.std(solution.left_out.scores - F[solution.left_out.rows] @ coef - intercept) < 0.02


def test_wide_rows_that_do_not_fit_are_read_in_panels():
    X, task = problem(80, 6000)
    with hkm.resources(memory="1.5MB"):
        small = ridge_from_features(X, task, 5.0)
    coef, _ = kernel_ridge(X @ X.T, task.targets, task.weights, 5.0)
    np.testing.assert_allclose(small.coef, X.T @ coef, atol=1e-10)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("solver", "steps"), [("nystrom", 25), ("nystrom-cg", 0)])
@pytest.mark.parametrize("alpha", [0.2, "auto"])
def test_centres_minimise_the_objective_in_their_span(alpha, solver, steps, given, monkeypatch):
    monkeypatch.setattr(nystrom, "_STEPS", steps)
    X, task = problem(2000, grouped=True)
    solution = ridge_from_kernel(Laplace(3.0), X, task, alpha, centers=X[:60] / 2 if given else 60)
    assert (solution.solver, solution.centers.shape) == (solver, (60, 4))
    A, B = laplace(X, solution.centers), laplace(solution.centers, solution.centers)
    coef, intercept = centers_ridge(A, B, task.targets, task.weights, solution.alpha)
    np.testing.assert_allclose(solution.predict_kernel(Laplace(3.0), X), A @ coef + intercept, atol=5e-4, rtol=0)
    kept = ~held_out(task, solution)
    coef, intercept = centers_ridge(A[kept], B, task.targets[kept], task.weights[kept], solution.alpha)
    assert np.std(solution.left_out.scores - A[~kept] @ coef - intercept) < 0.02


class Expensive(Laplace):
    entries = 0

    def cost(self, A):
        return 1e7

    def block(self, A, B):
        self.entries += len(A) * len(B)
        return super().block(A, B)


@pytest.mark.parametrize(("memory", "solver"), [("1GB", "direct"), ("3MB", "direct"), ("1MB", "nystrom")])
def test_an_expensive_kernel_is_computed_once(memory, solver):
    X, task = problem(500)
    kernel = Expensive(3.0)
    with hkm.resources(memory=memory):
        solution = ridge_from_kernel(kernel, X, task)
    m = len(solution.centers)
    assert solution.solver == solver
    assert kernel.entries < 1.1 * (m * m / 2 + (500 * m if solver == "nystrom" else 0))


@pytest.mark.parametrize(("memory", "centers"), [(1000, None), (5, None), (2, None), (0.9, None), (1000, 599)])
def test_duplicates_without_a_penalty_get_their_mean(memory, centers):
    X, task = problem(200)
    Y = np.vstack([task.targets + shift for shift in (-0.2, 0.1, 0.1)])
    with hkm.resources(memory=int(memory * 600**2 * X.itemsize)):
        solution = ridge_from_kernel(Laplace(1.0), np.tile(X, (3, 1)), Regression(Y), 0, centers=centers)
    np.testing.assert_allclose(solution.predict_kernel(Laplace(1.0), X), task.targets, atol=1e-3, rtol=0)


def test_a_solve_that_has_not_converged_says_so(monkeypatch):
    monkeypatch.setattr(dual, "MOST_STEPS", 2)
    X, task = problem(600)
    with hkm.resources(memory="1MB"), pytest.warns(ConvergenceWarning, match="did not converge"):
        ridge_from_kernel(Gaussian(1.0), X, task, 1e-6)


def test_rows_of_no_weight_change_nothing():
    X, task = problem(50)
    weights = np.where(np.arange(50) % 3, task.weights, 0)
    rows, masked = np.flatnonzero(weights), replace(task, weights=weights)
    K = laplace(X, X)
    for whole, part in [
        (ridge_from_gram(K, masked), ridge_from_gram(K[np.ix_(rows, rows)], task[rows])),
        (ridge_from_features(X, masked), ridge_from_features(X[rows], task[rows])),
        (ridge_from_kernel(Laplace(3.0), X, masked), ridge_from_kernel(Laplace(3.0), X[rows], task[rows])),
    ]:
        np.testing.assert_array_equal(whole.left_out.rows, rows)
        np.testing.assert_allclose(whole.left_out.scores, part.left_out.scores, atol=1e-9)
        np.testing.assert_allclose(whole.coef[whole.coef.any(axis=1)], part.coef, atol=1e-9)


@pytest.mark.parametrize("memory", ["1GB", "12MB", "3MB", "1MB"])
def test_constant_inputs_or_targets_give_the_mean(memory):
    X, task = problem(550)
    flat = Regression(np.full((550, 1), 7.0))
    with hkm.resources(memory=memory):
        for inputs, wanted in [(X, flat), (np.ones_like(X), task)]:
            mean = np.average(wanted.targets, axis=0, weights=wanted.weights)
            assert np.allclose(ridge_from_features(inputs, wanted).predict(inputs), mean)
            assert np.allclose(ridge_from_kernel(Gaussian(), inputs, wanted).predict_kernel(Gaussian(), inputs), mean)


def test_a_job_past_the_budget_is_refused_with_its_size():
    X, task = problem(900, 900)
    with hkm.resources(memory="1MB"):
        with pytest.raises(hkm.InputError, match="needs about 7.8 MB"):
            ridge_from_features(X, task)
        with pytest.raises(hkm.InputError, match="800 centers needs"):
            ridge_from_kernel(Gaussian(), X, task, centers=800)


@pytest.mark.parametrize(("alpha", "factored"), [(0.01, True), ("auto", True), (0, False)])
def test_a_small_gram_matrix_is_decomposed_only_when_the_penalty_is_lost_in_rounding(alpha, factored, monkeypatch):
    X, task = problem(450, dtype=np.float32)
    calls, solve_dual = [], spectral.solve_dual
    monkeypatch.setattr(spectral, "solve_dual", lambda *arguments: calls.append(1) or solve_dual(*arguments))
    ridge_from_gram(Laplace(3.0)(X), task, alpha)
    assert bool(calls) != factored
