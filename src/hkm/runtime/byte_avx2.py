"""The loop of `byte_products` for processors with AVX2, which multiply 32 bytes at once and add them in 16 bits.

Such sums wrap around, but come out right if the true sum is in range, and by Cauchy and Schwarz the rows' norms show
when it is. Where they do not, each product is widened at once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hkm.runtime.gemm import aligned
from hkm.runtime.jit import jit

SEGMENT = 1024  # columns, for which a panel stays in the first cache, and a sum is a whole number in float32
_OFFSET = 64  # makes one side unsigned bytes, so small that two products cannot saturate 16 bits
_WORD = 4  # bytes of one row in one lane
_RUN = 32  # words that are summed in 16 bits: enough to hide the widening, and few enough to be nearly always safe
_WORDS, _RUNS = SEGMENT // _WORD, SEGMENT // _WORD // _RUN
_TALL, _WIDE = 4, 16  # rows of each side that meet in the registers; with more, sums are spilled
_BLOCK = 256  # rows of the left side that stay in the second cache
_SAFE = float(2**15 - 1) ** 2  # the product of two squared norms up to which a sum fits 16 bits


def avx2_products(A: np.ndarray, B: np.ndarray, edges: np.ndarray, weights: np.ndarray, lower_half: bool) -> np.ndarray:
    """The products of contiguous rows, padded to whole panels. With `lower_half`, some above the diagonal stay 0."""
    tall, wide = -(-len(A) // _TALL), -(-len(B) // _WIDE)
    # A row of the left side is a little longer than a segment, so that those of a panel share no cache set.
    left, right = aligned((tall * _TALL, _WORDS + _WIDE), np.int32), aligned((wide, _WORDS, _WIDE), np.int32)
    left[:], right[:] = 0, 0
    starts = np.zeros((wide, _RUNS, _WIDE), np.int32)
    left_norms, right_norms = np.empty((tall, _RUNS)), np.empty((wide, _RUNS))
    blocks, sums = aligned((wide, tall, _TALL * _WIDE)), aligned((_TALL * _WIDE,), np.int32)
    blocks[:] = 0
    row = np.zeros(_WORDS, np.int32)
    for start, stop, weight in zip(edges, edges[1:], weights):
        _pack_left(A, start, stop, left.view(np.int8), left, left_norms)
        _pack_right(B, start, stop, row.view(np.int8), row, right, starts, right_norms)
        words = -(-(stop - start) // _WORD)
        _multiply(left, right, starts, left_norms, right_norms, words, weight, lower_half, sums, blocks)
    return blocks.reshape(wide, tall * _TALL, _WIDE).swapaxes(0, 1).reshape(tall * _TALL, -1)


@jit(inline=True, allocates=False)
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill `target` from `source`, and with zeros to the end of a run."""
    for column in range(len(source)):
        target[column] = source[column]
    rest = target[len(source) :]
    for column in range(-len(source) % (_RUN * _WORD)):
        rest[column] = 0


@jit(inline=True, allocates=False)
def _measure(words: np.ndarray) -> tuple[int, int, int]:
    """Of a run: the sums of the first and of the second pair in each word, and the larger of their squared norms."""
    first = second = first_squares = second_squares = np.int32(0)
    for at in range(len(words)):
        word = words[at]
        a, b, c, d = np.int8(word), np.int8(word >> 8), np.int8(word >> 16), np.int8(word >> 24)
        first, second = np.int32(first + a + b), np.int32(second + c + d)
        first_squares = np.int32(first_squares + a * a + b * b)
        second_squares = np.int32(second_squares + c * c + d * d)
    return first, second, max(first_squares, second_squares)  # type: ignore[return-value]


@jit(allocates=False)
def _pack_left(A: np.ndarray, start: int, stop: int, as_bytes: np.ndarray, left: np.ndarray, norms: np.ndarray) -> None:
    """Rows plus the offset, and the largest squared norm of each panel's runs. `as_bytes` is a view of `left`."""
    for row in range(len(A)):
        target = as_bytes[row]
        _copy(A[row][start:stop], target)
        for run in range(-(-(stop - start) // (_RUN * _WORD))):
            norm = _measure(left[row][run * _RUN : (run + 1) * _RUN])[2]
            norms[row // _TALL, run] = max(norms[row // _TALL, run], norm) if row % _TALL else norm
        for column in range(stop - start + -(stop - start) % _WORD):
            target[column] += _OFFSET


@jit(allocates=False)
def _pack_right(
    B: np.ndarray,
    start: int,
    stop: int,
    as_bytes: np.ndarray,
    words: np.ndarray,
    right: np.ndarray,
    starts: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Rows with their words interleaved. `starts` are the pairs of 16-bit sums that will cancel the offset."""
    for row in range(len(B)):
        panel, lane = row // _WIDE, row % _WIDE
        _copy(B[row][start:stop], as_bytes)
        for run in range(-(-(stop - start) // (_RUN * _WORD))):
            first, second, norm = _measure(words[run * _RUN : (run + 1) * _RUN])
            starts[panel, run, lane] = (-_OFFSET * first & 0xFFFF) | (-_OFFSET * second << 16)
            norms[panel, run] = max(norms[panel, run], norm) if lane else norm
        for word in range(-(-(stop - start) // _WORD)):
            right[panel, word, lane] = words[word]


@jit(reorder=False, allocates=False)
def _multiply(
    left: np.ndarray,
    right: np.ndarray,
    starts: np.ndarray,
    left_norms: np.ndarray,
    right_norms: np.ndarray,
    words: int,
    weight: np.float32,
    lower_half: bool,
    sums: np.ndarray,
    blocks: np.ndarray,
) -> None:
    """Add a packed segment's products to `blocks`, which hold them by pairs of panels."""
    for top in range(0, len(left_norms), _BLOCK // _TALL):
        for wide in range(len(right)):
            for tall in range(top, min(top + _BLOCK // _TALL, len(left_norms))):
                if lower_half and (tall + 1) * _TALL <= wide * _WIDE:
                    continue
                for at in range(_TALL * _WIDE):
                    sums[at] = 0
                for run in range(-(-words // _RUN)):
                    first, last = run * _RUN, min((run + 1) * _RUN, words)
                    if left_norms[tall, run] * right_norms[wide, run] <= _SAFE:
                        _add_run(sums, left[tall * _TALL][first:], right[wide, first], last - first, starts[wide, run])
                        continue
                    for word in range(first, last):
                        _add_run(sums, left[tall * _TALL][word:], right[wide, word], 1, None)
                block = blocks[wide, tall]
                for at in range(_TALL * _WIDE):
                    block[at] += np.float32(sums[at]) * weight


@intrinsic
def _add_run(typer: Any, sums: Any, left: Any, right: Any, count: Any, starts: Any) -> Any:
    """Add the products of `count` words of two panels to `sums`. With None for `starts`, the count must be 1."""
    byte, short, word = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
    halves = range(_WIDE // word.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def call(name: str, result: Any, *given: Any) -> Any:
            kind = ir.FunctionType(result, [each.type for each in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.{name}"), given)

        def address(argument: int, kind: Any, *offsets: Any) -> Any:
            pointer = context.make_array(signature.args[argument])(context, builder, args[argument]).data
            for offset in offsets:
                pointer = builder.gep(pointer, [cgutils.intp_t(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(pointer, kind.as_pointer())

        def start(half: int) -> Any:
            if starts is not types.none:
                return builder.load(address(4, short, half * word.count), align=4)
            others = builder.load(address(2, byte, half * word.count), align=4)
            return builder.sub(short(None), call("pmadd.ub.sw", short, byte([_OFFSET] * byte.count), others))

        totals = [[cgutils.alloca_once_value(builder, start(half)) for half in halves] for _ in range(_TALL)]
        with cgutils.for_range(builder, context.cast(builder, args[3], count, types.intp)) as loop:
            step = builder.mul(loop.index, cgutils.intp_t(_WIDE))
            others = [builder.load(address(2, byte, step, half * word.count), align=4) for half in halves]
            for row, pair in enumerate(totals):
                own = builder.load(address(1, word.element, loop.index, row * (_WORDS + _WIDE)))
                own = builder.insert_element(word(ir.Undefined), own, cgutils.int32_t(0))
                own = builder.bitcast(builder.shuffle_vector(own, own, word(None)), byte)
                for total, other in zip(pair, others):
                    builder.store(builder.add(builder.load(total), call("pmadd.ub.sw", short, own, other)), total)
        for row, pair in enumerate(totals):
            for half, total in enumerate(pair):
                place = address(0, word, row * _WIDE + half * word.count)
                widened = call("pmadd.wd", word, builder.load(total), short([1] * short.count))
                builder.store(builder.add(builder.load(place, align=4), widened), place, align=4)

    return types.void(sums, left, right, count, starts), build
