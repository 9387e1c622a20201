"""How much of the machine a job may use. Estimators and model files hold none of this."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from hkm.runtime.errors import InputError, check_count

DEFAULT_MEMORY = 3_000_000_000
LEAST_MEMORY = 1_000_000
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}

Progress = bool | Callable[[str, float, float], None]


@dataclass(frozen=True)
class Resources:
    threads: int
    memory: int
    progress: Progress


_active: ContextVar[Resources | None] = ContextVar("hkm_resources", default=None)


def current() -> Resources:
    """The resources of the innermost `resources` block, or the defaults."""
    return _active.get() or Resources(_default_threads(), _default_memory(), False)


@contextmanager
def resources(
    *, threads: int | None = None, memory: int | float | str | None = None, progress: Progress | None = None
) -> Iterator[Resources]:
    """Set what the hkm calls inside a `with` block may use. What is left out keeps its value.

    `threads` defaults to the cores that CPU affinity, the container's quota and `OMP_NUM_THREADS` allow.
    `memory` is the budget for working arrays, in bytes or as text such as "2GB"; the default is 3 GB, or half
    the machine if that is less. `progress` is True for bars on standard error, or a function that is called
    with `(label, done, total)`.
    """
    chosen = current()
    if threads is not None:
        chosen = replace(chosen, threads=check_count("threads", threads, most=4096))
    if memory is not None:
        chosen = replace(chosen, memory=parse_bytes(memory))
    if progress is not None:
        if not (isinstance(progress, bool) or callable(progress)):
            raise InputError(f"progress must be True, False or a function; got {progress!r}.")
        chosen = replace(chosen, progress=progress)
    token = _active.set(chosen)
    try:
        yield chosen
    finally:
        _active.reset(token)


def parse_bytes(size: int | float | str) -> int:
    """Read 2_000_000_000, "2GB", "2 g" or "1.5GiB" as a number of bytes."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*([kmgt]?)(i?)b?\s*", str(size).lower())
    count = int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]]) if match else 0
    if count < LEAST_MEMORY:
        raise InputError(f"memory must be at least 1 MB, in bytes or as text such as '2GB'; got {size!r}.")
    return count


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


@cache
def _default_memory() -> int:
    limits = [2 * DEFAULT_MEMORY]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for quota in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int(Path(quota).read_text()))
    return min(limits) // 2
