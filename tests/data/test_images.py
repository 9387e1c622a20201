"""One view of images, however they are given."""

import numpy as np
import pytest
from PIL import Image

import hkm
from hkm.data.images import Images

RGB = np.random.default_rng(0).integers(0, 256, (6, 16, 20, 3), np.uint8)
GREY = RGB[..., 0]


def pixels(X):
    return next(Images(X).blocks(np.array([0]), (16, 16))).pixels[0]


@pytest.mark.parametrize(("shape", "flag"), [((13, 32, 32), True), ((100, 9, 9), True), ((16, 3, 16), False)])
def test_channels_on_another_axis_are_named(shape, flag):
    with pytest.raises(hkm.InputError, match=f"channels_first={flag}"):
        Images(np.zeros((2, *shape)))


@pytest.mark.parametrize("form", [np.ma.array, list])
def test_masked_pixels_are_refused(form):
    with pytest.raises(hkm.InputError, match="masked pixels"):
        Images(form(np.ma.masked_greater(RGB, 200)))


@pytest.mark.parametrize(
    ("mode", "colours", "alpha"),
    [
        *((mode, RGB[0], GREY[1]) for mode in ("RGBA", "LA", "P", "1")),
        ("RGBA", RGB[0] | 255, GREY[1]),
        ("RGBA", RGB[0], 0 * GREY[1]),
        ("RGBA", 0 * RGB[0], 0 * GREY[1]),
    ],
)
def test_pillows_images_are_taken_as_their_files_are(tmp_path, mode, colours, alpha):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.dstack([colours, alpha])).convert(mode).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(pixels([image]), pixels(hkm.read(tmp_path).X))


def test_a_palette_of_greys_is_one_band():
    np.testing.assert_array_equal(pixels([Image.fromarray(GREY[0]).convert("P")]), GREY[0, ..., None])


@pytest.mark.parametrize(("shape", "message"), [((2, 0, 5), "is empty"), ((2, 9, 9, 1025), "1,025 bands")])
def test_arrays_have_the_limits_of_files(shape, message):
    with pytest.raises(hkm.InputError, match=f"Image 0 .*{message}"):
        Images(np.zeros(shape, np.uint8))
