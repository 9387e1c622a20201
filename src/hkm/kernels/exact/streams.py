"""A faster way for the CPU through a 3x3 convolution and its ReLU, where most networks spend their time.

Along a diagonal of the state, a window shares two of its three taps with the one before. So each axis becomes a
stream of events, each of which takes in one new tap and may give a result. The loop takes the row events two at a time,
first through the window sums and then through the ReLU: together those would need more registers than AVX2 has. Two
neighbouring steps can join in, and then never make a plane: the pixels' products before it, and a small pooling after.

The ordinary tasks of all these steps stay in the program, for other devices.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hkm.kernels.exact import duals
from hkm.kernels.exact.schedule import Layout
from hkm.kernels.exact.steps import COLUMNS, ROWS, SHORT, Mix, Pixels, Point, Step

# What the CPU does with an operation: run its tasks, skip it as part of a stream, or run its stream.
TASKS, ABSORBED, STREAM = range(3)
NOTHING, LATER = -1, 1

# `channels` is that of the pixels that the stream multiplies for itself, or 0 if it reads the state. `weight` is what
# the pooling gives each result, or 1.
ROLE = np.dtype([("kind", np.int32), ("channels", np.int32), ("pooled", np.int32), ("weight", np.float64)])

# As with tasks, a row's field and a column's add up. `tap` is the address of the new tap, or NOTHING for padding; for
# pixels it is their place in the second input's table, and `tap_p` that in the first's. `out` is the address of the
# result, or NOTHING, and `p` and `q` are the places of its deviations. `keep` is a mask: all ones to add the result to
# what is there, and 0, on both axes, to overwrite it.
EVENT = np.dtype([(name, np.int32) for name in ("tap", "tap_p", "out", "p", "q", "keep")])
# The column events that give a result, once more. `sums` is the place of their window's sums.
RESULT = np.dtype([(name, np.int32) for name in ("sums", "out", "p", "q", "keep")])

_CHANNELS = (1, 3)  # the loop unrolls the products of grey and of colour pixels
_MOST_POOLED = 16  # terms of a pooling. They are added one by one, and a longer sum would lose digits.
_LEAST_SLIDING = 0.5  # share of windows that follow on from the last. Any other costs three events.


class Streams(NamedTuple):
    """The streams of a program, and four areas of its scratch space that only they use."""

    roles: np.ndarray  # one for each operation
    row_starts: np.ndarray  # (times + 1, operations): where in `events` each time begins
    column_starts: np.ndarray
    events: np.ndarray
    result_starts: np.ndarray
    results: np.ndarray
    factors: np.ndarray  # for the start of the first input's table; see `duals.scaled_relu`
    spare: int  # a row that takes the results that nobody wants
    lines: int  # the last two rows of the pixels' products, interleaved
    blank: int  # a row of black pixels
    sums: int  # the window sums of two rows, interleaved: `length` of them for K, as many for T, and as many zeros
    length: int
    stop: int


def plan_streams(
    steps: list[Step], layout: Layout, places: Mapping[Step, int], dtype: np.dtype, *, measure: bool
) -> Streams:
    """Streams for those of `steps` that gain by one. A program that measures deviations has none."""
    roles = np.zeros(len(steps), ROLE)
    starts = tuple(np.zeros((len(clock), len(steps)), np.intp) for clock in layout.clocks)
    result_starts = np.zeros_like(starts[COLUMNS])
    events, results, factors = [np.empty(0, EVENT)], [np.empty(0, RESULT)], np.ones(0, dtype)
    readers = Counter(source for step in steps for source in step.inputs)
    only_reader = {source: step for step in steps for source in step.inputs if readers[source] == 1}
    pixel_row = 0
    for number, step in enumerate(steps):
        if measure or not _is_convolved_relu(step):
            continue
        axes = [_Diagonals(step, axis, layout) for axis in (ROWS, COLUMNS)]
        if min(axis.slides.mean() for axis in axes) < _LEAST_SLIDING:
            continue
        source = step.inputs[0]
        channels = source.channels if type(source) is Pixels and source in only_reader else 0
        channels = channels if channels in _CHANNELS else 0
        pooling = () if channels else _small_pooling(step, only_reader, layout)
        weight = np.prod([layout.courses[mix.axis][mix].weights[0] for mix in pooling])
        roles[number] = STREAM, channels, bool(pooling), weight
        for absorbed in (source,) if channels else pooling:
            roles["kind"][steps.index(absorbed)] = ABSORBED
        for axis in axes:
            times, new = axis.events(places[step], channels, pooling)
            starts[axis.axis][:, number] = sum(map(len, events)) + np.searchsorted(times, layout.clocks[axis.axis])
            events.append(new)
        result_starts[:, number] = sum(map(len, results)) + np.searchsorted(axes[COLUMNS].times, layout.clocks[COLUMNS])
        results.append(_results(times, new))
        own = np.tile(duals.relu_factors(weight, dtype), np.prod(step.extent))
        factors = np.pad(factors, (0, max(places[step] + len(own) - len(factors), 0)), constant_values=1)
        factors[places[step] : places[step] + len(own)] = own
        pixel_row = max(pixel_row, channels * source.extent[COLUMNS])
    lines = layout.slots + (layout.width if len(factors) else 0)
    length = 2 * int(np.diff(starts[COLUMNS], axis=0).max())
    sums = lines + length + pixel_row
    return Streams(
        roles=roles,
        row_starts=starts[ROWS],
        column_starts=starts[COLUMNS],
        events=np.concatenate(events),
        result_starts=result_starts,
        results=np.concatenate(results),
        factors=factors,
        spare=layout.slots,
        lines=lines,
        blank=lines + length,
        sums=sums,
        length=length,
        stop=sums + 3 * length,
    )


def _results(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    giving = np.flatnonzero(events["out"] != NOTHING)
    results = np.empty(len(giving), RESULT)
    results["sums"] = 2 * (giving - np.searchsorted(times, times[giving]))
    for name in ("out", "p", "q", "keep"):
        results[name] = events[name][giving]
    return results


def _is_convolved_relu(step: Step) -> bool:
    if not isinstance(step, Point) or duals.kind(step.dual) != duals.RELU:
        return False
    return all(window is not None and window.taps == SHORT for window in step.windows)


def _small_pooling(step: Step, only_reader: Mapping[Step, Step], layout: Layout) -> tuple[Mix, ...]:
    """The steps that pool `step` over rows and over columns, if each entry can be added straight to one sum."""
    across = only_reader.get(step)
    down = only_reader.get(across) if across else None
    if not (isinstance(across, Mix) and isinstance(down, Mix) and (down.axis, across.axis) == (ROWS, COLUMNS)):
        return ()
    # The sums start before their own time in the columns, so each needs a place that no other column takes.
    if down.along.taps * across.along.taps > _MOST_POOLED or layout.courses[ROWS][down].brief:
        return ()
    for mix in (down, across):
        course = layout.courses[mix.axis][mix]
        read_once = len(course.readers) == len(layout.courses[mix.axis][step].pairs)
        if not read_once or course.weights.min() != course.weights.max() or course.weights[0] <= 0:
            return ()
    return down, across


class _Diagonals:
    """The pairs of a step on one axis, in the order of their times, and within a time along each diagonal."""

    def __init__(self, step: Step, axis: int, layout: Layout) -> None:
        self.step, self.axis, self.layout = step, axis, layout
        course, window = layout.courses[axis][step], step.window(axis)
        assert window is not None
        p, q = np.divmod(course.pairs, step.extent[axis])
        self.order = np.lexsort((p, (q - p) % step.extent[axis], course.ready))
        self.p, self.q, self.times = p[self.order], q[self.order], course.ready[self.order]
        inside = window.weights[self.p] * window.weights[self.q] != 0
        self.taps = np.where(inside, window.cells[self.p] * window.length + window.cells[self.q], NOTHING)
        self.opens = np.diff(self.times, prepend=-1) > 0
        self.slides = np.append(False, (self.taps[1:, :-1] == self.taps[:-1, 1:]).all(axis=1)) & ~self.opens

    def events(self, place: int, channels: int, pooling: tuple[Mix, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The time of each event, and the events. `place` is where the step's deviations start in a table."""
        restarts = np.flatnonzero(~self.slides)
        counts = np.where(self.slides, 1, SHORT)
        if self.axis == ROWS:  # a blank event makes the count even
            counts[restarts] += np.diff(restarts, append=len(counts)) % 2
        results = np.cumsum(counts) - 1
        taps = np.full(counts.sum(), NOTHING)
        taps[results] = self.taps[:, -1]
        taps[results[restarts, None] + np.arange(1 - SHORT, 0)] = self.taps[restarts, :-1]

        events = np.zeros(len(taps), EVENT)
        events["tap"], events["tap_p"] = self._locate(taps, channels)
        events["out"] = NOTHING
        events["out"][results], events["keep"][results] = self._targets(pooling)
        start, stride = (place, 2 * self.step.extent[COLUMNS]) if self.axis == ROWS else (0, 2)
        events["p"][results], events["q"][results] = start + stride * self.p, start + stride * self.q
        return np.repeat(self.times, counts), events

    def _locate(self, taps: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """The fields `tap` and `tap_p` for these pairs of the step's input."""
        source, inside = self.step.inputs[0], taps != NOTHING
        if channels:
            stride = channels * source.extent[COLUMNS] if self.axis == ROWS else channels
            p, q = np.divmod(taps, source.extent[self.axis])
            return np.where(inside, stride * q, NOTHING), stride * p * inside
        index = np.searchsorted(self.layout.courses[self.axis][source].pairs, taps)
        return np.where(inside, self.layout.addresses[self.axis][source][index], NOTHING), np.zeros_like(taps)

    def _targets(self, pooling: tuple[Mix, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The fields `out` and `keep` of each pair."""
        addresses = self.layout.addresses[self.axis]
        if not pooling:
            return addresses[self.step][self.order], np.zeros_like(self.order)
        course = self.layout.courses[self.axis][pooling[self.axis]]
        sums = course.readers[np.argsort(course.sources[0])][self.order]
        keep, writes = np.full(len(sums), LATER), np.arange(len(sums))
        if self.axis == COLUMNS:  # neighbours with one sum are first added together
            writes = writes[np.append((np.diff(sums) != 0) | self.opens[1:], True)]
        keep[writes] = -1
        keep[writes[np.unique(sums[writes], return_index=True)[1]]] = 0
        return addresses[pooling[ROWS]][sums], keep
