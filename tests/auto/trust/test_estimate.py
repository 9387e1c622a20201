import io

import numpy as np
import pytest
from oracles.toys import marked_images
from PIL import Image
from scipy import stats
from sklearn.datasets import load_digits

import hkm
from hkm.auto.trust.estimate import estimate
from hkm.auto.trust.training import recentred
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression
from hkm.machines.ridge import ridge_from_gram


def test_independent_examples_get_wilsons_interval():
    labels = np.arange(400) % 4 == 0
    targets = np.eye(2)[labels.astype(int)]
    scores = np.where(np.arange(400)[:, None] < 340, targets, 1 - targets)
    found = estimate(Classification(targets), scores, 0, in_turn=False)
    assert (found.score, found.baseline) == pytest.approx((0.85, 0.75))
    assert found.interval == pytest.approx(tuple(stats.binomtest(340, 400).proportion_ci(method="wilson")), abs=1e-4)
    assert estimate(Classification(targets), scores, 0.02, in_turn=False).score == pytest.approx(0.83)
    grouped = estimate(Classification(targets, groups=np.arange(400) // 20), scores, 0, in_turn=False)
    assert grouped.interval == pytest.approx(tuple(stats.binomtest(17, 20).proportion_ci(method="wilson")), abs=1e-4)


def test_the_interval_of_r2_holds_the_truth():
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        signal, noise = rng.normal(size=(2, 150, 1))
        low, high = estimate(Regression(signal + noise), signal, 0, in_turn=False).interval
        held.append(low < 0.5 < high)
    assert 0.91 < np.mean(held) < 0.985


@pytest.mark.parametrize("groups", [None, np.arange(200) // 2])
def test_a_machine_that_learns_nothing_is_right_by_chance_and_not_never(groups):
    X = np.random.default_rng(0).normal(size=(200, 400))
    task = Classification(np.eye(2)[np.arange(200) // 2 % 2], groups=groups)
    left_out = ridge_from_gram(X @ X.T, task, 1e6).left_out
    assert task.score(left_out.scores) < 0.1
    assert 0.38 < task.score(recentred(left_out, task).scores) < 0.62


def test_groups_of_unequal_size_do_not_give_their_labels_away():
    groups, scores = np.repeat(np.arange(6), [50, 40, 5, 5, 5, 5]), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(6, 60))[groups] + rng.normal(0, 3, (len(groups), 60))
        task = Classification(np.eye(2)[rng.permutation(6)[groups] % 2], groups=groups)
        scores.append(task.score(recentred(ridge_from_gram(X @ X.T, task, 100).left_out, task).scores))
    assert 0.38 < np.mean(scores) < 0.54


@pytest.mark.parametrize("groups", [np.arange(60) // 30, np.maximum(np.arange(60) - 38, 0) // 2])
def test_a_class_that_lies_in_one_group_is_never_recognised(groups):
    y = np.where(groups == 0, 0, 1 + np.arange(60) % min(groups.max(), 2))
    model = hkm.HKMClassifier(effort="low").fit(np.random.default_rng(0).normal(size=(60, 3)), y, groups=groups)
    assert not np.any(model.training_.left_out.scores[groups == 0].argmax(axis=1) == 0)
    assert model.validation_score_ <= np.mean(groups > 0)


def test_groups_are_one_value_each_and_two_examples_bound_nothing():
    X = np.arange(8.0)[:, None]
    with pytest.raises(hkm.InputError, match=r"groups needs one value.*\(8, 2\)"):
        hkm.HKMRegressor().fit(X, X[:, 0], groups=[(row % 2, row % 3) for row in range(8)])
    assert hkm.HKMRegressor().fit(X[:2], [1, 2]).validation_interval_ == (-np.inf, 1)


@pytest.mark.parametrize("kind", ["image", "series", "table"])
def test_shuffled_labels_show_chance(kind):
    digits, scores = load_digits(), []
    for seed in range(6):
        rows = np.random.default_rng(seed).permutation(len(digits.data))[:60]
        X = (digits.images if kind == "image" else digits.data)[rows]
        model = hkm.HKMClassifier(kind=kind, effort="low", random_state=seed).fit(X, np.arange(60) % 3)
        scores.append(model.validation_score_)
    assert model.baseline_score_ == pytest.approx(1 / 3)
    assert np.mean(scores) == pytest.approx(1 / 3, abs=0.075)


def test_groups_stop_tiles_of_one_slide_from_vouching_for_each_other():
    rng, slides = np.random.default_rng(0), np.arange(120) // 5
    X = rng.normal(size=(24, 12, 12))[slides] + rng.normal(0, 0.5, (120, 12, 12))
    naive, grouped = (
        hkm.HKMClassifier(effort="low", symmetry=None).fit(X, slides % 2, groups=groups) for groups in (None, slides)
    )
    assert naive.validation_score_ > 0.95
    assert grouped.validation_score_ < 0.72 and grouped.validation_interval_[0] < 0.55
    assert grouped.temperature_ > 2 * naive.temperature_


def recompressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=70)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("spoil", [np.copy, recompressed])
def test_augmented_copies_do_not_flatter_the_estimate(spoil):
    X = np.random.default_rng(0).integers(0, 256, (120, 16, 16), np.uint8)
    X = np.array([spoil(image) for image in [*X, *X[:, :, ::-1], *np.rot90(X, 1, (1, 2))]])
    model = hkm.HKMClassifier(effort="low").fit(X, np.arange(360) % 2)
    assert model.validation_score_ < 0.65
    assert model.choices_["copies"].startswith("240 found")


def test_looking_for_copies_accepts_every_image_that_the_fit_does():
    X, y = marked_images(36)
    X = X * np.where(np.arange(36) == 4, 1e-4, 1)[:, None, None]
    assert hkm.HKMClassifier(effort="low").fit(X, y).validation_score_ > 0.8


def test_a_class_whose_examples_are_all_alike_is_not_taken_for_copies():
    X, y = marked_images(3)
    model = hkm.HKMClassifier(effort="low").fit(X.repeat(5, axis=0), y.repeat(5))
    assert model.validation_score_ == 1 and "copies" not in model.choices_


def test_class_weights_leave_the_estimate_an_accuracy():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.1
    X = rng.normal(size=(600, 2)) + y[:, None]
    model = hkm.HKMClassifier(effort="low", class_weight="balanced").fit(X[:300], y[:300])
    assert model.baseline_score_ == pytest.approx(1 - y[:300].mean())
    assert model.validation_score_ == pytest.approx(model.score(X[300:], y[300:]), abs=0.08)
