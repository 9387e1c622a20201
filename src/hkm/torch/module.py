"""The PyTorch reading of a network."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hkm.features.fitting import fit_network
from hkm.features.shifts import needed_group
from hkm.layers.base import DEFAULT_WIDTH, Shape
from hkm.layers.elementwise import Elementwise
from hkm.layers.linear import MAX_WIDTH, Templated
from hkm.layers.network import Network, check_network, check_shape
from hkm.layers.structure import fan_ins, walk
from hkm.runtime.errors import InputError, check_choice, check_count
from hkm.runtime.sampling import generator
from hkm.runtime.source import Mapped
from hkm.torch.geometry import Action, channels_first, looks_channels_first
from hkm.torch.plain import check_function, root_mean_square
from hkm.torch.readings import Linear, current_chain, read_chain

_ELEMENTS_PER_PASS = 8
_NOISE_ITEMS = 256


class NetworkModule(nn.Module):
    """A network whose arrays are all given, for items whose channels-last shape is `shape`."""

    def __init__(self, network: Network, shape: Shape) -> None:
        super().__init__()
        self.network, self.shape = network, shape
        for layer in walk(network.layers):
            if isinstance(layer, Elementwise):
                check_function(layer)
        self.layers = read_chain(network.layers, shape)
        group = needed_group(network, shape)
        self.action = None if group is None else Action(group, shape)

    def forward(self, batch: Tensor) -> Tensor:
        if batch.shape[1:] != channels_first(self.shape):
            raise InputError(
                f"This module takes channels-first batches (n, {', '.join(map(str, channels_first(self.shape)))}); "
                f"got {tuple(batch.shape)}. batch.movedim(-1, 1) moves channels from the end."
            )
        if self.network.group is None:
            return self.layers(batch)
        orbits = self.orbits(batch)
        mean = orbits.mean(0)
        return torch.cat([mean, root_mean_square(orbits - mean, 0)[0]], 1) if self.network.spread else mean

    def orbits(self, batch: Tensor) -> Tensor:
        """(order, n, ...): the outputs for every transform of the batch that the layers do not ignore by themselves."""
        if self.action is None:
            return self.layers(batch)[None]
        elements, outputs = range(self.action.order), []
        for start in elements[::_ELEMENTS_PER_PASS]:
            copies = self.action(batch, elements[start : start + _ELEMENTS_PER_PASS])
            outputs.append(self.layers(copies.flatten(0, 1)).unflatten(0, copies.shape[:2]))
        return torch.cat(outputs)

    def current(self) -> Network:
        """The network with the weights that the module has now."""
        return replace(self.network, layers=current_chain(self.layers))


def to_module(
    network: Network,
    input_shape: Sequence[int],
    width: int = DEFAULT_WIDTH,
    *,
    parameterization: str = "ntk",
    random_state: Any = None,
) -> nn.Module:
    """`network` as a trainable module. Its batches have their channels first, as is usual in PyTorch.

    Arrays that the network lacks are drawn as `NetworkFeatures` draws them, with standard normal noise in place of
    data; to start from real data, pass a fitted transformer's `network_`.

    Parameters
    ----------
    network : Network
        Any layers, pooling and group.
    input_shape : tuple
        The shape of an item, with its channels last.
    width : int, default=256
        The templates of each layer that has no width of its own.
    parameterization : {"ntk", "standard"}, default="ntk"
        Under "ntk" drawn weights are parameters of deviation 1 times a fixed scale. Under "standard" they are the
        parameters themselves.
    random_state : int, Generator or None, default=None
        The seed of the drawn arrays. None follows `torch.manual_seed`.

    Returns
    -------
    torch.nn.Module
        For items of that one shape.

    Examples
    --------
    >>> from hkm.layers import Conv, GlobalPool, Relu
    >>> module = to_module(Network([Conv(3), Relu(), GlobalPool()], group="d4"), (8, 8, 3), width=16)
    >>> module(torch.ones(5, 3, 8, 8)).shape
    torch.Size([5, 16])
    """
    network, shape = check_network(network), check_shape(input_shape)
    width = check_count("width", width, most=MAX_WIDTH)
    check_choice("parameterization", parameterization, ("ntk", "standard"))
    if looks_channels_first(shape):
        raise InputError(f"input_shape has its channels last. For these images write {(*shape[1:], shape[0])}.")
    rng = generator(int(torch.randint(2**62, (), device="cpu")) if random_state is None else random_state)
    noise = Mapped(lambda rows: rng.standard_normal((len(rows), *shape), np.float32), np.arange(_NOISE_ITEMS), shape)
    module = NetworkModule(fit_network(network, noise, width, rng), shape)
    if parameterization == "ntk":
        given = (layer for layer in walk(network.layers) if isinstance(layer, Templated))
        linears = (part for part in module.modules() if isinstance(part, Linear))
        for layer, linear, base_fan_in in zip(given, linears, _base_fan_ins(network, shape), strict=True):
            linear.factor_out(*_factors(layer, linear.weight[0].numel(), base_fan_in))
    return module


def _factors(layer: Templated, fan_in: int, base_fan_in: int) -> tuple[float, float]:
    """What multiplies a layer's weight parameters, and what its bias parameters."""
    if layer.parameterization == "ntk":
        weight_scale, bias_scale = layer.w_std / sqrt(fan_in), layer.b_std
    else:  # widening leaves the layer's share of the tangent kernel as it is in the base network
        weight_scale, bias_scale = sqrt(base_fan_in / fan_in), 1.0
    return weight_scale if isinstance(layer.templates, str) else 1.0, bias_scale if layer.bias is None else 1.0


def _base_fan_ins(network: Network, shape: Shape) -> list[int]:
    """The linear layers' fan-ins as the exact kernel counts them."""
    linears = [layer for layer in walk(network.layers) if isinstance(layer, Templated)]
    if all(layer.parameterization == "ntk" for layer in linears):  # none is used, and the default width may not fit
        return [1] * len(linears)
    return list(fan_ins(network.layers, shape, DEFAULT_WIDTH))
