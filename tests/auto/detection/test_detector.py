"""`HKMDetector` on each kind of data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles.backbones import tiny
from sklearn.exceptions import NotFittedError

import hkm
from hkm.layers import Conv, Flatten, Pool, Relu

pytestmark = pytest.mark.filterwarnings("ignore:A share of")


def detector(**options):
    return hkm.HKMDetector(**{"effort": "low", **options})


def plates(count, seed=0, shape=(72, 96, 3)):
    """Noisy, with a dark stripe down the left."""
    images = np.random.default_rng(seed).normal(140, 6, (count, *shape))
    images[:, :, 10:20] -= 50
    return images


def beats(count, seed=0, length=256):
    rng = np.random.default_rng(seed)
    return np.sin(np.arange(length) / 5 + rng.uniform(0, 7, (count, 1))) + rng.normal(0, 0.05, (count, length))


@pytest.fixture(scope="module")
def inspector():
    return detector().fit(plates(20))


def test_a_scratch_and_a_stain_are_found_where_they_are(inspector):
    new = plates(3, seed=1)
    new[1, 50, 60:80] -= 45
    new[2, 16:24, 40:48, 0] += 30
    assert inspector.predict(new).tolist() == [1, -1, -1]
    maps = inspector.locate(new)
    assert [edges[-1] for edges in maps[0].edges] == [72, 96]
    np.testing.assert_allclose([each.values.max() for each in maps], -inspector.decision_function(new), atol=1e-4)
    np.testing.assert_allclose([each.spots(0, 1)[0].centre for each in maps[1:]], [(50, 70), (20, 44)], atol=8)


def test_a_resolution_overrules_the_effort():
    model = detector(resolution=42).fit(plates(3))
    assert (model.choices_["resolution"], model.locate(plates(1))[0].values.shape) == ("40x48", (5, 6, 1))


def test_a_usual_thing_is_odder_in_an_unusual_place(inspector):
    (image,) = plates(1, seed=1)
    usual, mirrored = (each.values[:, :, 0] for each in inspector.locate([image, image[:, ::-1]]))
    assert mirrored[:, -3:].mean() > usual[:, :3].mean() + 3


def test_gain_is_ignored_for_images_and_kept_for_series(inspector):
    new = plates(2, seed=1)
    np.testing.assert_allclose(inspector.score_samples(new * [0.9, 0.8, 0.7]), inspector.score_samples(new), atol=1e-2)
    assert "ignored" in inspector.choices_["gain"]
    assert detector(gain="keep").fit(plates(6)).predict(0.7 * new).tolist() == [-1, -1]
    kept, ignored = (detector(kind="series", gain=gain).fit(beats(20)) for gain in ("auto", "ignore"))
    assert (kept.gain_, kept.predict(1.5 * beats(1, 1))[0]) == ("keep", -1)
    np.testing.assert_allclose(ignored.score_samples(1.5 * beats(2, 1)), ignored.score_samples(beats(2, 1)), atol=1e-2)


@pytest.mark.parametrize(
    ("X", "options", "move"),
    [
        (plates(5, shape=(24, 40)), {"symmetry": "c4"}, lambda X: np.rot90(X, axes=(1, 2))),
        (np.sort(beats(8, length=61)), {"symmetry": "reverse", "kind": "series"}, lambda X: X[:, ::-1]),
    ],
)
def test_a_named_symmetry_holds(X, options, move):
    model = detector(**options).fit(X[:-2])
    np.testing.assert_allclose(model.score_samples(move(X[-2:])), model.score_samples(X[-2:]), rtol=1e-4, atol=1e-2)


def test_a_click_is_located_in_series_of_any_length():
    model = detector(kind="series").fit([beats(1, seed, 240 + seed)[0] for seed in range(30)])
    new = [beats(1, 50, 300)[0], beats(1, 51, 250)[0], np.ones(2)]
    new[0][200:203] += 1
    new[1][100:103] = np.nan
    assert model.predict(new).tolist() == [-1, 1, -1]
    found = model.locate(new)[0]
    assert found.edges[0][-1] == 300
    assert found.spots(0, 1)[0].centre[0] == pytest.approx(201, abs=8)


def test_a_faint_tone_in_noise_and_one_odd_channel_of_many():
    noise = np.random.default_rng(0).normal(size=(22, 4096))
    noise[-1] += 0.35 * np.sin(0.4 * np.arange(4096))
    assert detector(kind="series").fit(noise[:20]).predict(noise[20:]).tolist() == [1, -1]
    sensors = beats(22 * 12, length=48).reshape(22, 12, 48)
    sensors[-1, 7, 20:30] += 4 * (-1) ** np.arange(10)
    model = detector(kind="series", channels_first=True).fit(sensors[:20])
    assert model.predict(sensors[20:]).tolist() == [1, -1]


@pytest.mark.parametrize("kind", ["table", "series"])
def test_false_alarms_on_new_good_examples_are_as_asked(kind):
    X = beats(900, length=32)
    model = detector(kind=kind, false_alarms=0.1).fit(X[:300])
    assert np.mean(model.predict(X[300:]) < 0) == pytest.approx(0.1, abs=0.045)
    assert np.mean(model.set_false_alarms(0.3).predict(X[300:]) < 0) == pytest.approx(0.3, abs=0.08)
    assert model.get_params()["false_alarms"] == 0.3


def test_groups_and_copies_are_left_out_together():
    rng = np.random.default_rng(0)
    parts, new = rng.normal(size=(2, 60, 16))
    views = parts.repeat(3, axis=0) + rng.normal(0, 0.01, (180, 16))
    assert np.mean(detector().fit(views).predict(new) < 0) > 0.5
    assert np.mean(detector().fit(views, groups=np.arange(180) // 3).predict(new) < 0) < 0.15
    copied = detector(kind="series").fit(parts.repeat(3, axis=0))
    assert np.mean(copied.predict(new) < 0) < 0.15
    assert copied.choices_["copies"].startswith("120 ")


def test_known_bad_examples_only_judge():
    good, bad = np.split(np.random.default_rng(0).normal(size=(110, 3)), [100])
    bad[:8] += 9
    plain, judged = detector().fit(good), detector().fit(good, known_bad=bad)
    assert plain.offset_ == judged.offset_
    np.testing.assert_array_equal(plain.score_samples(bad), judged.known_bad_scores_)
    assert judged.validation_metrics_["recall"] == np.mean(plain.predict(bad) < 0) >= 0.8
    assert "recall" not in plain.validation_metrics_
    with pytest.raises(hkm.InputError, match="known_bad="):
        detector().fit(good, bad)


def test_a_table_notices_new_labels_broken_constants_and_broken_relations():
    rng = np.random.default_rng(0)
    load = rng.uniform(0, 10, 200)
    table = pd.DataFrame({"load": load, "heat": load + rng.normal(0, 0.2, 200), "mode": rng.choice(["a", "b"], 200)})
    model = detector().fit(table.assign(errors=0, site="north"))
    usual = {"load": 5, "heat": 5, "mode": "a", "errors": 0, "site": "north"}
    new = pd.DataFrame([usual | change for change in ({}, {"heat": 8}, {"mode": "c"}, {"errors": 1}, {"site": "east"})])
    assert model.predict(new[new.columns[::-1]]).tolist() == [1, -1, -1, -1, -1]
    assert [each.cells[0][0] for each in model.previews(new, np.array([2, 3, 4]))] == ["mode", "errors", "site"]
    with pytest.raises(hkm.InputError, match="images and series"):
        model.locate(new)


@pytest.mark.parametrize("X", [np.full((5, 8, 8), 7.0), np.zeros((5, 8, 8)), np.ones((5, 3))])
def test_equal_examples_raise_no_alarm_and_any_change_does(X):
    changed = X[:2].copy()
    changed[1, 1] += 1
    assert detector().fit(X).predict(changed).tolist() == [1, -1]


def test_the_same_model_on_any_threads_and_after_saving(inspector, tmp_path):
    new = plates(5, seed=2)
    with hkm.resources(threads=1):
        again = detector().fit(plates(20))
    hkm.save(inspector, tmp_path / "m.hkm")
    for model in (again, hkm.load(tmp_path / "m.hkm"), pickle.loads(pickle.dumps(inspector))):
        np.testing.assert_array_equal(model.decision_function(new), inspector.decision_function(new))
    np.testing.assert_allclose(inspector.score_samples(new[3:4]), inspector.score_samples(new)[3:4], atol=1e-3)


def test_a_small_budget_computes_maps_again_and_gives_the_same_scores():
    X = beats(150, length=64)
    with hkm.resources(memory="2MB"):
        tight = detector(kind="series").fit(X)
    assert np.corrcoef(tight.validation_scores_, detector(kind="series").fit(X).validation_scores_)[0, 1] > 0.6


def test_without_examples_the_memory_is_one_mean():
    model = detector(keep_examples=False).fit(plates(8))
    new = plates(1, seed=1)
    new[0, 40:50, 50:60] = 0
    assert (len(model.model_.scales[0].memory.entries), model.holds_examples_, model.predict(new)[0]) == (1, False, -1)


@pytest.mark.parametrize("end", [[], [Flatten()]])
def test_a_given_network(end):
    network = hkm.Network([Conv(3, width=8), Relu(), Pool(8), *end])
    model = detector(kind="series", network=network).fit(beats(20))
    new = beats(1, 1, 200)
    new[0, 40:60] += 5
    assert (model.predict(new)[0], len(model.locate(new)[0].values)) == (-1, 1 if end else 25)


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_backbone_is_read_in_its_middle_and_no_further(kind, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder = tiny(transformers, tmp_path / kind, kind)
    model = detector(backbone=str(folder), keep_examples=False).fit(plates(4))
    new = plates(1, seed=1)
    new[0, 30:60, 50:80] = 0
    assert model.predict(new)[0] == -1
    hkm.save(model, tmp_path / "m.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "m.hkm").score_samples(new), model.score_samples(new))

    pixels = np.random.default_rng(0).standard_normal((1, 32, 48, 3), np.float32)
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    peer = transformers.AutoModel.from_pretrained(folder).eval()
    with torch.no_grad():
        states = peer(torch.tensor(pixels).permute(0, 3, 1, 2), output_hidden_states=True, **options).hidden_states
    middle = states[len(states) // 2]
    middle = middle.permute(0, 2, 3, 1) if kind == "resnet" else torch.layer_norm(middle[:, 1:], middle.shape[-1:])
    for _ in range(2):  # the first pass finds where to stop
        found = model.model_.backbone.pretrained.maps(pixels)[0]
        assert found.shape[1] * 3 == found.shape[2] * 2
        np.testing.assert_allclose(found.ravel(), middle.numpy().ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"false_alarms": 5}, np.eye(4), "such as 0.05"),
        ({"false_alarms": 0}, np.eye(4), "above 0"),
        ({}, np.eye(2), "at least 3"),
        ({"symmetry": "flip"}, np.eye(4), "no symmetry"),
        ({"resolution": 64}, np.eye(4), "Only images"),
        ({"backbone": "any"}, np.eye(4), "takes images"),
        ({"kind": "series", "symmetry": "shifts"}, beats(4), "at most 16"),
        ({}, np.full((4, 2), np.nan), "No column"),
    ],
)
def test_refusals_leave_it_unfitted(options, X, message):
    model = detector(**options)
    with pytest.raises(hkm.InputError, match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_warnings_and_the_way_from_a_single_class():
    X = np.random.default_rng(0).normal(size=(80, 3))
    with pytest.warns(UserWarning, match="takes 99 good examples"):
        detector(false_alarms=0.01).fit(X)
    X[17] = 1e4
    with pytest.warns(UserWarning, match="above all example 17"):
        detector().fit(X)
    with pytest.raises(hkm.InputError, match="HKMDetector"):
        hkm.HKMClassifier().fit(X, ["good"] * 80)


@pytest.mark.parametrize("length", [511, 513, 560])
def test_a_good_series_of_another_length_is_no_anomaly(length):
    model, new = detector(kind="series").fit(beats(40, length=512)), beats(40, 1, length)
    assert np.mean(model.predict(new) < 0) <= 0.2
    for at in (1, length // 2, length - 2):
        assert model.predict(new[:1] + 2 * (np.arange(length) == at)) == -1


def test_repeated_rows_later_dates_and_first_gaps():
    old, new = np.random.default_rng(0).normal(size=(2, 100, 4))
    assert np.mean(detector().fit(old.repeat(3, axis=0)).predict(new) < 0) < 0.15
    hours = pd.date_range("2024-01-01", periods=200, freq="h")
    model = detector().fit(pd.DataFrame({"time": hours[:100], "v": old[:, 0]}))
    assert np.mean(model.predict(pd.DataFrame({"time": hours[100:], "v": new[:, 0]})) < 0) < 0.15
    assert model.predict(pd.DataFrame({"time": hours[:1], "v": [np.nan]})) == -1


def test_several_bad_examples_among_the_good_are_pointed_out():
    X = plates(30)
    for number in range(3):
        X[number, 15 + 20 * number, 30 + 15 * number : 50 + 15 * number] -= 60
    with pytest.warns(UserWarning, match="Far unlike all the other good examples"):
        detector().fit(X)
