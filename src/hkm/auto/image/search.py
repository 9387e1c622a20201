"""The image recipe's choices, each made by leave-one-out on the features of a few templates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce

import numpy as np

from hkm.auto.head import probe
from hkm.auto.image.blocks import SCALES, Block, main_patch
from hkm.auto.image.design import patch_sizes
from hkm.auto.image.intake import resize
from hkm.auto.image.probe import Probe, Symmetry, contains
from hkm.auto.race import Race, gain
from hkm.machines.task import Task
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.source import Mapped
from hkm.runtime.tiles import map_tiles

Size = tuple[int, int]

GRIDS = (1, 2, 3, 4, 6)  # cells a side; the columns grow as the square, so a finer grid would leave few templates
SYMMETRIES = (None, "flip", "flips", "c4", "d4")

# A coarse grid gains more than a fine one from the many templates of the final network, so the coarsest is taken
# whose loss with a few is within its share of the best.
_CREDITS = (0.2, 0.1, 0.1, 0.1, 0.1)
_SYMMETRY_CREDIT = 0.1  # a larger group likewise leaves the final network fewer templates, which no probe shows
_SYMMETRY_GRIDS = (1, 2, 4)  # a symmetry is judged on these together, since the grid is not chosen yet
_NARROW = 32  # templates in the probes of sizes and patches, each of which takes a pass of its own
_LARGE_SIDE = 80  # past this an image is judged at its coarsest scale too

# Standard errors by which another option must beat the usual ones.
_SYMMETRY_MARGIN = 1  # all but the left-right flip are seldom right, and a wrong one costs more than a missed one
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

    def symmetry_and_grid(self, size: Size, symmetry: Symmetry) -> tuple[Symmetry, int]:
        """One set of templates, and one pass of each image, serves both."""
        square, block = size[0] == size[1], Block(main_patch(self.images.shape[3]))
        candidates = SYMMETRIES if square else SYMMETRIES[: SYMMETRIES.index("c4")]  # turns need a square
        main = self._probe(size, block, GRIDS[:-1], candidates[-1] if symmetry == "auto" else symmetry, self.width)
        if symmetry == "auto":
            symmetry = self._symmetry(main, candidates)
        main.reach(len(self.task), symmetry)
        grams = dict(zip(GRIDS, map_tiles(lambda grid: main.gram(symmetry, grid), GRIDS[:-1])))
        losses = list(map_tiles(lambda gram: probe(gram, self._shuffled), list(grams.values())))
        if _grid(losses) == GRIDS[-2]:  # the finest has more cells than all others together, so it waits its turn
            finest = self._probe(size, block, GRIDS[-1:], symmetry, self.width).reach(len(self.task), symmetry)
            grams[GRIDS[-1]] = finest.gram(symmetry, GRIDS[-1])
            losses.append(probe(grams[GRIDS[-1]], self._shuffled))
        grid, back = _grid(losses), np.argsort(self._order)
        self.chosen_gram = grams[grid][back][:, back]
        return symmetry, grid

    def size_and_patch(self, sizes: Sequence[Size], group: Symmetry, grid: int) -> tuple[Size, int]:
        """The first of `sizes`, and the usual patch for the grid, stay unless another is clearly better."""

        @cache
        def narrow(size: Size, block: Block) -> Probe:
            return self._probe(size, block, [grid], group, _NARROW)

        @cache
        def gram(size: Size, block: Block, count: int) -> np.ndarray:
            return narrow(size, block).reach(count, group).gram(group, grid)[:count, :count]

        def of_sizes(sizes: Sequence[Size], count: int) -> list[np.ndarray]:
            return [_mean([gram(size, Block(3, scale), count) for scale in _scales(size)]) for size in sizes]

        size = Race(self._shuffled, of_sizes).winner(sizes[:1], sizes[1:], _SIZE_MARGIN)

        def of_patches(patches: Sequence[int], count: int) -> list[np.ndarray]:
            return [gram(size, Block(patch), count) for patch in patches]

        patches = patch_sizes((*size, self.images.shape[3]), grid)
        return size, Race(self._shuffled, of_patches).winner(patches[:1], patches[1:], _PATCH_MARGIN)

    def _symmetry(self, main: Probe, candidates: Sequence[str | None]) -> str | None:
        def grams(groups: Sequence[str | None], count: int) -> list[np.ndarray]:
            main.reach(count, next(each for each in candidates if all(contains(each, group) for group in groups)))
            return list(map_tiles(lambda group: _mean([main.gram(group, grid) for grid in _SYMMETRY_GRIDS]), groups))

        race = Race(self._shuffled, grams)
        winner = race.winner(candidates[:2], candidates[2:], _SYMMETRY_MARGIN, _SYMMETRY_CREDIT)
        self.symmetry_scores = {group or "none": score for group, score in race.scores(winner).items()}
        return winner

    def _probe(self, size: Size, block: Block, grids: Sequence[int], group: Symmetry, width: int) -> Probe:
        sample = self.images
        images = Mapped(lambda rows: resize(sample[rows], size), self._order, (*size, sample.shape[3]))
        return Probe(images, block, grids, group, width, self.rng)

    @cached_property
    def _order(self) -> np.ndarray:
        """A race takes the first examples for its heat."""
        return shuffle_rows(len(self.task), self.rng)

    @cached_property
    def _shuffled(self) -> Task:
        return self.task[self._order]


def _grid(losses: Sequence[np.ndarray]) -> int:
    """Given the examples' losses on the first few grids."""
    best = min(losses, key=np.mean)
    return next(
        grid
        for grid, credit, own in zip(GRIDS, _CREDITS, losses)
        if own.mean() <= (1 + credit) * best.mean() or gain(best, own, -1) >= 0
    )


def _scales(size: Size) -> tuple[int, ...]:
    """A large image is judged with its coarse scales, which the final network sees too."""
    return (1, *SCALES) if min(size) > _LARGE_SIDE else (1, SCALES[0])


def _mean(grams: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.add, grams) / len(grams)
