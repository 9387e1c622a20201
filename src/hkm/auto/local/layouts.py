"""How fine the local reading's cells and patches are, for images and for series."""

from dataclasses import dataclass
from math import ceil, prod, sqrt
from typing import Any

import numpy as np

from hkm.auto.image.blocks import FEW_BANDS
from hkm.data.images import Images
from hkm.features.orbits import turns_axes
from hkm.layers.groups import as_group

_CELL, _FINE_CELL = 8, 4  # pixels a side; both hold whole pixels of the coarsest scale
_LEAST_CELLS = 14  # along the side of an image, below which its cells are the fine ones
_LONG = 20_000  # samples, from which a series gets longer cells and one more scale
_PATCH_NUMBERS = 120  # in a patch of a series with many channels, so that whitening stays cheap


@dataclass(frozen=True)
class Layout:
    """Inputs of `shape`, whose `patch`es are read at each of `scales`; at the finest they may be `stride` apart.

    The other fields are those of `FeatureMaps`.
    """

    shape: tuple[int, ...]
    size: tuple[int, int] | None
    cell: int
    window: int
    patch: int
    scales: tuple[int, ...]
    stride: int

    @property
    def reach(self) -> int:
        return ceil(self.patch // 2 * max(self.scales) / self.cell)

    @property
    def work(self) -> float:
        """For one input, in units of a grey pixel's. Each further channel costs about half as much again."""
        return prod(self.shape[:-1]) * (1 + self.shape[-1]) / 2


def own_side(X: Any) -> float:
    """That of a square as large as the usual image."""
    return sqrt(np.median(Images(X).sizes[:, :2], axis=0).prod())


def image_layout(whole: Any, X: Any, side: float, group: str | None) -> Layout:
    """For images of about `side` squared pixels, and no more than their own, in their own proportions."""
    sides, bands = np.median(Images(X).sizes[:, :2], axis=0), whole.intake.shape[-1]
    side = min(side, own_side(X))
    square = group is not None and turns_axes(as_group(group), 2)
    sides = np.full(2, side) if square else sides * side / sqrt(sides.prod())
    cell, window = _FINE_CELL if side < _LEAST_CELLS * _CELL else _CELL, 2
    height, width = (cell * max(2 * window, round(each / cell)) for each in sides)
    patch = 5 if bands <= FEW_BANDS else 3
    return Layout((height, width, bands), (height, width), cell, window, patch, scales=(1, 2, 4), stride=2)


def series_layout(whole: Any) -> Layout:
    """Cells, patches and scales are odd, so that they can lie symmetrically on a series of any length."""
    length, channels = whole.intake.shape
    scales = (1, 3, 9, 27) if length >= _LONG else (1, 3, 9)
    patch = int(np.clip(_PATCH_NUMBERS // channels, 3, 15)) | 1
    return Layout((length, channels), None, 3 * scales[-1], 3, patch, scales, stride=3)
