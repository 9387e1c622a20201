"""Channels are moved last exactly once."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import hkm
from hkm.data.batches import as_batch
from hkm.data.channels import channels_last

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("suffix", [".npz", ".npy"])
@pytest.mark.parametrize(("kind", "shape"), [("series", (4, 2, 30)), ("series", (4, 9, 9)), ("image", (4, 6, 6, 6))])
def test_what_is_read_for_a_channels_first_model_is_not_moved_again(tmp_path, suffix, kind, shape):
    stored, path = RNG.normal(size=shape), tmp_path / f"a{suffix}"
    (np.savez if suffix == ".npz" else np.save)(path, stored)
    expected = np.moveaxis(stored, 1, -1)
    data = hkm.read(path, kind=kind, like=hkm.HKMClassifier(channels_first=True))

    def seen(X):
        return np.asarray(channels_last(as_batch(X), len(shape) - 1))

    assert_array_equal(np.asarray(data.X), expected)
    whole = data.X[:]
    for X in (
        data.X,
        whole,
        list(data.X),
        whole + 0,
        np.concatenate([whole[:1], whole[1:]]),
        np.moveaxis(whole, -1, 1),
    ):
        assert_array_equal(seen(X), expected)
    assert_array_equal(seen(pickle.loads(pickle.dumps(data.X))), expected)
    assert_array_equal(seen(hkm.read(path, like=data).X), expected)
    assert isinstance(whole.mean(), float)


def test_a_channels_first_model_answers_alike_on_arrays_and_their_files(tmp_path):
    X, y = RNG.normal(size=(12, 2, 40)), np.arange(12) % 2
    model = hkm.HKMClassifier(kind="series", effort="low", symmetry=None, channels_first=True).fit(X, y)
    X[0, :, 30:] = np.nan  # so that the series are read as a list
    np.savez(tmp_path / "a.npz", X=X, y=y)
    data = hkm.read(tmp_path / "a.npz", like=model)
    np.testing.assert_allclose(model.predict_proba(data.X), model.predict_proba(X), atol=1e-5)


def test_pillows_images_have_no_axis_to_move():
    image = Image.new("RGB", (7, 5))
    assert channels_last([image], 3)[0] is image


@pytest.mark.parametrize(
    ("kind", "train", "new"), [("series", (200, 12), (8, 12)), ("image", (70, 80, 64), (40, 50, 64))]
)
def test_the_training_files_channels_settle_the_axis_of_small_later_ones(tmp_path, kind, train, new):
    for name, shape in (("train", train), ("new", new)):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", stored := RNG.integers(256, size=shape, dtype=np.uint8))
    assert_array_equal(hkm.read(tmp_path / "new", like=hkm.read(tmp_path / "train", kind=kind)).X[0], stored)
