"""A module's computation as a torch.fx graph in which no operation changes its input."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any

from torch import fx, nn
from torch.nn import functional

from hkm.runtime.errors import InputError
from hkm.torch.module import NetworkModule

_IDLE_MODULES = {nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout, nn.FeatureAlphaDropout}
_DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.alpha_dropout)
_ASSIGNING = (operator.iadd, operator.isub, operator.imul, operator.itruediv)
_VIEWS = ("view", "reshape", "flatten", "squeeze")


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
    def _assign(self, operation: Any, other: Any) -> fx.Proxy:  # torch.fx would record `a += b` as `a = a + b`
        return self.tracer.create_proxy("call_function", operation, (self, other), {})

    __iadd__, __isub__ = partialmethod(_assign, operator.iadd), partialmethod(_assign, operator.isub)
    __imul__, __itruediv__ = partialmethod(_assign, operator.imul), partialmethod(_assign, operator.itruediv)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        kind = kind_of(m)
        return kind is NetworkModule or (
            kind.__module__.startswith(("torch.nn", "torch.ao")) and kind is not nn.Sequential
        )

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


def kind_of(module: nn.Module) -> type:
    """The class that says what `module` computes. A subclass that only sets itself up counts as its parent."""
    return next(
        kind
        for kind in type(module).__mro__
        if kind.__module__.startswith("torch.nn.modules.") or {"forward", "_conv_forward"} & set(vars(kind))
    )


def trace(module: nn.Module) -> list[fx.Node]:
    """The nodes from the input to the output, in order.

    The target of a call of a module is that module, and a constant's tensor is in its node's `meta["value"]`.
    """
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    root = nn.Sequential(module)  # so that a lone layer is traced as a call, and optional arguments are left out
    attributes = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        nodes = list(_Tracer().trace(root).nodes)
        for node in nodes:
            if node.op == "get_attr":
                node.meta["value"] = operator.attrgetter(node.target)(root)
            elif node.op == "call_module":
                node.meta["path"], node.target = node.target[2:], root.get_submodule(node.target)
    except Exception as error:  # the user's own forward ran on symbols
        raise InputError(
            f"torch.fx cannot trace {type(module).__name__}: {error}. Its forward must take one tensor, and must not "
            "branch on its values or its shape."
        ) from error
    finally:
        for now, before in attributes:  # a forward that keeps a result on its module has left a symbol there
            now.clear()
            now.update(before)
    _follow_changes(nodes)
    for node in nodes:
        _simplify(node)
    return nodes


def name(node: fx.Node) -> str:
    """The operation as its user would call it."""
    if node.op == "call_module":
        return type(node.target).__name__ + (f" ({node.meta['path']!r})" if node.meta["path"] else "")
    return getattr(node.target, "__name__", str(node.target))


def called(node: fx.Node) -> str:
    """The name of a function or a method, the same whether it works in place or not. Other nodes have none."""
    if node.op not in ("call_function", "call_method"):
        return ""
    return name(node)[1:] if node.target in _ASSIGNING else name(node).removesuffix("_")


def refusal(node: fx.Node, reason: str) -> InputError:
    return InputError(f"from_module cannot read {name(node)}: {reason}. Replace it, or pass the part before it.")


def _follow_changes(nodes: list[fx.Node]) -> None:
    """Give whatever reads a tensor after a change in place the result of that change."""
    place = {node: number for number, node in enumerate(nodes)}
    sharing = {node: [node] for node in nodes}  # the tensors that lie in the same memory
    for node in nodes:
        source = node.args[0] if node.args else None
        if not isinstance(source, fx.Node):
            continue
        if _idle(node):
            node.replace_all_uses_with(source)
            node.args = ()
            continue
        if _in_place(node):
            for later in [user for user in source.users if place[user] > place[node]]:
                later.replace_input_with(source, node)
            readers = (user for view in sharing[source] for user in view.users if place[user] > place[node])
            if any(called(user) not in ("size", "getattr", "len") for user in readers):
                raise refusal(node, "it changes, in place, a tensor that is also read in another shape")
        if _in_place(node) or called(node) in _VIEWS or isinstance(node.target, nn.Flatten):
            sharing[node] = sharing[source]
            sharing[node].append(node)


def _simplify(node: fx.Node) -> None:
    """Leave out a copy, and write a pooling that takes two calls as one."""
    source = node.args[0] if node.args else None
    if not isinstance(source, fx.Node):
        return
    if called(node) == "clone":
        node.replace_all_uses_with(source)
    elif called(source) == "max" and node.args[1:] in ((0,), ("values",)) and called(node) in ("getitem", "getattr"):
        node.op, node.target, node.args, node.kwargs = "call_method", "amax", source.args, source.kwargs
        _simplify(node)
    elif called(node) in ("mean", "sum", "amax") and _only_dim(node) in (2, -1):
        again = called(source) == called(node) and _only_dim(source) in (2, 3, -1, -2)
        if again or (called(source) == "flatten" and _only_dim(source, "start_dim") == 2):
            node.args, node.kwargs = (source.args[0], (2, 3)), {}


def _only_dim(node: fx.Node, keyword: str = "dim") -> Any:
    """The argument after the tensor, if there is no other."""
    rest = [*node.args[1:], *(given if key == keyword else None for key, given in node.kwargs.items())]
    return rest[0] if len(rest) == 1 else None


def _idle(node: fx.Node) -> bool:
    if node.target in _DROPOUTS:
        return not node.kwargs["training"]
    if isinstance(node.target, nn.Module):
        return kind_of(node.target) in _IDLE_MODULES
    return called(node) in ("contiguous", "detach", "float")


def _in_place(node: fx.Node) -> bool:
    if node.op == "call_module":
        return bool(getattr(node.target, "inplace", False))
    return bool(called(node)) and (called(node) != name(node) or bool(node.kwargs.get("inplace")))
