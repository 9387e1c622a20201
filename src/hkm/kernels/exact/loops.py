"""Run a planner's program on the CPU. A slot is a vector, whose lanes hold different pairs of inputs.

Each lane has its own second input y. The first input x is one for all lanes or, if `paired`, each lane's own too.
An input's table holds its cells over the root of their channel count, and then a deviation and its inverse for
each position of each dual.
"""

from typing import Any

import numpy as np

from hkm.kernels.exact.duals import MIXTURE, NONE, RELU, deviation, dual, relu
from hkm.kernels.exact.planner import BLEND, MIX_COLUMNS, MIX_ROWS, PIXELS, POINT, SLIDES, WHOLE, Program
from hkm.kernels.exact.rare_loops import is_rare, rare
from hkm.kernels.exact.stream_loops import first_input, run_stream
from hkm.kernels.exact.streams import ABSORBED, STREAM
from hkm.runtime.jit import jit
from hkm.runtime.simd import add_product, get, inlined, onward, pasted, put, slot_lanes, slot_splat


@inlined
def _pixels(state: Any, rows: Any, columns: Any, x: Any, y: Any, paired: bool, channels: int) -> None:
    for i in range(len(rows)):
        out, row_p, row_q = onward(state, rows[i].out), np.intp(rows[i].p), onward(y, rows[i].q)
        if channels == 3 and not paired:  # the same sum, unrolled
            for j in range(len(columns)):
                p, cell, target = row_p + columns[j].p, onward(row_q, columns[j].q), columns[j].out
                total = add_product(first_input(x, p, False) * get(cell, 0), first_input(x, p + 1, False), get(cell, 1))
                put(out, target, add_product(total, first_input(x, p + 2, False), get(cell, 2)))
            continue
        for j in range(len(columns)):
            p, cell = row_p + columns[j].p, onward(row_q, columns[j].q)
            total = first_input(x, p, paired) * get(cell, 0)
            for channel in range(1, channels):
                total = add_product(total, first_input(x, p + channel, paired), get(cell, channel))
            put(out, columns[j].out, total)


@inlined
def _mix(state: Any, own: Any, across: Any, terms: Any, weights: Any, tracked: int) -> None:
    """Weighted sums along the axis of the tasks `own`, two terms at a time, for every task `across` it."""
    for i in range(len(own)):
        out = onward(state, own[i].out)
        for term in range(own[i].a, own[i].b, 2):
            one, other = np.uintp(term), np.uintp(min(term + 1, own[i].b - 1))
            first, second = onward(state, terms[one]), onward(state, terms[other])
            weight, further = slot_splat(state, weights[one]), slot_splat(state, weights[other] * (other > one))
            adds = own[i].c or term > own[i].a
            for j in range(len(across)):
                source, target = across[j].a, across[j].out
                total = add_product(weight * get(first, source), further, get(second, source))
                put(out, target, total + get(out, target) if adds else total)
                if tracked:
                    total = add_product(weight * get(first, source + 1), further, get(second, source + 1))
                    put(out, target + 1, total + get(out, target + 1) if adds else total)


@inlined
def _blend(state: Any, rows: Any, columns: Any, numbers: Any, tracked: int, carried: int) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            out, a, b = rows[i].out + columns[j].out, rows[i].a + columns[j].a, rows[i].b + columns[j].b
            put(state, out, numbers[0] * get(state, a) + numbers[1] * get(state, b))
            if tracked:
                a, b = a + 1 if carried & 1 else 0, b + 1 if carried & 2 else 0
                put(state, out + 1, numbers[0] * get(state, a) + numbers[1] * get(state, b))


@inlined
def _down(lines: Any, column: int, track: int) -> Any:
    if column < 0:
        return slot_splat(lines[0], 0)
    return get(lines[0], column + track) + get(lines[1], column + track) + get(lines[2], column + track)


@inlined
def _linear(state: Any, row: Any, columns: Any, track: int, factors: Any) -> None:
    """One row of K, or else of T, as it enters the dual. A window that slides shares two columns with the last."""
    lines, out = (onward(state, row.a), onward(state, row.b), onward(state, row.c)), onward(state, row.out)
    scale, shift, trained = factors
    b = c = scale
    for j in range(len(columns)):
        task = columns[j]
        if task.a != SLIDES:
            b, c = _down(lines, task.a, track), _down(lines, task.b, track)
        both, b, c, entry = b + c, c, _down(lines, task.c, track), onward(out, task.out)
        put(entry, track, scale * (both + c) + (trained * get(entry, 0) if track else shift))


@inlined
def _relus(out: Any, row: Any, columns: Any, x: Any, y: Any, paired: bool, tracked: bool, carried: int) -> None:
    row_p, row_q = np.intp(row.p), onward(y, row.q)
    for j in range(len(columns)):
        p, cell, entry = row_p + columns[j].p, onward(row_q, columns[j].q), onward(out, columns[j].out)
        inverse = first_input(x, p + 1, paired) * get(cell, 1)
        value, derivative = relu(get(entry, 0), first_input(x, p, paired), get(cell, 0), inverse)
        if tracked:
            put(entry, 1, derivative * get(entry, carried))
        put(entry, 0, value)


@inlined
def _duals(out: Any, row: Any, columns: Any, x: Any, y: Any, paired: bool, step: Any, numbers: Any) -> None:
    for j in range(len(columns)):
        p, cell, entry = row.p + columns[j].p, onward(y, row.q + columns[j].q), onward(out, columns[j].out)
        value, derivative = get(entry, 0), slot_splat(out, 1)
        if step.formula != NONE:
            if step.count:
                for place, number in enumerate(deviation(value)):
                    put(x, p + place, number)
                    put(cell, place, number)
            left, inverse = first_input(x, p, paired), first_input(x, p + 1, paired) * get(cell, 1)
            if step.formula != MIXTURE:
                value, derivative = dual(step.formula, value, left, get(cell, 0), inverse, numbers)
        if step.tracked:
            put(entry, 1, derivative * get(entry, step.carried))
        put(entry, 0, value)


@pasted
def _point(state: Any, rows: Any, columns: Any, x: Any, y: Any, paired: bool, step: Any, numbers: Any) -> None:
    """A row takes a few short loops, since one long chain of dependent operations would stall the processor."""
    factors = slot_splat(state, numbers[0]), slot_splat(state, numbers[1]), slot_splat(state, numbers[2])
    # A constant argument gives a common case a loop of its own, with no branch inside.
    no, yes = np.bool_(False), np.bool_(True)
    for i in range(len(rows)):
        row, out = rows[i], onward(state, rows[i].out)
        _linear(state, row, columns, np.intp(0), factors)
        if step.carried:
            _linear(state, row, columns, np.intp(1), factors)
        if step.formula != RELU or step.count:
            _duals(out, row, columns, x, y, paired, step, numbers[3:])
        elif paired:
            _relus(out, row, columns, x, y, yes, step.tracked > 0, step.carried)
        elif step.tracked:
            _relus(out, row, columns, x, y, no, yes, step.carried)
        else:
            _relus(out, row, columns, x, y, no, no, step.carried)


@pasted
def _sweep(program: Program, state: Any, x: Any, y: Any, paired: bool, wholes: Any, at: Any) -> None:
    """The whole program, for a slot of pairs for each first input. The range `at` holds their places in `wholes`."""
    row_starts, column_starts, streams = program.row_starts, program.column_starts, program.streams
    for row_time in range(len(row_starts) - 1):
        for column_time in range(len(column_starts) - 1):
            for n in range(len(program.operations)):
                rows = program.tasks[row_starts[row_time, n] : row_starts[row_time + 1, n]]
                columns = program.tasks[column_starts[column_time, n] : column_starts[column_time + 1, n]]
                if len(rows) == 0 or len(columns) == 0:
                    continue
                step, columns = program.operations[n], columns[: len(at)] if program.band > 1 else columns
                numbers, tracked = program.numbers[step.start : step.stop], step.tracked
                if streams.roles[n].kind == ABSORBED:
                    continue
                if streams.roles[n].kind == STREAM:
                    run_stream(streams, n, row_time, column_time, step, numbers, state, x, y, paired)
                elif step.code == POINT:
                    _point(state, rows, columns, x, y, paired, step, numbers)
                elif step.code in (MIX_ROWS, MIX_COLUMNS):
                    own, across = (rows, columns) if step.code == MIX_ROWS else (columns, rows)
                    if tracked:
                        _mix(state, own, across, program.terms, program.weights, np.int32(1))
                    else:
                        _mix(state, own, across, program.terms, program.weights, np.int32(0))
                elif step.code == PIXELS:
                    _pixels(state, rows, columns, x, y, paired, step.count)
                elif step.code == BLEND:
                    _blend(state, rows, columns, numbers, tracked, step.carried)
                elif step.code == WHOLE:
                    for track in range(1 + tracked):
                        for j, place in enumerate(at):
                            put(state, rows[0].out + columns[j].out + track, get(wholes[step.count, track], place))
                if is_rare(step.code, step.formula):
                    rare(state, rows, columns, x, y, paired, step, numbers)


@inlined
def _interleave(tables: Any, items: Any, start: int, into: Any) -> None:
    """Put the tables of items[start:] in the lanes of `into`."""
    for place in range(tables.shape[1]):
        for lane in range(slot_lanes(into)):
            into[np.uintp(place * slot_lanes(into) + lane)] = tables[items[np.uintp(start + lane)], place]


@jit(reorder=False, allocates=False)
def run(
    program: Program,
    space: tuple[np.ndarray, np.ndarray, np.ndarray],
    X: np.ndarray,
    left: np.ndarray,
    Y: np.ndarray,
    right: np.ndarray,
    wholes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write K and any T to the rows of `out`, for the tables X[left] and Y[right]. `right` fills whole slots.

    With no `left` the pairs are those of every row of X with every `right`, by rows; else the two lists are paired.
    `wholes` is (steps, 1 or 2, pairs). `space` is scratch: the state, zero at first, and a slot for each entry of a
    table, twice. What the program measures is written to Y. `rare_loops.load_rare` must have seen the program.
    """
    (state, x, y), factors = space, program.streams.factors
    paired, share = len(left) > 0, program.slots // program.band
    height, width = 1 if paired else len(X), len(right) // slot_lanes(state)
    for start in range(0, len(right), slot_lanes(state)):
        _interleave(Y, right, start, y)
        if paired:
            _interleave(X, left, start, x)
            for place in range(len(factors)):
                put(x, place, factors[place] * get(x, place))
        for row in range(0, height, program.band):
            at = range(row * width + start // slot_lanes(state), min(row + program.band, height) * width, width)
            first = x if paired else X.reshape(-1)[row * X.shape[1] :]
            if len(factors) and not paired:
                for place in range(len(factors)):
                    x[place] = factors[place] * first[place]
                for place in range(len(factors), X.shape[1]):
                    x[place] = first[place]
                first = x
            _sweep(program, state, first, y, paired, wholes, at)
            for j, place in enumerate(at):
                for track in range(1 + program.tracked):
                    put(out[track], place, get(state, program.result + j * share + track))
        if program.measures:
            for lane in range(slot_lanes(y) - 1, -1, -1):  # backwards, as the lanes of padding repeat the last input
                for place in range(Y.shape[1]):
                    Y[right[start + lane], place] = y[place * slot_lanes(y) + lane]
