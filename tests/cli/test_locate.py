"""`hkm locate`, and the maps behind it."""

import csv

import numpy as np
import pytest
from oracles.commands import LOW, refusal, run
from PIL import Image

import hkm
from hkm.auto.maps import EvidenceMap


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Pictures of 24 x 36, of which the marked ones have a chequered patch around y = 6, x = 27."""
    root, rng = tmp_path_factory.mktemp("locate"), np.random.default_rng(0)
    for name in ("plain", "=marked"):
        (root / "data" / name).mkdir(parents=True)
        for number in range(12):
            pixels = rng.normal(120, 5, (24, 36))
            pixels[4:8, 24:30] += (name != "plain") * 100 * (np.indices((4, 6)).sum(axis=0) % 2)
            Image.fromarray(pixels.astype(np.uint8)).save(root / "data" / name / f"{number}.png")
    run("fit", root / "data", "-o", root / "model.hkm", "--symmetry", "none", *LOW)
    return root


def test_spots_arrays_and_overlays(folder):
    files = [folder / "data" / name / "0.png" for name in ("=marked", "plain")]
    run("locate", folder / "model.hkm", *files, "-o", folder / "out", "--label", "=marked", "--spots", 1)
    with open(folder / "out" / "spots.csv", encoding="utf-8") as file:
        marked, plain = csv.DictReader(file)
    assert (marked["prediction"], marked["label"], plain["prediction"]) == ("'=marked", "'=marked", "plain")
    assert 4 <= int(marked["y"]) < 8 and 24 <= int(marked["x"]) < 30
    arrays = np.load(folder / "out" / "arrays" / "=marked" / "0.npz")
    (found,) = hkm.load(folder / "model.hkm").locate(hkm.read(files[0], labels=False).X)
    np.testing.assert_allclose(arrays["values"], found.values, atol=1e-5)
    assert (arrays["row_edges"][-1], arrays["column_edges"][-1]) == (24, 36)
    drawn = np.asarray(Image.open(folder / "out" / "overlays" / "=marked" / "0.png"), float)
    y, x = np.unravel_index((drawn[..., 0] - drawn[..., 2]).argmax(), drawn.shape[:2])
    assert 4 <= 24 * y / drawn.shape[0] < 8 and 24 <= 36 * x / drawn.shape[1] < 30


def test_refusals_write_nothing(folder):
    model, data = folder / "model.hkm", folder / "data"
    assert "read as data" in refusal("locate", model, data, "-o", data / "maps")
    assert "is a file" in refusal("locate", model, data, "-o", model)
    assert "'plain'" in refusal("locate", model, data, "-o", folder / "no", "--label", "rust")
    assert not (data / "maps").exists() and not (folder / "no").exists()


def test_a_padded_series_keeps_its_own_samples(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 48))
    X[::2, 30:36] += 9 * (-1) ** np.arange(6)
    model = hkm.HKMClassifier(kind="series", effort="low", symmetry=None).fit(X, ["click", "none"] * 10)
    hkm.save(model, tmp_path / "model.hkm")
    np.save(tmp_path / "X.npy", np.pad(X[:1], ((0, 0), (100, 7)), constant_values=np.nan))
    run("locate", tmp_path / "model.hkm", tmp_path / "X.npy", "-o", tmp_path / "out", "--label", "click")
    with open(tmp_path / "out" / "spots.csv", encoding="utf-8") as file:
        assert 130 <= int(next(csv.DictReader(file))["sample"]) < 136


def test_a_map_between_its_cells():
    found = EvidenceMap.over(np.array([[0.0, 4.0], [8.0, 12.0]])[..., None], [(0, 2), (0, 4)])
    np.testing.assert_allclose(found.resampled(0), [[0, 1, 3, 4], [8, 9, 11, 12]])
    assert len(EvidenceMap.over(np.zeros((9, 9, 1)), [(0, 9)] * 2).spots(0, 5)) == 1
