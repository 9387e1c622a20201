"""All bulk work is a function mapped over tiles.

Tile sizes may follow the data and the memory budget but never the thread count, and results come back in tile
order, so that no result depends on scheduling.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from hkm.runtime.blas import blas_threads, limit_this_thread
from hkm.runtime.progress import track
from hkm.runtime.resources import current, using

Tile = TypeVar("Tile")
Result = TypeVar("Result")

CACHE_BYTES = 1e6  # for a tile that is passed over several times, and so should stay in a core's own cache
_TILE_BYTES = 8e6  # enough work that Python's share of a tile does not show
_MOST_ROWS = 4096  # so that narrow data still makes several tiles for the threads
_BUDGET_SHARES = 32  # a tile takes one of these, so that those of many threads fit the budget together
_WAITING_PER_THREAD = 2  # results that may wait for an earlier one: no thread idles, and memory stays bounded


def spans(count: int, size: int) -> list[slice]:
    """Cut range(count) into slices of `size`, with a short last one."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def rows_per_tile(row_bytes: float, *, ideal_bytes: float = _TILE_BYTES, most: int = _MOST_ROWS) -> int:
    """Rows that make a tile of about `ideal_bytes`, or fewer under a small memory budget; at least one."""
    allowed = min(ideal_bytes, current().memory / _BUDGET_SHARES)
    return int(np.clip(allowed // max(row_bytes, 1), 1, most))


def rows_per_batch(row_bytes: float, *, ideal_bytes: float = _TILE_BYTES, most: int = _MOST_ROWS) -> int:
    """`rows_per_tile` for work that a device does if there is one, which wants more at a time."""
    growth = current().batch_growth
    return rows_per_tile(row_bytes, ideal_bytes=growth * ideal_bytes, most=growth * most)


def map_tiles(
    work: Callable[[Tile], Result],
    tiles: Sequence[Tile],
    *,
    label: str | None = None,
    tile_bytes: float = 0,
    portable: bool = False,
) -> Iterator[Result]:
    """Yield `work(tile)` for each tile, in order, computed on the allowed threads.

    `work` must release the GIL for its bulk, as BLAS, NumPy and our compiled loops do. Inside it BLAS has one
    thread and further calls of `map_tiles` run in place. Only a few results wait at a time, and fewer threads
    run if `tile_bytes` of scratch space each would pass half the memory budget. `label` names the progress bar.

    `portable` work only returns its result, can be pickled and is worth sending away. It runs on the cluster, if the
    resources have one.
    """
    allowed = current()
    affordable = int(allowed.memory / 2 // max(tile_bytes, 1))
    threads = max(1, min(allowed.threads, len(tiles), affordable))
    device = None if allowed.cluster else allowed.device  # with a cluster, the device is that of the workers
    within = replace(allowed, threads=1, progress=False, cluster=None, device=device)

    def run(tile: Tile) -> Result:
        with using(within):
            return work(tile)

    def results() -> Iterator[Result]:
        if portable and allowed.cluster is not None and len(tiles) > 1:
            yield from allowed.cluster.results(work, tiles, allowed)
            return
        if threads == 1:
            yield from map(run, tiles)
            return
        pool = ThreadPoolExecutor(threads, thread_name_prefix="hkm", initializer=limit_this_thread, initargs=(1,))
        waiting: deque[Future[Result]] = deque()
        try:
            for tile in tiles:
                waiting.append(pool.submit(run, tile))
                if len(waiting) > _WAITING_PER_THREAD * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    with blas_threads(1), track(label, len(tiles)) as advance, closing(results()) as finished:  # type: ignore[type-var]
        for result in finished:
            advance(1)
            yield result


def stack_tiles(
    work: Callable[[slice], np.ndarray],
    shape: tuple[int, ...],
    rows: int,
    *,
    dtype: DTypeLike = np.float32,
    label: str | None = None,
    tile_bytes: float = 0,
    portable: bool = False,
) -> np.ndarray:
    """Build an array of `shape` whose rows `span` are `work(span)`, `rows` of them at a time."""
    stacked = np.empty(shape, dtype)
    tiles = spans(shape[0], rows)
    for block, span in zip(map_tiles(work, tiles, label=label, tile_bytes=tile_bytes, portable=portable), tiles):
        stacked[span] = block
    return stacked
