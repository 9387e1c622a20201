"""BLAS's own threads: one while tiles run, the whole allowance for a factorisation."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from hkm.runtime.resources import current


class _Limits:
    """The limit is process-wide, so overlapping requests share it: the least one holds until all have ended."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests: list[int] = []
        self.before: list[int] = []

    def change(self, threads: int, *, begin: bool) -> None:
        with self.lock:
            libraries = _libraries()
            if begin:
                if not self.requests:
                    self.before = [library.get_num_threads() for library in libraries]
                self.requests.append(threads)
            elif threads in self.requests:
                self.requests.remove(threads)
            for library, before in zip(libraries, self.before):
                library.set_num_threads(min(self.requests, default=before))

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()
        self.requests = []


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (its BLAS is a second copy, and only loaded ones can be limited)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_limits = _Limits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.forget_other_threads)


@contextmanager
def blas_threads(threads: int | None = None) -> Iterator[None]:
    """Hold BLAS and LAPACK to `threads`, by default those of the active resources."""
    threads = threads or current().threads
    _limits.change(threads, begin=True)
    try:
        yield
    finally:
        _limits.change(threads, begin=False)
