"""One small job of each kind that a cluster or a device takes, with how closely it must match a local run."""

import numpy as np

import hkm
from hkm.kernels import Gaussian, Laplace, NetworkKernel
from hkm.layers import Conv, Flatten, GlobalPool, Network, Pool, Relu
from hkm.machines.regression import Regression
from hkm.machines.ridge import ridge_from_features

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(70, 8, 8, 3)).astype(np.float32)
ROWS = RNG.normal(size=(1500, 5)) + 1000
TARGET = np.sin(ROWS[:, 0]) + 0.1 * RNG.normal(size=1500)


def exact():
    return np.array(NetworkKernel(Network([Conv(3), Relu(), Pool(2), Conv(3), Relu(), GlobalPool()])).both(IMAGES))


def features():
    network = Network([Conv(3), Relu(), Pool(4), Flatten()], group="d4", spread=True)
    return hkm.NetworkFeatures(network, width=16).fit_transform(IMAGES)


def radial():
    return Laplace(2.0)(np.float32(ROWS[:700]))


def ridge(solver, memory, **options):
    with hkm.resources(memory=memory):
        model = hkm.KernelRidgeRegressor(kernel=Gaussian(2.0), alpha=0.1, **options).fit(ROWS, TARGET)
        assert model.solver_ == solver
        return model.predict(ROWS[:600])


def normal_equations():
    with hkm.resources(memory="1MB"):
        solution = ridge_from_features(np.cos(ROWS @ np.tri(5, 40, 20).cumsum(1)), Regression(TARGET[:, None]), 1.0)
    assert solution.solver == "primal"
    return solution.coef


def automatic(kind):
    X, y = IMAGES if kind == "image" else IMAGES.reshape(70, -1), IMAGES[:, :4].mean(axis=(1, 2, 3))
    model = hkm.HKMRegressor(kind=kind, effort="low", symmetry=None).fit(X[:50], y[:50])
    return model.predict(np.concatenate([X] * 3))


JOBS = {
    "exact": (exact, 1e-6),
    "features": (features, 1e-5),
    "radial": (radial, 1e-5),
    "direct": (lambda: ridge("direct", "1GB"), 1e-6),
    "cg": (lambda: ridge("cg", "8MB"), 1e-4),
    "nystrom": (lambda: ridge("nystrom", "1GB", centers=60), 1e-6),
    "normal equations": (normal_equations, 1e-6),
    "images": (lambda: automatic("image"), 2e-2),
    "series": (lambda: automatic("series"), 5e-2),
}


def assert_alike(found, expected, tolerance):
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
