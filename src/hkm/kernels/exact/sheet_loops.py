"""The work of `chain_loops` on one sheet: the pixels' products, and a window with its ReLU, each way.

Going forward, each ReLU leaves its slope on a tape. The way back needs only that for K, and two more numbers for T.
"""

from collections.abc import Callable
from math import pi
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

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
    """Polynomials that interpolate `function` on [0, end], for float32 and for float64: even and odd powers."""
    fits = (Chebyshev.interpolate(function, degree, domain=(0, end)).convert(kind=Polynomial) for degree in degrees)
    return tuple((tuple(fit.coef[::2].tolist()), tuple(fit.coef[1::2].tolist())) for fit in fits)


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
def across(scratch: Any, at: int, left: Any, right: Any) -> Any:
    return add_product(add_product(load(scratch, at), left, load(scratch, at - 1)), right, load(scratch, at + 1))


@inlined
def _read(scratch: Any, windowed: bool, at: int, pitch: int, older: int, newer: int, masks: Any) -> Any:
    """An entry, or else the sum along a diagonal of three sheets, whose newest takes the oldest's place in the ring."""
    if not windowed:
        return load(scratch, at)
    newest = across(scratch, at + pitch, masks[0], masks[1])
    total = (load(scratch, older) + load(scratch, newer)) + newest
    store(scratch, older, newest)
    return total


@apart
def pixels(memory: Memory, stage: Any, row: int, planes: int, sheet: int, backward: bool) -> None:
    """The sheet of x y, or its gradient's part in those of x and y. Channels go three at once while they can."""
    keep_apart()
    channel, no, yes = 0, np.bool_(False), np.bool_(True)
    while channel < stage.channels:
        own, three = (channel * stage.height + row) * (stage.width + stage.pitch), channel + 3 <= stage.channels
        places = own, planes + channel * stage.height * stage.pitch, sheet
        if backward and three:
            _pull_pixels(memory, stage, places, yes)
        elif backward:
            _pull_pixels(memory, stage, places, no)
        elif three and not channel:
            _multiply_pixels(memory, stage, places, yes, no)
        else:
            _multiply_pixels(memory, stage, places, three, channel > 0)
        channel += 3 if three else 1


@inlined
def _multiply_pixels(memory: Memory, stage: Any, places: Any, three: bool, adds: bool) -> None:
    (own, y, sheet), x, scratch, pitch = places, memory.x, memory.scratch, stage.pitch
    plane, step = stage.height * pitch, stage.height * (stage.width + pitch) * three
    for column in range(0, pitch, lanes(x)):
        red, green, blue = load(x, own + column), load(x, own + step + column), load(x, own + 2 * step + column)
        for at in range(column, plane, pitch):
            total = red * load(scratch, y + at)
            if three:
                total = add_product(total, green, load(scratch, y + plane + at))
                total = add_product(total, blue, load(scratch, y + 2 * plane + at))
            store(scratch, sheet + at, total + load(scratch, sheet + at) if adds else total)


@inlined
def _pull_pixels(memory: Memory, stage: Any, places: Any, three: bool) -> None:
    (own, y, sheet), x, scratch, pitch = places, memory.x, memory.scratch, stage.pitch
    plane, step = stage.height * pitch, stage.height * (stage.width + pitch) * three
    both, beside = len(memory.y_gradient) > 0, y + stage.planes * plane
    for column in range(0, pitch, lanes(x)):
        red, green, blue = load(x, own + column), load(x, own + step + column), load(x, own + 2 * step + column)
        reds = greens = blues = splat(x, 0)
        for at in range(column, plane, pitch):
            given = load(scratch, sheet + at)
            reds = add_product(reds, given, load(scratch, y + at))
            if three:
                greens = add_product(greens, given, load(scratch, y + plane + at))
                blues = add_product(blues, given, load(scratch, y + 2 * plane + at))
            if both:
                add(scratch, beside + at, given * red)
            if both and three:
                add(scratch, beside + plane + at, given * green)
                add(scratch, beside + 2 * plane + at, given * blue)
        add(memory.x_gradient, own + column, reds)
        add(memory.x_gradient, own + step + column, greens)
        add(memory.x_gradient, own + 2 * step + column, blues)


@inlined
def add(array: Any, at: int, vector: Any) -> None:
    store(array, at, load(array, at) + vector)


@inlined
def _halves(vector: Any, fits: Any) -> Any:
    """A polynomial from `_fit`, as two chains that the processor can run side by side."""
    (evens, odds), square = by_precision(vector, fits), vector * vector
    return add_product(polynomial(square, evens), vector, polynomial(square, odds))


@inlined
def _forward(memory: Memory, stage: Any, numbers: Any, places: Any, flags: Any) -> None:
    """A column of vectors takes two short loops, since the processor would stall on the roots in one long one."""
    x, tape, scratch, pitch, plane = memory.x, memory.tape, memory.scratch, stage.pitch, stage.height * stage.pitch
    (source, out, older, newer, own, y, taped), (windowed, relu, leaky, tracked) = places, flags
    scale, shift, sheet = splat(x, numbers[0]), splat(x, numbers[1]), plane + pitch
    gain, tangent_shift = splat(x, numbers[2]), splat(x, numbers[3])
    leak, rest, ring = splat(x, numbers[4]), splat(x, numbers[5]), 2 * (2 * plane + pitch)
    for column in range(0, pitch, lanes(x)):
        masks = load(scratch, pitch + column), load(scratch, 2 * pitch + column)
        for at in range(column, plane, pitch):
            total = _read(scratch, windowed, source + at, pitch, older + at, newer + at, masks)
            store(scratch, out + at, add_product(shift, scale, total))
            if tracked:
                carried = _read(
                    scratch, windowed, source + sheet + at, pitch, older + ring + at, newer + ring + at, masks
                )
                store(scratch, out + sheet + at, add_product(add_product(tangent_shift, gain, total), scale, carried))
    for column in range(0, pitch if relu else 0, lanes(x)):
        deviation = load(x, own + column) * load(scratch, column) * (0.5 / pi)
        inverse = load(x, own + stage.height * (stage.width + pitch) + column) * load(scratch, column)
        for at in range(column, plane, pitch):
            k, inverses = load(scratch, out + at), inverse * load(scratch, y + plane + at)
            size = minimum(absolute(k) * inverses, 1.0)
            square = 1.0 - size * size
            if tracked:
                square = where_above(square, by_precision(k, _PARALLEL), square, 0.0)
            sine, ratio = sqrt(square), _halves(size, _ANGLE)
            step = where_above(k, 0.0, 0.5, 0.0)
            slope = add_product(step, sine, where_above(k, 0.0, 0.0 - ratio, ratio))
            value = add_product(k * step, sine, deviation * load(scratch, y + at) - absolute(k) * ratio)
            store(tape, taped, slope)
            if leaky:
                value, slope = add_product(leak * k, rest, value), add_product(leak, rest, slope)
            store(scratch, out + at, value)
            if tracked:
                tangent = load(scratch, out + sheet + at)
                bend = where_above(square, 0.0, (0.5 / pi) * rest * tangent * inverses / sine, 0.0)
                store(tape, taped + lanes(x), bend)
                store(tape, taped + 2 * lanes(x), bend * (k * inverses))
                store(scratch, out + sheet + at, slope * tangent)
            taped += lanes(x) * (3 if tracked else 1)


@inlined
def _backward(memory: Memory, stage: Any, numbers: Any, places: Any, flags: Any) -> None:
    """The dual of a ReLU has the derivative `slope` in k, and y sin(angle) / (2 pi) in the deviation x."""
    x, tape, scratch, pitch, plane = memory.x, memory.tape, memory.scratch, stage.pitch, stage.height * stage.pitch
    (source, out, older, newer, own, y, taped), (windowed, relu, leaky, tracked) = places, flags
    scale, gain, sheet = splat(x, numbers[0]), splat(x, numbers[2]), plane + pitch
    leak, rest, ring = splat(x, numbers[4]), splat(x, numbers[5]), 2 * (2 * plane + pitch)
    both, beside = len(memory.y_gradient) > 0, stage.planes * plane
    for column in range(0, pitch, lanes(x)):
        masks, total = (load(scratch, pitch + column), load(scratch, 2 * pitch + column)), splat(x, 0)
        deviation = load(x, own + column) if relu else total
        for at in range(column, plane, pitch):
            k = tangent = _read(scratch, windowed, source + at, pitch, older + at, newer + at, masks)
            if tracked:
                tangent = _read(
                    scratch, windowed, source + sheet + at, pitch, older + ring + at, newer + ring + at, masks
                )
            if relu:
                slope = load(tape, taped)
                spread = k * _halves((slope - 0.25) * (slope - 0.25), _SINE)
                if leaky:
                    spread, slope = rest * spread, add_product(leak, rest, slope)
                k = k * slope
                if tracked:
                    k = add_product(k, tangent, load(tape, taped + lanes(x)))
                    spread, tangent = spread - tangent * load(tape, taped + 2 * lanes(x)), tangent * slope
                taped += lanes(x) * (3 if tracked else 1)
                total = add_product(total, spread, load(scratch, y + at))
                if both:
                    add(scratch, y + beside + at, spread * deviation)
            if tracked:
                store(scratch, out + at, add_product(scale * k, gain, tangent))
                store(scratch, out + sheet + at, scale * tangent)
            else:
                store(scratch, out + at, scale * k)
        if relu:
            add(memory.x_gradient, own + column, total)


def _with_constant_flags(work: Any) -> Any:
    """A pass over one sheet. Those through a plain ReLU get loops of their own, with no branch inside."""

    @apart
    def one_pass(memory: Memory, stage: Any, each: Any, numbers: Any, tracked: bool, places: Any) -> None:
        keep_apart()
        windowed, relu, leaky, no, yes = each.windowed > 0, each.relu >= 0, numbers[4] != 0, np.bool_(0), np.bool_(1)
        if leaky or not relu:
            work(memory, stage, numbers, places, (windowed, relu, leaky, tracked))
        elif tracked:
            work(memory, stage, numbers, places, (windowed, yes, no, yes))
        else:
            work(memory, stage, numbers, places, (windowed, yes, no, no))

    return one_pass


pass_forward, pass_backward = _with_constant_flags(_forward), _with_constant_flags(_backward)
