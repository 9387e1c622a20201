"""The one decorator for compiled loops.

Loops are serial, module-level functions of arrays and scalars that release the GIL; `map_tiles` supplies the threads.

Numba keeps a loop's machine code until the loop's own file changes, though that code also holds every function that
the loop calls and every global that it reads. So the cache here is keyed on all of those, wherever they are defined.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from inspect import getsource
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, config

from hkm.runtime import simd

Function = TypeVar("Function", bound=Callable[..., Any])

# These let sums vectorise. Full fastmath would also assume that there is no NaN or infinity.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}

# No name in a loop leads to the vectors' operators, so their whole module counts. It is read now, while the file is
# still what was imported.
try:
    _VECTORS = f"{getsource(simd)} {simd.SLOT_BYTES} {config.BOUNDSCHECK}"
except OSError:  # with no source files Numba caches nothing
    _VECTORS = ""


def jit(*, reorder: bool = True, inline: bool = False, allocates: bool = True) -> Callable[[Function], Function]:
    """Compile on first use and keep the code on disk. `reorder=False` keeps rounding in the written order.

    With `allocates=False` a loop can make no new array, and spends no time counting references to its views.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "forceinline": inline,
        "no_cfunc_wrapper": True,
    } | ({} if allocates else {"_nrt": False})

    def compiled(function: Function) -> Function:
        loop = numba.njit(**options)(function)
        if not config.DISABLE_JIT:
            with suppress(RuntimeError):  # no cache folder can be written
                loop._cache = _Cache(loop)
        return cast(Function, loop)

    return compiled


class _Cache(caching.FunctionCache):
    """Numba's disk cache, with everything that goes into a loop in the key."""

    def __init__(self, loop: Any) -> None:
        super().__init__(loop.py_func)
        self.loop = loop

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        parts = (_VECTORS, *_ingredients(self.loop, set()), *_field_names(signature))
        return *super()._index_key(signature, codegen), sha256(repr(parts).encode()).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (ImportError, AttributeError):  # the index names a class that has since moved
            self.flush()
            return None


def _ingredients(thing: Any, seen: set[int]) -> Iterator[str]:
    """Text that changes when `thing` does, or any function or constant that it uses. Other libraries' are left out."""
    if hasattr(thing, "py_func") and not isinstance(thing, ModuleType):  # a compiled loop
        yield from _ingredients((thing.targetoptions, thing.py_func), seen)
    elif isinstance(thing, numba.core.extending._Intrinsic):
        yield from _ingredients(thing._defn, seen)
    elif isinstance(thing, FunctionType):
        if id(thing) not in seen and not _is_library(thing.__module__):
            seen.add(id(thing))
            enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
            used = list(_look_up(_names(thing.__code__), thing.__globals__))
            yield from _ingredients((thing.__code__, thing.__defaults__, enclosed, used), seen)
    elif isinstance(thing, CodeType):
        yield from _ingredients((thing.co_code, thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, dict):
        yield from _ingredients(list(thing.items()), seen)
    elif isinstance(thing, tuple | list | set | frozenset):
        yield f"{len(thing)} items {getattr(thing, '_fields', '')}"
        for item in thing if isinstance(thing, tuple | list) else sorted(thing, key=repr):
            yield from _ingredients(item, seen)
    elif isinstance(thing, np.ndarray):
        yield f"{thing.dtype} {thing.shape} {sha256(thing.tobytes()).hexdigest()}"
    elif isinstance(thing, int | float | complex | str | bytes | np.generic | np.dtype | None):
        yield repr(thing)
    else:
        yield f"{getattr(thing, '__name__', type(thing).__name__)} {getattr(thing, '_fields', '')}"


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that some code and the functions inside it mention."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return [*code.co_names, *inner]


def _look_up(names: list[str], namespace: dict[str, Any], within: tuple[str, ...] = ()) -> Iterator[Any]:
    """What the `names` mean in a module's `namespace`, and in the modules that they name."""
    for name in dict.fromkeys(names):
        if name not in namespace:
            continue
        yield (thing := namespace[name])
        if isinstance(thing, ModuleType) and not _is_library(thing.__name__) and thing.__name__ not in within:
            yield from _look_up(names, vars(thing), (*within, thing.__name__))


def _is_library(module: str) -> bool:
    """Whether Numba supplies the machine code of the module's functions. Its own version is in the key."""
    return module.partition(".")[0] in ("numba", "llvmlite", "numpy", "scipy", "math", "operator")


def _field_names(kinds: Any) -> Iterator[tuple[str, ...]]:
    """Those of the named tuples among a loop's arguments. Numba tells these apart by their types alone."""
    for kind in getattr(kinds, "args", kinds):
        if isinstance(kind, numba.types.BaseTuple):
            yield getattr(kind, "fields", ())
            yield from _field_names(kind.types)
