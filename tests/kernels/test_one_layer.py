import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.svm import SVC

import hkm
from hkm.kernels import ArcCosine, Gaussian, GroupAverage, Linear, NetworkKernel, Normalized, Polynomial, StepKernel
from hkm.layers import Conv, Dense, Flatten, Group, Network, Relu

A = np.array([[3.0, -1, -2, 0]]) / np.sqrt(14)
Z = np.array([[1.0, 2, 0, -1]]) / np.sqrt(6)
TEMPLATES = np.random.default_rng(0).normal(size=(40, 64)) / 8


def distance(kernel, x, y):
    return (kernel(x) + kernel(y) - 2 * kernel(x, y)).item()


def test_arc_cosine_is_the_mean_product_of_ramps():
    generator = np.random.default_rng(0)
    X, templates, biases = (
        generator.normal(size=(4, 3)),
        generator.normal(size=(3, 400_000)),
        generator.normal(size=400_000),
    )
    ramps = np.maximum(1.5 * X @ templates + 0.7 * biases, 0)
    K = ArcCosine(w_std=1.5, b_std=0.7)(X)
    np.testing.assert_allclose(K, ramps @ ramps.T / len(biases), atol=0.01 * K.max())
    network = Network([Dense(w_std=1.5 * 3**0.5, b_std=0.7), Relu()])
    np.testing.assert_allclose(K, NetworkKernel(network, dtype="float64")(X), rtol=1e-10)
    assert ArcCosine(b_std=1)([[1.0, 0, 0]], [[0.6, 0.8, 0]]) == pytest.approx(0.827120, abs=1e-6)
    assert not ArcCosine()(np.zeros((2, 3)), X).any()


def test_polynomial_matches_scikit_learn():
    X = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(Polynomial(degree=3, scale=2, offset=0.5)(X), polynomial_kernel(X, None, 3, 0.25, 0.5))
    with pytest.raises(hkm.InputError, match="overflows"):
        Polynomial(degree=900)(10 * X)


def test_a_bias_makes_the_group_average_selective():
    with_bias, without = (GroupAverage(ArcCosine(b_std=b_std), "shifts") for b_std in (1, 0))
    assert with_bias(A, Z) == pytest.approx(0.627772, abs=1e-6)
    assert with_bias.diag(A) == pytest.approx(0.631420, abs=1e-6)
    assert distance(with_bias, A, -A) == pytest.approx(0.003480, abs=1e-6)
    assert distance(without, A, -A) == pytest.approx(0, abs=1e-12)
    assert Normalized(with_bias)(A, -A) == pytest.approx(0.997244, abs=1e-6)
    assert Normalized(with_bias)(A, np.roll(A, 1)) == pytest.approx(1)


def test_step_kernel_in_closed_form():
    assert GroupAverage(StepKernel(), "shifts")(A, Z) == pytest.approx(0.720745, abs=1e-6)
    assert GroupAverage(StepKernel(templates="gaussian"), "shifts")(A, Z) == pytest.approx(0.475009, abs=1e-6)
    with pytest.warns(UserWarning, match="Raise p to at least 3"):
        StepKernel(templates="gaussian")(3 * np.eye(4))


def test_sorted_step_kernel_counts_ties_once():
    kernel = GroupAverage(StepKernel(templates=[[1.0, 0, 0, 0]]), "shifts")
    u, v = [[-0.5, 0.1, 0.1, 0.7]], [[0.1, 0.3, -0.2, 0.9]]
    assert kernel(u, v) == pytest.approx(0.56875)
    assert kernel.diag(u) == pytest.approx(1 - np.maximum.outer(u, u).mean())


@pytest.mark.parametrize("group", ["flip", "d4", "shifts", "c3"])
@pytest.mark.parametrize(
    "kernel",
    [Gaussian(3.0) + 2 * Linear(), Normalized(ArcCosine()), Normalized(StepKernel(p=9, templates=TEMPLATES[:5, :25]))],
)
def test_group_average_is_the_double_mean(kernel, group):
    X = np.random.default_rng(0).normal(size=(3, 5, 5, 1))
    orbits = Group(group).orbit(X)
    expected = kernel(orbits.reshape(-1, 25)).reshape(*orbits.shape[:2] * 2).mean(axis=(1, 3))
    average = GroupAverage(kernel, group)
    np.testing.assert_allclose(average(X), expected, atol=1e-7)
    np.testing.assert_allclose(average.diag(X), np.diag(expected), atol=1e-7)


def test_one_sum_is_used_only_where_it_is_enough():
    X = np.ones((1, 8, 8, 1))
    assert GroupAverage(ArcCosine(), "d4").prepare(X).terms == 8
    assert GroupAverage(Normalized(StepKernel(p=9, templates=TEMPLATES)), "d4").prepare(X).terms == 64


@pytest.mark.parametrize("first", [Conv((2, 2)), Flatten()])
@pytest.mark.parametrize("group", ["flip", "shifts", "negate"])
def test_group_average_reads_items_as_the_network_inside_does(first, group):
    X = np.random.default_rng(0).normal(size=(3, 3, 3, 1))
    network = Network([first, Dense(b_std=0.5), Relu(), Flatten()])
    expected = 2 * NetworkKernel(Network(network.layers, group=group))(X)
    told = GroupAverage(2 * NetworkKernel(network, input_shape=(3, 3, 1)), group)
    np.testing.assert_allclose(told(X.reshape(3, -1)), expected, rtol=1e-5)
    if isinstance(first, Conv):  # its window says that these are grey images
        np.testing.assert_allclose(GroupAverage(2 * NetworkKernel(network), group)(X[..., 0]), expected, rtol=1e-5)


def test_a_group_may_read_items_in_another_shape_than_the_network():
    X = np.random.default_rng(0).normal(size=(3, 12))
    kernel = NetworkKernel(Network([Conv(3, padding="circular"), Relu(), Flatten()]), input_shape=(4, 3))
    expected = kernel(Group("shifts").orbit(X).reshape(-1, 12)).reshape(3, 12, 3, 12).mean(axis=(1, 3))
    np.testing.assert_allclose(GroupAverage(kernel, "shifts", input_shape=(12, 1))(X), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:StepKernel")
@pytest.mark.parametrize("kernel", [ArcCosine(), Polynomial(), StepKernel(), StepKernel(templates=np.ones((2, 2)))])
def test_overflow_is_an_error(kernel):
    with pytest.raises(hkm.InputError, match="overflows float64"):
        kernel([[1e308, 1e308], [0, 1]])


def test_normalized_leaves_zero_inputs_at_zero():
    X = np.array([[0.0, 0], [3, 4], [4, 3]])
    np.testing.assert_allclose(Normalized(Linear())(X), [[0, 0, 0], [0, 1, 0.96], [0, 0.96, 1]])


@pytest.mark.parametrize(
    "kernel",
    [
        ArcCosine(b_std=1),
        Polynomial(degree=3, scale=3),
        StepKernel(p=5, w_std=2),
        StepKernel(p=9, templates=3 * TEMPLATES),
        GroupAverage(ArcCosine(w_std=3), "flip", input_shape=(8, 8, 1)),
        Normalized(Polynomial(degree=4)),
        NetworkKernel(Network([Dense(w_std=8), Relu(), Dense()]), kind="ntk"),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_works_in_machines(kernel, tmp_path):
    X, y = load_digits(n_class=4, return_X_y=True)
    X = X / 16
    np.testing.assert_allclose(kernel.diag(X[:9]), np.diag(kernel(X[:9])), rtol=1e-5)
    assert SVC(kernel=kernel, C=10).fit(X[:200], y[:200]).score(X[200:400], y[200:400]) > 0.85
    ridge = hkm.KernelRidgeClassifier(kernel=kernel).fit(X[:200], y[:200])
    assert ridge.score(X[200:400], y[200:400]) > 0.85
    hkm.save(ridge, tmp_path / "model.hkm")
    for copy in (hkm.load(tmp_path / "model.hkm"), pickle.loads(pickle.dumps(ridge))):
        assert np.array_equal(copy.decision_function(X[:20]), ridge.decision_function(X[:20]))
