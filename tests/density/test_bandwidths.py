import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from hkm import ParzenDensity

RULES = ("auto", "scott", "silverman", "sheather-jones", "loo", "sqrt")


def bandwidth(x, rule="auto", weights=None, **options):
    X = np.reshape(x, (len(x), -1))
    return ParzenDensity(bandwidth=rule, **options).fit(X, sample_weight=weights).bandwidth_


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_normal_rules_match_scipy(rule, rng):
    x, weights = rng.gamma(2, 3, 200), rng.random(200)
    assert_allclose(bandwidth(x, rule, weights) ** 2, stats.gaussian_kde(x, rule, weights).covariance[0])


def test_the_volume_rule(rng):
    X = rng.normal(0, [1, 10, 3], (400, 3))
    assert bandwidth(X, "sqrt", window="cube").prod() == pytest.approx(X.std(axis=0, ddof=1).prod() / 20)
    assert_allclose(bandwidth(X, "sqrt", adjust=2), 2 * bandwidth(X, "sqrt"))


def test_sheather_jones_solves_its_equation(rng):
    x = np.r_[rng.normal(-2, 0.5, 150), rng.normal(2, 1, 150)]
    n, differences, scale = len(x), np.subtract.outer(x, x), min(x.std(ddof=1), stats.iqr(x) / 1.349)

    def functional(order, g):
        return np.mean(special.eval_hermitenorm(order, differences / g) * stats.norm.pdf(differences / g)) / g ** (
            order + 1
        )

    ratio = -functional(4, 1.241 * scale * n ** (-1 / 7)) / functional(6, 1.230 * scale * n ** (-1 / 9))
    expected = optimize.brentq(
        lambda h: h**5 * 2 * np.sqrt(np.pi) * n * functional(4, 1.357 * ratio ** (1 / 7) * h ** (5 / 7)) - 1, 0.05, 2
    )
    assert bandwidth(x, "sheather-jones")[0] == pytest.approx(expected, rel=1e-3)


def test_loo_maximises_the_left_out_likelihood(rng):
    X = rng.gamma(3, [1, 50], (200, 2))
    deviations = X.std(axis=0, ddof=1)
    squares = (((X[:, None] - X) / deviations) ** 2).sum(axis=2) + np.diag(np.full(200, np.inf))
    best = optimize.minimize_scalar(
        lambda h: 2 * np.log(h) - special.logsumexp(-squares / (2 * h * h), axis=1).mean(), bounds=(0.05, 2)
    )
    assert_allclose(bandwidth(X, "loo"), best.x * deviations, rtol=0.01)


@pytest.mark.parametrize("rule", RULES)
def test_rules_follow_the_units(rule, rng):
    X, units = rng.gamma(2, 1, (200, 2)), np.array([1e-200, 1e200])
    assert_allclose(bandwidth((X + 1000) * units, rule), bandwidth(X, rule) * units, rtol=1e-4)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("X", [[[1.0, 2.0]], [[3.0]] * 5, [[0.0], [1.0]], [[0.1, 0], [0.1, 1], [0.1, 1], [0.1, 5]]])
def test_rules_cope_with_next_to_no_data(rule, X):
    assert np.isfinite(ParzenDensity(bandwidth=rule).fit(X).score_samples(X)).all()


@pytest.mark.parametrize("window", ["cube", "epanechnikov", "triangular"])
def test_other_windows_get_the_same_variance(window, rng):
    X = rng.normal(size=(50, 5))
    single = ParzenDensity(bandwidth=bandwidth(X, "scott", window=window), window=window).fit(np.zeros((1, 5)))
    assert_allclose(single.sample(20_000, random_state=0).std(axis=0), bandwidth(X, "scott"), rtol=0.02)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("trouble", ["none", "near modes", "far modes", "rounded", "outliers", "zeros", "copies"])
def test_auto_finds_the_scale_of_unit_normal_modes(trouble, d, rng):
    X = rng.standard_normal((1000, d))
    X = {
        "none": X,
        "near modes": X + 6 * (np.arange(1000) % 2)[:, None],
        "far modes": X + 1e4 * (np.arange(1000) % 2)[:, None],
        "rounded": X.round(1),
        "outliers": np.r_[X, np.full((1, d), 1e7), np.full((1, d), -999)],
        "zeros": np.r_[X + 2, np.zeros((1500, d))],
        "copies": np.repeat(X, 2, axis=0),
    }[trouble]
    assert_allclose(np.log(bandwidth(X) / (1000 * (d + 2) / 4) ** (-1 / (d + 4))), 0, atol=0.45)


def test_auto_draws_no_comb_from_whole_numbers(rng):
    model = ParzenDensity().fit(rng.normal(0, 3, (100_000, 1)).round())
    assert_allclose(np.exp(model.score_samples([[0], [0.5], [1]])), stats.norm.pdf([0, 0.5, 1], 0, 3), rtol=0.05)


def test_auto_gives_up_a_columns_detail_where_there_are_too_few_rows_for_it(rng):
    X = rng.standard_normal((1400, 8))
    X[:, :3] *= np.where(rng.random((1400, 3)) < 0.5, 0.01, 1)
    auto, scott = (ParzenDensity(bandwidth=rule).fit(X[:400]).score(X[400:]) / 1000 for rule in ("auto", "scott"))
    assert auto > scott - 1


def test_auto_sees_a_ring_that_the_columns_hide(rng):
    angles = rng.uniform(0, 2 * np.pi, 2000)
    X = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.02, (2000, 2))
    auto, scott = (ParzenDensity(bandwidth=rule).fit(X[:1000]).score(X[1000:]) / 1000 for rule in ("auto", "scott"))
    assert auto > scott + 1
