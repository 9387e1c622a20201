"""The linear kernel and the radial ones. Each reads an input of any shape as one vector."""

from typing import Any

import numpy as np

from hkm.kernels import distances
from hkm.kernels.base import Kernel, check_widths
from hkm.runtime.codec import stored
from hkm.runtime.errors import check_number


@stored
class Linear(Kernel):
    """k(x, y) = x · y."""

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        return A @ B.T

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", A, A)


class _Radial(Kernel):
    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def prepare(self, X: Any) -> np.ndarray:
        check_number("scale", self.scale, above=0)
        return super().prepare(X)

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.ones(len(A), A.dtype)


@stored
class Gaussian(_Radial):
    """k(x, y) = exp(-|x - y|² / (2 scale²))."""

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        return distances.radial(A, B, distances.GAUSSIAN, 0.5 / float(self.scale) / float(self.scale))


@stored
class Laplace(_Radial):
    """k(x, y) = exp(-|x - y| / scale), with the Euclidean norm."""

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        return distances.radial(A, B, distances.LAPLACE, 1 / float(self.scale))
