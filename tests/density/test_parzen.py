import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.densities import log_parzen, neighbors
from scipy import stats

import hkm
from hkm import InputError, ParzenDensity

WINDOWS = ("gaussian", "cube", "epanechnikov", "triangular")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def midpoints(low, high, count, d):
    axis = low + (np.arange(count) + 0.5) * (high - low) / count
    return np.stack(np.meshgrid(*[axis] * d), axis=-1).reshape(-1, d), ((high - low) / count) ** d


def test_the_worked_example():
    assert np.exp(ParzenDensity(bandwidth=1).fit([[0], [1], [3]]).score([[0.5]])) == pytest.approx(0.240553, abs=1e-6)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_windows_integrate_to_one(window, d):
    reach = 6 if window == "gaussian" else 1
    places, volume = midpoints(-reach, reach, 60, d)
    heights = np.exp(ParzenDensity(bandwidth=1, window=window).fit(np.zeros((1, d))).score_samples(places))
    assert heights.sum() * volume == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("d", [1, 3, 9])
@pytest.mark.parametrize("form", ["number", "vector", "matrix"])
def test_sums_match_the_formula(window, d, form):
    X, queries, root = normal(1100, d), 2 * normal(40, d, seed=1), np.eye(d) + 0.3 * normal(d, d, seed=2)
    bandwidth = {"number": d**0.7, "vector": np.linspace(1, d, d), "matrix": d * root @ root.T}[form]
    weights = np.maximum(normal(1100, seed=3), 0)
    model = ParzenDensity(bandwidth=bandwidth, window=window).fit(X, sample_weight=weights)
    expected = log_parzen(X, queries, bandwidth, window, weights)
    assert np.isfinite(expected).any()
    assert_allclose(model.score_samples(queries), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("d", [1, 2, 8, 32])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_far_tails_and_far_from_the_origin(d, offset):
    X, queries = normal(1500, d) + offset, normal(30, d, seed=1) * np.geomspace(1, 100, 30)[:, None] + offset
    expected = log_parzen(X, queries, 0.2)
    assert expected.min() < -1e4
    assert_allclose(ParzenDensity(bandwidth=0.2).fit(X).score_samples(queries), expected, atol=1e-7, rtol=0)


def test_a_point_on_the_cubes_face_is_inside():
    X = np.arange(20.0)[:, None] / 10
    heights = np.exp(ParzenDensity(bandwidth=0.2, window="cube").fit(X).score_samples(X[1:-1]))
    assert_allclose(heights, 3 / 20 / 0.2)


def test_threads_change_nothing_and_memory_hardly_anything():
    model, queries = ParzenDensity(bandwidth=0.5).fit(normal(2500, 6)), normal(600, 6, seed=1)
    with hkm.resources(threads=1):
        alone = model.score_samples(queries)
    with hkm.resources(threads=3):
        assert_array_equal(model.score_samples(queries), alone)
    with hkm.resources(memory="1MB"):
        assert_allclose(model.score_samples(queries), alone, atol=1e-10)


def test_mean_and_variance_at_a_point():
    heights = [np.exp(ParzenDensity(bandwidth=0.1).fit(X).score([[0]])) for X in normal(500, 100, 1)]
    assert np.mean(heights) == pytest.approx(0.39696, abs=0.013)
    assert np.var(heights) == pytest.approx(0.00965, rel=0.2)


def test_converges_only_if_the_window_shrinks_and_fills():
    places = np.linspace(-2, 2, 41)[:, None]

    def error(n, bandwidth):
        heights = np.exp(ParzenDensity(bandwidth=bandwidth).fit(normal(n, 1)).score_samples(places))
        return np.sqrt(np.mean((heights - stats.norm.pdf(places[:, 0])) ** 2))

    assert error(100_000, "sqrt") < error(100, "sqrt") / 4
    assert error(100_000, 1.0) > error(100, 1.0) / 2
    assert error(100_000, 1 / 100_000) > error(100, 1 / 100) / 2


@pytest.mark.parametrize("window", WINDOWS)
def test_adaptive_windows_follow_the_neighbours(window):
    X, queries = normal(300, 2) ** 3, normal(50, 2, seed=1)
    radii = neighbors(X, X, 8)[0][:, -1]
    model = ParzenDensity(bandwidth=0.4, window=window, adaptive=7).fit(X)
    expected = log_parzen(X, queries, 0.4, window, widths=radii / stats.gmean(radii))
    assert_allclose(model.score_samples(queries), expected, atol=1e-9)


def test_adaptive_windows_make_no_spike_of_ties():
    X = np.r_[np.zeros((50, 1)), [[1e-9]], normal(400, 1)]
    places, volume = midpoints(-12, 12, 4001, 1)
    heights = np.exp(ParzenDensity(adaptive=True).fit(X).score_samples(places))
    assert heights.sum() * volume == pytest.approx(1)
    assert heights.max() < 1.5


def test_one_bound_mirrors_the_data():
    X, queries = np.abs(normal(200, 1)), np.linspace(0, 30, 50)[:, None]
    model = ParzenDensity(bandwidth=0.3, bounds=(0, None)).fit(X)
    assert_allclose(model.score_samples(queries), np.log(2) + log_parzen(np.r_[X, -X], queries, 0.3), atol=1e-9)
    assert model.score_samples([[-1e-9]])[0] == -np.inf


def test_many_bounded_columns_are_reflected_apart():
    X, queries = np.split(np.random.default_rng(0).random((60, 12)) ** 2, [40])
    widths, bounds = np.geomspace(0.05, 3, 12), [(0, 1)] * 9 + [(0, None), (None, 1), None]
    periods = np.arange(-40, 41, 2)[:, None, None]
    images = [*np.moveaxis(np.r_[periods + X, periods - X], 2, 0)[:9], X[:, 9] * [[1], [-1]]]
    images += [np.stack([X[:, 10], 2 - X[:, 10]]), X[None, :, 11]]
    factors = [stats.norm.pdf(q[:, None, None], x, h).sum(axis=1) for q, x, h in zip(queries.T, images, widths)]
    model = ParzenDensity(bandwidth=widths, bounds=bounds).fit(X)
    assert_allclose(model.score_samples(queries), np.log(np.prod(factors, axis=0).mean(axis=1)), atol=1e-9)
    assert (model.score_samples(queries - 1) == -np.inf).all()


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("bandwidth", [0.2, 1.5, [[0.2, 0.15], [0.15, 0.2]]])
def test_reflection_keeps_the_integral(window, bandwidth):
    X = np.random.default_rng(0).random((12, 2)) ** 2
    places, volume = midpoints(0, 1, 50, 2)
    model = ParzenDensity(bandwidth=bandwidth, window=window, bounds=(0, 1), adaptive=window == "triangular").fit(X)
    assert np.exp(model.score_samples(places)).sum() * volume == pytest.approx(1, abs=5e-3)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    "options", [{"adaptive": 2}, {"bounds": [(0, 2), (None, 1)]}, {"bandwidth": [[1, 0.8], [0.8, 2]]}]
)
def test_samples_follow_the_density(window, options):
    X = np.array([[0.1, 0.9], [0.5, 0.2], [1.8, -1], [0.3, 0.4]])
    model = ParzenDensity(window=window, **{"bandwidth": 1, **options}).fit(X, sample_weight=[1, 2, 3, 4])
    drawn = model.sample(200_000, random_state=0)
    places, volume = midpoints(-10, 10, 400, 2)
    masses = np.exp(model.score_samples(places)) * volume
    for feature in (lambda x: x[:, 0], lambda x: x[:, 1] ** 2, lambda x: x[:, 0] * x[:, 1]):
        assert feature(drawn).mean() == pytest.approx(masses @ feature(places), abs=0.025, rel=0.02)
    assert np.isfinite(model.score_samples(drawn[:500])).all()


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("bandwidth", [[0.4], [0.5, 0.9], [[0.3, -0.2], [-0.2, 0.4]]])
def test_the_grid_is_near_the_exact_sum(window, bandwidth):
    X, weights = np.abs(normal(3000, len(bandwidth))) + 1e6, np.random.default_rng(1).random(3000)
    queries = np.abs(normal(200, len(bandwidth), seed=2)) + 1e6
    models = (
        ParzenDensity(bandwidth=bandwidth, window=window, bounds=(1e6, None), method=m) for m in ("exact", "grid")
    )
    exact, grid = (np.exp(model.fit(X, sample_weight=weights).score_samples(queries)) for model in models)
    assert np.abs(grid - exact).max() < {"gaussian": 2e-4, "cube": 0.03}.get(window, 5e-3) * exact.max()


@pytest.mark.parametrize("d", [1, 2])
def test_the_grid_sums_outliers_exactly(d):
    X = np.r_[normal(500, d), np.full((1, d), 1e12)]
    with hkm.resources(memory="4MB"):
        model = ParzenDensity(bandwidth=0.3, method="grid").fit(X)
    assert_allclose(model.score_samples(X[-20:]), log_parzen(X, X[-20:], 0.3), atol=5e-3)


def test_the_grid_joins_its_tiles():
    X, weights = np.r_[normal(300_000, 1), [[1e12]]], np.linspace(0, 1, 300_001)
    with hkm.resources(memory="1MB"):
        model = ParzenDensity(bandwidth=0.3, method="grid").fit(X, sample_weight=weights)
    assert_allclose(model.score_samples(X[-5:]), log_parzen(X, X[-5:], 0.3, weights=weights), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": np.nan}, "finite"),
        ({"bandwidth": "scot"}, "'scott'"),
        ({"bandwidth": [1, 2]}, "3 columns"),
        ({"bandwidth": np.ones((3, 3))}, "positive definite"),
        ({"bandwidth": np.tril(np.ones((3, 3))) + np.eye(3)}, "symmetric"),
        ({"window": "box"}, "'cube'"),
        ({"method": "grid"}, "one or two columns"),
        ({"bounds": (0, None)}, "values run from"),
        ({"bounds": (9, -9)}, "below its upper"),
        ({"bounds": 3}, "low, high"),
        ({"bounds": (-9, 9), "bandwidth": 1e4}, "mirror images"),
        ({"adaptive": 99}, "too few rows"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        ParzenDensity(**options).fit(normal(20, 3))
