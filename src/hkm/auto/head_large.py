"""The Gaussian head for more examples than a whole Gram matrix serves.

While the kernel matrix fits the budget as a triangle of small whole numbers, conjugate gradients solve the same
problem. Past that the head is a weighted mean of two: one that is solved so for as many examples as fit, and one with
fewer centres that is fitted to all examples. The first keeps the accuracy from falling where the method changes, and
the second lets it go on rising.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy import spatial

from hkm.auto.head_kernel import KeptGaussian, KeptRows, Pool
from hkm.auto.head_room import center_count, held_bytes, held_type
from hkm.auto.scaler import Scaler
from hkm.kernels.base import Rows
from hkm.machines.dual import solve_held
from hkm.machines.nystrom import solve_nystrom
from hkm.machines.solution import Solution
from hkm.machines.task import LeftOut, Task
from hkm.runtime.resources import current, using
from hkm.runtime.sampling import draw_rows, generator
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles

_BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)  # the first head's share; the loss is flat between these
_SKETCH_WIDTH = 16  # random directions: enough to set unrelated examples apart, and few enough for a tree
_SKETCH_SLACK = 2.5  # times a squared distance, which so many directions overstate once in a thousand
_SKETCH_NEIGHBOURS = 9  # as many as an image has turned and mirrored copies, and one more


def solve_exactly(kernel: KeptGaussian, rows: KeptRows, task: Task, seed: int) -> Solution:
    """For `rows` of the `task` that are all in the pool. There is a coefficient for each row of the pool."""
    part, dtype = task[rows.rows], held_type(task, *rows.pool.kept.shape)
    with _beside(rows.pool.kept.nbytes + held_bytes(len(rows), dtype), local=True):
        solution = solve_held(kernel, rows, in_several_groups(part), None, seed, dtype)  # type: ignore[arg-type]
    coef = _spread(solution.coef, rows.rows, rows.pool)
    return replace(solution, coef=coef, left_out=_renumbered(solution.left_out, rows))


def solve_blended(kernel: KeptGaussian, rows: KeptRows, task: Task, seed: int) -> Solution:
    """For more `rows` than the pool has. The solution holds its `centers`, as bytes. No left-out row is among them."""
    pool = rows.pool
    kept, _ = task[rows.rows].split(task[rows.rows].hold_out_size, seed)  # Nystrom holds out the others, or some
    own = replace(rows, rows=np.intersect1d(rows.rows[kept], pool.rows))
    broad = _solve_on_centers(kernel, rows, task, draw_rows(own.rows, center_count(), seed), seed)
    exact = solve_exactly(kernel, own, task, seed)

    judged, everything = replace(rows, rows=broad.left_out.rows), Rows((pool.kept, pool.squares))
    with _beside(pool.kept.nbytes, local=True):
        scores = kernel.times(judged, everything, exact.coef) + exact.intercept

    def blend(share: float) -> Solution:
        mixed = share * scores + (1 - share) * broad.left_out.scores
        coef = share * exact.coef + (1 - share) * broad.coef
        intercept = share * exact.intercept + (1 - share) * broad.intercept
        alpha = exact.alpha if share else broad.alpha
        return Solution(coef, intercept, alpha, LeftOut(judged.rows, mixed), task[judged.rows].loss(mixed), "blend")

    best = min(map(blend, _BLENDS), key=lambda solution: solution.loss)
    used = np.count_nonzero(best.coef, axis=1) > 0
    used[0] |= not used.any()
    return replace(best, coef=best.coef[used], centers=pool.kept[used])


def in_several_groups(task: Task) -> Task:
    """A part of a task, without its groups if it lies in just one: nothing could be left out of that."""
    return replace(task, groups=None) if task.groups is not None and np.ptp(task.groups) == 0 else task


def first_alike_in(scaler: Scaler, pool: Pool, count: int, within: float) -> np.ndarray:
    """For each of `count` rows, an earlier one of the pool `within` a squared distance, or else itself."""
    kept, originals = pool.kept, np.arange(count)
    directions = generator(0).standard_normal((_SKETCH_WIDTH, kept.shape[1]), np.float32) / _SKETCH_WIDTH**0.5
    size = rows_per_tile(4 * kept.shape[1])
    sketches = stack_tiles(lambda span: scaler.products(directions, kept[span]).T, (len(kept), _SKETCH_WIDTH), size)
    reach = np.sqrt(_SKETCH_SLACK * within)
    near = spatial.KDTree(sketches).query(sketches, _SKETCH_NEIGHBOURS, distance_upper_bound=reach)[1].min(axis=1)
    suspects = np.flatnonzero(near < np.arange(len(kept)))

    def confirmed(span: slice) -> np.ndarray:
        some = suspects[span]
        return some[scaler.squares(kept[some].astype(np.int16) - kept[near[some]]) <= within]

    for copies in map_tiles(confirmed, spans(len(suspects), size)):
        originals[pool.rows[copies]] = pool.rows[near[copies]]
    return originals


def _solve_on_centers(kernel: KeptGaussian, rows: KeptRows, task: Task, chosen: np.ndarray, seed: int) -> Solution:
    """Fit all `rows` in the span of the `chosen` ones of the pool, for each row of which there is a coefficient."""
    pool, places = rows.pool, np.searchsorted(rows.rows, chosen)
    centers = rows[places]
    if current().cluster is not None:  # workers make their own features sooner than they are sent them
        rows = replace(rows, pool=Pool(*(part[:1].copy() for part in pool)))
    with _beside(pool.kept.nbytes + centers.parts[0].nbytes + 4 * len(centers) ** 2, local=False):
        solution = solve_nystrom(kernel, rows, centers, task[rows.rows], None, seed, places, None)  # type: ignore[arg-type]
    return replace(solution, coef=_spread(solution.coef, chosen, pool), left_out=_renumbered(solution.left_out, rows))


def _spread(coef: np.ndarray, rows: np.ndarray, pool: Pool) -> np.ndarray:
    """The coefficients of some `rows`, with zeros for the rest of the pool."""
    spread = np.zeros((len(pool.rows), coef.shape[1]))
    spread[np.searchsorted(pool.rows, rows)] = coef
    return spread


def _renumbered(left_out: LeftOut, rows: KeptRows) -> LeftOut:
    return LeftOut(rows.rows[left_out.rows], left_out.scores)


@contextmanager
def _beside(held: float, *, local: bool) -> Iterator[None]:
    """Work in what `held` bytes leave of the budget. `local` work reads them, and so is not sent to a cluster."""
    allowed = current()
    if local and allowed.cluster is not None:
        allowed = replace(allowed, cluster=None, device=None)
    with using(replace(allowed, memory=int(max(allowed.memory - held, allowed.memory / 10)))):
        yield
