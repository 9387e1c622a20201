"""The primitives that a device other than the compiled loops supplies. Planners and solvers are shared."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

BATCH_GROWTH = 16  # how many times more a tile holds for a device than for a processor's cache


class Device(Protocol):
    """Arrays come from the host and go back to it. Each primitive cuts its work to fit the device's memory."""

    def precise(self) -> AbstractContextManager[None]:
        """While this is entered, float32 arithmetic keeps all its digits."""

    def features(self, network: Any, shape: tuple[int, ...], orbits: bool) -> Callable[[np.ndarray], np.ndarray]:
        """The function that a `Plan` computes."""

    def radial(self, A: np.ndarray, B: np.ndarray, shape: int, rate: float, V: np.ndarray | None = None) -> np.ndarray:
        """A radial kernel's matrix, or its float64 product with `V`."""

    def holds(self, matrix: np.ndarray) -> bool:
        """Whether there is room to factor a square matrix of this size."""

    def add_rows(self, matrix: np.ndarray, rows: np.ndarray) -> None:
        """Add rowsᵀ rows on and below the diagonal."""

    def factor(self, matrix: np.ndarray) -> bool:
        """Replace what is on and above the diagonal by its Cholesky factor, and say whether there is one."""

    def sweep(
        self, program: Any, X: np.ndarray, left: np.ndarray, Y: np.ndarray, right: np.ndarray, wholes: np.ndarray
    ) -> np.ndarray:
        """Run an exact kernel's program, as `kernels.exact.loops.run` does."""


def device_name(given: Any) -> str | None:
    """None for the compiled loops, else PyTorch's name of the device."""
    name = str(given).strip().lower()
    if not isinstance(given, str) and type(given).__module__ == "torch" and name == "cpu":
        return name
    kind, colon, number = name.partition(":")
    if name not in ("cpu", "torch:cpu") and not (kind == "cuda" and (number.isdecimal() or not colon)):
        raise InputError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'torch:cpu'; got {given!r}.")
    return None if name == "cpu" else name.removeprefix("torch:")


def open_device(name: str) -> Device:
    if find_spec("torch") is None:
        raise InputError(f"The device {name!r} needs PyTorch. Install hkm with its extra 'torch'.")
    return import_module("hkm.torch.device").open_device(name)  # by name: that package builds on this one
