"""The fused loop for signals: a vector holds 16 templates, and the samples are read in place, with no patches.

Every position goes through the same arithmetic, so a shifted signal gives the same responses.
"""

from typing import Any, NamedTuple

import numpy as np

from hkm.runtime.jit import jit
from hkm.runtime.simd import inlined, lanes, load, maximum, splat, store, where_above

ZERO, CIRCULAR, REFLECT = range(3)
STEPS, RAMPS, WINS = range(3)  # the sums that are kept for each template, in a plane each
PLANES = 3
RUN = 32  # positions whose responses are held at a time
OVERRUN = 3  # positions that are read past the end of a run, since they go four at a time


class Bank(NamedTuple):
    """Convolutions, as panels of 16 templates. `rivals` panels in a row make a pack, and compete lane by lane."""

    convs: np.ndarray  # (convs, 5): half the smoothing window, padding before and after, first and last + 1 panel
    firsts: np.ndarray  # (panels + 1,) where each panel's taps start
    taps: np.ndarray  # offsets into the padded signal, at position 0
    weights: np.ndarray  # (taps, 16)
    bias: np.ndarray  # (panels, 16)
    rivals: int
    edge: int


@jit(reorder=False)
def scan(
    items: np.ndarray, cells: np.ndarray, bank: Bank, padded: np.ndarray, responses: np.ndarray, out: np.ndarray
) -> None:
    """For each range of positions in `cells`, add its steps, ramps and wins to `out` (n, cells, PLANES, lanes)."""
    step, zero, width, channels = lanes(out), splat(out, 0), out.shape[3], items.shape[2]
    convs, firsts, taps, weights, bias, rivals, edge = bank
    for item in range(len(items)):
        for conv in range(len(convs)):
            _prepare(items, item, convs[conv, 0], convs[conv, 1], convs[conv, 2] + OVERRUN, edge, padded)
            for cell in range(len(cells)):
                for start in range(cells[cell, 0], cells[cell, 1], RUN):
                    size = min(RUN, cells[cell, 1] - start)
                    for pack in range(convs[conv, 3], convs[conv, 4], rivals):
                        for panel in range(pack, pack + rivals):
                            own = (1 + panel - pack) * RUN * step
                            for row in range(0, size, 4):
                                a = b = c = d = load(bias, panel * step)
                                for tap in range(firsts[panel], firsts[panel + 1]):
                                    weight = load(weights, tap * step)
                                    at = (start + row) * channels + taps[np.uintp(tap)]
                                    a += weight * padded[np.uintp(at)]
                                    b += weight * padded[np.uintp(at + channels)]
                                    c += weight * padded[np.uintp(at + 2 * channels)]
                                    d += weight * padded[np.uintp(at + 3 * channels)]
                                _store_four(responses, own + row * step, a, b, c, d)
                        for row in range(0, size, 4):  # the first rows get the largest response among the rivals
                            a = b = c = d = splat(out, -np.inf)
                            for rival in range(rivals):
                                at = ((1 + rival) * RUN + row) * step
                                a, b = maximum(a, load(responses, at)), maximum(b, load(responses, at + step))
                                c = maximum(c, load(responses, at + 2 * step))
                                d = maximum(d, load(responses, at + 3 * step))
                            _store_four(responses, row * step, a, b, c, d)
                        for panel in range(pack, pack + rivals):
                            own = (1 + panel - pack) * RUN * step
                            steps = ramps = wins = zero
                            for row in range(size):
                                response = load(responses, own + row * step)
                                steps += where_above(response, zero, 1, zero)
                                ramps += maximum(response, zero)
                                wins += where_above(load(responses, row * step), response, zero, 1)
                            at = (item * len(cells) + cell) * PLANES * width + panel * step
                            store(out, at, load(out, at) + steps)
                            store(out, at + RAMPS * width, load(out, at + RAMPS * width) + ramps)
                            store(out, at + WINS * width, load(out, at + WINS * width) + wins)


@inlined
def _store_four(array: np.ndarray, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(array, at, a)
    store(array, at + lanes(array), b)
    store(array, at + 2 * lanes(array), c)
    store(array, at + 3 * lanes(array), d)


@jit(reorder=False)
def _prepare(items: np.ndarray, item: int, half: int, before: int, after: int, edge: int, padded: np.ndarray) -> None:
    """Write the item's moving means over 2 * half + 1 samples, and their padding."""
    _, length, channels = items.shape
    for channel in range(channels):
        total, count = 0.0, 0
        for at in range(-2 * half, length):
            entering, leaving = _source(at + half, length, edge), _source(at - half, length, edge)
            if entering >= 0:
                total += items[item, entering, channel]
                count += 1
            if at >= 0:
                padded[(before + at) * channels + channel] = total / count
                if leaving >= 0:
                    total -= items[item, leaving, channel]
                    count -= 1
        for place in range(before + after):
            at = place if place < before else place + length
            source = _source(at - before, length, edge)
            padded[at * channels + channel] = padded[(before + source) * channels + channel] if source >= 0 else 0


@jit(reorder=False, inline=True)
def _source(at: int, length: int, edge: int) -> int:
    """The sample that stands at a position inside or outside the signal; -1 for a padding zero."""
    if 0 <= at < length:
        return at
    if edge == ZERO:
        return -1
    period = length if edge == CIRCULAR else max(2 * length - 2, 1)
    phase = at % period
    return phase if phase < length else period - phase
