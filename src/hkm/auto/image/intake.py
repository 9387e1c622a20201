"""Images as users give them, to one size and one scale."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hkm.auto.image.ranges import Range, fit_range
from hkm.data.images import Images
from hkm.features.steps import pool_linearly
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, spans

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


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
