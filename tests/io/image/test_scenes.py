"""Large images read tile by tile, against plain slices of their pixels."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile
from oracles.commands import LOW, refusal, rows, run
from PIL import Image

import hkm
from hkm.data import bands
from hkm.io.image import tiff_strips

PIXELS = np.random.default_rng(0).integers(1, 255, (75, 90, 3), np.uint8)
PLANES = np.moveaxis(PIXELS, 2, 0)
UTM = (34735, "H", 12, (1, 1, 0, 2, 1025, 0, 1, 1, 3072, 0, 1, 32633))
NORTH_UP = [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)), UTM]


@pytest.fixture(autouse=True)
def short_strips(monkeypatch):
    monkeypatch.setattr(tiff_strips, "_LEAST_ROWS", 12)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (PIXELS, {}),
        (PIXELS, {"tile": (16, 32), "compression": "zlib", "predictor": True}),
        (PIXELS, {"tile": (16, 16), "compression": "jpeg"}),
        (PIXELS, {"rowsperstrip": 7, "compression": "lzw"}),
        (PIXELS[..., 0] > 99, {"rowsperstrip": 9}),
        (PIXELS[..., 0], {"photometric": "miniswhite"}),
        (PLANES.astype(">u2"), {"photometric": "rgb", "planarconfig": "separate", "byteorder": ">"}),
        (PLANES, {"photometric": "rgb", "planarconfig": "separate", "tile": (32, 16)}),
        (np.float32(PLANES[:2]), {"metadata": {"axes": "CYX"}, "tile": (16, 16)}),
        (PLANES[:2], {"imagej": True}),
        (np.dstack([PIXELS, PIXELS]), {"photometric": "minisblack"}),
        (np.dstack([PIXELS, PIXELS[..., 0]]), {"tile": (16, 16)}),
        *((PIXELS, {"extratags": [(274, "H", 1, orientation)]}) for orientation in (2, 4, 6, 7)),
    ],
)
def test_tiles_are_slices_of_the_whole(tmp_path, pixels, options):
    tifffile.imwrite(path := tmp_path / "scene.tif", pixels, **options)
    whole, data = hkm.read(path).X[0], hkm.read(path, window=30, hop=15)
    tops, lefts = (range(0, side - 29, 15) for side in whole.shape[:2])
    assert data.starts.tolist() == [[top, left] for top in tops for left in lefts]
    expected = [whole[top : top + 30, left : left + 30] for top, left in data.starts]
    lossy = options.get("compression") == "jpeg"
    np.testing.assert_allclose(np.asarray(data.X, float), expected, atol=2 * lossy)


def test_other_formats_arrays_and_small_images(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    Image.fromarray(PIXELS[:20]).save(tmp_path / "b.png")
    data = hkm.read(tmp_path, window=40)
    assert data.groups.tolist() == [0, 0, 1, 1] and data.X.sizes[:, 0].tolist() == [40, 40, 20, 20]
    assert "cut short" in data.notes[0] and "35 pixels" in data.notes[1]
    for X in (data.X, pickle.loads(pickle.dumps(data.X))):
        np.testing.assert_array_equal(X[1:][2], PIXELS[:20, 40:80])
    np.save(tmp_path / "c.npy", PIXELS)
    np.testing.assert_array_equal(hkm.read(tmp_path / "c.npy", kind="image", window=40).X[1], PIXELS[:40, 40:80])
    for options, message in [({"window": "1s"}, "count of pixels"), ({"hop": 4}, "needs --window")]:
        with pytest.raises(hkm.InputError, match=message):
            hkm.read(tmp_path / "a.png", **options)


def test_a_scene_beyond_the_limit_takes_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(bands, "MAX_PIXELS", 1_000_000)
    tifffile.imwrite(path := tmp_path / "a.tif", np.ones((8192, 1024), np.uint8), tile=(64, 64), compression="zlib")
    with pytest.raises(hkm.InputError, match="--window"):
        hkm.read(path)
    X = hkm.read(path, window=256).X
    with hkm.resources(memory="4MB"):
        tracemalloc.start()
        total = sum(int(tile.sum()) for tile in X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 8192 * 1024 and peak < total / 2


def stripes(upright, rng):
    lines = 60 + 120 * (np.arange(16) // 2 % 2) + rng.integers(0, 40, (16, 16))
    return np.uint8(lines if upright else lines.T)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A model of tiles, the classes of a scene's tiles, and its pixels. The last tile is no-data."""
    rng, path = np.random.default_rng(1), tmp_path_factory.mktemp("scene") / "model.hkm"
    X, y = [stripes(row % 2, rng) for row in range(16)], ["$rows$", "_columns"] * 8
    hkm.save(hkm.HKMClassifier(effort="low", symmetry=None).fit(X, y), path)
    truth = rng.integers(2, size=(4, 5))
    pixels = np.block([[stripes(each, rng) for each in line] for line in truth])
    pixels[-16:, -16:], truth[-1, -1] = 0, 255
    return path, truth, pixels


def test_a_geotiff_gets_a_table_and_a_map_in_its_place(scene, tmp_path):
    model, truth, pixels = scene
    tifffile.imwrite(path := tmp_path / "scene.tif", pixels, tile=(16, 16), extratags=[*NORTH_UP, (42113, "s", 0, "0")])
    result = run("predict", model, path, "--window", 16, "--picture", tmp_path / "classes.tif")
    table = rows(result)
    assert "Left out 1 tile" in result.stderr
    assert [row["prediction"] == "_columns" for row in table] == (truth.ravel()[:-1] == 1).tolist()
    assert [float(table[7][name]) for name in ("top", "left", "map_x", "map_y")] == [16, 32, 500_400, 3_999_520]
    with tifffile.TiffFile(tmp_path / "classes.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), truth)
        assert json.loads(tiff.pages[0].description) == {"classes": ["$rows$", "_columns"]}
        placed = tiff.geotiff_metadata
    assert (placed["ModelPixelScale"], placed["ProjectedCSTypeGeoKey"]) == ([160, 320, 0], 32633)
    assert placed["ModelTiepoint"][3:5] == [500_000, 4_000_000]
    run("predict", model, path, "--window", 16, "--picture", tmp_path / "classes.png")
    assert (np.asarray(Image.open(tmp_path / "classes.png").convert("RGB")) == (255, 127, 14)).all(axis=2).mean() > 0.1


def test_a_turned_map_that_counts_from_centres(scene, tmp_path):
    model, _, pixels = scene
    matrix = (0, 2, 0, 100, 3, 0, 0, 50, 0, 0, 0, 0, 0, 0, 0, 1)
    tags = [(34264, "d", 16, matrix), (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2))]
    tifffile.imwrite(path := tmp_path / "scene.tif", pixels[:32], extratags=tags)
    first = rows(run("predict", model, path, "--window", 16, "--hop", 4, "--picture", tmp_path / "out.tif"))[0]
    assert (float(first["map_x"]), float(first["map_y"])) == (100 + 2 * 7.5, 50 + 3 * 7.5)
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.pages[0].tags[34264].value[:8] == (0, 8, 0, 115, 12, 0, 0, 72.5)


def test_a_whole_scene_is_warned_of_and_pictures_are_checked(scene, tmp_path):
    model, _, pixels = scene
    with pytest.warns(UserWarning, match="far larger than the training images.*--window 16"):
        hkm.load(model).predict([pixels])
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    assert "with --window" in refusal("predict", model, path, "--picture", tmp_path / "b.png")
    assert "reads that file" in refusal("predict", model, path, "--window", 16, "--picture", path)
    assert "one scene" in refusal("predict", model, path, path, "--window", 16, "--picture", tmp_path / "b.png")


def test_a_model_of_windows_cuts_later_images_alike(tmp_path):
    rng = np.random.default_rng(2)
    for number in range(6):
        (folder := tmp_path / "train" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tile(stripes(number % 2, rng), (2, 2))).save(folder / f"{number}.png")
    run("fit", tmp_path / "train", "--window", 16, "--symmetry", "none", *LOW, "-o", tmp_path / "model.hkm")
    table = rows(run("predict", tmp_path / "model.hkm", folder / "5.png"))
    assert [(row["left"], row["prediction"]) for row in table] == [("0", "1"), ("16", "1")] * 2


def test_a_spot_has_its_own_place_on_the_map(tmp_path):
    rng, model = np.random.default_rng(0), tmp_path / "m.hkm"
    hkm.save(hkm.HKMDetector(effort="low").fit(rng.integers(90, 110, (20, 64, 64), np.uint8)), model)
    pixels = rng.integers(90, 110, (64, 128), np.uint8)
    pixels[10:14, 74:78] = 0
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0))]
    tifffile.imwrite(tmp_path / "s.tif", pixels, extratags=tags)
    run("locate", model, tmp_path / "s.tif", "--window", "64", "--spots", "1", "-o", tmp_path / "found")
    *_, x, y = (tmp_path / "found" / "spots.csv").read_text().splitlines()[-1].split(",")
    assert (float(x), float(y)) == pytest.approx((5760, 8880), abs=50)
