"""The fused loop: a tile of patches, a BLAS product, then the nonlinearity and pooling while the tile is in cache.

Templates come in panels of a few vectors' width. Responses are laid out (panel, mirror, row, column), where the
"mirror" axis first holds the products with each symmetry class of the patch and then, after sums and differences,
the responses to each mirror image of the templates (see orbits.py).
"""

from typing import NamedTuple

import numpy as np

from hkm.runtime.gemm import gemm
from hkm.runtime.jit import jit
from hkm.runtime.simd import lanes, load, maximum, splat, store, total, where_above

RAMP, LEAKY, STEP, RAMPS = range(4)


class PatchMap(NamedTuple):
    """Where patches are read and where their responses go. Positions are listed segment by segment."""

    starts: np.ndarray  # (positions,) offset of each patch in a padded item
    taps: np.ndarray  # (depth,) offsets within a patch
    segment: np.ndarray  # (positions,) the segment that each is summed into
    ends: np.ndarray  # (segments,) one past each segment's last position
    place: np.ndarray  # (cosets, mirrors, segments) row of an item's output


class Bank(NamedTuple):
    """Templates, and what happens to a patch before and after it meets them."""

    mean: np.ndarray  # (depth,)
    matrix: np.ndarray  # (depth, stride), or empty to leave patches as they are
    power: float
    floor: float
    lead: int  # 1 if column 0 is a constant that carries the biases
    splits: np.ndarray  # (mirrors + 1,) the columns of each symmetry class
    weights: np.ndarray  # (cosets, panels, lead + depth, panel)
    width: int  # templates, without the padding of the last panel
    kind: int
    level: float  # LEAKY: the slope; STEP: the value below zero; RAMPS: the threshold


@jit()
def respond(
    blas: int,
    items: np.ndarray,
    patch_map: PatchMap,
    bank: Bank,
    patches: np.ndarray,
    responses: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the activations of `items` (n, cells) to `out` (n, rows, channels). The other arrays are scratch."""
    positions, rows = len(patch_map.starts), patches.shape[1]
    cosets, panels, _, panel = bank.weights.shape
    first, count = 0, len(items) * positions
    while first < count:
        # A tile is part of one item or several whole ones, so that no sum depends on an item's place in the batch.
        size = min(rows, positions - first % positions) if positions > rows else rows // positions * positions
        size = min(size, count - first)
        _gather(blas, items, patch_map, bank, first, size, patches)
        for coset in range(cosets):
            for part in range(panels):
                slot = part if bank.kind == RAMPS else 0
                _multiply(blas, patches, bank, coset, part, size, responses, slot)
                if bank.kind == RAMPS or responses.shape[1] > 1:
                    _mix(responses, slot, size, squares)
                if bank.kind != RAMPS:
                    _pool(responses, 0, squares, patch_map, bank, coset, part * panel, first, size, out)
            if bank.kind == RAMPS:
                _thresholds(squares, size, bank)
                for part in range(panels):
                    _pool(responses, part, squares, patch_map, bank, coset, part * panel, first, size, out)
        first += size


@jit()
def _gather(
    blas: int, items: np.ndarray, patch_map: PatchMap, bank: Bank, first: int, size: int, patches: np.ndarray
) -> None:
    """Fill patches[0] with the tile's patches, by way of patches[1] if they go through a matrix."""
    _, rows, stride = patches.shape
    taps, mean, depth = patch_map.taps, bank.mean, len(patch_map.taps)
    through = len(bank.matrix) > 0
    target, lead = (1, 0) if through else (0, bank.lead)
    item, position = divmod(first, len(patch_map.starts))
    for row in range(size):
        start = patch_map.starts[position]
        for tap in range(depth):
            patches[target, row, np.uintp(lead + tap)] = items[item, np.uintp(start + taps[tap])] - mean[tap]
        position += 1
        if position == len(patch_map.starts):
            item, position = item + 1, 0
    if through:
        gemm(
            blas, size, stride, depth, (patches, rows * stride, stride), (bank.matrix, 0, stride), (patches, 0, stride)
        )
    for row in range(size):
        if bank.power > 0:
            square = splat(patches, 0)
            for at in range(row * stride, (row + 1) * stride, lanes(patches)):
                square += load(patches, at) * load(patches, at)
            scale = np.float32(total(square) + bank.floor) ** np.float32(-0.5 * bank.power)
            for at in range(row * stride, (row + 1) * stride, lanes(patches)):
                store(patches, at, load(patches, at) * scale)
        if bank.lead:
            patches[0, row, 0] = 1


@jit()
def _multiply(
    blas: int, patches: np.ndarray, bank: Bank, coset: int, part: int, size: int, responses: np.ndarray, slot: int
) -> None:
    _, panels, depth, panel = bank.weights.shape
    _, mirrors, rows, _ = responses.shape
    for mirror in range(mirrors):
        low, high = bank.splits[mirror], bank.splits[mirror + 1]
        templates = (bank.weights, ((coset * panels + part) * depth + low) * panel, panel)
        products = (responses, (slot * mirrors + mirror) * rows * panel, panel)
        gemm(blas, size, panel, high - low, (patches, low, patches.shape[2]), templates, products)


@jit()
def _mix(responses: np.ndarray, slot: int, size: int, squares: np.ndarray) -> None:
    """Turn products with the symmetry classes into responses, and add each row's squares to `squares`."""
    _, mirrors, rows, panel = responses.shape
    step, plane, zero = lanes(responses), rows * panel, splat(responses, 0)
    for row in range(size):
        start = slot * mirrors * plane + row * panel
        s0 = s1 = s2 = s3 = zero
        if mirrors == 1:
            for at in range(start, start + panel, step):
                s0 += load(responses, at) * load(responses, at)
        elif mirrors == 2:
            for at in range(start, start + panel, step):
                a, b = load(responses, at), load(responses, at + plane)
                a, b = a + b, a - b
                store(responses, at, a)
                store(responses, at + plane, b)
                s0, s1 = s0 + a * a, s1 + b * b
        else:
            for at in range(start, start + panel, step):
                a, b = load(responses, at), load(responses, at + plane)
                c, d = load(responses, at + 2 * plane), load(responses, at + 3 * plane)
                a, b, c, d = a + b, a - b, c + d, c - d
                a, b, c, d = a + c, b + d, a - c, b - d
                store(responses, at, a)
                store(responses, at + plane, b)
                store(responses, at + 2 * plane, c)
                store(responses, at + 3 * plane, d)
                s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
        sums = (s0, s1, s2, s3)
        for mirror in range(mirrors):
            at = (mirror * rows + row) * step
            store(squares, at, sums[mirror] + load(squares, at) if slot else sums[mirror])


@jit()
def _thresholds(squares: np.ndarray, size: int, bank: Bank) -> None:
    """Replace each row's sums of squares by its threshold, in every lane."""
    mirrors, rows, step = squares.shape
    share = np.float32(bank.level**2 / bank.width)
    for mirror in range(mirrors):
        for at in range(mirror * rows * step, (mirror * rows + size) * step, step):
            store(squares, at, splat(squares, np.sqrt(share * total(load(squares, at)))))


@jit()
def _pool(
    responses: np.ndarray,
    slot: int,
    thresholds: np.ndarray,
    patch_map: PatchMap,
    bank: Bank,
    coset: int,
    channel: int,
    first: int,
    size: int,
    out: np.ndarray,
) -> None:
    """Apply the nonlinearity to one panel, and add each run of rows to its segment. Two vectors go at a time."""
    _, mirrors, rows, panel = responses.shape
    _, outputs, channels = out.shape
    step, zero, level, kind = lanes(out), splat(out, 0), splat(out, bank.level), bank.kind
    row = 0
    while row < size:
        item, position = divmod(first + row, len(patch_map.starts))
        segment = patch_map.segment[position]
        run = min(size - row, patch_map.ends[segment] - position)
        for mirror in range(mirrors):
            target = (item * outputs + patch_map.place[coset, mirror, segment]) * channels + channel
            for column in range(0, panel, 2 * step):
                start = ((slot * mirrors + mirror) * rows + row) * panel + column
                u = v = zero
                if kind == RAMP:
                    for at in range(start, start + run * panel, panel):
                        u += maximum(zero, load(responses, at))
                        v += maximum(zero, load(responses, at + step))
                elif kind == RAMPS:
                    p = q = zero
                    for line in range(run):
                        a, b = load(responses, start + line * panel), load(responses, start + line * panel + step)
                        bar = load(thresholds, (mirror * rows + row + line) * step)
                        below = zero - bar
                        u, v = u + maximum(zero, a - bar), v + maximum(zero, b - bar)
                        p, q = p + maximum(zero, below - a), q + maximum(zero, below - b)
                    at = target + column + channels // 2
                    store(out, at, load(out, at) + p)
                    store(out, at + step, load(out, at + step) + q)
                elif kind == LEAKY:
                    for at in range(start, start + run * panel, panel):
                        a, b = load(responses, at), load(responses, at + step)
                        u, v = u + where_above(a, zero, a, a * level), v + where_above(b, zero, b, b * level)
                else:
                    for at in range(start, start + run * panel, panel):
                        a, b = load(responses, at), load(responses, at + step)
                        u += where_above(a, zero, 1, where_above(zero, a, level, zero))
                        v += where_above(b, zero, 1, where_above(zero, b, level, zero))
                at = target + column
                store(out, at, load(out, at) + u)
                store(out, at + step, load(out, at + step) + v)
        row += run
