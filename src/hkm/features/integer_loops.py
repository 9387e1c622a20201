"""The fused loop for whitened patches under ramps, with the templates' products in 16-bit whole numbers.

Patches are whitened in float32, sixteen positions to a vector. Each is then held as a direction in whole numbers, two
to a word, and a float32 length, so that faint and strong ones keep the same fifteen bits. The products are exact and
have sixteen templates to a vector. Everything after them is in float32 again.
"""

from typing import Any, NamedTuple

import numpy as np

from hkm.features.loops import PatchMap
from hkm.runtime.jit import jit
from hkm.runtime.simd import (
    VECTOR_BYTES,
    absolute,
    add_product,
    apart,
    floats,
    inlined,
    keep_apart,
    load,
    load_two,
    maximum,
    minimum,
    skip,
    splat,
    splat_two,
    sqrt,
    store,
    store_six,
    store_two,
    total,
)
from hkm.runtime.words import WIDE, add_pairs, paired

LANES = VECTOR_BYTES // 4
TOGETHER = 6  # vectors of sums that fill the registers
UNIT = 32_760  # the length of a unit vector: no entry passes 16 bits, and no product of two passes 31
_TINY = 1e-30  # under the root of a patch's squared length, which may be 0


class Whitening(NamedTuple):
    """From an item to its patches' words. A patch is split into its symmetry classes, which are whitened apart."""

    sources: np.ndarray  # for each cell of the padded planes, its place in the flat item, or -1 for a zero
    chunks: np.ndarray  # offsets in the planes at which sixteen neighbouring patches start
    taps: np.ndarray  # (depth, mirrors) offsets of the cells that make each coordinate
    signs: np.ndarray  # (depth, mirrors) and their factors
    mean: np.ndarray  # (depth,)
    groups: np.ndarray  # (groups, 2): each six whitened coordinates come from this range of the others
    matrix: np.ndarray  # (groups, depth, 6)
    floor: float


class Bank(NamedTuple):
    """Templates as words, and the threshold of their ramps."""

    pairs: np.ndarray  # (mirrors, 2) the range of a patch's words in each symmetry class
    weights: np.ndarray  # (cosets, panels, words, WIDE)
    unit: float  # what a product of 1 stands for, in a patch of length 1
    share: float  # the squared threshold, over the sum of the squared responses


class Ending(NamedTuple):
    """A linear pooling of the segments' sums, and perhaps a root."""

    down: np.ndarray  # (rows out, rows of segments)
    across: np.ndarray  # (columns out, columns of segments)
    down_spans: np.ndarray  # (rows out, 2) the range of weights that are not zero
    across_spans: np.ndarray
    floor: float  # of the root; below 0 for none


class Scratch(NamedTuple):
    planes: np.ndarray  # (cells,)
    parts: np.ndarray  # (depth, 16)
    white: np.ndarray  # (6 * groups, 16)
    words: np.ndarray  # (chunks, 3 * groups + 1, 16), flat: a patch's length, as float32, follows its words
    lengths: np.ndarray  # the same memory as float32
    products: np.ndarray  # (mirrors, rows, pitch)
    responses: np.ndarray  # the same memory as float32
    bars: np.ndarray  # (mirrors, rows)
    sums: np.ndarray  # (order * segments, pitch of both signs)
    line: np.ndarray  # (columns of segments, 32)


@jit(reorder=False, allocates=False)
def respond(
    items: np.ndarray,
    whitening: Whitening,
    patch_map: PatchMap,
    bank: Bank,
    ending: Ending,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Fill `out` (n, order, rows, columns, both signs' channels) for `items` (n, cells).

    The patch map's `starts` are those of each position's words, with a few spare ones at the end.
    """
    positions, rows, width = len(patch_map.segment), scratch.bars.shape[1], out.shape[4] // 2
    products, sums = scratch.products, scratch.sums
    count = scratch.words.size // len(whitening.chunks)  # of a chunk's words and lengths
    lengths = skip(scratch.lengths, count - LANES)
    for item in range(len(items)):
        for cell, source in enumerate(whitening.sources):
            scratch.planes[cell] = items[item, np.uintp(source)] if source >= 0 else 0
        for chunk, start in enumerate(whitening.chunks):
            _whiten(skip(scratch.planes, start), whitening, bank.unit, scratch, chunk * count)
        for at in range(0, sums.size, LANES):
            store(sums, at, splat(sums, 0))
        for first in range(0, positions, rows):
            size, starts = min(rows, positions - first), patch_map.starts[first:]
            for coset in range(len(bank.weights)):
                _multiply(scratch.words, starts, size, bank.pairs, bank.weights[coset], products)
                _mix(products, lengths, starts, size, width, bank.share, scratch.responses, scratch.bars)
                row = 0
                while row < size:
                    segment = patch_map.segment[first + row]
                    end = min(size, patch_map.ends[segment] - first)
                    for mirror in range(len(products)):
                        own, bars = scratch.responses[mirror][row:end], scratch.bars[mirror][row:end]
                        _add_ramps(own, bars, width, sums[patch_map.place[coset, mirror, segment]])
                    row = end
        for element in range(out.shape[1]):
            _end(sums[element * len(patch_map.ends) :], ending, scratch.line, out[item, element])


@apart
def _whiten(cells: np.ndarray, whitening: Whitening, unit: float, scratch: Scratch, first: int) -> None:
    """The words and lengths of sixteen neighbouring patches, stored from `first` on."""
    keep_apart()
    parts, white, taps, signs = scratch.parts, scratch.white, whitening.taps, whitening.signs
    for part in range(len(taps)):
        value = splat(cells, -whitening.mean[part])
        for mirror in range(taps.shape[1]):
            value += load(cells, taps[part, mirror]) * signs[part, mirror]
        store(parts, part * LANES, value)
    for group in range(len(whitening.groups)):
        a = b = c = d = e = f = splat(cells, 0)
        for part in range(whitening.groups[group, 0], whitening.groups[group, 1]):
            value, row = load(parts, part * LANES), whitening.matrix[group, np.uintp(part)]
            a = add_product(a, value, splat(row, row[0]))
            b = add_product(b, value, splat(row, row[1]))
            c = add_product(c, value, splat(row, row[2]))
            d = add_product(d, value, splat(row, row[3]))
            e = add_product(e, value, splat(row, row[4]))
            f = add_product(f, value, splat(row, row[5]))
        store_six(white, group * TOGETHER * LANES, LANES, (a, b, c, d, e, f))
    a = b = splat(cells, 0)
    for at in range(0, white.size, 2 * LANES):
        a += load(white, at) * load(white, at)
        b += load(white, at + LANES) * load(white, at + LANES)
    length = sqrt(a + b + _TINY)
    scale = UNIT / length
    for at in range(0, white.size // 2, LANES):
        store(scratch.words, first + at, paired(load(white, 2 * at) * scale, load(white, 2 * at + LANES) * scale))
    store(scratch.lengths, first + white.size // 2, length / sqrt(sqrt(a + b + whitening.floor)) * unit)


@apart
def _multiply(
    words: np.ndarray, starts: np.ndarray, size: int, pairs: np.ndarray, weights: np.ndarray, products: np.ndarray
) -> None:
    """The products of `size` patches with every template, in each symmetry class."""
    keep_apart()
    for mirror in range(len(pairs)):
        low, high = pairs[mirror, 0], pairs[mirror, 1]
        for row in range(0, size, TOGETHER):
            i0, i1, i2 = skip(words, starts[row]), skip(words, starts[row + 1]), skip(words, starts[row + 2])
            i3, i4, i5 = skip(words, starts[row + 3]), skip(words, starts[row + 4]), skip(words, starts[row + 5])
            target = products[mirror][row:]
            for panel in range(len(weights)):
                a = b = c = d = e = f = splat_two(products, 0)
                own = weights[panel]
                for at in range(low, high):
                    weight, word = load_two(own, at * WIDE), np.uintp(at * LANES)
                    a, b = add_pairs(a, weight, i0[word]), add_pairs(b, weight, i1[word])
                    c, d = add_pairs(c, weight, i2[word]), add_pairs(d, weight, i3[word])
                    e, f = add_pairs(e, weight, i4[word]), add_pairs(f, weight, i5[word])
                at, pitch = panel * WIDE, products.shape[2]
                store_two(target, at, a)
                store_two(target, at + pitch, b)
                store_two(target, at + 2 * pitch, c)
                store_two(target, at + 3 * pitch, d)
                store_two(target, at + 4 * pitch, e)
                store_two(target, at + 5 * pitch, f)


@apart
def _mix(
    products: np.ndarray,
    lengths: np.ndarray,
    starts: np.ndarray,
    size: int,
    width: int,
    share: float,
    responses: np.ndarray,
    bars: np.ndarray,
) -> None:
    """Turn products with the symmetry classes into responses to each mirror image, and find their thresholds."""
    keep_apart()
    mirrors, rows, pitch = products.shape
    plane = rows * pitch
    for row in range(size):
        length, start = lengths[np.uintp(starts[row])], row * pitch
        s0 = s1 = s2 = s3 = splat(responses, 0)
        if mirrors == 1:
            for at in range(start, start + width, 2 * LANES):
                s0 = _keep(responses, at, floats(load(products, at)) * length, s0)
                s1 = _keep(responses, at + LANES, floats(load(products, at + LANES)) * length, s1)
            s0 += s1
        elif mirrors == 2:
            for at in range(start, start + width, LANES):
                a, b = floats(load(products, at)) * length, floats(load(products, at + plane))
                s0 = _keep(responses, at, a + b * length, s0)
                s1 = _keep(responses, at + plane, a - b * length, s1)
            bars[1, row] = total(s1)
        else:
            for at in range(start, start + width, LANES):
                a, b = floats(load(products, at)) * length, floats(load(products, at + plane))
                c, d = floats(load(products, at + 2 * plane)) * length, floats(load(products, at + 3 * plane))
                a, b, c, d = a + b * length, a - b * length, c + d * length, c - d * length
                s0, s1 = _keep(responses, at, a + c, s0), _keep(responses, at + plane, b + d, s1)
                s2, s3 = _keep(responses, at + 2 * plane, a - c, s2), _keep(responses, at + 3 * plane, b - d, s3)
            bars[1, row], bars[2, row], bars[3, row] = total(s1), total(s2), total(s3)
        bars[0, row] = total(s0)
    for at in range(0, bars.size, LANES):
        store(bars, at, sqrt(load(bars, at) * share))


@inlined
def _keep(responses: np.ndarray, at: int, response: Any, squares: Any) -> Any:
    store(responses, at, response)
    return add_product(squares, response, response)


@apart
def _add_ramps(responses: np.ndarray, bars: np.ndarray, width: int, sums: np.ndarray) -> None:
    """Add both ramps of a run of rows to `sums`, by Σ relu(s - b) = Σ max(s, b) - Σ b."""
    keep_apart()
    level = np.float32(0)
    for bar in bars:
        level += bar
    for column in range(0, width, 2 * LANES):
        u = v = p = q = splat(sums, 0)
        at = column
        for bar in bars:
            a, b, above = load(responses, at), load(responses, at + LANES), splat(sums, bar)
            u, v = u + maximum(a, above), v + maximum(b, above)
            p, q = p - minimum(a, -bar), q - minimum(b, -bar)
            at += responses.shape[1]
        _add(sums, column, u - level)
        _add(sums, column + LANES, v - level)
        _add(sums, column + width, p - level)
        _add(sums, column + width + LANES, q - level)


@inlined
def _add(array: np.ndarray, at: int, vector: Any) -> None:
    store(array, at, load(array, at) + vector)


@apart
def _end(sums: np.ndarray, ending: Ending, line: np.ndarray, out: np.ndarray) -> None:
    """Pool one element's segments into `out` (rows, columns, channels)."""
    keep_apart()
    rows, columns, channels = out.shape
    count, pitch, zero = ending.across.shape[1], sums.shape[1], splat(out, 0)
    for channel in range(0, channels, 2 * LANES):
        for row in range(rows):
            for place in range(count):
                a = b = zero
                for cell in range(ending.down_spans[row, 0], ending.down_spans[row, 1]):
                    at, weight = (cell * count + place) * pitch + channel, ending.down[row, np.uintp(cell)]
                    a, b = a + load(sums, at) * weight, b + load(sums, at + LANES) * weight
                store(line, 2 * place * LANES, a)
                store(line, (2 * place + 1) * LANES, b)
            for column in range(columns):
                a = b = zero
                for cell in range(ending.across_spans[column, 0], ending.across_spans[column, 1]):
                    at, weight = 2 * cell * LANES, ending.across[column, np.uintp(cell)]
                    a, b = a + load(line, at) * weight, b + load(line, at + LANES) * weight
                if ending.floor >= 0:
                    a, b = a / sqrt(absolute(a) + ending.floor), b / sqrt(absolute(b) + ending.floor)
                store(out, (row * columns + column) * channels + channel, a)
                store(out, (row * columns + column) * channels + channel + LANES, b)
