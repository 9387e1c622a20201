import numpy as np
import pytest
from sklearn.cluster import KMeans

import hkm
from hkm.features.kmeans import kmeans, nearest
from hkm.runtime.sampling import draw_rows, generator, seed_of, shuffle_rows


@pytest.mark.parametrize("make", [int, np.int64, np.random.RandomState, np.random.default_rng])
def test_equal_states_give_equal_draws(make):
    assert seed_of(make(3)) == seed_of(make(3)) != seed_of(make(4))
    assert generator(make(3)).random() == generator(make(3)).random() != generator(make(4)).random()


@pytest.mark.parametrize("read", [seed_of, generator])
@pytest.mark.parametrize("state", [-1, 1.5, "a"])
def test_a_bad_state_is_named(read, state):
    with pytest.raises(hkm.InputError, match="random_state"):
        read(state)


def test_drawn_and_shuffled_rows():
    rows = np.arange(0, 300, 3)
    drawn = draw_rows(rows, 40, 1)
    assert len(drawn) == 40 and set(drawn) < set(rows) and (np.diff(drawn) > 0).all()
    assert draw_rows(5, 40).tolist() == [0, 1, 2, 3, 4]
    assert shuffle_rows(rows, 1, most=7).tolist() == shuffle_rows(rows, 1)[:7].tolist() != rows[:7].tolist()


def test_weighted_kmeans_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(200, 3)) + 100, rng.exponential(size=200)
    expected = KMeans(6, init=points[:6], n_init=1, max_iter=20, tol=0).fit(points, sample_weight=weights)
    found = kmeans(points, points[:6], rng, weights=weights[:, None])
    np.testing.assert_allclose(found, expected.cluster_centers_, rtol=1e-12)


def test_nearest_by_known_coordinates():
    rng = np.random.default_rng(0)
    points, centers, known = rng.normal(size=(50, 4)), rng.normal(size=(7, 4)), rng.random((50, 4)) < 0.8
    squares = np.sum(known[:, None] * (points[:, None] - centers) ** 2, axis=2)
    assert nearest(points, centers, known=known).tolist() == squares.argmin(axis=1).tolist()
