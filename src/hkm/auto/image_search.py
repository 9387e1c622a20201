"""The image recipe's choices, each made by leave-one-out on the features of a few templates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hkm.auto.head import probe, unit_gram
from hkm.auto.image_blocks import Block
from hkm.auto.image_input import resize
from hkm.features.fitting import fit_network
from hkm.features.orbits import permutations
from hkm.features.plan import plan_orbits
from hkm.layers import Group, Network
from hkm.layers.groups import as_group
from hkm.machines.task import Task
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import map_tiles

Option = TypeVar("Option")
Size = tuple[int, int]

GRIDS = (1, 2, 4, 6)
SYMMETRIES = (None, "flip", "flips", "c4", "d4")


@dataclass
class Search:
    """Probes on `images` (float32, at the largest size in question) with `width` templates."""

    images: np.ndarray
    task: Task
    width: int
    rng: np.random.Generator

    def symmetry_and_grid(self, size: Size, symmetry: str | Group | None) -> tuple[str | Group | None, int]:
        """One pass under the largest group gives the features of all its subgroups, on every grid."""
        square = size[0] == size[1]
        largest = ("d4" if square else "flips") if symmetry == "auto" else symmetry
        orbits = self._orbits(size, Block(5 if self.images.shape[3] <= 4 else 3), GRIDS, largest, self.width)
        ends = 2 * self.width * np.cumsum(np.square(GRIDS))
        by_grid = dict(zip(GRIDS, np.split(orbits, ends[:-1], axis=2)))

        def gram(group: str | Group | None, grid: int) -> np.ndarray:
            return _invariant_gram(by_grid[grid][:, _members(group, largest)])

        if symmetry == "auto":
            candidates = SYMMETRIES if square else SYMMETRIES[:3]
            symmetry = self._best(candidates, lambda group: sum(gram(group, grid) for grid in GRIDS[:3]) / 3)
        return symmetry, self._best(GRIDS, lambda grid: gram(symmetry, grid))

    def size_and_patch(self, sizes: Sequence[Size], group: str | Group | None, grid: int) -> tuple[Size, int]:
        """`sizes` has the usual one first, which another must clearly beat."""
        grams: dict[tuple[Size, Block], np.ndarray] = {}

        def gram(size: Size, *blocks: Block) -> np.ndarray:
            for block in blocks:
                if (size, block) not in grams:
                    grams[size, block] = _invariant_gram(self._orbits(size, block, [grid], group, 32))
            return sum(grams[size, block] for block in blocks) / len(blocks)

        size = self._best(sizes, lambda size: gram(size, Block(3), Block(3, 2)), clearly=True)
        patches = (3, 5) if self.images.shape[3] <= 4 else (3,)
        return size, self._best(patches, lambda patch: gram(size, Block(patch)))

    def _orbits(
        self, size: Size, block: Block, grids: Sequence[int], group: str | Group | None, width: int
    ) -> np.ndarray:
        shape = (*size, self.images.shape[3])
        images = Mapped(lambda batch: resize(batch, size), self.images, shape)
        network = fit_network(Network(block.layers(shape, grids, width), group=group), images, width, self.rng)
        return plan_orbits(network, shape).map(images)

    def _best(
        self, options: Sequence[Option], gram: Callable[[Option], np.ndarray], *, clearly: bool = False
    ) -> Option:
        """The option of least loss. With `clearly`, the first one unless that is worse by a standard error."""
        if len(options) == 1:
            return options[0]
        grams = [gram(option) for option in options]
        losses = list(map_tiles(lambda each: probe(each, self.task), grams))
        best = int(np.argmin([loss.mean() for loss in losses]))
        gain = losses[0] - losses[best]
        return options[0] if clearly and gain.mean() <= gain.std() / np.sqrt(len(gain)) else options[best]


def _members(group: str | Group | None, largest: str | Group | None) -> slice | list[int]:
    """Which elements of `largest` make up its subgroup."""
    if group == largest:
        return slice(None)
    if group is None:
        return [0]
    own, every = (permutations(as_group(each), (2, 2, 1)).tolist() for each in (group, largest))
    return [every.index(move) for move in own]


def _invariant_gram(orbits: np.ndarray) -> np.ndarray:
    mean = unit_gram(orbits.mean(axis=1))
    return mean if orbits.shape[1] == 1 else 0.8 * mean + 0.2 * unit_gram(orbits.std(axis=1))
