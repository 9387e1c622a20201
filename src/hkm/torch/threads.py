"""PyTorch's own threads, held to the active resources."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hkm.runtime.resources import current

_lock = threading.Lock()
_settings: list[int] = []  # what the first of the overlapping requests found, once for each of them


@contextmanager
def torch_threads() -> Iterator[None]:
    """Inside a tile that is one thread. Afterwards the user's setting is back."""
    with _lock:
        found = torch.get_num_threads()
        _settings.append(_settings[0] if _settings else found)
        if found != current().threads:
            torch.set_num_threads(current().threads)
    try:
        yield
    finally:
        with _lock:
            if (before := _settings.pop()) != torch.get_num_threads():
                torch.set_num_threads(before)
