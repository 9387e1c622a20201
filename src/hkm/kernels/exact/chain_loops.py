"""Run a `Chain` on one pair of inputs, and then run it backwards. The lanes of a vector are columns of x.

For one offset between the columns, the rows of x stream through a stage's passes. Each of them is a *sheet*, with an
entry for every row of y, and a few sheets are all that is live. A window keeps the sums along the last two sheets, and
gives its result one sheet late. It is its own transpose, so the gradient streams through in just the same way.

Going forward, each ReLU leaves its slope on a tape. The way back needs only that for K, and two more numbers for T.
"""

from collections.abc import Callable
from math import pi
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hkm.runtime.jit import jit
from hkm.runtime.simd import (
    absolute,
    add_product,
    apart,
    by_precision,
    inlined,
    keep_apart,
    lanes,
    load,
    minimum,
    polynomial,
    splat,
    sqrt,
    store,
    where_above,
)


def _fit(function: Callable[[np.ndarray], np.ndarray], end: float, *degrees: int) -> Any:
    """Polynomials that interpolate `function` on [0, end], for float32 and for float64."""
    fits = (Chebyshev.interpolate(function, degree, domain=(0, end)).convert(kind=Polynomial) for degree in degrees)
    return tuple(tuple(fit.coef.tolist()) for fit in fits)


# For a correlation cos(a) >= 0, a / (2 pi) is sin(a) _ANGLE(cos(a)). For any, sin(a) / (2 pi) is _SINE((slope - 1/4)²).
_ANGLE = _fit(lambda cosine: np.arccos(cosine) / np.sqrt((1 - cosine) * (1 + cosine)) / (2 * pi), 1, 6, 17)
_SINE = _fit(lambda square: np.cos(2 * pi * np.sqrt(square)) / (2 * pi), 1 / 16, 4, 8)
# A squared sine this small is rounding, as in `duals`. The slope has a cusp there, and gets no gradient.
_PARALLEL = tuple(16 * float(np.finfo(dtype).eps) for dtype in (np.float32, np.float64))


class Memory(NamedTuple):
    """The tables of the two inputs and the gradients in them, and a chain's working arrays."""

    x: np.ndarray
    y: np.ndarray
    x_gradient: np.ndarray
    y_gradient: np.ndarray  # empty if it is not wanted
    states: np.ndarray
    tape: np.ndarray
    scratch: np.ndarray


@inlined
def scratch_places(stage: Any, tracks: int) -> Any:
    """Where the parts of a stage's scratch start, and its size. Each sheet has a row of zeros after it.

    They are three masks, three sheets (the last all zeros), y's planes at the offset, their gradients, the rings of the
    windows, and the sums over the rows.
    """
    pitch, plane = stage["pitch"], stage["height"] * stage["pitch"]
    planes = 3 * pitch + 3 * tracks * (plane + pitch) + pitch
    rings = planes + 2 * stage["planes"] * plane
    sums = rings + (stage["depth"] + 1) * tracks * 2 * (2 * plane + pitch)
    return (
        3 * pitch,
        planes,
        planes + stage["planes"] * plane,
        rings,
        sums,
        sums + tracks * stage["output_count"] * pitch,
    )


@inlined
def _clear(array: Any, start: int, stop: int) -> None:
    for at in range(start, stop, lanes(array)):
        store(array, at, splat(array, 0))


@inlined
def _across(scratch: Any, at: int, left: Any, right: Any) -> Any:
    return add_product(add_product(load(scratch, at), left, load(scratch, at - 1)), right, load(scratch, at + 1))


@inlined
def _window(scratch: Any, at: int, older: int, newer: int, left: Any, right: Any) -> Any:
    """The sum along a diagonal of three sheets. The newest one's part takes the oldest one's place in the ring."""
    newest = _across(scratch, at, left, right)
    total = (load(scratch, older) + load(scratch, newer)) + newest
    store(scratch, older, newest)
    return total


@apart
def _pixels(memory: Memory, stage: Any, row: int, planes: int, sheet: int, backward: bool) -> None:
    """The sheet of x y, or its gradient's part in those of x and y. Channels go three at once while they can."""
    keep_apart()
    x, x_gradient, scratch, both = memory.x, memory.x_gradient, memory.scratch, len(memory.y_gradient) > 0
    pitch, plane, channels = stage.pitch, stage.height * stage.pitch, stage.channels
    step, beside, channel = stage.height * (stage.width + pitch), stage.planes * plane, 0
    while channel < channels:
        three, y = channel + 3 <= channels, planes + channel * plane
        for column in range(0, pitch, lanes(x)):
            own = channel * step + row * (stage.width + pitch) + column
            red, green, blue = load(x, own), load(x, own + step * three), load(x, own + 2 * step * three)
            reds = greens = blues = splat(x, 0)
            for at in range(column, plane, pitch):
                if not backward:
                    total = red * load(scratch, y + at)
                    if three:
                        total = add_product(total, green, load(scratch, y + plane + at))
                        total = add_product(total, blue, load(scratch, y + 2 * plane + at))
                    store(scratch, sheet + at, total + load(scratch, sheet + at) if channel else total)
                    continue
                given = load(scratch, sheet + at)
                reds = add_product(reds, given, load(scratch, y + at))
                if both:
                    _add(scratch, y + beside + at, given * red)
                if three:
                    greens = add_product(greens, given, load(scratch, y + plane + at))
                    blues = add_product(blues, given, load(scratch, y + 2 * plane + at))
                    if both:
                        _add(scratch, y + beside + plane + at, given * green)
                        _add(scratch, y + beside + 2 * plane + at, given * blue)
            if backward:
                _add(x_gradient, own, reds)
                _add(x_gradient, own + step * three, greens)
                _add(x_gradient, own + 2 * step * three, blues)
        channel += 3 if three else 1


@inlined
def _add(array: Any, at: int, vector: Any) -> None:
    store(array, at, load(array, at) + vector)


@apart
def _forward(memory: Memory, stage: Any, each: Any, numbers: Any, tracked: bool, places: Any) -> None:
    keep_apart()
    x, tape, scratch, pitch, plane = memory.x, memory.tape, memory.scratch, stage.pitch, stage.height * stage.pitch
    source, out, older, newer, own, y, taped = places
    scale, shift, gain, tangent_shift = (
        splat(x, numbers[0]),
        splat(x, numbers[1]),
        splat(x, numbers[2]),
        splat(x, numbers[3]),
    )
    leak, rest, leaky = splat(x, numbers[4]), splat(x, numbers[5]), numbers[4] != 0
    windowed, relu, sheet, ring = each.windowed > 0, each.relu >= 0, plane + pitch, 2 * (2 * plane + pitch)
    for column in range(0, pitch, lanes(x)):
        inside, left, right = load(scratch, column), load(scratch, pitch + column), load(scratch, 2 * pitch + column)
        deviation = inverse = inside
        if relu:
            deviation = load(x, own + column) * inside * (0.5 / pi)
            inverse = load(x, own + stage.height * (stage.width + pitch) + column) * inside
        for at in range(column, plane, pitch):
            total = (
                _window(scratch, source + pitch + at, older + at, newer + at, left, right)
                if windowed
                else load(scratch, source + at)
            )
            k = tangent = add_product(shift, scale, total)
            if tracked:
                if windowed:
                    tangent = _window(
                        scratch, source + sheet + pitch + at, older + ring + at, newer + ring + at, left, right
                    )
                else:
                    tangent = load(scratch, source + sheet + at)
                tangent = add_product(add_product(tangent_shift, gain, total), scale, tangent)
            if relu:
                inverses = inverse * load(scratch, y + plane + at)
                cosine = k * inverses
                size = minimum(absolute(cosine), 1.0)
                square = 1.0 - size * size
                sine = sqrt(square)
                if tracked:
                    parallel = by_precision(k, _PARALLEL)
                    bend = where_above(square, parallel, rest * tangent * inverses / (sine * (2 * pi)), 0.0)
                    sine = where_above(square, parallel, sine, 0.0)
                    store(tape, taped + lanes(x), bend)
                    store(tape, taped + 2 * lanes(x), bend * cosine)
                angle = sine * polynomial(size, by_precision(k, _ANGLE))
                slope = where_above(k, 0.0, 0.5 - angle, angle)
                store(tape, taped, slope)
                taped += lanes(x) * (3 if tracked else 1)
                value = add_product(k * slope, deviation * load(scratch, y + at), sine)
                if leaky:
                    value, slope = add_product(leak * k, rest, value), add_product(leak, rest, slope)
                k, tangent = value, slope * tangent
            store(scratch, out + at, k)
            if tracked:
                store(scratch, out + sheet + at, tangent)


@apart
def _backward(memory: Memory, stage: Any, each: Any, numbers: Any, tracked: bool, places: Any) -> None:
    """The dual of a ReLU has the derivative `slope` in k, and y sin(angle) / (2 pi) in the deviation x."""
    keep_apart()
    x, tape, scratch, pitch, plane = memory.x, memory.tape, memory.scratch, stage.pitch, stage.height * stage.pitch
    source, out, older, newer, own, y, taped = places
    scale, gain, both, beside = (
        splat(x, numbers[0]),
        splat(x, numbers[2]),
        len(memory.y_gradient) > 0,
        stage.planes * plane,
    )
    leak, rest, leaky = splat(x, numbers[4]), splat(x, numbers[5]), numbers[4] != 0
    windowed, relu, sheet, ring = each.windowed > 0, each.relu >= 0, plane + pitch, 2 * (2 * plane + pitch)
    for column in range(0, pitch, lanes(x)):
        left, right, total = load(scratch, pitch + column), load(scratch, 2 * pitch + column), splat(x, 0)
        deviation = load(x, own + column) if relu else total
        for at in range(column, plane, pitch):
            k = tangent = (
                _window(scratch, source + pitch + at, older + at, newer + at, left, right)
                if windowed
                else load(scratch, source + at)
            )
            if tracked:
                if windowed:
                    tangent = _window(
                        scratch, source + sheet + pitch + at, older + ring + at, newer + ring + at, left, right
                    )
                else:
                    tangent = load(scratch, source + sheet + at)
            if relu:
                slope = load(tape, taped)
                spread = k * polynomial((slope - 0.25) * (slope - 0.25), by_precision(k, _SINE))
                if leaky:
                    spread, slope = rest * spread, add_product(leak, rest, slope)
                k = k * slope
                if tracked:
                    k = add_product(k, tangent, load(tape, taped + lanes(x)))
                    spread, tangent = spread - tangent * load(tape, taped + 2 * lanes(x)), tangent * slope
                taped += lanes(x) * (3 if tracked else 1)
                total = add_product(total, spread, load(scratch, y + at))
                if both:
                    _add(scratch, y + beside + at, spread * deviation)
            if tracked:
                store(scratch, out + at, add_product(scale * k, gain, tangent))
                store(scratch, out + sheet + at, scale * tangent)
            else:
                store(scratch, out + at, scale * k)
        if relu:
            _add(memory.x_gradient, own + column, total)


@apart
def _sum_rows(chain: Any, scratch: Any, pitch: int, first: int, sheet: int, sums: int, backward: bool) -> None:
    """Add a sheet, whose terms `chain.rows[first]` gives, to the sums over the rows; or the other way."""
    keep_apart()
    for number in range(np.uintp(chain.rows[first]), np.uintp(chain.rows[first + 1])):
        term, weight = chain.terms[number], splat(scratch, chain.weights[number])
        source, target = sheet + np.intp(term.source), sums + np.intp(term.target)
        source, target = (target, source) if backward else (source, target)
        for column in range(0, pitch, lanes(scratch)):
            _add(scratch, target + column, weight * load(scratch, source + column))


@apart
def _sum_columns(chain: Any, memory: Memory, stage: Any, offset: int, sums: int, result: int, backward: bool) -> None:
    """Add one offset's sums over the rows to the stage's result; or the other way."""
    keep_apart()
    scratch, states, terms, weights = memory.scratch, memory.states, chain.terms, chain.weights
    start, stop = np.uintp(chain.offsets[offset, 1]), np.uintp(chain.offsets[offset, 2])
    for output in range(stage.output_count):
        own, place = np.uintp(sums + output * stage.pitch), np.uintp(result + chain.outputs[stage.outputs + output])
        if backward:
            for n in range(start, stop):
                scratch[own + terms[n].source] += weights[n] * states[place + terms[n].target]
        else:
            for n in range(start, stop):
                states[place + terms[n].target] += weights[n] * scratch[own + terms[n].source]


@inlined
def _copy(source: Any, start: int, target: Any, at: int, count: int) -> None:
    for each in range(0, count, lanes(source)):
        store(target, at + each, load(source, start + each))


@inlined
def _stream(chain: Any, memory: Memory, stage: Any, number: int, backward: bool) -> None:
    """All the sheets of the stage's offset of this `number`, between its source and its sums over the rows."""
    scratch, tracks, height, pitch = memory.scratch, chain.tracks, stage.height, stage.pitch
    (sheets, planes, _, rings, sums, _), plane = scratch_places(stage, tracks), height * pitch
    first = stage.passes + stage.depth * backward
    size, ring, relus = plane + pitch, 2 * plane + pitch, (stage.planes - stage.channels) // 2
    state = stage.source + chain.offsets[stage.offsets + number, 0] * height * plane
    for time in range(height + stage.depth):
        row, source, out = time, sheets, sheets + tracks * size
        for track in range(tracks if row < height else 0):
            if backward:
                _clear(scratch, source + track * size, source + track * size + plane)
                _sum_rows(
                    chain,
                    scratch,
                    pitch,
                    stage.rows + row,
                    source + track * size,
                    sums + track * stage.output_count * pitch,
                    backward,
                )
            elif not stage.channels:
                _copy(memory.states, state + track * stage.size + row * plane, scratch, source + track * size, plane)
            elif track:
                _clear(scratch, source + size, source + size + plane)
            else:
                _pixels(memory, stage, row, planes, source, backward)
        for n in range(stage.depth + backward):
            each, given = chain.passes[first + n], sheets + 2 * tracks * size if row == height else source
            diagonal = rings + n * tracks * 2 * ring + (height - row) * pitch
            older, newer = diagonal + row % 2 * ring, diagonal + (1 - row % 2) * ring
            if each.windowed:
                for track in range(tracks if 0 <= row < height else 0):  # the entries that complete no diagonal
                    for at in range(0, pitch if row else plane, lanes(scratch)):
                        left, right = load(scratch, pitch + at % pitch), load(scratch, 2 * pitch + at % pitch)
                        store(
                            scratch,
                            older + track * 2 * ring + at,
                            _across(scratch, given + track * size + at, left, right),
                        )
                row -= 1
            if 0 <= row < height:
                own = stage.table + (each.plane * height + row) * (stage.width + pitch)
                taped = stage.tape + ((number * relus + each.relu) * height + row) * plane * (2 * tracks - 1)
                places = given, out, older + pitch, newer + pitch, own, planes + each.plane * plane, taped
                if backward:
                    _backward(memory, stage, each, chain.numbers[first + n], tracks > 1, places)
                else:
                    _forward(memory, stage, each, chain.numbers[first + n], tracks > 1, places)
                source, out = out, source
        for track in range(tracks if 0 <= row < height else 0):
            if not backward:
                _sum_rows(
                    chain,
                    scratch,
                    pitch,
                    stage.rows + row,
                    source + track * size,
                    sums + track * stage.output_count * pitch,
                    backward,
                )
            elif not stage.channels:
                _copy(scratch, source + track * size, memory.states, state + track * stage.size + row * plane, plane)
            elif not track:
                _pixels(memory, stage, row, planes, source, backward)


@jit(reorder=False)
def run(chain: Any, memory: Memory, backward: bool) -> None:
    """Forward, leave the result at the end of the states. Backward, take its gradient there to the tables."""
    scratch, tracks = memory.scratch, chain.tracks
    for index in range(len(chain.stages)):
        stage = chain.stages[len(chain.stages) - 1 - index if backward else index]
        width, pitch, both = stage.width, stage.pitch, backward and len(memory.y_gradient) > 0
        _, planes, gradients, rings, sums, end = scratch_places(stage, tracks)
        _clear(scratch, 0, planes)
        start, size = (stage.source, stage.size) if backward else (stage.result, stage.result_size)
        memory.states[start : start + tracks * size] = 0
        for number in range(stage.offset_count):
            offset = chain.offsets[stage.offsets + number, 0]
            for p in range(width):  # the masks: inside the image, and with a neighbour on the left and on the right
                q = p + offset - (width if p + offset >= width else 0)
                scratch[p], scratch[pitch + p], scratch[2 * pitch + p] = 1, min(p, q) > 0, max(p, q) < width - 1
            for line in range(stage.planes * stage.height):
                _copy(memory.y, stage.table + line * (width + pitch) + offset, scratch, planes + line * pitch, pitch)
            _clear(scratch, gradients if both else rings, end)
            for track in range(tracks if backward else 0):
                _sum_columns(
                    chain,
                    memory,
                    stage,
                    stage.offsets + number,
                    sums + track * stage.output_count * pitch,
                    stage.result + track * stage.result_size,
                    backward,
                )
            _stream(chain, memory, stage, number, backward)
            for track in range(0 if backward else tracks):
                _sum_columns(
                    chain,
                    memory,
                    stage,
                    stage.offsets + number,
                    sums + track * stage.output_count * pitch,
                    stage.result + track * stage.result_size,
                    backward,
                )
            for line in range(stage.planes * stage.height if both else 0):
                for column in range(0, pitch, lanes(scratch)):
                    place = stage.table + line * (width + pitch) + offset + column
                    _add(memory.y_gradient, place, load(scratch, gradients + line * pitch + column))
