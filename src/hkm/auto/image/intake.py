"""Images as users give them, to one size and one scale."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from hkm.auto.image.ranges import Range, empty_band, fit_range, probes
from hkm.data.bands import GREY_OR_COLOUR
from hkm.data.images import Images
from hkm.features.steps import pool_linearly
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, spans

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # ITU-R BT.601, as Pillow makes grey
_IMAGES_PER_TILE = 8  # few, since each has a matrix of bands by bands
_ROUNDING = 1e-12  # of a band's mean: a deviation below it is only rounding
_SMALLEST = 1e-30  # deviation whose inverse float32 holds with room to spare
_MOST_DEVIATIONS = 1e9  # from the training mean; the network's sums of squares must fit float32
_FAR_DEVIATIONS = 30  # from the training mean, all over a band, show another scale
_FAR_LARGER = 16  # times the pixels of any training image; another camera's pictures seldom have as many
_SELDOM_ZERO = 1.5  # deviations: a band with a mean above it was 0 in under a third of its pixels (Cantelli's bound)
_TOO_FAINT = "The images have a band that varies by less than 1e-30. Multiply it up to a usual range."
_ASSUMED_SPREAD = 10  # times below a band's overall deviation, where that within an image was not stored


@stored
@dataclass(frozen=True)
class ImageIntake:
    """Resize to `size`, then map each pixel's bands to (bands - offset) @ mixing.

    With a `brightness`, each band of each image is first scaled to have that mean magnitude, which removes its gain.
    `largest` is the size of the largest training image.
    """

    size: tuple[int, int]
    offset: np.ndarray
    mixing: np.ndarray
    range: Range
    brightness: np.ndarray | None = None
    largest: tuple[int, int] | None = None

    @property
    def gain(self) -> str:
        return "keep" if self.brightness is None else "ignore"

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.mixing.shape[1])

    def __call__(self, images: Images, *, training: bool = False) -> Source:
        """The network's inputs, each made when it is asked for."""
        bands, counts = len(self.offset), images.sizes[:, 2]
        wrong = (counts != bands) & ~(np.isin(counts, GREY_OR_COLOUR) & (bands in GREY_OR_COLOUR))
        if wrong.any():
            row = int(wrong.argmax())
            hint = "" if images.files else " A batch is (n, height, width, bands); wrap a single image in a list."
            raise InputError(f"{images.name(row)} has {counts[row]} bands, but the model takes {bands}.{hint}")
        if not training and images.stacked and images.X.ndim == 3:
            count, height, width = images.X.shape
            rows_of_pixels = width <= 4 and height / width > 2 * self.size[0] / self.size[1]
            if rows_of_pixels or count == bands == 3:
                raise InputError(
                    f"X has shape {images.X.shape}, which looks like a single image. Wrap it in a list; "
                    "if these are grey images, pass list(X)."
                )
        if not training and (message := self._oversized(images)):
            warnings.warn(message, stacklevel=2)
        return Mapped(partial(self._prepare, images, training, _Warner()), np.arange(len(images)), self.shape)

    def _oversized(self, images: Images) -> str | None:
        """A warning about an input that may be a whole scene, where the training images were tiles."""
        row = _largest_row(images)
        height, width = images.sizes[row, :2]
        if self.largest is None or height * width <= _FAR_LARGER * self.largest[0] * self.largest[1]:
            return None
        return (
            f"{images.name(row)} has {width:,} x {height:,} pixels, far larger than the training images, of at most "
            f"{self.largest[1]:,} x {self.largest[0]:,}. It is shrunk and gets one prediction. If it is a scene, cut "
            f"it into tiles with --window {min(self.largest)}, or window= in hkm.read."
        )

    def _prepare(self, images: Images, training: bool, warner: "_Warner", rows: np.ndarray) -> np.ndarray:
        batch, done = np.empty((len(rows), *self.shape), np.float32), 0
        for block in images.blocks(rows, self.size):
            if not training or block.pixels.dtype.name not in self.range.dtypes:
                for row, image, low, high in zip(*block):
                    warner.warn(self.range.check(images.name(row), image, low, high))
            pixels, gains = self.levelled(_with_bands(block.pixels, len(self.offset)))
            sized, place = _sized(pixels, self.size, self.offset), batch[done : done + len(block.rows)]
            with np.errstate(over="ignore", invalid="ignore"):
                np.matmul(sized.reshape(-1, len(self.offset)), self.mixing, out=place.reshape(-1, self.shape[2]))
            if not training:
                warner.warn(self._odd_band(images, block.rows, sized, place, gains))
            done += len(block.rows)
        return batch

    def levelled(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Images (n, height, width, bands) without their gains, and those (n, bands), if gain is ignored."""
        if self.brightness is None:
            return pixels, None
        gains = band_magnitudes(pixels) / self.brightness
        return over_bands(pixels, gains), gains

    def _odd_band(
        self, images: Images, rows: np.ndarray, sized: np.ndarray, standard: np.ndarray, gains: np.ndarray | None
    ) -> str | None:
        """A warning about one band, which the range of a whole image does not show."""
        if not max(-standard.min(), standard.max()) < _MOST_DEVIATIONS:
            name = images.name(rows[np.argmin((np.abs(standard) < _MOST_DEVIATIONS).all(axis=(1, 2, 3)))])
            raise InputError(
                f"{name} has pixels that are a billion deviations from the training images'. Check its scale."
            )
        if len(self.offset) == 1:
            return None
        if found := empty_band(sized, self._least_deviations(), gains):
            return (
                f"Predictions may be wrong: band {found[1]} (counting from 0) of {images.name(rows[found[0]])} is "
                "empty, or on a far smaller scale than in training."
            )
        far = (np.abs(probes(standard)) > _FAR_DEVIATIONS).all(axis=1)
        if gains is not None:  # one for each band, of which there may be more than principal components
            far |= (gains if gains.shape == far.shape else gains.max(axis=1, keepdims=True)) > _FAR_DEVIATIONS
        if far.any():
            row, band = np.argwhere(far)[0]
            which = f"band {band} (counting from 0)" if self.shape[2] == len(self.offset) else "a band"
            return (
                f"Predictions may be wrong: {which} of {images.name(rows[row])} is on another scale than in training."
            )
        return None

    def _least_deviations(self) -> np.ndarray:
        """Each band's, within a training image; 0 where a band may have been empty."""
        if self.range.least_deviations is not None:
            return self.range.least_deviations
        if self.shape[2] != len(self.offset):
            return np.zeros(len(self.offset))
        deviations = 1 / self.mixing.diagonal()
        return np.where(self.offset > _SELDOM_ZERO * deviations, deviations / _ASSUMED_SPREAD, 0)


def _largest_row(images: Images) -> int:
    return int(np.argmax(images.sizes[:, 0] * images.sizes[:, 1]))


class _Warner:
    """Gives one warning for a batch, about the first odd image, from whichever thread finds it."""

    def __init__(self) -> None:
        self.said: dict[str, str] = {}

    def warn(self, message: str | None) -> None:
        if message is not None and self.said.setdefault("first", message) is message:
            warnings.warn(message, stacklevel=2)


class _Measures(NamedTuple):
    """Of one image, at the network's size."""

    dtype: str
    low: float
    peak: float
    magnitude: np.ndarray  # (bands,), the mean of the absolute values
    mean: np.ndarray  # (bands,)
    scatter: np.ndarray  # (bands, bands), about that mean


def _measures(images: Images, rows: np.ndarray, size: tuple[int, int], bands: int) -> Iterator[_Measures]:
    for block in images.blocks(rows, size):
        for image, low, high in zip(_with_bands(block.pixels, bands), block.lows, block.highs):
            origin = np.broadcast_to(image[0, 0], bands).astype(np.float64)
            pixels = _sized(image[None], size, origin).reshape(-1, bands).T.astype(np.float64, "C")
            mean = pixels.mean(axis=1)
            pixels -= mean[:, None]
            magnitude = np.broadcast_to(band_magnitudes(image[None])[0], bands)
            yield _Measures(block.pixels.dtype.name, low, max(-low, high), magnitude, origin + mean, pixels @ pixels.T)


def fit_intake(
    images: Images, rows: np.ndarray, size: tuple[int, int], most_bands: int, gain: str = "keep"
) -> ImageIntake:
    """Standardise each band as the images at `rows` have it. More than `most_bands` become principal components."""
    return fit_intakes(images, rows, size, most_bands)[gain]


def fit_intakes(images: Images, rows: np.ndarray, size: tuple[int, int], most_bands: int) -> dict[str, ImageIntake]:
    """The `fit_intake` that would "keep" gain and the one that would "ignore" it, from one reading of the images."""
    bands, pixels = images.common_bands(), size[0] * size[1]

    def measure(span: slice) -> list[_Measures]:
        return list(_measures(images, rows[span], size, bands))

    scatter, unit_scatter, summaries = np.zeros((bands, bands)), np.zeros((bands, bands)), []
    for tile in map_tiles(measure, spans(len(rows), _IMAGES_PER_TILE), label="Reading images"):
        for each in tile:
            scatter += each.scatter
            unit_scatter += each.scatter / _or_one(each.magnitude) / _or_one(each.magnitude)[:, None]
            summaries.append((*each[:-1], np.sqrt(each.scatter.diagonal() / pixels)))
    dtypes, lows, peaks, magnitudes, means, within = map(np.array, zip(*summaries))
    if 0 < peaks.max() < _SMALLEST:
        raise InputError(_TOO_FAINT)
    kept = _standardising(means, scatter / (len(rows) * pixels), most_bands)
    seen = fit_range(lambda at: images.name(rows[at]), dtypes, float(lows.min()), peaks)
    shown = within[within.any(axis=1)]
    seen = replace(seen, least_deviations=shown.min(axis=0) if len(shown) else np.zeros(bands))

    brightness = magnitudes.mean(axis=0)
    brightness = np.where(brightness > 0, brightness, brightness.max() or 1.0)
    covariance = unit_scatter * np.outer(brightness, brightness) / (len(rows) * pixels)
    ignored = _standardising(means / _or_one(magnitudes) * brightness, covariance, most_bands)
    height, width, _ = images.sizes[_largest_row(images)].tolist()
    return {
        "keep": ImageIntake(size, *kept, seen, None, (height, width)),
        "ignore": ImageIntake(size, *ignored, seen, brightness, (height, width)),
    }


def _standardising(means: np.ndarray, within: np.ndarray, most_bands: int) -> tuple[np.ndarray, np.ndarray]:
    """The offset and the mixing for images with these means, and this covariance of bands `within` an image."""
    offset = means.mean(axis=0)
    covariance = within + (means - offset).T @ (means - offset) / len(means)
    deviation = np.sqrt(covariance.diagonal())
    deviation = np.where(deviation > _ROUNDING * np.abs(offset), deviation, deviation.max() or 1.0)
    if deviation.min() < _SMALLEST:
        raise InputError(_TOO_FAINT)
    mixing = np.diag(1 / deviation)
    if len(offset) > most_bands:
        mixing = mixing @ np.linalg.eigh(mixing @ covariance @ mixing)[1][:, -most_bands:]
    return offset, mixing.astype(np.float32)


def band_magnitudes(pixels: np.ndarray) -> np.ndarray:
    """The mean absolute value (n, bands) in each band of images (n, height, width, bands)."""
    sizes = pixels if pixels.dtype.kind in "bu" else np.abs(pixels, dtype=np.result_type(pixels, np.float32))
    # Whole rows are added first, which NumPy does far faster than a few bands at a time.
    return sizes.sum(axis=1, dtype=np.float64).mean(axis=1) / pixels.shape[1]


def over_bands(pixels: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Each band of each image over its entry in `divisors` (n, bands). A black band stays black."""
    count, height, width, _ = pixels.shape
    pixels = np.broadcast_to(pixels, (count, height, width, divisors.shape[1]))
    dtype = np.result_type(pixels, np.float32)
    rows = np.tile(_or_one(divisors.astype(dtype)), width)[:, None]
    return (pixels.reshape(count, height, -1) / rows).reshape(pixels.shape)


def _or_one(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, 1)


def _with_bands(pixels: np.ndarray, bands: int) -> np.ndarray:
    """Colour images as grey ones, if there is to be one band."""
    return pixels @ _LUMA if pixels.shape[3] == 3 and bands == 1 else pixels


def resize(batch: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample float32 images (n, height, width, bands). It commutes with flips and quarter turns."""
    if batch.shape[1:3] == size:
        return batch
    return pool_linearly([_resampling(*pair) for pair in zip(batch.shape[1:3], size)], batch)


@lru_cache(64)
def _resampling(length: int, out: int) -> np.ndarray:
    return resampling_weights(np.arange(length), length, np.arange(out), out)


def resampling_weights(old: np.ndarray, length: int, new: np.ndarray, out: int) -> np.ndarray:
    """Catmull-Rom weights from the `old` cells of `length` to the `new` ones of `out`; wider when shrinking."""
    apart = np.abs((2 * old + 1) * out - (2 * new[:, None] + 1) * length)
    x = (apart / (2 * np.maximum(length, out))).astype(np.float32)
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    return weights / weights.sum(axis=1, keepdims=True)


def _sized(pixels: np.ndarray, size: tuple[int, int], offset: np.ndarray) -> np.ndarray:
    """Float32 pixels less `offset`, which goes first so that a large one costs no digits."""
    centred = np.empty((*pixels.shape[:3], len(offset)), np.float32)
    row = np.tile(offset.astype(np.result_type(pixels, np.float32)), (pixels.shape[2], 1))  # quicker than a pixel
    np.subtract(pixels, row, out=centred, casting="unsafe")
    return resize(centred, size)
