"""The local reading, on generated parts with specks and recordings with clicks."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import hkm
from hkm.auto.local import feature_maps
from hkm.auto.local.joining import join
from hkm.auto.local.learning import deal_folds
from hkm.auto.local.model import LocalModel
from hkm.machines.classification import Classification

pytestmark = pytest.mark.filterwarnings("ignore:This model may be no better", "ignore:.*misses")


def parts(count, seed, shape=(96, 144)):
    """Rough surfaces, of which every other has a speck of 3 x 3 pixels; and the specks' masks."""
    rng = np.random.default_rng(seed)
    X = ndimage.gaussian_filter(rng.normal(size=(count, *shape)), (0, 2, 2))
    X = X / X.std() + 0.15 * rng.normal(size=X.shape)
    masks = np.zeros(X.shape, bool)
    for mask in masks[::2]:
        top, left = rng.integers(4, np.array(shape) - 7)
        mask[top : top + 3, left : left + 3] = True
    return (X + 1.8 * masks).astype(np.float32), np.where(masks.any(axis=(1, 2)), "speck", "good"), masks


def misses(model, X, masks, output):
    """How far each map's highest spot is from the middle of its mask."""
    spots = [found.spots(output, 1)[0].centre for found in model.locate(X)]
    return np.abs(np.array(spots) - [np.add(ndimage.center_of_mass(mask), 0.5) for mask in masks]).max(axis=1)


@pytest.fixture(scope="module")
def model():
    X, y, _ = parts(48, 0)
    return hkm.HKMClassifier(effort="low", symmetry="flip").fit(X, y)


@pytest.fixture(scope="module")
def new():
    return parts(30, 1)


def test_a_speck_is_found_from_labels_alone(model, new):
    X, y, masks = new
    assert "local" in model.choices_
    assert roc_auc_score(y, np.diff(model.model_.whole.scores(X))) < 0.85
    assert model.score(X, y) >= 0.9 and model.validation_score_ >= 0.85
    assert np.mean(misses(model, X[::2], masks[::2], 1) <= 8) >= 0.9
    peaks = np.array([found.values[..., 1].max() for found in model.locate(X)])
    assert np.mean((peaks > 0) == (y == "speck")) >= 0.9 and model.model_.background == 0


def test_scores_are_invariant_and_maps_move_along(model, new):
    X = new[0][:2]
    np.testing.assert_allclose(model.decision_function(X[:, :, ::-1]), model.decision_function(X), atol=2e-2)
    (own,), (moved,) = model.locate(X[:1]), model.locate(X[:1, :, ::-1])
    np.testing.assert_allclose(moved.values[:, ::-1], own.values, atol=2e-2)
    assert [(edges[0], edges[-1]) for edges in own.edges] == [(0, 96), (0, 144)]


def test_tiles_give_what_plain_layers_give(model, new, monkeypatch):
    maps = model.model_.readings[0].maps
    item = np.ascontiguousarray(new[0][0, : maps.size[0], : maps.size[1], None])
    plain = hkm.NetworkFeatures(maps.network, normalize=False).fit(item[None])
    grid = (maps.size[0] // maps.cell, maps.size[1] // maps.cell, -1)
    own, mirrored = (plain.transform(each[None]).reshape(grid) for each in (item, item[:, ::-1]))
    means = np.lib.stride_tricks.sliding_window_view(own + mirrored[:, ::-1], (2, 2), (0, 1)).mean(axis=(-1, -2)) / 2
    monkeypatch.setattr(feature_maps, "_TILE_BYTES", 1)
    np.testing.assert_allclose(maps(item, lambda features: features), means / np.sqrt(means + maps.floor), atol=2e-3)


def test_explanations_add_up_and_take_any_label(model, new):
    X, _, masks = new
    (usual,), (other,) = model.explain(X[:1], count=48), model.explain(X[:1], label="good", evidence=False)
    assert (usual.prediction, other.prediction, other.label, other.rival) == ("speck", "speck", "good", "speck")
    assert usual.score == pytest.approx(-other.score) == pytest.approx(model.decision_function(X[:1])[0], rel=1e-3)
    assert usual.evidence.sum() == pytest.approx(usual.score - usual.blank, rel=1e-3)
    assert sum(each.part for each in (*usual.supporting, *usual.opposing)) == pytest.approx(usual.score, rel=1e-3)
    assert usual.supporting[0].label == "speck" and model.audit_labels().likely <= 3
    with pytest.raises(hkm.InputError, match="'good', 'speck'"):
        model.explain(X[:1], label="rust")


def test_the_report_shows_the_strongest_finds(model, new, tmp_path):
    X, y, _ = new
    hkm.write_report(model, tmp_path / "report.html", test=(X[:4], y[:4]))
    section = (tmp_path / "report.html").read_text("utf-8").split('id="maps"')[1].split("</section>")[0]
    assert section.count("data:image/png") == 4 and section.count("speck: +") == 2
    assert section.index("example 2") < section.index("example 1")


def test_saved_and_reused(model, new, tmp_path):
    X, y, _ = new
    hkm.save(model, tmp_path / "model.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "model.hkm").predict_proba(X[:2]), model.predict_proba(X[:2]))
    again = hkm.HKMClassifier(effort="low", keep_examples=False).fit(X, y, like=model)
    assert again.model_.readings[0].maps is model.model_.readings[0].maps and again.validation_score_ > 0.75


def test_outlined_noise_does_not_flatter_the_estimate():
    """Templates can learn every outlined patch of noise by heart."""
    X, _, masks = parts(60, 2, (24, 24))
    X -= 1.8 * masks
    model = hkm.HKMClassifier(effort="low", symmetry=None).fit(X, masks.any(axis=(1, 2)), masks=masks)
    assert isinstance(model.model_, LocalModel) and model.validation_metrics_["auc"] < 0.7
    assert roc_auc_score(masks.any(axis=(1, 2)), np.diff(model.model_.local_scores(X).sum(axis=1))) > 0.9


def test_masks_say_which_of_two_things_to_show():
    """Every speck comes with a brighter and wider stain, and a few of the specks are outlined."""
    X, y, masks = parts(34, 3, (48, 48))
    X -= 3 * ndimage.binary_dilation(np.roll(masks, 24, axis=2), np.ones((1, 5, 5)))
    some = [mask if row < 16 else None for row, mask in enumerate(masks[:24])]
    model = hkm.HKMClassifier(effort="low", symmetry=None).fit(X[:24], y[:24], masks=some)
    assert np.median(misses(model, X[24::2], masks[24::2], 1)) <= 4


def test_a_plain_scratch_is_located_though_the_global_reading_needs_no_help():
    """Every plate has the same hole, which coarse evidence would credit."""
    rng = np.random.default_rng(0)
    X, masks = rng.normal(100, 2, (56, 64, 96)), np.zeros((56, 64, 96), bool)
    X[:, 24:40, 4:20] -= 60
    for mask, top, left in zip(masks[::2], rng.integers(4, 46, 28), rng.integers(30, 90, 28)):
        mask[top : top + 14, left] = True
    X, y = X - 50 * masks, masks.any(axis=(1, 2))
    model = hkm.HKMClassifier(symmetry=None).fit(X[:48], y[:48])
    assert roc_auc_score(y[48:], np.diff(model.model_.whole.scores(X[48:]))) == model.score(X[48:], y[48:]) == 1
    assert misses(model, X[48::2], masks[48::2], 1).max() <= 10
    with pytest.warns(UserWarning, match="as a whole"):
        model.model_.whole.locate(X[:1])


def test_a_number_that_a_speck_lowers():
    X, y, masks = parts(36, 4, (40, 40))
    amounts = 5.0 - 2 * (y == "speck")
    model = hkm.HKMRegressor(effort="low", symmetry=None, resolution=130).fit(X[:28], amounts[:28])
    assert model.score(X[28:], amounts[28:]) > 0.5
    (found,) = model.locate(X[28:29])
    lowest = np.unravel_index(found.resampled(0).argmin(), (40, 40))
    assert np.abs(np.subtract(lowest, ndimage.center_of_mass(masks[28]))).max() <= 5


def test_a_click_in_recordings_of_any_length():
    rng = np.random.default_rng(5)
    X = [np.sin(np.arange(length) * rng.uniform(0.05, 0.2)) for length in rng.integers(2500, 3000, 44)]
    X = [tone + 0.1 * rng.normal(size=len(tone)) for tone in X]
    times = rng.integers(0, 2490, 22)
    for tone, time in zip(X[::2], times):
        tone[time : time + 2] += 0.7, -0.7
    y, masks = np.arange(44) % 2 == 0, [np.abs(np.arange(len(X[0])) - times[0]) < 3, *[None] * 31]
    model = hkm.HKMClassifier(kind="series", effort="low", symmetry="reverse").fit(X[:32], y[:32], masks=masks)
    assert model.score(X[32:], y[32:]) >= 0.9
    padded = [np.r_[np.full(500, np.nan), tone] for tone in X[32::2]]
    found = [each.spots(1, 1)[0].centre[0] - 500 for each in model.locate(padded)]
    assert np.abs(found - times[16:]).max() <= 45
    backwards = [tone[::-1] for tone in X[32:36]]
    np.testing.assert_allclose(model.decision_function(backwards), model.decision_function(X[32:36]), atol=2e-2)


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    labels, groups = np.repeat(np.arange(40) % 8 == 0, 3), np.repeat(np.arange(40), 3)
    task = Classification(np.eye(2)[labels.astype(int)], groups=groups)
    folds = deal_folds(task, 0)
    assert np.ptp(folds.reshape(40, 3), axis=1).max() == 0 and np.bincount(folds[labels]).tolist() == [3] * 5
    noise = np.random.default_rng(0).normal(size=(120, 2))
    joined = join(task, noise, [noise[::-1], 4 * task.targets + np.roll(noise, 1, axis=0)], folds)
    assert joined.local[1].sum() > 5 * (joined.local[0].sum() + joined.whole[0])


@pytest.mark.parametrize(
    ("options", "masks", "message"),
    [
        ({}, [None] * 3, "3 masks for 4 inputs"),
        ({}, [None] * 4, "outline nothing"),
        ({}, [np.ones((12, 10)), None, None, None], r"size, \(10, 12\)"),
        ({}, "masks/", "must be a list"),
        ({"resolution": "high"}, None, "side in pixels"),
        ({"resolution": 64, "kind": "series"}, None, "Only images have a resolution"),
    ],
)
def test_refusals(options, masks, message):
    with pytest.raises(hkm.InputError, match=message):
        hkm.HKMClassifier(**options).fit(np.ones((4, 10, 12)), [0, 1, 0, 1], masks=masks)


def test_a_small_resolution_is_the_global_readings():
    X, y, _ = parts(8, 6, (40, 160))
    assert hkm.HKMClassifier(effort="low", resolution=20).fit(X, y).choices_["resolution"] == "10x40"


def test_a_local_reading_beside_a_filter_bank_is_explained():
    rng = np.random.default_rng(0)
    X = np.sin(0.3 * np.arange(1000) + rng.uniform(0, 6, (30, 1))) + rng.normal(0, 0.1, (30, 1000))
    masks = np.zeros(X.shape, bool)
    masks[np.arange(0, 30, 2), rng.integers(50, 950, 15)] = True
    model = hkm.HKMClassifier(kind="series", effort="low").fit(X + 3 * masks, masks.any(axis=1), masks=masks)
    (told,) = model.explain((X + 3 * masks)[:1])
    assert told.evidence.ndim == 2 and told.evidence.sum() == pytest.approx(told.score - told.blank, rel=1e-3)
