"""Conjugate gradients that carry on from one system to a nearby one, and the search for a penalty that uses them."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike
from sklearn.exceptions import ConvergenceWarning

from hkm.runtime.progress import stage

Operator = Callable[[np.ndarray], np.ndarray]

ROUGH = 2e-2  # a relative error that is small enough to compare two penalties
MOST_STEPS = 300  # a preconditioned system that needs more is better helped by a warning
_SETTLING = 10  # steps, before which the error may still be rising
_LEAST_GAIN = 1e-3  # of the loss; a smaller one is not worth another solve
_PENALTY_STEP = 10**0.5  # each step costs a solve, and the loss is flat near its minimum


def tolerance_for(dtype: DTypeLike) -> float:
    """The relative error at which a final solve stops: above what rounding in the products lets it reach."""
    return 1e-3 if dtype == np.float32 else 1e-5


class ConjugateGradients:
    """The state of solving (M + diag(ridge)) X = B, each column by itself, for a symmetric M."""

    def __init__(self, B: np.ndarray) -> None:
        self.B = B
        self.X: np.ndarray = np.zeros(B.shape)
        self.residual = B.astype(np.float64)
        self.ridge = np.zeros((len(B), 1))
        self.steps = 0
        self.errors: list[float] = []  # before each step of the latest run, and after its last

    @property
    def error(self) -> float:
        return self.errors[-1]

    def expected_steps(self, tolerance: float) -> float:
        """The steps taken, and those that `tolerance` is still away at the latest run's pace, once that shows."""
        if len(self.errors) <= _SETTLING or not tolerance < self.error < np.inf:
            return self.steps
        pace = np.log(max(self.errors) / self.error) / (len(self.errors) - 1)
        return self.steps + float(np.log(self.error / tolerance) / max(pace, 1e-9))

    def set_ridge(self, ridge: np.ndarray) -> None:
        """Go on to another diagonal, from the present X."""
        self.residual -= (ridge[:, None] - self.ridge) * self.X
        self.ridge = ridge[:, None]

    def set_system(self, B: np.ndarray, product: np.ndarray) -> None:
        """Go on to another B and M, of which `product` is M X."""
        self.B, self.residual = B, B - product - self.ridge * self.X

    def run(
        self,
        times: Operator,
        precondition: Operator,
        tolerance: float,
        most: int = MOST_STEPS,
        gauge: Operator | None = None,
    ) -> bool:
        """Take up to `most` steps, and say whether the relative error of each column is within `tolerance`.

        It is measured in the system's own norm, or as the length of `gauge(residual)` against that of `gauge(B)`.
        """
        direction, previous_energy = np.zeros(self.X.shape), np.zeros(self.X.shape[1])
        with stage("Solving", 1) as advance:
            done, self.errors = 0.0, []
            for step in range(most + 1):
                Z = precondition(self.residual)
                energy = np.maximum(_dots(self.residual, Z), 0)
                self.errors.append(self._relative_error(energy, gauge))
                reached = float(np.log(np.clip(self.error, tolerance, 1)) / np.log(tolerance))
                advance(max(reached - done, 0))
                done = max(reached, done)
                if self.error <= tolerance or step == most:
                    break
                direction = Z + _ratio(energy, previous_energy) * direction
                previous_energy = energy
                image = times(direction) + self.ridge * direction
                length = _ratio(energy, _dots(direction, image))
                self.X += length * direction
                self.residual -= length * image
                self.steps += 1
        return self.error <= tolerance

    def _relative_error(self, energy: np.ndarray, gauge: Operator | None) -> float:
        """That of the worst column. `energy` is each residual's squared length under the preconditioner."""
        if gauge is None:
            left, whole = energy, np.abs(_dots(self.B, self.X)) + energy
        else:
            left, whole = np.sum(gauge(self.residual) ** 2, axis=0), np.sum(gauge(self.B) ** 2, axis=0)
        return float(np.sqrt(_ratio(left, whole).max()))

    def warn(self) -> None:
        warnings.warn(
            f"Conjugate gradients did not converge in {self.steps} steps: the relative error is {self.error:.1g}. "
            "A larger alpha, a narrower kernel or more memory (hkm.resources) would help.",
            ConvergenceWarning,
            stacklevel=2,
        )


def descend(loss: Callable[[float], float], alpha: float, least: float) -> float:
    """From `alpha`, move down or else up by half decades while that pays. No penalty is tried twice."""
    alpha = max(alpha, least)
    start, best = alpha, loss(alpha)
    for factor in (1 / _PENALTY_STEP, _PENALTY_STEP):
        while alpha * factor >= least and (trial := loss(alpha * factor)) < best:
            worthwhile = trial < (1 - _LEAST_GAIN) * best
            alpha, best = alpha * factor, trial
            if not worthwhile:
                break
        if alpha != start:
            break
    return alpha


def _dots(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", A, B)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
