import json

import numpy as np
import pytest
from oracles.commands import refusal, run
from oracles.toys import bursts
from scipy import ndimage

import hkm
from hkm.auto.image.drifts import DRIFTS as OF_IMAGES
from hkm.auto.image.drifts import _compressed
from hkm.auto.series.drifts import DRIFTS as OF_SERIES
from hkm.report.stress import stress_section


def drift(drifts, name, item, strength):
    return next(each for each in drifts.every if each.name == name)(item, strength, np.random.default_rng(0))


def test_turns_and_zooms_move_a_spot_as_geometry_says():
    rows, columns = np.mgrid[:41, :61]
    spot = np.exp(-((rows - 20) ** 2 + (columns - 45) ** 2) / 8)[..., None]

    def place(image):
        return np.subtract(ndimage.center_of_mass(image[..., 0]), (20, 30))

    np.testing.assert_allclose(place(drift(OF_IMAGES, "zoom", spot, 0.2)), (0, 18), atol=0.05)
    turned = np.abs(place(drift(OF_IMAGES, "turn", spot, 10)))
    np.testing.assert_allclose(turned, 15 * np.sin(np.radians([10, 80])), atol=0.05)
    np.testing.assert_allclose(np.abs(place(drift(OF_IMAGES, "shift", spot, 0.08)) - (0, 15)), 4, atol=0.05)


def test_speed_raises_a_tone():
    tone = np.sin(2 * np.pi * 100 * np.arange(1000) / 1000)[:, None]
    assert np.abs(np.fft.rfft(drift(OF_SERIES, "speed", tone, 0.15)[:, 0])).argmax() == 115


@pytest.mark.parametrize(("dtype", "bands"), [("u1", 3), ("u2", 1), ("f4", 5)])
def test_every_drift_changes_an_image_and_keeps_its_form(dtype, bands):
    image = np.random.default_rng(0).uniform(0, 250, (29, 34, bands)).astype(dtype)
    for each in OF_IMAGES.every:
        changed = each(image, each.strengths[1], np.random.default_rng(0))
        assert (changed.shape, changed.dtype) == (image.shape, image.dtype)
        assert np.array_equal(changed, image) == (bands < each.least_channels), each.name


def test_the_drift_that_holds_the_class_hurts_most(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    X = rng.normal(size=(100, 1, 64)) * (1 + y)[:, None, None]
    model = hkm.HKMClassifier(kind="series", effort="low", channels_first=True).fit(X[:60], y[:60])
    hkm.save(model, path := tmp_path / "m.hkm")
    np.savez(data := tmp_path / "a.npz", X=X[60:], y=y[60:])
    found = json.loads(run("evaluate", path, data, "--stress", "--json").stdout)["stress"]
    assert found["score"] == model.score(X[60:], y[60:]) and len(found["trials"]) == 8
    assert found["worst"] == {"drift": "gain", "strength": "times 0.5", "score": model.score(X[60:] / 2, y[60:])}
    assert "Gain hurts most" in run("evaluate", path, data, "--stress").stdout
    for given in ({"test": (X[60:], y[60:])}, {"X": X[:60]}):
        hkm.write_report(model, page := tmp_path / "r.html", **given)
        assert "Gain hurts most" in page.read_text("utf-8")


def test_training_examples_do_not_flatter_the_report():
    rng, groups = np.random.default_rng(1), np.arange(120) // 4
    X, y = rng.normal(size=(30, 48))[groups] + rng.normal(0, 0.4, (120, 48)), rng.normal(size=30)[groups]
    model = hkm.HKMRegressor(kind="series", effort="low").fit(X, y)
    with pytest.warns(UserWarning, match="guess"):
        grouped = hkm.HKMRegressor(kind="series", effort="low").fit(X, y, groups=groups)
    assert stress_section(grouped, X, None).score < 0.3 < stress_section(model, X, None).score < model.score(X, y)


def test_a_table_has_no_drifts(tmp_path):
    X, y = bursts(20)
    hkm.save(hkm.HKMRegressor(effort="low").fit(X[:, :2], X[:, 0]), path := tmp_path / "m.hkm")
    assert "images and series" in refusal("evaluate", path, tmp_path / "none.csv", "--stress")


def test_a_drawing_of_zeros_and_ones_survives_jpeg():
    drawing = np.eye(16, dtype=np.float32)[..., None]
    np.testing.assert_allclose(_compressed(drawing, 70, None), drawing, atol=0.3)
