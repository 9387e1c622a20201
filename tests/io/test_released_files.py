"""What a release stored opens in every later one, and gives the answers that it gave when it was written."""

import json
import pickle
import re
import subprocess
import sys
from importlib import import_module

import joblib
import numpy as np
import pandas as pd
import pytest
from oracles.released import FOLDER, assert_answers, pictures
from oracles.schema import own_bindings
from PIL import Image
from safetensors import safe_open

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import Conv, GlobalPool, Relu
from hkm.schema.old_paths import OLD_PATHS, look_up
from hkm.schema.records import FORMAT

PICKLES = FOLDER.with_name("pickles1")
MODEL_FILES = sorted(FOLDER.parent.glob("format*/*.hkm"))


def unpickled(path):
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


def answers_file(path):
    return next((each for home in (path.parent, FOLDER) if (each := home / f"{path.stem}.npz").exists()), None)


MODEL_PICKLES = sorted(
    path for suffix in ("pkl", "joblib") for path in FOLDER.parent.glob(f"*/*.{suffix}") if answers_file(path)
)


@pytest.mark.parametrize("path", MODEL_FILES + MODEL_PICKLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_answers_as_it_did(path, monkeypatch, tmp_path):
    if "backbone" in path.stem:
        pytest.importorskip("transformers")
    home = FOLDER if path.parent == PICKLES else path.parent
    monkeypatch.chdir(home)  # where the backbone's folder is
    with np.load(answers_file(path)) as file:
        expected = dict(file)
    model = hkm.load(path) if path.suffix == ".hkm" else unpickled(path)
    assert_answers(model, expected, home)
    if path.suffix == ".hkm":
        hkm.save(pickle.loads(pickle.dumps(model)), tmp_path / "again.hkm")
        assert_answers(hkm.load(tmp_path / "again.hkm"), expected, home)


def test_old_pickles_open_in_a_process_that_has_not_imported_hkm():
    script = "import pickle, sys; print(*(type(pickle.load(open(path, 'rb'))).__name__ for path in sys.argv[1:]))"
    paths = [PICKLES / "small_series.pkl", *sorted(PICKLES.glob("*.pkl"))]
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert done.stdout.split() == [type(unpickled(path)).__name__ for path in paths], done.stderr


def test_old_explanations_and_audits():
    model, rows = hkm.load(FOLDER / "table.hkm"), np.load(FOLDER / "table.npz")["X"]
    old, new = unpickled(PICKLES / "explanation.pkl"), model.explain(rows[:1], count=2)[0]
    assert (type(old), old.prediction, old.rival) == (type(new), new.prediction, new.rival)
    assert [(each.index, each.label) for each in old.supporting] == [(it.index, it.label) for it in new.supporting]
    assert old.evidence.sum() == pytest.approx(new.score - old.blank, rel=1e-3)
    old, new = unpickled(PICKLES / "audit.pkl"), model.audit_labels()
    assert (type(old), old.rows[0], old.given[0]) == (type(new), new.rows[0], new.given[0])


def test_old_data(monkeypatch):
    monkeypatch.chdir(FOLDER)
    data = unpickled(PICKLES / "image_data.pkl")
    assert (data.kind, data.X.shape, data.X.names) == ("image", (1, 9, 11, 3), ("stripes.png",))
    np.testing.assert_array_equal(data.X[0], Image.open("stripes.png"))
    assert hkm.load("image_files.hkm").predict(data.X) == np.load("image_files.npz")["predict"]
    X, y = unpickled(PICKLES / "series_data.pkl")
    np.testing.assert_array_equal(X, np.arange(48.0).reshape(2, 12, 2))
    assert list(y) == ["up", "down"]


def test_old_settings_and_kernel_pairs():
    whitening = unpickled(PICKLES / "settings.pkl")
    assert whitening.note == "mine"
    assert isinstance(whitening.fit_transform(np.eye(3)), pd.DataFrame)
    grey = pictures(np.random.default_rng(0), 16, 3)[0][:2, :4, :4, :1] / 255
    kernel = NetworkKernel(hkm.Network([Conv(3), Relu(), GlobalPool()], group="flip"), kind="ntk")
    np.testing.assert_allclose(unpickled(PICKLES / "both.pkl").ntk, kernel(grey), rtol=1e-4)


def test_every_old_path_leads_to_its_record():
    paths = {f"{module}:{name}" for module, names in OLD_PATHS.items() for name in names}
    assert paths == set(json.loads((PICKLES / "fields.json").read_text())["paths"])
    for module, names in OLD_PATHS.items():
        for name, target in names.items():
            found = getattr(import_module(module), name)
            assert target is None or found is look_up(module, name), f"{module}.{name} is taken by something else"


def test_an_old_pickle_opens_when_one_module_has_lost_its_class_and_another_is_gone(monkeypatch, tmp_path):
    package = import_module("hkm.density")
    for name in ("knn", "neighbors"):
        monkeypatch.setattr(package, name, import_module(f"hkm.density.{name}"))  # so that it is put back
        monkeypatch.delitem(sys.modules, f"hkm.density.{name}")
    (tmp_path / "knn.py").write_text("OTHER = 1")
    monkeypatch.setattr(package, "__path__", [str(tmp_path)])
    model = unpickled(PICKLES / "knn.pkl")
    assert sys.modules["hkm.density.knn"].OTHER == 1
    assert_answers(model, dict(np.load(FOLDER / "knn.npz")), FOLDER)


@pytest.mark.skipif(not FOLDER.with_name(f"format{FORMAT}").exists(), reason="this format has no golden files yet")
def test_every_stored_class_is_in_a_file():
    named = set()
    for path in MODEL_FILES:
        with safe_open(path, "numpy") as file:
            header = file.metadata()["hkm"]
        assert path.parent.name == f"format{json.loads(header)['format']}"
        named.update(re.findall(r'"type": "(\w+)"', header))
    assert {name for name, binding in own_bindings().items() if binding.in_model_files} - named == set()
