"""The blocks that the image recipe's networks are made of, and the operations that each takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from hkm.layers import Concat, Dense, Flatten, PatchNorm, Pool, Ramps, Root, SmoothPool
from hkm.layers.base import Layer, Shape, chain_shape

SCALES = (2, 4)  # factors by which coarse blocks shrink the image
LARGE_PATCH = 7  # pixels a side; anything larger is seen by the coarse blocks, at less cost
FEW_BANDS = 4  # grey or colour; with more, a 3 x 3 patch already holds many numbers


class _Response(NamedTuple):
    """The `whiten` of a block's PatchNorm, which whitens less as it grows, and the `threshold` of its Ramps."""

    whiten: float
    threshold: float


_GLOBAL = _Response(whiten=0.01, threshold=0.75)  # a mean over the whole image averages out the noise of faint detail
_GRID = _Response(whiten=0.03, threshold=1.25)  # a cell averages fewer positions
# Large patches are for faint shapes in noise, which whitening would raise and a high threshold keeps out.
_LARGE = _Response(whiten=1.0, threshold=1.5)
_CONTRARY_THRESHOLD = 1.75  # only the best matches pass, so the block adds something that the others lack
_INNER_THRESHOLD = 0.5  # low, so that a second layer has a dense input

# The second layer's input, under global pooling and under a grid: its cells a side, and its `whiten`.
# A grid needs finer cells, since each of its own must hold some of them.
_GLOBAL_CELLS, _GLOBAL_WHITEN = 4, 0.1
_GRID_CELLS, _GRID_WHITEN = 8, 1.0
_GLOBAL_SECOND_THRESHOLD, _GRID_SECOND_THRESHOLD = 1.0, 0.9  # sparse responses lose less in pooling
_INNER_OVERLAP = 0.5  # the sigma of a first layer's cells, where they overlap

_FLOOR = 1e-3  # under each root, where responses are of order 0.1
_OVERLAP = 0.4  # the sigma of a grid's cells, so that a small shift moves a response only gradually to the next
_BOXES_PER_CELL = 2  # plain boxes come first, which the compiled loop sums as it goes

# What things cost, in multiply-adds of a large matrix product.
_THIN_PRODUCT = 1.25  # each multiply-add with a patch
_MOST_MIRRORS = 4  # responses that one product's multiplications can give
_RESPONSE = 11  # a nonlinearity and its pooling
_GATHER, _SECOND_GATHER = 32, 64  # reading and normalising one number of a patch, in the first and the second layer
_SECOND_PRODUCT = 1.1  # each multiply-add of the second layer, with its share of the nonlinearity
_OUTPUT = 250  # a template's cell in the steps that NumPy does: smoothing, the root and the mean over the group


def main_patch(bands: int) -> int:
    """The largest of the usual patches for images with so many bands."""
    return 5 if bands <= FEW_BANDS else 3


@dataclass(frozen=True)
class Block:
    """Patches of one `size`, `stride` apart, on the image shrunk by `scale`. With `inner` templates, those make a
    first layer whose local averages are the patches of a second. `share` is the block's part of the work.

    Those averages have `cells` a side, if not the usual number, and the second layer sees a `window` of them.
    If they `overlap`, the second layer depends less on where the cells' edges fall.
    A `contrary` block keeps its patches' mean where others drop it, and the reverse, and has a high threshold.
    """

    size: int
    scale: int = 1
    stride: int = 1
    inner: int = 0
    share: float = 1.0
    cells: int = 0
    window: int = 1
    overlap: bool = False
    contrary: bool = False

    def layers(self, shape: Shape, grids: Sequence[int], width: int) -> list[Layer]:
        """The block with `width` templates, pooled onto each of `grids`."""
        on_grid = max(grids) > 1
        response = self._response(on_grid)
        coarse = self.scale > 1  # coarse patches keep their mean, and so carry brightness and colour
        center = coarse if self.contrary else not coarse
        layers = _shrink(shape, [round(side / self.scale) or 1 for side in shape[:2]])
        layers += [PatchNorm(self.size, stride=self.stride, center=center, whiten=response.whiten)]
        sides = chain_shape(layers, shape, 0)
        if self.inner:
            layers += [Dense(width=self.inner, templates="data"), Ramps(threshold=_INNER_THRESHOLD)]
            layers += [*self._inner_pooling(sides, on_grid), Root(floor=_FLOOR)]
            layers += [PatchNorm(self.window, center=False, whiten=_GRID_WHITEN if on_grid else _GLOBAL_WHITEN)]
            threshold = _GRID_SECOND_THRESHOLD if on_grid else _GLOBAL_SECOND_THRESHOLD
            layers += [Dense(width=width, templates="data"), Ramps(threshold=threshold)]
        else:
            layers += [Dense(width=width, templates="data"), Ramps(threshold=response.threshold)]
            layers += _boxes(sides, _BOXES_PER_CELL * max(grids)) if on_grid else []
        ends = [[SmoothPool(grid, sigma=_OVERLAP if grid > 1 else 0), Root(floor=_FLOOR), Flatten()] for grid in grids]
        return layers + (ends[0] if len(ends) == 1 else [Concat(*ends)])

    def work(self, shape: Shape, order: int, grid: int, width: int) -> float:
        """Roughly the multiply-adds per image, under a group of `order` elements."""
        positions = prod(shape[:2]) / (self.scale * self.stride) ** 2
        depth = self.size**2 * shape[2]
        per_template = _THIN_PRODUCT * depth / min(order, _MOST_MIRRORS) + _RESPONSE
        whitening = depth * (depth + _GATHER)
        first = positions * (order * (self.inner or width) * per_template + whitening)
        inputs = 2 * self.inner * self.window**2  # both signs of each inner template
        second = (
            (self._cells(grid > 1) - self.window + 1) ** 2
            * inputs
            * (inputs + _SECOND_GATHER + width * _SECOND_PRODUCT)
        )
        first += order * _OUTPUT * self.inner * self._inner_boxes(grid > 1) ** 2 * self.overlap
        return first + order * (2 * second + _OUTPUT * grid**2 * width)

    def _response(self, on_grid: bool) -> _Response:
        response = _GRID if on_grid else _GLOBAL
        if self.size >= LARGE_PATCH:
            response = _LARGE
        return response._replace(threshold=_CONTRARY_THRESHOLD) if self.contrary else response

    def _inner_pooling(self, sides: Shape, on_grid: bool) -> list[Layer]:
        cells = self._cells(on_grid)
        if not self.overlap or min(sides[:2]) <= cells:
            return _boxes(sides, cells)
        return [*_boxes(sides, self._inner_boxes(on_grid)), SmoothPool(cells, sigma=_INNER_OVERLAP)]

    def _inner_boxes(self, on_grid: bool) -> int:
        """About how many plain boxes a side come before cells that overlap."""
        return 3 * self._cells(on_grid) // 2 + 2

    def _cells(self, on_grid: bool) -> int:
        """The side of the second layer's input."""
        return self.cells or (_GRID_CELLS if on_grid else _GLOBAL_CELLS)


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
