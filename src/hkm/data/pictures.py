"""Pillow's images as arrays, in one way whether they come from a file or are handed in."""

import numpy as np
from PIL import Image, ImageMode

from hkm.data.bands import opaque, upright

ORIENTATION_TAG = 274


def orientation_of(tag: object) -> int:
    """The EXIF orientation, 1 to 8, that a tag's value means. Anything invalid is upright, as in viewers."""
    return next((number for number in range(1, 9) if tag == number), 1)


class Picture:
    """One of Pillow's images in grey or RGB, with any alpha band last. Only `stored` and `shown` decode it."""

    def __init__(self, image: Image.Image) -> None:
        is_deep = image.mode[0] in "IF"  # more than 8 bits, which a conversion would cut
        self.image = image
        self.alpha = image.has_transparency_data and not is_deep
        self._mode = image.mode if is_deep else ("L" if _is_grey(image) else "RGB") + "A" * self.alpha
        described = ImageMode.getmode(self._mode)
        self.shape = (image.height, image.width, len(described.bands))
        self.dtype = np.dtype(described.typestr)

    def orientation(self) -> int | None:
        """The EXIF orientation that is still to be applied; None if the EXIF data is damaged."""
        if self.image.format == "TIFF":  # Pillow turns a TIFF by itself
            return 1
        try:
            exif = Image.Image.getexif(self.image)  # PNG's own method would decode the pixels
            return orientation_of(exif.get(ORIENTATION_TAG))
        except (SyntaxError, ValueError, OSError):
            return None

    def stored(self) -> np.ndarray:
        """The pixels, of `shape`."""
        return np.atleast_3d(
            np.asarray(self.image if self.image.mode == self._mode else self.image.convert(self._mode))
        )

    def shown(self) -> np.ndarray:
        """The pixels upright and opaque, as (height, width, bands)."""
        orientation, pixels = self.orientation() or 1, self.stored()
        return upright(opaque(pixels) if self.alpha else pixels, orientation)


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L"
