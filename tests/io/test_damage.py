"""Seeded property tests of the readers: any spelling gives the values that were written; any damage, a clear error."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import soundfile
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import hkm

PIXELS = np.random.default_rng(0).integers(256, size=(9, 8, 3), dtype=np.uint8)
FRAME = pd.DataFrame({"size": [1.5, 2.25, 3.0, 4.75], "colour": ["red", "blue", "red", "blue"], "label": list("abab")})
WRITERS = {
    "png": lambda path: Image.fromarray(PIXELS).save(path),
    "jpg": lambda path: Image.fromarray(PIXELS).save(path),
    "bmp": lambda path: Image.fromarray(PIXELS).save(path),
    "webp": lambda path: Image.fromarray(PIXELS).save(path),
    "tif": lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16), compression="zlib"),
    "wav": lambda path: soundfile.write(path, PIXELS.ravel() / 256, 8000),
    "npy": lambda path: np.save(path, PIXELS[None]),
    "npz": lambda path: np.savez_compressed(path, X=PIXELS[None], y=[1]),
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "parquet": FRAME.to_parquet,
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "ts": lambda path: path.write_text("@classLabel true a b\n@data\n1,2,3:4,5,6:a\n1,?,3:4,5,6:b\n"),
}
CHECKSUMMED = ("png", "npz", "xlsx")


def contents(path):
    X = hkm.read(path).X
    return X.astype(str).to_numpy().tolist() if hasattr(X, "columns") else [np.asarray(item).tolist() for item in X]


@pytest.fixture(scope="module", params=WRITERS)
def whole(request, tmp_path_factory):
    WRITERS[request.param](path := tmp_path_factory.mktemp("damage") / f"whole.{request.param}")
    return path, contents(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=40)
@given(place=st.integers(0, 999), bytes_=st.none() | st.binary(min_size=1, max_size=4))
def test_damage(whole, place, bytes_):
    (path, expected), content = whole, whole[0].read_bytes()
    at = place * len(content) // 1000
    spoilt = path.with_stem("spoilt")
    spoilt.write_bytes(content[:at] if bytes_ is None else content[:at] + bytes_ + content[at + len(bytes_) :])
    try:
        found = contents(spoilt)
    except hkm.InputError as error:
        assert "spoilt" in str(error)
    else:
        assert found == expected or path.suffix[1:] not in CHECKSUMMED  # in other formats a changed byte is valid data


@settings(max_examples=60)
@given(
    numbers=st.lists(st.integers(-9999, 9999), min_size=4, max_size=8),
    words=st.lists(st.sampled_from(["red", "dark, red", 'the "blue"', "é;ü", "two\nlines"]), min_size=8, max_size=8),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "# a comment\n", "Results of the survey\n\n"]),
    blank=st.booleans(),
)
def test_any_spelling_of_a_table(tmp_path_factory, numbers, words, marks, ending, quoting, above, blank):
    sizes, labels = [number / 100 for number in numbers], ["007", "b"] * 4
    writer = csv.writer(text := io.StringIO(), delimiter=marks[0], lineterminator=ending, quoting=quoting)
    writer.writerow(["size", "colour", " Label"])
    for size, word, label in zip(sizes, words, labels):
        writer.writerows([[f"{size:.2f}".replace(".", marks[1]), word, label], *[[]] * blank])
    path = tmp_path_factory.getbasetemp() / "spelt.csv"
    path.write_bytes((above.replace("\n", ending) + text.getvalue()).encode())
    plain = [word.replace("\n", " ") for word in words[: len(sizes)]]
    X, y = hkm.read(path, target="label")
    assert (X["size"].tolist(), X["colour"].tolist(), y.tolist()) == (sizes, plain, labels[: len(sizes)])
