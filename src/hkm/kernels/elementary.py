"""The linear kernel and the radial ones. Each reads an input of any shape as one vector."""

from typing import Any

import numpy as np

from hkm.kernels import distances
from hkm.kernels.base import Kernel, check_widths
from hkm.runtime.codec import stored
from hkm.runtime.errors import check_number
from hkm.runtime.resources import current
from hkm.runtime.tiles import stack_tiles


@stored
class Linear(Kernel):
    """k(x, y) = x · y.

    Examples
    --------
    >>> Linear()([[1.0, 2.0]], [[3.0, 4.0]])
    array([[11.]])
    """

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        return A @ B.T

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", A, A)


class _Radial(Kernel):
    """A function of the distance: the profile `_shape` of `distances.radial`, at the rate `_rate()`."""

    _shape: int

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def prepare(self, X: Any) -> np.ndarray:
        check_number("scale", self.scale, above=0)
        return super().prepare(X)

    def _rate(self) -> float:
        raise NotImplementedError

    def block(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        check_widths(A, B)
        radial = distances.radial if (device := current().primitives) is None else device.radial
        return radial(A, B, self._shape, self._rate())

    def block_diag(self, A: np.ndarray) -> np.ndarray:
        return np.ones(len(A), A.dtype)

    def times(self, A: np.ndarray, B: np.ndarray, V: np.ndarray, *, label: str | None = None) -> np.ndarray:
        if (device := current().primitives) is None:
            return super().times(A, B, V, label=label)
        check_widths(A, B)

        def work(rows: slice) -> np.ndarray:  # the matrix never leaves the device
            return device.radial(A[rows], B, self._shape, self._rate(), V)

        return stack_tiles(work, (len(A), *V.shape[1:]), self.tile_size(B), dtype=np.float64, label=label)

    def self_times(self, A: np.ndarray, V: np.ndarray) -> np.ndarray:
        return super().self_times(A, V) if current().primitives is None else self.times(A, A, V)


@stored
class Gaussian(_Radial):
    """k(x, y) = exp(-|x - y|² / (2 scale²)).

    Parameters
    ----------
    scale : float, default=1.0
        A length, in the units of the inputs. scikit-learn's `gamma` is 1 / (2 scale²).

    Examples
    --------
    >>> Gaussian(5.0)([[0.0, 0.0]], [[3.0, 4.0]]).round(4)
    array([[0.6065]])
    """

    _shape = distances.GAUSSIAN

    def _rate(self) -> float:
        return 0.5 / float(self.scale) / float(self.scale)


@stored
class Laplace(_Radial):
    """k(x, y) = exp(-|x - y| / scale), with the Euclidean norm.

    Parameters
    ----------
    scale : float, default=1.0
        A length, in the units of the inputs.

    Examples
    --------
    >>> Laplace(5.0)([[0.0, 0.0]], [[3.0, 4.0]]).round(4)
    array([[0.3679]])
    """

    _shape = distances.LAPLACE

    def _rate(self) -> float:
        return 1 / float(self.scale)
