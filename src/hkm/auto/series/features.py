"""A network's features for series of unequal lengths."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from hkm.auto.series.bank_blocks import first_bank
from hkm.auto.series.intake import Batch
from hkm.features.plan import Plan, plan
from hkm.layers import Network
from hkm.layers.base import Shape
from hkm.layers.groups import as_group
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import stack_tiles

_KEPT_PLANS = 128  # for other lengths; each holds a copy of the templates
_TILE_WORK = 4e7  # features times samples: enough that Python's share of a tile does not show
_TILE_ROWS = 128  # at most, so that a small set still keeps several threads busy


class SeriesFeatures:
    """Calling it gives (n, width) on the calling thread. Each series is taken at its own length, unless the network
    would then give other columns, or none: then it is resampled to the length in `shape`."""

    def __init__(self, network: Network, shape: Shape) -> None:
        self.network, self.shape = network, shape
        self.usual = plan(network, shape)
        self.width = prod(self.usual.shape)
        self._plan_for = lru_cache(_KEPT_PLANS)(self._new_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return SeriesFeatures, (self.network, self.shape)

    def __call__(self, items: Batch) -> np.ndarray:
        if isinstance(items, np.ndarray):
            return self._of_one_length(items)
        lengths, out = np.array([len(item) for item in items]), np.empty((len(items), self.width), np.float32)
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            out[rows] = self._of_one_length(np.stack([items[row] for row in rows]))
        return out

    def map(self, items: Batch) -> np.ndarray:
        """The same, in tiles."""
        rows = int(np.clip(_TILE_WORK // (self.width * self.shape[0]), 1, _TILE_ROWS))
        return stack_tiles(lambda span: self(items[span]), (len(items), self.width), rows, portable=True)

    def _of_one_length(self, batch: np.ndarray) -> np.ndarray:
        length = batch.shape[1]
        as_usual = self.usual.any_length or length == self.shape[0]
        compute = self.usual if as_usual else self._plan_for(self._longest_alike(length))
        features = self.usual(resampled(batch, self.shape[0])) if compute is None else compute(batch)
        return features.reshape(len(batch), self.width)

    def _longest_alike(self, length: int) -> int:
        """After a filter bank only the number of frames counts, so that many lengths share a plan."""
        bank, group = first_bank(self.network), self.network.group
        if bank is None or bank.padding == "valid" or (group is not None and "shifts" in as_group(group).factors):
            return length
        frames = bank.axis((length, self.shape[1]))
        return frames.out * frames.stride

    def _new_plan(self, length: int) -> Plan | None:
        """None where this length would give other columns, or where the group acts on the usual length alone."""
        shape, group = (length, *self.shape[1:]), self.network.group
        try:
            fits = self.network.output_shape(shape) == self.usual.shape
        except InputError:
            return None
        return plan(self.network, shape) if fits and (group is None or as_group(group).name) else None


def resampled(items: Batch, length: int) -> np.ndarray:
    """(n, length, channels), by straight lines between the samples."""
    out = np.empty((len(items), length, items[0].shape[1]), np.float32)
    for target, item in zip(out, items):
        at = np.linspace(0, len(item) - 1, length)
        for channel in range(item.shape[1]):
            target[:, channel] = np.interp(at, np.arange(len(item)), item[:, channel])
    return out
