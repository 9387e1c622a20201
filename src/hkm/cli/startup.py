"""A quick start for a command that only predicts.

Importing takes far longer than one prediction does, and most of it is for libraries that the prediction never calls:
scikit-learn alone brings in pandas and all of SciPy's statistics. So while hkm is imported, each of those has a
stand-in that imports it when it is first used. This is for the command's own process, and never for a user's program.
"""

import gc
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_NEEDED = ("hkm.auto", "hkm.io.reading")
POSTPONED = (
    "duckdb",
    "imagecodecs",
    "pandas",
    "scipy.fft",
    "scipy.ndimage",
    "scipy.optimize",
    "scipy.spatial",
    "scipy.stats",
    "tifffile",
)


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        return getattr(import_module(self.__name__), name)


def import_lightly() -> None:
    """Import what a prediction needs, with the `POSTPONED` libraries left until they are used."""
    if _NEEDED[0] in sys.modules:  # a program that uses hkm is running the command
        return
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least; else its idle threads spin for 0.1 s each
    installed = [name for name in POSTPONED if name not in sys.modules and find_spec(name.partition(".")[0])]
    stand_ins = [sys.modules.setdefault(name, _StandIn(name)) for name in installed]
    gc.disable()  # modules leave next to no garbage, and looking for it takes a fifth of the time
    try:
        for name in _NEEDED:
            import_module(name)
    finally:
        for stand_in in stand_ins:
            _withdraw(stand_in)
        gc.freeze()
        gc.enable()


def _withdraw(stand_in: ModuleType) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
