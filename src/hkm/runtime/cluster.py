"""Tiles on dask.distributed.

A job's function is pickled once. Its large arrays travel apart, under a hash of their bytes, so that later jobs on
the same inputs, such as the steps of conjugate gradients, send only what is new.
"""

import io
import pickle
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np

from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import reduced_zarr
from hkm.runtime.resources import Resources, resources

if TYPE_CHECKING:
    from distributed import Client, Future

_APART_BYTES = 65_536  # a smaller array costs less to send again than to hash and keep track of
_TASK_SECONDS = 0.3  # long beside a task's overhead, and short enough to balance the load and to lose
_TASKS_A_SECOND = 50  # from the whole cluster: the one scheduler spends a few milliseconds on each
_RESULT_BYTES = 16e6  # of one task at most, since a result is held whole on both ends
_RESULTS_SHARE = 4  # the results in flight may take a quarter of the memory budget
_TASKS_PER_THREAD = 3  # one running, one waiting, and one whose result is on its way
_MOST_GROWTH = 4  # of a task's size from one result to the next, since a single timing can mislead
_ATTEMPTS = 5  # at sending inputs, after which the cluster counts as lost
_RETRY_SECONDS = 0.5  # for the scheduler to notice that a worker has died
_COUNT_SECONDS = 2.0  # between two counts of the workers, which come and go


class Cluster:
    """A client, and the arrays that its workers hold for one `resources` block."""

    def __init__(self, client: "Client") -> None:
        if not all(hasattr(client, method) for method in ("submit", "scatter", "nthreads")):
            raise InputError(f"client must be a dask.distributed.Client; got {client!r:.80}.")
        self.client = client
        self._held: OrderedDict[bytes, tuple[Future, int]] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def threads(self) -> int:
        """Of all workers together."""
        return max(1, sum(self.client.nthreads().values()))

    @contextmanager
    def keeping_copies(self) -> Iterator[None]:
        """Pause Dask's active memory manager, which within seconds drops all copies of a broadcast array but one."""
        paused = False
        with suppress(OSError, RuntimeError):  # a lost cluster is reported by the first job
            if paused := self.client.status == "running" and self.client.amm.running():
                self.client.amm.stop()
        try:
            yield
        finally:
            with suppress(OSError, RuntimeError):
                if paused and self.client.status == "running":
                    self.client.amm.start()

    def results(self, work: Callable[[Any], Any], tiles: Sequence[Any], allowed: Resources) -> Iterator[Any]:
        """`work(tile)` in order. Quick tiles share a task, and only a few tasks per thread are in flight."""
        from distributed import KilledWorker

        try:
            yield from self._results(work, tiles, allowed)
        except KilledWorker as error:
            raise InputError(
                "Several Dask workers died on one task, most likely for want of memory. Lower the memory budget, "
                "which each of their threads may use, or give them more."
            ) from error
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise InputError("The Dask cluster was closed or lost before the job was done.") from error

    def _results(self, work: Callable[[Any], Any], tiles: Sequence[Any], allowed: Resources) -> Iterator[Any]:
        parcel, arrays = _pack(work, allowed)
        inputs = self._send(parcel, arrays, allowed.memory)
        threads, counted = self.threads, time.monotonic()
        waiting: deque[tuple[Sequence[Any], Future]] = deque()
        sent = losses = 0
        size, most = 1, _TASKS_PER_THREAD * threads  # tiles in a task, and tasks in flight

        def submit(batch: Sequence[Any]) -> tuple[Sequence[Any], "Future"]:
            return batch, self.client.submit(_run, _Tiles(batch), *inputs, pure=False)

        while waiting or sent < len(tiles):
            while sent < len(tiles) and len(waiting) < most:
                count = max(1, min(size, (len(tiles) - sent) // (2 * threads)))  # short at the end, so that none waits
                waiting.append(submit(tiles[sent : sent + count]))
                sent += count
            try:
                found, seconds = waiting[0][1].result()
            except CancelledError:  # Dask repeats a dead worker's tasks, unless its inputs died with it
                if (losses := losses + 1) == _ATTEMPTS:
                    raise
                inputs = self._send(parcel, arrays, allowed.memory)
                waiting = deque(each if each[1].status == "finished" else submit(each[0]) for each in waiting)
                continue
            waiting.popleft()
            if time.monotonic() > counted + _COUNT_SECONDS:
                threads, counted = self.threads, time.monotonic()
            losses, result_bytes = 0, max(_bytes(found), 1)
            wanted_seconds = max(_TASK_SECONDS, threads / _TASKS_A_SECOND)
            growth = min(wanted_seconds / max(seconds, 1e-6), _RESULT_BYTES / result_bytes, _MOST_GROWTH)
            size = max(1, int(len(found) * growth))
            affordable = allowed.memory / _RESULTS_SHARE / result_bytes
            most = int(np.clip(affordable, 1, _TASKS_PER_THREAD * threads))
            yield from found

    def _send(self, parcel: "_Parcel", arrays: list[np.ndarray], room: int) -> list["Future"]:
        """Futures of the parcel and its arrays. Earlier arrays stay on the workers while they fit in `room`."""
        keys = [sha256(array.data).digest() for array in arrays]
        with self._lock:
            held = self._held
            new = {key: each for key, each in zip(keys, arrays) if key not in held or held[key][0].status != "finished"}
            first, *futures = self._scatter([parcel, *new.values()])
            held.update({key: (future, array.size) for (key, array), future in zip(new.items(), futures)})
            for key in keys:
                held.move_to_end(key)
            inputs = [first, *(held[key][0] for key in keys)]
            while len(held) > len(set(keys)) and sum(size for _, size in held.values()) > room:
                held.popitem(last=False)
        return inputs

    def _scatter(self, things: list[object]) -> list["Future"]:
        for _ in range(_ATTEMPTS - 1):
            try:
                return list(self.client.scatter(things, broadcast=True, hash=False))
            except TimeoutError:
                raise InputError("The Dask cluster has no workers. Start some, or wait until they are up.") from None
            except OSError:  # a worker died meanwhile
                time.sleep(_RETRY_SECONDS)
        return list(self.client.scatter(things, broadcast=True, hash=False))


@contextmanager
def connected(address: str) -> Iterator["Client"]:
    """A client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask. Install hkm with its extra 'dask'.") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
    with client:
        yield client


class _Tiles:
    """Keeps Dask from looking into tiles for keys and tasks of its own."""

    def __init__(self, tiles: Sequence[Any]) -> None:
        self.tiles = tiles


class _Parcel:
    """A pickled function and the resources that it runs under. Each worker opens it once."""

    def __init__(self, pickled: bytes, memory: int, device: str | None) -> None:
        self.pickled, self.memory, self.device = pickled, memory, device
        self._work: Callable[[Any], Any] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.pickled, self.memory, self.device)

    def open(self, arrays: Sequence[np.ndarray]) -> Callable[[Any], Any]:
        with self._lock:
            if self._work is None:
                self._work = pickle.loads(self.pickled, buffers=arrays)
        return self._work


def _pack(work: Callable[[Any], Any], allowed: Resources) -> tuple[_Parcel, list[np.ndarray]]:
    import cloudpickle

    arrays: list[np.ndarray] = []

    def stays(buffer: pickle.PickleBuffer) -> bool:
        if not (small := buffer.raw().nbytes < _APART_BYTES):
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return small

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, thing: object) -> Any:
            return reduced_zarr(thing) or super().reducer_override(thing)

    Pickler(pickled := io.BytesIO(), 5, stays).dump(work)
    return _Parcel(pickled.getvalue(), allowed.memory, allowed.device), arrays


def _run(batch: _Tiles, parcel: _Parcel, *arrays: np.ndarray) -> tuple[list[Any], float]:
    """One of a worker's threads takes one core, whatever BLAS would like."""
    with resources(threads=1, memory=parcel.memory, device=parcel.device or "cpu"), blas_threads(1):
        work, start = parcel.open(arrays), time.perf_counter()
        return [work(tile) for tile in batch.tiles], time.perf_counter() - start


def _bytes(result: object) -> int:
    return sum(map(_bytes, result)) if isinstance(result, list | tuple) else getattr(result, "nbytes", 0)
