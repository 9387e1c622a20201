"""Ridge with exact leave-one-out for every penalty, from one eigendecomposition.

With s the roots of the weights, the fit maps s·y to its residuals by R = R0 + U diag(alpha / (λ + alpha)) Uᵀ. Here U
and λ belong to the weighted and centred Gram matrix, and R0 projects on what neither U nor the intercept reaches.
The residuals of a left-out group g are R[g, g]⁻¹ times its residuals in the whole fit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.resources import current
from hkm.runtime.sampling import draw_rows

PILOT_ROWS = 1000  # their eigendecomposition is cheap beside any job that needs a pilot
_PILOT_BYTES = 100  # of the budget for each entry of a pilot's matrix, which leaves most of it to the larger job
_ABOUT_AS_GOOD = 1.003  # a ratio of losses within which a sample cannot rank two penalties
_REFINEMENTS = (0.5, 0.25)  # steps in decades, after the whole ones; the loss is flat on any finer scale
_STILL_FALLING = 0.99  # a ratio of losses over the last such step, below which a smaller penalty may do better

# Penalties, as multiples of the eigenvalues' rounding error.
_LEAST_TRIED = 5  # below this the left-out scores are mostly noise
_LEAST_TRUSTED = 100  # from here on that noise changes a coefficient by a hundredth at most
_OVERWHELMING = 1e12  # leaves only the intercept

# Penalties, as multiples of the largest eigenvalue.
_SEARCH_TOP = 10  # the fit is nearly constant from here on
_SEARCH_BOTTOM = 1e-13  # near the last digit of a float64


def solve_dual(K: np.ndarray, task: Task, alpha: float | None) -> Solution:
    """Ridge for a Gram matrix, in its precision unless the penalty is too small for that."""
    with blas_threads():
        weights = task.row_weights
        means = np.einsum("ij,j->i", K, weights / weights.sum())
        spectrum = _dual_spectrum(K, means, task, K.dtype)
        chosen, trusted = spectrum.choose(alpha)
        if not trusted and K.dtype == np.float32:
            spectrum = _dual_spectrum(K, means, task, np.float64)
            chosen, _ = spectrum.choose(alpha)
        coef = spectrum.roots[:, None] * (spectrum.U @ spectrum.coordinates(chosen).astype(spectrum.U.dtype))
        coef -= np.outer(weights / weights.sum(), coef.sum(axis=0))
        return spectrum.solution(coef, means, chosen, "direct")


def solve_primal(F: np.ndarray, task: Task, alpha: float | None) -> Solution:
    """Ridge for more rows than features."""
    with blas_threads():
        weights = task.row_weights
        means = np.einsum("ij,i->j", F, weights / weights.sum())
        for dtype in dict.fromkeys((F.dtype, np.dtype(np.float64))):
            spectrum, basis = _primal_spectrum(F, means, task, dtype)
            chosen, trusted = spectrum.choose(alpha)
            if trusted:
                break
        return spectrum.solution(basis @ spectrum.coordinates(chosen), means, chosen, "primal")


def pilot_rows(task: Task, size: int, seed: int) -> np.ndarray:
    """Up to `size` drawn rows, few enough for their eigendecomposition to fit the budget beside a larger job."""
    affordable = int(np.sqrt(current().memory / _PILOT_BYTES))
    return draw_rows(len(task), min(size, affordable), seed)


def pilot_penalty(K: np.ndarray, task: Task) -> float:
    """Where a larger job starts its search, judged from a sample: the best penalty hardly depends on the row count.

    It is the largest that does about as well as the best, since a search that starts on a plateau sees no slope.
    """
    if len(task) < 2:
        return 1.0
    if task.groups is not None and np.ptp(task.groups) == 0:
        task = replace(task, groups=None)
    with blas_threads():
        weights = task.row_weights
        spectrum = _dual_spectrum(K, np.einsum("ij,j->i", K, weights / weights.sum()), task, K.dtype)
        best = spectrum.left_out(spectrum.choose(None)[0])[0]
    return max(alpha for alpha, (loss, _) in spectrum.known.items() if loss <= _ABOUT_AS_GOOD * best)


def best_penalty(loss: Callable[[float], float], least: float, most: float) -> float:
    """The penalty of least `loss`: by decades, then ever closer around the best. Ties go to the larger one."""
    count = max(1, round(np.log10(most / least)))
    losses = {float(place): loss(least * 10.0**place) for place in range(count, -1, -1)}
    for step in _REFINEMENTS:
        best = min(losses, key=losses.__getitem__)
        losses |= {place: loss(least * 10**place) for place in (best + step, best - step) if 0 < place < count}
    return least * 10 ** min(losses, key=losses.__getitem__)


def equal_groups(groups: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, as one array (groups, size) per size."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


@dataclass
class _Spectrum:
    """The U (n, rank) and λ of the formula above. Targets are scaled by `size`, so that float32 can hold them."""

    U: np.ndarray
    values: np.ndarray
    noise: float  # eigenvalues are known to about this
    task: Task

    def __post_init__(self) -> None:
        task, dtype = self.task, self.U.dtype
        self.roots = np.sqrt(task.row_weights)
        self.unit = self.roots / np.linalg.norm(self.roots)
        self.mean = np.average(task.targets, axis=0, weights=task.weights)
        centred = self.roots[:, None] * (task.targets - self.mean)
        self.size = float(np.abs(centred).max()) or 1.0
        self.projected = self.U.T @ (centred / self.size).astype(dtype)
        self.complete = self.U.shape[1] == len(task) - 1
        self.rest = 0 if self.complete else centred / self.size - self.U @ self.projected
        self.known: dict[float, tuple[float, np.ndarray]] = {}

    @cached_property
    def squares(self) -> np.ndarray:
        return self.U * self.U

    @cached_property
    def blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | int]]:
        """For the groups of each size: their rows, their rows of U and their blocks of R0."""
        found = []
        for rows in equal_groups(np.asarray(self.task.groups)):
            U, unit = self.U[rows], self.unit[rows]
            rest: np.ndarray | int = 0
            if not self.complete:
                rest = np.eye(rows.shape[1]) - unit[:, :, None] * unit[:, None, :] - U @ U.mT
            found.append((rows, U, rest))
        return found

    @cached_property
    def rest_diagonal(self) -> np.ndarray | int:
        """The diagonal of R0."""
        return 0 if self.complete else np.maximum(1 - self.unit**2 - self.squares.sum(axis=1), 0)

    def left_out(self, alpha: float) -> tuple[float, np.ndarray]:
        """The loss and the scores."""
        alpha = max(alpha, self.noise)
        if alpha not in self.known:
            kept = (alpha / (self.values + alpha)).astype(self.U.dtype)
            residuals = (self.U @ (kept[:, None] * self.projected) + self.rest).astype(np.float64)
            if self.task.groups is None:
                residuals /= (self.squares @ kept + self.rest_diagonal)[:, None]
            else:
                for rows, U, rest in self.blocks:
                    residuals[rows] = np.linalg.solve((U * kept) @ U.mT + rest, residuals[rows])
            scores = self.task.targets - residuals * (self.size / self.roots[:, None])
            self.known[alpha] = self.task.loss(scores), scores
        return self.known[alpha]

    def choose(self, alpha: float | None) -> tuple[float, bool]:
        """The penalty, and whether this precision is enough for it."""
        if alpha is not None:
            return alpha, alpha >= _LEAST_TRUSTED * self.noise
        most = _SEARCH_TOP * float(self.values.max(initial=0))
        if most <= _LEAST_TRUSTED * self.noise:  # the inputs are all alike, as far as this precision shows
            return _OVERWHELMING * self.noise, False
        least = max(_LEAST_TRIED * self.noise, _SEARCH_BOTTOM * most)
        alpha = best_penalty(lambda alpha: self.left_out(alpha)[0], least, most)
        if alpha > least:
            return alpha, True
        loss, _ = self.left_out(alpha)
        loss_above, _ = self.left_out(alpha * 10 ** _REFINEMENTS[-1])
        return alpha, loss > _STILL_FALLING * loss_above

    def coordinates(self, alpha: float) -> np.ndarray:
        """(λ + alpha)⁻¹ Uᵀ y, without the directions that are lost in rounding."""
        shifted = self.values + alpha
        return self.projected * (self.size / np.where(shifted > self.noise, shifted, np.inf))[:, None]

    def solution(self, coef: np.ndarray, means: np.ndarray, alpha: float, solver: str) -> Solution:
        loss, scores = self.left_out(alpha)
        return Solution(coef, self.mean - means @ coef, alpha, LeftOut(np.arange(len(scores)), scores), loss, solver)


def _dual_spectrum(K: np.ndarray, means: np.ndarray, task: Task, dtype: DTypeLike) -> _Spectrum:
    weights = task.row_weights
    shift = (means - np.average(means, weights=weights) / 2).astype(dtype)
    M = K - shift
    M -= shift[:, None]
    roots = np.sqrt(weights).astype(dtype)
    if task.weights is not None:
        M *= roots
        M *= roots[:, None]
    # The intercept's direction is moved below the rest of the spectrum, where it cannot mix with other null ones.
    depth = 2 * float(linalg.norm(M.ravel(), check_finite=False)) or 1.0
    update = linalg.get_blas_funcs("syr", (M,))
    M = update(-depth / weights.sum(), roots, a=M.T, lower=True, overwrite_a=True)
    values, U = linalg.eigh(M, driver="evd", overwrite_a=True, check_finite=False)
    rounding = np.finfo(K.dtype).eps * np.sqrt(len(K)) * np.mean(weights * np.abs(K.diagonal()))
    # The error is that of the solver, that of K's own entries, or what a negative eigenvalue gives away.
    noise = float(max(np.finfo(dtype).eps * depth, rounding / 2, -values[1]))
    return _Spectrum(U[:, 1:], np.maximum(values[1:], 0).astype(np.float64), noise, task)


def _primal_spectrum(F: np.ndarray, means: np.ndarray, task: Task, dtype: DTypeLike) -> tuple[_Spectrum, np.ndarray]:
    """The spectrum, and the matrix that turns its coordinates into a coefficient for each feature."""
    centred = F - means.astype(dtype)
    centred -= (means - means.astype(dtype)).astype(dtype)  # what rounding took from the means
    if task.weights is not None:
        centred *= np.sqrt(task.weights).astype(dtype)[:, None]
    values, V = linalg.eigh(centred.T @ centred, driver="evd", overwrite_a=True, check_finite=False)
    noise = float(2 * np.finfo(dtype).eps * values[-1]) or 1.0
    real = values > noise / 8  # `noise` is an upper bound, so directions a little below it are kept
    V, values = V[:, real], values[real]
    roots = np.sqrt(values)
    return _Spectrum(centred @ (V / roots), values.astype(np.float64), noise, task), V * roots
