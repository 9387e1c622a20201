import pickle

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import hkm
from hkm.layers import Conv, Flatten, Network, Pool, Relu

DIGITS = load_digits()


def strokes(count, side, seed=0, *, turned=False):
    """Noisy bytes with one of three shapes that no mirror or turn makes alike. With `turned`, in any of 8 poses."""
    rng, shapes = np.random.default_rng(seed), np.zeros((3, 7, 7))
    shapes[0, :, 0] = shapes[0, 0, :4] = shapes[1, :, 2] = shapes[1, 2, 2:] = 1
    shapes[2, :4, 1] = shapes[2, 3, 1:5] = shapes[2, 3:, 4] = 1
    height, width = (side, side) if np.isscalar(side) else side
    X, y = rng.normal(90, 6, size=(count, height, width)), np.arange(count) % 3
    for image, label in zip(X, y):
        top, left = rng.integers(height - 6), rng.integers(width - 6)
        shape = np.rot90(shapes[label][:: rng.choice([1, -1])], rng.integers(4)) if turned else shapes[label]
        image[top : top + 7, left : left + 7] += 110 * shape
    return X.clip(0, 255).astype(np.uint8), y


def low(**options):
    return hkm.HKMClassifier(effort="low", **options)


@pytest.fixture(scope="module")
def model():
    X, y = strokes(90, 16, turned=True)
    return low().fit(X, np.array(["ell", "tee", "zed"])[y])


def change(model, X, group):
    plain, group = model.decision_function(X), hkm.Group(group)
    moved = [model.decision_function(group.act(X, element)) for element in range(group.order(X.shape[1:]))]
    return np.abs(moved - plain).max() / np.abs(plain).max()


def test_it_finds_the_symmetry_and_learns(model):
    X, y = strokes(150, 16, seed=1, turned=True)
    assert model.symmetry_ == "d4"
    assert np.mean(model.predict(X) == np.array(["ell", "tee", "zed"])[y]) > 0.9
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X))


def test_it_keeps_orientation_where_that_is_the_label():
    X = strokes(180, 16)[0][::3]
    X[1::2] = X[1::2, :, ::-1]
    fitted = low().fit(X, np.arange(60) % 2)
    assert fitted.symmetry_ in (None, "c4")
    assert fitted.validation_score_ > 0.9


def test_digits_of_new_writers_beside_an_svm():
    X, y = DIGITS.images, DIGITS.target
    fitted, peer = low().fit(X[:200], y[:200]), SVC().fit(DIGITS.data[:200], y[:200])
    assert fitted.symmetry_ is None
    assert fitted.score(X[200:500], y[200:500]) > peer.score(DIGITS.data[200:500], y[200:500]) + 0.03


@pytest.mark.parametrize(
    ("group", "side", "effort"),
    [
        *((group, side, "low") for group in ("flip", "flips", "c4", "d4") for side in (17, 18)),
        ("flips", (17, 30), "low"),
        ("d4", 101, "low"),
        *(("d4", side, "medium") for side in (12, 49, 50)),
    ],
)
def test_scores_are_invariant(group, side, effort):
    X, y = strokes(15, side)
    fitted = hkm.HKMClassifier(symmetry=group, effort=effort).fit(X[:12], y[:12])
    assert change(fitted, X[12:, ..., None], group) < 1e-4


@pytest.mark.parametrize(("group", "shape"), [("d4", (25, 25, 1)), ("d4", (50, 50, 3)), ("flips", (24, 61, 6))])
def test_high_effort_on_textures_takes_varied_blocks_and_stays_invariant(group, shape, tmp_path, monkeypatch):
    monkeypatch.setattr("hkm.auto.image.extras._DEPTH_MARGIN", -np.inf)
    monkeypatch.setattr("hkm.auto.head_copies._MOST_COPIES", 1)
    y = np.arange(18) % 2
    noise = np.random.default_rng(0).normal(size=(18, *shape))
    X = np.stack([gaussian_filter(image, (0.6 + label, 0.6 + label, 0)) for image, label in zip(noise, y)])
    fitted = hkm.HKMClassifier(symmetry=group, effort="high").fit(X[:12], y[:12])
    assert fitted.choices_["pooling"] == "global"
    assert len(fitted.network_[0].branches) >= 8
    assert change(fitted, X[12:], group) < 1e-4
    hkm.save(fitted, tmp_path / "model.hkm")
    assert hkm.load(tmp_path / "model.hkm").score(X[12:], y[12:]) == 1


@pytest.mark.parametrize(("group", "larger"), [(None, "flip"), ("flip", "flips"), ("c4", "d4")])
def test_control_they_change_under_a_larger_group(group, larger):
    X, y = strokes(15, 17)
    assert change(low(symmetry=group).fit(X[:12], y[:12]), X[12:, ..., None], larger) > 1e-3


def test_regression_on_a_size():
    radius, (y, x) = np.random.default_rng(0).uniform(2, 7, 120), np.mgrid[-8:8, -8:8]
    X = 1 / (1 + np.exp(np.hypot(x, y) - radius[:, None, None]))
    assert hkm.HKMRegressor(effort="low").fit(X[:80], 1000 + radius[:80]).score(X[80:], 1000 + radius[80:]) > 0.98


def test_the_same_model_on_any_number_of_threads():
    X, y = strokes(45, 16)

    def scores(threads):
        with hkm.resources(threads=threads):
            return low().fit(X, y).decision_function(X)

    np.testing.assert_allclose(scores(1), scores(2), atol=1e-4)


def test_layouts_give_the_same_scores():
    X, y = strokes(30, 16)
    X = np.stack([X, X // 2, 255 - X], axis=-1)
    expected = low().fit(X, y).decision_function(X)
    first = X.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(low(channels_first=True).fit(first, y).decision_function(first), expected, atol=1e-5)
    np.testing.assert_allclose(low().fit(list(X), y).decision_function(np.float64(X)), expected, atol=1e-4)
    with pytest.raises(hkm.InputError, match="channels_first=True"):
        low().fit(first, y)


def test_mixed_sizes_and_batches(model):
    X, _ = strokes(20, 16, seed=2)
    large = [image.repeat(3, axis=0).repeat(3, axis=1) for image in X]
    mixed = model.decision_function([*X[:5], *large[5:]])
    np.testing.assert_allclose(mixed[:5], model.decision_function(X[:5]), atol=1e-5)
    np.testing.assert_allclose(mixed[5:], model.decision_function(np.array(large[5:])), atol=1e-5)
    shrunk = [np.asarray(Image.fromarray(np.float32(image)).resize((16, 16), Image.BICUBIC)) for image in large[5:]]
    np.testing.assert_allclose(mixed[5:], model.decision_function(shrunk), atol=0.02 * np.abs(mixed).max())
    np.testing.assert_allclose(model.decision_function(X[7:8]), model.decision_function(X)[7:8], atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X / 255, "same range"),
        (lambda X: X.astype(np.uint16) * 257, "same range"),
        (lambda X: X - 128.0, "same range"),
        (lambda X: np.where(X > 150, np.nan, X), "Image 0 .*NaN"),
        (lambda X: np.stack([X] * 5, axis=-1), "5 bands"),
        (lambda X: X[0], "single image"),
    ],
)
def test_inputs_of_another_kind_are_refused(model, spoil, message):
    with pytest.raises(hkm.InputError, match=message):
        model.predict(spoil(strokes(3, 16)[0]))


def test_blank_images_give_finite_scores():
    assert np.isfinite(low().fit(np.zeros((6, 16, 16)), [0, 1] * 3).predict_proba(np.zeros((2, 16, 16)))).all()


def test_many_bands_are_reduced():
    X, y = strokes(45, 16)
    fitted = low().fit(X[..., None] * np.linspace(1, 2, 40), y)
    assert fitted.choices_["bands"] == "16 principal components of 40"


def test_its_network_can_be_passed_back_or_replaced(model):
    X, y = strokes(90, 16, turned=True)
    again = low(network=model.network_, gain=model.gain_).fit(X, y)
    np.testing.assert_allclose(again.transform(X), model.transform(X), atol=1e-4)
    own = low(network=Network([Conv(3, width=8), Relu(), Pool(4), Flatten()]), symmetry="flip").fit(X, y)
    assert own.transform(X).shape == (90, 128)
    assert change(own, X[:3, ..., None], "flip") < 1e-4


def test_like_reuses_the_network_for_other_labels(model):
    X, y = strokes(60, 16, seed=3, turned=True)
    fitted = hkm.HKMClassifier().fit(X, y == 1, like=model)
    assert fitted.network_ == model.network_
    assert fitted.validation_score_ > 0.85


def test_balancing_finds_more_of_a_rare_class():
    y = np.arange(400) % 8 == 0
    X = np.random.default_rng(0).normal(size=(400, 16, 16)) + 0.12 * y[:, None, None] * np.cos(np.arange(16))
    fits = (low(symmetry=None, class_weight=weight).fit(X[:200], y[:200]) for weight in (None, "balanced"))
    found = [fitted.predict(X[200:][y[200:]]).sum() for fitted in fits]
    assert found[1] > found[0]


def test_it_survives_a_file_and_a_pickle(model, tmp_path):
    X, _ = strokes(5, 16)
    hkm.save(model, tmp_path / "model.hkm")
    for copy in (hkm.load(tmp_path / "model.hkm"), pickle.loads(pickle.dumps(model))):
        assert copy.network_ == model.network_
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_a_failed_fit_keeps_the_earlier_model(model):
    X, _ = strokes(5, 16)
    before = model.predict(X)
    with pytest.raises(hkm.InputError, match="NaN"):
        model.fit(np.full((4, 16, 16), np.nan), [0, 1, 0, 1])
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("side", [8, 16, 23])
def test_brightness_shows_in_small_images(side):
    y = np.arange(80) % 2
    X = np.random.default_rng(0).normal(80, 10, (80, side, side)) + 80 * y[:, None, None]
    assert low().fit(X[:40], y[:40]).score(X[40:], y[40:]) == 1
