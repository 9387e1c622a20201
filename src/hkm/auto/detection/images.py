"""The detector for images: simple cells at three scales, pooled onto cells of 8 x 8 pixels."""

from dataclasses import dataclass
from functools import cached_property
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.detection.fitting import ScaleDesign, fit_scales
from hkm.auto.detection.memory import MemoryDesign
from hkm.auto.detection.model import DetectorModel, Fitted, Scale, checked_group
from hkm.auto.detection.simple_cells import brightness_templates, colour_templates, on_each_channel
from hkm.auto.gain import gain_choice
from hkm.auto.image.intake import ImageIntake, fit_intake
from hkm.auto.image.views import image_extents, image_previews
from hkm.auto.maps import Extent
from hkm.auto.previews import Preview
from hkm.auto.recipe import Settings
from hkm.data.images import Images
from hkm.features.fitting import fit_network
from hkm.features.orbits import turns_axes
from hkm.features.plan import Plan, plan
from hkm.layers import Concat, Conv, Dense, Group, Network, Pool, Ramps, Root, SmoothPool
from hkm.layers.base import Layer
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.resources import check_room
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.source import Source


class Effort(NamedTuple):
    """The `side` of a square with as many pixels as are looked at; the memory's `entries`, the cells that are
    `candidates` for them, and the most `examples` that those come from."""

    side: int
    entries: int
    candidates: int
    examples: int


EFFORTS = {
    "low": Effort(side=160, entries=1024, candidates=30_000, examples=500),
    "medium": Effort(side=256, entries=4096, candidates=120_000, examples=2000),
    "high": Effort(side=448, entries=12_288, candidates=400_000, examples=5000),
}

CELL = 8  # pixels a side
BLUR = 0.65  # of the map, in cells: a defect shows in neighbouring cells, and noise does not
GIVEN_WIDTH = 64  # of a given network's layers that name none

_LEAST_SIDE = 64  # a smaller image is enlarged, so that it has several cells each way
_LEAST_CELLS = 2  # along an axis
_BYTES_PER_PIXEL = 100  # beside four for each band: responses of the finest scale, and the resampling
_MOST_BANDS = 16  # more become principal components
_INTAKE_IMAGES, _COLOUR_IMAGES = 48, 12  # from which the bands' ranges, and their principal components, are measured

_BRIGHTNESS_SCALES, _COLOUR_SCALES = (1, 2, 4), (2, 4)
_MOST_COLOURS = 3  # principal components after the first that have templates
_FAINT_COLOUR = 0.05  # of the first component's deviation: a weaker one is mostly noise, and is not blown up
_OVERLAP = 0.7  # the deviation of the pooling, in cells, so that a small shift changes little
# Together about a fourth root, under which faint texture counts beside strong edges. The floors keep noise down.
_ROOTS = (Root(floor=0.02), Root(floor=0.3))

_AXES = 48  # further ones hold mostly noise
_RIDGE = 0.3  # of a feature's variance, so that whitening does not raise that noise
_REACH = 1.8  # a cell is matched within about a third of the image, unless its like is found only farther away


class ImageDetectorViews(DetectorModel):
    """How any detector of images takes them in and shows them."""

    intake: ImageIntake

    most_items = 4

    def inputs(self, X: Any) -> Source:
        return self.intake(Images(X))

    def extents(self, X: Any) -> list[Extent]:
        return image_extents(X)

    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        return image_previews(X, rows)

    @property
    def gain(self) -> str:
        return self.intake.gain


@stored
@dataclass(frozen=True)
class ImageDetector(ImageDetectorViews):
    intake: ImageIntake
    network: Network
    group: str | Group | None
    scales: tuple[Scale, ...]
    choices: dict[str, str]

    @property
    def first_network(self) -> Network:
        return self.network

    def maps(self, items: np.ndarray) -> list[np.ndarray]:
        maps = self._plan(items)
        return [maps if maps.ndim == 4 else maps.reshape(len(items), 1, 1, -1)]

    @cached_property
    def _plan(self) -> Plan:
        return plan(self.network, self.intake.shape)


def detect_images(X: Any, groups: np.ndarray | None, settings: Settings) -> Fitted:
    images, effort = Images(X), EFFORTS[settings.effort]
    intake, choices = fit_detector_intake(images, working_size(images, settings, CELL, _LEAST_SIDE), settings)
    inputs = intake(images, training=True)
    if settings.network is None:
        sample = inputs[draw_rows(len(inputs), _COLOUR_IMAGES, settings.seed)]
        network = _network(intake.size, _components(sample))
    else:
        network = fit_network(settings.network, inputs, GIVEN_WIDTH, generator(settings.seed))
        choices["network"] = "as given"
    model = ImageDetector(intake, network, checked_group(settings.symmetry, intake.shape), (), choices)
    memory = MemoryDesign(effort.entries, effort.candidates, axes=_AXES, ridge=_RIDGE, reach=_REACH)
    return fit_scales(model, inputs, groups, [ScaleDesign(memory, BLUR)], settings, most=effort.examples)


def working_size(images: Images, settings: Settings, step: int, least_side: int) -> tuple[int, int]:
    """Whole `step`s along each axis, in the images' usual proportions; a square if the symmetry turns them."""
    usual = np.median(images.sizes[:, :2], axis=0)
    side = sqrt(prod(usual))
    if settings.symmetry not in ("auto", None) and turns_axes(as_group(settings.symmetry), 2):
        usual = np.array([side, side])
    wanted = settings.resolution or np.clip(side, least_side, EFFORTS[settings.effort].side)
    height, width = (step * max(_LEAST_CELLS, round(length * wanted / side / step)) for length in usual)
    return height, width


def fit_detector_intake(
    images: Images, size: tuple[int, int], settings: Settings
) -> tuple[ImageIntake, dict[str, str]]:
    """The intake, and what it chose. With no labels to decide by, "auto" ignores gain: lamps age."""
    needed = prod(size) * (_BYTES_PER_PIXEL + 4 * images.common_bands())
    check_room(f"An image of {size[0]}x{size[1]} pixels", needed, "lower the resolution")
    gain = "ignore" if settings.gain == "auto" else settings.gain
    intake = fit_intake(images, draw_rows(len(images), _INTAKE_IMAGES, settings.seed), size, _MOST_BANDS, gain)
    return intake, {"resolution": f"{size[0]}x{size[1]}", **gain_choice(gain, gain)}


def _components(sample: np.ndarray) -> np.ndarray:
    """The matrix (bands, components) from bands to brightness and a few colours, each with a variance near 1."""
    pixels = sample[:, ::2, ::2].reshape(-1, sample.shape[3])
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(pixels, rowvar=False)))
    deviations = np.sqrt(np.maximum(variances, _FAINT_COLOUR**2 * max(variances[-1], 1)))
    return (axes / deviations)[:, ::-1][:, : 1 + _MOST_COLOURS].astype(np.float32)


def _network(size: tuple[int, int], components: np.ndarray) -> Network:
    """Pooled responses of both signs, and beside them the mean of each band."""

    def branch(scale: int, mixing: np.ndarray, templates: np.ndarray) -> list[Layer]:
        layers: list[Layer] = [Pool(scale)] if scale > 1 else []
        layers.append(Dense(templates=np.ascontiguousarray(mixing.T)))
        bank = on_each_channel(templates, np.eye(mixing.shape[1]))
        return [
            *layers,
            Conv(bank.shape[1], padding="reflect", templates=bank),
            Ramps(threshold=0),
            Pool(CELL // scale),
        ]

    branches = [branch(scale, components[:, :1], brightness_templates()) for scale in _BRIGHTNESS_SCALES]
    if components.shape[1] > 1:
        branches += [branch(scale, components[:, 1:], colour_templates()) for scale in _COLOUR_SCALES]
    smooth = SmoothPool((size[0] // CELL, size[1] // CELL), sigma=_OVERLAP)
    return Network([Concat([Concat(*branches), smooth, *_ROOTS], [Pool(CELL)])])
