"""The steps of a plan that NumPy does. A step maps a float32 batch to another, and never changes its input."""

from collections.abc import Callable, Sequence
from functools import reduce as fold
from math import prod

import numpy as np
from scipy import sparse

from hkm.features.patches import normalise, windows
from hkm.kernels import distances
from hkm.layers import Group, PatchNorm
from hkm.layers.base import Shape
from hkm.layers.modes import Mode, reduce
from hkm.layers.pooling import BoxPooling
from hkm.layers.windows import Axis
from hkm.runtime.jit import jit

BatchMap = Callable[[np.ndarray], np.ndarray]

_SHORT_LINE = 8192  # numbers, for which a sparse product of its own costs more in Python than in arithmetic
_DENSE_UP_TO = 128  # cells on an axis; beyond that a pooling matrix is applied as a sparse one
_FEW_CHANNELS = 4  # up to which one product for an image, though full of zeros, is quicker than one for each row


def run(steps: Sequence[BatchMap], batch: np.ndarray) -> np.ndarray:
    for step in steps:
        batch = step(batch)
    return batch


def reshape(shape: Shape, batch: np.ndarray) -> np.ndarray:
    return batch.reshape(-1, *shape)


def affine(weights: np.ndarray, bias: np.ndarray, batch: np.ndarray) -> np.ndarray:
    out = batch @ weights
    out += bias
    return out


def normalised_patches(layer: PatchNorm, axes: Sequence[Axis], batch: np.ndarray) -> np.ndarray:
    return normalise(layer, windows(batch, axes)).reshape(len(batch), *(axis.out for axis in axes), -1)


def radial(centers: np.ndarray, norm: np.ndarray, axes: Sequence[Axis], batch: np.ndarray) -> np.ndarray:
    """exp(-|W (p - t)|^2), where `norm` is W or its diagonal. With no `axes` the items are vectors."""
    patches = windows(batch, axes).reshape(-1, centers.shape[1]) if axes else batch
    patches, centers = (rows @ norm.T if norm.ndim == 2 else rows * norm for rows in (patches, centers))
    units = distances.radial(patches, centers, distances.GAUSSIAN, 1.0)
    return units.reshape(len(batch), *(axis.out for axis in axes), -1)


def compact(matrices: Sequence[sparse.csr_array]) -> list[np.ndarray | sparse.csr_array]:
    """Pooling matrices in the form in which `pool_linearly` applies them fastest."""
    return [(each.toarray() if each.shape[1] <= _DENSE_UP_TO else each).astype(np.float32) for each in matrices]


def pool_linearly(matrices: Sequence[np.ndarray | sparse.csr_array], batch: np.ndarray) -> np.ndarray:
    """Apply one matrix to each position axis."""
    for axis, matrix in enumerate(matrices, start=1):
        before, after = batch.shape[:axis], batch.shape[axis + 1 :]
        lines = batch.reshape(prod(before), matrix.shape[1], -1)
        if not isinstance(matrix, np.ndarray) and lines[0].size < _SHORT_LINE:
            together = matrix @ lines.swapaxes(0, 1).reshape(matrix.shape[1], -1)
            pooled = np.ascontiguousarray(together.reshape(matrix.shape[0], len(lines), -1).swapaxes(0, 1))
        elif not isinstance(matrix, np.ndarray):
            pooled = np.stack([matrix @ line for line in lines])
        elif axis > 1 and lines.shape[2] <= _FEW_CHANNELS:
            pooled = batch.reshape(len(batch), prod(before[1:]), -1) @ _interleaved(matrix.T, lines.shape[2])
        else:
            pooled = matrix @ lines
        batch = pooled.reshape(*before, -1, *after)
    return batch


def _interleaved(matrix: np.ndarray, channels: int) -> np.ndarray:
    """The matrix for rows in which the channels take turns."""
    wide = np.zeros((len(matrix), channels, matrix.shape[1], channels), matrix.dtype)
    for channel in range(channels):
        wide[:, channel, :, channel] = matrix
    return wide.reshape(len(matrix) * channels, -1)


def pool_windows(layer: BoxPooling, axes: Sequence[Axis], batch: np.ndarray) -> np.ndarray:
    """A pooling of any mode."""
    count, channels = len(batch), batch.shape[-1]
    cells = [axis.cells() for axis in axes]
    source, real = cells[0], cells[0] >= 0
    if len(axes) == 2:
        source = cells[0][:, None, :, None] * axes[1].length + cells[1][None, :, None, :]
        real = real[:, None, :, None] & (cells[1] >= 0)[None, :, None, :]
    grid = tuple(axis.out for axis in axes)
    source, real = np.where(real, source, 0).reshape(*grid, -1), real.reshape(*grid, -1, 1)
    values = np.take(batch.reshape(count, -1, channels), source, axis=1)
    if real.all():
        return reduce(layer.mode, values, -2)
    return reduce(layer.mode, values * real, -2, True if layer.counts_padding else real)


def pool_orbits(order: int, mode: Mode, batch: np.ndarray) -> np.ndarray:
    """Pool channels that are laid out (element, template) over the elements."""
    return reduce(mode, batch.reshape(*batch.shape[:-1], order, -1), -2)


def orbit_as_positions(group: Group, batch: np.ndarray) -> np.ndarray:
    """(n, order, size): each transform of an item as one position of a signal."""
    return group.orbit(batch).reshape(len(batch), -1, batch[0].size)


def expand(group: Group, batch: np.ndarray) -> np.ndarray:
    """Every transform of every item as an item of its own."""
    return group.orbit(batch).reshape(-1, *batch.shape[1:])


def summarise(spread: bool, orbits: np.ndarray) -> np.ndarray:
    """The mean of (n, order, ...) over the elements and, with `spread`, the standard deviation after it."""
    if not spread:
        return orbits.mean(axis=1)
    count, order, *positions, channels = orbits.shape
    out = np.zeros((count, prod(positions), 2, channels), np.float32)
    _summarise(np.require(orbits, np.float32, ["C", "W"]).reshape(count, order, -1, channels), out)
    return out.reshape(count, *positions, 2 * channels)


@jit(reorder=False, allocates=False)
def _summarise(orbits: np.ndarray, out: np.ndarray) -> None:
    count, order, positions, channels = orbits.shape
    for item in range(count):
        for position in range(positions):
            mean, spread = out[item, position, 0], out[item, position, 1]
            for element in range(order):
                values = orbits[item, element, position]
                for at in range(channels):
                    mean[at] += values[at]
            for at in range(channels):
                mean[at] /= np.float32(order)
            for element in range(order):
                values = orbits[item, element, position]
                for at in range(channels):
                    spread[at] += (values[at] - mean[at]) ** 2
            for at in range(channels):
                spread[at] = np.sqrt(spread[at] / np.float32(order))


def passes(group: Group, steps: Sequence[BatchMap], batch: np.ndarray) -> np.ndarray:
    """(n, order, ...): one pass per element, for a group whose passes can share nothing."""
    return np.stack([run(steps, group.act(batch, element)) for element in range(group.order(batch.shape[1:]))], axis=1)


def add(branches: Sequence[Sequence[BatchMap]], batch: np.ndarray) -> np.ndarray:
    return fold(np.add, (run(branch, batch) for branch in branches))


def concatenate(branches: Sequence[Sequence[BatchMap]], batch: np.ndarray) -> np.ndarray:
    return np.concatenate([run(branch, batch) for branch in branches], axis=-1)
