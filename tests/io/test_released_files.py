"""Files of format 1 open in every release, and give the answers that they gave when they were written."""

import numpy as np
import pytest
from oracles.released import FOLDER, answers, inputs, models

import hkm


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
