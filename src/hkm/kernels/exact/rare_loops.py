"""The operations that few networks have. They are compiled apart from `loops`, and only for those networks."""

from typing import Any

import numba
import numpy as np

from hkm.kernels.exact import duals
from hkm.kernels.exact.planner import AFFINE, OPERATION, POINT, SERIES, TASK, Program
from hkm.kernels.exact.stream_loops import first_input
from hkm.runtime import simd
from hkm.runtime.deferred import Deferred
from hkm.runtime.simd import absolute, add_product, get, inlined, onward, put, slot_lanes, slot_splat


@inlined
def is_rare(code: Any, formula: Any) -> Any:
    """Whether `rare` does an operation or, for a Point, its dual."""
    return (code == AFFINE) | (code == SERIES) | (formula == duals.MIXTURE)


@inlined
def _blurred(x: Any, numbers: Any, inverses: Any) -> Any:
    """E f(u) and E f'(u) of a mixture. For each scale r it leaves 1 / sqrt(x^2 + r^2) in `inverses`."""
    mean, slope = 0.0 * x + numbers[0], 0.0 * x + 0.5
    for i in range(len(numbers) // 3):
        scale, even, odd = numbers[3 * i + 1], numbers[3 * i + 2], numbers[3 * i + 3]
        inverse = duals.deviation(x * x + scale * scale)[1]
        put(inverses, i, inverse)
        mean, slope = mean + even * x * (x * inverse) / (1.0 + scale * inverse), slope + odd * inverse
    return mean, slope


@inlined
def mixture(k: Any, x: Any, y: Any, numbers: Any, scratch: Any) -> Any:
    """The dual of a `Mixture`, whose `numbers` are f(0), and then each scale with its even and odd weights times E |Z|.

    Two scales have a correlation sin(a), and add k (a - tan(a / 2)) for their even parts and a for their odd ones.
    The means are kept apart from that, and no other difference is taken, so that small variances keep their digits.
    `scratch` has a slot for each number.
    """
    count, gap = len(numbers) // 3, duals.gap_to_parallel(k, x, y)
    firsts, seconds = scratch, onward(scratch, count)
    (mean_x, slope_x), (mean_y, slope_y) = _blurred(x, numbers, firsts), _blurred(y, numbers, seconds)
    evens = slope = 0.5 * (slope_x + slope_y) - 0.25  # of s / 2, with itself and with the odd parts
    odds, span = mean_x * mean_y, gap + 2.0 * absolute(k)
    for i in range(count):
        over_x = get(firsts, i)
        signal, noise = x * over_x, numbers[3 * i + 1] * over_x
        for j in range(count):
            over_y = get(seconds, j)
            inverse, other = over_x * over_y, signal * (numbers[3 * j + 1] * over_y)
            cosine = simd.sqrt((gap * inverse) * (span * inverse) + (other * other + noise * noise))
            tangent = k * inverse / (1.0 + cosine)
            angle = duals.small_arctan(tangent) * 2.0
            even, odd = numbers[3 * i + 2] * numbers[3 * j + 2], numbers[3 * i + 3] * numbers[3 * j + 3]
            evens, slope = evens + even * (angle - tangent), slope + even * angle
            if odd != 0:
                odds, slope = odds + odd * angle, slope + odd * inverse / cosine
    return k * evens + odds, slope


def _operate(state: Any, rows: Any, columns: Any, x: Any, y: Any, paired: bool, step: Any, numbers: Any) -> None:
    """An Affine step, a Series by Horner's rule, or a mixture's dual on what its Point has left in place."""
    scratch, own = np.empty(len(numbers) * slot_lanes(state), state.dtype), numbers[3:]
    carried = step.tracked if step.code == POINT else step.carried
    for i in range(len(rows)):
        for j in range(len(columns)):
            out = rows[i].out + columns[j].out
            source = out if step.code == POINT else rows[i].a + columns[j].a
            k, tangent = get(state, source), get(state, source + 1 if carried else 0)
            p, q = rows[i].p + columns[j].p, rows[i].q + columns[j].q
            if step.code == AFFINE:
                value, tangent = numbers[0] * k + numbers[1], numbers[0] * tangent + (numbers[2] * k + numbers[3])
            elif step.code == SERIES:
                value = slope = slot_splat(state, 0)
                for n in range(step.count - 1, -1, -1):
                    slope = add_product(value, slope, k)
                    value = add_product(first_input(x, p + n, paired) * get(y, q + n), value, k)
                tangent = slope * tangent
            else:
                value, slope = mixture(k, first_input(x, p, paired), get(y, q), own, scratch)
                tangent = slope * tangent
            put(state, out, value)
            if step.tracked:
                put(state, out + 1, tangent)


def _arguments(floats: Any) -> tuple[Any, ...]:
    tasks = numba.from_dtype(TASK)[::1]
    return floats, tasks, tasks, floats, floats, numba.boolean, numba.from_dtype(OPERATION), floats


_DEFERRED = Deferred(_operate, _arguments)
rare = _DEFERRED.call


def load_rare(program: Program) -> None:
    """Make `rare` ready, if the program calls it."""
    if is_rare(program.operations["code"], program.operations["formula"]).any():
        _DEFERRED.load(program.numbers.dtype)
