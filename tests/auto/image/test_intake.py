"""What the intake makes of arrays, and what it refuses."""

from dataclasses import replace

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


@pytest.mark.parametrize("stored", [True, False])
def test_a_band_that_is_now_empty_is_named(stored):
    intake = fit_intake(Images(RGB), np.arange(6), (16, 16), 16)
    if not stored:
        intake = replace(intake, range=replace(intake.range, least_deviations=None))
    new = RGB.copy()
    new[2:, ..., 1] = 0
    with pytest.warns(UserWarning, match="band 1 .* of Image 2 is empty") as said:
        intake(Images(list(new)))[:]
    assert len(said) == 1


def test_one_band_in_other_units_is_named():
    train = RGB * np.array([1, 1000, 1.0])
    with pytest.warns(UserWarning, match="band 2 .* of Image 0 is on another scale"):
        taken(train, (train + 30) * np.array([1, 1, 100]))


@pytest.mark.filterwarnings("error")
def test_blank_images_and_bands_that_were_empty_in_training_are_ordinary():
    red = RGB * np.array([1, 0, 0], np.uint8)
    assert np.isfinite(taken(np.concatenate([RGB, red]), red)).all()
    assert np.isfinite(taken(RGB, np.concatenate([0 * RGB, RGB | 255, RGB[..., ::-1]]))).all()


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_extreme_pixels_give_the_same_inputs(factor):
    np.testing.assert_allclose(taken(RGB * factor, RGB * factor), taken(RGB, RGB), atol=1e-4)


@pytest.mark.parametrize(
    ("train", "new"),
    [(RGB * 1e-42, RGB), (RGB * 1e-300, RGB), (RGB * 1e40, RGB), (RGB * np.array([1, 1, 1e-25]), RGB * 1.0)],
)
def test_pixels_that_float32_cannot_hold_are_refused(train, new):
    with pytest.raises(hkm.InputError, match="1e-30|1e30|billion"):
        taken(train, new)
