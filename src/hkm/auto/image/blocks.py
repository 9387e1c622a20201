"""The networks of the image recipe, sized from a count of operations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from hkm.layers import Concat, Dense, Flatten, Group, Network, PatchNorm, Pool, Ramps, Root, SmoothPool
from hkm.layers.base import Layer, Shape, chain_shape
from hkm.layers.groups import as_group

_FLOOR = 1e-3  # under each root, where responses are of order 0.1
_LEAST_SIDE = 12
_WIDEST = 1024
_LARGE = 7
_VARIED_WORK = 1.6  # times the usual work, for a network with the varied blocks too


@dataclass(frozen=True)
class Block:
    """Patches of one `size`, `stride` apart, on the image shrunk by `scale`. With `inner` templates, those make a
    first layer whose local averages are the patches of a second. `share` is the block's part of the work.

    Those averages have `cells` a side, if not the usual number, and the second layer sees a `window` of them.
    A `contrary` block keeps its patches' mean where others drop it, and the reverse, and has a high threshold.
    """

    size: int
    scale: int = 1
    stride: int = 1
    inner: int = 0
    share: float = 1.0
    cells: int = 0
    window: int = 1
    contrary: bool = False

    def layers(self, shape: Shape, grids: Sequence[int], width: int) -> list[Layer]:
        """The block with `width` templates, pooled onto each of `grids`."""
        fine = max(grids) > 1
        layers = _shrink(shape, [round(side / self.scale) or 1 for side in shape[:2]])
        # Large patches are for faint shapes in noise, which whitening would raise and a high threshold keeps out.
        whiten, threshold = (1.0, 1.5) if self.size >= _LARGE else (0.03, 1.25) if fine else (0.01, 0.75)
        # Coarse patches keep their mean, and so carry brightness and colour.
        center, threshold = (self.scale > 1, 1.75) if self.contrary else (self.scale == 1, threshold)
        layers += [PatchNorm(self.size, stride=self.stride, center=center, whiten=whiten)]
        sides = chain_shape(layers, shape, 0)
        if self.inner:
            layers += [Dense(width=self.inner, templates="data"), Ramps(threshold=0.5)]
            layers += [*_boxes(sides, self._cells(fine)), Root(floor=_FLOOR)]
            layers += [PatchNorm(self.window, center=False, whiten=1.0 if fine else 0.1)]
            layers += [Dense(width=width, templates="data"), Ramps()]
        else:
            layers += [Dense(width=width, templates="data"), Ramps(threshold=threshold)]
            layers += _boxes(sides, 2 * max(grids)) if fine else []
        ends = [[SmoothPool(grid, sigma=0.4 if grid > 1 else 0), Root(floor=_FLOOR), Flatten()] for grid in grids]
        return layers + (ends[0] if len(ends) == 1 else [Concat(*ends)])

    def work(self, shape: Shape, order: int, grid: int, width: int) -> float:
        """Roughly the multiply-adds per image, counting a nonlinearity and its pooling as eleven."""
        positions, depth = prod(shape[:2]) / (self.scale * self.stride) ** 2, self.size**2 * shape[2]
        per_template = 1.25 * depth / min(order, 4) + 11
        first = positions * (order * (self.inner or width) * per_template + depth * (depth + 32))
        inputs = 2 * self.inner * self.window**2
        second = self._cells(grid > 1) ** 2 * inputs * (inputs + 64 + width * 1.1)
        return first + order * (2 * second + 250 * grid**2 * width)

    def _cells(self, fine: bool) -> int:
        """The side of the second layer's input."""
        return self.cells or (8 if fine else 4)


def patch_sizes(shape: Shape, grid: int) -> tuple[int, ...]:
    """The sizes worth trying for the main patches, the usual one first."""
    usual = (3,) if shape[2] > 4 or _sparse(shape, grid) else (5, 3) if grid > 1 else (3, 5)
    return (*usual, _LARGE) if Block(_LARGE).work(shape, 8, 1, 32) <= 5e7 else usual


def design(
    shape: Shape,
    group: str | Group | None,
    grid: int,
    patch: int,
    work: float,
    columns: float,
    *,
    depth: int,
    spread: bool,
) -> Network:
    """The widest network that takes about `work` multiply-adds per image and gives about `columns` features.

    `depth` blocks have two layers.
    """
    order = as_group(group).order(shape) if group else 1
    largest = 5 if shape[2] <= 4 else 3
    if _sparse(shape, grid) and patch < _LARGE:  # patches of the image's parity keep the windows symmetric
        blocks = [Block(4 + shape[0] % 2, stride=2)]
        firsts = [Block(3), *blocks]
    else:
        blocks = firsts = [Block(patch), Block(3 if patch > 3 else 5 if largest == 5 else 2, share=0.3)]
    scales = [scale for scale in (2, 4) if min(shape[:2]) >= _LEAST_SIDE * scale]
    blocks = blocks + [Block(largest, scale, share=(1.0 if grid == 1 else 0.5) / (scale // 2) ** 2) for scale in scales]

    def cost(block: Block, width: int) -> float:
        return block.work(shape, order, grid, width)

    def least_width(block: Block) -> int:
        return 256 if block.inner and grid == 1 else 32

    def deepened(kind: Block) -> Block:
        options = [replace(kind, inner=inner, share=1.5) for inner in (256, 192, 128, 96, 64, 32)]
        affordable = (each for each in options if cost(each, 0) < work / (2 + 2 * depth))
        return next(affordable, options[-1])

    blocks += [deepened(kind) for kind in firsts[:depth]]
    if depth > 1 and grid == 1 and scales:  # under global pooling, more kinds of block gain more than more templates
        main = blocks[0]
        varied = blocks + [Block(3, scale, share=1 / scale, contrary=True) for scale in (1, *scales)]
        varied += [deepened(replace(main, cells=2)), replace(main, inner=32, cells=8, window=2, share=1.5)]
        if sum(cost(block, least_width(block)) for block in varied) <= _VARIED_WORK * work:
            blocks, work = varied, _VARIED_WORK * work

    per_template = 2 * grid**2 * (2 if spread else 1)
    branches, left = {}, sum(block.share for block in blocks)
    # The cheapest go first, and what they leave of the work goes to the rest.
    for block in sorted(blocks, key=lambda block: cost(block, 256) / block.share):
        fixed, each, part = cost(block, 0), cost(block, 1) - cost(block, 0), block.share / left
        width = min((work * part - fixed) / each, columns * part / per_template, _WIDEST * block.share)
        if width < 28 and block.share < 0.5:
            left -= block.share
            continue
        width = max(least_width(block), 32 * round(width / 32))
        branches[block] = block.layers(shape, [grid], width)
        work, columns, left = work - fixed - width * each, columns - width * per_template, left - block.share
    kept = [branches[block] for block in blocks if block in branches]
    return Network([Concat(*kept)], group=group, spread=spread)


def _sparse(shape: Shape, grid: int) -> bool:
    """Whether pooling is so wide that every other position is enough."""
    return min(shape[:2]) >= 24 * max(grid, 2) and shape[0] % 2 == shape[1] % 2


def _shrink(shape: Shape, cells: Sequence[int]) -> list[Layer]:
    """Box averages onto a grid, which are symmetric at any size."""
    if any(side % count for side, count in zip(shape, cells)):
        return [SmoothPool(_either(cells), sigma=0)]
    factors = [side // count for side, count in zip(shape, cells)]
    return [Pool(_either(factors))] if max(factors) > 1 else []


def _boxes(shape: Shape, about: int) -> list[Layer]:
    """Shrink to about so many cells a side, by a whole factor where one is near."""

    def cells(side: int) -> int:
        near = [count for count in range(max(2, about - 1), about + 3) if side % count == 0]
        return min(near, key=lambda count: abs(count - about)) if near else min(side, about)

    return _shrink(shape, [cells(side) for side in shape[:2]])


def _either(pair: Sequence[int]) -> int | tuple[int, ...]:
    return pair[0] if pair[0] == pair[1] else tuple(pair)
