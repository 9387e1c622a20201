import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hkm
from hkm.kernels import Gaussian, Laplace, Linear
from hkm.kernels.distances import GAUSSIAN, radial, squared_distances

DEFINITIONS = [
    (Linear(), lambda X, Y: X @ Y.T),
    (Gaussian(2.0), lambda X, Y: np.exp(-(cdist(X, Y) ** 2) / 8)),
    (Laplace(2.0), lambda X, Y: np.exp(-cdist(X, Y) / 2)),
    (3 * Laplace() * Linear() + 1, lambda X, Y: 3 * np.exp(-cdist(X, Y)) * (X @ Y.T) + 1),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(("kernel", "definition"), DEFINITIONS)
def test_values_and_products_follow_the_definition(kernel, definition, dtype, tolerance):
    rng = np.random.default_rng(0)
    X, Y, V = rng.normal(size=(601, 5)).astype(dtype), rng.normal(size=(37, 5)).astype(dtype), rng.normal(size=(601, 3))
    square, across = (definition(rows.astype(float), X.astype(float)) for rows in (X, Y))
    K = kernel(X)
    assert K.dtype == dtype
    np.testing.assert_array_equal(K, K.T)
    np.testing.assert_allclose(K, square, atol=tolerance)
    np.testing.assert_allclose(kernel(Y, X), across, atol=tolerance)
    np.testing.assert_allclose(kernel.diag(X), square.diagonal(), atol=tolerance)
    A, B = kernel.prepare(X), kernel.prepare(Y)
    np.testing.assert_allclose(kernel.self_times(A, V), square @ V, atol=30 * tolerance)
    for vectors in (V, V[:, :1], V[:, 0]):
        np.testing.assert_allclose(kernel.times(B, A, vectors), across @ vectors, atol=30 * tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize("width", [1, 3, 16, 48, 49, 200])
def test_offsets_and_far_clusters_cost_no_precision_and_duplicates_are_at_zero(width, dtype, tolerance):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(301, width)) + rng.choice([1000, 5000], (301, 1))).astype(dtype)
    np.testing.assert_allclose(squared_distances(X[::-2], X), cdist(X[::-2], X, "sqeuclidean"), rtol=tolerance, atol=0)
    assert (Laplace()(X, X.copy()).diagonal() == 1).all()
    exact = np.exp(-cdist(X, X) / 9) @ np.arange(301.0)
    np.testing.assert_allclose(Laplace(9).times(X, X, np.arange(301.0)), exact, rtol=tolerance)


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 80), (np.float64, 700)])
def test_the_exponential_is_accurate_over_its_range_and_underflows_to_zero(dtype, most):
    r = np.sqrt(np.append(np.linspace(0, most, 5000), [1e4, 1e30])).astype(dtype)
    values = radial(r[:, None], np.zeros((1, 1), dtype), GAUSSIAN, 1.0)[:, 0]
    squares = r.astype(float) ** 2
    assert (np.abs(values - np.exp(-squares)) <= 3 * np.finfo(dtype).eps * (1 + squares) * np.exp(-squares)).all()


def test_extreme_scales_and_values_give_no_nan():
    X = np.array([[0.0], [1.0], [3e30], [-3e30]], np.float32)
    np.testing.assert_array_equal(Gaussian(1e-200)(X), np.eye(4))
    np.testing.assert_allclose(Laplace()(X)[0], [1, np.exp(-1), 0, 0], rtol=1e-6)


def test_integers_and_read_only_arrays_are_taken_and_mismatched_sizes_are_not():
    X = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    frozen = X.astype(float)
    frozen.flags.writeable = False
    assert np.isclose(Laplace(8)(X, frozen)[0, 1], np.exp(-1))
    with pytest.raises(hkm.InputError, match="4 and 3"):
        Gaussian()(X, np.ones((2, 3)))


@pytest.mark.parametrize("width", [2, 60])
@pytest.mark.parametrize("shape", [(1, 1), (2, 15), (4, 17), (5, 513), (3, 1030)])
def test_every_edge_of_a_block_is_filled(shape, width):
    rng = np.random.default_rng(0)
    X, Y = (rng.normal(size=(count, width)).astype(np.float32) for count in shape)
    np.testing.assert_allclose(Laplace(5.0).block(X, Y), np.exp(-cdist(X, Y) / 5), atol=1e-6)
