"""Files of format 1 open in every release, and give the answers that they gave when they were written."""

import json
import re

import numpy as np
import pytest
from oracles.released import FOLDER, answers, inputs, models
from safetensors import safe_open

import hkm
from hkm.runtime.codec import _CLASSES


@pytest.mark.parametrize("name", [name for name, _, _ in models()])
def test_it_answers_as_it_did(name, monkeypatch, tmp_path):
    if name == "backbone":
        pytest.importorskip("transformers")
    monkeypatch.chdir(FOLDER)  # where the backbone's folder is
    with np.load(f"{name}.npz") as file:
        expected = dict(file)
    read, model = inputs(expected.pop("X")), hkm.load(f"{name}.hkm")
    hkm.save(model, tmp_path / "again.hkm")
    for each in (model, hkm.load(tmp_path / "again.hkm")):
        found = answers(each, read(each))
        for method, answer in expected.items():
            if answer.dtype.kind == "f":
                scale = np.abs(answer[np.isfinite(answer)]).max(initial=0)
                np.testing.assert_allclose(found[method], answer, rtol=0, atol=1e-3 * scale, err_msg=method)
            else:
                np.testing.assert_array_equal(found[method], answer, err_msg=method)


def test_every_stored_class_is_in_a_file():
    named = set()
    for path in FOLDER.glob("*.hkm"):
        hkm.load(path)
        with safe_open(path, "numpy") as file:
            header = file.metadata()["hkm"]
        assert json.loads(header)["format"] == 1
        named.update(re.findall(r'"type": "(\w+)"', header))
    assert {name for name, cls in _CLASSES.items() if cls.__module__.startswith("hkm.")} - named == set()
