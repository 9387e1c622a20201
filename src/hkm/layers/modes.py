"""Ways to pool a set of numbers into one, over positions or over an orbit."""

from dataclasses import KW_ONLY
from math import isinf
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError, check_number
from hkm.runtime.values import Value, value


@value
class Softmax(Value):
    """Pooling by the Lehmer mean, sum r^n / sum r^(n-1), of numbers r that are not negative.

    It is a `mode` of a pooling layer. The softmax function of a classifier is the layer `Probabilities`.

    Parameters
    ----------
    n : float
        The power, at least 1. At 1 the result is the mean, and it tends to the max as n grows.
    printed : bool, default=False
        Whether to use sum r^n / sum (1 + r)^(n-1), eq. 4 of Anselmi et al. (2015), which does not tend to the max.

    Examples
    --------
    >>> from hkm.layers import Pool, Softmax
    >>> Pool(2, mode=Softmax(3))
    Pool(2, mode=Softmax(3.0))
    """

    n: float
    _: KW_ONLY
    printed: bool = False

    def __post_init__(self) -> None:
        self._set(n=check_number("n", self.n, least=1))

    def reduce(self, values: np.ndarray, axis: int, where: Any) -> np.ndarray:
        if np.any(values < 0, where=where) and not (self.printed and self.n.is_integer()):
            raise InputError(f"{self!r} got a negative number. Put Relu() or Abs() before it, or pool with Mex.")
        base = 1 + values if self.printed else values
        # Powers are taken of numbers no larger than 1, so none overflows.
        top = np.maximum(np.abs(values), np.abs(base)).max(axis, keepdims=True, where=where, initial=0)
        unit = np.where(top > 0, top, 1)
        above = np.sum((values / unit) ** self.n, axis, where=where)
        below = np.sum((base / unit) ** (self.n - 1), axis, where=where)
        return top.squeeze(axis) * above / np.where(top.squeeze(axis) > 0, below, 1)


@value
class Mex(Value):
    """Pooling by log(mean exp(xi c)) / xi of the numbers c. It is a `mode` of a pooling layer.

    Parameters
    ----------
    xi : float
        The inverse temperature. -inf, 0 and inf give the min, the mean and the max.

    Examples
    --------
    >>> from hkm.layers import GlobalPool, Mex
    >>> GlobalPool(mode=Mex(2))
    GlobalPool(mode=Mex(2.0))
    """

    xi: float

    def __post_init__(self) -> None:
        infinite = isinstance(self.xi, float) and isinf(self.xi)
        self._set(xi=float(self.xi) if infinite else check_number("xi", self.xi))

    def reduce(self, values: np.ndarray, axis: int, where: Any) -> np.ndarray:
        if self.xi == 0:
            return np.mean(values, axis, where=where)
        sign = 1 if self.xi > 0 else -1
        peak = sign * np.max(sign * values, axis, keepdims=True, where=where, initial=-np.inf)
        if isinf(self.xi):
            return peak.squeeze(axis)
        excess = np.expm1(np.minimum(self.xi * (values - peak).astype(np.float64), 0))
        return (peak.squeeze(axis) + np.log1p(np.mean(excess, axis, where=where)) / self.xi).astype(values.dtype)


Mode = str | Softmax | Mex


def check_mode(name: str, given: Any) -> Mode:
    if isinstance(given, Softmax | Mex) or (isinstance(given, str) and given in ("mean", "sum", "max")):
        return given
    raise InputError(f"{name} must be 'mean', 'sum', 'max', Softmax(n) or Mex(xi); got {given!r}.")


def is_linear(mode: Mode) -> bool:
    return mode in ("mean", "sum")


def reduce(mode: Mode, values: np.ndarray, axis: int, where: Any = True) -> np.ndarray:
    """Pool along `axis` the `values` at which `where` holds."""
    if not isinstance(mode, str):
        return mode.reduce(values, axis, where)
    if mode == "max":
        return np.max(values, axis, where=where, initial=-np.inf)
    return np.mean(values, axis, where=where) if mode == "mean" else np.sum(values, axis, where=where)
