"""Vectors of words that each hold two 16-bit whole numbers, whose products are quicker than those of floats.

Only a processor with `simd.HAS_AVX2` can compile `add_pairs`. The sums are exact, so they are the same with AVX2,
AVX-512 and VNNI.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hkm.runtime.simd import HAS_VNNI, SLOT_BYTES, Vector

WIDE = 2 * SLOT_BYTES // 4  # words in two registers; six such sums keep the multipliers busy


def as_words(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """What `paired` gives, for arrays."""
    return np.rint(low).astype(np.int32) & 0xFFFF | np.rint(high).astype(np.int32) << 16


@intrinsic
def paired(typer: Any, low: Any, high: Any) -> Any:
    """Two vectors of float32, rounded to 16-bit whole numbers, as one of words."""
    words = Vector(types.int32, 4 * low.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(words)
        # Adding 1.5 * 2^23 rounds a number, and leaves it in the low bits.
        a, b = (builder.bitcast(builder.fadd(arg, arg.type([1.5 * 2**23] * low.lanes)), kind) for arg in args)
        return builder.or_(builder.and_(a, kind([0xFFFF] * low.lanes)), builder.shl(b, kind([16] * low.lanes)))

    return words(low, high), build


@intrinsic
def add_pairs(typer: Any, sums: Any, words: Any, word: Any) -> Any:
    """To each of the `WIDE` `sums`, add the dot product of its pair in `words` with the one pair in `word`."""
    count = WIDE // 2
    register, shorts = ir.VectorType(cgutils.int32_t, count), ir.VectorType(ir.IntType(16), 2 * count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def picked(a: Any, b: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes)))

        def call(name: str, *given: Any) -> Any:
            kind = ir.FunctionType(register, [each.type for each in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), given)

        def added(start: int) -> Any:
            so_far, own = (picked(arg, arg, range(start, start + count)) for arg in args[:2])
            if HAS_VNNI:
                return call("avx512.vpdpwssd.512", so_far, own, everywhere)
            name = "avx512.pmaddw.d.512" if SLOT_BYTES == 64 else "avx2.pmadd.wd"
            return builder.add(so_far, call(name, builder.bitcast(own, shorts), builder.bitcast(everywhere, shorts)))

        one = builder.insert_element(register(ir.Undefined), args[2], cgutils.int32_t(0))
        everywhere = picked(one, one, [0] * count)
        return picked(added(0), added(count), range(WIDE))

    return sums(sums, words, types.int32), build
