"""One PyTorch operation as layers. Calls of functions and methods first become the modules that do the same."""

from collections.abc import Callable
from dataclasses import replace
from math import pi
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from torch import fx, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from hkm import layers as hl
from hkm.layers.base import Layer
from hkm.torch.geometry import array

# What a tensor is like: its number of position axes, or one of these.
UNKNOWN, POOLED = -1, -2  # POOLED is (n, channels, 1, ...), which is a vector to a network

MAX_DIAGONAL = 8192


class Unsupported(Exception):
    """The reason why an operation has no layer."""


def _require(condition: Any, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _max_pool(kind: type) -> Callable[..., nn.Module]:
    def make(
        kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *rest: Any, **flags: Any
    ) -> Any:
        flags = {**dict(zip(("ceil_mode", "return_indices"), rest)), **flags}
        return kind(kernel_size, stride, padding, dilation, **flags)

    return make


# By the name of a function or a tensor's method: what takes its other arguments.
_CALLS: dict[str, Callable[..., Any]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "relu6": nn.ReLU6,
    "hardtanh": nn.Hardtanh,
    "gelu": nn.GELU,
    "tanh": hl.Tanh,
    "sigmoid": hl.Sigmoid,
    "abs": hl.Abs,
    "sign": hl.Sign,
    "erf": hl.Erf,
    "cos": lambda: hl.Cos(1, 1, 0),
    "sin": lambda: hl.Cos(1, 1, -pi / 2),
    "flatten": lambda start_dim=0, end_dim=-1: nn.Flatten(start_dim, end_dim),
    "avg_pool1d": nn.AvgPool1d,
    "avg_pool2d": nn.AvgPool2d,
    "max_pool1d": _max_pool(nn.MaxPool1d),
    "max_pool2d": _max_pool(nn.MaxPool2d),
    "adaptive_avg_pool1d": nn.AdaptiveAvgPool1d,
    "adaptive_avg_pool2d": nn.AdaptiveAvgPool2d,
    "adaptive_max_pool1d": nn.AdaptiveMaxPool1d,
    "adaptive_max_pool2d": nn.AdaptiveMaxPool2d,
}
_GLOBAL = {"mean": "mean", "sum": "sum", "amax": "max"}


def convert(node: fx.Node, before: list[Layer], form: int) -> int:
    """Append the layers of `node` to those `before` it, or fold it into them. Returns the form of its output."""
    if isinstance(node.target, nn.Module):
        return _module(node.target, before, form)
    call, rest = getattr(node.target, "__name__", str(node.target)).removesuffix("_"), node.args[1:]
    if call in ("view", "reshape"):
        sizes = rest[0] if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest
        _require(len(sizes) == 2 and _flattens(*sizes), "only a reshape to (batch size, -1) can be read")
        return _module(nn.Flatten(), before, form)
    _require(call in _CALLS or call in _GLOBAL, "hkm has no such layer")
    _require(node.all_input_nodes == list(node.args[:1]), "its arguments must be one tensor and then constants")
    try:
        if call in _GLOBAL:
            return _global(_GLOBAL[call], before, form, *rest, **node.kwargs)
        made = _CALLS[call](*rest, **node.kwargs)
    except TypeError:
        raise Unsupported("hkm has no layer with these arguments") from None
    if isinstance(made, nn.Module):
        return _module(made, before, form)
    before.append(made)
    return form


def _flattens(rows: Any, columns: Any) -> bool:
    if not isinstance(rows, fx.Node):
        return bool(rows == -1)
    return rows.op != "get_attr" and (rows.args[1:] == (0,) or rows.kwargs == {"dim": 0})


def _global(mode: str, before: list[Layer], form: int, dim: Any = (), keepdim: Any = False) -> int:
    dims = sorted(each % (form + 2) for each in np.atleast_1d(dim)) if form > 0 else None
    _require(dims == list(range(2, form + 2)), "it must pool over all positions of a convolution's output")
    before.append(hl.GlobalPool(mode=mode))
    return POOLED if keepdim else 0


def _module(module: Any, before: list[Layer], form: int) -> int:
    kind = type_before_parametrizations(module)
    _require(not (module._forward_hooks or module._forward_pre_hooks), "it has hooks; remove them first")
    axes = 1 if kind.__name__.endswith("1d") else 2
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d):
        _batch_norm(module, before)
        return form
    if kind is nn.Linear:
        _require(form in (0, UNKNOWN), "it acts on the last axis of maps; flatten them first")
        before.append(hl.Dense(templates=array(module.weight), bias=_bias(module)))
        return 0
    if kind is nn.Flatten:
        _require(module.start_dim == 1 and module.end_dim in (-1, max(form, 0) + 1), "it must keep only the batch axis")
        before += [] if form in (0, POOLED) else [hl.Flatten(channels_first=True)]
        return 0
    if kind in (nn.Conv1d, nn.Conv2d):
        before.append(_convolution(module, pooled=form == POOLED))
        return POOLED if form == POOLED else axes
    if kind in (nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d):
        before.append(_pool(module, axes, "max" if "Max" in kind.__name__ else "mean"))
        return axes
    if kind in (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d):
        cells, mode = _sizes(module.output_size, axes), "max" if "Max" in kind.__name__ else "mean"
        whole = set(cells) == {1}
        _require(whole or (mode == "mean" and all(cells)), "it needs a size for every axis, which for a max is 1")
        before.append(hl.GlobalPool(mode=mode) if whole else hl.SmoothPool(cells, sigma=0))
        return POOLED if whole else axes
    before += _clip(module, before) if kind in (nn.ReLU6, nn.Hardtanh) else [_activation(module, kind)]
    return form


def _clip(module: Any, before: list[Layer]) -> list[Layer]:
    """The difference of two ramps."""
    linear: Any = before[-1] if before else None
    _require(isinstance(linear, hl.Conv | hl.Dense), "it must follow a linear layer or a batch norm")
    same, ends = np.eye(len(linear.templates), dtype=np.float32), np.array([module.min_val, module.max_val])
    ramps = hl.Dense(templates=np.vstack([same, same]), bias=-ends.repeat(len(same)))
    return [ramps, hl.Relu(), hl.Dense(templates=np.hstack([same, -same]), bias=ends[:1].repeat(len(same)))]


def _activation(module: Any, kind: type) -> Layer:
    if kind is nn.PReLU:
        _require(module.num_parameters == 1, "it must have one slope for all channels")
        return hl.Relu(slope=module.weight.item())
    if kind is nn.LeakyReLU:
        return hl.Relu(slope=module.negative_slope)
    _require(kind is not nn.GELU or module.approximate == "none", "only the exact form has a layer")
    plain: dict[type, type] = {nn.ReLU: hl.Relu, nn.GELU: hl.Gelu, nn.Tanh: hl.Tanh, nn.Sigmoid: hl.Sigmoid}
    _require(kind in plain, "hkm has no such layer")
    return plain[kind]()


def _sizes(given: Any, axes: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    return sizes * axes if len(sizes) == 1 else sizes


def _bias(module: Any) -> np.ndarray | None:
    return None if module.bias is None else array(module.bias)


def _convolution(module: Any, *, pooled: bool) -> Layer:
    templates = array(module.weight.movedim(1, -1))
    if module.groups > 1:  # each group reads only its own channels
        own = block_diag(*[np.ones((len(templates) // module.groups, templates.shape[-1]), bool)] * module.groups)
        templates = np.tile(templates, module.groups) * np.expand_dims(own, tuple(range(1, templates.ndim - 1)))
    size, padding = module.kernel_size, module.padding
    padded = padding != "valid" and any(padding)
    if pooled:
        _require(set(size) == {1} and (padding == "same" or not padded), "after global pooling its window must be 1")
        return hl.Dense(templates=templates.reshape(len(templates), -1), bias=_bias(module))
    if padded and module.padding_mode != "zeros":
        keeps = padding == "same" or all(2 * p == (k - 1) * d for p, k, d in zip(padding, size, module.dilation))
        _require(module.padding_mode != "replicate", "hkm has no replicated padding")
        _require(keeps and set(module.stride) == {1}, f"with {module.padding_mode} padding it must keep the size")
        padding = module.padding_mode
    stride, dilation = (part if max(part) > 1 else 1 for part in (module.stride, module.dilation))
    return hl.Conv(size, stride=stride, padding=padding, dilation=dilation, templates=templates, bias=_bias(module))


def _pool(module: Any, axes: int, mode: str) -> Layer:
    for option in ("ceil_mode", "return_indices", "divisor_override"):
        _require(not getattr(module, option, None), f"hkm's pooling has no {option}")
    _require(set(_sizes(getattr(module, "dilation", 1), axes)) == {1}, "hkm's pooling has no dilation")
    size, stride, padding = (_sizes(part, axes) for part in (module.kernel_size, module.stride, module.padding))
    counted = getattr(module, "count_include_pad", True)
    return hl.Pool(size, stride or size, padding=padding if any(padding) else "valid", mode=mode, count_padding=counted)


def _batch_norm(module: Any, before: list[Layer]) -> None:
    """Fold it into the linear layer before it, which is the identity if there is none."""
    _require(module.running_mean is not None, "with no running statistics, its output depends on the batch")
    scale = (array(module.weight) if module.affine else 1) / np.sqrt(array(module.running_var) + module.eps)
    if not (before and isinstance(before[-1], hl.Conv | hl.Dense)):
        _require(len(scale) <= MAX_DIAGONAL, f"away from a linear layer it can have at most {MAX_DIAGONAL:,} channels")
        before.append(hl.Dense(templates=np.eye(len(scale), dtype=scale.dtype)))
    linear: Any = before.pop()
    bias = ((0 if linear.bias is None else linear.bias) - array(module.running_mean)) * scale
    bias += 0 if module.bias is None else array(module.bias)
    before.append(replace(linear, templates=(linear.templates.T * scale).T, bias=bias))
