"""BLAS's matrix product from inside a compiled loop, on parts of arrays and with no copy or check."""

from functools import cache
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_CACHE_LINE = 64  # bytes


@cache
def gemm_address(dtype: type = np.float32) -> int:
    """The first argument of `gemm`. It is passed in because cached code cannot hold an address."""
    return int(get_cython_function_address("scipy.linalg.cython_blas", "sgemm" if dtype is np.float32 else "dgemm"))


def aligned(shape: int | tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = (prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


@intrinsic
def gemm(typer: Any, address: Any, m: Any, n: Any, k: Any, a: Any, b: Any, c: Any) -> Any:
    """c (m, n) = a (m, k) @ b (k, n). Each matrix is a tuple: a contiguous array, a flat start, and its row step."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def reference(number: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, number), cgutils.voidptr_t)

        def count(number: Any, kind: Any) -> Any:
            return reference(context.cast(builder, number, kind, types.int32))

        def matrix(parts: Any, kind: Any) -> list[Any]:
            array, start, step = cgutils.unpack_tuple(builder, parts)
            data = context.make_array(kind[0])(context, builder, array).data
            return [builder.bitcast(builder.gep(data, [start]), cgutils.voidptr_t), count(step, kind[2])]

        plain = reference(ir.IntType(8)(ord("N")))
        one, zero = (reference(context.get_constant(c[0].dtype, number)) for number in (1, 0))
        # BLAS is column-major, so it is asked for the transpose, b' a'.
        call = [plain, plain, count(args[2], n), count(args[1], m), count(args[3], k), one]
        call += [*matrix(args[5], b), *matrix(args[4], a), zero, *matrix(args[6], c)]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(call))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), call)

    return types.void(address, m, n, k, a, b, c), build
