import json
import warnings

import numpy as np
import pytest
from oracles.commands import LOW, refusal, run
from oracles.toys import bursts, marked_images

import hkm
from hkm.layers import Conv, GlobalPool, Relu


def classifier(**parameters):
    return hkm.HKMClassifier(effort="low", **parameters)


def coloured(count, seed=0):
    X, y = marked_images(count, seed)
    return X[..., None] * np.float32([1, 0.8, 0.5]) + np.random.default_rng(seed).uniform(0, 9, (*X.shape, 3)), y


@pytest.fixture(scope="module")
def ignoring():
    return classifier().fit(*coloured(45))


def test_a_factor_on_each_band_changes_nothing(ignoring):
    X = coloured(9, seed=1)[0]
    drifted = X * np.random.default_rng(0).uniform(0.5, 1.2, (9, 1, 1, 3))
    assert ignoring.gain_ == "ignore" and ignoring.choices_["gain"].startswith("ignored")
    np.testing.assert_allclose(ignoring.predict_proba(drifted), ignoring.predict_proba(X), atol=1e-4)
    np.testing.assert_allclose(ignoring.novelty(drifted), ignoring.novelty(X), atol=1e-4)
    keeping = classifier(gain="keep").fit(*coloured(45))
    assert keeping.gain_ == "keep" and np.abs(keeping.transform(drifted) - keeping.transform(X)).max() > 1e-2


def test_black_and_clipped_images_give_numbers_and_ranges_are_still_checked(ignoring):
    X = coloured(3, seed=1)[0]
    with pytest.warns(UserWarning, match="band 2 .* is empty"):
        assert np.isfinite(ignoring.predict_proba(X * [1, 1, 0])).all()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert np.isfinite(ignoring.predict_proba(np.stack([0 * X[0], 0 * X[0] + 255]))).all()
    with pytest.raises(hkm.InputError, match="range|scale"):
        ignoring.predict(X / 255)


def test_gain_is_kept_where_it_is_the_signal():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    images = rng.uniform(50, 100, (60, 12, 12)) * (1 + y)[:, None, None]
    series = rng.normal(size=(60, 64)) * (1 + y)[:, None]
    for model in (classifier().fit(images, y), classifier(kind="series").fit(series, y)):
        assert model.gain_ == "keep" and model.validation_score_ > 0.9


@pytest.mark.parametrize("level", [0, 3])
def test_a_factor_on_each_channel_changes_nothing(level):
    rng, (X, y) = np.random.default_rng(0), bursts(48)
    X = np.dstack([X, rng.normal(size=X.shape)]) + level * rng.uniform(1, 2, (48, 1, 2))
    model = classifier(kind="series", gain="ignore").fit(X[:40], y[:40])
    X = X[40:]
    X[0, 10:14] = np.nan
    np.testing.assert_allclose(model.predict_proba(X * [0.4, 2.5]), model.predict_proba(X), atol=1e-4)
    with pytest.warns(UserWarning, match="constant"):
        assert np.isfinite(model.predict_proba(0 * X)).all()
    with pytest.warns(UserWarning, match="another scale"):
        model.predict(1000 * X)


def test_who_settles_gain(ignoring):
    X, y = coloured(12)
    network = hkm.Network([Conv(3, width=4), Relu(), GlobalPool()])
    assert classifier(network=network).fit(X, y).gain_ == "keep"
    assert classifier(network=network, gain="ignore").fit(X, y).gain_ == "ignore"
    assert classifier().fit(X, y, like=ignoring).gain_ == "ignore"
    with pytest.raises(hkm.InputError, match="its own gain"):
        classifier(gain="keep").fit(X, y, like=ignoring)
    with pytest.raises(hkm.InputError, match="Only images and series"):
        classifier(gain="ignore").fit(X[:, 0, :, 0], y)


def test_a_symmetry_that_mixes_channels_keeps_gain():
    turn = np.kron(np.eye(4), [[0.6, 0.8], [0.8, -0.6]])
    X, y = np.random.default_rng(0).normal(size=(12, 4, 2)), np.arange(12) % 2
    settings = {"kind": "series", "symmetry": hkm.Group(matrices=[np.eye(8), turn])}
    with pytest.raises(hkm.InputError, match="mixes the channels"):
        classifier(gain="ignore", **settings).fit(X, y)
    assert classifier(**settings).fit(X, y).gain_ == "keep"


def test_the_command_line_takes_and_says_it(tmp_path):
    X, y = bursts(24)
    np.savez(data := tmp_path / "a.npz", X=X, y=y)
    fit = ["fit", data, "--kind", "series", "-o", tmp_path / "m.hkm", *LOW]
    assert "ignored" in run(*fit, "--gain", "ignore").stdout
    assert json.loads(run("info", tmp_path / "m.hkm", "--json").stdout)["gain"] == "ignore"
    assert "--gain" in refusal(*fit, "--gain", "none")


@pytest.mark.parametrize("make", [hkm.HKMClassifier, hkm.HKMDetector])
def test_more_bands_than_principal_components(make):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (24, 16, 16, 20))
    model = make(effort="low", gain="ignore").fit(X, np.arange(24) % 2)
    scores = model.decision_function(X[:3])
    np.testing.assert_allclose(model.decision_function(X[:3] * rng.uniform(0.7, 1.4, 20)), scores, atol=2e-2)
