"""The primitives that a device other than the compiled loops supplies. Planners and solvers are shared.

The runtime knows no device. The package's `__init__` registers each backend, so any process that has imported hkm,
a Dask worker too, can open one by name. A backend's code is imported only then.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    import numpy as np

BATCH_GROWTH = 16  # how many times more a tile holds for a device than for a processor's cache


class Device(Protocol):
    """Arrays come from the host and go back to it. Each primitive cuts its work to fit the device's memory.

    Networks and programs are typed `Any` here, since their classes live above the runtime.
    """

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

    def on_arrays(self, compute: Callable[..., list[Any]]) -> np.ndarray:
        """Stack what `compute` makes with the two functions of `kernels.exact.explicit.Arrays`."""


class Backend(NamedTuple):
    """Code that supplies devices."""

    names: tuple[str, ...]  # as users write them, with N for any number
    opener: str  # "module:function", for a function from one of the names to a Device
    package: str  # what that module needs, and the extra of hkm that installs it

    def serves(self, name: str) -> bool:
        return re.sub(r":\d+$", ":N", name) in self.names


_backends: list[Backend] = []


def register_backend(backend: Backend) -> None:
    """Let `hkm.resources(device=...)` take the backend's names."""
    _backends.append(backend)


def device_name(given: object) -> str | None:
    """None for the compiled loops, else the registered name for text or for a library's own device object."""
    name = str(given).strip().lower()
    qualified = f"{type(given).__module__}:{name}"  # a library's "cpu" is not our compiled loops
    for spelling in (qualified, name):
        if any(backend.serves(spelling) for backend in _backends):
            return spelling
    if name != "cpu":
        known = ["cpu", *(each for backend in _backends for each in backend.names)]
        raise InputError(f"device must be one of {', '.join(map(repr, known))}; got {given!r}.")
    return None


def open_device(name: str) -> Device:
    """The device for a name that `device_name` gave."""
    backend = next(backend for backend in _backends if backend.serves(name))
    if find_spec(backend.package) is None:
        raise InputError(
            f"The device {name!r} needs {backend.package}. Install hkm with its extra '{backend.package}'."
        )
    return resolve_name(backend.opener)(name)
