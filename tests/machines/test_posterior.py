"""`return_std` against Gaussian processes that are written out, with the intercept as a very wide prior."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import hkm
from hkm import KernelRidgeRegressor
from hkm.kernels import Gaussian, Laplace, Linear

WIDE = 1e6


def problem(count, columns=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, columns))
    Y = (np.sin(X[:, :2]) + 0.1 * rng.normal(size=(count, 2))) * [1, 50] + 3
    return X, Y, rng.uniform(0.5, 2, count), 1.5 * rng.normal(size=(12, columns))


def written_out(kernel, X, Y, weights, new, alpha, centers=None):
    def fitted(A, B):
        if centers is None:
            return kernel(A, B)
        return kernel(A, centers) @ np.linalg.solve(kernel(centers), kernel(centers, B))

    K, across = fitted(X, X), fitted(X, new) + WIDE
    system, centred = K + WIDE + np.diag(alpha / weights), Y - Y.mean(axis=0)
    objective = alpha * np.sum(centred * np.linalg.solve(system, centred), axis=0)
    amplitude = objective / (alpha * (len(X) - 1) + weights @ (kernel.diag(X) - K.diagonal()))
    variance = kernel.diag(new) + WIDE - np.sum(across * np.linalg.solve(system, across), axis=0)
    return np.sqrt(np.outer(variance, amplitude))


@pytest.mark.parametrize(
    ("solver", "kernel", "shape", "centers", "memory"),
    [
        ("direct", Laplace(3.0), (60, 3), None, None),
        ("cg", Laplace(3.0), (400, 3), None, "1MB"),
        ("nystrom", Laplace(3.0), (200, 3), 30, None),
        ("primal", Linear(), (60, 5), None, None),
        ("direct", Linear(), (20, 40), None, None),
    ],
)
def test_every_solver(solver, kernel, shape, centers, memory, tmp_path):
    X, Y, weights, new = problem(*shape)
    weights[:3] = 0
    with hkm.resources(memory=memory):
        model = KernelRidgeRegressor(kernel=kernel, alpha=0.3, centers=centers).fit(X, Y, weights)
        untouched = pickle.dumps(model)
        mean, std = model.predict(new, return_std=True)
    assert model.solver_ == solver
    np.testing.assert_allclose(mean, model.predict(new))
    expected = written_out(kernel, X[3:], Y[3:], weights[3:], new, 0.3, model.centers_ if centers else None)
    np.testing.assert_allclose(std, expected, rtol=1e-4)
    assert len(pickle.dumps(model)) == len(untouched)
    hkm.save(model, tmp_path / "model.hkm")
    np.testing.assert_allclose(hkm.load(tmp_path / "model.hkm").predict(new, return_std=True)[1], std, rtol=1e-5)


def test_iterating_over_centres_estimates_it_from_a_sample(monkeypatch):
    X, Y, weights, new = problem(900)
    monkeypatch.setattr("hkm.machines.nystrom._STEPS", 0)
    model = KernelRidgeRegressor(kernel=Laplace(3.0), alpha=0.3, centers=60).fit(X, Y, weights)
    assert model.solver_ == "nystrom-cg"
    expected = written_out(Laplace(3.0), X, Y, weights, new, 0.3, model.centers_)
    np.testing.assert_allclose(model.predict(new, return_std=True)[1], expected, rtol=0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_amplitude_is_that_which_scikit_learn_finds_likeliest(dtype):
    X, Y, _, new = problem(80)
    std = (
        KernelRidgeRegressor(kernel=Gaussian(1.5), alpha=0.01)
        .fit(X.astype(dtype), Y[:, 1])
        .predict(new, return_std=True)[1]
    )
    shape = RBF(1.5, "fixed") + ConstantKernel(1e4, "fixed")
    unit = GaussianProcessRegressor(shape, alpha=0.01).fit(X, Y[:, 1])
    amplitude = np.sqrt(Y[:, 1] @ unit.alpha_ / 79)
    np.testing.assert_allclose(std, amplitude * unit.predict(new, return_std=True)[1], rtol=2e-3)


@pytest.mark.parametrize("options", [{}, {"centers": 8}, {"kernel": Linear()}])
def test_no_penalty_and_duplicates_stay_finite(options):
    X, Y, _, new = problem(20)
    model = KernelRidgeRegressor(alpha=0, **options).fit(np.tile(X, (2, 1)), np.tile(Y, (2, 1)))
    std = model.predict(np.vstack([X, new]), return_std=True)[1]
    assert np.isfinite(std).all() and 0 < std[20:].mean() < 10 * Y.std()


def test_what_lacks_the_data_is_refused():
    X, Y, _, _ = problem(20, 4)
    with pytest.raises(hkm.InputError, match="precomputed"):
        KernelRidgeRegressor(kernel="precomputed").fit(X @ X.T, Y).predict(X @ X.T, return_std=True)
    with pytest.raises(hkm.InputError, match="Refit"):
        hkm.load(Path(__file__).parents[1] / "io/format1/ridge_sum.hkm").predict(X, return_std=True)
