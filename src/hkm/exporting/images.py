"""Images in a graph: from decoded pixels of any size to the network's input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.auto.image.intake import ImageIntake, resampling_weights, resize
from hkm.data.images import Images
from hkm.exporting.graph import Graph
from hkm.exporting.maps import Maps, along_axis
from hkm.exporting.ports import Example, Port
from hkm.runtime.sampling import draw_rows

_CHECKED = 16  # images that the check runs both ways
_GRAINS = (2, 5, 16)  # cells a side of the noise that a generated image sums, so that it has shapes and texture


@dataclass(frozen=True)
class ImagePort(Port):
    intake: ImageIntake

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*self.intake.range.dtypes)

    def for_each(self, graph: Graph, work: Callable[[Any], Sequence[Any]]) -> list[Any]:
        images = graph.input("images", self.dtype, ("n", "height", "width", len(self.intake.offset)))
        return graph.for_each(images, lambda image: work(image[None]))

    def given(self, X: Any) -> Iterator[Example]:
        images = Images(X)
        self.intake(images)  # refuses other bands
        for row in draw_rows(len(images), _CHECKED):
            height, width, bands = images.sizes[row]
            (block,) = images.blocks(np.array([row]), (height, width))
            if bands == len(self.intake.offset):
                yield self._example(block.pixels)

    def generated(self, rng: np.random.Generator) -> Iterator[Example]:
        intake, (height, width) = self.intake, self.intake.size
        unmixing = np.linalg.pinv(intake.mixing)
        for size in ((height, width), (2 * height + 1, 3 * width - 1), (height // 2 + 1, width + 1)):
            noise = (rng.standard_normal((2, grain, grain, len(unmixing)), np.float32) for grain in _GRAINS)
            standard = sum(resize(each, size) for each in noise) / np.sqrt(len(_GRAINS))
            yield self._example(np.clip(standard @ unmixing + intake.offset, intake.range.lowest, intake.range.peak))

    def _example(self, pixels: np.ndarray) -> Example:
        pixels = pixels.astype(self.dtype)
        return Example(pixels, {"images": pixels})


def image_inputs(intake: ImageIntake, pixels: Any, size: Sequence[Any] | None = None) -> Maps:
    """As `ImageIntake` gives them, for a batch of one, at the intake's size or another."""
    values, size = pixels.astype(np.result_type(pixels.dtype, np.float32)), size or intake.size
    if intake.brightness is not None:
        gains = np.abs(values).mean(1, keepdims=True).mean(2, keepdims=True) / intake.brightness.astype(values.dtype)
        values = values / np.where(gains > 0, gains, 1)
    values = resized((values - intake.offset.astype(values.dtype)).astype(np.float32), size)
    return Maps.fixed(values @ intake.mixing, (*size, intake.shape[2]))


def resized(values: Any, size: Sequence[Any]) -> Any:
    graph = values.graph
    for along, out in enumerate(size, 1):
        length = values.length(along)
        values = along_axis(resampling_weights(graph.arange(length), length, graph.arange(out), out), values, along)
    return values
