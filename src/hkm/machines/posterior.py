"""The uncertainty of kernel ridge, read as a Gaussian process.

The model is y_i = f(x_i) + b + noise, where f has the covariance s² k, the intercept b has a flat prior and the noise
has the variance s² alpha / w_i. The posterior mean of f + b is then the ridge solution, whatever the amplitude s is.
Restricted maximum likelihood gives s² = (the least value of the ridge objective) / (alpha (n - 1)), for each output.

With centres, f is fitted only in their span. What k(x, x) has beyond that span keeps its prior variance, and counts as
noise when s² is estimated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from hkm.kernels.base import Kernel
from hkm.machines.cholesky import Cholesky, times_upper
from hkm.machines.iterative import ConjugateGradients, tolerance_for
from hkm.machines.preconditioner import Preconditioner
from hkm.machines.primal import NormalEquations
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.resources import current
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.tiles import rows_per_tile, spans

_SPARE = 1.1  # a factor is held if the budget has this many times its size, as in the fit
_LANDMARKS = 500  # of the preconditioner, as in the smallest fits that iterate
_ARRAYS_PER_SOLVE = 8  # that conjugate gradients hold, each as large as the right-hand sides

# From B it gives A⁻¹ B, and the diagonal of Bᵀ A⁻¹ B.
Solver = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@stored
@dataclass(frozen=True)
class ExactPosterior:
    """Of a fit to all its `inputs`. `ridge` (n,) is alpha / w_i, and `squared_amplitude` (outputs,) is s².

    `origin`, if any, was subtracted from the inputs. That changes nothing for a linear kernel but the rounding.
    """

    kernel: Kernel
    inputs: np.ndarray
    ridge: np.ndarray
    squared_amplitude: np.ndarray
    origin: np.ndarray | None = None

    @classmethod
    def of_kernel(cls, kernel: Kernel, inputs: np.ndarray, task: Task, solution: Solution) -> "ExactPosterior":
        """For a `task` whose weights are all above zero."""
        fit = np.sum((task.targets - solution.intercept) * solution.coef, axis=0)
        return cls(kernel, inputs, solution.alpha / task.row_weights, np.maximum(fit, 0) / (len(task) - 1))

    @classmethod
    def of_wide_rows(cls, kernel: Kernel, rows: np.ndarray, task: Task, solution: Solution) -> "ExactPosterior":
        """For the linear kernel, whose `solution` has a coefficient for each column and none for the rows."""
        fit = np.sum(solution.coef**2, axis=0)
        if solution.alpha:
            fit += task.row_weights @ (task.targets - solution.predict(rows)) ** 2 / solution.alpha
        origin = rows.mean(axis=0)
        return cls(kernel, rows - origin, solution.alpha / task.row_weights, fit / (len(task) - 1), origin)

    def variance(self, X: np.ndarray) -> np.ndarray:
        """(len(X), outputs), of f(x) + b."""
        inputs, solve, ones = self._system
        X = X if self.origin is None else X.reshape(len(X), -1) - self.origin
        new = self.kernel.prepare(X.astype(np.float64))
        variance = self.kernel.diagonal(new).astype(np.float64)
        for span in spans(len(X), max(1, current().memory // (2 * 8 * _ARRAYS_PER_SOLVE * len(ones)))):
            across = self.kernel.matrix(inputs, new[span], label=None).astype(np.float64)
            of_intercept = (1 - ones @ across) ** 2 / ones.sum()
            variance[span] += of_intercept - solve(across)[1]
        return np.outer(np.maximum(variance, 0), self.squared_amplitude)

    @cached_property
    def _system(self) -> tuple[np.ndarray, Solver, np.ndarray]:
        """The prepared inputs, a solver for A = K + diag(ridge), and A⁻¹ 1.

        A variance is a small difference of large terms, so float64 is preferred wherever its factor fits.
        """
        order = shuffle_rows(len(self.inputs))  # the preconditioner wants a random one
        ridge, solve = self.ridge[order], None
        for dtype in dict.fromkeys((np.dtype(np.float64), self.inputs.dtype)):
            inputs = self.kernel.prepare(self.inputs[order].astype(dtype))
            if _SPARE * len(order) ** 2 * self.kernel.block_diag(inputs[:1]).itemsize <= current().memory:
                system = Cholesky(self.kernel.matrix(inputs))
                system.factor(ridge)
                solve = partial(_solve_factored, system)
                break
        if solve is None:
            inputs = self.kernel.prepare(self.inputs[order].astype(np.float64))
            rank = int(np.clip(current().memory / 3 / 8 / len(order), 1, min(_LANDMARKS, len(order) // 2)))
            inverse = Preconditioner(self.kernel, inputs, self.kernel.diagonal(inputs), rank)
            inverse.factor(ridge)
            solve = partial(_solve_iterating, partial(self.kernel.self_times, inputs), inverse)
        return inputs, solve, solve(np.ones((len(order), 1)))[0][:, 0]


def _solve_factored(system: Cholesky, B: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    solved = system.solve(B)
    return solved, np.einsum("ij,ij->j", B, solved)


def _solve_iterating(
    times: Callable[[np.ndarray], np.ndarray], inverse: Preconditioner, B: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    state = ConjugateGradients(B)
    state.set_ridge(inverse.ridge)
    if not state.run(times, lambda R: inverse.solve(R, len(R)), tolerance_for(inverse.diagonal.dtype)):
        state.warn()
    return state.X, np.einsum("ij,ij->j", B + state.residual, state.X)  # whose error is the square of the solve's


@stored
@dataclass(frozen=True)
class SpanPosterior:
    """Of linear ridge on m features: the input itself, or k(x, centers) R for the upper triangular R of Nystrom.

    `packed` (m + 1, m + 1) has, on and below its diagonal, the normal matrix of the rows (features - shift, 1). Above
    it, one column to the right of its place, is R. `noise` and `squared_amplitude` (outputs,) are s² alpha and s².
    """

    kernel: Kernel
    centers: np.ndarray | None
    packed: np.ndarray
    shift: np.ndarray
    alpha: float
    noise: np.ndarray
    squared_amplitude: np.ndarray

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        normal: NormalEquations,
        solution: Solution,
        root: np.ndarray | None = None,
        prior_trace: float = 0.0,
    ) -> "SpanPosterior":
        """Takes over the matrix of `normal`, which may hold only a sample of its task's rows.

        `solution` has a coefficient for each feature. With centres, `root` is R and `prior_trace` is Σ w_i k(x_i, x_i)
        over those rows; the caller then fills in `centers`.
        """
        task, system, shift = normal.task, normal.system, normal.shift.astype(np.float64)
        share = system.diagonal[-1] / task.row_weights.sum()
        unknowns = np.vstack([solution.coef, solution.intercept - normal.mean + shift @ solution.coef])
        errors = normal.squares - np.sum(unknowns * (2 * normal.sides - system.times(unknowns)), axis=0)
        errors = np.maximum(errors, np.finfo(system.matrix.dtype).eps * normal.squares) / share
        objective = errors + solution.alpha * np.sum(solution.coef**2, axis=0)
        packed, freedom = system.matrix, np.count_nonzero(task.row_weights) - 1
        np.fill_diagonal(packed, system.diagonal)
        packed /= share
        if root is None:
            return cls(kernel, None, packed, shift, solution.alpha, objective / freedom, 0 * objective)
        for row, entries in enumerate(root):
            packed[row, row + 1 :] = entries[row:]
        sums, weight = packed[-1, :-1], packed[-1, -1]
        in_span = packed.diagonal()[:-1].sum(dtype=np.float64) + 2 * shift @ sums + weight * shift @ shift
        squared_amplitude = objective / (freedom * solution.alpha + max(prior_trace / share - in_span, 0))
        return cls(kernel, None, packed, shift, solution.alpha, solution.alpha * squared_amplitude, squared_amplitude)

    def variance(self, X: np.ndarray) -> np.ndarray:
        """(len(X), outputs), of f(x) + b."""
        system, root, centers = self._system
        variance = np.empty((len(X), len(self.noise)))
        for span in spans(len(X), rows_per_tile(8 * len(self.packed))):
            if centers is None:
                features, beyond = X[span].reshape(len(X[span]), -1), np.zeros(1)
            else:
                new = self.kernel.prepare(X[span].astype(self.packed.dtype))
                with blas_threads():
                    features = times_upper(self.kernel.matrix(new, centers, label=None), root)
                beyond = np.maximum(self.kernel.diagonal(new) - np.sum(features**2, axis=1, dtype=np.float64), 0)
            design = np.vstack([(features - self.shift).T, np.ones(len(features))])
            leverage = _solve_factored(system, design)[1]
            variance[span] = np.outer(leverage, self.noise) + np.outer(beyond, self.squared_amplitude)
        return variance

    @cached_property
    def _system(self) -> tuple[Cholesky, np.ndarray, np.ndarray | None]:
        """The factored normal equations, R and the prepared centres."""
        system = Cholesky(self.packed.copy())
        system.factor(np.append(np.full(len(self.shift), self.alpha), 0))
        if self.centers is None:
            return system, np.empty(0), None
        return system, np.triu(self.packed[:-1, 1:]), self.kernel.prepare(self.centers)
