import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.densities import neighbors
from scipy import integrate, stats

from hkm import HistogramDensity, InputError, KNNDensity


def test_histogram_matches_numpy():
    rng = np.random.default_rng(0)
    X, weights, queries = rng.uniform(-3, 3, (500, 2)), rng.random(500), rng.uniform(-3, 3, (300, 2))
    heights = np.histogramdd(X, (12, 3), [(-3, 3)] * 2, density=True, weights=weights)[0]
    model = HistogramDensity(width=[0.5, 2], origin=[0, 1]).fit(X, sample_weight=weights)
    assert_allclose(np.exp(model.score_samples(queries)), heights[tuple(((queries + 3) // [0.5, 2]).astype(int).T)])
    assert model.score_samples([[1e300, 0]])[0] == -np.inf


def test_histogram_stores_only_occupied_cells():
    X = np.random.default_rng(0).standard_normal((100, 200))
    model = HistogramDensity(width=0.01).fit(X)
    assert model.cells_.shape == (100, 200)
    assert_allclose(model.score_samples(X), 199 * np.log(100))
    assert_allclose(model.score_samples(model.sample(20, random_state=0)), 199 * np.log(100))


def test_rounded_values_on_edges_get_a_cell_each():
    X = (np.arange(100) / 10)[:, None]
    assert_allclose(np.exp(HistogramDensity(width=0.1).fit(X).score_samples(X)), 0.1)


@pytest.mark.parametrize("estimator", [HistogramDensity, KNNDensity])
def test_default_cells_shrink_and_fill(estimator):
    rng, places = np.random.default_rng(0), np.linspace(-20, 20, 41)[:, None]
    truth = stats.norm.pdf(places[:, 0], 0, 10)
    few, many = (np.exp(estimator().fit(rng.normal(0, 10, (n, 1))).score_samples(places)) for n in (100, 100_000))
    assert np.abs(many - truth).mean() < np.abs(few - truth).mean() / 3


def test_knn_density_matches_the_formula():
    X, queries = np.split(np.random.default_rng(0).standard_normal((130, 3)), [100])
    model = KNNDensity().fit(X)
    volumes = [4 / 3 * np.pi * neighbors(X, rows, k)[0][:, -1] ** 3 for rows, k in ((queries, 10), (X, 11))]
    assert_allclose(np.exp(model.score_samples(queries)), 10 / 100 / volumes[0])
    assert_allclose(np.exp(model.score_samples()), 10 / 99 / volumes[1])
    assert KNNDensity(k=1).fit(X).score_samples(X[:1])[0] == np.inf


def test_knn_density_gains_mass_with_every_decade():
    model, places = KNNDensity().fit(np.random.default_rng(0).standard_normal((100, 1))), np.geomspace(1e3, 1e4, 200)
    heights = np.exp(model.score_samples(places[:, None])) + np.exp(model.score_samples(-places[:, None]))
    assert integrate.trapezoid(heights, places) == pytest.approx(0.230, abs=1e-3)


def test_knn_density_is_high_by_k_over_k_less_one():
    model = KNNDensity(k=10).fit(np.random.default_rng(0).random((100_000, 1)))
    assert np.exp(model.score_samples(np.linspace(0.1, 0.9, 8000)[:, None])).mean() == pytest.approx(10 / 9, abs=0.02)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (HistogramDensity(width=-1), "above 0"),
        (HistogramDensity(width=[1, 2]), "1 columns"),
        (HistogramDensity(width=1e-30), "larger width"),
        (KNNDensity(k=4), "too few rows"),
        (KNNDensity(k="auto"), "'sqrt'"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit([[0], [1], [2]])
