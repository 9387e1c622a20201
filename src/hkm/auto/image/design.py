"""The network of the image recipe: which blocks it has, and their widths, from a count of operations."""

from dataclasses import dataclass, replace

from hkm.auto.image.blocks import FEW_BANDS, LARGE_PATCH, SCALES, Block, main_patch
from hkm.layers import Concat, Group, Network
from hkm.layers.base import Shape
from hkm.layers.groups import as_group

_LEAST_SIDE = 12  # of a shrunk image: a smaller one has too few patches to pool
_SPARSE_SIDE = 24  # pixels in a pooling cell, from which every other position is enough
_LARGE_PATCH_WORK = 5e7  # at most, for its narrowest block under d4, or the large patch is not tried
_LEAST_WINDOWED_SIDE = 24  # pixels, for a second layer's window to be a small part of the image
_OVERLAP_WORK = 1.4  # times a first layer's work, where its cells overlap
_VARIED_WORK = 1.6  # times the usual work, for a network with the varied blocks too

# Shares of the work, beside 1 for the main block.
_SECOND_PATCH_SHARE = 0.3  # a second size sees much the same as the first
_COARSE_GRID_SHARE = 0.5  # a grid already tells of the coarse layout
_DEEP_SHARE = 1.5  # two layers have more to pay for
_MINOR_SHARE = 0.5  # a block with less is dropped if it would be too narrow

# Widths, in templates.
_UNIT = 32  # they are multiples of this, which fills the compiled loop's vectors
_TOO_NARROW = 28  # clearly short of one unit
_USUAL = 256  # at which the blocks' costs are compared
_FEWEST_GLOBAL_DEEP = 256  # a second layer under global pooling gives few columns, and its first is paid for already
_WIDEST = 1024  # for a share of 1: more templates of one kind add little
_INNER_WIDTHS = (256, 192, 128, 96, 64, 32)  # for a first layer, which takes the widest that it can afford
_WINDOWS = ((10, 3), (8, 2))  # the cells a side of a second layer's input, and of its window; the largest first


def patch_sizes(shape: Shape, grid: int) -> tuple[int, ...]:
    """The sizes worth trying for the main patches, the usual one first."""
    sizes = [5, 3] if grid > 1 else [3, 5]
    if shape[2] > FEW_BANDS or _sparse(shape, grid):
        sizes = [3]
    if Block(LARGE_PATCH).work(shape, order=8, grid=1, width=_UNIT) <= _LARGE_PATCH_WORK:
        sizes.append(LARGE_PATCH)
    return tuple(sizes)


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
    sizer = _Sizer(shape, as_group(group).order(shape) if group else 1, grid)
    # Only coarse blocks see brightness and colour, so the smallest image has one too.
    scales = [scale for scale in SCALES if scale == SCALES[0] or min(shape[:2]) >= _LEAST_SIDE * scale]
    blocks, to_deepen = _full_size_blocks(shape, grid, patch)
    coarse_share = 1.0 if grid == 1 else _COARSE_GRID_SHARE
    for scale in scales:  # a coarser one has fewer positions, and needs that much less work for the same width
        blocks.append(Block(main_patch(shape[2]), scale, share=coarse_share / (scale // SCALES[0]) ** 2))
    first_layer_work = work / (2 + 2 * depth)  # so that all first layers together stay under half
    if depth > 1 and grid > 1 and len(to_deepen) == 2 and min(shape[:2]) >= _LEAST_WINDOWED_SIDE:
        # Under a grid, a second layer that sees neighbouring cells gains more than a second size of patch does.
        main, other = (replace(block, overlap=True) for block in to_deepen)
        blocks = [blocks[0], *(block for block in blocks if block.scale > 1)]
        blocks += [sizer.deepened(main, _OVERLAP_WORK * first_layer_work), sizer.windowed(other, work / 3)]
    else:
        blocks += [sizer.deepened(block, first_layer_work) for block in to_deepen[:depth]]
    if depth > 1 and grid == 1:  # under global pooling, more kinds of block gain more than more templates
        main = blocks[0]
        varied = blocks + [Block(3, scale, share=1 / scale, contrary=True) for scale in (1, *scales)]
        varied.append(sizer.deepened(replace(main, cells=2), first_layer_work))
        varied.append(replace(main, inner=_UNIT, cells=8, window=2, share=_DEEP_SHARE))
        if sum(sizer.cost(block, sizer.least_width(block)) for block in varied) <= _VARIED_WORK * work:
            blocks, work = varied, _VARIED_WORK * work
    per_template = 2 * grid**2 * (2 if spread else 1)  # both signs in each cell, for the mean and the spread
    widths = sizer.widths(blocks, work, columns, per_template)
    branches = [block.layers(shape, [grid], widths[block]) for block in blocks if block in widths]
    return Network([Concat(*branches)], group=group, spread=spread)


def _full_size_blocks(shape: Shape, grid: int, patch: int) -> tuple[list[Block], list[Block]]:
    """The blocks of one layer on the image as it is, the main one first; and those that may get a second layer."""
    if _sparse(shape, grid) and patch < LARGE_PATCH:
        strided = Block(4 + shape[0] % 2, stride=2)  # patches of the image's parity keep the windows symmetric
        return [strided], [Block(3), strided]
    beside_three = 5 if shape[2] <= FEW_BANDS else 2
    other = 3 if patch > 3 else beside_three
    blocks = [Block(patch), Block(other, share=_SECOND_PATCH_SHARE)]
    return blocks, blocks.copy()


def _sparse(shape: Shape, grid: int) -> bool:
    """Whether pooling is so wide that every other position is enough."""
    return min(shape[:2]) >= _SPARSE_SIDE * max(grid, 2) and shape[0] % 2 == shape[1] % 2


@dataclass(frozen=True)
class _Sizer:
    """Gives blocks their widths, for images of `shape` under a group of `order` elements, pooled onto `grid`."""

    shape: Shape
    order: int
    grid: int

    def cost(self, block: Block, width: int) -> float:
        return block.work(self.shape, self.order, self.grid, width)

    def least_width(self, block: Block) -> int:
        return _FEWEST_GLOBAL_DEEP if block.inner and self.grid == 1 else _UNIT

    def deepened(self, block: Block, work: float) -> Block:
        """`block` as the first of two layers, as wide as `work` allows."""
        options = [replace(block, inner=inner, share=_DEEP_SHARE) for inner in _INNER_WIDTHS]
        return next((option for option in options if self.cost(option, 0) < work), options[-1])

    def windowed(self, block: Block, work: float) -> Block:
        """`block` as a narrow first layer, under a second with as large a window as `work` allows."""
        options = [replace(block, inner=_UNIT, cells=cells, window=size, share=_DEEP_SHARE) for cells, size in _WINDOWS]
        return next((option for option in options if self.cost(option, 0) < work), options[-1])

    def widths(self, blocks: list[Block], work: float, columns: float, per_template: int) -> dict[Block, int]:
        """Share out the work and the columns. The cheapest blocks go first, and what they leave goes to the rest."""
        widths, shares_left = {}, sum(block.share for block in blocks)
        for block in sorted(blocks, key=lambda block: self.cost(block, _USUAL) / block.share):
            fixed = self.cost(block, 0)
            each = self.cost(block, 1) - fixed
            part = block.share / shares_left
            shares_left -= block.share
            by_work, by_columns = (work * part - fixed) / each, columns * part / per_template
            width = min(by_work, by_columns, _WIDEST * block.share)
            if width < _TOO_NARROW and block.share < _MINOR_SHARE:
                continue
            widths[block] = max(self.least_width(block), _UNIT * round(width / _UNIT))
            work = work - fixed - widths[block] * each
            columns -= widths[block] * per_template
        return widths
