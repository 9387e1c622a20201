"""The image recipe's choices, each made by leave-one-out on the features of a few templates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import TypeVar

import numpy as np

from hkm.auto.head import probe, probe_scored, unit_gram
from hkm.auto.image.blocks import SCALES, Block, main_patch
from hkm.auto.image.design import patch_sizes
from hkm.auto.image.intake import resize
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

GRIDS = (1, 2, 3, 4, 6)  # cells a side; the columns grow as the square, so a finer grid would leave few templates
SYMMETRIES = (None, "flip", "flips", "c4", "d4")

# A coarse grid gains more than a fine one from the many templates of the final network, so the coarsest is taken
# whose loss with a few is within its share of the best.
_CREDITS = (0.2, 0.1, 0.1, 0.1, 0.1)
_SYMMETRY_GRIDS = (1, 2, 4)  # a symmetry is judged on these together, since the grid is not chosen yet
_NARROW = 32  # templates in the probes of sizes and patches, each of which takes a pass of its own
_LARGE_SIDE = 80  # past this an image is judged at its coarsest scale too
_MEAN_SHARE, _SPREAD_SHARE = 0.8, 0.2  # of a probe's kernel: the spread over the group only adds to the mean

# Standard errors by which another option must beat the usual one.
_SIZE_MARGIN = 2  # what a smaller size drops is lost for good
_PATCH_MARGIN = 1


@dataclass
class ImageSearch:
    """Probes on `images` (float32, at the largest size in question) with `width` templates."""

    images: np.ndarray
    task: Task
    width: int
    rng: np.random.Generator
    symmetry_scores: dict[str, float] = field(default_factory=dict)
    chosen_gram: np.ndarray = field(init=False)  # under the symmetry and the grid that were chosen

    def symmetry_and_grid(self, size: Size, symmetry: str | Group | None) -> tuple[str | Group | None, int]:
        """One pass under the largest group gives the features of all its subgroups, on every grid."""
        square = size[0] == size[1]
        largest = symmetry
        if symmetry == "auto":
            largest = "d4" if square else "flips"
        orbits = self._orbits(size, Block(main_patch(self.images.shape[3])), GRIDS, largest, self.width)
        ends = 2 * self.width * np.cumsum(np.square(GRIDS))  # each template gives two signs in each cell
        by_grid = dict(zip(GRIDS, np.split(orbits, ends[:-1], axis=2)))

        def gram(group: str | Group | None, grid: int) -> np.ndarray:
            return self._gram(by_grid[grid][:, _members(group, largest)])

        def judge(group: str | None) -> tuple[np.ndarray, float]:
            return probe_scored(
                reduce(np.add, (gram(group, grid) for grid in _SYMMETRY_GRIDS)) / len(_SYMMETRY_GRIDS), self.task
            )

        if symmetry == "auto":
            candidates = SYMMETRIES if square else SYMMETRIES[: SYMMETRIES.index("c4")]  # turns need a square
            losses, scores = zip(*map_tiles(judge, candidates))
            self.symmetry_scores = {group or "none": score for group, score in zip(candidates, scores)}
            # A wrong symmetry costs more than a missed one, and all but the left-right flip are seldom right.
            gains, errors = _gains(np.array(losses))
            margins = [0 if group in (None, "flip") else 1 for group in candidates]
            believed = gains >= errors * margins
            symmetry = candidates[int(np.argmax(np.where(believed, gains, -np.inf)))]

        by_row = np.array(list(map_tiles(lambda grid: probe(gram(symmetry, grid), self.task), GRIDS)))
        best = by_row[by_row.mean(axis=1).argmin()]
        gains, errors = _gains(by_row, best)
        allowed = np.maximum(np.array(_CREDITS) * best.mean(), errors)
        grid = GRIDS[int(np.argmax(gains + allowed >= 0))]
        self.chosen_gram = gram(symmetry, grid)
        return symmetry, grid

    def size_and_patch(self, sizes: Sequence[Size], group: str | Group | None, grid: int) -> tuple[Size, int]:
        """The first of `sizes`, and the usual patch for the grid, stay unless another is clearly better."""

        def best(options: Sequence[Option], gram: Callable[[Option], np.ndarray], margin: float) -> Option:
            if len(options) == 1:
                return options[0]
            losses = np.array(list(map_tiles(lambda each: probe(each, self.task), [gram(one) for one in options])))
            gains, errors = _gains(losses)
            return options[int(np.argmax(gains - margin * errors))]

        @cache
        def gram(size: Size, block: Block) -> np.ndarray:
            return self._gram(self._orbits(size, block, [grid], group, _NARROW))

        def scales_of(size: Size) -> np.ndarray:
            """A large image is judged with its coarse scales, which the final network sees too."""
            scales = (1, *SCALES) if min(size) > _LARGE_SIDE else (1, SCALES[0])
            return np.mean([gram(size, Block(3, scale)) for scale in scales], axis=0)

        size = best(sizes, scales_of, _SIZE_MARGIN)
        patches = patch_sizes((*size, self.images.shape[3]), grid)
        return size, best(patches, lambda patch: gram(size, Block(patch)), _PATCH_MARGIN)

    def _gram(self, orbits: np.ndarray) -> np.ndarray:
        mean = unit_gram(orbits.mean(axis=1))
        if orbits.shape[1] == 1:
            return mean
        return _MEAN_SHARE * mean + _SPREAD_SHARE * unit_gram(orbits.std(axis=1))

    def _orbits(
        self, size: Size, block: Block, grids: Sequence[int], group: str | Group | None, width: int
    ) -> np.ndarray:
        """(images, group elements, features) of one block with new templates."""
        shape = (*size, self.images.shape[3])
        images = Mapped(lambda batch: resize(batch, size), self.images, shape)
        network = fit_network(Network(block.layers(shape, grids, width), group=group), images, width, self.rng)
        return plan_orbits(network, shape, integers=True).map(images)


def _gains(losses: np.ndarray, against: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each option's (row's) mean gain, by default on the first, and its standard error."""
    gains = (losses[0] if against is None else against) - losses
    return gains.mean(axis=1), gains.std(axis=1) / np.sqrt(gains.shape[1])


def _members(group: str | Group | None, largest: str | Group | None) -> slice | list[int]:
    """Which elements of `largest` make up its subgroup."""
    if group == largest:
        return slice(None)
    if group is None:
        return [0]
    own, every = (permutations(as_group(each), (2, 2, 1)).tolist() for each in (group, largest))
    return [every.index(move) for move in own]
