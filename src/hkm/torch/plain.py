"""The layers that hold no arrays, as functions of channels-first tensors."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hkm import layers
from hkm.layers.base import Layer
from hkm.runtime.errors import InputError


def apply(layer: Layer, batch: Tensor) -> Tensor:
    match layer:
        case layers.Relu(slope=slope):
            return functional.leaky_relu(batch, slope) if slope else batch.relu()
        case layers.Abs():
            return batch.abs()
        case layers.Step():
            return batch.sign().relu()
        case layers.Sign():
            return batch.sign()
        case layers.Erf():
            return batch.erf()
        case layers.Sigmoid():
            return batch.sigmoid()
        case layers.Tanh():
            return batch.tanh()
        case layers.Gelu():
            return functional.gelu(batch)
        case layers.Silu():
            return functional.silu(batch)
        case layers.Elu(alpha=alpha):
            return functional.elu(batch, alpha)
        case layers.Softplus(beta=beta):
            return functional.softplus(batch, beta)
        case layers.Probabilities(log=log):
            return batch.log_softmax(1) if log else batch.softmax(1)
        case layers.Cos(a=a, b=b, c=c):
            return a * torch.cos(b * batch + c)
        case layers.Rbf(gamma=gamma):
            return sqrt(2) * torch.sin(sqrt(2 * gamma) * batch + pi / 4)
        case layers.Normalize():
            size = root_mean_square(batch, 1)
            return batch / torch.where(size > 0, size, 1)
        case layers.LayerNorm(eps=eps):
            return functional.layer_norm(batch.movedim(1, -1), batch.shape[1:2], eps=eps).movedim(-1, 1)
        case layers.Elementwise():  # on a copy, as the function may work in place
            own: Callable[..., Any] = layer.torch_function or layer.function
            return own(batch.clone()).to(batch.dtype)
        case layers.Ramps(threshold=threshold):
            return (torch.cat([batch, -batch], 1) - threshold * root_mean_square(batch, 1)).relu()
        case layers.Root(floor=floor):
            return batch * (batch.abs() + floor).rsqrt() if floor > 1e-20 else batch.sign() * root(batch.abs())
        case layers.Difference(padding=padding):
            return batch.diff() if padding == "valid" else batch.roll(-1, -1) - batch
        case layers.Winner(size=size):
            runs = batch.unflatten(1, (-1, size))
            return (1 + (runs - runs.amax(2, keepdim=True)).sign()).flatten(1, 2)
        case layers.Flatten(channels_first=channels_first):
            return (batch if channels_first else batch.movedim(1, -1)).flatten(1)
    raise InputError(f"{layer!r} has no PyTorch reading. Use it with NetworkFeatures.")


def check_function(layer: layers.Elementwise) -> None:
    """Refuse a user's function that does not map tensors to tensors, as one that calls NumPy does not."""
    refusal = f"{layer!r} has no PyTorch reading. Give it a torch_function that maps a tensor to one of the same shape"
    try:
        with torch.inference_mode(False), torch.enable_grad():
            probe = torch.ones(2, 3, requires_grad=True)  # NumPy would quietly take a tensor with no gradient
            output = (layer.torch_function or layer.function)(probe.clone())  # type: ignore[arg-type]
    except (TypeError, RuntimeError, AttributeError) as error:
        raise InputError(f"{refusal}. On a tensor it raised: {error}") from error
    if not isinstance(output, Tensor) or output.shape != probe.shape:
        raise InputError(f"{refusal}.")


def root_mean_square(batch: Tensor, dim: int) -> Tensor:
    return root(batch.square().mean(dim, keepdim=True))


def root(values: Tensor) -> Tensor:
    """The square root, with a slope of 0 at 0."""
    zero = values == 0
    return torch.where(zero, 0, torch.where(zero, 1, values).sqrt())
