"""The steps of a plan that NumPy does. A step maps a float32 batch to another, and never changes its input."""

from collections.abc import Callable, Sequence
from functools import reduce as fold

import numpy as np
from scipy import sparse

from hkm.features.patches import normalise, windows
from hkm.layers import Group, PatchNorm
from hkm.layers.base import Shape
from hkm.layers.modes import Mode, reduce
from hkm.layers.pooling import BoxPooling
from hkm.layers.windows import Axis

Step = Callable[[np.ndarray], np.ndarray]

_DENSE_UP_TO = 128  # cells on an axis; beyond that a pooling matrix is applied as a sparse one


def run(steps: Sequence[Step], batch: np.ndarray) -> np.ndarray:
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


def compact(matrices: Sequence[sparse.csr_array]) -> list[np.ndarray | sparse.csr_array]:
    """Pooling matrices in the form in which `pool_linearly` applies them fastest."""
    return [(each.toarray() if each.shape[1] <= _DENSE_UP_TO else each).astype(np.float32) for each in matrices]


def pool_linearly(matrices: Sequence[np.ndarray | sparse.csr_array], batch: np.ndarray) -> np.ndarray:
    """Apply one matrix to each position axis."""
    for axis, matrix in enumerate(matrices, start=1):
        before, after = batch.shape[:axis], batch.shape[axis + 1 :]
        lines = batch.reshape(int(np.prod(before)), matrix.shape[1], -1)
        pooled = matrix @ lines if isinstance(matrix, np.ndarray) else np.stack([matrix @ line for line in lines])
        batch = pooled.reshape(*before, -1, *after)
    return batch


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


def contract(order: int, batch: np.ndarray) -> np.ndarray:
    """The mean over the items that `expand` made of each."""
    return batch.reshape(-1, order, *batch.shape[1:]).mean(axis=1)


def average_passes(group: Group, steps: Sequence[Step], batch: np.ndarray) -> np.ndarray:
    """The mean of one pass per element, for a group whose passes can share nothing."""
    order = group.order(batch.shape[1:])
    passes = (run(steps, group.act(batch, element)).astype(np.float64) for element in range(order))
    return (fold(np.add, passes) / order).astype(np.float32)


def add(branches: Sequence[Sequence[Step]], batch: np.ndarray) -> np.ndarray:
    return fold(np.add, (run(branch, batch) for branch in branches))


def concatenate(branches: Sequence[Sequence[Step]], batch: np.ndarray) -> np.ndarray:
    return np.concatenate([run(branch, batch) for branch in branches], axis=-1)
