"""Whole files in ONNX Runtime, fed as their users would, against hkm's own answers."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles.commands import refusal, run
from oracles.toys import bursts, marked_images

import hkm

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

RELEASED = Path(__file__).parents[1] / "io" / "format1"


@pytest.fixture
def export(tmp_path):
    def opened(model):
        hkm.export(model, path := tmp_path / "model.onnx")
        onnx.checker.check_model(path)
        assert {each.domain for each in onnx.load(path).opset_import} == {""}
        session = onnxruntime.InferenceSession(path)
        names = [each.name for each in session.get_outputs()]
        metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
        return (lambda **feeds: dict(zip(names, session.run(None, feeds)))), metadata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield opened


@pytest.mark.parametrize("gain", ["ignore", "keep"])
def test_images_of_any_size(export, gain):
    X, y = marked_images(30)
    names = np.array(["猫", "dog", "eel"])
    model = hkm.HKMClassifier(effort="low", gain=gain, symmetry="flips", recall={"eel": 0.99}).fit(X, names[y])
    answer, metadata = export(model)
    assert metadata["classes"] == model.classes_.tolist()
    new = marked_images(6, seed=1)[0][..., None]
    for images in (new, new.repeat(3, axis=1).repeat(2, axis=2), new[:, :9, :13], 0 * new[:1]):
        found = answer(images=np.ascontiguousarray(images))
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(images), atol=1e-3)
        assert found["prediction"].tolist() == model.predict(images).tolist()


@pytest.mark.parametrize(("gain", "symmetry"), [("ignore", "shifts"), ("keep", None)])
def test_series_with_gaps_and_padding(export, gain, symmetry):
    X, y = bursts(40)
    X = np.dstack([X, 5 + X[:, ::-1] + y[:, None]]).astype(np.float32)
    model = hkm.HKMRegressor(kind="series", effort="low", gain=gain, symmetry=symmetry).fit(X[:32], y[:32] * 10.0)
    answer, new = export(model)[0], X[32:]
    new[0, :7] = new[1, 50:] = new[2, 30:34] = new[3, 20:60] = new[4, :, 0] = new[5] = new[6, -3:, 1] = np.nan
    for series in (new, np.tile(new[7:], (1, 3, 1)), new[7:, :2]):
        np.testing.assert_allclose(answer(series=series)["prediction"], model.predict(series), atol=0.05)


def orders(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(size=count).round(1)),
            "score": rng.choice(["Red", "green", None], count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=count), "s"),
            "same": 1,
        }
    )
    return frame, frame["price"].fillna(3) * (1 + (frame["score"] == "Red")) + (frame["day"].dt.hour > 11)


@pytest.mark.parametrize("task", ["classes", "tags", "numbers"])
def test_tables_take_raw_columns(export, task):
    (X, y), (new, _) = orders(120, 0), orders(30, 1)
    y = {"classes": y > 2, "tags": np.column_stack([y > 2, X["price"] > 1]), "numbers": np.column_stack([y, -y])}[task]
    model = (hkm.HKMRegressor if task == "numbers" else hkm.HKMClassifier)(effort="low").fit(X, y)
    answer, metadata = export(model)
    assert metadata["inputs"] == {"price": "number", "score_": "text", "day": "seconds since 1970"}
    new.loc[:3, "score"], new.loc[4, "price"] = ["RED", "blue", "NA", "Green"], 1e4
    found = answer(
        price=new["price"].to_numpy(),
        score_=new["score"].fillna("").to_numpy(object),
        day=new["day"].to_numpy("datetime64[s]").astype(np.float64),
    )
    np.testing.assert_allclose(found["prediction"], model.predict(new), atol=1e-3)
    if task != "numbers":
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(new), atol=1e-4)


@pytest.mark.parametrize("name", ["image", "image_amounts", "image_no_examples", "series", "table", "table_file"])
def test_released_files_export(name, tmp_path):
    assert hkm.export(hkm.load(RELEASED / f"{name}.hkm"), tmp_path / "a.onnx") < 1e-2


def test_a_file_that_answers_otherwise_is_not_written(tmp_path, monkeypatch):
    from hkm.exporting import models

    scores = models.head_scores
    monkeypatch.setattr(models, "head_scores", lambda head, rows: scores(head, rows) + 0.1)
    with pytest.raises(hkm.InputError, match="nothing was written"):
        hkm.export(hkm.load(RELEASED / "image_amounts.hkm"), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path):
    out = ["-o", tmp_path / "a.onnx"]
    assert "the given" in run("export", RELEASED / "table_file.hkm", *out, "--check", RELEASED / "drinks.csv").stdout
    assert "backbone" in refusal("export", RELEASED / "backbone.hkm", *out)
    assert "KernelRidgeClassifier" in refusal("export", RELEASED / "ridge_classes.hkm", *out)


@pytest.mark.parametrize("kind", ["image", "series", "table"])
def test_detectors_give_scores_verdicts_and_maps(export, kind):
    if kind == "image":
        X = marked_images(24, classes=1)[0][..., None]
        new = marked_images(4, seed=1)[0][..., None]
        feeds, symmetry = {"images": new}, "flip"
    elif kind == "series":
        X, new = bursts(48)[0][::2, :, None], np.tile(bursts(4, seed=1)[0], 2)[..., None].astype(np.float32)
        new[1, 120:] = np.nan
        feeds, symmetry = {"series": new}, "reverse"
    else:
        X, new = orders(80, 0)[0][["price", "score"]], pd.DataFrame({"price": [1.0, 90, 1], "score": ["Red", "", "x"]})
        feeds, symmetry = {"price": new["price"].to_numpy(), "score_": new["score"].to_numpy(object)}, None
    model = hkm.HKMDetector(kind=kind, effort="low", symmetry=symmetry).fit(X)
    found = export(model)[0](**feeds)
    np.testing.assert_allclose(found["score"], model.score_samples(new), rtol=2e-3, atol=2e-3)
    assert found["prediction"].tolist() == model.predict(new).tolist()
    for values, expected in () if kind == "table" else zip(found["map"], model.locate(new), strict=True):
        np.testing.assert_allclose(values[: len(expected.values)], expected.values, rtol=2e-3, atol=1e-2)
        assert np.isnan(values[len(expected.values) :]).all()


@pytest.mark.parametrize("kind", ["image", "series"])
def test_local_readings_give_scores_and_maps(export, kind):
    X = np.random.default_rng(0).normal(size=(24, 32, 40, 1) if kind == "image" else (24, 400, 1)).astype(np.float32)
    masks, y = np.zeros(X.shape[:-1], bool), np.arange(24) % 2
    masks[1::2, ..., 20:23] = True
    X[masks] += 4
    symmetry = {"image": "flips", "series": "reverse"}[kind]
    model = hkm.HKMClassifier(kind=kind, effort="low", symmetry=symmetry).fit(X[:20], y[:20], masks=masks[:20])
    assert "local" in model.choices_
    new = X[20:].repeat(2, axis=1)
    if kind == "series":
        new[1, 555:] = new[2, 30:] = np.nan
    found = export(model)[0](**{"images" if kind == "image" else "series": new})
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(new), atol=2e-3)
    for values, expected in zip(found["map"], model.locate(new), strict=True):
        np.testing.assert_allclose(values[: len(expected.values)], expected.values, rtol=2e-3, atol=1e-2)
        assert np.isnan(values[len(expected.values) :]).all()


def test_whole_hours_and_untidy_labels(tmp_path):
    """The cosines of 6:00 and 18:00 differ by rounding alone."""
    rng = np.random.default_rng(1)
    when = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365 * 24, 200), "h"))
    X = pd.DataFrame({"when": when, "x": rng.normal(size=200)})
    model = hkm.HKMClassifier(effort="low").fit(X, when.dt.hour + 4 * rng.normal(size=200) > 12)
    assert hkm.export(model, tmp_path / "m.onnx", X=X) < 1e-4
    X = pd.DataFrame({"side": ["left", "right  "] * 20})
    with pytest.warns(UserWarning, match="will take 'right  ' in 'side' for a new label"):
        hkm.export(hkm.HKMClassifier(effort="low").fit(X, X.side == "left"), tmp_path / "m.onnx", X=X)
