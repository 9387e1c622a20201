"""Whether the kernel of some layers is unchanged when both inputs are transformed alike."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hkm.layers.base import DEFAULT_WIDTH, Layer, Shape
from hkm.layers.channels import LayerNorm
from hkm.layers.groups import Group, as_group
from hkm.layers.linear import Conv
from hkm.layers.pooling import Pooling
from hkm.layers.structure import HW, Branching


def preserves(layers: Sequence[Layer], group: Group, shape: Shape) -> bool:
    """True only if k(g x, g y) = k(x, y) for every g in an exact group. False costs time, never accuracy."""
    for layer in layers:
        if not _layer_preserves(layer, group, shape):
            return False
        shape = layer.output_shape(shape, DEFAULT_WIDTH)
    return True


def _layer_preserves(layer: Layer, group: Group, shape: Shape) -> bool:
    if isinstance(layer, Branching):
        return all(preserves(branch, group, shape) for branch in layer.branches)
    if isinstance(layer, HW):
        return as_group(layer.group) == group or group.name == "negate"
    if isinstance(layer, LayerNorm) and (group.matrices is not None or "negate" in group.factors):
        return False  # these change the mean of the input's channels
    if not group.name:
        return len(shape) == 1
    moves = [factor for factor in group.factors if factor != "negate"]
    if isinstance(layer, Conv):
        axes = layer.axes(shape)
        cyclic = all(axis.edge == "circular" and axis.stride == 1 for axis in axes)
        return _allow(moves, cyclic, [axis.centred for axis in axes], square=len(set(axes)) == 1)
    if isinstance(layer, Pooling):
        matrices = layer.weights(shape)
        mirrored = [_same(matrix, matrix[::-1, ::-1]) for matrix in matrices]
        cyclic = all(_same(matrix, _rolled(matrix)) for matrix in matrices)
        return _allow(moves, cyclic, mirrored, square=_same(matrices[0], matrices[-1]))
    return True


def _allow(moves: list[str], cyclic: bool, mirrored: list[bool], *, square: bool) -> bool:
    needs = {"shifts": cyclic, "flip": mirrored[-1], "c4": square and all(mirrored), "d4": square and all(mirrored)}
    return all(needs.get(move, all(mirrored)) for move in moves)


def _rolled(matrix: sparse.csr_array) -> sparse.csr_array:
    rows, columns = (np.roll(np.arange(size), 1) for size in matrix.shape)
    return matrix[rows][:, columns]


def _same(one: sparse.csr_array, other: sparse.csr_array) -> bool:
    return one.shape == other.shape and abs(one - other).max() < 1e-15
