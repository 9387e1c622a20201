"""What `locate` returns: values on a grid of cells that lies over one input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hkm.runtime.codec import stored

Extent = Sequence[tuple[int, int]]  # along each axis of an input, the first pixel or sample and the one after the last

_SPOT_CELLS = 5  # a side of the neighbourhood whose highest cell is a spot, so that one thing is not listed twice


class Spot(NamedTuple):
    """A peak of a map: its `value`, and the `centre` of its cell along each axis, in pixels or samples."""

    value: float
    centre: tuple[float, ...]


@stored
@dataclass(frozen=True)
class EvidenceMap:
    """`values` are (rows, columns, outputs) for an image and (cells, outputs) for a series; above 0 speaks for one.

    `edges` has a rising array for each axis, one longer than its cells, in the input's own pixels or samples: cell
    (i, j) covers `edges[0][i] <= y < edges[0][i + 1]` and `edges[1][j] <= x < edges[1][j + 1]`.

    >>> found = EvidenceMap.over(np.array([[0.0], [3.0], [1.0]]), [(0, 30)])
    >>> found.edges, found.spots(0, 1)
    ((array([ 0., 10., 20., 30.]),), [Spot(value=3.0, centre=(15.0,))])
    """

    values: np.ndarray
    edges: tuple[np.ndarray, ...]

    @classmethod
    def over(cls, values: np.ndarray, extent: Extent) -> "EvidenceMap":
        """The map whose cells divide `extent` evenly."""
        edges = (np.linspace(start, stop, cells + 1) for (start, stop), cells in zip(extent, values.shape))
        return cls(np.asarray(values, np.float32), tuple(edges))

    @property
    def centres(self) -> tuple[np.ndarray, ...]:
        return tuple((edges[:-1] + edges[1:]) / 2 for edges in self.edges)

    def spots(self, output: int, count: int) -> list[Spot]:
        """Up to `count` peaks of one output, the highest first. A level stretch counts once."""
        values = self.values[..., output]
        peaks = values == ndimage.maximum_filter(values, _SPOT_CELLS, mode="nearest")
        stretches, _ = ndimage.label(peaks, np.ones((3,) * values.ndim))
        numbers, firsts = np.unique(stretches, return_index=True)
        firsts = firsts[numbers > 0]
        highest = firsts[np.argsort(-values.flat[firsts], kind="stable")[:count]]
        centres = self.centres
        return [
            Spot(float(values[cell]), tuple(float(along[at]) for along, at in zip(centres, cell)))
            for cell in zip(*np.unravel_index(highest, values.shape))
        ]

    def resampled(self, output: int, shape: Sequence[int] | None = None) -> np.ndarray:
        """One output on an even grid of `shape`, by default a value for each pixel or sample; linear between cells."""
        values = self.values[..., output]
        for axis, (edges, centres) in enumerate(zip(self.edges, self.centres)):
            length = edges[-1] - edges[0]
            count = round(length) if shape is None else shape[axis]
            places = np.interp(edges[0] + (np.arange(count) + 0.5) * length / count, centres, np.arange(len(centres)))
            before = places.astype(np.intp)
            share = (places - before).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
            values = (1 - share) * values.take(before, axis) + share * values.take(before + 1, axis, mode="clip")
        return values
