"""High effort's learned second layers."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import hkm
from hkm.auto.image import extras, learning, recipe
from hkm.auto.image.learning import Response, teaching_rows
from hkm.features.plan import plan
from hkm.layers import Ramps, Root, SmoothPool
from hkm.machines.regression import Regression
from hkm.machines.tags import Tags


def stripes(count, seed=0):
    """Faint stripes of one of two periods, in noise."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    phases = np.arange(16) * (0.9 + 0.3 * labels[:, None]) + rng.uniform(0, 7, (count, 1))
    return np.float32(0.3 * np.sin(phases)[:, None] + rng.normal(size=(count, 16, 16))), labels


@pytest.fixture(scope="module", autouse=True)
def narrow():
    """Few templates and examples, and no crops."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore", category=UserWarning):
        for name, work in (("low", 5e5), ("medium", 1e6), ("high", 4e6)):
            patch.setitem(recipe._EFFORTS, name, replace(recipe._EFFORTS[name], work=work, probe_width=32))
        patch.setattr(recipe.ExtrasTrial, "least_crop", lambda *_: None)
        patch.setattr(learning, "_LEAST_UNITS", 20)
        yield


def taught(X, y, estimator=hkm.HKMClassifier, **arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extras, "_LEARNING_MARGIN", -np.inf)
        return estimator(effort="high", symmetry="flip").fit(X, y, **arguments)


@pytest.fixture(scope="module")
def model():
    return taught(*stripes(200))


def test_the_response_is_the_layers_and_its_slopes_are_finite_differences():
    rng, layers = np.random.default_rng(0), (Ramps(threshold=0.9), SmoothPool(2, sigma=0.5), Root(floor=1e-3))
    maps, response = rng.normal(size=(3, 4, 5, 6)), Response.of(*layers, (4, 5, 6))
    products = maps.reshape(3, 20, 6)
    features, back = response(products)
    expected = plan(hkm.Network(layers), maps.shape[1:])(np.float32(maps))
    np.testing.assert_allclose(features, expected.reshape(3, -1), atol=1e-5)
    slopes, move = rng.normal(size=features.shape), 1e-7 * rng.normal(size=products.shape)
    change = np.sum(slopes * (response(products + move)[0] - response(products - move)[0])) / 2
    assert np.sum(back(slopes) * move) == pytest.approx(change, rel=1e-5)


def test_teachers_are_whole_groups_with_weight_and_leave_enough_judges():
    rows = np.arange(300)
    task = Regression(np.zeros((300, 1)), 1.0 * (rows < 240), rows // 3)
    teachers = teaching_rows(task, 0)
    assert len(teachers) == 120 and teachers.max() < 240 and set(np.bincount(teachers // 3)) == {0, 3}
    assert not len(teaching_rows(replace(task, groups=rows // 30), 0))


@pytest.mark.parametrize("seed", range(8))
def test_the_judges_have_every_label_and_half_of_the_groups(seed):
    tags = np.random.default_rng(seed).integers(2, size=(200, 6)).astype(float)
    tags[:, :3] = np.arange(200)[:, None] % [200, 100, 70] == [5, 6, 7]  # on one, two and three rows
    teachers = teaching_rows(Tags(tags), seed)
    assert len(teachers) > 90 and np.delete(tags, teachers, axis=0).any(axis=0).all()
    groups = np.minimum(np.arange(200), 99)  # one holds half of the rows
    assert len(set(groups[teaching_rows(Regression(tags, None, groups), seed)])) == 50


def test_blank_images_are_judged_as_by_chance_and_in_turn():
    X, y = stripes(160)
    model = taught(0 * X, y)
    assert "learning" in model.choices_ and model.training_.in_turn and 0.35 < model.validation_score_ < 0.65


@pytest.mark.parametrize("numbers", [False, True])
def test_learning_flatters_its_teachers_and_they_judge_nothing(monkeypatch, numbers):
    monkeypatch.setattr(learning, "_EPOCHS", 40)
    X, y = stripes(300)[0], np.random.default_rng(1).integers(2, size=300)
    estimator = hkm.HKMRegressor if numbers else hkm.HKMClassifier
    honest = taught(X, y, estimator)
    judges = honest.validation_predictions_.rows
    assert len(judges) == 150 and honest.validation_score_ < (0.1 if numbers else 0.6)
    monkeypatch.setattr(recipe, "judged_without", lambda head, *_: head)
    assert taught(X, y, estimator).validation_score_ > honest.validation_score_ + 0.1


def test_a_trial_refuses_to_learn_noise():
    model = hkm.HKMClassifier(effort="high").fit(stripes(200)[0], np.random.default_rng(1).integers(2, size=200))
    assert "learning" not in model.choices_ and len(model.validation_predictions_.rows) == 200


def test_copies_of_teachers_judge_nothing():
    X, y = stripes(100)
    judges = taught(np.tile(X, (2, 1, 1)), np.tile(y, 2)).model_.left_out.rows
    assert len(judges) <= 100 and set(np.bincount(judges % 100)) == {0, 2}


def test_a_learned_model_is_invariant_and_is_stored(model, tmp_path):
    X = stripes(20, 1)[0]
    assert "100 images" in model.choices_["learning"]
    np.testing.assert_allclose(model.predict_proba(X[:, :, ::-1]), model.predict_proba(X), atol=1e-4)
    hkm.save(model, tmp_path / "m.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "m.hkm").predict_proba(X), model.predict_proba(X))


def test_like_learns_anew_or_not_at_all(model):
    X, y = stripes(200)
    again, few = (hkm.HKMClassifier().fit(X[:count], y[:count], like=model) for count in (160, 30))
    assert "80 images" in again.choices_["learning"] and len(again.validation_predictions_.rows) == 80
    assert "learning" not in few.choices_ and few.network_ == model.model_.drawn != model.network_
