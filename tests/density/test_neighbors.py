import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.densities import neighbors

import hkm
from hkm import InputError, KNNClassifier
from hkm.density.neighbors import NeighborIndex
from hkm.kernels import Gaussian


def fitted(X, **options):
    return KNNClassifier(k=10, **options).fit(X, np.arange(len(X)) % 2)


def assert_exact(X, queries):
    (distances, indices), expected = fitted(X).kneighbors(queries), neighbors(X, queries, 10)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=1e-12)


@pytest.mark.parametrize(("count", "d", "tree"), [(3000, 2, True), (3000, 8, False), (1500, 300, False)])
@pytest.mark.parametrize("trouble", ["none", "offset", "two far clusters", "tiny", "huge", "outlier"])
def test_neighbours_are_exact(count, d, tree, trouble):
    X = np.random.default_rng(0).standard_normal((count + 30, d))
    X = {
        "none": X.astype(np.float32),
        "offset": X + 1000,
        "two far clusters": X + 1e6 * (np.arange(len(X)) % 2)[:, None],
        "tiny": X * 1e-60,
        "huge": X * 1e60,
        "outlier": np.r_[X[1:] + 1e40 * (np.arange(1, len(X)) == 500)[:, None], np.full((1, d), 1e3)],
    }[trouble]
    assert (NeighborIndex(X[:count]).tree is not None) == tree
    assert_exact(X[:count], X[count:])


@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_shortened_rows_lose_no_neighbour(noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8260, 6)) @ rng.standard_normal((6, 130)) + noise * rng.standard_normal((8260, 130)) + 1000
    X[-10:] += 5 * rng.standard_normal((10, 130))
    X[:30] = X[-11] + 1e-4 * rng.standard_normal((30, 130))
    assert NeighborIndex(X[:8200]).scan.short is not None
    assert_exact(X[:8200], X[8200:])


def test_of_equal_distances_the_earlier_row_comes_first():
    X = np.random.default_rng(0).integers(0, 3, (900, 5))
    assert_exact(X, X[:50])


@pytest.mark.parametrize("d", [1, 6])
def test_no_example_is_its_own_neighbour(d):
    X = np.random.default_rng(0).integers(0, 40 // d, (1200, d))
    distances, indices = fitted(X).kneighbors(n_neighbors=4)
    assert (indices != np.arange(1200)[:, None]).all()
    assert_allclose(distances, neighbors(X, X, 5)[0][:, 1:])


def test_a_narrow_kernel_still_ranks_its_neighbours():
    X, queries = np.split(np.random.default_rng(0).standard_normal((220, 30)), [200])
    distances, indices = fitted(X, kernel=Gaussian(0.5)).kneighbors(queries)
    assert_array_equal(indices, neighbors(X, queries, 10)[1])
    assert_allclose(distances, np.sqrt(2))


@pytest.mark.parametrize("d", [1, 6])
def test_distances_that_overflow_are_refused(d):
    X = np.random.default_rng(0).standard_normal((1200, d))
    with pytest.raises(InputError, match="Scale the data"):
        fitted(X).predict(np.full((1, d), 1e200))


def test_resources_change_nothing():
    X = np.random.default_rng(0).standard_normal((1200, 12))
    with hkm.resources(threads=3, memory="1MB"):
        assert_exact(X, X[:700] + 0.1)
