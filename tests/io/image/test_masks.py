"""Masks, matched to images by name."""

import numpy as np
import pytest
from oracles.commands import LOW, run
from PIL import Image

import hkm
from hkm.io.image.masks import read_masks

OUTLINE = np.zeros((16, 24), bool)
OUTLINE[3:9, 10:18] = True


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("crack/000", "crack/001", "crack/only", "good/000", "good/001", "good/002"):
        save(tmp_path / "train" / f"{name}.png", rng.integers(100, size=(16, 24)) + 90 * OUTLINE * ("crack" in name))
    return hkm.read(tmp_path / "train")


@pytest.mark.parametrize(
    ("name", "pixels", "row"),
    [
        ("crack/001_mask.png", 255 * OUTLINE, 1),
        ("train/crack/000_GT.bmp", OUTLINE, 0),
        ("ONLY.jpg", 255 * OUTLINE, 2),
        ("only.png.tif", OUTLINE, 2),
        ("mask_only.png", np.dstack([0 * OUTLINE] * 3 + [255 * OUTLINE]), 2),
    ],
)
def test_common_layouts(tmp_path, data, name, pixels, row):
    save(tmp_path / "masks" / name, pixels)
    save(tmp_path / "masks" / "dent" / "002_mask.png", OUTLINE)  # of another class, whose images are elsewhere
    masks, note = read_masks(tmp_path / "masks", data)
    assert [at for at in range(6) if masks[at] is not None] == [row] and "Ignored 1 mask" in note
    np.testing.assert_array_equal(masks[row], OUTLINE)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"000.png": OUTLINE}, "Put it in a subfolder"),
        ({"only.png": OUTLINE, "only_mask.png": OUTLINE}, "both masks"),
        ({"only.png": OUTLINE.T}, "has 16 x 24 pixels"),
        ({"other.png": OUTLINE}, "No file"),
    ],
)
def test_what_cannot_be_matched(tmp_path, data, files, message):
    for name, pixels in files.items():
        save(tmp_path / "masks" / name, pixels)
    with pytest.raises(hkm.InputError, match=message):
        read_masks(tmp_path / "masks", data)


def test_fit(tmp_path, data):
    save(tmp_path / "masks" / "only.png", OUTLINE)
    result = run(
        "fit", tmp_path / "train", "-o", tmp_path / "a.hkm", "--masks", tmp_path / "masks", "--resolution", 16, *LOW
    )
    assert "masks for 1 of 6" in result.stderr and "Local" in result.stdout and "16x16" in result.stdout
