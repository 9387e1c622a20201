"""Run one of the streams of `streams.py` on the CPU: a 3x3 window and a ReLU, on two rows at a time.

A pair of values here is always one for the upper row and one for the lower. Two rows go through a few short loops,
which hand their results on in a buffer. In one long loop the processor would stall on the square roots.
"""

from typing import Any, NamedTuple

import numpy as np

from hkm.kernels.exact.duals import scaled_relu
from hkm.kernels.exact.streams import LATER, NOTHING, Streams
from hkm.runtime.simd import (
    add_product,
    apart,
    get,
    inlined,
    keep_apart,
    onward,
    pasted,
    prefetch,
    put,
    skip,
    slot_lanes,
    slot_splat,
)


class _Plane(NamedTuple):
    """A stream's work at one time."""

    rows: np.ndarray  # events
    columns: np.ndarray
    results: np.ndarray
    state: np.ndarray
    x: np.ndarray
    y: np.ndarray
    linear: tuple[float, float, float]  # the step's scale and shift, times half the pooling's weight, and `trained`
    channels: int
    pooled: int
    carried: int
    spare: int  # areas of the state, as in `Streams`
    lines: int
    blank: int
    sums: int
    tangents: int  # where T is before the ReLU: in its own sums, or in those of K, or in zeros


@inlined
def first_input(x: np.ndarray, place: int, paired: bool) -> Any:
    """A number of the first input's table, which is the same in every lane unless `paired`."""
    return get(x, place) if paired else slot_splat(x, x[np.uintp(place)])


@inlined
def _add(a: Any, b: Any) -> tuple[Any, Any]:
    return a[0] + b[0], a[1] + b[1]


@inlined
def _down(top: Any, upper: Any, lower: Any, bottom: Any) -> tuple[Any, Any]:
    """The sums of two windows down a column. They share their middle."""
    middle = upper + lower
    return middle + top, middle + bottom


@inlined
def _slide(sums: np.ndarray, at: int, new: Any, last: Any, scale: Any, shifts: Any) -> tuple[Any, Any]:
    """Store the scaled sums over three columns. `last` and the result are those over the last one and the last two."""
    three = _add(last[1], new)
    put(sums, at, add_product(shifts[0], scale, three[0]))
    put(sums, at + 1, add_product(shifts[1], scale, three[1]))
    return new, _add(last[0], new)


@inlined
def _sum_state(plane: _Plane, lines: Any, of_tangents: bool) -> None:
    """K as it enters the ReLU, from four `lines` of the state; or else T, once K is there."""
    columns, sums, tangents = plane.columns, onward(plane.state, plane.sums), onward(plane.state, plane.tangents)
    scale, shift = slot_splat(sums, plane.linear[0]), slot_splat(sums, plane.linear[1])
    trained, zeros = slot_splat(sums, plane.linear[2]), (slot_splat(sums, 0), slot_splat(sums, 0))
    last = zeros, zeros
    for j in range(len(columns)):
        new, tap = zeros, np.intp(columns[j].tap) + of_tangents
        if columns[j].tap != NOTHING:
            new = _down(get(lines[0], tap), get(lines[1], tap), get(lines[2], tap), get(lines[3], tap))
        shifts = (trained * get(sums, 2 * j), trained * get(sums, 2 * j + 1)) if of_tangents else (shift, shift)
        last = _slide(tangents if of_tangents else sums, 2 * j, new, last, scale, shifts)


@inlined
def _product(row: Any, p: int, q: int, colour: bool, paired: bool) -> Any:
    x, cell = row[0], onward(row[1], q)
    total = first_input(x, p, paired) * get(cell, 0)
    if colour:
        total = add_product(total, first_input(x, p + 1, paired), get(cell, 1))
        total = add_product(total, first_input(x, p + 2, paired), get(cell, 2))
    return total


@inlined
def _sum_pixels(plane: _Plane, upper: Any, lower: Any, colour: bool, paired: bool) -> None:
    """K as it enters the ReLU, from two new rows of both inputs' pixels and the kept products of the last two."""
    columns, kept, sums = plane.columns, onward(plane.state, plane.lines), onward(plane.state, plane.sums)
    scale, shift = slot_splat(sums, plane.linear[0]), slot_splat(sums, plane.linear[1])
    zeros = slot_splat(sums, 0), slot_splat(sums, 0)
    last = zeros, zeros
    for j in range(len(columns)):
        p, q, new = np.intp(columns[j].tap_p), np.intp(columns[j].tap), zeros
        if q != NOTHING:
            near, far = _product(upper, p, q, colour, paired), _product(lower, p, q, colour, paired)
            new = _down(get(kept, 2 * j), get(kept, 2 * j + 1), near, far)
            put(kept, 2 * j, near)
            put(kept, 2 * j + 1, far)
        last = _slide(sums, 2 * j, new, last, scale, (shift, shift))


@inlined
def _relu(row: Any, p: int, q: int, half: Any, tangent: Any, base: Any, paired: bool) -> tuple[Any, Any]:
    """K and T after the ReLU, added to those of `base`."""
    x, cell = row[0], onward(row[1], q)
    deviation, inverse = first_input(x, p, paired), first_input(x, p + 1, paired)
    return scaled_relu(half, tangent, deviation, inverse, get(cell, 0), get(cell, 1), base)


@inlined
def _write(state: np.ndarray, address: int, results: Any, tracked: bool) -> None:
    put(state, address, results[0])
    if tracked:
        put(state, address + 1, results[1])


@inlined
def _pool(state: np.ndarray, address: int, keep: int, results: Any, tracked: bool) -> None:
    before = onward(state, address & keep)  # the state starts with zeros
    _write(state, address, (results[0] + get(before, 0), results[1] + get(before, 1)), tracked)


@inlined
def _activate(plane: _Plane, i: int, paired: bool, tracked: bool, pooled: bool, merged: bool) -> None:
    """The ReLU of the row events i and i + 1, and any pooling. If `merged`, the two rows go to the same sums."""
    state, x, y, upper, lower = plane.state, plane.x, plane.y, plane.rows[i], plane.rows[i + 1]
    sums, tangents, x_step = onward(state, plane.sums), onward(state, plane.tangents), slot_lanes(x) if paired else 1
    high, low = (skip(x, upper.p * x_step), onward(y, upper.q)), (skip(x, lower.p * x_step), onward(y, lower.q))
    upper_out, lower_out = plane.spare if upper.out == NOTHING else np.intp(upper.out), np.intp(lower.out)
    upper_keep, lower_keep = np.intp(upper.keep), np.intp(lower.keep)
    next_upper = onward(state, max(plane.rows[min(i + 2, len(plane.rows) - 1)].out, 0))
    next_lower = onward(state, max(plane.rows[min(i + 3, len(plane.rows) - 1)].out, 0))
    zeros = slot_splat(state, -0.0), slot_splat(state, -0.0)  # adding these changes nothing, so it is not done
    upper_sums = lower_sums = zeros
    for j in range(len(plane.results)):
        result = plane.results[j]
        at, out, p, q = np.intp(result.sums), np.intp(result.out), np.intp(result.p), np.intp(result.q)
        first = _relu(high, p, q, get(sums, at), get(tangents, at), upper_sums, paired)
        second = _relu(low, p, q, get(sums, at + 1), get(tangents, at + 1), lower_sums, paired)
        upper_sums, lower_sums, keep = zeros, zeros, np.intp(result.keep)
        if not pooled:
            _write(state, upper_out + out, first, tracked)
            _write(state, lower_out + out, second, tracked)
        elif keep == LATER:
            upper_sums, lower_sums = first, second
        else:
            prefetch(next_lower, out)
            if merged:
                _pool(state, upper_out + out, upper_keep | keep, _add(first, second), tracked)
            else:
                prefetch(next_upper, out)
                _pool(state, upper_out + out, upper_keep | keep, first, tracked)
                _pool(state, lower_out + out, lower_keep | keep, second, tracked)


@inlined
def _stream(plane: _Plane, paired: bool, tracked: bool) -> None:
    rows, state, x, y, blank = plane.rows, plane.state, plane.x, plane.y, onward(plane.state, plane.blank)
    # A constant argument gives a case a loop of its own, with no branch inside.
    x_step, no, yes = slot_lanes(x) if paired else 1, np.bool_(False), np.bool_(True)
    for i in range(0, len(rows), 2):
        upper, lower = rows[i], rows[i + 1]
        upper_tap, lower_tap = max(upper.tap, 0), max(lower.tap, 0)  # address 0 is the row of zeros
        if plane.channels:
            near = blank if upper.tap == NOTHING else skip(x, upper.tap_p * x_step), onward(y, upper_tap)
            far = blank if lower.tap == NOTHING else skip(x, lower.tap_p * x_step), onward(y, lower_tap)
            if plane.channels > 1:
                _sum_pixels(plane, near, far, yes, paired)
            else:
                _sum_pixels(plane, near, far, no, paired)
        if lower.out == NOTHING:
            continue
        if not plane.channels:
            earlier = onward(state, max(rows[i - 2].tap, 0)), onward(state, max(rows[i - 1].tap, 0))
            lines = earlier[0], earlier[1], onward(state, upper_tap), onward(state, lower_tap)
            _sum_state(plane, lines, no)
            if tracked and plane.carried:
                _sum_state(plane, lines, yes)
        if not plane.pooled:
            _activate(plane, i, paired, tracked, no, no)
        elif upper.out == lower.out:
            _activate(plane, i, paired, tracked, yes, yes)
        else:
            _activate(plane, i, paired, tracked, yes, no)


def _variant(*, paired: bool, tracked: bool) -> Any:
    """`_stream` with constant flags, which leave no test of them in the loop, and with the registers to itself."""
    flags = np.bool_(paired), np.bool_(tracked)

    @apart
    def loop(plane: _Plane) -> None:
        keep_apart()
        _stream(plane, *flags)

    return loop


_plain, _tracked = _variant(paired=False, tracked=False), _variant(paired=False, tracked=True)
_paired, _paired_tracked = _variant(paired=True, tracked=False), _variant(paired=True, tracked=True)


@pasted
def run_stream(
    streams: Streams,
    number: int,
    row_time: int,
    column_time: int,
    step: Any,
    numbers: np.ndarray,
    state: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    paired: bool,
) -> None:
    """Do the work at one time of `step`, which is the operation `number` and has these `numbers`."""
    role, row_starts, column_starts = streams.roles[number], streams.row_starts, streams.column_starts
    rows = streams.events[row_starts[row_time, number] : row_starts[row_time + 1, number]]
    columns = streams.events[column_starts[column_time, number] : column_starts[column_time + 1, number]]
    linear = role.weight / 2 * numbers[0], role.weight / 2 * numbers[1], numbers[2]
    results = streams.results[
        streams.result_starts[column_time, number] : streams.result_starts[column_time + 1, number]
    ]
    tangents = streams.sums + streams.length * (1 if step.carried else 0 if numbers[2] else 2)
    areas = streams.spare, streams.lines, streams.blank, streams.sums, tangents
    plane = _Plane(rows, columns, results, state, x, y, linear, role.channels, role.pooled, step.carried, *areas)
    if paired and step.tracked:
        _paired_tracked(plane)
    elif paired:
        _paired(plane)
    elif step.tracked:
        _tracked(plane)
    else:
        _plain(plane)
