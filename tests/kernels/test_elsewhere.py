"""Kernels of data on disk, and inside scikit-learn's Gaussian processes."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import hkm
from hkm.kernels import Gaussian, GroupAverage, Linear, NetworkKernel, ScikitKernel
from hkm.layers import Conv, Dense, Flatten, Relu

NETWORK = hkm.Network([Conv(3, b_std=0.1), Relu(), Flatten(), Dense()])


def mapped(path, X):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("kernel", [Gaussian(500.0), GroupAverage(Linear(), "flip"), NetworkKernel(NETWORK)])
def test_data_on_disk_is_never_read_whole(kernel, tmp_path):
    X = np.random.default_rng(0).integers(0, 256, (100, 8, 8, 100), np.uint8)
    expected, stored = kernel(X), mapped(tmp_path, X)
    with hkm.resources(memory="16MB", threads=1):
        tracemalloc.start()
        found = kernel(stored)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(kernel(X[:7], stored), expected[:7], rtol=1e-5)
        np.testing.assert_allclose(kernel.diag(stored), expected.diagonal(), rtol=1e-5)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert np.array_equal(found, found.T) and peak < X.size * expected.itemsize


def test_both_kinds_from_disk_and_the_place_of_a_bad_item(tmp_path):
    X, kernel = np.random.default_rng(0).normal(size=(90, 6, 6, 2)), NetworkKernel(NETWORK)
    with hkm.resources(memory="1MB"):
        np.testing.assert_array_equal(kernel.both(mapped(tmp_path, X), X[:5]), kernel.both(X, X[:5]))
        X[89] = np.nan
        with pytest.raises(hkm.InputError, match=r"of X\[\d+:90\] holds NaN"):
            kernel(mapped(tmp_path, X))


def test_a_gaussian_process_learns_as_with_its_own_kernel(monkeypatch):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 30, 2))
    y, calls = 3 * np.sin(X[:, 0]) + 0.3 * rng.normal(size=30), []
    monkeypatch.setattr(Gaussian, "matrix", lambda *given: calls.append(1) or hkm.kernels.Kernel.matrix(*given))
    ours, theirs = (
        GaussianProcessRegressor(ConstantKernel() * shape + WhiteKernel()).fit(X, y)
        for shape in (ScikitKernel(Gaussian(1.5)), RBF(1.5, "fixed"))
    )
    assert len(calls) == 2  # for the search, and for the final factor
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(ours.predict(new, return_std=True), theirs.predict(new, return_std=True), rtol=1e-5)
    assert clone(ours).kernel == ours.kernel != clone(ours).set_params(kernel__k1__k2__kernel__scale=2).kernel


def test_a_network_kernel_in_gaussian_processes():
    X = np.random.default_rng(0).normal(size=(20, 16))
    y, kernel = X.sum(axis=1), ScikitKernel(NetworkKernel(NETWORK, dtype="float64", input_shape=(4, 4, 1)))
    process = GaussianProcessRegressor(kernel, alpha=0.01).fit(X[:15], y[:15])
    ours = hkm.InfiniteNetwork(NETWORK, kind="nngp", noise=0.01, dtype="float64", input_shape=(4, 4, 1))
    ours.fit(X[:15], y[:15])
    np.testing.assert_allclose(process.predict(X[15:], return_std=True), ours.predict(X[15:], return_std=True))
    assert process.log_marginal_likelihood() == pytest.approx(ours.log_marginal_likelihood())
    assert GaussianProcessClassifier(ConstantKernel(50, "fixed") * kernel).fit(X, y > 0).score(X, y > 0) == 1
