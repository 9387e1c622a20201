"""High effort's cropped copies and deeper network."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import hkm
from hkm.auto import head_copies
from hkm.auto.head_copies import copy_count, fit_head_with_copies
from hkm.auto.image import recipe
from hkm.auto.image.crops import with_crops
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression


def rings(count, seed=0, side=16):
    """A ring or a square outline, of any size and off the centre, in noise."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    down, across = np.mgrid[:side, :side][:, None] - (side - 1) / 2 - rng.uniform(-2, 2, (2, count, 1, 1))
    radius = np.where(labels[:, None, None], np.hypot(down, across), np.maximum(np.abs(down), np.abs(across)))
    outline = np.exp(-((radius - rng.uniform(2.5, 6, (count, 1, 1))) ** 2))
    return np.float32(outline + rng.normal(0, 0.25, outline.shape)), labels


@pytest.fixture(scope="module")
def narrow():
    """High effort with few templates."""
    with pytest.MonkeyPatch.context() as patch:
        for name, work in (("low", 5e5), ("medium", 1e6), ("high", 4e6)):
            patch.setitem(recipe._EFFORTS, name, replace(recipe._EFFORTS[name], work=work, probe_width=32))
        yield


@pytest.fixture(scope="module")
def copied(narrow):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe.ExtrasTrial, "least_crop", lambda *_: 0.7)
        return hkm.HKMClassifier(effort="high", symmetry="d4").fit(*rings(40))


def test_crops_are_windows_of_their_own_image_whatever_the_batch():
    down, across = np.mgrid[:40, :40].astype(np.float32)
    large = np.stack([np.dstack([down, across, 0 * down + row]) for row in range(5)])
    crops = with_crops(large[:, ::2, ::2], large, 0.5, 4, seed=0)
    whole = crops[np.arange(25)]
    np.testing.assert_array_equal(whole[:5], large[:, ::2, ::2])
    np.testing.assert_array_equal(crops[np.array([17, 2, 9])], whole[[17, 2, 9]])
    np.testing.assert_allclose(whole[..., 2].mean(axis=(1, 2)), np.arange(25) % 5, atol=1e-5)
    sides = (whole[5:, 14, 10, 0] - whole[5:, 5, 10, 0]) / 9 * 20 / 40  # the slope of the ramp shows the zoom
    stretches = np.sort(sides.reshape(4, 5), axis=0) - np.linspace(0.5, 0.875, 4)[:, None]
    assert stretches.min() > -0.02 and stretches.max() < 0.145


def test_an_examples_score_is_that_of_a_head_without_it_and_its_copies(monkeypatch):
    monkeypatch.setattr("hkm.machines.ridge.SPECTRAL_MOST", 10)
    monkeypatch.setattr("hkm.machines.ridge.CLOSED_FORM_MOST", 50)  # which the copies pass
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 20)), rng.normal(size=(30, 1))
    features = np.float32(np.tile(X, (3, 1)) + 0.3 * rng.normal(size=(90, 20)))
    head = fit_head_with_copies(features, Regression(y), 0, shares=None, gammas=(0.3,))
    assert len(head.centers) == 90 and len(head.examples) == 30
    np.testing.assert_array_equal(head.solution.left_out.rows, np.arange(30))
    rows = head.scaler.from_bytes(head.centers, slice(None)).astype(np.float64)
    K = np.exp(-0.3 * np.sum((rows[:, None] - rows) ** 2, axis=2))
    for row in (0, 17):
        others = np.flatnonzero(np.arange(90) % 30 != row)
        system = np.pad(K[np.ix_(others, others)] + head.solution.alpha * np.eye(87), (0, 1), constant_values=1)
        system[-1, -1] = 0
        solved = np.linalg.solve(system, np.append(y[others % 30], 0))
        assert head.solution.left_out.scores[row] == pytest.approx(K[row, others] @ solved[:-1] + solved[-1], abs=2e-3)


def test_copies_teach_a_head_what_does_not_matter():
    rng = np.random.default_rng(0)

    def seen(signal):
        return np.float32(np.hstack([signal, rng.normal(size=(len(signal), 24))]))

    signal, new = rng.normal(size=(40, 4)), rng.normal(size=(500, 4))
    features, task = seen(np.tile(signal, (9, 1))), Regression(signal.sum(axis=1, keepdims=True))
    heads = [fit_head_with_copies(part, task, 0, shares=None, gammas=(0.3,)) for part in (features[:40], features)]
    plain, taught = (np.mean((head.scores(seen(new))[:, 0] - new.sum(axis=1)) ** 2) for head in heads)
    assert taught < plain / 2


@pytest.mark.parametrize(("count", "memory"), [(50, "3GB"), (1000, "3GB"), (1000, "300MB"), (50_000, "16GB")])
def test_the_copies_fit_the_budget(count, memory):
    task = Classification(np.eye(2)[np.arange(count) % 2])
    with hkm.resources(memory=memory):
        copies = copy_count(task, 20_000)
        whole = head_copies.with_copies(task, copies)
        assert copies and (head_copies.gram_fits(whole, 20_000) or head_copies.held_rows(whole, 20_000) == len(whole))
    with hkm.resources(memory="40MB"):
        assert count == 50 or not copy_count(task, 20_000)


def test_a_model_with_copies_is_invariant_and_is_saved_and_explained_by_its_originals(copied, tmp_path):
    (X, y), group = rings(60, seed=1), hkm.Group("d4")
    assert len(copied.model_.head.centers) == 9 * 40 and "8 of each" in copied.choices_["crops"]
    scores = copied.decision_function(X)
    for element in range(8):
        moved = copied.decision_function(group.act(X[:4, ..., None], element))
        np.testing.assert_allclose(moved, scores[:4], atol=1e-4 * np.abs(scores).max())
    assert copied.score(X, y) > 0.85
    hkm.save(copied, tmp_path / "m.hkm")
    loaded = hkm.load(tmp_path / "m.hkm")
    np.testing.assert_array_equal(loaded.decision_function(X), scores)
    (explanation,) = loaded.explain(X[:1], evidence=False)
    assert max(example.index for example in explanation.supporting) < 40


def test_copies_do_not_flatter_labels_that_mean_nothing(copied):
    X, y = rings(60, seed=2)[0], np.random.default_rng(0).integers(2, size=60)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        again = hkm.HKMClassifier().fit(X, y, like=copied)
    assert len(again.model_.head.centers) == 9 * 60 and again.validation_score_ < 0.68


def test_without_examples_no_copy_is_kept_either(copied):
    bare = hkm.HKMClassifier(keep_examples=False).fit(*rings(40), like=copied)
    head = bare.model_.head
    assert "crops" in bare.choices_ and head.examples is None and head.solution.centers is None and not head.gamma
    assert bare.score(*rings(60, seed=1)) > 0.85


def test_a_model_with_copies_is_exported(copied, tmp_path):
    onnxruntime, X = pytest.importorskip("onnxruntime"), rings(4, seed=1)[0][..., None]
    hkm.export(copied, tmp_path / "m.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"images": X})
    np.testing.assert_allclose(found, copied.predict_proba(X), atol=2e-3)


def test_crops_are_refused_where_size_is_the_label(narrow):
    radius, (down, across) = np.random.default_rng(0).uniform(2, 7, 60), np.mgrid[-8:8, -8:8]
    X = 1 / (1 + np.exp(np.hypot(across, down) - radius[:, None, None]))
    X += np.random.default_rng(1).normal(0, 0.05, X.shape)
    model = hkm.HKMRegressor(effort="high", symmetry=None).fit(X, radius)
    assert "cropped" not in model.choices_.get("crops", "")


def test_the_trials_take_what_gains_and_stop_at_mediums_model_if_nothing_does(narrow, monkeypatch):
    X, y = rings(60)
    assert "crops" in hkm.HKMClassifier(effort="high", symmetry=None).fit(X, y).choices_
    monkeypatch.setattr("hkm.auto.image.extras._in_errors", lambda _: 0.0)
    medium, high = (hkm.HKMClassifier(effort=effort, symmetry=None).fit(X, y) for effort in ("medium", "high"))
    assert "gained nothing" in high.choices_["depth"] and len(high.model_.head.examples) == 60
    assert "crops" not in high.choices_ and high.model_.width == medium.model_.width
