"""The ONNX reading of a whole network: its layers on every transform of an item, and the mean of those."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from hkm.exporting.layers import apply, follow, joined, pooled_ramps, pools_linearly
from hkm.exporting.maps import Maps
from hkm.features.commuting import commutes, shares_patches
from hkm.features.orbits import permutations
from hkm.features.shifts import needed_group
from hkm.layers import (
    Concat,
    Dense,
    Group,
    Network,
    PatchNorm,
    Ramps,
)
from hkm.layers.base import Layer, Shape, chain_shape
from hkm.layers.groups import as_group
from hkm.runtime.errors import InputError


def features(network: Network, item: Maps) -> Maps:
    """What the network makes of one item, which is a batch of one."""
    group = needed_group(network, item.shape)
    maps = follow(network.layers, item) if group is None else _over_orbit(network.layers, item, group)
    mean = maps.values.mean(0, keepdims=True)
    if not network.spread:
        return maps.holding(mean)
    spread = np.sqrt(np.square(maps.values - mean).mean(0, keepdims=True))
    return maps.holding(np.concatenate([mean, spread], -1), 2 * maps.shape[-1])


def averaged_in_place(network: Network, item: Maps) -> Maps:
    """The network's maps of every transform of one item, each turned back, and averaged."""
    if network.group is None:
        return follow(network.layers, item)
    group = as_group(network.group)
    maps = _over_orbit(network.layers, item, group)
    if maps.is_fixed:
        cells = np.arange(prod(maps.shape[:-1])).reshape(1, *maps.shape[:-1], 1)
        back = _placed(maps, np.abs(group.orbit(cells)).reshape(-1, cells.size).argsort(axis=1)).values
    elif "reverse" in group.factors:  # `orbit` puts the reversed ones second
        back = np.concatenate([maps.values[::2], maps.values[1::2, ::-1]])
    else:
        back = maps.values
    return maps.holding(back.mean(0, keepdims=True))


def _over_orbit(layers: Sequence[Layer], item: Maps, group: Group) -> Maps:
    """`layers` on every transform of one item. The recipe's blocks whiten their patches once for all of them."""
    if layers and isinstance(first := layers[0], Concat):
        return follow(layers[1:], joined([_over_orbit(branch, item, group) for branch in first.branches]))
    if group.rigid and len(item.shape) == 3:
        before = _commuting(layers, item.shape, group)
        shape = chain_shape(before, item.shape, 0)
        match layers[len(before) :]:
            case [PatchNorm() as norm, Dense() as dense, Ramps() as ramps, *rest] if shares_patches(
                group, norm.axes(shape), shape, norm
            ):
                responses = _turned_responses(norm, dense, follow(before, item), group)
                after = _commuting(rest, responses.shape, group)
                return follow(rest[len(after) :], _moved(pooled_ramps(ramps, after, responses), group))
    return follow(layers, item.holding(orbit(group, item)))


def _commuting(layers: Sequence[Any], shape: Shape, group: Group) -> list[Any]:
    """The linear poolings at the start of `layers` that commute with `group`."""
    if layers and pools_linearly(first := layers[0]) and commutes(group, first.weights(shape)):
        return [first, *_commuting(layers[1:], first.output_shape(shape, 0), group)]
    return []


def _turned_responses(norm: PatchNorm, dense: Dense, item: Maps, group: Group) -> Maps:
    """Those of each transform of the item, but still in the item's own places."""
    white, moves = apply(norm, item), permutations(group, norm.patch_shape(item.shape))
    turned = np.asarray(dense.templates, np.float32).T[moves.argsort(axis=1)]
    values = (white.values.reshape(-1, white.shape[-1]) @ turned).reshape(len(moves), *white.shape[:-1], -1)
    return white.holding(values if dense.bias is None else values + np.float32(dense.bias), turned.shape[2])


def _moved(maps: Maps, group: Group) -> Maps:
    """Each of a batch's maps under its own element."""
    if len(maps.shape) == 1:
        return maps
    return _placed(maps, permutations(group, (*maps.shape[:-1], 1)))


def _placed(maps: Maps, moves: np.ndarray) -> Maps:
    """Each of a batch's maps with its cells in the order of its row of `moves`."""
    moves = moves + moves.shape[1] * np.arange(len(moves))[:, None]
    return maps.holding(maps.values.reshape(-1, maps.shape[-1]).take(moves, 0).reshape(-1, *maps.shape))


def orbit(group: Group, item: Maps) -> Any:
    """All transforms of a batch of one, as a batch."""
    values, rest = item.values, [factor for factor in group.factors if factor != "negate"]
    if rest == ["reverse"]:
        values = np.concatenate([values, values[:, ::-1]])
    elif rest or not group.factors:
        moves = Group("+".join(rest)) if rest else group
        if moves.matrices is not None or not moves.exact or "shifts" in rest:
            raise InputError(f"The symmetry {group.name or 'of matrices'} cannot be exported.")
        whole = moves.permutations is not None and moves.permutations.shape[1] == prod(item.shape)
        order = moves.permutations if moves.name is None else permutations(moves, (*item.shape[:-1], 1))
        values = values.reshape(-1, 1 if whole else item.shape[-1]).take(order, 0).reshape(-1, *item.shape)
    return np.concatenate([values, -values]) if "negate" in group.factors else values
