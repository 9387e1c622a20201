"""The detector for images with a pretrained backbone: its middle stages take the place of the simple cells."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
from scipy import ndimage

from hkm.auto.detection.fitting import ScaleDesign, fit_scales
from hkm.auto.detection.images import (
    BLUR,
    EFFORTS,
    ImageDetectorViews,
    detect_images,
    fit_detector_intake,
    working_size,
)
from hkm.auto.detection.memory import MemoryDesign
from hkm.auto.detection.model import Fitted, Scale, checked_group
from hkm.auto.image.backbone_features import Backbone, open_backbone
from hkm.auto.image.intake import ImageIntake, resize
from hkm.auto.recipe import Settings
from hkm.data.images import Images
from hkm.layers import Group
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.source import Source

_COARSEST_STEP = 16  # pixels between the cells of a convolutional network's third stage
_LEAST_SIDE = 128  # smaller images are enlarged: a backbone's cells are coarse, and it knows large objects
_WIDTH = 256  # random directions, which keep the distances between a thousand channels to a few percent
_CONTEXT = 3  # cells a side that are averaged, so that a small shift changes little
_SAMPLE = 4  # images from which each stage's variance is measured
_AXES = 128  # of the memory, whose cost follows their number
_REACH = 0.0  # such features know their surroundings, and need no place


@stored
@dataclass(frozen=True)
class BackboneDetector(ImageDetectorViews):
    """Each middle stage is multiplied by its one of `projections`, averaged over `context` cells a side with zeros
    beyond the edges, and resampled to the first one's grid. The features are the sum."""

    intake: ImageIntake
    backbone: Backbone
    projections: tuple[np.ndarray, ...]
    context: int
    group: str | Group | None
    scales: tuple[Scale, ...]
    choices: dict[str, str]

    most_items = 1  # a larger batch only leaves the cache

    def inputs(self, X: Any) -> Source:
        self.backbone.pretrained  # noqa: B018  (loaded and checked once, before any thread needs it)
        return super().inputs(X)

    def maps(self, items: np.ndarray) -> list[np.ndarray]:
        stages = _stages(self.backbone, items)
        total = np.zeros((*stages[0].shape[:3], self.projections[0].shape[1]), np.float32)
        for stage, projection in zip(stages, self.projections):
            narrow = (stage.reshape(-1, len(projection)) @ projection).reshape(*stage.shape[:3], -1)
            total += resize(
                ndimage.uniform_filter(narrow, self.context, mode="constant", axes=(1, 2)), total.shape[1:3]
            )
        return [total]


def detect_any_images(X: Any, groups: np.ndarray | None, settings: Settings) -> Fitted:
    return (detect_images if settings.backbone is None else _detect_with_backbone)(X, groups, settings)


def _detect_with_backbone(X: Any, groups: np.ndarray | None, settings: Settings) -> Fitted:
    assert settings.backbone is not None
    if settings.network is not None:
        raise InputError("A detector remembers the maps of a network or those of a backbone. Give only one of them.")
    images, effort, rng = Images(X), EFFORTS[settings.effort], generator(settings.seed)
    if (bands := images.common_bands()) not in (1, 3):
        raise InputError(f"A backbone takes grey or RGB images; these have {bands} bands. Pass three, or no backbone.")
    intake, choices = fit_detector_intake(images, _size(images, settings), settings)
    backbone, inputs = Backbone.fit(settings.backbone, intake, max(intake.size), None), intake(images, training=True)
    with blas_threads(1):
        stages = _stages(backbone, inputs[draw_rows(len(inputs), _SAMPLE, settings.seed)])
        projections = tuple(_projection(stage, rng) / np.float32(sqrt(len(stages))) for stage in stages)
    choices["backbone"] = f"{backbone.name}, fingerprint {backbone.fingerprint[:12]}"
    group = checked_group(settings.symmetry, intake.shape)
    model = BackboneDetector(intake, backbone, projections, _CONTEXT, group, (), choices)
    memory = MemoryDesign(effort.entries, effort.candidates, axes=_AXES, reach=_REACH)
    return fit_scales(model, inputs, groups, [ScaleDesign(memory, BLUR)], settings, most=effort.examples)


def _stages(backbone: Backbone, items: np.ndarray) -> list[np.ndarray]:
    return backbone.pretrained.maps(items @ backbone.mixing + backbone.offset)


def _size(images: Images, settings: Settings) -> tuple[int, int]:
    """That which suits the images; or the backbone's own, if it takes no other."""
    pretrained = open_backbone(str(settings.backbone))
    step = pretrained.step if _COARSEST_STEP % pretrained.step else _COARSEST_STEP
    for size in (working_size(images, settings, step, _LEAST_SIDE), (pretrained.side, pretrained.side)):
        try:
            pretrained.maps(np.zeros((1, *size, len(pretrained.offset)), np.float32))
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
        else:
            return size
    raise InputError(f"{pretrained.name} cannot be a detector's backbone: {reason}. Try 'microsoft/resnet-50'.")


def _projection(stage: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random orthogonal directions (channels, width), scaled so that these maps have a total variance of 1."""
    channels = stage.shape[-1]
    directions = np.linalg.qr(rng.standard_normal((max(channels, _WIDTH), _WIDTH)))[0][:channels].astype(np.float32)
    variance = (stage.reshape(-1, channels) @ directions).var(axis=0).sum()
    return directions / np.float32(sqrt(variance) or 1)
