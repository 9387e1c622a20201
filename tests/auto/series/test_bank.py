"""The series recipe on sound and vibration."""

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm.auto.previews import Spectrogram
from hkm.auto.series.bank_blocks import BankDesign, bank_for, first_bank
from hkm.auto.series.features import SeriesFeatures
from hkm.features.fitting import fit_network
from hkm.layers import Network
from hkm.report.evidence import plot_evidence

LENGTH = 1024


def glides(count, seed=0, length=LENGTH, pitch=0.12):
    """A tone that rises or falls, each about its own pitch and with its own loudness."""
    rng, y, time = np.random.default_rng(seed), np.arange(count) % 2, np.linspace(-0.5, 0.5, length)
    frequencies = pitch * rng.uniform(0.98, 1.02, (count, 1)) + 0.08 * (2 * y[:, None] - 1) * time
    X = np.sin(2 * np.pi * frequencies.cumsum(axis=1)) + 0.3 * rng.normal(size=frequencies.shape)
    return X * rng.uniform(0.5, 2, (count, 1)), y


def classifier(**settings):
    return hkm.HKMClassifier(**{"kind": "series", "effort": "low", **settings})


@pytest.fixture(scope="module")
def model():
    return classifier().fit(*glides(40))


def test_a_tie_goes_to_the_picture_which_bears_another_pitch_and_gain(model):
    assert "filter bank as a picture" in model.choices_["views"]
    assert (model.gain_, model.symmetry_) == ("ignore", "negate")
    X, y = glides(40, 1, pitch=0.14)
    assert model.score(X, y) == 1
    np.testing.assert_allclose(model.predict_proba(-0.4 * X + 0.1), model.predict_proba(X), atol=1e-4)


def test_the_waveform_is_kept_where_only_the_phase_tells():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    saws = (np.arange(LENGTH) / 9.3 + rng.random((80, 1))) % 1 - 0.5
    X = saws * (2 * y[:, None] - 1) + 0.1 * rng.normal(size=saws.shape)
    fitted = classifier().fit(X[:40], y[:40])
    assert first_bank(fitted.network_) is None
    assert fitted.score(X[40:], y[40:]) == 1


def test_smooth_series_never_meet_a_bank(monkeypatch):
    monkeypatch.setattr(hkm.layers.FilterBank, "__call__", None)
    X = np.random.default_rng(0).normal(size=(20, LENGTH)).cumsum(axis=1)
    assert first_bank(classifier(symmetry=None).fit(X, X[:, -1] > 0).network_) is None


def test_gain_is_kept_where_loudness_is_the_target():
    rng = np.random.default_rng(0)
    loudness = rng.uniform(1, 3, 80)
    X = loudness[:, None] * rng.normal(size=(80, LENGTH))
    fitted = hkm.HKMRegressor(kind="series", effort="low").fit(X[:50], loudness[:50])
    assert fitted.gain_ == "keep"
    assert fitted.score(X[50:], loudness[50:]) > 0.97


@pytest.mark.parametrize("group", ["reverse", "reverse+negate", "shifts"])
def test_named_symmetries_hold(group):
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    X = np.sin(np.outer(0.7 + 0.3 * y, np.arange(601)) + rng.uniform(0, 7, (30, 1))) + rng.normal(size=(30, 601))
    fitted, new = classifier(symmetry=group).fit(X, y), X[:3, :555] + X[1:4, :555]
    assert fitted.symmetry_ == group
    assert (first_bank(fitted.network_) is None) == (group == "shifts")
    moved = {"reverse": new[:, ::-1], "reverse+negate": -new[:, ::-1], "shifts": np.roll(new, 7, axis=1)}[group]
    np.testing.assert_allclose(fitted.model_.scores(moved), fitted.model_.scores(new), atol=1e-5)


@pytest.mark.parametrize("channels", [2, 12])
def test_one_channel_of_several_may_hold_the_sound(channels):
    (X, y), rng = glides(60, length=600), np.random.default_rng(1)
    X = np.concatenate([rng.normal(size=(60, 600, channels - 1)), X[..., None]], axis=2)
    fitted = classifier().fit(X[:40], y[:40])
    assert first_bank(fitted.network_) is not None
    assert fitted.score(X[40:], y[40:]) >= 0.95


@pytest.mark.parametrize("picture", [True, False])
@pytest.mark.parametrize("stretches", [1, 3])
def test_every_design_takes_each_length_as_it_is(picture, stretches):
    rng, design = np.random.default_rng(0), BankDesign(bank_for((100, 2), 16, 8), picture, stretches)
    layers = design.layers(design.bank.output_shape((100, 2), 0), work=1, columns=1)
    network = fit_network(Network([design.bank, layers]), rng.normal(size=(20, 100, 2)), 1, rng)
    items = [rng.normal(size=(length, 2)).astype(np.float32) for length in (3, 17, 18, 100, 131)]
    expected = np.vstack([finite.features(network, item[None]) for item in items])
    np.testing.assert_allclose(SeriesFeatures(network, (100, 2))(items), expected, atol=2e-3)


def test_unequal_lengths_are_learned_and_odd_clips_do_no_harm():
    def uneven(seed):
        lengths = np.random.default_rng(seed).integers(700, 1300, 30)
        return [glides(2, 50 * seed + row, size)[0][row % 2] for row, size in enumerate(lengths)], np.arange(30) % 2

    fitted, (X, y) = classifier().fit(*uneven(0)), uneven(1)
    assert first_bank(fitted.network_) is not None
    assert fitted.score(X, y) == 1
    batch = [*X, np.ones(1), np.zeros(5000), np.full(9, np.nan), np.tile(X[0], 300)]
    together = fitted.predict_proba(batch)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(np.vstack([fitted.predict_proba([item]) for item in batch]), together, atol=1e-5)


def test_the_network_can_be_saved_passed_back_and_reused(model, tmp_path):
    (X, y), new = glides(40), glides(6, 1)[0]
    hkm.save(model, tmp_path / "model.hkm")
    with hkm.resources(threads=3):
        refitted = classifier().fit(X, y)
    passed_back = classifier(network=Network.from_json(model.network_.to_json()), gain="ignore").fit(X, y)
    for other in (hkm.load(tmp_path / "model.hkm"), refitted, passed_back, classifier().fit(X, y, like=model)):
        np.testing.assert_allclose(other.transform(new), model.transform(new), atol=1e-6)


def test_evidence_lies_where_the_beep_is_and_is_drawn(tmp_path):
    rng, y, time = np.random.default_rng(0), np.arange(40) % 2, np.arange(LENGTH)
    beep = np.sin(2 * np.pi * 0.37 * time) * np.exp(-(((time - 0.79 * LENGTH) / 40) ** 2))
    X = rng.normal(size=(40, LENGTH)) + 6 * y[:, None] * beep
    fitted = classifier().fit(X, y)
    (found,), (preview,) = fitted.explain(X[1:2]), fitted.previews(X, np.array([1]))
    assert isinstance(preview, Spectrogram)
    band, frame = np.unravel_index(preview.levels.argmax(), preview.levels.shape)
    assert preview.frequencies[band] == pytest.approx(0.37, abs=0.02)
    cell = np.multiply((band, frame), found.evidence.shape) // preview.levels.shape
    assert np.unravel_index(found.evidence.argmax(), found.evidence.shape) == (1, 9) == tuple(cell)
    assert found.evidence.sum() == pytest.approx(found.score - found.blank, abs=0.01)
    assert fitted.locate(X[1:2])[0].spots(1, 1)[0].centre[0] == pytest.approx(0.79 * LENGTH, abs=60)

    plot_evidence(fitted, X, [(1, "$beep", found.evidence)], None, tmp_path / "evidence.svg")
    assert "cycles a sample" in (tmp_path / "evidence.svg").read_text()
    hkm.write_report(fitted, tmp_path / "report.html", X=X)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert 'id="spectrograms"' in page and "bands x frames" in page


@pytest.mark.parametrize("steady_channel", [False, True])
def test_a_level_that_tells_the_label_is_not_lost_to_the_bank(steady_channel):
    y = np.arange(60) % 2
    X = np.sin(0.6 * np.arange(512)) + 0.5 * np.random.default_rng(0).normal(size=(60, 512))
    X = np.dstack([X, 1 + y[:, None] + 0 * X]) if steady_channel else X + 30 * y[:, None]
    assert hkm.HKMClassifier(kind="series", effort="low").fit(X[:40], y[:40]).score(X[40:], y[40:]) == 1
