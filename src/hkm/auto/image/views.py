"""How any model of images takes them in, sketches them and shows them."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft

from hkm.auto.image.intake import ImageIntake, resize
from hkm.auto.maps import Extent
from hkm.auto.previews import Picture, Preview
from hkm.auto.sketched_model import SketchedModel, few_channels
from hkm.auto.trust.duplicates import Likeness
from hkm.data.images import Images
from hkm.runtime.source import Mapped, Source

_SKETCH_SIDE = 16
_WAVES = 8  # along each axis of a signature
_PREVIEW_SIDE = 256  # at least, where the image has as many pixels
_OUTLIERS = 0.005  # the share of the darkest, and of the brightest, that a preview clips


def _moves(sketches: np.ndarray) -> list[tuple[str, np.ndarray]]:
    turned = [np.rot90(sketches, turn, (1, 2)) for turn in range(4)]
    return [*zip(("same", "turned", "turned", "turned"), turned), *(("mirrored", each[:, ::-1]) for each in turned)]


def _signatures(sketches: np.ndarray) -> np.ndarray:
    """The sizes of the slowest cosine waves, which no turn or mirror changes."""
    waves = np.abs(fft.dctn(sketches, axes=(1, 2), norm="ortho")[:, :_WAVES, :_WAVES])
    return (waves + waves.swapaxes(1, 2))[:, *np.triu_indices(_WAVES)].reshape(len(sketches), -1)


class ImageViews(SketchedModel):
    intake: ImageIntake

    evidence_cells = 6
    likeness = Likeness(_moves, _signatures, near=0.25)  # room for resizing and JPEG

    @property
    def gain(self) -> str:
        return self.intake.gain

    def inputs(self, X: Any) -> Source:
        return self.intake(Images(X))

    def extents(self, X: Any) -> list[Extent]:
        return image_extents(X)

    def unscaled_sketches(self, X: Any) -> Source:
        size = (_SKETCH_SIDE, _SKETCH_SIDE)
        inputs = replace(self.intake, size=(2 * _SKETCH_SIDE, 2 * _SKETCH_SIDE))(Images(X), training=True)
        return Mapped(lambda batch: resize(np.ascontiguousarray(few_channels(batch)), size), inputs, size)

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        return image_previews(X, rows)


def image_extents(X: Any) -> list[Extent]:
    return [[(0, height), (0, width)] for height, width, _ in Images(X).sizes.tolist()]


def image_previews(X: Any, rows: np.ndarray) -> list[Preview]:
    images = Images(X)
    return [Picture(_displayed(images, row)) for row in rows]


def _displayed(images: Images, row: int) -> np.ndarray:
    """An image as RGB bytes. Other types are stretched over their range; of many bands, the first three show."""
    pixels = next(images.blocks(np.array([row]), (_PREVIEW_SIDE, _PREVIEW_SIDE))).pixels[0]
    step = max(1, min(pixels.shape[:2]) // (4 * _PREVIEW_SIDE))
    pixels = pixels[::step, ::step, : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype != np.uint8:
        low, high = np.quantile(pixels := pixels.astype(np.float64), (_OUTLIERS, 1 - _OUTLIERS))
        pixels = (255 * np.clip((pixels - low) / ((high - low) or 1), 0, 1)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
