"""The memory and the threshold, against their formulas."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, mahalanobis

from hkm.auto.detection.memory import MemoryDesign, fit_memory
from hkm.auto.detection.threshold import detection_figures, false_alarm_interval, threshold_for


def remembered(features, **design):
    places = np.zeros((len(features), 0), np.float32)
    design = MemoryDesign(**{"size": len(features), "candidates": len(features), **design})
    return fit_memory(features.astype(np.float32), places, design, np.random.default_rng(0))


def distances(memory, features):
    return memory.distances(memory.coordinates(features.astype(np.float32), np.zeros((len(features), 0))))


def test_one_neighbour_is_the_nearest():
    good, new = np.random.default_rng(0).normal(50, 1, (2, 300, 7))
    np.testing.assert_allclose(distances(remembered(good), new), cdist(new, good).min(axis=1), atol=1e-4)


def test_several_neighbours_make_a_parzen_window():
    good, new = np.random.default_rng(1).normal(size=(2, 120, 3))
    memory, expected = remembered(good, neighbours=6), []
    for point, squares in zip(new, cdist(new, good, "sqeuclidean")):
        weights = np.exp(-memory.sharpness * np.maximum(squares, np.sort(squares)[1]) / np.sort(squares)[:6].mean())
        step = point - np.average(good, axis=0, weights=weights)
        expected.append((1 - memory.scatter) * step @ step + memory.scatter * np.average(squares, weights=weights))
    np.testing.assert_allclose(distances(memory, new) ** 2, expected, rtol=1e-3)


def test_a_single_whitened_entry_gives_the_distance_of_mahalanobis():
    rng = np.random.default_rng(2)
    good, new = rng.normal(size=(2, 500, 4)) @ rng.normal(size=(4, 4))
    precision = np.linalg.inv(np.cov(good, rowvar=False, bias=True))
    expected = [mahalanobis(point, good.mean(axis=0), precision) for point in new]
    np.testing.assert_allclose(2 * distances(remembered(good, size=1, axes=4, ridge=1e-6), new), expected, atol=0.05)


def test_a_small_memory_keeps_rare_cells():
    rng = np.random.default_rng(3)
    rare = 30 * np.eye(5)
    memory = remembered(np.vstack([rng.normal(size=(5000, 5)), rare]), size=60)
    assert len(memory.entries) <= 60
    assert distances(memory, rare).max() < 0.1


def test_what_the_axes_leave_out_still_counts():
    good = np.random.default_rng(4).normal(size=(400, 6)) * [1, 1, 0, 0, 0, 0]
    memory = remembered(good, axes=2, ridge=0.3)
    usual, stained = distances(memory, good[:1] + np.array([[0.1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0.1, 0]]))
    assert stained > 10 * usual


@pytest.mark.parametrize(("count", "share"), [(19, 0.05), (50, 0.1), (200, 0.01), (12, 0.02)])
def test_the_threshold_is_passed_as_often_as_was_asked(count, share):
    """An exponential score passes t with the chance exp(-t)."""
    samples = np.random.default_rng(5).exponential(size=(1500, count))
    chances = np.exp([-threshold_for(scores, share) for scores in samples])
    low, high = false_alarm_interval(count, share)
    assert chances.mean() == pytest.approx(share, rel=0.1 if share * (count + 1) >= 1 else 1)
    assert np.mean((low <= chances) & (chances <= high)) > 0.93


def test_figures():
    figures = detection_figures(np.array([0.0, 1, 2, 5]), np.array([4.0, 6]), 3)
    assert (figures["false_alarms"], figures["recall"], figures["auc"]) == (0.25, 1, 7 / 8)
    assert figures["recall_interval"] == pytest.approx((0.025**0.5, 1))
    assert set(detection_figures(np.ones(2), np.empty(0), 3)) == {"false_alarms"}
