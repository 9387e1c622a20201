"""PyTorch's float32 at its full precision, with no TF32 or bfloat16 inside products.

PyTorch has two sets of switches for this, an older and a newer, and reading an older one raises while they disagree.
So both are set, and both are put back.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

_backends: Any = torch.backends
_SWITCHES = (_backends.cuda.matmul, _backends.cudnn.conv, _backends.cudnn.rnn, _backends.mkldnn.matmul)


class _Precisions(NamedTuple):
    allow_tf32: bool
    matmul: str
    newer: tuple[str, ...]

    @classmethod
    def now(cls) -> "_Precisions":
        return cls(
            _older(lambda: _backends.cudnn.allow_tf32, default=True),
            _older(torch.get_float32_matmul_precision, default="highest"),
            tuple(switch.fp32_precision for switch in _SWITCHES),
        )

    def apply(self) -> None:
        """The older switches go first, since they move the newer."""
        _backends.cudnn.allow_tf32 = self.allow_tf32
        torch.set_float32_matmul_precision(self.matmul)
        for switch, precision in zip(_SWITCHES, self.newer):
            switch.fp32_precision = precision


def _older(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:  # the user has moved only the newer switches
        return default


_FULL = _Precisions(False, "highest", ("ieee",) * len(_SWITCHES))
_lock = threading.Lock()
_found: list[_Precisions] = []  # what the first of the overlapping requests found, once for each of them


@contextmanager
def full_precision() -> Iterator[None]:
    with _lock:
        _found.append(_found[0] if _found else _Precisions.now())
        _FULL.apply()
    try:
        yield
    finally:
        with _lock:
            before = _found.pop()
            if not _found:
                before.apply()
