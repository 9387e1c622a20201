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
    state: np.ndarray
    x: np.ndarray
    y: np.ndarray
    linear: tuple[float, float, float]  # the step's scale and shift, times half the pooling's weight, and `trained`
    channels: int
    pooled: int
    carried: int
    areas: tuple[int, int, int]  # `spare`, `lines` and `blank`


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
def _stream(plane: _Plane, flags: Any) -> None:
    (paired, tracked, from_pixels, pooled), (rows, columns, state, x, y) = flags, plane[:5]
    numbers = slot_splat(state, plane.linear[0]), slot_splat(state, plane.linear[1]), slot_splat(state, plane.linear[2])
    zeros, x_step = (slot_splat(state, 0), slot_splat(state, 0)), slot_lanes(x) if paired else 1
    kept, blank = onward(state, plane.areas[1]), onward(state, plane.areas[2])
    for i in range(0, len(rows), 2):
        upper, lower = rows[i], rows[i + 1]
        gives = lower.out != NOTHING
        if not (gives or from_pixels):
            continue
        # Address 0 is the row of zeros.
        upper_tap, lower_tap = max(upper.tap, 0), max(lower.tap, 0)
        earlier = onward(state, max(rows[max(i - 2, 0)].tap, 0)), onward(state, max(rows[max(i - 1, 0)].tap, 0))
        lines = earlier[0], earlier[1], onward(state, upper_tap), onward(state, lower_tap)
        upper_x = blank if upper.tap == NOTHING else skip(x, upper.tap_p * x_step)
        lower_x = blank if lower.tap == NOTHING else skip(x, lower.tap_p * x_step)
        upper_y, lower_y = onward(y, upper_tap), onward(y, lower_tap)
        upper_out = plane.areas[0] if upper.out == NOTHING else np.intp(upper.out)
        lower_out, upper_keep, lower_keep = np.intp(lower.out), np.intp(upper.keep), np.intp(lower.keep)
        upper_tables = skip(x, upper.p * x_step), onward(y, upper.q)
        lower_tables = skip(x, lower.p * x_step), onward(y, lower.q)
        upper_sums = lower_sums = zeros
        next_upper = onward(state, max(rows[min(i + 2, len(rows) - 1)].out, 0))
        next_lower = onward(state, max(rows[min(i + 3, len(rows) - 1)].out, 0))
        # The sums of K, and of T, over the last one, two and three columns.
        one = two = three = tangent_one = tangent_two = tangent_three = zeros
        for j in range(len(columns)):
            event, new, tangent_new = columns[j], zeros, zeros
            tap = np.intp(event.tap)
            if tap != NOTHING and from_pixels:
                near = _product(upper_x, upper_y, np.intp(event.tap_p), tap, plane.channels > 1, paired)
                far = _product(lower_x, lower_y, np.intp(event.tap_p), tap, plane.channels > 1, paired)
                new = _down(get(kept, 2 * j), get(kept, 2 * j + 1), near, far)
                put(kept, 2 * j, near)
                put(kept, 2 * j + 1, far)
            elif tap != NOTHING:
                new = _down_state(lines, tap)
                if tracked and plane.carried:
                    tangent_new = _down_state(lines, tap + 1)
            if gives and event.out != NOTHING:
                out, p, q = np.intp(event.out), np.intp(event.p), np.intp(event.q)
                high = _results(upper_tables, p, q, (three[0], tangent_three[0]), numbers, paired)
                low = _results(lower_tables, p, q, (three[1], tangent_three[1]), numbers, paired)
                if not pooled:
                    _write(state, upper_out + out, high, tracked)
                    _write(state, lower_out + out, low, tracked)
                else:
                    upper_sums, lower_sums, keep = _add(upper_sums, high), _add(lower_sums, low), np.intp(event.keep)
                    if keep != LATER:
                        prefetch(next_lower, out)
                        if upper_out == lower_out:
                            _pool(state, upper_out + out, upper_keep | keep, _add(upper_sums, lower_sums), tracked)
                        else:
                            prefetch(next_upper, out)
                            _pool(state, upper_out + out, upper_keep | keep, upper_sums, tracked)
                            _pool(state, lower_out + out, lower_keep | keep, lower_sums, tracked)
                        upper_sums = lower_sums = zeros
            one, two, three = new, _add(one, new), _add(two, new)
            tangent_three, tangent_two = _add(tangent_two, tangent_new), _add(tangent_one, tangent_new)
            tangent_one = tangent_new


def _variant(*, paired: bool, tracked: bool) -> Any:
    """`_stream` with constant flags, which leave no test of them in the loop, and with the registers to itself."""
    for_state, for_pixels, for_pool = (
        tuple(map(np.bool_, (paired, tracked, *kind))) for kind in ((0, 0), (1, 0), (0, 1))
    )

    @apart
    def loop(plane: _Plane) -> None:
        keep_apart()
        if plane.channels:
            _stream(plane, for_pixels)
        elif plane.pooled:
            _stream(plane, for_pool)
        else:
            _stream(plane, for_state)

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
    areas = streams.spare, streams.lines, streams.blank
    plane = _Plane(rows, columns, state, x, y, linear, role.channels, role.pooled, step.carried, areas)
    if paired and step.tracked:
        _paired_tracked(plane)
    elif paired:
        _paired(plane)
    elif step.tracked:
        _tracked(plane)
    else:
        _plain(plane)
