"""Ridge regression from a Gram matrix, from features or from a kernel. Each function picks its method by size.

All three minimise Σ w_i |y_i - f(x_i) - b|² + alpha |f|² and leave their inputs as they are. `alpha="auto"` is the
penalty of least left-out loss: by leave-one-out where that is cheap, else on one hold-out drawn with `seed`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hkm.kernels.base import Kernel
from hkm.machines import dual, nystrom, primal, spectral
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.arrays import float_array
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError, check_count, check_number
from hkm.runtime.resources import check_room, current
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import spans

SPECTRAL_MOST = 1200
CLOSED_FORM_MOST = 5000
MOST_AUTO_CENTERS = 6000
_FEW_ROWS = 400  # up to here one eigendecomposition costs no more than a factor for each penalty tried
_NARROW = 128  # features so few that float64 costs nothing
_DEAR_PRODUCT = 3e11  # operations in a product with the kernel matrix, past which it is not worth repeating


def ridge_from_gram(K: np.ndarray, task: Task, alpha: float | str = "auto", *, seed: int = 0) -> Solution:
    """Ridge for the kernel matrix `K` (n, n), in its precision. `coef` has a row per row of `K`."""
    penalty, rows = check_alpha(alpha), counted_rows(task)
    if len(rows) < len(task):
        part = ridge_from_gram(K[np.ix_(rows, rows)], task[rows], alpha, seed=seed)
        coef = np.zeros(task.targets.shape)
        coef[rows] = part.coef
        return replace(_renumbered(part, rows), coef=coef)
    return _solve_gram(partial(_part, K), K.itemsize, task, penalty, seed)


def ridge_from_features(source: Source, task: Task, alpha: float | str = "auto", *, seed: int = 0) -> Solution:
    """Linear ridge on rows (n, d), which are read once unless they are both too many and too wide for the budget."""
    penalty, rows = check_alpha(alpha), counted_rows(task)
    dtype = np.dtype(np.float32 if getattr(source, "dtype", np.float32) == np.float32 else np.float64)
    if len(rows) == len(task):
        return _solve_features(source, task, penalty, seed, dtype)
    counted = Mapped(source.__getitem__, rows, source.shape[1:])
    return _renumbered(_solve_features(counted, task[rows], penalty, seed, dtype), rows)


def ridge_from_kernel(
    kernel: Kernel,
    X: Any,
    task: Task,
    alpha: float | str = "auto",
    *,
    centers: Any = None,
    seed: int = 0,
    keep: nystrom.Keeper | None = None,
) -> Solution:
    """Kernel ridge on the inputs `X`. `centers`, an array or a number of rows to draw, restricts f to their span.

    A fit in the span of centres calls `keep`, if given, with its posterior.
    """
    penalty, rows, X = check_alpha(alpha), counted_rows(task), np.asarray(X)
    if len(rows) < len(task):
        part = ridge_from_kernel(kernel, X[rows], task[rows], alpha, centers=centers, seed=seed, keep=keep)
        return _renumbered(part, rows)
    A, n, memory = kernel.prepare(X), len(X), current().memory
    itemsize = kernel.block_diag(A[:1]).itemsize
    if centers is not None and np.ndim(centers):
        centers = check_centers(centers, X)
        return replace(
            _solve_centers(kernel, A, kernel.prepare(centers), task, penalty, seed, rows[:0], keep), centers=centers
        )
    count = n if centers is None else min(n, check_count("centers", centers))
    if count == n and (exact := _solve_exact(kernel, A, itemsize, task, penalty, seed)):
        return replace(exact, centers=X)
    if count == n:
        count = min(MOST_AUTO_CENTERS, n - 1, int(np.sqrt(memory / 6 / itemsize)))
    chosen = np.sort(np.random.default_rng(seed).choice(n, count, replace=False))
    return replace(_solve_centers(kernel, A, A[chosen], task, penalty, seed, chosen, keep), centers=X[chosen])


def normal_equations(source: Source, task: Task, dtype: np.dtype) -> primal.NormalEquations:
    """Empty normal equations for rows of features in `dtype`."""
    return primal.NormalEquations(source, task, np.float64 if source.shape[1] <= _NARROW else dtype)


def check_alpha(alpha: Any) -> float | None:
    """None for "auto"."""
    if isinstance(alpha, str) and alpha != "auto":
        raise InputError(f"alpha must be 'auto' or a number; got {alpha!r}.")
    return None if isinstance(alpha, str) else check_number("alpha", alpha, least=0)


def check_centers(centers: Any, X: np.ndarray) -> np.ndarray:
    """A copy of the user's centres, in the precision of `X`."""
    centers = float_array("centers", centers, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if centers.shape[1:] != X.shape[1:]:
        raise InputError(f"Each of the centers must be shaped like an input, {X.shape[1:]}; got {centers.shape[1:]}.")
    return centers.copy()


def _solve_gram(
    gram: Callable[[np.ndarray | None], np.ndarray], itemsize: int, task: Task, alpha: float | None, seed: int
) -> Solution:
    room = current().memory / len(task) ** 2
    if len(task) > CLOSED_FORM_MOST or room < 4 * itemsize:
        return dual.solve_direct(gram, task, alpha, seed)
    K = gram(None)
    if len(task) > SPECTRAL_MOST or room < 32:
        return dual.solve_closed(K, task, alpha, seed)
    # Factors are several times quicker, but only the spectrum can drop the directions that are lost in rounding.
    safe = 30 * dual.least_alpha(K.diagonal(), task)
    if len(task) > _FEW_ROWS if alpha is None else alpha >= safe:
        with suppress(InputError):
            if (solution := dual.solve_closed(K, task, alpha, seed)).alpha >= safe:
                return solution
    return spectral.solve_dual(K, task, alpha)


def _part(K: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    return K if rows is None else K[np.ix_(rows, rows)]


def _solve_exact(kernel: Kernel, A: Any, itemsize: int, task: Task, alpha: float | None, seed: int) -> Solution | None:
    """None where the matrix neither fits the budget nor is cheap enough to compute at every step."""
    n, cost = len(A), kernel.cost(A)
    if 1.1 * n * n * itemsize > current().memory:
        cheap = n * n * cost <= _DEAR_PRODUCT and cost <= 1e4
        return dual.solve_tiled(kernel, A, task, alpha, seed) if cheap else None
    steps = n / (1.8 * cost + 10 * task.targets.shape[1])  # of conjugate gradients, for the price of a factorisation
    if n > 8000 and steps > 30:
        with suppress(dual.TooSlow):
            return dual.solve_tiled(kernel, A, task, alpha, seed, steps)
    return _solve_gram(lambda rows: kernel.matrix(A if rows is None else A[rows]), itemsize, task, alpha, seed)


def _solve_centers(
    kernel: Kernel,
    A: Any,
    Z: Any,
    task: Task,
    alpha: float | None,
    seed: int,
    own_rows: np.ndarray,
    keep: nystrom.Keeper | None,
) -> Solution:
    check_room(f"Kernel ridge with {len(Z):,} centers", 2.5 * len(Z) ** 2 * kernel.block_diag(Z[:1]).itemsize)
    return nystrom.solve_nystrom(kernel, A, Z, task, alpha, seed, own_rows, keep)


def _solve_features(source: Source, task: Task, alpha: float | None, seed: int, dtype: np.dtype) -> Solution:
    (n, d), memory = source.shape, current().memory
    if d + 1 < n and d <= SPECTRAL_MOST and _closed_form_is_cheap(task, d):
        F = np.empty((n, d), dtype)
        primal.read_rows(source, np.arange(n), F, label="Features")
        return spectral.solve_primal(F, task, alpha)
    primal_bytes, dual_bytes = 1.2 * d * d * dtype.itemsize, 2.4 * n * n * dtype.itemsize
    wide = n <= d + 1 or (d > SPECTRAL_MOST and n <= CLOSED_FORM_MOST)
    if primal_bytes <= memory and not (wide and dual_bytes + n * d * dtype.itemsize <= memory):
        return primal.solve_streamed(normal_equations(source, task, dtype), alpha, seed)
    check_room(f"Ridge on {n:,} rows of {d:,} features", min(primal_bytes, dual_bytes))
    return _solve_wide(source, task, alpha, seed, dtype)


def _solve_wide(source: Source, task: Task, alpha: float | None, seed: int, dtype: np.dtype) -> Solution:
    """Through the Gram matrix. Rows that do not fit beside it are read again, a panel at a time."""
    n, d = source.shape
    size = max(1, int((current().memory - 2.4 * n * n * dtype.itemsize) / (d * dtype.itemsize)))
    panels, K = spans(n, n if size >= n else max(1, size // 3)), np.empty((n, n), dtype)

    def read(span: slice, shift: Any) -> np.ndarray:
        F = np.empty((span.stop - span.start, d), dtype)
        primal.read_rows(source, np.arange(span.start, span.stop), F, shift, "Features")
        return F

    F = read(panels[0], 0)
    shift = F.mean(axis=0, dtype=np.float64).astype(dtype)
    F -= shift
    for index, rows in enumerate(panels):
        F = read(rows, shift) if index else F
        for columns in panels[: index + 1]:
            other = F if columns == rows else read(columns, shift)
            with blas_threads():
                np.matmul(F, other.T, out=K[rows, columns])
            if columns != rows:
                K[columns, rows] = K[rows, columns].T
    solution = _solve_gram(partial(_part, K), K.itemsize, task, alpha, seed)
    coef = np.zeros((d, task.targets.shape[1]))
    for rows in reversed(panels):
        F = F if rows == panels[-1] else read(rows, shift)
        with blas_threads():
            coef += (solution.coef[rows].T.astype(dtype) @ F).T
    return replace(solution, coef=coef, intercept=solution.intercept - shift @ coef)


def _closed_form_is_cheap(task: Task, width: int) -> bool:
    sizes = np.unique(task.groups, return_counts=True)[1].astype(np.float64) if task.groups is not None else np.zeros(0)
    entries = len(task) * (width + 4 * task.targets.shape[1]) + np.sum(sizes**2)
    return bool(32 * entries <= current().memory and entries <= 3e7 and np.sum(sizes**2 * (width + sizes)) <= 3e9)


def counted_rows(task: Task) -> np.ndarray:
    rows = np.flatnonzero(task.row_weights)
    if len(rows) < 2:
        raise InputError(f"Fitting needs at least two examples with a weight above zero; got {len(rows)} sample.")
    return rows


def _renumbered(solution: Solution, rows: np.ndarray) -> Solution:
    return replace(solution, left_out=LeftOut(rows[solution.left_out.rows], solution.left_out.scores))
