"""Pooling a set of numbers into one, with gradients that stay finite."""

import torch
from torch import Tensor

from hkm.layers import Mex, Softmax
from hkm.layers.modes import Mode
from hkm.runtime.errors import InputError

_EXTREME = 1e30  # past this or its inverse, xi times a float32 leaves the type's range, and Mex is at its limit


def reduce(mode: Mode, values: Tensor, dim: int, real: Tensor | None = None) -> Tensor:
    """Pool along `dim`, counted from the end. Only places where `real` holds count; the others must hold 0."""
    if isinstance(mode, Mex):
        return _mex(mode.xi, values, dim, real)
    if isinstance(mode, Softmax):
        return _softmax(mode, values, dim, real)
    if mode == "max":
        return _filled(values, real, -torch.inf).amax(dim)
    return _mean(values, dim, real) if mode == "mean" else values.sum(dim)


def _filled(values: Tensor, real: Tensor | None, filling: float) -> Tensor:
    return values if real is None else torch.where(real, values, filling)


def _mean(values: Tensor, dim: int, real: Tensor | None) -> Tensor:
    return values.mean(dim) if real is None else values.sum(dim) / real.sum(dim)


def _mex(xi: float, values: Tensor, dim: int, real: Tensor | None) -> Tensor:
    if xi < 0:
        return -_mex(-xi, -values, dim, real)
    if not 1 / _EXTREME < xi < _EXTREME:
        return reduce("max" if xi > 1 else "mean", values, dim, real)
    peak = reduce("max", values.detach(), dim, real)  # any constant would do, so it needs no gradient
    exponents = _filled(xi * (values - peak.unsqueeze(dim)), real, -torch.inf)
    # Near 1 the mean of the exponentials has lost the digits that expm1 keeps; near 0 it is the other way round.
    excess = _mean(_filled(exponents.expm1(), real, 0), dim, real)
    logs = torch.where(excess > -0.5, excess.clamp_min(-0.5).log1p(), _mean(exponents.exp(), dim, real).log())
    return peak + logs / xi


def _softmax(mode: Softmax, values: Tensor, dim: int, real: Tensor | None) -> Tensor:
    if not (mode.printed and mode.n.is_integer()) and bool((values < 0).any()):
        raise InputError(f"{mode!r} got a negative number. Put Relu() or Abs() before it, or pool with Mex.")
    if mode.n == 1:
        return _mean(values, dim, real)
    base = _filled(1 + values, real, 0) if mode.printed else values
    top = torch.maximum(values.abs(), base.abs()).detach().amax(dim)
    unit = torch.where(top > 0, top, 1).unsqueeze(dim)
    base = base / unit
    if mode.n < 2:  # the power's slope at 0 is infinite
        below = torch.where(base > 0, torch.where(base > 0, base, 1) ** (mode.n - 1), 0).sum(dim)
    else:
        below = (base ** (mode.n - 1)).sum(dim)
    return top * ((values / unit) ** mode.n).sum(dim) / torch.where(top > 0, below, 1)
