import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import hkm

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (12, 20, 3), np.uint8)
GREY = RGB[..., :1]
DEEP = RNG.integers(0, 2**16, (12, 20, 3), np.uint16)
BANDS = RNG.integers(0, 2**16, (16, 20, 7), np.uint16)
CUBE = RNG.normal(size=(8, 8, 30)).astype(np.float32)
PALETTE = RNG.integers(0, 256, (256, 3), np.uint8)
SOLID = np.full((12, 20, 1), 255, np.uint8)


def only(path, **options):
    X = hkm.read(path, **options).X
    assert (tuple(X.sizes[0]), X.dtypes[0]) == (X[0].shape, X[0].dtype)
    return X[0]


def pillow(pixels, mode=None, **options):
    def write(path):
        image = Image.fromarray(pixels.squeeze())
        (image.convert(mode) if mode else image).save(path, **options)

    return write


def indexed(palette):
    def write(path):
        image = Image.frombytes("P", (20, 12), GREY.tobytes())
        image.putpalette(palette.tobytes())
        image.save(path)

    return write


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def deep_png(pixels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels.squeeze())))


def page_per_band(path):
    with tifffile.TiffWriter(path) as writer:
        for band in range(BANDS.shape[2]):
            writer.write(BANDS[..., band])


def with_overview(path):
    with tifffile.TiffWriter(path) as writer:
        writer.write(RGB, metadata=None)
        writer.write(RGB[::2, ::2], subfiletype=1, metadata=None)


FORMS = {
    "rgb.png": (pillow(RGB), RGB),
    "UPPER é.PNG": (pillow(RGB), RGB),
    "really a png.jpg": (pillow(RGB, format="PNG"), RGB),
    "rgb.bmp": (pillow(RGB), RGB),
    "rgb.ppm": (pillow(RGB), RGB),
    "rgb.webp": (pillow(RGB, lossless=True), RGB),
    "grey.png": (pillow(GREY), GREY),
    "grey.bmp": (pillow(GREY), GREY),
    "bilevel.png": (pillow(GREY > 99), (GREY > 99) * np.uint8(255)),
    "bilevel.tif": (pillow(GREY > 99, compression="group4"), (GREY > 99) * np.uint8(255)),
    "palette.png": (indexed(PALETTE), PALETTE[GREY[..., 0]]),
    "palette.gif": (indexed(PALETTE), PALETTE[GREY[..., 0]]),
    "palette.tif": (indexed(PALETTE), PALETTE[GREY[..., 0]]),
    "grey palette.png": (indexed(PALETTE[:, [0, 0, 0]]), PALETTE[GREY, 0]),
    "solid alpha.png": (pillow(RGB, "RGBA"), RGB),
    "solid alpha.tif": (pillow(RGB, "RGBA"), RGB),
    "grey alpha.png": (pillow(GREY, "LA"), GREY),
    "cmyk.tif": (pillow(RGB, "CMYK"), RGB),
    "deep.png": (deep_png(DEEP), DEEP),
    "deep grey.png": (deep_png(DEEP[..., :1]), DEEP[..., :1]),
    "deep alpha.png": (deep_png(np.dstack([DEEP, SOLID * np.uint16(257)])), DEEP),
    "deep grey alpha.png": (deep_png(np.dstack([DEEP[..., :1], SOLID * np.uint16(257)])), DEEP[..., :1]),
    "lzw.tif": (tiff(DEEP, compression="lzw", predictor=True), DEEP),
    "tiled.tiff": (tiff(DEEP, compression="zstd", tile=(16, 16), bigtiff=True), DEEP),
    "big endian.tif": (tiff(DEEP, byteorder=">"), DEEP),
    "white is zero.tif": (tiff(65535 - DEEP[..., 0], photometric="miniswhite"), DEEP[..., :1]),
    "planes.tif": (tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "samples.tif": (tiff(BANDS, photometric="minisblack", planarconfig="contig"), BANDS),
    "separate.tif": (tiff(BANDS.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"), BANDS),
    "array first.tif": (tiff(BANDS.transpose(2, 0, 1)), BANDS),
    "array last.tif": (tiff(BANDS), BANDS),
    "cube first.tif": (tiff(CUBE.transpose(2, 0, 1)), CUBE),
    "cube last.tif": (tiff(CUBE), CUBE),
    "imagej.tif": (tiff(BANDS.transpose(2, 0, 1), imagej=True), BANDS),
    "page per band.tif": (page_per_band, BANDS),
    "overview.tif": (with_overview, RGB),
    "page per row.tif": (tiff(BANDS[:, :16], metadata=None), BANDS[:, :16]),
    "plain pages.tif": (tiff(CUBE[:, :7].T, metadata=None), CUBE[:, :7].swapaxes(0, 1)),
    "no no-data.tif": (tiff(RGB, extratags=[(42113, "s", 0, "None")]), RGB),
    "alpha never set.png": (pillow(np.dstack([RGB, 0 * SOLID])), RGB),
    "blank canvas.png": (pillow(np.dstack([0 * RGB, 0 * SOLID])), SOLID.repeat(3, axis=2)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_pixels_that_were_saved(tmp_path, name):
    write, expected = FORMS[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(only(tmp_path / name), expected, strict=True)


def smooth(height, width):
    rows, columns = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (255 * np.dstack([rows, columns, rows * columns])).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("cmyk.jpg", pillow(smooth(32, 48), "CMYK", quality=98)),
        ("progressive.jpeg", pillow(smooth(32, 48), progressive=True, quality=98)),
        ("jpeg.tif", tiff(smooth(32, 48), compression="jpeg")),
    ],
)
def test_lossy_forms_keep_their_colours(tmp_path, name, write):
    write(tmp_path / name)
    assert np.abs(only(tmp_path / name) - smooth(32, 48).astype(int)).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGB"), ("a.webp", "RGB"), ("a.tif", "RGB"), ("a.tif", "P")]
)
def test_exif_orientation_is_applied_as_pillow_applies_it(tmp_path, orientation, name, mode):
    exif = Image.Exif()
    exif[274] = orientation
    pillow(RGB, mode, exif=exif)(tmp_path / name)
    with Image.open(io.BytesIO((tmp_path / name).read_bytes())) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert expected.shape == ((20, 12, 3) if orientation > 4 else (12, 20, 3))
    np.testing.assert_array_equal(only(tmp_path / name), expected)


def test_a_photo_is_reduced_while_decoding_but_never_below_what_was_asked(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    pillow(smooth(400, 800), exif=exif)(tmp_path / "photo.jpg")
    X = hkm.read(tmp_path).X
    assert X.load(0, at_least=(100, 50)).shape == (100, 50, 3)
    assert X.load(0, at_least=(50, 100)).shape == (200, 100, 3)
    assert np.abs(X.load(0, at_least=(100, 50)) - X[0][4::8, 4::8].astype(int)).mean() < 3


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_a_drawing_on_a_clear_ground_stays_visible(tmp_path, ink, paper):
    stroke = GREY > 128
    pillow(np.dstack([np.where(stroke, ink, RGB), stroke * 255]).astype(np.uint8))(tmp_path / "a.png")
    np.testing.assert_array_equal(only(tmp_path / "a.png"), np.where(stroke, ink, paper).repeat(3, axis=2))


def test_infrared_that_a_tiff_calls_alpha_is_a_band_in_later_files_too(tmp_path):
    tifffile.imwrite(tmp_path / "train.tif", BANDS[..., :4], photometric="rgb")
    train = hkm.read(tmp_path / "train.tif")
    np.testing.assert_array_equal(train.X[0], BANDS[..., :4])
    water = BANDS[..., :4] * np.array([1, 1, 1, 0], np.uint16)
    tifffile.imwrite(tmp_path / "new.tif", water, photometric="rgb")
    np.testing.assert_array_equal(only(tmp_path / "new.tif", like=train), water)


@pytest.mark.parametrize(
    ("dtype", "hole", "tag", "given"),
    [
        ("float32", -9999, "-9999", None),
        ("float32", np.nan, "nan", None),
        ("float32", np.finfo("float32").min, "-3.40282e+38", None),
        ("float32", np.nan, None, np.nan),
        ("int16", -32768, "-32768", None),
        ("uint16", 0, None, 0),
    ],
)
def test_no_data_takes_the_mean_of_its_band(tmp_path, dtype, hole, tag, given):
    pixels = np.array([[[10, 1], [20, 2]], [[30, 3], [hole, hole]]], dtype)
    tags = [(42113, "s", 0, tag)] if tag else []
    tifffile.imwrite(tmp_path / "a.tif", pixels, planarconfig="contig", extrasamples=[0], extratags=tags)
    assert only(tmp_path / "a.tif", nodata=given).reshape(-1, 2).tolist() == [[10, 1], [20, 2], [30, 3], [20, 2]]


@pytest.mark.parametrize(
    ("hole", "message"), [(np.nan, "NaN pixels.*--nodata nan"), (np.inf, "infinite"), (-9999, "--nodata=-9999")]
)
def test_undeclared_holes_are_named(tmp_path, hole, message):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[1, 2], [3, hole]], np.float32))
    with pytest.raises(hkm.InputError, match=f"a.tif.*{message}"):
        only(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "name", ["rgb.png", "rgb.bmp", "rgb.webp", "really a png.jpg", "deep.png", "lzw.tif", "samples.tif", "palette.tif"]
)
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_file_cut_short_is_named(tmp_path, name, share):
    FORMS[name][0](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(hkm.InputError, match=f"{name} is (damaged|empty)"):
        only(tmp_path / name)


def png_of_size(path, width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"x"))


def test_limits_are_held_from_the_header_and_lie_above_phone_photos(tmp_path):
    png_of_size(tmp_path / "phone.png", 16320, 12240)
    assert hkm.read(tmp_path / "phone.png").X.shape == (1, 12240, 16320, 3)
    png_of_size(tmp_path / "huge.png", 50_000, 50_000)
    with pytest.raises(hkm.InputError, match="huge.png has 50,000 x 50,000 pixels.*limit"):
        hkm.read(tmp_path / "huge.png")
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 2, 3000), np.uint8), planarconfig="contig")
    with pytest.raises(hkm.InputError, match="3,000 bands.*limit"):
        hkm.read(tmp_path / "a.tif")


def test_a_stack_of_colour_images_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.stack([RGB] * 5))
    with pytest.raises(hkm.InputError, match="film.tif is a stack"):
        hkm.read(tmp_path)


@pytest.mark.parametrize(("odd", "message"), [("deep.png", "16-bit"), ("samples.tif", "7 bands")])
def test_a_file_with_no_scale_in_common_with_the_rest_is_named(tmp_path, odd, message):
    for name in ("rgb.png", "grey.png", odd):
        FORMS[name][0](tmp_path / name)
    with pytest.raises(hkm.InputError, match=f"{odd} has {message}"):
        hkm.read(tmp_path)


def test_the_collection_slices_stacks_and_serves_threads(tmp_path):
    images = RNG.integers(0, 256, (9, 6, 5, 3), np.uint8)
    for number, image in enumerate(images):
        pillow(image)(tmp_path / f"{number}.png")
    X = hkm.read(tmp_path).X
    for rows in (slice(None), slice(7, 1, -2), np.array([4, 4, 0]), np.arange(9) % 2 == 0):
        np.testing.assert_array_equal(np.asarray(X[rows]), images[rows], strict=True)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(X.load, [*range(9)] * 5)), np.tile(images, (5, 1, 1, 1)))
    pillow(RGB)(tmp_path / "larger.png")
    with pytest.raises(hkm.InputError, match=r"larger.png has \(12, 20, 3\)"):
        np.asarray(hkm.read(tmp_path).X)


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_sparse_stain_that_a_tiff_calls_alpha_is_a_band(tmp_path, share):
    cells = np.dstack([RGB, np.where(255 * share > GREY, RGB[..., 1:2], 0)])
    tifffile.imwrite(tmp_path / "a.tif", cells)
    np.testing.assert_array_equal(only(tmp_path / "a.tif"), cells)


def test_a_small_cut_out_in_a_tiff_is_laid_on_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RGB, (GREY < 25) * np.uint8(255)]))
    np.testing.assert_array_equal(only(tmp_path / "a.tif"), np.where(GREY < 25, RGB, 255))


def test_channels_last_overrules_pages(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, metadata=None)
    np.testing.assert_array_equal(only(tmp_path / "a.tif", channels_first=False), BANDS)


def test_a_heic_photo_named_jpg_is_called_what_it_is(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(hkm.InputError, match="a.jpg is a HEIC photo"):
        hkm.read(tmp_path)
