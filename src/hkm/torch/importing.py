"""A trained PyTorch module as a network."""

from dataclasses import replace
from typing import Any

import torch
from torch import fx, nn

from hkm.layers import Add, Concat, Dense, Network
from hkm.layers.base import Layer
from hkm.runtime.errors import InputError
from hkm.torch.affine import ARITHMETIC, is_constant
from hkm.torch.forms import UNKNOWN, Unsupported, trailing
from hkm.torch.module import NetworkModule
from hkm.torch.operations import convert
from hkm.torch.tracing import called, evaluating, refusal, trace

_JOINS = (torch.cat, torch.concat, torch.concatenate)
_MOST_COPIES = 16


def from_module(module: nn.Module) -> Network:
    """The network, weights included, that computes what `module` does in evaluation mode, with channels last.

    Parameters
    ----------
    module : torch.nn.Module
        Made of convolutions, linear layers, batch and layer norm, common activations, pooling, dropout, flattening,
        arithmetic with constants, sums and concatenations of branches, and the modules of `to_module`. Anything else
        is refused by name.

    Returns
    -------
    Network
        It holds copies of the weights, and needs no PyTorch.

    Examples
    --------
    >>> from_module(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()))
    Network([Conv((3, 3), padding=(0, 0), templates=<array 8x3x3x3>, bias=<array 8>), Relu()])
    """
    with evaluating(module), torch.no_grad():
        nodes = trace(module)
        if not isinstance(output := nodes[-1].args[0], fx.Node):
            raise InputError(f"{type(module).__name__} must return one tensor to be read as a network.")
        reader = _Reader(nodes)
        layers, _ = reader.chain(nodes[0], output, UNKNOWN)
    if (inner := reader.grouped) is None:
        return Network(layers)
    if inner.spread and layers != list(inner):
        raise InputError("A network takes the spread over its group last, so no layer can follow a module's.")
    if not all(isinstance(each, Dense) for each in layers[len(inner) :]):
        raise InputError("A network takes the mean over its group last, so only linear layers can follow a module's.")
    return replace(inner, layers=layers)


def _sources(node: fx.Node) -> list[Any]:
    """What a node works on, as against what only gives it a size."""
    if node.target in _JOINS:
        return list(node.args[0] if node.args else node.kwargs["tensors"])  # type: ignore[arg-type]
    if called(node) in ARITHMETIC:
        return [each for each in node.args[:2] if not is_constant(each)]
    return list(node.args[:1] or node.all_input_nodes[:1])


class _Reader:
    """Reads a graph as nested branches. Branches that share more than their start each get a copy of that part."""

    def __init__(self, nodes: list[fx.Node]) -> None:
        self.input, self.allowance = nodes[0], _MOST_COPIES * len(nodes)
        self.place = {node: number for number, node in enumerate(nodes)}
        self.grouped: Network | None = None
        self.forks: dict[fx.Node, fx.Node] = {}

    def chain(self, start: fx.Node, end: fx.Node, form: int) -> tuple[list[Layer], int]:
        """The layers from `start`, through which all paths to `end` pass, and the form of their output."""
        path, layers = [], list[Layer]()
        while end is not start:
            path.append(end)
            end = self._fork(end)
        self.allowance -= len(path)
        if self.allowance < 0:
            raise InputError("The module's branches cross too often to be written as nested Add and Concat layers.")
        for node in reversed(path):
            try:
                form = self._append(node, layers, form)
            except Unsupported as reason:
                raise refusal(node, str(reason)) from None
        return layers, form

    def _fork(self, node: fx.Node) -> fx.Node:
        """The latest node before `node` through which every path to it passes."""
        if node not in self.forks:
            fronts = set(_sources(node))
            if not fronts or any(map(is_constant, fronts)):
                raise refusal(node, "it works on a constant, not on the input")
            while len(fronts) > 1:
                fronts.remove(latest := max(fronts, key=self.place.__getitem__))
                fronts.add(self._fork(latest))
            self.forks[node] = fronts.pop()
        return self.forks[node]

    def _append(self, node: fx.Node, layers: list[Layer], form: int) -> int:
        if isinstance(node.target, NetworkModule):
            inner = node.target.current()
            if inner.group is not None:
                if node.args[0] is not self.input or len(self.input.users) > 1:
                    raise Unsupported("a module with a group must come first")
                self.grouped = inner
            layers += inner.layers
            return len(inner.output_shape(node.target.shape)) - 1
        adds = called(node) == "add" and len(_sources(node)) == 2
        if not adds and node.target not in _JOINS:
            return convert(node, layers, form)
        branches, forms = zip(*(self.chain(self._fork(node), source, form) for source in _sources(node)))
        known = set(forms) - {UNKNOWN} or {UNKNOWN}
        if len(known) > 1:
            raise Unsupported("its branches must keep the same positions")
        form = known.pop()
        if adds:
            if node.kwargs or len(node.args) != 2:
                raise Unsupported("only a plain sum of two tensors can be read")
            layers.append(Add(*branches))
        else:
            dim = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim", node.kwargs.get("axis", 0))
            if dim != 1 and (form == UNKNOWN or dim != -1 - trailing(form)):
                raise Unsupported("only channels can be joined, with dim=1")
            layers.append(Concat(*branches))
        return form
