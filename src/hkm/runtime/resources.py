"""How much of the machine a job may use. Estimators and model files hold none of this."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from hkm.runtime.devices import BATCH_GROWTH, Device, device_name, open_device
from hkm.runtime.errors import InputError, check_count

if TYPE_CHECKING:
    from distributed import Client

    from hkm.runtime.cluster import Cluster

DEFAULT_MEMORY = 3_000_000_000  # leaves room on a laptop of 8 GB, and is the same on any larger machine
LEAST_MEMORY = 1_000_000  # less is a number given in the wrong unit
_MOST_THREADS = 4096  # more than any one machine has, so a mistake
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}

Progress = bool | Callable[[str, float, float], None]


@dataclass(frozen=True)
class Resources:
    """The checked settings of one `resources` block. `memory` is in bytes."""

    threads: int
    memory: int
    progress: Progress
    device: str | None = None  # as `device_name` gives it; None for the compiled loops
    cluster: "Cluster | None" = None

    @property
    def primitives(self) -> Device | None:
        """The device of this process. With a cluster, the device is that of the workers."""
        return None if self.device is None or self.cluster is not None else open_device(self.device)

    @property
    def batch_growth(self) -> int:
        """The factor by which tiles of a device's work are larger than a processor's."""
        return 1 if self.device is None else BATCH_GROWTH


_active: ContextVar[Resources | None] = ContextVar("hkm_resources", default=None)


def current() -> Resources:
    """The resources of the innermost `resources` block, or the defaults."""
    return _active.get() or Resources(_default_threads(), _default_memory(), False)


@contextmanager
def resources(
    *,
    threads: int | None = None,
    memory: int | float | str | None = None,
    progress: Progress | None = None,
    device: object = None,
    client: "Client | None" = None,
) -> Iterator[Resources]:
    """Set what the hkm calls inside a `with` block may use. What is left out keeps its value.


    Parameters
    ----------
    threads : int, default=None
        By default, the cores that CPU affinity, the container's quota and `OMP_NUM_THREADS` allow.
    memory : int, float or str, default=None
        The budget for working arrays, in bytes or as text such as "2GB". By default it is 3 GB, or half the
        machine's memory if that is less.
    progress : bool or callable, default=None
        True for bars on standard error, or a function that is called with `(label, done, total)`.
    device : str or torch.device, default=None
        "cpu" for the compiled loops, "cuda" or "cuda:N", or "torch:cpu" for the GPU's code on PyTorch's CPU device.
    client : dask.distributed.Client, default=None
        Its workers then take the bulk of the work.

    Yields
    ------
    Resources
        The settings that hold inside the block.

    Examples
    --------
    >>> with resources(memory="500MB"), resources(threads=1) as inner:
    ...     print(inner.threads, inner.memory)
    1 500000000
    """
    chosen = current()
    if threads is not None:
        chosen = replace(chosen, threads=check_count("threads", threads, most=_MOST_THREADS))
    if memory is not None:
        chosen = replace(chosen, memory=parse_bytes(memory))
    if progress is not None:
        if not (isinstance(progress, bool) or callable(progress)):
            raise InputError(f"progress must be True, False or a function; got {progress!r}.")
        chosen = replace(chosen, progress=progress)
    if device is not None:
        chosen = replace(chosen, device=device_name(device))
    if client is not None:
        from hkm.runtime.cluster import Cluster

        chosen = replace(chosen, cluster=Cluster(client))
    with ExitStack() as stack:
        if client is not None and chosen.cluster is not None:
            stack.enter_context(chosen.cluster.keeping_copies())
        if device is not None and (primitives := chosen.primitives) is not None:
            stack.enter_context(primitives.precise())
        yield stack.enter_context(using(chosen))


@contextmanager
def using(chosen: Resources) -> Iterator[Resources]:
    """Make checked resources the active ones, on this thread."""
    token = _active.set(chosen)
    try:
        yield chosen
    finally:
        _active.reset(token)


def parse_bytes(size: int | float | str) -> int:
    """Read 2_000_000_000, "2GB", "2 g" or "1.5GiB" as a number of bytes."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*([kmgt]?)(i?)b?\s*", str(size).lower())
    count = 0
    if match:
        number, prefix, binary = match.groups()
        count = int(float(number) * (1024 if binary else 1000) ** _UNITS[prefix])
    if count < LEAST_MEMORY:
        raise InputError(f"memory must be at least 1 MB, in bytes or as text such as '2GB'; got {size!r}.")
    return count


def check_room(job: str, needed: float, remedy: str = "make the job smaller", *, most: float = inf) -> None:
    """Refuse a job that needs more bytes than the memory budget, or than the `most` that its code can address."""
    if needed > most:
        raise InputError(f"{job} needs about {format_bytes(needed)}, over the limit of {format_bytes(most)}: {remedy}.")
    if needed > current().memory:
        raise InputError(
            f"{job} needs about {format_bytes(needed)}, and the budget is {format_bytes(current().memory)}. "
            f"Raise it with hkm.resources(memory=...) or --memory, or {remedy}."
        )


def warn_of_room(job: str, needed: float, remedy: str) -> None:
    """For a job whose size is the user's own choice: warn past the budget, and refuse what the machine cannot hold."""
    check = f"{job} needs about {format_bytes(needed)}"
    if needed > machine_memory():
        raise InputError(f"{check}, and this machine has {format_bytes(machine_memory())}: {remedy}.")
    if needed > current().memory:
        warnings.warn(f"{check}, over the budget of {format_bytes(current().memory)}: {remedy}.", stacklevel=4)


def format_bytes(count: float) -> str:
    """Write a number of bytes as people read it."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked), _usable_cores()) if asked.isdecimal() and int(asked) else _usable_cores()


@cache
def _usable_cores() -> int:
    from joblib import cpu_count  # honours affinity and container quotas

    return int(cpu_count())


def _default_memory() -> int:
    return int(min(DEFAULT_MEMORY, machine_memory() / 2))


@cache
def machine_memory() -> float:
    """The bytes that the machine or its container has; infinite where the system does not say, as on Windows."""
    limits = [inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for quota in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int(Path(quota).read_text()))
    return min(limits)
