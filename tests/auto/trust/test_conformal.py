import numpy as np
import pytest
from oracles.toys import marked_images, uneven_noise

import hkm
from hkm.auto.trust.conformal import bound


def blobs(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.6, 0.3, 0.1])
    return rng.normal(size=(count, 2)) + 1.3 * np.eye(3)[y, :2], y


@pytest.fixture(scope="module")
def classifier():
    return hkm.HKMClassifier(effort="low").fit(*blobs(800, 0))


def test_a_bound_has_exactly_its_coverage_or_is_infinite():
    draws = np.random.default_rng(0).random((20, 20_000))
    assert np.mean(draws[-1] <= bound(draws[:-1], 0.9)) == pytest.approx(0.9, abs=0.007)
    assert np.isinf(bound(draws[:8, 0], 0.9)) and np.isfinite(bound(draws[:9, 0], 0.9))


def test_probabilities_are_calibrated(classifier):
    X, y = blobs(4000, 1)
    chances = classifier.predict_proba(X)
    for part in np.array_split(np.argsort(chances.max(axis=1)), 4):
        assert chances[part].max(axis=1).mean() == pytest.approx(np.mean(chances[part].argmax(1) == y[part]), abs=0.07)


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_sets_cover_overall_and_if_asked_in_each_class(classifier, coverage):
    X, y = blobs(4000, 1)
    overall, each = (classifier.predict_set(X, coverage, per_class=flag)[np.arange(4000), y] for flag in (False, True))
    assert overall.mean() == pytest.approx(coverage, abs=0.03)
    assert overall[y == 2].mean() < coverage - 0.15
    assert min(each[y == label].mean() for label in range(3)) > coverage - 0.07


def test_no_set_is_empty_and_too_few_examples_give_every_class(classifier):
    X = blobs(50, 1)[0]
    sets = classifier.predict_set(X, 0.05)
    assert sets.dtype == bool and (sets == np.eye(3)[classifier.predict(X)]).all()
    assert classifier.predict_set(X, 0.9999).all()


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", np.nan])
def test_a_coverage_is_a_share(classifier, coverage):
    with pytest.raises(hkm.InputError, match="coverage"):
        classifier.predict_set([[0, 0]], coverage)


def test_intervals_cover_and_widen_with_noise_and_distance():
    model, (X, y) = hkm.HKMRegressor(effort="low").fit(*uneven_noise(1500)), uneven_noise(3000, 1)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.035)
    np.testing.assert_allclose((model.predict(X) - low) / (high - low), 0.5, atol=0.06)  # the noise is even
    assert np.mean((high - low)[X[:, 0] > 0.2]) > 2.5 * np.mean((high - low)[X[:, 0] < -0.2])
    near, far = np.ptp(model.predict_interval([[-0.9, 0, 0], [-30, 0, 0]]), axis=1)
    assert far > 1.5 * near


@pytest.mark.parametrize("keep", [True, False])
def test_each_of_several_targets_has_its_interval(keep):
    X, labels = marked_images(400)
    y = (labels[:, None] + np.random.default_rng(0).normal(0, 0.3, (400, 2))) * [1, 1000]
    bounds = hkm.HKMRegressor(effort="low", keep_examples=keep).fit(X[:150], y[:150]).predict_interval(X[150:], 0.8)
    assert bounds.shape == (250, 2, 2)
    assert np.mean((bounds[..., 0] <= y[150:]) & (y[150:] <= bounds[..., 1]), axis=0) == pytest.approx(0.8, abs=0.1)
