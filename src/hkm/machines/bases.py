"""Positive definite radial bases, as functions of the squared distance r, with their derivatives in r."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hkm.kernels.base import Kernel
from hkm.kernels.distances import squared_distances

_FAR = 40  # exp(-40) is nothing, and its square is not yet a slow subnormal number


class Basis(NamedTuple):
    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from r and the value


def _decay(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(x, _FAR))


def _laplace_slope(r: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The cusp has no derivative, so a term at distance zero adds nothing."""
    return np.divide(value, -2 * np.sqrt(r), out=np.zeros_like(r), where=r > 0)


def _matern(r: np.ndarray) -> np.ndarray:
    distance = np.sqrt(r)
    return (1 + distance) * _decay(distance)


BASES = {
    "gaussian": Basis(_decay, lambda r, value: -value),
    "laplace": Basis(lambda r: _decay(np.sqrt(r)), _laplace_slope),
    "matern": Basis(_matern, lambda r, value: value / (-2 - 2 * np.sqrt(r))),
    "cauchy": Basis(lambda r: 1 / (1 + r), lambda r, value: -value * value),
    "inverse_multiquadric": Basis(lambda r: 1 / np.sqrt(1 + r), lambda r, value: value / (-2 - 2 * r)),
}


class BasisKernel(Kernel):
    """A basis as a kernel, for inputs that the norm has already been applied to."""

    def __init__(self, basis: str) -> None:
        self.basis = basis

    def block(self, A: Any, B: Any) -> np.ndarray:
        return BASES[self.basis].value(squared_distances(A, B))

    def block_diag(self, A: Any) -> np.ndarray:
        return np.ones(len(A), A.dtype)
