import json
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file

import hkm
from hkm.kernels import Gaussian, Linear

X = np.random.default_rng(0).normal(size=(12, 3))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = hkm.KernelRidgeRegressor(kernel=Gaussian(2.0) + 0.5 * Linear()).fit(X, X[:, 0])
    hkm.save(model, path := tmp_path_factory.mktemp("model") / "model.hkm")
    return path, model.predict(X)


def rewritten(path, new, **changes):
    with safe_open(path, "numpy") as file:
        header, arrays = (
            json.loads(file.metadata()["hkm"]),
            {name: file.get_tensor(name) for name in file.keys()},  # noqa: SIM118
        )
    save_file(arrays, new, {"hkm": json.dumps(header | changes)})
    return new


@pytest.mark.parametrize(
    "labels",
    [["007", "é"], [True, False], [3, -1], [1.0, 2.0], np.array(["2024-01-01", "2025-01-01"], "M8[D]")],
    ids=["text", "truth", "whole", "float", "dates"],
)
def test_labels_keep_their_type(labels, tmp_path):
    model = hkm.KernelRidgeClassifier().fit(X, np.resize(labels, 12))
    hkm.save(model, tmp_path / "model.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "model.hkm").predict(X), model.predict(X), strict=True)


def test_the_header_names_no_module(saved):
    with safe_open(saved[0], "numpy") as file:
        text = file.metadata()["hkm"]
    assert json.loads(text)["format"] == 2
    assert "hkm." not in text


def test_a_users_own_object_is_refused_by_name_and_the_old_file_stays(saved):
    class Own(Linear):
        pass

    before = saved[0].read_bytes()
    with pytest.raises(hkm.InputError, match="Cannot store kernel"):
        hkm.save(hkm.KernelRidgeRegressor(kernel=Own()), saved[0])
    assert saved[0].read_bytes() == before


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(hkm.InputError, match="format 3, from the newer hkm 9.0.*Upgrade"):
        hkm.load(rewritten(saved[0], tmp_path / "new.hkm", format=3, hkm="9.0", model=None))


def test_foreign_files(tmp_path):
    (tmp_path / "pickle.hkm").write_bytes(pickle.dumps(Linear()))
    (tmp_path / "empty.hkm").touch()
    save_file({"weight": X}, tmp_path / "weights.hkm")
    for path in tmp_path.iterdir():
        with pytest.raises(hkm.InputError, match=f"{path.name} is not an hkm model file"):
            hkm.load(path)
    with pytest.raises(hkm.InputError, match="is a folder"):
        hkm.load(tmp_path)


@pytest.mark.parametrize("claim", ["header", "array"])
def test_huge_claims_take_no_memory(saved, tmp_path, claim):
    entry = {"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}
    header = json.dumps({"0:coef": entry, "__metadata__": {"hkm": '{"format": 1}'}}).encode()
    (path := tmp_path / "huge.hkm").write_bytes(struct.pack("<Q", 2**60 if claim == "header" else len(header)) + header)
    tracemalloc.start()
    try:
        with pytest.raises(hkm.InputError, match="damaged"):
            hkm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_cut_or_changed_file_is_refused_or_still_right(saved, place, byte):
    (path, expected), content = saved, saved[0].read_bytes()
    at = int(place * len(content))
    (spoilt := path.with_name("spoilt.hkm")).write_bytes(
        content[:at] if byte is None else content[:at] + bytes([byte]) + content[at + 1 :]
    )
    try:
        model = hkm.load(spoilt)
    except hkm.InputError as error:
        assert "spoilt.hkm" in str(error)
    else:
        np.testing.assert_array_equal(model.predict(X), expected)
