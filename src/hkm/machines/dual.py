"""Kernel ridge past the size where an eigendecomposition pays: (K + alpha / w) c + b = y, with Σ c = 0."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hkm.kernels.base import Kernel, Prepared
from hkm.machines import spectral
from hkm.machines.cholesky import Cholesky, least_ridge
from hkm.machines.iterative import MOST_STEPS, ROUGH, ConjugateGradients, Operator, descend, tolerance_for
from hkm.machines.preconditioner import Preconditioner
from hkm.machines.solution import Solution
from hkm.machines.spectral import PILOT_ROWS
from hkm.machines.task import LeftOut, Task
from hkm.machines.triangle import Triangle
from hkm.runtime.blas import blas_threads
from hkm.runtime.resources import current
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.tiles import CACHE_BYTES, rows_per_tile, spans

Gram = Callable[[np.ndarray], np.ndarray]  # a new matrix, for the inputs with these indices

_HELD_TOLERANCE = 5e-3  # each step reads the whole matrix, and a closer solution predicts no better
_MAX_DRIFT = 9  # the factor by which the penalty may move before a preconditioner is made again: under two steps
_ROWS_PER_LANDMARK = 14  # more landmarks save steps, but factoring them costs rows * landmarks²
_FEWEST_LANDMARKS = 500  # so few cost next to nothing
_MOST_LANDMARKS = 2500  # so that the preconditioner's time and memory stay linear in the rows
_PRECONDITIONER_SHARE = 3  # it may take a third of the memory budget
_LANDMARK_COPIES = 6  # of the landmarks' own matrix, counting its float64 factor and inverse


def solve_closed(K: np.ndarray, task: Task, alpha: float | None, seed: int) -> Solution:
    """Exact leave-one-out, from a Cholesky factor and its inverse for each penalty that is tried."""
    system, weights = Cholesky(np.array(K, order="C")), task.row_weights
    mean = np.average(task.targets, axis=0, weights=weights)
    sides = np.column_stack([task.targets - mean, np.ones(len(task))])

    @cache
    def solve(alpha: float) -> Solution:
        system.factor(alpha / weights)
        solved = system.solve(sides)
        ones, total = solved[:, -1], solved[:, -1].sum()
        offset = solved[:, :-1].sum(axis=0) / total
        coef = solved[:, :-1] - np.outer(ones, offset)
        scores = task.targets - _left_out_residuals(system, ones / np.sqrt(total), coef, task.groups)
        return Solution(coef, mean + offset, alpha, LeftOut(np.arange(len(task)), scores), task.loss(scores), "direct")

    if alpha is None:
        start = _pilot(lambda rows: K[np.ix_(rows, rows)], task, min(len(task) // 4, PILOT_ROWS), seed)
        alpha = descend(lambda alpha: solve(alpha).loss, start, least_alpha(system.diagonal, task))
    return solve(alpha)


def solve_direct(gram: Gram, task: Task, alpha: float | None, seed: int) -> Solution:
    """One Cholesky factor, with the hold-out last, serves the fits with and without it and nearby penalties."""
    order, count = _hold_out_last(task, seed)
    system = Cholesky(gram(order))

    def times(V: np.ndarray, _: int) -> np.ndarray:
        return system.times(V)

    def held_scores(V: np.ndarray) -> np.ndarray:
        return system.times(V)[count:]

    start = alpha
    if start is None:
        start = _pilot(lambda rows: system.matrix[np.ix_(rows, rows)], task[order], PILOT_ROWS, seed)
    solver = _HoldOut(task, order, count, system, times, held_scores)
    return solver.solve(alpha, start, "direct")


def solve_tiled(
    kernel: Kernel, A: Prepared, task: Task, alpha: float | None, seed: int, patience: float = np.inf
) -> Solution:
    """Conjugate gradients that compute K anew, a tile at a time. `TooSlow` means over `patience` steps."""
    order, count = _hold_out_last(task, seed)
    start = _start(kernel, A, task, alpha, seed)
    A = A[order]
    diagonal = kernel.diagonal(A)
    rank = _landmark_count(len(A), count, diagonal.itemsize)

    def times(V: np.ndarray, count: int) -> np.ndarray:
        if state.expected_steps(tolerance_for(diagonal.dtype)) >= patience:
            raise TooSlow
        return np.pad(kernel.self_times(A[:count], V[:count]), ((0, len(A) - count), (0, 0)))

    def held_scores(V: np.ndarray) -> np.ndarray:
        return kernel.times(A[count:], A[:count], V[:count])

    solver = _HoldOut(task, order, count, Preconditioner(kernel, A, diagonal, rank), times, held_scores)
    state = solver.state  # were `times` to name the solver, that cycle would keep the preconditioner in memory
    return solver.solve(alpha, start, "cg")


def solve_held(kernel: Kernel, A: Prepared, task: Task, alpha: float | None, seed: int, dtype: type) -> Solution:
    """Conjugate gradients on K as a `Triangle` of `dtype`, which comes on top of the memory budget."""
    order, count = _hold_out_last(task, seed)
    start = _start(kernel, A, task, alpha, seed)
    held, places = Triangle(kernel, A, order, dtype), np.arange(len(task))
    diagonal = held.diagonal(places)
    inverse = Preconditioner(held, places, diagonal, _landmark_count(len(task), count, 4), held.remainder)

    def times(V: np.ndarray, count: int) -> np.ndarray:
        return np.pad(held.self_times(places[:count], V[:count]), ((0, len(task) - count), (0, 0)))

    def held_scores(V: np.ndarray) -> np.ndarray:
        return held.self_times(places, V)[count:]  # V is still zero in those rows

    return _HoldOut(task, order, count, inverse, times, held_scores).solve(alpha, start, "cg", _HELD_TOLERANCE)


def _start(kernel: Kernel, A: Prepared, task: Task, alpha: float | None, seed: int) -> float:
    if alpha is not None:
        return alpha
    return _pilot(lambda rows: kernel.matrix(A[rows], label=None), task, PILOT_ROWS, seed)


def _landmark_count(rows: int, kept: int, itemsize: int) -> int:
    """The preconditioner's rank, for `rows` of which `kept` are outside the hold-out."""
    wanted = min(max(rows / _ROWS_PER_LANDMARK, _FEWEST_LANDMARKS), _MOST_LANDMARKS)
    entries = current().memory / _PRECONDITIONER_SHARE / itemsize
    affordable = min(entries / rows, np.sqrt(entries / _LANDMARK_COPIES))
    return int(max(1, min(wanted, affordable, kept / 2)))  # no landmark may lie in the hold-out


class TooSlow(Exception):
    """Iterating is set to cost more than a factorisation would."""


class _HoldOut:
    """Choose the penalty with the first `count` rows of `order`, then let the rest join. They stay zero till then."""

    def __init__(
        self,
        task: Task,
        order: np.ndarray,
        count: int,
        inverse: Cholesky | Preconditioner,
        times: Callable[[np.ndarray, int], np.ndarray],
        held_scores: Operator,
    ) -> None:
        self.task, self.order, self.count = task[order], order, count
        self.inverse, self.times, self.held_scores = inverse, times, held_scores
        self.mean = np.average(task.targets, axis=0, weights=task.weights)
        self.state = ConjugateGradients(self.task.targets - self.mean)
        self.factored: float | None = None

    def solve(self, alpha: float | None, start: float, name: str, tolerance: float | None = None) -> Solution:
        state, count, held = self.state, self.count, self.task[self.count :]

        @cache
        def trial(alpha: float) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
            """The hold-out's loss and scores, the coefficients, and K times them."""
            offset, _ = self._fit(alpha, count, ROUGH)
            scores = self.held_scores(state.X)
            residual = state.residual + state.ridge * state.X
            residual[count:] = state.B[count:] - scores
            return held.loss(scores + offset), scores + offset, state.X.copy(), state.B - residual

        if alpha is None:
            alpha = descend(lambda alpha: trial(alpha)[0], start, least_alpha(self.inverse.diagonal, self.task))
        loss, scores, state.X, product = trial(alpha)
        state.set_system(state.B, product)
        intercept, converged = self._fit(alpha, len(self.task), tolerance or tolerance_for(self.inverse.diagonal.dtype))
        if not converged:
            state.warn()
        coef = state.X[np.argsort(self.order)]
        return Solution(coef, intercept, alpha, LeftOut(self.order[count:], scores), loss, name)

    def _fit(self, alpha: float, count: int, tolerance: float) -> tuple[np.ndarray, bool]:
        """Solve for the first `count` rows. Returns the intercept, and whether the tolerance was met."""
        ridge = alpha / self.task.row_weights
        if self.factored is None or not self.factored / _MAX_DRIFT <= alpha <= self.factored * _MAX_DRIFT:
            self.inverse.factor(ridge)
            self.factored = alpha
            self.least = np.where(self.inverse.ridge > ridge, self.inverse.ridge, 0)
        self.state.set_ridge(np.maximum(ridge, self.least))
        ones = self.inverse.solve(np.ones((len(ridge), 1)), count)[:, 0]
        ones /= ones.sum()

        def precondition(R: np.ndarray) -> np.ndarray:
            """The intercept absorbs the constant part of a residual, and every step keeps Σ c = 0."""
            Z = self.inverse.solve(R - np.einsum("i,ij->j", ones, R), count)
            return Z - np.outer(ones, Z.sum(axis=0))

        def gauge(R: np.ndarray) -> np.ndarray:
            """The weighted and centred residual, whose length is the error."""
            weights = self.task.row_weights[:count]
            return np.sqrt(weights)[:, None] * (R[:count] - np.average(R[:count], axis=0, weights=weights))

        converged = self.state.run(lambda V: self.times(V, count), precondition, tolerance, MOST_STEPS, gauge)
        return self.mean + np.einsum("i,ij->j", ones, self.state.residual), converged


def _left_out_residuals(system: Cholesky, ones: np.ndarray, coef: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """G[g, g]⁻¹ c[g] for each group g, where G = R Rᵀ - ones onesᵀ maps targets to coefficients.

    Overwrites the factor.
    """
    system.invert_in_place()
    residuals, size = np.empty(coef.shape), rows_per_tile(system.matrix[0].nbytes, ideal_bytes=CACHE_BYTES)
    if groups is None:
        for span in spans(len(coef), size):
            part = np.triu(system.matrix[span], span.start)
            residuals[span] = coef[span] / (np.einsum("ij,ij->i", part, part) - ones[span] ** 2)[:, None]
        return residuals
    with blas_threads():
        for alike in spectral.equal_groups(groups):
            for span in spans(len(alike), max(1, size // alike.shape[1])):
                rows = alike[span]
                part = system.upper_rows(rows)
                blocks = part @ part.mT - ones[rows, None] * ones[rows][:, None]
                residuals[rows] = np.linalg.solve(blocks, coef[rows])
    return residuals


def _hold_out_last(task: Task, seed: int) -> tuple[np.ndarray, int]:
    """An order of the rows, shuffled but for the hold-out at its end, and how many come before that."""
    kept, held = task.split(task.hold_out_size, seed)
    return np.concatenate([shuffle_rows(kept, seed), held]), len(kept)


def _pilot(gram: Gram, task: Task, size: int, seed: int) -> float:
    rows = spectral.pilot_rows(task, size, seed)
    return spectral.pilot_penalty(gram(rows), task[rows])


def least_alpha(diagonal: np.ndarray, task: Task) -> float:
    """The least penalty that a factor in the precision of the kernel's `diagonal` can honour."""
    return float(np.median(least_ridge(diagonal, diagonal.dtype) * task.row_weights))
