"""Networks that a signal's cyclic shifts or sign cannot change, and that therefore need no pass for each."""

from collections.abc import Sequence

from hkm.layers import Dense, Difference, FilterBank, Flatten, GlobalPool, Group, Network, Pool
from hkm.layers.base import Layer, PlainLayer, Shape
from hkm.layers.groups import as_group
from hkm.layers.linear import Windowed
from hkm.layers.structure import Branching

_FOLLOWS, _INVARIANT, _NEITHER = range(3)  # a shifted input shifts the output, leaves it as it is, or neither


def needed_group(network: Network, shape: Shape) -> Group | None:
    """The network's group, less the shifts and the sign of a signal if its layers ignore those by themselves."""
    group = None if network.group is None else as_group(network.group)
    if group is None or not group.factors or len(shape) != 2:
        return group
    ignored = {"shifts": _response(network.layers) == _INVARIANT, "negate": _ignores_sign(network.layers)}
    others = [factor for factor in group.factors if not ignored.get(factor)]
    return Group("+".join(others)) if others else None


def _ignores_sign(layers: Sequence[Layer]) -> bool:
    first = layers[0] if layers else None
    return all(map(_ignores_sign, first.branches)) if isinstance(first, Branching) else isinstance(first, FilterBank)


def _response(layers: Sequence[Layer]) -> int:
    """What the output does when the input is shifted."""
    for layer in layers:
        if (response := _layer_response(layer)) != _FOLLOWS:
            return response
    return _FOLLOWS


def _layer_response(layer: Layer) -> int:
    if isinstance(layer, Branching):
        responses = {_response(branch) for branch in layer.branches}
        return responses.pop() if len(responses) == 1 else _NEITHER
    if isinstance(layer, GlobalPool):
        return _INVARIANT
    if isinstance(layer, Windowed | Pool | Difference | FilterBank):
        follows = layer.padding == "circular" and getattr(layer, "stride", 1) in (1, (1,))
    else:
        follows = isinstance(layer, Dense | PlainLayer) and not isinstance(layer, Flatten)
    return _FOLLOWS if follows else _NEITHER
