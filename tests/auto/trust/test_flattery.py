"""Estimates and intervals where leaving out one example at a time would flatter them."""

import warnings

import numpy as np
import pandas as pd
import pytest

import hkm
from hkm.auto.trust.intervals import kept_bounds
from hkm.data.order import time_ranks


def test_several_shots_of_each_part_get_a_warning_and_single_shots_do_not():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(400, 48))
    y = parts.mean(axis=1) + rng.normal(0, 0.15, 400) > 0
    X, shot = np.repeat(parts[:50], 4, axis=0) + rng.normal(0, 0.1, (200, 48)), np.repeat(np.arange(50), 4)
    model = hkm.HKMClassifier(kind="series", effort="low")
    with pytest.warns(UserWarning, match=r"tight clusters.*100.0% accuracy.*about [3-7]\d\.\d% accuracy.*groups="):
        model.fit(X, y[shot])
    with warnings.catch_warnings(record=True, action="always") as said:
        model.fit(X, y[shot], groups=shot)
        model.fit(parts[:200], y[:200])
    assert not [each for each in said if "clusters" in str(each.message)]


def seasons(count=900):
    """Each day has a level of its own, which its other hours give away."""
    rng = np.random.default_rng(0)
    day, x = np.arange(count) // 6, rng.normal(size=count)
    return np.column_stack([day + 0.5, x]), x + rng.normal(0, 1, count)[day] + rng.normal(0, 0.1, count)


def test_in_time_order_only_later_examples_are_judged_and_intervals_cover_the_future():
    (X, y), past = seasons(), np.random.default_rng(0).permutation(480)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(X[past, 0], "D")
    model = hkm.HKMRegressor(effort="low").fit(X[past], y[past], order=days)
    assert set(past[model.validation_predictions_.rows]) == set(range(336, 480))
    low, high = model.predict_interval(X[480:]).T
    assert np.mean((low <= y[480:]) & (y[480:] <= high)) > 0.8 and model.validation_score_ < 0.7
    with warnings.catch_warnings(action="ignore"):
        assert hkm.HKMRegressor(effort="low").fit(X[past], y[past]).validation_score_ > 0.85


def test_a_classifier_is_calibrated_on_later_examples():
    x = np.random.default_rng(0).normal(size=(400, 1))
    y = (x[:, 0] > 0) ^ (np.arange(400) >= 280) & (np.arange(400) % 3 == 0)
    model = hkm.HKMClassifier(effort="low").fit(x, y, order=np.arange(400))
    assert model.validation_score_ == pytest.approx(2 / 3, abs=0.06)
    assert model.predict_proba(x).max(axis=1).mean() < 0.75


def test_times_are_ranked_by_value_or_refused():
    assert time_ranks(["10", "9", "9.5"], 3).tolist() == [2, 0, 1]
    assert time_ranks(["2024-03-01T10:00+02:00", "2024-03-01T09:00Z"], 2).tolist() == [0, 1]
    for order, message in (
        (["01/02/2024", "March"], "year first"),
        ([1, None], "no time for example 1"),
        ([1], "has 1"),
    ):
        with pytest.raises(hkm.InputError, match=message):
            time_ranks(order, 2)
    with pytest.raises(hkm.InputError, match="none is later"):
        hkm.HKMRegressor().fit(np.eye(9), np.arange(9), order=np.ones(9))


def test_intervals_lean_as_the_errors_do_and_keep_to_zero():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (3000, 2))
    y = 5 * np.maximum(X[:, 0] - 0.3, 0) + rng.exponential(1, 3000)
    model = hkm.HKMRegressor(effort="low").fit(X[:600], y[:600])
    (low, high), predicted, y = model.predict_interval(X[600:]).T, model.predict(X[600:]), y[600:]
    assert low.min() == 0 and np.all((low <= predicted) & (predicted <= high))
    assert np.mean(y < low) == pytest.approx(0.05, abs=0.03) and np.mean(y > high) == pytest.approx(0.05, abs=0.03)
    assert np.mean(high - predicted) > 1.5 * np.mean(predicted - low)


def test_only_plain_bounds_are_kept():
    plain = np.random.default_rng(0).normal(size=200)
    columns = [plain, np.exp(plain), np.minimum(plain, 1.25), 1 / (1 + np.exp(-3 * plain)), -np.exp(plain)]
    expected = [[-np.inf, 0, -np.inf, 0, -np.inf], [np.inf, np.inf, 1.25, 1, 0]]
    np.testing.assert_array_equal(kept_bounds(np.column_stack(columns)), expected)


@pytest.mark.parametrize("estimator", [hkm.HKMRegressor, hkm.KernelRidgeRegressor])
def test_extreme_targets_work_or_are_refused(estimator):
    X = np.random.default_rng(0).normal(size=(30, 1))
    for unit in (1e-120, 1e120):
        np.testing.assert_allclose(estimator().fit(X, X[:, 0] * unit).predict(X) / unit, X[:, 0], atol=0.05)
        with pytest.raises(hkm.InputError, match="another unit"):
            estimator().fit(X, X[:, 0] * unit**2)


def test_repeats_and_thin_tails_make_no_cap():
    counts = np.repeat(np.arange(5.0), [74, 73, 36, 12, 5])
    ratings = np.repeat(np.arange(1.0, 6), [10, 20, 60, 70, 40])
    repeated = np.random.default_rng(0).normal(size=40).repeat(5)
    np.testing.assert_array_equal(kept_bounds(np.column_stack([counts, ratings, repeated]))[1], [np.inf, 5, np.inf])


def test_a_class_that_first_occurs_at_the_end_spoils_no_probability():
    y = np.r_[np.arange(190) % 2, np.full(10, 2)]
    X = 5 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(200, 3))
    with pytest.warns(UserWarning, match="10 of the latest examples are of a class"):
        model = hkm.HKMClassifier(effort="low").fit(X, y, order=np.arange(200))
    assert model.predict_proba(5 * np.eye(3)).diagonal().min() > 0.8


def test_copies_of_one_moment_count_once():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 150, 4))
    y, thrice = X[:, 0] + rng.logistic(size=150) > 0, np.arange(150).repeat(3)
    once, copied = (hkm.HKMClassifier(effort="low").fit(X[at], y[at], order=at) for at in (np.arange(150), thrice))
    np.testing.assert_allclose(copied.predict_proba(new), once.predict_proba(new), atol=0.1)
