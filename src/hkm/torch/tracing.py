"""A module's computation as a torch.fx graph in which no operation changes its input."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import fx, nn
from torch.nn import functional

from hkm.runtime.errors import InputError
from hkm.torch.module import NetworkModule

_IDLE_MODULES = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout, nn.FeatureAlphaDropout)
_DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.alpha_dropout)


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Put every part of `module` in evaluation mode, and then back as it was."""
    if not isinstance(module, nn.Module):
        raise InputError(f"module must be a torch.nn.Module; got {module!r:.80}.")
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> fx.Proxy:  # torch.fx would record `a += b` as `a = a + b`
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, NetworkModule) or super().is_leaf_module(m, module_qualified_name)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


def trace(module: nn.Module) -> list[fx.Node]:
    """The nodes from the input to the output, in order. The target of a call of a module is that module."""
    root = nn.Sequential(module)  # so that a lone layer is traced as a call, and optional arguments are left out
    try:
        graph = _Tracer().trace(root)
    except Exception as error:  # the user's own forward ran on symbols
        raise InputError(
            f"torch.fx cannot trace {type(module).__name__}: {error}. Its forward must take one tensor, and must not "
            "branch on its values or its shape."
        ) from error
    nodes = list(graph.nodes)
    place = {node: number for number, node in enumerate(nodes)}
    for node in nodes:
        if node.op == "call_module":
            node.meta["path"], node.target = node.target[2:], root.get_submodule(node.target)
        source = node.args[0] if node.args else None
        if not isinstance(source, fx.Node):
            continue
        if _idle(node):
            node.replace_all_uses_with(source)
        elif _in_place(node):
            for later in [user for user in source.users if place[user] > place[node]]:
                later.replace_input_with(source, node)
    return nodes


def name(node: fx.Node) -> str:
    """The operation as its user would call it."""
    if node.op == "call_module":
        return type(node.target).__name__ + (f" ({node.meta['path']!r})" if node.meta["path"] else "")
    return getattr(node.target, "__name__", str(node.target))


def _idle(node: fx.Node) -> bool:
    if node.target in _DROPOUTS:
        return not node.kwargs["training"]
    return isinstance(node.target, _IDLE_MODULES) or node.target == "contiguous"


def _in_place(node: fx.Node) -> bool:
    if node.op == "call_module":
        return bool(getattr(node.target, "inplace", False))
    return node.target is operator.iadd or name(node).endswith("_") or bool(node.kwargs.get("inplace"))
