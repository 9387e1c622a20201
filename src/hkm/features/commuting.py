"""Which layers commute with a group that turns and mirrors, so that one copy of an input stands for all."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hkm.features.orbits import permutations, turns_axes
from hkm.layers import Group, PatchNorm
from hkm.layers.base import Shape
from hkm.layers.windows import Axis

_EQUAL_WEIGHTS = 1e-12  # a difference between float64 pooling weights that is only rounding
_EQUAL_SHARE = 1e-6  # the same for float32 arrays, as a share of the largest entry


def commutes(group: Group | None, matrices: Sequence[sparse.csr_array]) -> bool:
    """Whether a pooling commutes with a rigid `group`."""
    if group is None:
        return False
    pairs = [(matrix, matrix[::-1][:, ::-1]) for matrix in matrices]
    pairs += [(matrices[0], matrices[1])] if turns_axes(group, len(matrices)) else []
    return all(a.shape == b.shape and abs(a - b).max() < _EQUAL_WEIGHTS for a, b in pairs)


def shares_patches(group: Group | None, axes: Sequence[Axis], shape: Shape, norm: PatchNorm | None) -> bool:
    """Whether the patches of a transformed input are the transformed patches of the input."""
    if group is None or not all(axis.centred for axis in axes):
        return False
    if turns_axes(group, len(axes)) and axes[0] != axes[1]:
        return False
    if norm is None or norm.mean is None or norm.matrix is None:
        return True
    moves = permutations(group, norm.patch_shape(shape))
    return all(
        _alike(norm.mean, norm.mean[move]) and _alike(norm.matrix, norm.matrix[np.ix_(move, move)]) for move in moves
    )


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() <= _EQUAL_SHARE * np.abs(a).max())
