"""The one decorator for compiled loops.

Loops are serial, module-level functions of arrays and scalars that release the GIL; `map_tiles` supplies the
threads. Numba's disk cache does not notice an edit in another file, so a loop's callees live beside it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# These let sums vectorise. Full fastmath would also assume that there is no NaN or infinity.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def jit(*, reorder: bool = True, inline: bool = False) -> Callable[[Function], Function]:
    """Compile on first use and keep the code on disk. `reorder=False` keeps rounding in the written order."""
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "forceinline": inline,
        "no_cfunc_wrapper": True,
    }

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no cache folder can be written
            return cast(Function, numba.njit(**options)(function))

    return compiled
