"""Ridge regression from a Gram matrix, from features or from a kernel. Each function picks its method by size.

All three minimise Σ w_i |y_i - f(x_i) - b|² + alpha |f|² and leave their inputs as they are. `alpha="auto"` is the
penalty of least left-out loss: by leave-one-out where that is cheap, else on one hold-out drawn with `seed`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from hkm.kernels.base import Kernel, Prepared
from hkm.machines import dual, nystrom, primal, spectral
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.arrays import float_array
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError, check_count, check_number
from hkm.runtime.resources import check_room, current
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import spans

SPECTRAL_MOST = 1200  # the side of a matrix whose eigendecomposition, which serves every penalty, is still quick
CLOSED_FORM_MOST = 5000  # rows for which exact leave-one-out is worth a factor and an inverse for each penalty
MOST_AUTO_CENTERS = 6000  # the time grows with their square, so more are drawn only when the user asks
_SAFE_MARGIN = 30  # times the least penalty that a factor can honour, above which its rounding does not matter
_FEW_ROWS = 400  # up to here one eigendecomposition costs no more than a factor for each penalty tried
_NARROW = 128  # features so few that float64 costs nothing
_EXPENSIVE_PRODUCT = 3e11  # operations in a product with the kernel matrix, past which it is not worth repeating
_EXPENSIVE_ENTRY = 1e4  # operations in one entry, past which it is never computed twice
_CHEAP_ENTRIES = 3e7  # numbers that exact leave-one-out on features may pass over for each penalty
_CHEAP_GROUP_WORK = 3e9  # and operations that it may spend on the blocks of groups

# Iterating may beat a factorisation that fits. Per entry of the matrix, a factorisation costs about n of these units.
_STEP_PRICE = 1.8  # of each of the kernel's operations in a step of conjugate gradients
_OUTPUT_PRICE = 10  # of each output in such a step
_FEWEST_ROWS_TO_ITERATE = 8000  # below this the preconditioner's fixed cost eats the gain
_FEWEST_STEPS_TO_ITERATE = 30  # a solve seldom takes fewer, so it is not tried on a smaller allowance

# Memory, in copies of a method's square matrix, or in bytes for each entry where part of the work is in float64.
_FACTOR_COPIES = 1.1  # factored in place, with some panels beside it
_CLOSED_FORM_COPIES = 4  # the matrix, its factor, and rows of the inverse
_PRIMAL_COPIES = 1.2  # the normal equations, and a batch of rows
_DUAL_COPIES = 2.4  # the Gram matrix, a reordered copy to factor, and panels
_CENTERS_COPIES = 2.5  # the centres' inverse root, the normal equations, and a batch of rows
_AUTO_CENTERS_COPIES = 6  # centres that we choose ourselves leave over half the budget free
_SPECTRAL_BYTES = 32  # four float64 arrays: the matrix, its eigenvectors, and LAPACK's workspace


def ridge_from_gram(
    K: np.ndarray, task: Task, alpha: float | str = "auto", *, seed: int = 0, in_turn: bool = False
) -> Solution:
    """Ridge for the kernel matrix `K` (n, n), in its precision. `coef` has a row per row of `K`.

    With `in_turn` every row is left out in turn, however many there are.
    """
    penalty, rows = check_alpha(alpha), counted_rows(task)
    if len(rows) < len(task):
        part = ridge_from_gram(K[np.ix_(rows, rows)], task[rows], alpha, seed=seed, in_turn=in_turn)
        coef = np.zeros(task.targets.shape)
        coef[rows] = part.coef
        return replace(_renumbered(part, rows), coef=coef)
    if in_turn and len(task) > SPECTRAL_MOST:
        return dual.solve_closed(K, task, penalty, seed)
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
    X: ArrayLike,
    task: Task,
    alpha: float | str = "auto",
    *,
    centers: int | ArrayLike | None = None,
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
        given = check_centers(centers, X)
        solution = _solve_centers(kernel, A, kernel.prepare(given), task, penalty, seed, rows[:0], keep)
        return replace(solution, centers=given)
    count = n if centers is None else min(n, check_count("centers", centers))
    if count == n and (exact := _solve_exact(kernel, A, itemsize, task, penalty, seed)):
        return replace(exact, centers=X)
    if count == n:
        count = min(MOST_AUTO_CENTERS, n - 1, int(np.sqrt(memory / _AUTO_CENTERS_COPIES / itemsize)))
    chosen = draw_rows(n, count, seed)
    return replace(_solve_centers(kernel, A, A[chosen], task, penalty, seed, chosen, keep), centers=X[chosen])


def normal_equations(source: Source, task: Task, dtype: np.dtype) -> primal.NormalEquations:
    """Empty normal equations for rows of features in `dtype`."""
    return primal.NormalEquations(source, task, np.float64 if source.shape[1] <= _NARROW else dtype)


def check_alpha(alpha: float | str) -> float | None:
    """None for "auto"."""
    if isinstance(alpha, str) and alpha != "auto":
        raise InputError(f"alpha must be 'auto' or a number; got {alpha!r}.")
    return None if isinstance(alpha, str) else check_number("alpha", alpha, least=0)


def check_centers(centers: ArrayLike, X: np.ndarray) -> np.ndarray:
    """A copy of the user's centres, in the precision of `X`."""
    centers = float_array("centers", centers, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if centers.shape[1:] != X.shape[1:]:
        raise InputError(f"Each of the centers must be shaped like an input, {X.shape[1:]}; got {centers.shape[1:]}.")
    return centers.copy()


def _solve_gram(
    gram: Callable[[np.ndarray | None], np.ndarray], itemsize: int, task: Task, alpha: float | None, seed: int
) -> Solution:
    """`gram(rows)` gives the matrix of those rows, and `gram(None)` the whole."""
    bytes_per_entry = current().memory / len(task) ** 2
    if len(task) > CLOSED_FORM_MOST or bytes_per_entry < _CLOSED_FORM_COPIES * itemsize:
        return dual.solve_direct(gram, task, alpha, seed)
    K = gram(None)
    if len(task) > SPECTRAL_MOST or bytes_per_entry < _SPECTRAL_BYTES:
        return dual.solve_closed(K, task, alpha, seed)
    # Factors are several times quicker, but only the spectrum can drop the directions that are lost in rounding.
    safe = _SAFE_MARGIN * dual.least_alpha(K.diagonal(), task)
    search_is_quicker = alpha is None and len(task) > _FEW_ROWS
    given_is_safe = alpha is not None and alpha >= safe
    if search_is_quicker or given_is_safe:
        with suppress(InputError):
            if (solution := dual.solve_closed(K, task, alpha, seed)).alpha >= safe:
                return solution
    return spectral.solve_dual(K, task, alpha)


def _part(K: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    return K if rows is None else K[np.ix_(rows, rows)]


def _solve_exact(
    kernel: Kernel, A: Prepared, itemsize: int, task: Task, alpha: float | None, seed: int
) -> Solution | None:
    """None where the matrix neither fits the budget nor is cheap enough to compute at every step."""
    n, cost = len(A), kernel.cost(A)
    if _FACTOR_COPIES * n * n * itemsize > current().memory:
        cheap = n * n * cost <= _EXPENSIVE_PRODUCT and cost <= _EXPENSIVE_ENTRY
        return dual.solve_tiled(kernel, A, task, alpha, seed) if cheap else None
    steps = n / (_STEP_PRICE * cost + _OUTPUT_PRICE * task.targets.shape[1])  # for the price of a factorisation
    if n > _FEWEST_ROWS_TO_ITERATE and steps > _FEWEST_STEPS_TO_ITERATE:
        with suppress(dual.TooSlow):
            return dual.solve_tiled(kernel, A, task, alpha, seed, steps)
    return _solve_gram(lambda rows: kernel.matrix(A if rows is None else A[rows]), itemsize, task, alpha, seed)


def _solve_centers(
    kernel: Kernel,
    A: Prepared,
    Z: Prepared,
    task: Task,
    alpha: float | None,
    seed: int,
    own_rows: np.ndarray,
    keep: nystrom.Keeper | None,
) -> Solution:
    itemsize = kernel.block_diag(Z[:1]).itemsize
    check_room(f"Kernel ridge with {len(Z):,} centers", _CENTERS_COPIES * len(Z) ** 2 * itemsize)
    return nystrom.solve_nystrom(kernel, A, Z, task, alpha, seed, own_rows, keep)


def _solve_features(source: Source, task: Task, alpha: float | None, seed: int, dtype: np.dtype) -> Solution:
    (n, d), memory = source.shape, current().memory
    if d + 1 < n and d <= SPECTRAL_MOST and _closed_form_is_cheap(task, d):
        F = np.empty((n, d), dtype)
        primal.read_rows(source, np.arange(n), F, label="Features")
        return spectral.solve_primal(F, task, alpha)
    primal_bytes = _PRIMAL_COPIES * d * d * dtype.itemsize
    dual_bytes = _DUAL_COPIES * n * n * dtype.itemsize
    wide = n <= d + 1 or (d > SPECTRAL_MOST and n <= CLOSED_FORM_MOST)
    dual_is_better = wide and dual_bytes + n * d * dtype.itemsize <= memory
    if primal_bytes <= memory and not dual_is_better:
        return primal.solve_streamed(normal_equations(source, task, dtype), alpha, seed)
    check_room(f"Ridge on {n:,} rows of {d:,} features", min(primal_bytes, dual_bytes))
    return _solve_wide(source, task, alpha, seed, dtype)


def _solve_wide(source: Source, task: Task, alpha: float | None, seed: int, dtype: np.dtype) -> Solution:
    """Through the Gram matrix. Rows that do not fit beside it are read again, a panel at a time."""
    n, d = source.shape
    spare = current().memory - _DUAL_COPIES * n * n * dtype.itemsize
    size = max(1, int(spare / (d * dtype.itemsize)))
    panels = spans(n, n if size >= n else max(1, size // 3))  # two are in use while a third is read
    K = np.empty((n, n), dtype)

    def read(span: slice, shift: np.ndarray | int) -> np.ndarray:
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
    """Whether exact leave-one-out on rows of `width` features is affordable."""
    sizes = np.zeros(0)
    if task.groups is not None:
        sizes = np.unique(task.groups, return_counts=True)[1].astype(np.float64)
    entries = len(task) * (width + 4 * task.targets.shape[1]) + np.sum(sizes**2)  # U, scores and the groups' blocks
    group_work = np.sum(sizes**2 * (width + sizes))
    fits = _SPECTRAL_BYTES * entries <= current().memory
    return bool(fits and entries <= _CHEAP_ENTRIES and group_work <= _CHEAP_GROUP_WORK)


def counted_rows(task: Task) -> np.ndarray:
    """The rows whose weight is above zero."""
    rows = np.flatnonzero(task.row_weights)
    if len(rows) < 2:
        raise InputError(f"Fitting needs at least two examples with a weight above zero; got {len(rows)} sample.")
    return rows


def _renumbered(solution: Solution, rows: np.ndarray) -> Solution:
    """A solution for `rows` alone, with its left-out rows numbered as in the whole task."""
    return replace(solution, left_out=LeftOut(rows[solution.left_out.rows], solution.left_out.scores))
