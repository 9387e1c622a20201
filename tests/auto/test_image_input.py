"""What the intake makes of arrays and of Pillow's images, and what it refuses."""

import numpy as np
import pytest
from PIL import Image

import hkm
from hkm.auto.image.intake import fit_intake
from hkm.data.images import Images

RGB = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
GREY = RGB[..., 0]


def taken(train, new):
    intake = fit_intake(Images(train), np.arange(len(train)), (16, 16), 16)
    return intake(Images(new))[:]


@pytest.mark.parametrize(
    ("train", "new"),
    [
        (RGB, RGB * np.uint16(4)),
        (RGB * np.uint16(3), RGB),
        (RGB, RGB * 4.0),
        (RGB // 16, RGB // 16 / 15),
        (RGB // 16 * 1.0, RGB // 16 / 15),
        (RGB * 1.0, RGB / 255),
        (RGB / 255, RGB * 1.0),
        (RGB / 255, RGB),
        (RGB * 257.0, RGB * 1.0),
    ],
)
def test_another_scale_is_refused(train, new):
    with pytest.raises(hkm.InputError, match="Image 0 .*same range"):
        taken(train, new)


@pytest.mark.parametrize(("train", "new"), [(RGB, RGB // 200), (RGB // 200, RGB), (RGB / 255, RGB // 80 / 255)])
def test_what_may_be_only_dark_or_bright_is_taken_with_a_warning(train, new):
    with pytest.warns(UserWarning, match="far outside the training range"):
        inputs = taken(train, new)
    np.testing.assert_allclose(inputs, (new - train.mean((0, 1, 2))) / train.std((0, 1, 2)), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32"])
def test_the_same_numbers_in_another_type_are_the_same_input(dtype):
    np.testing.assert_allclose(taken(RGB, RGB.astype(dtype)), taken(RGB.astype(dtype), RGB), atol=1e-5)


def test_training_floats_on_two_scales_are_pointed_out():
    with pytest.warns(UserWarning, match="different ranges: Image [3-5] is float64 up to 1, and Image 0"):
        taken(np.concatenate([RGB[:3], RGB[3:] / 255]), RGB)


@pytest.mark.parametrize("train", [RGB, GREY])
@pytest.mark.parametrize("new", [RGB[0], RGB[0, ..., :1], Image.fromarray(RGB[0]), Image.fromarray(GREY[0])])
def test_a_single_image_is_not_a_batch_of_its_rows(train, new):
    with pytest.raises(hkm.InputError, match="single image"):
        taken(train, new)


def test_three_planes_are_one_colour_image_unless_listed():
    with pytest.raises(hkm.InputError, match="single image"):
        taken(RGB, GREY[:3])
    np.testing.assert_array_equal(taken(RGB, list(GREY[:3])), taken(RGB, GREY[:3, ..., None].repeat(3, axis=3)))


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
        np.testing.assert_allclose(taken(RGB, [image]), taken(RGB, hkm.read(tmp_path).X), atol=0.02)
