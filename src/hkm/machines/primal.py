"""Ridge from the normal equations, which one pass over the rows adds up."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from hkm.machines import spectral
from hkm.machines.cholesky import Cholesky, least_ridge
from hkm.machines.iterative import ROUGH, ConjugateGradients, descend, tolerance_for
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_batch, spans

_QUICK_FACTOR = 3000  # up to this size a new factor costs no more than a few steps with an old one
_MAX_DRIFT = 30  # the factor by which the penalty may move while an old factor still preconditions well
_STEPS_WITH_OLD = 15  # after which a new factor would have been cheaper
_STEPS_WITH_NEW = 2  # a new factor solves in one step, and a second takes up its rounding
_TILE_ROWS = 512  # so that a batch has tiles for several threads
_TILE_BYTES = 32e6  # a row may be a product with a large matrix, which each tile has to read once
_BATCH_ROWS = 2048  # at least, so that adding a batch to the sums outweighs reading and writing those
_BATCH_ENTRIES = 4_000_000  # for narrow rows, whose batches would otherwise be too short to repay Python's part
_BATCH_COPIES = 2.5  # the hold-out and a batch are in memory together, beside the tiles that are being read
_SHIFT_ROWS = 256  # the shift only guards the precision, so a rough mean is enough


def read_rows(
    source: Source, rows: np.ndarray, out: np.ndarray, shift: np.ndarray | int = 0, label: str | None = None
) -> None:
    """Set `out` to `source[rows] - shift`, in tiles."""
    tiles = spans(len(rows), rows_per_batch(out[0].nbytes, ideal_bytes=_TILE_BYTES, most=_TILE_ROWS))
    blocks = map_tiles(lambda span: source[rows[span]], tiles, label=label, portable=isinstance(source, Mapped))
    for block, span in zip(blocks, tiles):
        np.subtract(block, shift, out=out[span], casting="same_kind")


class NormalEquations:
    """Dᵀ W D and Dᵀ W (y - mean) over the rows added so far, where a row of D is (features - shift, 1).

    The shift is the mean of the first rows read. It only guards the precision: the last unknown is the intercept.
    """

    def __init__(self, source: Source, task: Task, dtype: DTypeLike) -> None:
        self.source, self.task, self.width = source, task, source.shape[1] + 1
        self.system = Cholesky(np.zeros((self.width, self.width), dtype))
        self.sides = np.zeros((self.width, task.targets.shape[1]))
        self.squares = np.zeros(task.targets.shape[1])  # Σ w (y - mean)²
        self.mean = np.average(task.targets, axis=0, weights=task.weights)
        self.shift = np.zeros(0, dtype)  # empty until the first rows are read
        spare = max(current().memory - self.system.matrix.nbytes, current().memory / 4)
        self.most_rows = max(2, int(spare / _BATCH_COPIES / self.system.matrix[0].nbytes))  # to be held at once

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Rows of D."""
        D = np.ones((len(rows), self.width), self.system.matrix.dtype)
        read_rows(self.source, rows, D[:, :-1], self.shift if self.shift.size else 0)
        if not self.shift.size:
            self.shift = D[:, :-1].mean(axis=0, dtype=np.float64).astype(D.dtype)
            D[:, :-1] -= self.shift
        return D

    def add(self, D: np.ndarray, task: Task) -> None:
        """Add rows of D, which are overwritten, with their targets."""
        roots = np.sqrt(task.row_weights)[:, None]
        if task.weights is not None:
            D *= roots.astype(D.dtype)
        self.system.add_rows(D)
        self.squares += np.sum((roots * (task.targets - self.mean)) ** 2, axis=0)
        with blas_threads():
            self.sides += ((roots * (task.targets - self.mean)).T.astype(D.dtype) @ D).T

    def stream(self, rows: np.ndarray) -> None:
        """Read and add `rows`."""
        if (cluster := current().cluster) is not None and len(rows) >= 2 * self.width:
            parts = min(max(cluster.threads, 2), len(rows) // self.width)
            self._gather(np.array_split(rows, parts))
            return
        batch = min(self.most_rows, max(_BATCH_ROWS, _BATCH_ENTRIES // self.width))
        with stage("Fitting", len(rows)) as advance:
            for span in spans(len(rows), batch):
                self.add(self.read(rows[span]), self.task[rows[span]])
                advance(span.stop - span.start)

    def _gather(self, parts: list[np.ndarray]) -> None:
        """Each worker adds up a part, which has more rows than the sum that it sends back."""
        if not self.shift.size:
            self.read(parts[0][: min(self.most_rows, _SHIFT_ROWS)])
        source, task, shift, dtype = self.source, self.task, self.shift, self.system.matrix.dtype

        def work(rows: np.ndarray) -> tuple[Cholesky, np.ndarray, np.ndarray]:
            part = NormalEquations(source, task, dtype)
            part.shift = shift
            part.stream(rows)
            return part.system, part.sides, part.squares

        for system, sides, squares in map_tiles(work, parts, label="Fitting", portable=True):
            self.system.add(system)
            self.sides += sides
            self.squares += squares

    def ridge(self, alpha: float) -> np.ndarray:
        """The penalty on each unknown: no less than rounding calls for, and none on the intercept."""
        least = least_ridge(self.system.diagonal, self.system.matrix.dtype)
        return np.append(np.maximum(alpha, least[:-1]), 0)

    def choose(
        self, fit: Callable[[float], np.ndarray], held: np.ndarray, D: np.ndarray, alpha: float | None, seed: int
    ) -> tuple[float, np.ndarray, LeftOut]:
        """The penalty, its unknowns from `fit` and their scores on the `held` rows, which `D` holds."""
        task = self.task[held]

        @cache
        def trial(alpha: float) -> tuple[float, np.ndarray, np.ndarray]:
            unknowns = fit(alpha).copy()
            with blas_threads():
                scores = D @ unknowns.astype(D.dtype) + self.mean
            return task.loss(scores), unknowns, scores

        if alpha is None:
            rows = spectral.pilot_rows(task, spectral.PILOT_ROWS, seed)
            with blas_threads():
                sample = D[rows, :-1]
                start = spectral.pilot_penalty(sample @ sample.T, task[rows])
            alpha = descend(lambda alpha: trial(alpha)[0], start, float(self.ridge(0)[:-1].min()))
        return alpha, trial(alpha)[1], LeftOut(held, trial(alpha)[2])

    def solution(self, unknowns: np.ndarray, alpha: float, left_out: LeftOut, solver: str) -> Solution:
        coef, loss = unknowns[:-1], self.task[left_out.rows].loss(left_out.scores)
        return Solution(coef, self.mean + unknowns[-1] - self.shift @ coef, alpha, left_out, loss, solver)

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows to keep, held-out rows that are scored, and those of their groups for which there is no room."""
        kept, held = self.task.split(min(self.task.hold_out_size, self.most_rows), seed)
        scored = shuffle_rows(len(held), seed) < self.most_rows
        return kept, held[scored], held[~scored]


def solve_streamed(normal: NormalEquations, alpha: float | None, seed: int) -> Solution:
    """Read each row once. The hold-out waits in memory until it has chosen the penalty, and then joins the rest."""
    task, dtype = normal.task, normal.system.matrix.dtype
    kept, held, rest = normal.split(seed)
    normal.stream(kept)
    system, state, factored = normal.system, ConjugateGradients(normal.sides.copy()), -1.0

    def fit(alpha: float, tolerance: float = ROUGH) -> np.ndarray:
        nonlocal factored
        state.set_ridge(normal.ridge(alpha))
        near = factored / _MAX_DRIFT <= alpha <= factored * _MAX_DRIFT
        reuse = near and normal.width > _QUICK_FACTOR
        if not (reuse and state.run(system.times, system.solve, tolerance, _STEPS_WITH_OLD)):
            system.factor(normal.ridge(alpha))
            factored = alpha
            state.set_ridge(np.append(system.ridge[:-1], 0))
            state.run(system.times, system.solve, tolerance**2, _STEPS_WITH_NEW)
        return state.X

    D = normal.read(held)
    alpha, state.X, left_out = normal.choose(fit, held, D, alpha, seed)
    normal.add(D, task[held])
    normal.stream(rest)
    state.set_system(normal.sides, system.times(state.X))
    return normal.solution(fit(alpha, tolerance_for(dtype)), alpha, left_out, "primal")
