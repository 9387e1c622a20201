"""Networks that cyclic shifts of a signal cannot change, and that therefore need no pass per shift."""

from collections.abc import Sequence

from hkm.layers import Dense, Difference, Flatten, GlobalPool, Group, Network, Pool
from hkm.layers.base import Layer, PlainLayer, Shape
from hkm.layers.groups import as_group
from hkm.layers.linear import Windowed
from hkm.layers.structure import Branching

_FOLLOWS, _INVARIANT, _NEITHER = range(3)  # a shifted input shifts the output, leaves it as it is, or neither


def needed_group(network: Network, shape: Shape) -> Group | None:
    """The network's group, less the shifts of a signal if its layers are invariant to those by themselves."""
    group = None if network.group is None else as_group(network.group)
    if group is None or "shifts" not in group.factors or len(shape) != 2 or _response(network.layers) != _INVARIANT:
        return group
    others = [factor for factor in group.factors if factor != "shifts"]
    return Group("+".join(others)) if others else None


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
    if isinstance(layer, Windowed | Pool | Difference):
        follows = layer.padding == "circular" and getattr(layer, "stride", 1) in (1, (1,))
    else:
        follows = isinstance(layer, Dense | PlainLayer) and not isinstance(layer, Flatten)
    return _FOLLOWS if follows else _NEITHER
