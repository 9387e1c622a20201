"""Reading windows out of a batch of maps."""

from collections.abc import Sequence
from math import prod

import numpy as np

from hkm.layers import PatchNorm
from hkm.layers.windows import Axis


def padded_length(axis: Axis) -> int:
    """The cells from the start of the first window to the end of the last."""
    return (axis.out - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1


def pad(batch: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    """Exactly the cells that the windows span, padding included, so that the first window starts at 0."""
    for number, axis in enumerate(axes, start=1):
        if axis.before == 0 and padded_length(axis) == axis.length:
            continue
        cells = Axis(axis.length, 1, 1, 1, axis.before, padded_length(axis), axis.edge).cells()[:, 0]
        batch = np.take(batch, cells, axis=number)
        if axis.edge == "zero":
            batch[(slice(None),) * number + (cells < 0,)] = 0
    return np.ascontiguousarray(batch)


def offsets(axes: Sequence[Axis], channels: int) -> tuple[np.ndarray, np.ndarray]:
    """In a flattened padded item: the start of each window, and the offsets of a window's numbers."""
    starts, taps = np.zeros(1, np.intp), np.zeros(1, np.intp)
    for axis in axes:
        starts = (starts[:, None] * padded_length(axis) + np.arange(axis.out) * axis.stride).ravel()
        taps = (taps[:, None] * padded_length(axis) + np.arange(axis.size) * axis.dilation).ravel()
    return starts * channels, (taps[:, None] * channels + np.arange(channels)).ravel()


def windows(batch: np.ndarray, axes: Sequence[Axis], chosen: np.ndarray | None = None) -> np.ndarray:
    """(n, positions, depth): every patch, or for each item those at its `chosen` positions (n, count)."""
    starts, taps = offsets(axes, batch.shape[-1])
    items = pad(batch, axes).reshape(len(batch), -1)
    if chosen is None:
        return items[:, starts[:, None] + taps]
    return items[np.arange(len(batch))[:, None, None], starts[chosen][..., None] + taps]


def normalise(layer: PatchNorm, patches: np.ndarray) -> np.ndarray:
    """What a fitted PatchNorm makes of raw patches."""
    assert layer.mean is not None and layer.matrix is not None
    turned = (patches - layer.mean.astype(np.float32)) @ layer.matrix.astype(np.float32)
    return turned * (np.sum(turned**2, axis=-1, keepdims=True) + layer.floor) ** (-0.5 * layer.power)


def count_positions(axes: Sequence[Axis]) -> int:
    return prod(axis.out for axis in axes)
