"""Parts of a compiled loop that are compiled only when needed, so that rare cases do not delay a first call."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hkm.runtime.jit import jit


class Deferred:
    """A `function` that returns nothing, whose first argument is a flat array of floats.

    `arguments` gives all its arguments' Numba types, for the type of that array. A loop calls it as `call(a, b, ...)`,
    through an address that is empty until `load` has been given that dtype. Cached code cannot hold an address, so
    the linker is told by name where this one is kept.
    """

    def __init__(self, function: Callable[..., None], arguments: Callable[[Any], tuple[Any, ...]]) -> None:
        self.loop: Any = jit(reorder=False)(function)
        self.arguments = arguments
        self.addresses = np.zeros(2, np.uintp)  # for float32 and for float64
        symbol = f"{function.__module__}.{function.__name__}".replace(".", "_")
        binding.add_symbol(symbol, self.addresses.ctypes.data)

        def typed(typer: Any, *given: Any) -> Any:
            floats = given[0].dtype
            wanted = arguments(floats[::1])

            def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
                parts = zip(cgutils.unpack_tuple(builder, args[0]), given, wanted, strict=True)
                table = context.get_c_value(builder, ir.ArrayType(cgutils.voidptr_t, 2), symbol)
                address = builder.load(cgutils.gep_inbounds(builder, table, 0, int(floats == types.float64)))
                callee = builder.bitcast(address, context.call_conv.get_function_type(types.none, wanted).as_pointer())
                values = [context.cast(builder, *part) for part in parts]
                context.call_conv.call_function(builder, callee, types.none, wanted, values)

            return types.void(types.StarArgTuple.from_types(given)), build

        self.call = intrinsic(typed)

    def load(self, dtype: np.dtype) -> None:
        """Compile the function for this dtype, or take it from the disk's cache."""
        wanted = self.arguments(numba.from_dtype(dtype)[::1])
        self.loop.compile(wanted)
        compiled = self.loop.overloads[wanted]
        self.addresses[int(dtype == np.float64)] = compiled.library.get_pointer_to_function(
            compiled.fndesc.mangled_name
        )
