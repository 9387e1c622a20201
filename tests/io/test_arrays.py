import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hkm

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (12, 9, 10, 3), np.uint8)
Y = np.arange(12) % 3


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "y": Y},
        {"arr_0": X, "arr_1": Y},
        {"photos": X, "species": Y, "class_names": np.array(["a", "b", "c"])},
        {"x_train": X, "y_train": Y, "x_test": X[:2], "y_test": Y[:2]},
        {"train_images": X, "train_labels": Y[:, None], "val_images": X[:2], "val_labels": Y[:2, None]},
        {"X": X.transpose(0, 3, 1, 2), "y": np.eye(3)[Y]},
    ],
)
def test_archives_as_people_name_and_shape_them(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    data = hkm.read(tmp_path / "a.npz")
    assert_array_equal(data.X, X, strict=True)
    assert (data.y.tolist(), data.kind, data.reading.classify) == (Y.tolist(), "image", True)


def test_a_fitted_model_gets_the_test_split_unless_told(tmp_path):
    np.savez(tmp_path / "a.npz", X_train=X, y_train=Y, X_test=X[:2], y_test=Y[:2])
    train = hkm.read(tmp_path / "a.npz")
    assert len(hkm.read(tmp_path / "a.npz", like=train).X) == 2
    assert len(hkm.read(tmp_path / "a.npz", like=train, part="train").X) == 12


def test_labels_in_a_second_file_or_a_named_array(tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", np.array([b"cat", b"dog", b"eel"])[Y])
    assert hkm.read([tmp_path / "X.npy", tmp_path / "y.npy"]).y[:2].tolist() == ["cat", "dog"]
    assert hkm.read(tmp_path / "X.npy", str(tmp_path / "y.npy")).y[:2].tolist() == ["cat", "dog"]
    assert hkm.read([tmp_path / "X.npy"] * 2).X.shape == (24, 9, 10, 3)
    np.savez(tmp_path / "a.npz", photos=X, age=Y + 0.5, sex=Y % 2)
    with pytest.raises(hkm.InputError, match="could be 'age', 'sex'.*--target"):
        hkm.read(tmp_path / "a.npz")
    data = hkm.read(tmp_path / "a.npz", "age")
    assert (data.y.tolist(), data.reading.classify) == ((Y + 0.5).tolist(), False)
    assert_array_equal(hkm.read(tmp_path / "a.npz", like=data).y, Y + 0.5)


def test_one_image_per_file(tmp_path):
    cubes = RNG.normal(size=(2, 16, 16, 6))
    for name, cube in zip("ab", (cubes[0], cubes[1].transpose(2, 0, 1))):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", cube)
    train = hkm.read(tmp_path)
    assert_array_equal(np.asarray(train.X), cubes)
    assert_array_equal(hkm.read(tmp_path / "b/1.npy", like=train, labels=False).X, cubes[1:])


def test_series_have_their_channels_last_or_a_message(tmp_path):
    series = RNG.normal(size=(5, 40, 2))
    for stored in (series, series.swapaxes(1, 2)):
        np.save(tmp_path / "a.npy", stored)
        assert_array_equal(hkm.read(tmp_path / "a.npy", kind="series").X, series)
    with pytest.raises(hkm.InputError, match="--kind"):
        hkm.read(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.zeros((5, 12, 30)))
    with pytest.raises(hkm.InputError, match="--channels-first"):
        hkm.read(tmp_path / "a.npy", kind="series")
    assert hkm.read(tmp_path / "a.npy", kind="series", channels_first=True).X.shape == (5, 30, 12)


def test_nan_pixels_are_named_or_filled(tmp_path):
    images = np.ones((3, 8, 8))
    images[1, 2, 2] = np.nan
    np.save(tmp_path / "a.npy", images)
    with pytest.raises(hkm.InputError, match="Image 2 of .*a.npy holds NaN"):
        hkm.read(tmp_path / "a.npy")
    assert_array_equal(hkm.read(tmp_path / "a.npy", nodata=np.nan).X, np.ones((3, 8, 8)))


def test_bad_archives_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, y=Y[:5])
    with pytest.raises(hkm.InputError, match=r"12 items.*\(5,\)"):
        hkm.read(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", X=X, y=Y.astype(object))
    with pytest.raises(hkm.InputError, match="Python objects"):
        hkm.read(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", X)
    for name in ("a.npz", "a.npy"):
        for size in (500, 20, 0):
            (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:size])
            with pytest.raises(hkm.InputError, match=f"{name} .*damaged"):
                hkm.read(tmp_path / name)
