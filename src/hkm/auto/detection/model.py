"""What every fitted detector is: maps of features, each compared cell by cell with a memory of good ones.

At each scale, the cells' distances from the memory are blurred, and the peak of that map is standardised. An input's
score is the highest of these, so it counts how many usual spreads its oddest place lies above that of a usual good
input. Under a symmetry, each scale's peak is first averaged over the input's transforms.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import ndimage

from hkm.auto.detection.memory import Memory
from hkm.auto.maps import EvidenceMap, Extent
from hkm.auto.previews import Preview
from hkm.auto.recipe import Settings
from hkm.layers import Group, Network
from hkm.layers.groups import as_group
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

_MOST_TRANSFORMS = 16  # each costs a whole pass
_BYTES_PER_NUMBER = 160  # of an input, for the responses that it gives


@stored
@dataclass(frozen=True)
class Scale:
    """A `memory`, the `blur` of its map (a Gaussian's deviation in cells, with zeros beyond the edges), and the
    `centre` and the `spread` of the peaks of good examples."""

    memory: Memory
    blur: float
    centre: float = 0.0
    spread: float = 1.0

    def oddness(self, maps: np.ndarray) -> np.ndarray:
        """(n, transforms, *cells), for features (n, transforms, *cells, features)."""
        points = self.memory.coordinates(maps.reshape(-1, maps.shape[-1]), places(maps))
        distances = self.memory.distances(points).reshape(maps.shape[:-1]).astype(np.float64)
        if self.blur:
            distances = ndimage.gaussian_filter(distances, self.blur, mode="constant", axes=range(2, distances.ndim))
        return (distances - self.centre) / self.spread


def places(maps: np.ndarray) -> np.ndarray:
    """The centre of each cell of `maps` (n, transforms, *cells, features), from 0 to 1 along each axis."""
    cells = maps.shape[2:-1]
    centres = (np.indices(cells).reshape(len(cells), prod(cells)).T + 0.5) / cells
    return np.tile(centres.astype(np.float32), (prod(maps.shape[:2]), 1))


def peaks(oddness: np.ndarray) -> np.ndarray:
    """Each input's highest value, averaged over its transforms."""
    return oddness.reshape(*oddness.shape[:2], -1).max(axis=2).mean(axis=1)


class DetectorModel(ABC):
    """A stored, frozen dataclass that holds all its preprocessing. Its `scales` run from the finest."""

    scales: tuple[Scale, ...]
    choices: dict[str, str]

    most_items: ClassVar[int]  # in a tile

    @abstractmethod
    def inputs(self, X: Any) -> Any:
        """Float32 items, made as they are indexed. Those of unequal shapes come as a list."""

    @abstractmethod
    def maps(self, items: np.ndarray) -> list[np.ndarray]:
        """For each scale, the features (n, *cells, features) of a batch of `inputs`, on the calling thread."""

    @abstractmethod
    def extents(self, X: Any) -> list[Extent]:
        """The part of each input that its maps cover."""

    @abstractmethod
    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """Something for people to look at, for each input at `rows`."""

    # What a kind of data may lack.
    group: str | Group | None

    @property
    def gain(self) -> str | None:
        return None

    @property
    def first_network(self) -> Network | None:
        return None

    @property
    def column_count(self) -> int | None:
        return None

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return None

    def tiles(self, inputs: Any, count: int) -> list[slice]:
        return spans(count, rows_per_tile(_BYTES_PER_NUMBER * prod(inputs.shape[1:]), most=self.most_items))

    def orbit_maps(self, items: Any) -> Iterator[list[np.ndarray]]:
        """For each run of `items` of one shape, each scale's features (n, transforms, *cells, features)."""
        for batch in [items] if isinstance(items, np.ndarray) else [item[None] for item in items]:
            if self.group is None:
                yield [maps[:, None] for maps in self.maps(batch)]
                continue
            group = as_group(self.group)
            moved = (np.ascontiguousarray(group.act(batch, each)) for each in range(group.order(batch.shape[1:])))
            yield [np.stack(maps, axis=1) for maps in zip(*map(self.maps, moved))]

    def scores(self, X: Any) -> np.ndarray:
        """How odd each input is."""
        return np.concatenate([_highest(oddness) for oddness in self._oddness(X, "Scoring")])

    def locate(self, X: Any, threshold: float) -> list[EvidenceMap]:
        """Maps whose peaks are the `scores` less the `threshold`."""
        extents = self.extents(X)
        maps = (each for oddness in self._oddness(X, "Locating") for each in _joined(oddness))
        return [EvidenceMap.over(values[..., None] - threshold, extent) for values, extent in zip(maps, extents)]

    def _oddness(self, X: Any, label: str) -> Iterator[list[np.ndarray]]:
        inputs = self.inputs(X)
        work = partial(self._tile_oddness, inputs)
        for runs in map_tiles(work, self.tiles(inputs, len(inputs)), label=label, portable=True):
            yield from runs

    def _tile_oddness(self, inputs: Any, span: slice) -> list[list[np.ndarray]]:
        return [list(map(Scale.oddness, self.scales, maps)) for maps in self.orbit_maps(inputs[span])]


def _highest(oddness: Sequence[np.ndarray]) -> np.ndarray:
    return np.max([peaks(each) for each in oddness], axis=0)


def _joined(oddness: Sequence[np.ndarray]) -> np.ndarray:
    """One map (n, *cells) of the inputs as they were given, on the finest grid, whose peaks are their scores.

    A coarser scale, which only series have, passes each cell's value to the oddest fine cell within it.
    """
    joined = fine = oddness[0][:, 0]
    for coarse in oddness[1:]:
        within = np.arange(fine.shape[1]) * coarse.shape[2] // fine.shape[1]
        tops = np.maximum.reduceat(fine, np.searchsorted(within, np.arange(coarse.shape[2])), axis=1)
        joined = np.maximum(joined, fine + (coarse[:, 0] - tops)[:, within])
    return (joined.T + (_highest(oddness) - peaks(joined[:, None]))).T


def checked_group(symmetry: str | Group | None, shape: tuple[int, ...]) -> str | Group | None:
    """Good examples cannot show that a mirrored or turned one is good too, so "auto" is none."""
    if symmetry in ("auto", None):
        return None
    if (order := as_group(symmetry).order(shape)) > _MOST_TRANSFORMS:
        raise InputError(
            f"A detector scores every transform of an input, and symmetry={symmetry!r} has {order:,}. Give a group of "
            f"at most {_MOST_TRANSFORMS}, or none: local features already allow for shifts."
        )
    return symmetry


class Fitted(NamedTuple):
    """A `model`, and the `scores` of the training examples at `rows`, each by a memory that had not seen it."""

    model: DetectorModel
    rows: np.ndarray
    scores: np.ndarray


DetectorRecipe = Callable[[Any, np.ndarray | None, Settings], Fitted]  # given X and each example's group
