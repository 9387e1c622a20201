"""Images as users give them, to one size and one scale."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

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
        self.files = hasattr(X, "load")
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
        if getattr(image, "mode", None) in ("P", "PA", "LA", "RGBA", "CMYK", "YCbCr"):  # one of Pillow's
            image = image.convert("RGB")
        image = np.asarray(image)
        if image.ndim not in (2, 3) or image.dtype.kind not in "biuf":
            raise InputError(
                f"Image {row} must be an array of numbers, (height, width) or (height, width, bands); got "
                f"{image.dtype} of shape {image.shape}. To open files, use hkm.read."
            )
        return image

    def _check_sizes(self) -> None:
        height, width, bands = self.sizes.T
        first = (height <= 4) & (bands > 4) & (width > 4)
        if first.any() and not self.files:
            raise InputError(
                f"Items of shape {tuple(self.sizes[first.argmax()].tolist())} seem to have their channels first. "
                "Pass channels_first=True."
            )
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


@stored
@dataclass(frozen=True)
class Range:
    """The values that the training images had, by which an input of another range is known."""

    dtypes: tuple[str, ...]
    lowest: float
    peak: float  # the largest magnitude
    faint_peak: float  # that of an image among the faintest

    def check(self, images: Images, block: Block) -> None:
        dtype = block.pixels.dtype
        familiar = dtype.name in self.dtypes and dtype.kind in "biu"
        for row, image, low, high in () if familiar and dtype.itemsize == 1 else zip(*block):
            self._check(images.name(row), image, low, high, familiar)

    def _check(self, name: str, image: np.ndarray, low: float, high: float, familiar: bool) -> None:
        dtype, peak = image.dtype.name, max(-low, high)
        faint = 0 < peak < min(self.peak / 50, self.faint_peak / 8) or (dtype == "uint8" and self.peak > 1000)
        bright = peak > 3 * self.peak > 0 and np.mean(np.square(image, dtype=np.float64)) > 9 * self.peak**2
        signed = self.lowest >= 0 and low < -0.25 * peak and peak > self.faint_peak / 1000
        if faint or bright or signed:
            seen = f"{self.lowest:.4g} to {self.peak:.4g} ({', '.join(self.dtypes)})"
            if familiar:
                warnings.warn(f"Some images are far outside the training range, {seen}.", stacklevel=2)
                return
            raise InputError(
                f"{name} has values from {low:.4g} to {high:.4g} ({dtype}), but the model was fitted on "
                f"{seen}. Bring the images to the same range."
            )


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
            raise InputError(
                f"{images.name(row)} has {counts[row]} bands, but the model takes {bands}. "
                "The shape of a batch is (n, height, width, bands); wrap a single image in a list."
            )
        return Mapped(partial(self._prepare, images, training), np.arange(len(images)), self.shape)

    def _prepare(self, images: Images, training: bool, rows: np.ndarray) -> np.ndarray:
        batch, done = np.empty((len(rows), *self.shape), np.float32), 0
        for block in images.blocks(rows, self.size):
            if not training or block.pixels.dtype.name not in self.range.dtypes:
                self.range.check(images, block)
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
    seen = _range(images, rows, np.array(dtypes), min(lows), np.array(peaks))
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


def _range(images: Images, rows: np.ndarray, dtypes: np.ndarray, lowest: float, peaks: np.ndarray) -> Range:
    by_type = {str(dtype): int(np.argmax(np.where(dtypes == dtype, peaks, -1))) for dtype in np.unique(dtypes)}
    small, large = (pick(by_type.values(), key=peaks.__getitem__) for pick in (min, max))
    if 0 < 8 * peaks[small] < peaks[large]:
        raise InputError(
            f"The images have different ranges: {images.name(rows[small])} is {dtypes[small]} up to "
            f"{peaks[small]:.4g}, and {images.name(rows[large])} is {dtypes[large]} up to {peaks[large]:.4g}."
        )
    lit = peaks[peaks > 0]
    return Range(tuple(by_type), lowest, float(peaks.max()), float(np.quantile(lit, 0.05)) if len(lit) else 0.0)
