"""Run one of the streams of `streams.py` on the CPU: a 3x3 window and a ReLU, on two rows at a time.

A pair of values here is always one for the upper row and one for the lower.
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
    areas: tuple[int, int, int, int, int]  # `spare`, `lines`, `blank`, and the window sums of K and of T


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
def _down_state(lines: Any, column: int) -> tuple[Any, Any]:
    return _down(get(lines[0], column), get(lines[1], column), get(lines[2], column), get(lines[3], column))


@inlined
def _product(x: np.ndarray, y: np.ndarray, p: int, q: int, colour: bool, paired: bool) -> Any:
    cell = onward(y, q)
    total = first_input(x, p, paired) * get(cell, 0)
    if colour:
        total = add_product(total, first_input(x, p + 1, paired), get(cell, 1))
        total = add_product(total, first_input(x, p + 2, paired), get(cell, 2))
    return total


@inlined
def _results(row: Any, p: int, q: int, sums: Any, numbers: Any, paired: bool) -> tuple[Any, Any]:
    """K and T after the ReLU, from their sums over one window."""
    (x, y), (scale, shift, trained) = row, numbers
    half, cell = add_product(shift, scale, sums[0]), onward(y, q)
    value, slope = scaled_relu(
        half, first_input(x, p, paired), first_input(x, p + 1, paired), get(cell, 0), get(cell, 1)
    )
    return value, slope * add_product(trained * half, scale, sums[1])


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
def _slide(sums: np.ndarray, at: int, new: Any, last: Any) -> tuple[Any, Any]:
    """Store the sums over three columns. `last` and the result are those over the last one and the last two."""
    three = _add(last[1], new)
    put(sums, at, three[0])
    put(sums, at + 1, three[1])
    return new, _add(last[0], new)


@inlined
def _sum_state(lines: Any, columns: np.ndarray, sums: np.ndarray, track: int) -> None:
    zeros = slot_splat(sums, 0), slot_splat(sums, 0)
    last = zeros, zeros
    for j in range(len(columns)):
        tap = np.intp(columns[j].tap)
        last = _slide(sums, 2 * j, zeros if tap == NOTHING else _down_state(lines, tap + track), last)


@inlined
def _sum_pixels(upper: Any, lower: Any, columns: Any, kept: Any, sums: Any, colour: bool, paired: bool) -> None:
    zeros = slot_splat(sums, 0), slot_splat(sums, 0)
    last = zeros, zeros
    for j in range(len(columns)):
        p, q, new = np.intp(columns[j].tap_p), np.intp(columns[j].tap), zeros
        if q != NOTHING:
            near, far = _product(*upper, p, q, colour, paired), _product(*lower, p, q, colour, paired)
            new = _down(get(kept, 2 * j), get(kept, 2 * j + 1), near, far)
            put(kept, 2 * j, near)
            put(kept, 2 * j + 1, far)
        last = _slide(sums, 2 * j, new, last)


@inlined
def _activate(plane: _Plane, i: int, flags: Any) -> None:
    """From the sums of the row events i and i + 1 to their results."""
    (paired, tracked, pooled, merged), state, x, y = flags, plane.state, plane.x, plane.y
    upper, lower, x_step = plane.rows[i], plane.rows[i + 1], slot_lanes(x) if paired else 1
    numbers = slot_splat(state, plane.linear[0]), slot_splat(state, plane.linear[1]), slot_splat(state, plane.linear[2])
    sums, tangents = onward(state, plane.areas[3]), onward(state, plane.areas[4])
    upper_tables, lower_tables = (skip(x, upper.p * x_step), onward(y, upper.q)), (skip(x, lower.p * x_step), onward(y, lower.q))
    upper_out, lower_out = plane.areas[0] if upper.out == NOTHING else np.intp(upper.out), np.intp(lower.out)
    upper_keep, lower_keep = np.intp(upper.keep), np.intp(lower.keep)
    next_upper = onward(state, max(plane.rows[min(i + 2, len(plane.rows) - 1)].out, 0))
    next_lower = onward(state, max(plane.rows[min(i + 3, len(plane.rows) - 1)].out, 0))
    upper_sums = lower_sums = zeros = slot_splat(state, 0), slot_splat(state, 0)
    for j in range(len(plane.results)):
        result = plane.results[j]
        at, out, p, q = np.intp(result.sums), np.intp(result.out), np.intp(result.p), np.intp(result.q)
        high = _results(upper_tables, p, q, (get(sums, at), get(tangents, at)), numbers, paired)
        low = _results(lower_tables, p, q, (get(sums, at + 1), get(tangents, at + 1)), numbers, paired)
        if not pooled:
            _write(state, upper_out + out, high, tracked)
            _write(state, lower_out + out, low, tracked)
            continue
        upper_sums, lower_sums, keep = _add(upper_sums, high), _add(lower_sums, low), np.intp(result.keep)
        if keep != LATER:
            prefetch(next_lower, out)
            if merged:
                _pool(state, upper_out + out, upper_keep | keep, _add(upper_sums, lower_sums), tracked)
            else:
                prefetch(next_upper, out)
                _pool(state, upper_out + out, upper_keep | keep, upper_sums, tracked)
                _pool(state, lower_out + out, lower_keep | keep, lower_sums, tracked)
            upper_sums = lower_sums = zeros


@inlined
def _stream(plane: _Plane, paired: bool, tracked: bool) -> None:
    rows, columns, state, x, y = plane.rows, plane.columns, plane.state, plane.x, plane.y
    kept, blank, sums = onward(state, plane.areas[1]), onward(state, plane.areas[2]), onward(state, plane.areas[3])
    x_step, no, yes = slot_lanes(x) if paired else 1, np.bool_(False), np.bool_(True)
    for i in range(0, len(rows), 2):
        upper, lower = rows[i], rows[i + 1]
        upper_tap, lower_tap = max(upper.tap, 0), max(lower.tap, 0)  # address 0 is the row of zeros
        if plane.channels:
            near = blank if upper.tap == NOTHING else skip(x, upper.tap_p * x_step), onward(y, upper_tap)
            far = blank if lower.tap == NOTHING else skip(x, lower.tap_p * x_step), onward(y, lower_tap)
            if plane.channels > 1:
                _sum_pixels(near, far, columns, kept, sums, yes, paired)
            else:
                _sum_pixels(near, far, columns, kept, sums, no, paired)
        if lower.out == NOTHING:
            continue
        if not plane.channels:
            earlier = onward(state, max(rows[i - 2].tap, 0)), onward(state, max(rows[i - 1].tap, 0))
            lines = earlier[0], earlier[1], onward(state, upper_tap), onward(state, lower_tap)
            for track in range(1 + plane.carried):
                _sum_state(lines, columns, onward(state, plane.areas[4]) if track else sums, track)
        if not plane.pooled:
            _activate(plane, i, (paired, tracked, no, no))
        elif upper.out == lower.out:
            _activate(plane, i, (paired, tracked, yes, yes))
        else:
            _activate(plane, i, (paired, tracked, yes, no))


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
    results = streams.results[streams.result_starts[column_time, number] : streams.result_starts[column_time + 1, number]]
    tangents = streams.sums + (1 if step.carried else 2) * streams.length
    areas = streams.spare, streams.lines, streams.blank, streams.sums, tangents
    plane = _Plane(rows, columns, results, state, x, y, linear, role.channels, role.pooled, step.carried, areas)
    if paired and step.tracked:
        _paired_tracked(plane)
    elif paired:
        _paired(plane)
    elif step.tracked:
        _tracked(plane)
    else:
        _plain(plane)
