"""How images drift: the lamp, the lens, the file and the camera's place."""

import io
from collections.abc import Iterator
from math import ceil, cos, radians, sin, sqrt
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from hkm.auto.drifts import Drift, Drifts, noisy, scaled
from hkm.data.images import Images

_SIDE = 1024  # a file may be decoded at a reduced size of no less than twice this
_MARGIN = 0.15  # of the longer side: mirrored pixels around an image, which the largest turn does not pass


def _items(X: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    return (image for block in Images(X).blocks(rows, (_SIDE, _SIDE)) for image in block.pixels)


def _side(image: np.ndarray) -> float:
    return sqrt(image.shape[0] * image.shape[1])


def _tinted(image: np.ndarray, loss: float, rng: np.random.Generator) -> np.ndarray:
    """Warmer: the first band stays, and the last loses most."""
    return image * np.linspace(1, 1 - loss, image.shape[2], dtype=image.dtype)


def _blurred(image: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return ndimage.gaussian_filter(image, share * _side(image), axes=(0, 1))


def _compressed(image: np.ndarray, quality: float, rng: np.random.Generator) -> np.ndarray:
    """Colour goes through JPEG together, and other bands one by one. What is not bytes is stretched to them."""

    def through_jpeg(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(quality))
        return np.asarray(Image.open(file), image.dtype)

    low, step = image.min(), np.ptp(image) / 255 or 1
    if low >= 0 and 1 < image.max() <= 255 and np.array_equal(image, np.rint(image)):
        low, step = 0, 1
    pixels = np.rint((image - low) / step).astype(np.uint8)
    parts = [pixels] if image.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    return low + step * np.dstack([through_jpeg(part) for part in parts])


def _shifted(image: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Along a diagonal, by whole pixels and at least one."""
    step = max(1, round(share * _side(image)))
    padded, (top, left) = np.pad(image, ((step, step), (step, step), (0, 0)), "symmetric"), rng.choice([0, 2 * step], 2)
    return padded[top : top + image.shape[0], left : left + image.shape[1]]


def _turned(image: np.ndarray, degrees: float, rng: np.random.Generator) -> np.ndarray:
    angle = radians(degrees) * rng.choice([-1, 1])
    return _warped(image, np.array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]]))


def _zoomed(image: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return _warped(image, np.eye(2) / (1 + share))


def _warped(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Each pixel (x, y) about the centre takes the value at `matrix @ (x, y)`. Bicubic, so as to add little blur."""
    size, margin = image.shape[1::-1], ceil(_MARGIN * max(image.shape[:2])) + 2
    centre = np.array(size) / 2
    affine = np.column_stack([matrix, centre + margin - matrix @ centre]).ravel().tolist()
    bands = (np.pad(band, margin, "symmetric").astype(np.float32) for band in np.moveaxis(image, 2, 0))
    warped = [
        np.asarray(Image.fromarray(band).transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC))
        for band in bands
    ]
    return np.clip(np.dstack(warped), image.min(), image.max())


DRIFTS = Drifts(
    _items,
    (
        Drift("exposure", scaled, (0.85, 0.6), "times {:g}"),
        Drift("tint", _tinted, (0.08, 0.2), "{:.0%} warmer", least_channels=2),
        Drift("blur", _blurred, (0.01, 0.02), "{:.0%} of the side"),
        Drift("noise", noisy, (0.05, 0.15), "{:.0%} of the contrast"),
        Drift("JPEG", _compressed, (70, 30), "quality {:g}"),
        Drift("shift", _shifted, (0.03, 0.08), "{:.0%} of the side"),
        Drift("turn", _turned, (3, 10), "{:g} degrees"),
        Drift("zoom", _zoomed, (0.05, 0.15), "{:.0%} closer"),
    ),
)
