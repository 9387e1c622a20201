"""A convolution with ramps in half the multiplications, by Winograd's minimal filtering down the columns.

A strip is four outputs, one above another, of a window r rows high. Read as polynomials in the row, the template and
the r + 3 rows of input are multiplied at r + 3 points: 0, infinity and pairs +-p. That is r + 3 products for 4 r.
Rounding errors are then in proportion to the strip's inputs, not one patch's, so a blank patch is made exactly 0.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from hkm.features.match import fused_form
from hkm.features.patches import offsets, pad, padded_length
from hkm.layers import Abs, Relu
from hkm.layers.base import Layer, Shape
from hkm.layers.linear import Templated
from hkm.layers.windows import Axis
from hkm.runtime.gemm import aligned
from hkm.runtime.jit import jit
from hkm.runtime.simd import (
    SLOT_BYTES,
    add_product,
    get,
    inlined,
    maximum,
    onward,
    put,
    slot_lanes,
    slot_splat,
    where_above,
)

_PAIRS = {3: (1.5, 1 / 1.5), 5: (2.0, 0.5, 1.0)}  # by the window's height; reciprocals round least
_HIGH = 4  # outputs in a strip; more would save more products, but round worse
_TOGETHER = 6  # strips, by two slots of templates: their twelve sums fit any processor's registers
_PANEL = 2 * SLOT_BYTES // 4  # templates in those two slots
_RECOMBINING = 3  # about what turning a point's product into outputs costs, in multiplications
_WORTHWHILE = 0.8  # of the plain loop's multiplications: a smaller saving is lost in preparing the bands


class Tables(NamedTuple):
    """Strips are listed band by band, and filled up with some that go to a spare last row of the output."""

    spread: np.ndarray  # (points, points) from a band's rows to its values at the points
    powers: np.ndarray  # (3, 3) of each pair's p
    weights: np.ndarray  # (panels, points * depth * panel)
    bias: np.ndarray  # (panels * panel,)
    slope: float
    starts: np.ndarray  # (strips,) offset of each in an item's bands
    patches: np.ndarray  # (strips, 4) offset of each output's patch in the padded item
    taps: np.ndarray  # offsets within a patch
    targets: np.ndarray  # (strips, 4) row of the output that each is summed into
    ends: np.ndarray  # (strips,) whether the next strip has other targets


def suits_strips(axes: Sequence[Axis], channels: int, activation: Layer | None) -> bool:
    """Whether `Strips` can do a convolution, and would save work. A jump at 0 would magnify its rounding."""
    if len(axes) != 2 or not isinstance(activation, Relu | Abs):
        return False
    down, across = axes
    if down.size not in _PAIRS or (down.stride, down.dilation, across.dilation) != (1, 1, 1):
        return False
    strips, depth = ceil(down.out / _HIGH) * across.out, across.size * channels
    padded, points = ceil(strips / _TOGETHER) * _TOGETHER, down.size + _HIGH - 1
    plain = down.out * across.out * down.size * depth
    return padded * points * (depth + _RECOMBINING) < _WORTHWHILE * plain


class Strips:
    """What `Match` gives, with no PatchNorm and no group, for a convolution that `suits_strips`."""

    order = 1

    def __init__(
        self,
        axes: Sequence[Axis],
        channels: int,
        linear: Templated,
        activation: Layer | None,
        cuts: Sequence[np.ndarray],
    ) -> None:
        self.axes, (down, across), width = tuple(axes), axes, len(linear.templates)
        self.shape: Shape = (*(len(edges) - 1 for edges in cuts), width)
        self.bands, self.line = ceil(down.out / _HIGH), padded_length(across) * channels
        pairs, points, panels = _PAIRS[down.size], down.size + _HIGH - 1, ceil(width / _PANEL)

        templates = np.zeros((panels * _PANEL, down.size, across.size * channels))
        templates[:width] = np.reshape(linear.templates, (width, down.size, -1))
        valued = (_powers(pairs, down.size) @ templates).reshape(panels, _PANEL, -1)
        weights = aligned((panels, valued[0].size))
        weights[:] = valued.swapaxes(1, 2).reshape(panels, -1)
        bias = np.zeros(panels * _PANEL, np.float32)
        bias[:width] = 0 if linear.bias is None else linear.bias

        def by_strip(each: np.ndarray, spare: int) -> np.ndarray:
            grid = np.full((self.bands * _HIGH, across.out), spare, np.intp)
            grid[: down.out] = each.reshape(down.out, across.out)
            strips = grid.reshape(self.bands, _HIGH, -1).swapaxes(1, 2).reshape(-1, _HIGH)
            return np.ascontiguousarray(np.pad(strips, ((0, -len(strips) % _TOGETHER), (0, 0)), constant_values=spare))

        rows, columns = (np.repeat(np.arange(len(edges) - 1), np.diff(edges)) for edges in cuts)
        targets = by_strip(rows[:, None] * self.shape[1] + columns, self.shape[0] * self.shape[1])
        corners, taps = offsets(axes, channels)
        patches = by_strip(corners, 0)
        band, offset = np.divmod(patches[:, 0], _HIGH * self.line)
        form = fused_form(activation)
        assert form is not None
        self.tables = Tables(
            spread=np.linalg.inv(_powers(pairs, points)).T.astype(np.float32, order="C"),
            powers=np.power.outer(np.resize(pairs, 3), [1, 2, 3]).astype(np.float32),
            weights=weights,
            bias=bias,
            slope=float(form[1]),
            starts=band * points * self.line + offset,
            patches=patches,
            taps=taps,
            targets=targets,
            ends=np.append((targets[1:] != targets[:-1]).any(axis=1), True),
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        tables, count, points = self.tables, len(batch), len(self.tables.spread)
        out = aligned((count, self.shape[0] * self.shape[1] + 1, len(tables.bias)))
        out.fill(0)
        _respond(
            np.require(pad(batch, self.axes), np.float32, ["C", "W"]).reshape(count, -1),
            tables,
            aligned((self.bands * points, self.line)),
            aligned(tables.patches.shape),
            aligned(points * _TOGETHER * _PANEL),
            out.reshape(count, -1),
        )
        return out[:, :-1, : self.shape[2]].reshape(count, *self.shape)


def _powers(pairs: Sequence[float], count: int) -> np.ndarray:
    """From `count` coefficients to a polynomial's values at 0, at infinity, and at p and -p for each of `pairs`."""
    signed = np.outer(pairs, [1, -1]).ravel()
    return np.vstack([np.eye(count)[[0, -1]], np.vander(signed, count, increasing=True)])


@inlined
def _prepare(item: np.ndarray, tables: Tables, bands: np.ndarray, present: np.ndarray) -> None:
    """Each band's rows at the points, and whether each patch holds anything."""
    points, line = len(tables.spread), bands.shape[1]
    for place in range(len(bands)):
        band, point = divmod(place, points)
        target = bands[place]
        for cell in range(line):
            target[cell] = 0
        for row in range(min(points, len(item) // line - _HIGH * band)):
            source, factor = item[(_HIGH * band + row) * line :], tables.spread[point, row]
            for cell in range(line):
                target[cell] += factor * source[cell]
    for strip in range(len(present)):
        for row in range(_HIGH):
            present[strip, row] = 0
            for tap in tables.taps:
                if item[np.uintp(tables.patches[strip, row] + tap)] != 0:
                    present[strip, row] = 1
                    break


@inlined
def _add(sums: Any, number: Any, a: Any, b: Any) -> Any:
    return add_product(sums[0], number, a), add_product(sums[1], number, b)


@inlined
def _multiply(
    cells: np.ndarray, line: int, starts: np.ndarray, weights: np.ndarray, points: int, depth: int, products: np.ndarray
) -> None:
    """Six strips by one panel, into the slots (point, strip, 2). BLAS is too slow to start for so short a product."""
    i0, i1, i2, i3, i4, i5 = starts[0], starts[1], starts[2], starts[3], starts[4], starts[5]
    for point in range(points):
        s0 = s1 = s2 = s3 = s4 = s5 = (slot_splat(products, 0), slot_splat(products, 0))
        own = onward(weights, 2 * point * depth)
        for tap in range(depth):
            a, b, at = get(own, 2 * tap), get(own, 2 * tap + 1), point * line + tap
            s0 = _add(s0, slot_splat(own, cells[np.uintp(i0 + at)]), a, b)
            s1 = _add(s1, slot_splat(own, cells[np.uintp(i1 + at)]), a, b)
            s2 = _add(s2, slot_splat(own, cells[np.uintp(i2 + at)]), a, b)
            s3 = _add(s3, slot_splat(own, cells[np.uintp(i3 + at)]), a, b)
            s4 = _add(s4, slot_splat(own, cells[np.uintp(i4 + at)]), a, b)
            s5 = _add(s5, slot_splat(own, cells[np.uintp(i5 + at)]), a, b)
        target = onward(products, 2 * _TOGETHER * point)
        _keep(target, 0, s0)
        _keep(target, 1, s1)
        _keep(target, 2, s2)
        _keep(target, 3, s3)
        _keep(target, 4, s4)
        _keep(target, 5, s5)


@inlined
def _keep(slots: np.ndarray, place: int, pair: Any) -> None:
    put(slots, 2 * place, pair[0])
    put(slots, 2 * place + 1, pair[1])


@inlined
def _outputs(products: np.ndarray, points: int, powers: np.ndarray) -> Any:
    """The four outputs of a strip: output j is the sum over the points of p^j times the product there."""
    step = 2 * _TOGETHER
    y0, y1, y2, y3 = get(products, 0), slot_splat(products, 0), slot_splat(products, 0), get(products, step)
    for pair in range(3):
        if pair < 2 or points > 6:  # a window three rows high has only two pairs
            plus, minus = get(products, (2 + 2 * pair) * step), get(products, (3 + 2 * pair) * step)
            even, odd = plus + minus, plus - minus
            y0, y1 = y0 + even, add_product(y1, slot_splat(products, powers[pair, 0]), odd)
            y2 = add_product(y2, slot_splat(products, powers[pair, 1]), even)
            y3 = add_product(y3, slot_splat(products, powers[pair, 2]), odd)
    return y0, y1, y2, y3


@inlined
def _ramp(output: Any, present: Any, bias: Any, slope: Any) -> Any:
    response = bias + output * present
    return maximum(0.0, response) if slope == 0 else where_above(response, 0.0, response, response * slope)


@jit(reorder=False)
def _respond(
    items: np.ndarray, tables: Tables, bands: np.ndarray, present: np.ndarray, products: np.ndarray, out: np.ndarray
) -> None:
    """Add the activations of `items` (n, cells) to `out` (n, rows * channels). The other arrays are scratch."""
    points, panels, cells = len(tables.spread), len(tables.weights), bands.ravel()
    depth, slope = tables.weights.shape[1] // (2 * slot_lanes(out) * points), np.float32(tables.slope)
    zero = slot_splat(out, 0)
    for item in range(len(items)):
        _prepare(items[item], tables, bands, present)
        for panel in range(panels):
            weights, sums = tables.weights[panel], onward(out[item], 2 * panel)
            pending = other = (zero, zero, zero, zero)
            for first in range(0, len(tables.starts), _TOGETHER):
                _multiply(cells, bands.shape[1], tables.starts[first:], weights, points, depth, products)
                for half in range(2):
                    bias, (a, b, c, d) = get(tables.bias, 2 * panel + half), pending
                    for place in range(_TOGETHER):
                        strip = np.uintp(first + place)
                        y = _outputs(onward(products, 2 * place + half), points, tables.powers)
                        a += _ramp(y[0], present[strip, 0], bias, slope)
                        b += _ramp(y[1], present[strip, 1], bias, slope)
                        c += _ramp(y[2], present[strip, 2], bias, slope)
                        d += _ramp(y[3], present[strip, 3], bias, slope)
                        if tables.ends[strip]:
                            for row in range(_HIGH):
                                at = 2 * panels * tables.targets[strip, row] + half
                                put(sums, at, get(sums, at) + (a, b, c, d)[row])
                            a = b = c = d = zero
                    pending, other = other, (a, b, c, d)
