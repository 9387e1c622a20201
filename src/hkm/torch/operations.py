"""One PyTorch operation as layers. Calls of functions and methods first become the modules that do the same."""

from collections.abc import Callable
from math import pi
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from torch import fx, nn

from hkm import layers as hl
from hkm.layers.base import Layer
from hkm.torch import affine, forms
from hkm.torch.forms import UNKNOWN, Unsupported, is_pooled, pooled, require, trailing
from hkm.torch.geometry import array
from hkm.torch.tracing import called, kind_of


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
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "softplus": nn.Softplus,
    "softmax": lambda dim=None, _stacklevel=3, dtype=None: nn.Softmax(dim),
    "log_softmax": lambda dim=None, _stacklevel=3, dtype=None: nn.LogSoftmax(dim),
    "avg_pool1d": nn.AvgPool1d,
    "avg_pool2d": nn.AvgPool2d,
    "max_pool1d": _max_pool(nn.MaxPool1d),
    "max_pool2d": _max_pool(nn.MaxPool2d),
    "adaptive_avg_pool1d": nn.AdaptiveAvgPool1d,
    "adaptive_avg_pool2d": nn.AdaptiveAvgPool2d,
    "adaptive_max_pool1d": nn.AdaptiveMaxPool1d,
    "adaptive_max_pool2d": nn.AdaptiveMaxPool2d,
}
_PLAIN: dict[type, type] = {
    nn.ReLU: hl.Relu,
    nn.GELU: hl.Gelu,
    nn.Tanh: hl.Tanh,
    nn.Sigmoid: hl.Sigmoid,
    nn.SiLU: hl.Silu,
}
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d)
_POOLS = (nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d)
_ADAPTIVE = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d)
_AS_MODULES = ("conv1d", "conv2d", "linear", "batch_norm", "layer_norm", "prelu")


def convert(node: fx.Node, before: list[Layer], form: int) -> int:
    """Append the layers of `node` to those `before` it, or fold it into them. Returns the form of its output."""
    if isinstance(node.target, nn.Module):
        return _module(node.target, before, form)
    call, options = called(node), dict[str, Any](node.kwargs)
    rest: Any = node.args[1:]
    if call in ("view", "reshape"):
        return forms.reshape(node, before, form)
    if call in affine.ARITHMETIC:
        return affine.arithmetic(node, before, form)
    require("dropout" not in call, "it stays random in evaluation mode unless it is given training=self.training")
    require(call not in _AS_MODULES, "it is read only as a module of torch.nn, not as a function")
    require(call in (*_CALLS, *forms.REDUCTIONS, "flatten", "squeeze"), "hkm has no such layer")
    if call.startswith(("avg_pool", "max_pool")):
        window = rest[0] if rest else options.get("kernel_size")
        padding = rest[2] if len(rest) > 2 else options.get("padding", 0)
        if padding == 0 and not options.get("divisor_override") and forms.covers(window, node.args[0], int(call[-2])):
            return _module(_CALLS[f"adaptive_{call}"](1), before, form)
        require(len(node.all_input_nodes) == 1, f"its window must be a constant, or else write adaptive_{call}(x, 1)")
    require(node.all_input_nodes == list(node.args[:1]), "its arguments must be one tensor and then constants")
    try:
        if call in forms.REDUCTIONS:
            return forms.reduce(forms.REDUCTIONS[call], before, form, *rest, **options)
        if call == "flatten":
            return forms.flatten(before, form, *rest, **options)
        if call == "squeeze":
            return forms.squeeze(form, *rest, **options)
        made = _CALLS[call](*rest, **options)
    except TypeError:
        raise Unsupported("hkm has no layer with these arguments") from None
    if isinstance(made, nn.Module):
        return _module(made, before, form)
    before.append(made)
    return form


def _module(module: Any, before: list[Layer], form: int) -> int:
    kind = kind_of(module)
    require(not (module._forward_hooks or module._forward_pre_hooks), "it has hooks; remove them first")
    axes = 1 if kind.__name__.endswith("1d") else 2
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm):
        affine.batch_norm(module, before)
        return 2 if kind is nn.BatchNorm2d and form == UNKNOWN else form
    if kind is nn.LayerNorm:
        require(
            form == 0 and len(module.normalized_shape) == 1, "it must act on vectors, after a linear layer or flatten"
        )
        require(module.eps > 0, "its eps must be above 0")
        affine.layer_norm(module, before)
        return 0
    if kind is nn.Linear:
        require(form in (0, UNKNOWN), "it acts on the last axis of maps; flatten them first")
        before.append(hl.Dense(templates=array(module.weight), bias=_bias(module)))
        return 0
    if kind is nn.Flatten:
        return forms.flatten(before, form, module.start_dim, module.end_dim)
    if kind in (nn.Softmax, nn.LogSoftmax):
        same = () if form == UNKNOWN else (-2,) if trailing(form) == 1 else (-1 - trailing(form), None)
        require(module.dim in (1, *same), "it must act on the channels, with dim=1")
        before.append(hl.Probabilities(log=kind is nn.LogSoftmax))
        return form
    if kind in (*_CONVOLUTIONS, *_POOLS, *_ADAPTIVE):
        require(form == UNKNOWN or trailing(form) == axes, "its input must be a batch with the channels first")
    if kind in _CONVOLUTIONS:
        before.append(_convolution(module, on_vectors=is_pooled(form)))
        return form if is_pooled(form) else axes
    if kind in _POOLS:
        before.append(_pool(module, axes, "max" if "Max" in kind.__name__ else "mean"))
        return axes
    if kind in _ADAPTIVE:
        cells, mode = _sizes(module.output_size, axes), "max" if "Max" in kind.__name__ else "mean"
        whole = set(cells) == {1}
        require(whole or (mode == "mean" and all(cells)), "it needs a size for every axis, which for a max is 1")
        before += (
            [] if whole and is_pooled(form) else [hl.GlobalPool(mode=mode) if whole else hl.SmoothPool(cells, sigma=0)]
        )
        return pooled(axes) if whole else axes
    before += _clip(module, before) if kind in (nn.ReLU6, nn.Hardtanh) else [_activation(module, kind)]
    return form


def _clip(module: Any, before: list[Layer]) -> list[Layer]:
    """The difference of two ramps."""
    linear: Any = before[-1] if before else None
    require(isinstance(linear, hl.Conv | hl.Dense), "it must follow a linear layer or a batch norm")
    same, ends = np.eye(len(linear.templates), dtype=np.float32), np.array([module.min_val, module.max_val])
    ramps = hl.Dense(templates=np.vstack([same, same]), bias=-ends.repeat(len(same)))
    return [ramps, hl.Relu(), hl.Dense(templates=np.hstack([same, -same]), bias=ends[:1].repeat(len(same)))]


def _activation(module: Any, kind: type) -> Layer:
    if kind is nn.PReLU:
        require(module.num_parameters == 1, "it must have one slope for all channels")
        return hl.Relu(slope=module.weight.item())
    if kind is nn.LeakyReLU:
        return hl.Relu(slope=module.negative_slope)
    if kind is nn.ELU:
        return hl.Elu(alpha=module.alpha)
    if kind is nn.Softplus:
        require(module.threshold >= 20, "its threshold must be at least 20")
        return hl.Softplus(beta=module.beta)
    require(kind is not nn.GELU or module.approximate == "none", "only the exact form has a layer")
    require(kind in _PLAIN, "hkm has no such layer")
    return _PLAIN[kind]()


def _sizes(given: Any, axes: int) -> tuple[int, ...]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    return sizes * axes if len(sizes) == 1 else sizes


def _bias(module: Any) -> np.ndarray | None:
    return None if module.bias is None else array(module.bias)


def _convolution(module: Any, *, on_vectors: bool) -> Layer:
    templates = array(module.weight.movedim(1, -1))
    if module.groups > 1:  # each group reads only its own channels
        own = block_diag(*[np.ones((len(templates) // module.groups, templates.shape[-1]), bool)] * module.groups)
        templates = np.tile(templates, module.groups) * np.expand_dims(own, tuple(range(1, templates.ndim - 1)))
    size, padding = module.kernel_size, module.padding
    padded = padding != "valid" and any(padding)
    if on_vectors:
        require(set(size) == {1} and (padding == "same" or not padded), "after global pooling its window must be 1")
        return hl.Dense(templates=templates.reshape(len(templates), -1), bias=_bias(module))
    if padded and module.padding_mode != "zeros":
        keeps = padding == "same" or all(2 * p == (k - 1) * d for p, k, d in zip(padding, size, module.dilation))
        require(module.padding_mode != "replicate", "hkm has no replicated padding")
        require(keeps and set(module.stride) == {1}, f"with {module.padding_mode} padding it must keep the size")
        padding = module.padding_mode
    stride, dilation = (part if max(part) > 1 else 1 for part in (module.stride, module.dilation))
    return hl.Conv(size, stride=stride, padding=padding, dilation=dilation, templates=templates, bias=_bias(module))


def _pool(module: Any, axes: int, mode: str) -> Layer:
    for option in ("ceil_mode", "return_indices", "divisor_override"):
        require(not getattr(module, option, None), f"hkm's pooling has no {option}")
    require(set(_sizes(getattr(module, "dilation", 1), axes)) == {1}, "hkm's pooling has no dilation")
    size, stride, padding = (_sizes(part, axes) for part in (module.kernel_size, module.stride, module.padding))
    counted = getattr(module, "count_include_pad", True)
    return hl.Pool(size, stride or size, padding=padding if any(padding) else "valid", mode=mode, count_padding=counted)
