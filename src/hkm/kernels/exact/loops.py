"""Run a planner's program on the CPU. A slot is a vector, whose lanes hold different pairs of inputs.

Each lane has its own second input y. The first input x is one for all lanes or, if `paired`, each lane's own too.
An input's table holds its cells, and then a deviation and its inverse for each position of each dual.
"""

from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from hkm.kernels.exact import duals, planner
from hkm.kernels.exact.duals import NONE, RAMP, deviation, dual, ramp
from hkm.kernels.exact.planner import BLEND, MIX_COLUMNS, MIX_ROWS, PIXELS, POINT, Program
from hkm.runtime import simd
from hkm.runtime.jit import jit
from hkm.runtime.simd import inlined, lanes, load, onward, splat, store

# As a default argument this is part of the key of Numba's cache, which would not notice an edit in these files.
_SOURCES = sha256(b"".join(Path(str(each.__file__)).read_bytes() for each in (duals, planner, simd))).hexdigest()


@inlined
def _get(slots: Any, address: int) -> Any:
    return load(slots, address * lanes(slots))


@inlined
def _put(slots: Any, address: int, vector: Any) -> None:
    store(slots, address * lanes(slots), vector)


@inlined
def _first(x: Any, place: int, paired: bool) -> Any:
    return _get(x, place) if paired else splat(x, x[np.uintp(place)])


@inlined
def _pixels(slots: Any, rows: Any, columns: Any, x: Any, y: Any, paired: bool, channels: int) -> None:
    share = splat(slots, 1 / channels)
    for i in range(len(rows)):
        out, row_p, row_q = onward(slots, rows[i].out), rows[i].p, onward(y, rows[i].q)
        for j in range(len(columns)):
            p, q = row_p + columns[j].p, columns[j].q
            total = _first(x, p, paired) * _get(row_q, q)
            for channel in range(1, channels):
                total += _first(x, p + channel, paired) * _get(row_q, q + channel)
            _put(out, columns[j].out, total * share)


@inlined
def _sum(source: Any, out: Any, task: Any, terms: Any, weights: Any, tracked: int) -> None:
    kernel = tangent = splat(source, 0)
    for term in range(np.uintp(task.a), np.uintp(task.b)):
        kernel += weights[term] * _get(source, terms[term])
        if tracked:
            tangent += weights[term] * _get(source, terms[term] + 1)
    _put(out, task.out, kernel + _get(out, task.out) if task.c else kernel)
    if tracked:
        _put(out, task.out + 1, tangent + _get(out, task.out + 1) if task.c else tangent)


@inlined
def _mix(slots: Any, rows: Any, columns: Any, down: bool, terms: Any, weights: Any, tracked: int) -> None:
    for i in range(len(rows)):
        if down:
            for j in range(len(columns)):
                _sum(onward(slots, columns[j].a), onward(slots, columns[j].out), rows[i], terms, weights, tracked)
        else:
            source, out = onward(slots, rows[i].a), onward(slots, rows[i].out)
            for j in range(len(columns)):
                _sum(source, out, columns[j], terms, weights, tracked)


@inlined
def _blend(slots: Any, rows: Any, columns: Any, numbers: Any, tracked: int, carried: int) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            out, a, b = rows[i].out + columns[j].out, rows[i].a + columns[j].a, rows[i].b + columns[j].b
            _put(slots, out, numbers[0] * _get(slots, a) + numbers[1] * _get(slots, b))
            if tracked:
                a, b = a + 1 if carried & 1 else 0, b + 1 if carried & 2 else 0
                _put(slots, out + 1, numbers[0] * _get(slots, a) + numbers[1] * _get(slots, b))


@inlined
def _down(lines: Any, column: int, track: int) -> Any:
    if column < 0:
        return splat(lines[0], 0)
    return _get(lines[0], column + track) + _get(lines[1], column + track) + _get(lines[2], column + track)


@inlined
def _window(lines: Any, task: Any, track: int, before: Any, slides: bool) -> Any:
    """The sums down a window's three columns. One that `slides` shares two of them with the one before."""
    if slides:
        return before[1], before[2], _down(lines, task.c, track)
    return _down(lines, task.a, track), _down(lines, task.b, track), _down(lines, task.c, track)


@inlined
def _point(
    slots: Any,
    rows: Any,
    columns: Any,
    x: Any,
    y: Any,
    paired: bool,
    numbers: Any,
    formula: int,
    tracked: int,
    carried: int,
    measure: int,
) -> None:
    scale, shift, trained, own = numbers[0], numbers[1], numbers[2], numbers[3:]
    slope, bend = (own[0], own[1]) if formula == RAMP else (scale, scale)
    zero, slopes, bends = splat(slots, 0), splat(slots, slope), splat(slots, bend)
    for i in range(len(rows)):
        lines = onward(slots, rows[i].a), onward(slots, rows[i].b), onward(slots, rows[i].c)
        out, row_p, row_q = onward(slots, rows[i].out), rows[i].p, onward(y, rows[i].q)
        kernels = tangents = (zero, zero, zero)
        b = c = np.int32(-1)
        for j in range(len(columns)):
            task = columns[j]
            slides, b, c, target = (task.a == b) & (task.b == c), task.b, task.c, task.out
            kernels = _window(lines, task, 0, kernels, slides)
            if carried:
                tangents = _window(lines, task, 1, tangents, slides)
            k = scale * (kernels[0] + kernels[1] + kernels[2]) + shift
            value, derivative = k, splat(slots, 1)
            if formula != NONE:
                p, q = row_p + task.p, task.q
                if measure:
                    for place, number in enumerate(deviation(k)):
                        _put(x, p + place, number)
                        _put(row_q, q + place, number)
                left, right = _first(x, p, paired), _get(row_q, q)
                inverse = _first(x, p + 1, paired) * _get(row_q, q + 1)
                if formula == RAMP:
                    value, derivative = ramp(k, left, right, inverse, slopes, bends)
                else:
                    value, derivative = dual(formula, k, left, right, inverse, own)
            _put(out, target, value)
            if tracked:
                _put(out, target + 1, (trained * k + scale * (tangents[0] + tangents[1] + tangents[2])) * derivative)


@inlined
def _sweep(program: Program, slots: Any, x: Any, y: Any, paired: bool, wholes: Any, at: int) -> None:
    """The whole program, for one vector of pairs. Their entries of the matrices in `wholes` start at `at`."""
    row_starts, column_starts = program.row_starts, program.column_starts
    for row_time in range(len(row_starts) - 1):
        for column_time in range(len(column_starts) - 1):
            for n in range(len(program.operations)):
                rows = program.tasks[row_starts[row_time, n] : row_starts[row_time + 1, n]]
                columns = program.tasks[column_starts[column_time, n] : column_starts[column_time + 1, n]]
                if len(rows) == 0 or len(columns) == 0:
                    continue
                step = program.operations[n]
                numbers, tracked = program.numbers[step.start : step.stop], step.tracked
                # Constant arguments give the commonest cases loops of their own, with fewer branches inside.
                no, zero, one, three, rectifier = np.bool_(False), np.int32(0), np.int32(1), np.int32(3), np.int32(RAMP)
                if step.code == POINT:
                    fast = step.formula == RAMP and not paired
                    if fast and not tracked:
                        _point(slots, rows, columns, x, y, no, numbers, rectifier, zero, zero, zero)
                    elif fast:
                        _point(slots, rows, columns, x, y, no, numbers, rectifier, one, step.carried, zero)
                    else:
                        _point(
                            slots, rows, columns, x, y, paired, numbers, step.formula, tracked, step.carried, step.count
                        )
                elif step.code in (MIX_ROWS, MIX_COLUMNS):
                    if tracked:
                        _mix(slots, rows, columns, step.code == MIX_ROWS, program.terms, program.weights, one)
                    else:
                        _mix(slots, rows, columns, step.code == MIX_ROWS, program.terms, program.weights, zero)
                elif step.code == PIXELS:
                    if step.count == 3 and not paired:
                        _pixels(slots, rows, columns, x, y, no, three)
                    else:
                        _pixels(slots, rows, columns, x, y, paired, step.count)
                elif step.code == BLEND:
                    _blend(slots, rows, columns, numbers, tracked, step.carried)
                else:
                    for track in range(1 + tracked):
                        entries = load(wholes, (2 * step.count + track) * wholes.shape[2] + at)
                        _put(slots, rows[0].out + columns[0].out + track, entries)


@inlined
def _interleave(tables: Any, items: Any, start: int, into: Any) -> None:
    """Put the tables of items[start:] in the lanes of `into`."""
    for place in range(tables.shape[1]):
        for lane in range(lanes(into)):
            into[np.uintp(place * lanes(into) + lane)] = tables[items[np.uintp(start + lane)], place]


@jit(reorder=False)
def run(
    program: Program,
    space: tuple[np.ndarray, np.ndarray, np.ndarray],
    X: np.ndarray,
    left: np.ndarray,
    Y: np.ndarray,
    right: np.ndarray,
    wholes: np.ndarray,
    out: np.ndarray,
    sources: str = _SOURCES,
) -> None:
    """Write K and T to the two rows of `out`, for the tables X[left] and Y[right]. `right` fills whole vectors.

    With no `left` the pairs are those of every row of X with every `right`, by rows; else the two lists are paired.
    `wholes` is (steps, 2, pairs). `space` is scratch: the slots, zero at first, and a slot for each entry of a table,
    twice. What the program measures is written to Y.
    """
    slots, x, y = space
    paired = len(left) > 0
    for start in range(0, len(right), lanes(slots)):
        _interleave(Y, right, start, y)
        if paired:
            _interleave(X, left, start, x)
        for row in range(1 if paired else len(X)):
            at = row * len(right) + start
            _sweep(program, slots, x if paired else X[row], y, paired, wholes, at)
            store(out, at, _get(slots, program.result))
            store(out, out.shape[1] + at, _get(slots, program.result + 1 if program.tracked else 0))
        if program.measures:
            for lane in range(lanes(y) - 1, -1, -1):  # backwards, as the lanes of padding repeat the last input
                for place in range(Y.shape[1]):
                    Y[right[start + lane], place] = y[place * lanes(y) + lane]
