"""Activations that have no closed form, against direct integration."""

import itertools
import pickle
import re
import warnings

import numpy as np
import pytest
from oracles import infinite
from scipy.special import erf, expit

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel
from hkm.layers import HW, Conv, Dense, Elementwise, Flatten, GlobalPool, Network, Pool, Relu

ANGLES = np.array([0, 3e-3, 0.1, 1.2, 3.1])  # the first two give correlations of 1 and 1 - 5e-6


def circle(x, angles):
    """Inputs whose variance after Dense() is x^2."""
    return x * np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])


def errors(layer, derivative, x, y, dtypes):
    """For each dtype, the largest errors of E f(u) f(v) and E f'(u) f'(v), over their bounds by Cauchy-Schwarz."""
    functions = (layer, derivative)
    expected = np.transpose([infinite.polar_means(functions, x, y, angle) for angle in ANGLES])
    bounds = np.sqrt(np.prod([infinite.polar_means(functions, each, each, 0) for each in (x, y)], axis=0))
    for dtype in dtypes:
        K, T = NetworkKernel(Network([Dense(), layer]), dtype=dtype).both(circle(x, [0]), circle(y, ANGLES))
        yield np.abs(np.vstack([K, T / (x * y * np.cos(ANGLES))]) - expected).max(axis=1) / bounds


@pytest.mark.parametrize(
    ("layer", "derivative", "single", "double"),
    [
        (L.Softplus(), expit, 1e-6, 1e-10),
        (L.Softplus(beta=3), lambda s: expit(3 * s), 1e-6, 1e-10),
        (L.Silu(), lambda s: expit(s) * (1 + s * expit(-s)), 3e-6, 1e-9),
        (L.Elu(), lambda s: np.exp(np.minimum(s, 0)), 1e-5, 3e-8),
        (L.Elu(alpha=1.67), lambda s: np.where(s > 0, 1, 1.67 * np.exp(np.minimum(s, 0))), 1e-5, 3e-8),
    ],
    ids=lambda each: repr(each) if isinstance(each, L.base.Layer) else "",
)
def test_the_stated_error_holds_for_variances_from_1e_minus_10_to_1e6(layer, derivative, single, double):
    for x, y in [(1e-5, 1e-5), (3e-3, 0.01), (0.2, 0.2), (1.5, 1), (6, 6), (1e3, 0.1), (1e3, 1e3)]:
        low, high = errors(layer, derivative, x, y, ("float32", "float64"))
        assert high.max() < double, (x, y)
        # With a kink, or nearly one, float32 keeps only half the digits of the derivative at a correlation near 1.
        kinked = x > 100 or getattr(layer, "alpha", 1) != 1
        assert low[0] < single and low[1] < (3e-5 if kinked else single), (x, y)


@pytest.mark.parametrize(
    ("function", "derivative", "degree"),
    [
        (np.tanh, lambda s: 1 - np.tanh(s) ** 2, 32),
        (np.tanh, lambda s: 1 - np.tanh(s) ** 2, 256),
        (lambda s: s / (1 + abs(s)), lambda s: 1 / (1 + abs(s)) ** 2, 64),
        (lambda s: np.maximum(s, 0), lambda s: 1.0 * (s > 0), 32),
    ],
)
def test_a_series_is_within_the_tolerance_or_within_what_its_warning_says(function, derivative, degree):
    for x, y in [(1e-3, 1e-3), (0.4, 0.3), (1.5, 1.5), (30, 20)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            (found,) = errors(Elementwise(function, degree=degree), derivative, x, y, ["float64"])
        stated = max((float(re.search(r"up to (\S+)", str(each.message))[1]) for each in caught), default=1e-9)
        assert found.max() <= stated, (x, y)
        assert stated == 1e-9 or stated < 100 * found.max(), (x, y)


def test_a_fast_wave_does_not_pass_for_a_slow_one():
    kernel = NetworkKernel(Network([Dense(), Elementwise(np.sin)]))
    for deviation in np.geomspace(20, 2000, 60):
        with pytest.warns(UserWarning, match="up to 1e.0[01].*Raise its degree"):
            kernel.prepare([[deviation]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("own", "known"), [(erf, L.Erf()), (lambda s: np.cos(s + 1), L.Cos(1, 1, 1))])
def test_a_users_function_gives_the_kernel_of_its_closed_form(own, known):
    X = 0.5 * np.random.default_rng(0).normal(size=(20, 4, 4, 2))
    X[0], X[1] = 0, X[2]

    def networks(f):
        yield [Conv(3), f, Pool(2), Conv(2, b_std=0.2), f, L.LayerNorm(eps=0.1), GlobalPool(), Dense(), Relu()]
        yield [Flatten(), Dense(), f, Dense(w_std=0.5), f, Dense()]
        yield [HW(Dense(), f, "flip"), L.LayerNorm(eps=0.1)]

    for pair in zip(networks(Elementwise(own)), networks(known)):
        for dtype, tolerance in (("float64", 1e-9), ("float32", 1e-5)):
            found, expected = (np.array(NetworkKernel(Network(layers), dtype=dtype).both(X)) for layers in pair)
            assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


def test_no_bit_of_a_series_depends_on_company():
    X = np.random.default_rng(0).normal(size=(5, 3, 3, 2))
    kernel = pickle.loads(pickle.dumps(NetworkKernel(Network([Conv(3), Elementwise(np.sin), GlobalPool()]))))
    whole = kernel(X)
    assert all(kernel(X[[i]], X[[j]]) == whole[i, j] for i, j in itertools.combinations(range(5), 2))


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.log, "not finite"), (np.sum, "one real number for each"), (lambda s: max(s, 0), "whole NumPy arrays")],
)
def test_a_function_that_will_not_do_is_named(function, message):
    with pytest.raises(hkm.InputError, match=rf"Elementwise\({function.__name__}\).*{message}"):
        NetworkKernel(Network([Dense(), Elementwise(function)]))(np.eye(2))


def test_files_refuse_a_function(tmp_path):
    network = Network([Dense(), Elementwise(np.sin)])
    with pytest.raises(hkm.InputError, match=r"Elementwise\(sin\).*no code"):
        network.to_json()
    with pytest.raises(hkm.InputError, match=r"Elementwise\(sin\).*no code"):
        hkm.save(hkm.NetworkFeatures(network).fit(np.eye(2)), tmp_path / "model.hkm")
