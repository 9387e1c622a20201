"""Images as users give them: an array, a list of arrays or of Pillow's images, or files that are read on demand."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hkm.data.bands import GREY_OR_COLOUR, size_fault
from hkm.data.batches import as_batch, is_frame, is_listed
from hkm.data.channels import misplaced_bands
from hkm.data.pictures import Picture
from hkm.runtime.errors import InputError
from hkm.runtime.source import Lazy
from hkm.runtime.tiles import rows_per_tile, spans

_LARGEST_PIXEL = 1e30  # leaves float32 room for the sums of resampling
_BLOCK_BYTES = 1e6  # of an array's images that are converted at a time, so that they stay in the cache


class LazyImages(Lazy):
    """Images that are decoded when asked for, from any thread.

    `X[i]` is one (height, width, bands) array; a slice or an array of indices gives `LazyImages` again.
    """

    reading: Any = None  # how the files were read, which a model keeps so that later files are read alike

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Each image's path."""

    @property
    @abstractmethod
    def sizes(self) -> np.ndarray:
        """(n, 3): each image's height, width and bands, known without decoding it."""

    @abstractmethod
    def load(self, index: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        """One image. It may be reduced while it is decoded, to no less than the (height, width) `at_least`."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.load, range(len(self)))


class Block(NamedTuple):
    """Images (n, height, width, bands) in their own type, and the least and the greatest value of each."""

    rows: np.ndarray
    pixels: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


class Images:
    """One view of an array, a list of images, or the files that `hkm.read` found.

    `sizes` (n, 3) holds each image's height, width and bands.
    """

    def __init__(self, X: Any) -> None:
        X = np.asarray(X) if is_frame(X) else as_batch(X)
        self.X: Any = X
        self.files = isinstance(X, LazyImages)
        self.stacked = not self.files and not is_listed(X)
        if self.stacked and X.ndim not in (3, 4):
            raise InputError(
                f"Images come as (n, height, width), (n, height, width, bands) or a list; got shape {X.shape}. "
                "Reshape flat rows, and wrap a single image in a list."
            )
        if not len(X):
            raise InputError("X holds no images.")
        if self.files:
            self.sizes = np.asarray(X.sizes)
        elif self.stacked:
            _refuse_masked(X, "X")
            self.sizes = np.broadcast_to(self._size(0), (len(X), 3))
        else:
            self.sizes = np.array([self._size(row) for row in range(len(X))])
        if not self.files and (place := misplaced_bands(self.sizes)):
            raise InputError(f"Items of shape {tuple(self.sizes[0].tolist())} seem to have their channels {place}.")

    def __len__(self) -> int:
        return len(self.sizes)

    def name(self, row: int) -> str:
        return str(self.X.names[row]) if self.files else f"Image {row}"

    def blocks(self, rows: np.ndarray, size: tuple[int, int]) -> Iterator[Block]:
        """The images at `rows`, a few of one shape at a time.

        A file may be reduced to no less than twice `size`, which leaves the last and finest step to our own filter,
        as for any other format.
        """
        count = rows_per_tile(4 * self.sizes[0].prod(), ideal_bytes=_BLOCK_BYTES) if self.stacked else 1
        for span in spans(len(rows), count):
            if self.stacked:
                pixels = np.asarray(self.X[rows[span]])
            elif self.files:
                pixels = self.X.load(int(rows[span.start]), (2 * size[0], 2 * size[1]))[None]
            else:
                pixels = self._array(int(rows[span.start]))[None]
            pixels = pixels.reshape(*pixels.shape[:3], -1)
            lows = np.asarray(pixels.min(axis=(1, 2, 3)), np.float64)
            highs = np.asarray(pixels.max(axis=(1, 2, 3)), np.float64)
            usable = np.maximum(-lows, highs) < _LARGEST_PIXEL
            if not usable.all():
                name = self.name(rows[span][usable.argmin()])
                raise InputError(f"{name} has pixels that are NaN, infinite or beyond 1e30. Fill them first.")
            yield Block(rows[span], pixels, lows, highs)

    def common_bands(self) -> int:
        """The number of bands, where grey images among colour ones count as colour."""
        counts = self.sizes[:, 2]
        few, many = int(counts.argmin()), int(counts.argmax())
        if counts[few] != counts[many] and not np.isin(counts, GREY_OR_COLOUR).all():
            raise InputError(
                f"{self.name(few)} has {counts[few]} bands and {self.name(many)} has {counts[many]}. "
                "All images need the same bands; only grey and RGB can be mixed."
            )
        return int(counts[many])

    def _size(self, row: int) -> tuple[int, ...]:
        size = (*self._array(row).shape, 1)[:3]
        if (fault := size_fault(*size)) and not misplaced_bands(np.array([size])):
            raise InputError(f"{self.name(row)} {fault}")
        return size

    def _array(self, row: int) -> np.ndarray:
        image = self.X[row]
        _refuse_masked(image, f"Image {row}")
        image = Picture(image).shown() if isinstance(image, Image.Image) else np.asarray(image)
        if image.ndim not in (2, 3) or image.dtype.kind not in "biuf":
            raise InputError(
                f"Image {row} must be an array of numbers, (height, width) or (height, width, bands); got "
                f"{image.dtype} of shape {image.shape}. To open files, use hkm.read."
            )
        return image


def _refuse_masked(images: Any, name: str) -> None:
    if isinstance(images, np.ma.MaskedArray) and np.ma.is_masked(images):
        raise InputError(f"{name} has masked pixels. Give them a value first, as with .filled(mean).")
