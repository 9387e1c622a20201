"""Vectors of words that each hold two 16-bit whole numbers, whose products AVX2 takes at twice the rate of floats.

Only a processor with `simd.HAS_AVX2` can compile `add_pairs`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hkm.runtime.simd import Vector

_WORDS = ir.VectorType(cgutils.int32_t, 8)  # in a register
_SHORTS = ir.VectorType(ir.IntType(16), 16)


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
    """To each of sixteen `sums`, add the dot product of its pair in `words` with the one pair in `word`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def picked(a: Any, b: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes)))

        kind = ir.FunctionType(_WORDS, [_SHORTS, _SHORTS])
        multiply = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.wd")
        one = builder.insert_element(_WORDS(ir.Undefined), args[2], cgutils.int32_t(0))
        everywhere = builder.bitcast(picked(one, one, [0] * 8), _SHORTS)
        halves = (builder.bitcast(picked(args[1], args[1], range(at, at + 8)), _SHORTS) for at in (0, 8))
        low, high = (builder.call(multiply, [half, everywhere]) for half in halves)
        return builder.add(args[0], picked(low, high, range(16)))

    return sums(sums, words, types.int32), build
