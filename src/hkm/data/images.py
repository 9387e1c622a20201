"""Images as users give them: an array, a list of arrays or of Pillow's images, or files that are read on demand."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hkm.data.batches import as_batch, is_frame, is_listed
from hkm.runtime.errors import InputError
from hkm.runtime.source import Lazy
from hkm.runtime.tiles import rows_per_tile, spans

MAX_BANDS = 1024
MAX_PIXELS = 250_000_000


class LazyImages(Lazy):
    """Images that are decoded when asked for, from any thread.

    `X[i]` is one (height, width, bands) array; a slice or an array of indices gives `LazyImages` again.
    """

    names: tuple[str, ...]  # each image's path
    sizes: np.ndarray  # (n, 3): each image's height, width and bands, known without decoding it
    reading: Any = None  # how the files were read, which a model keeps so that later files are read alike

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
    """One view of an array, a list of arrays, or the files that `hkm.read` found."""

    def __init__(self, X: Any) -> None:
        X = np.asarray(X) if is_frame(X) else as_batch(X)
        self.files = isinstance(X, LazyImages)
        if not self.files and not is_listed(X) and X.ndim not in (3, 4):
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
