"""Positive definite radial bases between the rows of U and Z, with their derivatives in the squared distance r."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hkm.kernels.base import Kernel
from hkm.kernels.distances import GAUSSIAN, LAPLACE, radial, squared_distances

_FAR = 1e3  # a distance at which exp(-r) is zero in any precision


class Basis(NamedTuple):
    """φ for each pair of rows, and dφ/dr."""

    value: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from U and Z
    slope: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # from U, Z and the value


def _laplace(U: np.ndarray, Z: np.ndarray) -> np.ndarray:
    return radial(U, Z, LAPLACE, 1.0)


def _laplace_slope(U: np.ndarray, Z: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The cusp has no derivative, so a term at distance zero adds nothing."""
    below = squared_distances(U, Z)
    below[below == 0] = np.inf
    np.sqrt(below, out=below)
    below *= -2
    return np.divide(value, below, out=below)


def _matern(U: np.ndarray, Z: np.ndarray) -> np.ndarray:
    distance = np.minimum(np.sqrt(squared_distances(U, Z)), _FAR)  # so that no infinity meets a zero
    return (1 + distance) * _laplace(U, Z)


def _cauchy(U: np.ndarray, Z: np.ndarray) -> np.ndarray:
    return 1 / (1 + squared_distances(U, Z))


BASES = {
    "gaussian": Basis(lambda U, Z: radial(U, Z, GAUSSIAN, 1.0), lambda U, Z, value: -value),
    "laplace": Basis(_laplace, _laplace_slope),
    "matern": Basis(_matern, lambda U, Z, value: -0.5 * _laplace(U, Z)),
    "cauchy": Basis(_cauchy, lambda U, Z, value: -value * value),
    "inverse_multiquadric": Basis(
        lambda U, Z: np.sqrt(_cauchy(U, Z)), lambda U, Z, value: -0.5 * value * value * value
    ),
}


class BasisKernel(Kernel):
    """A basis as a kernel, for inputs that the norm has already been applied to."""

    def __init__(self, basis: str) -> None:
        self.basis = basis

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return BASES[self.basis].value(A, B)

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.ones(len(A), A.dtype)
