"""The loop of `byte_products` for processors with AVX-512 VNNI, which add 64 products of bytes to 32-bit sums at once.

The instruction takes one side as unsigned. So that side gets an offset, and the sums start from what cancels it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hkm.runtime.byte_avx2 import SEGMENT
from hkm.runtime.gemm import aligned
from hkm.runtime.jit import jit
from hkm.runtime.simd import skip

_OFFSET = 128
_WORD, _LANES = 4, 16  # bytes of one row in a lane, and lanes in a register
_WORDS = SEGMENT // _WORD
_PITCH = _WORDS + _LANES  # of the left side's rows: a little over a segment, so that a panel's share no cache set
_TALL, _WIDE = 8, 2 * _LANES  # rows of each side that meet in the registers: enough sums to hide the latency
_BLOCK = 512  # rows of the left side that stay in the second cache


def vnni_products(A: np.ndarray, B: np.ndarray, edges: np.ndarray, weights: np.ndarray, lower_half: bool) -> np.ndarray:
    """The products of contiguous rows, padded to whole panels. With `lower_half`, some above the diagonal stay 0."""
    tall, wide = -(-len(A) // _TALL), -(-len(B) // _WIDE)
    left, right = aligned((tall * _TALL, _PITCH), np.int32), aligned((wide, _WORDS, _WIDE), np.int32)
    rows, starts = aligned((_WIDE, _PITCH), np.int32), aligned((wide, _WIDE), np.int32)
    blocks = aligned((wide, tall, _TALL * _WIDE))
    left[:], rows[:], blocks[:] = 0, 0, 0
    for start, stop, weight in zip(edges, edges[1:], weights):
        _pack_left(A, start, stop, left.view(np.uint8))
        _pack_right(B, start, stop, rows.view(np.int8), rows, right, starts)
        _multiply(left.ravel(), right, starts, -(-(stop - start) // _WORD), weight, lower_half, blocks)
    return blocks.reshape(wide, tall * _TALL, _WIDE).swapaxes(0, 1).reshape(tall * _TALL, -1)


@jit(allocates=False)
def _pack_left(A: np.ndarray, start: int, stop: int, left: np.ndarray) -> None:
    for row in range(len(A)):
        source, target = A[row][start:stop], left[row]
        for column in range(len(source)):
            target[column] = source[column] + _OFFSET


@jit(allocates=False)
def _pack_right(
    B: np.ndarray, start: int, stop: int, as_bytes: np.ndarray, rows: np.ndarray, right: np.ndarray, starts: np.ndarray
) -> None:
    """Panels of rows with their words interleaved, by way of `rows`, of which `as_bytes` is a view."""
    for panel in range(len(right)):
        for lane in range(min(_WIDE, len(B) - panel * _WIDE)):
            source, target, total = B[panel * _WIDE + lane][start:stop], as_bytes[lane], np.int32(0)
            for column in range(len(source)):
                target[column] = source[column]
                total = np.int32(total + source[column])
            for column in range(-len(source) % _WORD):
                target[len(source) + column] = 0
            starts[panel, lane] = -_OFFSET * total
        for word in range(-(-(stop - start) // _WORD)):
            target = right[panel, word]
            for lane in range(_WIDE):
                target[lane] = rows[lane, word]


@jit(reorder=False, allocates=False)
def _multiply(
    left: np.ndarray,
    right: np.ndarray,
    starts: np.ndarray,
    words: int,
    weight: np.float32,
    lower_half: bool,
    blocks: np.ndarray,
) -> None:
    """Add a packed segment's products to `blocks`, which hold them by pairs of panels."""
    for top in range(0, blocks.shape[1], _BLOCK // _TALL):
        for wide in range(len(right)):
            for tall in range(top, min(top + _BLOCK // _TALL, blocks.shape[1])):
                if not lower_half or (tall + 1) * _TALL > wide * _WIDE:
                    own = skip(left, tall * _TALL * _PITCH)
                    _add_panels(blocks[wide, tall], own, right[wide], starts[wide], words, weight)


@intrinsic
def _add_panels(typer: Any, block: Any, left: Any, right: Any, starts: Any, count: Any, weight: Any) -> Any:
    """Add `weight` times the products of `count` words of two panels to `block`, rounding after each step."""
    whole, real = ir.VectorType(cgutils.int32_t, _LANES), ir.VectorType(ir.FloatType(), _LANES)
    halves = range(0, _WIDE, _LANES)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(argument: int, kind: Any, *offsets: Any) -> Any:
            pointer = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            for offset in offsets:
                pointer = builder.gep(pointer, [cgutils.intp_t(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(pointer, kind.as_pointer())

        def everywhere(number: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(ir.Undefined), number, cgutils.int32_t(0))
            return builder.shuffle_vector(first, first, whole(None))

        kind = ir.FunctionType(whole, [whole] * 3)  # newer versions of LLVM say bytes, and upgrade this older form
        add_products = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
        first = [builder.load(address(3, whole, half), align=4) for half in halves]
        totals = [[cgutils.alloca_once_value(builder, each) for each in first] for _ in range(_TALL)]
        with cgutils.for_range(builder, context.cast(builder, args[4], count, types.intp)) as loop:
            step = builder.mul(loop.index, cgutils.intp_t(_WIDE))
            others = [builder.load(address(2, whole, step, half), align=4) for half in halves]
            for row, pair in enumerate(totals):
                own = everywhere(builder.load(address(1, whole.element, loop.index, row * _PITCH)), whole)
                for total, other in zip(pair, others):
                    builder.store(builder.call(add_products, [builder.load(total), own, other]), total)
        for row, pair in enumerate(totals):
            for half, total in zip(halves, pair):
                place = address(0, real, row * _WIDE + half)
                weighted = builder.fmul(builder.sitofp(builder.load(total), real), everywhere(args[5], real))
                builder.store(builder.fadd(builder.load(place, align=4), weighted), place, align=4)

    return types.void(block, left, right, starts, count, weight), build
