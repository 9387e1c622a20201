"""Pillow's warnings about a file, collected by the thread that is reading it.

They do not name the file, and `warnings.catch_warnings` is one setting for all threads. So the plugins that warn are
given a stand-in for the `warnings` module, which passes on whatever is not about a file of ours.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import JpegImagePlugin, PngImagePlugin, TiffImagePlugin

_COLLECTED: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


@contextmanager
def collected() -> Iterator[list[str]]:
    """Yield the list that receives this thread's complaints."""
    complaints: list[str] = []
    token = _COLLECTED.set(complaints)
    try:
        yield complaints
    finally:
        _COLLECTED.reset(token)


def complain(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
    """`warnings.warn`, unless this thread is collecting."""
    complaints = _COLLECTED.get()
    if complaints is None:
        warnings.warn(message, category, stacklevel=stacklevel + 1, **options)
    else:
        complaints.append(" ".join(str(message).split()))


class _Warnings:
    warn = staticmethod(complain)

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)


for _plugin in (JpegImagePlugin, PngImagePlugin, TiffImagePlugin):
    vars(_plugin)["warnings"] = _Warnings()
