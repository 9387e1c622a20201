"""Norms, and arithmetic with constants: a scale and a shift for each channel, folded into a linear layer."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, fx

from hkm.layers import Conv, Dense, LayerNorm
from hkm.layers.activations import Activation
from hkm.layers.base import Layer
from hkm.layers.pooling import Pooling
from hkm.torch.forms import UNKNOWN, Unsupported, require, trailing
from hkm.torch.geometry import array
from hkm.torch.tracing import called

MAX_DIAGONAL = 8192
ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "neg")


def is_constant(given: Any) -> bool:
    return not isinstance(given, fx.Node) or given.op == "get_attr"


def batch_norm(module: Any, before: list[Layer]) -> None:
    require(module.running_mean is not None, "with no running statistics, its output depends on the batch")
    scale = (array(module.weight) if module.affine else 1) / np.sqrt(array(module.running_var) + module.eps)
    _fold(before, scale, (0 if module.bias is None else array(module.bias)) - scale * array(module.running_mean))


def layer_norm(module: Any, before: list[Layer]) -> None:
    before.append(LayerNorm(eps=module.eps))
    if module.weight is not None:
        scale = array(module.weight)
        _fold(before, scale, np.zeros_like(scale) if module.bias is None else array(module.bias))


def arithmetic(node: fx.Node, before: list[Layer], form: int) -> int:
    """Returns the form of the output, which the shape of a constant may tell."""
    call, operands = called(node), (*node.args, -1) if called(node) == "neg" else node.args
    require(len(operands) == 2 and not node.kwargs, "it must take two operands and no options")
    require(any(map(is_constant, operands)), "two branches can only be added, or joined by cat")
    first = is_constant(operands[0])
    given: Any = operands[0 if first else 1]
    given = given.meta["value"] if isinstance(given, fx.Node) else given
    constant = array(given) if isinstance(given, Tensor) else np.array(given, float)
    if constant.size > 1:
        axes = constant.ndim - 1 - int(np.argmax(constant.shape))
        fits = constant.size in constant.shape and (form == UNKNOWN or trailing(form) == axes)
        require(fits, "its constant must be a number, or have one for each channel")
        form = axes if form == UNKNOWN else form
    constant = constant.ravel()
    scale: Any
    shift: Any
    if call in ("add", "sub"):
        scale, shift = (1, constant) if call == "add" else (-1, constant) if first else (1, -constant)
    elif call in ("mul", "neg"):
        scale, shift = constant, 0
    else:
        require(not first and constant.all(), "the divisor must be a constant other than 0")
        scale, shift = 1 / constant, 0
    if np.any(scale != 1) or np.any(shift != 0):
        zeros = np.zeros(len(constant) if len(constant) > 1 else _channels(node, before))
        _fold(before, scale + zeros, shift + zeros)
    return form


def _channels(node: fx.Node, before: list[Layer]) -> int:
    """How many channels `node` has, by the linear layer before it or else the one after it."""
    maker = next((layer for layer in reversed(before) if not isinstance(layer, Activation | Pooling)), None)
    if isinstance(maker, Conv | Dense):
        return len(maker.templates)
    waiting = list(node.users)
    for user in waiting:
        for name in ("in_channels", "in_features", "num_features"):
            if hasattr(user.target, name):
                return int(getattr(user.target, name))
        waiting += [later for later in user.users if called(user) in ARITHMETIC and later not in waiting]
    raise Unsupported("arithmetic with a number must stand next to a convolution or a linear layer")


def _fold(before: list[Layer], scale: np.ndarray, shift: np.ndarray) -> None:
    """Into the linear layer before it, which is the identity if there is none."""
    if not (before and isinstance(before[-1], Conv | Dense)):
        require(len(scale) <= MAX_DIAGONAL, f"away from a linear layer it can have at most {MAX_DIAGONAL:,} channels")
        before.append(Dense(templates=np.eye(len(scale), dtype=np.float32)))
    linear: Any = before.pop()
    require(len(scale) == len(linear.templates), "it must have one number for each channel of the layer before it")
    bias, dtype = (0 if linear.bias is None else linear.bias) * scale + shift, linear.templates.dtype
    before.append(replace(linear, templates=(linear.templates.T * scale).T.astype(dtype), bias=bias.astype(dtype)))
