"""Dot products of rows of floats with rows of small whole numbers, at twice the rate of BLAS on processors with AVX2.

Each stretch of a row of floats is rounded to 16 bits of its largest number, and is then multiplied exactly. Over
thousands of columns the errors average out to little more than those of float32.
"""

import numpy as np

from hkm.runtime.gemm import aligned
from hkm.runtime.jit import jit
from hkm.runtime.simd import HAS_AVX2, floats, load_two, skip, splat_two, store_two
from hkm.runtime.words import WIDE, add_pairs

_LANES = WIDE  # rows of floats in a panel
_TOGETHER = 6  # rows of bytes that meet a panel in the registers
_STRETCH = 512  # columns: a panel stays in the first cache, and no sum of products with bytes passes 31 bits
_WORDS = _STRETCH // 2
_PITCH = _WORDS + 16  # a cache line more, so that the rows that go together share no set of the cache
_BLOCK = 40 * _TOGETHER  # rows of bytes that stay in the second cache
_LARGEST = 32_766  # what a stretch's largest number is rounded to
_FEWEST_ROWS = 32  # on either side, or rounding and packing take longer than BLAS does
_WORTH_COMPILING = 1e8  # multiply-adds, below which BLAS is done before the loop is loaded


def suits_words(rows: np.ndarray, kept: np.ndarray) -> bool:
    """Whether `word_products` can run here, and would save time."""
    return HAS_AVX2 and min(len(rows), len(kept)) >= _FEWEST_ROWS and rows.size * len(kept) >= _WORTH_COMPILING


def word_products(rows: np.ndarray, weights: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(rows * weights) @ kept.T in float32, for finite float32 `rows` and int8 `kept`, on the calling thread."""
    panels = -(-len(rows) // _LANES)
    out, scales = aligned((len(kept) + _TOGETHER, panels * _LANES)), np.zeros(panels * _LANES, np.float32)
    left, right = aligned((panels, _WORDS, _LANES), np.int32), aligned((_BLOCK, _PITCH), np.int32)
    out[:], left[:], right[:] = 0, 0, 0
    weighted, one = np.zeros(_STRETCH, np.float32), np.zeros(_WORDS, np.int32)
    kept = np.ascontiguousarray(kept).view()
    kept.flags.writeable = False  # so that one compiled loop serves arrays in memory and on disk
    rows, weights = (np.require(each, np.float32, ["C", "W"]) for each in (rows, weights))
    for start in range(0, rows.shape[1], _STRETCH):
        _round(rows, weights, start, weighted, weighted.view(np.int32), one.view(np.int16), one, left, scales)
        _multiply(kept, start, left, scales, right.view(np.int16), right.ravel(), out)
    return out[: len(kept), : len(rows)].T


@jit(allocates=False)
def _round(
    rows: np.ndarray,
    weights: np.ndarray,
    start: int,
    weighted: np.ndarray,
    bits: np.ndarray,
    shorts: np.ndarray,
    words: np.ndarray,
    left: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Pack a stretch of each row into its lane of `left`. `bits` is a view of `weighted`, and `shorts` of `words`."""
    factors = weights[start : start + _STRETCH]
    for at in range(len(factors), _STRETCH):
        weighted[at] = 0
    for row in range(len(rows)):
        own, largest = rows[row][start:], np.int32(0)
        for at in range(len(factors)):
            weighted[at] = own[at] * factors[at]
        for at in range(_STRETCH):  # magnitudes are in the order of their bits, whose maximum takes whole vectors
            largest = max(largest, np.int32(bits[at] & 0x7FFFFFFF))
        scales[row] = max(np.int32(largest).view(np.float32) / _LARGEST, 1e-30)
        inverse = np.float32(1 / scales[row])
        for at in range(_STRETCH):
            shorts[at] = np.int32(np.rint(weighted[at] * inverse))
        panel = left[row // _LANES]
        for word in range(_WORDS):
            panel[word, row % _LANES] = words[word]


@jit(reorder=False, allocates=False)
def _multiply(
    kept: np.ndarray,
    start: int,
    left: np.ndarray,
    scales: np.ndarray,
    shorts: np.ndarray,
    flat: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add a stretch's products to `out` (kept, rows). `shorts` and `flat` are views of one block of words."""
    for top in range(0, len(kept), _BLOCK):
        size = min(_BLOCK, len(kept) - top)
        for row in range(size):
            source, target = kept[top + row][start : start + _STRETCH], shorts[row]
            for at in range(len(source)):
                target[at] = source[at]
        for panel in range(len(left)):
            own, scale = left[panel], load_two(scales, panel * _LANES)
            for row in range(0, size, _TOGETHER):
                a = b = c = d = e = f = splat_two(left, 0)
                words = skip(flat, row * _PITCH)
                for word in range(_WORDS):
                    lanes, first = load_two(own, word * _LANES), skip(words, word)
                    a, b = add_pairs(a, lanes, first[0]), add_pairs(b, lanes, first[_PITCH])
                    c, d = add_pairs(c, lanes, first[2 * _PITCH]), add_pairs(d, lanes, first[3 * _PITCH])
                    e, f = add_pairs(e, lanes, first[4 * _PITCH]), add_pairs(f, lanes, first[5 * _PITCH])
                for place, sums in enumerate((a, b, c, d, e, f)):
                    at = (top + row + place) * out.shape[1] + panel * _LANES
                    store_two(out, at, load_two(out, at) + floats(sums) * scale)
