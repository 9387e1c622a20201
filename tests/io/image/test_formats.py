"""Files that point at other files, end early or have damaged metadata."""

import json
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

import hkm

PLANES = np.random.default_rng(0).integers(2**16, size=(3, 2, 12, 20), dtype=np.uint16)


def ome_xml(own, *, files, along):
    """An acquisition with two planes in each file."""
    places = "".join(
        f'<TiffData First{along}="{k}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(files)
    )
    sizes = " ".join(f'Size{axis}="{size}"' for axis, size in {"Z": 2, "C": 1, "T": 1, along: files}.items())
    return (
        f'<?xml version="1.0"?><OME UUID="urn:uuid:{own}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
        f'Type="uint16" SizeX="20" SizeY="12" {sizes}>{places}</Pixels></Image></OME>'
    )


def write_pages(path, planes, **options):
    tifffile.imwrite(path, planes, photometric="minisblack", metadata=None, **options)


@pytest.mark.parametrize("along", ["T", "C"])
@pytest.mark.parametrize("present", [1, 3])
def test_each_file_of_an_acquisition_gives_its_own_planes(tmp_path, along, present):
    for k in range(present):
        write_pages(tmp_path / f"{k}.ome.tif", PLANES[k], description=ome_xml(k, files=3, along=along))
    np.testing.assert_array_equal(np.asarray(hkm.read(tmp_path).X), np.moveaxis(PLANES[:present], 1, -1))


def test_an_ndtiff_index_does_not_join_files(tmp_path):
    index, summary, start = b"", b'{"a": 1}', 32
    for k, plane in enumerate(PLANES[:, 0]):
        name = f"{k}_NDTiffStack.tif"
        head = b"II*\0" + struct.pack("<5I", start + plane.nbytes, 483729, 2, 2355492, len(summary)) + summary
        tags = {256: 20, 257: 12, 258: 16, 262: 1, 273: start, 278: 12, 279: plane.nbytes}
        entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items()]
        entries.append(struct.pack("<HHII", 51123, 2, len(summary), start - len(summary)))  # Micro-Manager's own
        directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
        (tmp_path / name).write_bytes(head + plane.astype("<u2").tobytes() + directory)
        for text in (json.dumps({"time": k}), name):
            index += struct.pack("<I", len(text)) + text.encode()
        index += struct.pack("<8I", start, 20, 12, 1, 0, 0, 0, 0)
    (tmp_path / "NDTiff.index").write_bytes(index)
    np.testing.assert_array_equal(np.asarray(hkm.read(tmp_path).X), PLANES[:, 0, ..., None])


def test_planes_that_the_metadata_promises_are_not_made_up(tmp_path):
    write_pages(tmp_path / "0.ome.tif", PLANES[0, 0], description=ome_xml(0, files=1, along="T"))
    with pytest.raises(hkm.InputError, match="0.ome.tif is damaged or cut short"):
        hkm.read(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"metadata": None}, {"compression": "zlib", "metadata": None}]
)
def test_a_tiff_never_loses_bands_silently(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "cut.tif", PLANES[:, 0], photometric="minisblack", **options)
    content = path.read_bytes()
    for length in range(len(content), 0, -97):
        path.write_bytes(content[:length])
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                image = hkm.read(path).X[0]
            except hkm.InputError as error:
                assert "cut.tif" in str(error) and length < len(content)
                continue
        assert np.array_equal(image, np.moveaxis(PLANES[:, 0], 0, -1)) or "cut.tif" in str(said[0].message)
        assert not said or length < len(content)


def write_with_corrupt_exif(path):
    """Its one tag's value lies beyond the end of the EXIF data."""
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 271, 2, 40, 5000, 0)
    Image.new("RGB", (8, 8), "white").save(path, exif=exif)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_corrupt_exif_gives_one_warning_that_names_the_file(tmp_path, suffix):
    Image.new("RGB", (8, 8)).save(tmp_path / f"fine.{suffix}")
    write_with_corrupt_exif(tmp_path / f"flawed.{suffix}")
    with pytest.warns(UserWarning, match=f"flawed.{suffix}") as said:
        assert np.asarray(hkm.read(tmp_path).X)[1].min() == 255
    assert len(said) == 1 and "fine" not in str(said[0].message)


def test_threads_each_name_their_own_file(tmp_path):
    paths = [tmp_path / f"photo{k}.jpg" for k in range(8)]
    for path in paths:
        write_with_corrupt_exif(path)
    with pytest.warns(UserWarning) as said, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: hkm.read(path).X[0], paths))
    assert len(said) == 8 and all(sum(path.name in str(each.message) for each in said) == 1 for path in paths)


def test_pillow_still_warns_outside_hkm(tmp_path):
    write_with_corrupt_exif(tmp_path / "a.jpg")
    with pytest.warns(UserWarning, match="damaged metadata"):
        hkm.read(tmp_path)
    with pytest.warns(UserWarning) as said, Image.open(tmp_path / "a.jpg") as image:
        image.getexif()
    assert said[0].filename.endswith("TiffImagePlugin.py")
