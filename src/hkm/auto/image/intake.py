"""Images as users give them, to one size and one scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hkm.auto.image.ranges import Range, fit_range
from hkm.features.steps import pool_linearly
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

MAX_BANDS = 1024
MAX_PIXELS = 250_000_000

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Block(NamedTuple):
    """Images (n, height, width, bands) in their own type, and the least and the greatest value of each."""

    rows: np.ndarray
    pixels: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


class Images:
    """One view of an array, a list of arrays, or the files that `hkm.read` found."""

    def __init__(self, X: Any) -> None:
        self.files = hasattr(X, "load") and hasattr(X, "names")
        if not self.files and not isinstance(X, list | tuple):
            X = X if hasattr(X, "ndim") and hasattr(X, "dtype") and isinstance(X.dtype, np.dtype) else np.asarray(X)
            if X.ndim not in (3, 4) and not (X.ndim == 1 and X.dtype == object):
                raise InputError(
                    f"Images come as (n, height, width), (n, height, width, bands) or a list; got shape {X.shape}. "
                    "Reshape flat rows, and wrap a single image in a list."
                )
        self.X = X
        if not len(X):
            raise InputError("X holds no images.")
        if self.files:
            self.sizes = np.asarray(X.sizes)
        elif getattr(X, "ndim", 1) > 1:
            _refuse_masked(X, "X")
            self._array(0)
            self.sizes = np.broadcast_to((*X.shape[1:], 1)[:3], (len(X), 3))
        else:
            self.sizes = np.array([(*self._array(row).shape, 1)[:3] for row in range(len(X))])
        self._check_sizes()

    def __len__(self) -> int:
        return len(self.sizes)

    def name(self, row: int) -> str:
        return str(self.X.names[row]) if self.files else f"Image {row}"

    def blocks(self, rows: np.ndarray, size: tuple[int, int]) -> Iterator["Block"]:
        """The images at `rows`, a few of one shape at a time. A file may be reduced to no less than twice `size`,
        which leaves the last and finest step to our own filter, as for any other format."""
        stacked = not self.files and getattr(self.X, "ndim", 1) > 1
        for span in spans(len(rows), rows_per_tile(4 * self.sizes[0].prod(), ideal_bytes=1e6) if stacked else 1):
            row = int(rows[span.start])
            if stacked:
                pixels = np.asarray(self.X[rows[span]])
            else:
                pixels = (self.X.load(row, (2 * size[0], 2 * size[1])) if self.files else self._array(row))[None]
            pixels = pixels.reshape(*pixels.shape[:3], -1)
            lows, highs = (np.asarray(end(pixels, axis=(1, 2, 3)), np.float64) for end in (np.min, np.max))
            if not (fine := np.maximum(-lows, highs) < 1e30).all():
                name = self.name(rows[span][fine.argmin()])
                raise InputError(f"{name} has pixels that are NaN, infinite or beyond 1e30. Fill them first.")
            yield Block(rows[span], pixels, lows, highs)

    def _array(self, row: int) -> np.ndarray:
        image = self.X[row]
        _refuse_masked(image, f"Image {row}")
        image = np.asarray(_as_shown(image) if isinstance(image, Image.Image) else image)
        if image.ndim not in (2, 3) or image.dtype.kind not in "biuf":
            raise InputError(
                f"Image {row} must be an array of numbers, (height, width) or (height, width, bands); got "
                f"{image.dtype} of shape {image.shape}. To open files, use hkm.read."
            )
        return image

    def _check_sizes(self) -> None:
        height, width, bands = self.sizes.T
        for wrong, fault in () if self.files else (
            ((height <= 4) & (width > 4), "first. Pass channels_first=True"),
            ((width <= 4) & (height > 4), "in the middle. If X has them last, pass channels_first=False"),
            ((width == bands) & (height != width), "first. Pass channels_first=True, or else swap height and width"),
        ):  # fmt: skip
            if (wrong & (bands > 4)).all():
                shape = tuple(self.sizes[0].tolist())
                raise InputError(f"Items of shape {shape} seem to have their channels {fault}.")
        for wrong, fault in (
            (self.sizes.min(axis=1) < 1, "is empty"),
            (bands > MAX_BANDS, f"has more than {MAX_BANDS:,} bands, which is the limit"),
            (height * width > MAX_PIXELS, f"has more than {MAX_PIXELS:,} pixels, which is the limit"),
        ):
            if wrong.any():
                raise InputError(f"{self.name(int(wrong.argmax()))} {fault}.")

    def common_bands(self) -> int:
        """The number of bands, where grey images among colour ones count as colour."""
        counts = self.sizes[:, 2]
        if len(set(counts.tolist())) > 1 and set(counts.tolist()) != {1, 3}:
            few, many = int(counts.argmin()), int(counts.argmax())
            raise InputError(
                f"{self.name(few)} has {counts[few]} bands and {self.name(many)} has {counts[many]}. "
                "All images need the same bands; only grey and RGB can be mixed."
            )
        return int(counts.max())


def _refuse_masked(images: Any, name: str) -> None:
    if isinstance(images, np.ma.MaskedArray) and np.ma.is_masked(images):
        raise InputError(f"{name} has masked pixels. Give them a value first, as with .filled(mean).")


def _as_shown(image: Image.Image) -> Image.Image:
    """One of Pillow's images as its file would be read: upright, opaque, and grey or RGB."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode[0] in "IF":
        return image
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    image, opaque = image.convert("RGBA"), image.convert("RGBA").convert(mode)
    if not image.getchannel("A").getbbox():
        return opaque if np.ptp(np.asarray(opaque), axis=(0, 1)).any() else Image.new(mode, image.size, "white")
    white, black = (
        Image.alpha_composite(Image.new("RGBA", image.size, ground), image) for ground in ("white", "black")
    )
    return (black if np.min(np.asarray(white)) == 255 else white).convert(mode)


@stored
@dataclass(frozen=True)
class ImageIntake:
    """Resize to `size`, then map each pixel's bands to (bands - offset) @ mixing."""

    size: tuple[int, int]
    offset: np.ndarray
    mixing: np.ndarray
    range: Range

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.mixing.shape[1])

    def __call__(self, images: Images, *, training: bool = False) -> Source:
        """The network's inputs, each made when it is asked for."""
        bands, counts = len(self.offset), images.sizes[:, 2]
        wrong = (counts != bands) & ~(np.isin(counts, (1, 3)) & (bands in (1, 3)))
        if wrong.any():
            row = int(wrong.argmax())
            hint = "" if images.files else " A batch is (n, height, width, bands); wrap a single image in a list."
            raise InputError(f"{images.name(row)} has {counts[row]} bands, but the model takes {bands}.{hint}")
        if not training and getattr(images.X, "ndim", 0) == 3:
            count, height, width = images.X.shape
            if (width <= 4 and height / width > 2 * self.size[0] / self.size[1]) or count == bands == 3:
                raise InputError(
                    f"X has shape {images.X.shape}, which looks like a single image. Wrap it in a list; "
                    "if these are grey images, pass list(X)."
                )
        return Mapped(partial(self._prepare, images, training), np.arange(len(images)), self.shape)

    def _prepare(self, images: Images, training: bool, rows: np.ndarray) -> np.ndarray:
        batch, done = np.empty((len(rows), *self.shape), np.float32), 0
        for block in images.blocks(rows, self.size):
            if not training or block.pixels.dtype.name not in self.range.dtypes:
                for row, image, low, high in zip(*block):
                    self.range.check(images.name(row), image, low, high)
            sized, place = _sized(block.pixels, self.size, self.offset), batch[done : done + len(block.rows)]
            np.matmul(sized.reshape(-1, len(self.offset)), self.mixing, out=place.reshape(-1, self.shape[2]))
            done += len(block.rows)
        return batch


def fit_intake(images: Images, rows: np.ndarray, size: tuple[int, int], most_bands: int) -> ImageIntake:
    """Standardise each band as the images at `rows` have it. More than `most_bands` become principal components."""
    bands = images.common_bands()

    def measure(span: slice) -> list[tuple[Any, ...]]:
        found = []
        for _, image, low, high in (each for block in images.blocks(rows[span], size) for each in zip(*block)):
            origin = np.broadcast_to(image[0, 0], bands).astype(np.float64)
            pixels = _sized(image[None], size, origin).reshape(-1, bands).astype(np.float64)
            mean = pixels.mean(axis=0)
            found.append((image.dtype.name, low, max(-low, high), origin + mean, (pixels - mean).T @ (pixels - mean)))
        return found

    dtypes, lows, peaks, means, scatter = [], [], [], [], np.zeros((bands, bands))
    for found in map_tiles(measure, spans(len(rows), 8), label="Reading images"):
        for dtype, low, peak, mean, own_scatter in found:
            dtypes.append(dtype), lows.append(low), peaks.append(peak), means.append(mean)  # type: ignore[func-returns-value]
            scatter += own_scatter
    offset = np.mean(means, axis=0)
    covariance = scatter / (len(rows) * size[0] * size[1]) + (means - offset).T @ (means - offset) / len(rows)
    deviation = np.sqrt(covariance.diagonal())
    deviation = np.where(deviation > 1e-12 * np.abs(offset), deviation, deviation.max() or 1.0)
    mixing = np.diag(1 / deviation)
    if bands > most_bands:
        mixing = mixing @ np.linalg.eigh(mixing @ covariance @ mixing)[1][:, -most_bands:]
    seen = fit_range(lambda at: images.name(rows[at]), np.array(dtypes), min(lows), np.array(peaks))
    return ImageIntake(size, offset, mixing.astype(np.float32), seen)


def resize(batch: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample float32 images (n, height, width, bands). It commutes with flips and quarter turns."""
    if batch.shape[1:3] == size:
        return batch
    return pool_linearly([_resampling(*pair) for pair in zip(batch.shape[1:3], size)], batch)


@lru_cache(64)
def _resampling(length: int, out: int) -> np.ndarray:
    """Catmull-Rom weights, widened when shrinking so that they also smooth."""
    apart = np.abs((2 * np.arange(length) + 1) * out - (2 * np.arange(out)[:, None] + 1) * length)
    x = (apart / (2 * max(length, out))).astype(np.float32)
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
    return weights / weights.sum(axis=1, keepdims=True)


def _sized(pixels: np.ndarray, size: tuple[int, int], offset: np.ndarray) -> np.ndarray:
    """Float32 pixels less `offset`, which goes first so that a large one costs no digits."""
    if pixels.shape[3] == 3 and len(offset) == 1:
        pixels = pixels @ _LUMA
    centred = np.empty((*pixels.shape[:3], len(offset)), np.float32)
    np.subtract(pixels, offset.astype(np.result_type(pixels, np.float32)), out=centred, casting="unsafe")
    return resize(centred, size)
