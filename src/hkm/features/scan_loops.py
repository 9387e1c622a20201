"""The fused loop for signals: a vector holds 16 templates, and the samples are read in place, with no patches.

Every position goes through the same arithmetic, so a shifted signal gives the same responses.
"""

from typing import NamedTuple

import numpy as np

from hkm.runtime.jit import jit
from hkm.runtime.simd import (
    add_product,
    floats,
    inlined,
    lanes,
    load,
    maximum,
    no_counts,
    skip,
    splat,
    store,
    store_six,
    tally,
)

ZERO, CIRCULAR, REFLECT = range(3)
STEPS, RAMPS, WINS = range(3)  # the sums that are kept for each template, in a plane each
PLANES = 3
TOGETHER = 6  # positions whose sums are in the registers; the last few of a run may lie past its end
RUN = 8 * TOGETHER  # positions whose responses are held at a time, in the nearest cache


class Bank(NamedTuple):
    """Convolutions, as panels of 16 templates. `rivals` panels in a row make a pack, and compete lane by lane."""

    means: np.ndarray  # (moving means, 4): half the window, the padding that is read, first and last + 1 panel
    firsts: np.ndarray  # (panels + 1,) where each panel's taps start
    weights: np.ndarray  # (taps, 16)
    bias: np.ndarray  # (panels, 16)
    rivals: int
    edge: int
    ramps: bool  # whether that plane is wanted


class Scratch(NamedTuple):
    """What the loop needs for signals of one length."""

    taps: np.ndarray  # offsets into the flat `padded`, at position 0
    margin: int  # where the first sample lies in a row of `padded`
    padded: np.ndarray  # (channels, padded length), zeros at first
    totals: np.ndarray  # (channels, length + the widest window) float64 running sums
    responses: np.ndarray  # (1 + rivals, RUN, 16), flat: the largest among the rivals, then each one's


@jit(reorder=False, allocates=False)
def scan(items: np.ndarray, cells: np.ndarray, bank: Bank, scratch: Scratch, flat: np.ndarray, out: np.ndarray) -> None:
    """For each range of positions in `cells`, add its steps, ramps and wins to `out` (n, cells, PLANES, lanes).

    `flat` is the scratch's `padded` as one row.
    """
    step, width, responses = lanes(out), out.shape[3], scratch.responses
    for item in range(len(items)):
        _add_up(items[item], bank.edge, scratch.totals)
        for mean in bank.means:
            _prepare(items[item], mean[0], mean[1], bank.edge, scratch)
            for pack in range(mean[2], mean[3], bank.rivals):
                for cell in range(len(cells)):
                    for start in range(cells[cell, 0], cells[cell, 1], RUN):
                        size = min(RUN, cells[cell, 1] - start)
                        for rival in range(bank.rivals):
                            own = skip(responses, (1 + rival) * RUN * step)
                            _respond(skip(flat, start), size, bank, scratch.taps, pack + rival, own)
                        _compete(responses, size, bank.rivals)
                        for rival in range(bank.rivals):
                            at = (item * len(cells) + cell) * PLANES * width + (pack + rival) * step
                            _count(responses, skip(responses, (1 + rival) * RUN * step), size, bank.ramps, out, at)


@inlined
def _respond(samples: np.ndarray, size: int, bank: Bank, taps: np.ndarray, panel: int, responses: np.ndarray) -> None:
    """One panel's responses at `size` positions."""
    step, weights = lanes(responses), bank.weights
    for row in range(0, size, TOGETHER):
        a = b = c = d = e = f = load(bank.bias, panel * step)
        for tap in range(bank.firsts[panel], bank.firsts[panel + 1]):
            weight, own = load(weights, tap * step), skip(samples, row + taps[np.uintp(tap)])
            a = add_product(a, weight, splat(own, own[0]))
            b = add_product(b, weight, splat(own, own[1]))
            c = add_product(c, weight, splat(own, own[2]))
            d = add_product(d, weight, splat(own, own[3]))
            e = add_product(e, weight, splat(own, own[4]))
            f = add_product(f, weight, splat(own, own[5]))
        store_six(responses, row * step, step, (a, b, c, d, e, f))


@inlined
def _compete(responses: np.ndarray, size: int, rivals: int) -> None:
    """Give the first plane the largest response among the rivals."""
    step = lanes(responses)
    for row in range(0, size, 2):
        a = b = splat(responses, -np.inf)
        for rival in range(rivals):
            at = ((1 + rival) * RUN + row) * step
            a, b = maximum(a, load(responses, at)), maximum(b, load(responses, at + step))
        store(responses, row * step, a)
        store(responses, (row + 1) * step, b)


@inlined
def _count(best: np.ndarray, own: np.ndarray, size: int, with_ramps: bool, out: np.ndarray, at: int) -> None:
    """Add one panel's sums over `size` positions to `out`, from `at` on."""
    step, zero, width = lanes(out), splat(out, 0), out.shape[3]
    steps = losses = no_counts(zero)
    for row in range(size):
        response = load(own, row * step)
        steps, losses = tally(steps, response, zero), tally(losses, load(best, row * step), response)
    store(out, at, load(out, at) + floats(steps))
    store(out, at + WINS * width, load(out, at + WINS * width) + (size - floats(losses)))
    if with_ramps:
        ramps = zero
        for row in range(size):
            ramps += maximum(load(own, row * step), zero)
        store(out, at + RAMPS * width, load(out, at + RAMPS * width) + ramps)


@jit(reorder=False, allocates=False)
def _add_up(item: np.ndarray, edge: int, totals: np.ndarray) -> None:
    """The running sums of the item, padded on both sides by half the widest window."""
    length, channels = item.shape
    half = (totals.shape[1] - length) // 2
    for channel in range(channels if half else 0):
        total = totals[channel, 0] = 0.0
        for at in range(length + 2 * half):
            source = _source(at - half, length, edge)
            total += item[source, channel] if source >= 0 else 0
            totals[channel, at + 1] = total


@jit(reorder=False, allocates=False)
def _prepare(item: np.ndarray, half: int, reach: int, edge: int, scratch: Scratch) -> None:
    """Write the item's moving means over 2 * half + 1 samples, and `reach` samples of padding on each side."""
    (length, channels), margin = item.shape, scratch.margin
    first = (scratch.totals.shape[1] - length) // 2 - half
    for channel in range(channels):
        padded, totals = scratch.padded[channel], scratch.totals[channel]
        means, low, high = padded[margin:], totals[first:], totals[first + 2 * half + 1 :]
        if not half:
            for at in range(length):
                means[at] = item[at, channel]
        else:
            for at in range(length):
                outside = max(half - at, 0) + max(at + half + 1 - length, 0) if edge == ZERO else 0
                means[at] = (high[at] - low[at]) / np.int32(2 * half + 1 - outside)
        for place in range(0 if edge == ZERO else reach):
            padded[margin - 1 - place] = means[_source(-1 - place, length, edge)]
            means[length + place] = means[_source(length + place, length, edge)]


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
