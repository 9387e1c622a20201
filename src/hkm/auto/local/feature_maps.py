"""Fine feature maps of inputs of any size, computed in overlapping tiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product
from math import prod

import numpy as np

from hkm.auto.maps import Extent
from hkm.features.plan import Plan, plan_orbits
from hkm.layers import Network
from hkm.layers.base import Shape
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.tiles import rows_per_tile

_PLANS = 8  # that are kept, one for each shape of tile
_TILE_BYTES = 16e6  # of a tile's maps under the whole group: large, since its rim is computed twice


@stored
@dataclass(frozen=True)
class FeatureMaps:
    """Features of each window of `window` cells a side, where a cell has `cell` pixels or samples a side.

    `network` gives `width` numbers for each cell, and looks no farther than `reach` cells beyond it. Its maps of the
    input's transforms under `group` are turned back and averaged, so the maps of a moved input are the moved maps. A
    feature is then m / sqrt(m + floor), where m is the mean of those numbers over a window.

    An image is first resized to `size`, a whole number of cells. A series has no `size`. It is continued at both ends
    by its point reflection, which adds no kink: evenly to a whole number of cells, and then by `reach` cells, whose
    maps are dropped. Where rare patches are sought, the seam would pass for one, so `blind_ends` zeroes its two cells.
    """

    size: tuple[int, int] | None
    cell: int
    window: int
    reach: int
    group: str | None
    network: Network
    width: int
    floor: float
    blind_ends: bool = False

    def grid(self, sides: Shape) -> tuple[int, ...]:
        """The number of windows along each axis of an input with these `sides`."""
        return tuple(self._cells(side) - self.window + 1 for side in sides)

    def edges(self, sides: Shape, extent: Extent, parts: int = 1) -> tuple[np.ndarray, ...]:
        """The edges of the windows' places, each cut into `parts`, for an input that is `extent` of the user's."""

        def along(side: int, windows: int, start: int, stop: int) -> np.ndarray:
            inner = side / 2 + self.cell * (np.arange(1, windows * parts) / parts - windows / 2)
            return start + np.concatenate([[0], inner, [side]]) * (stop - start) / side

        return tuple(along(side, windows, *ends) for side, windows, ends in zip(sides, self.grid(sides), extent))

    def __call__(self, item: np.ndarray, then: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(*grid, columns), where `then` takes a tile's features (windows, width) to columns."""
        grid, margin = self.grid(item.shape[:-1]), self.reach * (self.size is None)
        if self.size is None:
            more = (self._cells(len(item)) * self.cell - len(item)) // 2 + margin * self.cell
            item = np.pad(item, ((more, more), (0, 0)), "reflect", reflect_type="odd")
        rim = 2 * self.reach + self.window - 1
        room = rows_per_tile(4 * self.width * self._order, ideal_bytes=_TILE_BYTES, most=1 << 20)
        most = max(2 * rim + 1, int(room ** (1 / len(grid))))
        out = None
        for parts in product(*(self._cuts(side // self.cell, margin, most) for side in item.shape[:-1])):
            read, kept, written = zip(*parts)
            ends = [0] * (written[0].start == 0) + [-1] * (written[0].stop == grid[0])
            features = self._tile(item[read], kept, ends if self.blind_ends else [])
            columns = then(features.reshape(-1, self.width)).reshape(*features.shape[:-1], -1)
            out = np.empty((*grid, columns.shape[-1]), np.float32) if out is None else out
            out[written] = columns
        assert out is not None
        return out

    def _cells(self, side: int) -> int:
        """Enough to cover `side` and to hold a window, with as much to spare at one end as at the other."""
        cells = max(-(-side // self.cell), self.window)
        return cells + (cells * self.cell - side) % 2

    def _cuts(self, cells: int, margin: int, most: int) -> Iterator[tuple[slice, slice, slice]]:
        """For tiles of one length along an axis: the pixels to read, the cells to keep, and the windows they give."""
        windows, rim = cells - 2 * margin - self.window + 1, 2 * self.reach + self.window - 1
        step = windows if cells <= most else -(-windows // -(-windows // (most - rim)))
        length = min(cells, step + rim)
        for first in range(0, windows, step):
            count = min(step, windows - first)
            start = min(max(first + margin - self.reach, 0), cells - length)
            inside = first + margin - start
            yield (
                slice(start * self.cell, (start + length) * self.cell),
                slice(inside, inside + count + self.window - 1),
                slice(first, first + count),
            )

    def _tile(self, pixels: np.ndarray, kept: tuple[slice, ...], blind: list[int]) -> np.ndarray:
        compute, ways_back = self._plans(pixels.shape)
        first, *others = compute(pixels[None])[0]
        maps = first.reshape(-1, self.width)
        for moved, back in zip(others, ways_back[1:]):
            maps += moved.reshape(-1, self.width)[back]
        maps = maps.reshape(first.shape)[kept]
        maps[blind] = 0
        for axis in range(maps.ndim - 1):
            lines = np.moveaxis(maps, axis, 0)
            count = len(lines) - self.window + 1
            maps = np.moveaxis(sum((lines[at : at + count] for at in range(1, self.window)), lines[:count]), 0, axis)
        maps = maps / np.float32(self._order * self.window ** (maps.ndim - 1))
        return maps / np.sqrt(maps + np.float32(self.floor))

    @cached_property
    def _plans(self) -> Callable[[Shape], tuple[Plan, np.ndarray]]:
        return lru_cache(_PLANS)(partial(_planned, Network(self.network.layers, group=self.group)))

    @cached_property
    def _order(self) -> int:
        return 1 if self.group is None else as_group(self.group).order((2,) * (2 if self.size is None else 3))


def _planned(network: Network, shape: Shape) -> tuple[Plan, np.ndarray]:
    """The plan, and for each element of the group the place to which it moves each cell."""
    compute = plan_orbits(network, shape)
    grid = compute.shape[1:-1]
    cells = np.arange(prod(grid)).reshape(1, *grid, 1)
    moved = cells if network.group is None else np.abs(as_group(network.group).orbit(cells))
    return compute, np.argsort(moved.reshape(-1, prod(grid)), axis=1)
