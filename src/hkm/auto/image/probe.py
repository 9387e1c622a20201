"""The responses of one narrow block, computed as they are needed and kept for every question that they answer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hkm.auto.head import unit_gram
from hkm.auto.image.blocks import Block
from hkm.features.fitting import fit_network
from hkm.features.orbits import permutations
from hkm.features.plan import plan_orbits
from hkm.features.steps import summarise
from hkm.layers import Group, Network
from hkm.layers.groups import as_group
from hkm.runtime.source import Mapped, Source

Symmetry = str | Group | None

_PATCHES = 4000  # for the whitening and the templates; a rough whitening is enough to compare settings
_MEAN_SHARE, _SPREAD_SHARE = 0.8, 0.2  # of a probe's kernel: the spread over the group only adds to the mean


class Probe:
    """`block` with `width` new templates on `images`, pooled onto each of `grids`.

    One pass under `group` gives the features of all its subgroups.
    """

    def __init__(
        self,
        images: Source,
        block: Block,
        grids: Sequence[int],
        group: Symmetry,
        width: int,
        rng: np.random.Generator,
    ) -> None:
        self.images = images
        network = Network(block.layers(images.shape[1:], grids, width), group=group)
        self.network = fit_network(network, images, width, rng, integers=True, patches=_PATCHES)
        ends = 2 * width * np.cumsum([0, *np.square(grids)])  # each template gives two signs in each cell
        self._columns = {grid: slice(start, end) for grid, start, end in zip(grids, ends, ends[1:])}
        self._passes: list[tuple[Symmetry, np.ndarray]] = []  # each one's group, and (images, elements, features)
        self._grams: dict[tuple[Symmetry, int, int], np.ndarray] = {}

    def reach(self, count: int, group: Symmetry) -> "Probe":
        """Go on to the first `count` images, on all threads. From here on only `group` and its subgroups count."""
        rows = np.arange(sum(len(orbits) for _, orbits in self._passes), count)
        if len(rows):
            compute = plan_orbits(replace(self.network, group=group), self.images.shape[1:], integers=True)
            self._passes.append((group, compute.map(Mapped(self.images.__getitem__, rows, self.images.shape[1:]))))
        return self

    def gram(self, group: Symmetry, grid: int) -> np.ndarray:
        """That of the images that have been reached."""
        key = group, grid, len(self._passes)
        if key not in self._grams:
            parts = [orbits[:, _members(group, under), self._columns[grid]] for under, orbits in self._passes]
            spread = group is not None
            features = np.concatenate([summarise(spread, part) for part in parts])
            grams = [unit_gram(half) for half in np.split(features, 1 + spread, axis=1)]
            self._grams[key] = _MEAN_SHARE * grams[0] + _SPREAD_SHARE * grams[1] if spread else grams[0]
        return self._grams[key]


def contains(larger: Symmetry, group: Symmetry) -> bool:
    """Whether one group of mirrors and quarter turns holds another."""
    return all(move in _moves(larger) for move in _moves(group))


def _members(group: Symmetry, larger: Symmetry) -> slice | list[int]:
    """Which elements of `larger` make up its subgroup."""
    return slice(None) if group == larger else [_moves(larger).index(move) for move in _moves(group)]


def _moves(group: Symmetry) -> list[list[int]]:
    return [[0, 1, 2, 3]] if group is None else permutations(as_group(group), (2, 2, 1)).tolist()
