"""BLAS's own threads: one while tiles run, the whole allowance for a factorisation.

OpenBLAS and BLIS with threads of their own have one limit for the process. MKL, and any library on OpenMP, has one for
each thread. Apple's Accelerate has none, and is left alone.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from hkm.runtime.resources import current


class _SharedLimits:
    """Overlapping requests share a process-wide limit: the least one holds until all have ended."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests: list[int] = []
        self.before: list[int] = []

    def change(self, threads: int, *, begin: bool) -> None:
        with self.lock:
            libraries = [library for library in _libraries() if not _per_thread(library)]
            if begin:
                if not self.requests:
                    self.before = [library.get_num_threads() for library in libraries]
                self.requests.append(threads)
            elif threads in self.requests:
                self.requests.remove(threads)
            for library, before in zip(libraries, self.before):
                _set_from_any_thread(library, min(self.requests, default=before))

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()
        self.requests = []


def _set_from_any_thread(library: Any, threads: int) -> None:
    """From version 3.8 threadpoolctl heeds only the first thread to set OpenBLAS's limit, until that is cleared."""
    if library.get_num_threads() == threads:
        return
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(threads)
    clear(force=False)


def _per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (its BLAS is a second copy, and only loaded ones can be limited)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_shared = _SharedLimits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget_other_threads)


def limit_this_thread(threads: int) -> list[tuple[Any, int]]:
    """Set the limits that each thread has for itself. Gives those libraries, each with the limit that it had."""
    before = [(library, library.get_num_threads()) for library in _libraries() if _per_thread(library)]
    for library, _ in before:
        library.set_num_threads(threads)
    return before


@contextmanager
def blas_threads(threads: int | None = None) -> Iterator[None]:
    """Hold BLAS and LAPACK to `threads`, by default those of the active resources.

    A thread that is started inside the block must `limit_this_thread`.
    """
    threads = threads or current().threads
    _shared.change(threads, begin=True)
    own = limit_this_thread(threads)
    try:
        yield
    finally:
        for library, before in own:
            library.set_num_threads(before)
        _shared.change(threads, begin=False)
