"""Gradient flow on the squared error of a model that is linear in its parameters, and starts as a Gaussian process.

The outputs start with the covariance K, and move by the tangent kernel Θ. After the time t on n examples they are

    f_t(x) = f_0(x) + A (y - f_0(X)),  with  A = Θ(x, X) Θ⁻¹ (I - exp(-Θ t / n)),

so their mean is A y, and their covariance is K(x, x) + A K Aᵀ - A K(X, x) - K(x, X) Aᵀ.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf, log, pi, sqrt

import numpy as np
from scipy import linalg

from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError


@stored
@dataclass(frozen=True)
class GradientFlow:
    """`nngp` and `ntk` (n, n) are K and Θ without the `noise` on their diagonals. `targets` is (n, outputs).

    An eigenvector of Θ whose eigenvalue is lost in rounding is never learned, as a null vector would not be.
    """

    nngp: np.ndarray
    ntk: np.ndarray
    targets: np.ndarray
    noise: float

    def weights(self, tangents: np.ndarray, times: np.ndarray) -> Iterator[np.ndarray]:
        """A, of shape (m, n), at each of the `times`, for `tangents` Θ(x, X)."""
        if (times == inf).all() and self._factor is not None:
            yield from [linalg.cho_solve(self._factor, tangents.T).T] * len(times)
            return
        vectors = self._spectrum[1]
        projected = tangents @ vectors
        for time in times:
            yield (projected * self._gains(time)) @ vectors.T

    def coefficients(self, time: float) -> np.ndarray:
        """C, of shape (n, outputs), for which the mean is Θ(x, X) C."""
        if time == inf and self._factor is not None:
            return linalg.cho_solve(self._factor, self.targets)
        vectors = self._spectrum[1]
        return vectors @ (self._gains(time)[:, None] * (vectors.T @ self.targets))

    def half_change(self, weights: np.ndarray, across: np.ndarray) -> np.ndarray:
        """H, for which the covariance is K(x, x) + H Aᵀ + A Hᵀ, from the `weights` A and K(x, X)."""
        return (weights @ self.nngp + self.noise * weights) / 2 - across

    def variance_changes(self, tangents: np.ndarray, across: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For each time, the trace of the covariance less that of K(x, x). A further time costs only n² operations."""
        vectors = self._spectrum[1]
        projected = tangents @ vectors
        quadratic = (projected.T @ projected) * (vectors.T @ self._noisy(self.nngp) @ vectors)
        linear = np.einsum("ij,ij->j", projected, across @ vectors)
        return np.array([gains @ (quadratic @ gains - 2 * linear) for gains in map(self._gains, times)])

    def unlearned_share(self) -> float:
        """The part of the targets' norm that is never learned."""
        if self._factor is not None:
            return 0.0
        values, vectors = self._spectrum
        return float(linalg.norm(vectors[:, values == 0].T @ self.targets) / (linalg.norm(self.targets) or 1))

    def log_likelihood(self) -> float:
        """The log density of the targets under N(0, K + noise I), summed over the outputs."""
        if (factor := self._clear_factor(self.nngp)) is None:
            raise InputError(
                f"The training inputs' kernel matrix is singular in {self.nngp.dtype}, so the targets have no density. "
                "Raise noise."
            )
        fit = np.sum(self.targets * linalg.cho_solve(factor, self.targets))
        log_determinant = 2 * np.log(factor[0].diagonal()).sum()
        return -float(fit + self.targets.shape[1] * log_determinant + self.targets.size * log(2 * pi)) / 2

    def _gains(self, time: float) -> np.ndarray:
        """(1 - exp(-λ time / n)) / λ for each eigenvalue λ of Θ."""
        values = self._spectrum[0]
        gains, learned = np.zeros(len(values)), values > 0
        gains[learned] = -np.expm1(-values[learned] * (time / len(values))) / values[learned]
        return gains

    @cached_property
    def _factor(self) -> tuple[np.ndarray, bool] | None:
        """At infinite time a Cholesky factor of Θ does the work of the spectrum, in a small part of the time."""
        return self._clear_factor(self.ntk)

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = linalg.eigh(self._noisy(self.ntk), driver="evd", overwrite_a=True)
        lost = max(_rounding(self.ntk), -2 * values[0])  # a negative eigenvalue shows how large the rounding is
        return np.where(values > lost, values, 0), vectors

    def _clear_factor(self, matrix: np.ndarray) -> tuple[np.ndarray, bool] | None:
        """The factor of `matrix` with the noise, or None unless all its eigenvalues stand clear of rounding."""
        try:
            linalg.cho_factor(self._noisy(matrix, less=_rounding(matrix)).T, overwrite_a=True)
            return linalg.cho_factor(self._noisy(matrix).T, overwrite_a=True)
        except linalg.LinAlgError:
            return None

    def _noisy(self, matrix: np.ndarray, *, less: float = 0.0) -> np.ndarray:
        noisy = matrix.astype(np.float64)
        noisy[np.diag_indices(len(noisy))] += self.noise - less
        return noisy


def _rounding(matrix: np.ndarray) -> float:
    """How far eigenvalues move, by independent roundings of the entries or by those of a float64 decomposition."""
    trace = float(matrix.diagonal().sum(dtype=np.float64))
    return max(float(np.finfo(matrix.dtype).eps) / sqrt(len(matrix)), 4 * float(np.finfo(np.float64).eps)) * trace
