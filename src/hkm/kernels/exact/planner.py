"""Which pairs of positions each step needs, when it computes them, and where it keeps them.

The two axes are planned apart. Going backwards, a step needs the pairs that later ones read: only p = q if nothing
pools later. Going forwards, the pairs of input cells are released one offset q - p at a time, and every other pair
is ready when all that it reads is. A convolution keeps offsets apart, so a plane of one row offset and one column
offset passes through all of them while it is in cache. A pooling adds each plane to its sums as it comes. Space
is reused once its last reader is done, so the positions-by-positions state never exists at once.

The result is a `Program` of plain tables, which says nothing of how a device runs them.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hkm.kernels.exact import duals
from hkm.kernels.exact.steps import COLUMNS, ROWS, SHORT, Blend, Mix, Pixels, Point, Step, Whole, upstream
from hkm.runtime.errors import InputError

MAX_TERMS = 1 << 26
_AMPLE_SLOTS = 1 << 19

PIXELS, WHOLE, MIX_ROWS, MIX_COLUMNS, BLEND, POINT = range(6)

# One step. Its numbers are numbers[start:stop]. `tracked` and `carried` say whether it and its input hold T.
OPERATION = np.dtype([(name, np.int32) for name in ("code", "formula", "start", "stop", "count", "tracked", "carried")])

# One pair of one step on one axis. An address in the scratch space is a row's plus a column's: that of the result
# is `out`, and those of what it reads are a, b and c, or nothing: row 0, all zeros, or column -1. `p` and `q` add up likewise to
# places in the two inputs' tables. Along a Mix's own axis the terms are terms[a:b], and c says to add to the result.
TASK = np.dtype([(name, np.int32) for name in ("out", "a", "b", "c", "p", "q")])


class Program(NamedTuple):
    """For each row time, each column time and each operation: do its row tasks on its column tasks.

    Addresses count slots, each of which holds one number for every pair of inputs that is being computed.
    """

    operations: np.ndarray
    row_starts: np.ndarray  # (times + 1, operations): where in `tasks` each time begins
    column_starts: np.ndarray
    tasks: np.ndarray
    terms: np.ndarray
    weights: np.ndarray  # one for each term
    numbers: np.ndarray
    slots: int
    result: int  # the address of the last step's K, before its T
    tracked: bool  # whether that T is there; it is 0 if not
    measures: bool  # whether it adds to the inputs' tables
    work: float  # roughly the arithmetic operations for a pair of inputs


@dataclass
class _Course:
    """One step on one axis. Each pair is first written at `born`, whole at `ready`, and last read at `spent`."""

    pairs: np.ndarray
    born: np.ndarray
    ready: np.ndarray
    spent: np.ndarray
    readers: np.ndarray  # for each term, the index of its own pair
    sources: list[np.ndarray]  # for each input and term, the index of the input's pair
    times: np.ndarray  # for each term, when it is read
    weights: np.ndarray

    @property
    def brief(self) -> bool:
        return bool((self.born == self.spent).all())


def plan(targets: list[Step], places: Mapping[Step, int], dtype: np.dtype, *, ntk: bool, measure: bool) -> Program:
    """A program for the pairs p = q of `targets`.

    `places` says where in an input's table the deviations of each dual start, and which of the matrices computed
    beforehand each Whole step takes. With `measure` both inputs are the same, and the targets fill in their places.
    """
    steps = upstream(targets)
    tracks: dict[Step, int] = {}
    for step in steps:
        starts = step.trained if isinstance(step, Point) else isinstance(step, Whole) and step.module is not None
        tracks[step] = max([2 if ntk and starts else 1, *(tracks[source] for source in step.inputs)])
    columns = _schedule(steps, targets, COLUMNS, singly=False)
    layout = _Layout(steps, tracks, _schedule(steps, targets, ROWS, singly=False), columns)
    if layout.slots > _AMPLE_SLOTS:
        # Reflected edges join offsets, so rows wait for one another. Then it is better to release them one by one.
        singly = _Layout(steps, tracks, _schedule(steps, targets, ROWS, singly=True), columns)
        layout = singly if singly.slots < 0.7 * layout.slots else layout
    return _write(steps, set(targets) if measure else set(), layout, places, dtype)


def _needs(steps: list[Step], targets: list[Step], axis: int) -> dict[Step, np.ndarray]:
    wanted = defaultdict(list, {step: [np.arange(step.extent[axis]) * (step.extent[axis] + 1)] for step in targets})
    needs, terms = {}, 0
    for step in reversed(steps):
        needs[step] = read = _distinct(np.concatenate(wanted.pop(step)))
        window = step.window(axis)
        terms += len(read) * (1 if window is None else window.taps)
        if terms > MAX_TERMS:
            raise InputError(
                f"An exact kernel that pools over an axis of {max(each.extent[axis] for each in steps):,} cells needs "
                f"a plan of more than {MAX_TERMS:,} terms for this network. Use shorter inputs, strides, Flatten() "
                "in place of pooling, or hkm.NetworkFeatures."
            )
        read = read if window is None else window.reads(read)[1]
        for source in step.inputs:
            wanted[source].append(read)
    return needs


def _distinct(numbers: np.ndarray) -> np.ndarray:
    numbers = np.sort(numbers)
    return numbers[np.diff(numbers, prepend=-1) > 0]


def _schedule(steps: list[Step], targets: list[Step], axis: int, *, singly: bool) -> dict[Step, _Course]:
    needs = _needs(steps, targets, axis)
    courses: dict[Step, _Course] = {}
    for step in steps:
        pairs, window = needs[step], step.window(axis)
        readers, read, weights = window.reads(pairs) if window else (np.arange(len(pairs)), pairs, np.ones(len(pairs)))
        sources = [np.searchsorted(needs[source], read).astype(np.int32) for source in step.inputs]
        arrivals = [courses[source].ready[index] for source, index in zip(step.inputs, sources)]
        times = np.max(arrivals, axis=0) if arrivals else _release(pairs, step.extent[axis], singly=singly)
        firsts = np.flatnonzero(np.diff(readers, prepend=-1))
        ready = np.maximum.reduceat(times, firsts)
        times = times if isinstance(step, Mix) else ready[readers]
        born = np.minimum.reduceat(times, firsts)
        courses[step] = _Course(pairs, born, ready, ready.copy(), readers, sources, times, weights)
        for source, index in zip(step.inputs, sources):
            np.maximum.at(courses[source].spent, index, times)
    return courses


def _release(pairs: np.ndarray, length: int, *, singly: bool) -> np.ndarray:
    """When each pair of input cells is computed. Offsets wrap around, as circular padding needs."""
    p, q = np.divmod(pairs, length)
    offsets = (q - p) % length
    order = offsets * length + p if singly else offsets
    return np.searchsorted(_distinct(order), order).astype(np.int32)


def _reuse(born: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """The fewest slots for things that live from `born` to `spent`: a newcomer takes the one vacated longest ago."""
    arrivals = np.argsort(born, kind="stable")
    departures = arrivals[np.argsort(spent[arrivals], kind="stable")]
    gone = np.searchsorted(spent[departures], born[arrivals])
    peak = int(np.max(np.arange(1, len(born) + 1) - gone))
    first_holder = np.arange(len(born))
    first_holder[arrivals[peak:]] = departures[: len(born) - peak]
    while not np.array_equal(earlier := first_holder[first_holder], first_holder):
        first_holder = earlier
    ranks = np.empty(len(born), np.int32)
    ranks[arrivals] = np.arange(len(born))
    return ranks[first_holder]


class _Layout:
    """The address on each axis of every pair of every step."""

    def __init__(self, steps: list[Step], tracks: dict[Step, int], *courses: dict[Step, _Course]) -> None:
        self.tracks, self.courses = tracks, courses
        self.addresses: tuple[dict[Step, np.ndarray], ...] = ({}, {})
        sizes = {step: self._arrange(step) for step in steps}
        self.slots = max(int(columns.max()) for columns in self.addresses[COLUMNS].values()) + 2  # the row of zeros
        # A plane that is spent as soon as it is made gives way to a later step's.
        passing = {step for step in steps[:-1] if all(course[step].brief for course in courses)}
        plane = max((sizes[step] for step in passing), default=0)
        last_reader = {source: step for step in steps for source in step.inputs}
        starts: dict[Step, int] = {}
        vacant: list[int] = []
        for step in steps:
            if step in passing and vacant:
                starts[step] = vacant.pop()
            else:
                starts[step] = self.slots
                self.slots += plane if step in passing else sizes[step]
            self.addresses[ROWS][step] += starts[step]
            vacant += [
                starts[each] for each in dict.fromkeys(step.inputs) if each in passing and last_reader[each] is step
            ]

    def _arrange(self, step: Step) -> int:
        """Lay one step out from address 0, and return its size. A row that outlives its time keeps every column."""
        rows, columns = (course[step] for course in self.courses)
        spent = columns.spent if rows.brief else np.full_like(columns.spent, columns.spent.max())
        self.addresses[COLUMNS][step] = across = self.tracks[step] * _reuse(columns.born, spent)
        # An odd stride spreads a column over all the sets of a cache.
        stride = (int(across.max()) + self.tracks[step]) | 1
        self.addresses[ROWS][step] = down = stride * _reuse(rows.born, rows.spent).astype(np.int64)
        return int(down.max()) + stride


def _write(
    steps: list[Step], measured: set[Step], layout: _Layout, places: Mapping[Step, int], dtype: np.dtype
) -> Program:
    operations: list[tuple[int, ...]] = []
    numbers: list[float] = []
    tasks: list[np.ndarray] = []
    starts: tuple[list[np.ndarray], ...] = ([], [])
    terms, weights = [np.empty(0, np.int32)], [np.empty(0, dtype)]
    clocks = [np.arange(max(int(course.ready.max()) for course in axis.values()) + 2) for axis in layout.courses]
    for step in steps:
        code, formula, own = _describe(step, dtype)
        carried = sum((layout.tracks[source] - 1) << bit for bit, source in enumerate(step.inputs))
        count = step.channels if isinstance(step, Pixels) else places[step] if code == WHOLE else step in measured
        operations.append(
            (code, formula, len(numbers), len(numbers) + len(own), count, layout.tracks[step] - 1, carried)
        )
        numbers += own
        for axis in (ROWS, COLUMNS):
            if isinstance(step, Mix) and step.axis == axis:
                times, new, addresses, factors = _sum_tasks(step, layout, sum(map(len, terms)))
                terms.append(addresses.astype(np.int32))
                weights.append(factors.astype(dtype))
            else:
                times, new = _pair_tasks(step, axis, layout, places.get(step, 0))
            starts[axis].append(sum(map(len, tasks)) + np.searchsorted(times, clocks[axis]))
            tasks.append(new)
    with np.errstate(over="ignore"):
        constants = np.array(numbers, dtype)
    return Program(
        np.array(operations, OPERATION),
        np.stack(starts[ROWS], axis=1),
        np.stack(starts[COLUMNS], axis=1),
        np.concatenate(tasks),
        np.concatenate(terms),
        np.concatenate(weights),
        constants,
        layout.slots,
        int(sum(addresses[steps[-1]][0] for addresses in layout.addresses)),
        layout.tracks[steps[-1]] == 2,
        bool(measured),
        sum(_work(step, layout, dtype) for step in steps),
    )


def _describe(step: Step, dtype: np.dtype) -> tuple[int, int, list[float]]:
    """The code, the formula and the numbers of a step's operation."""
    match step:
        case Point():
            return (
                POINT,
                duals.kind(step.dual),
                [step.scale, step.shift, step.trained, *duals.constants(step.dual, dtype)],
            )
        case Mix():
            return MIX_ROWS if step.axis == ROWS else MIX_COLUMNS, duals.NONE, []
        case Blend():
            return BLEND, duals.NONE, list(step.weights)
    return PIXELS if isinstance(step, Pixels) else WHOLE, duals.NONE, []


def _pair_tasks(step: Step, axis: int, layout: _Layout, place: int) -> tuple[np.ndarray, np.ndarray]:
    """One task for each pair, in the order of their times."""
    course, addresses = layout.courses[axis][step], layout.addresses[axis]
    tasks = np.zeros(len(course.pairs), TASK)
    tasks["out"] = addresses[step]
    nothing = 0 if axis == ROWS else -1
    reads = np.full((len(tasks), SHORT), nothing, np.int32)
    taps = np.arange(len(course.readers)) - np.searchsorted(course.readers, course.readers)
    for number, (source, index) in enumerate(zip(step.inputs, course.sources)):
        reads[course.readers, taps + number] = np.where(course.weights != 0, addresses[source][index], nothing)
    tasks["a"], tasks["b"], tasks["c"] = reads.T
    stride = step.channels if isinstance(step, Pixels) else 2
    for side, cells in zip("pq", np.divmod(course.pairs, step.extent[axis])):
        tasks[side] = place + cells * stride * step.extent[COLUMNS] if axis == ROWS else cells * stride
    order = np.argsort(course.ready, kind="stable")
    return course.ready[order], tasks[order]


def _sum_tasks(step: Mix, layout: _Layout, first_term: int) -> tuple[np.ndarray, ...]:
    """One task for each pair and each time at which some of its terms arrive; then those terms and their weights."""
    course, addresses = layout.courses[step.axis][step], layout.addresses[step.axis]
    order = np.argsort(course.times, kind="stable")
    times, readers = course.times[order], course.readers[order]
    firsts = np.flatnonzero(np.diff(times, prepend=-1) | np.diff(readers, prepend=-1))
    times, readers = times[firsts], readers[firsts]
    tasks = np.zeros(len(firsts), TASK)
    tasks["out"], tasks["c"] = addresses[step][readers], times > course.born[readers]
    tasks["a"], tasks["b"] = first_term + firsts, first_term + np.append(firsts[1:], len(order))
    return times, tasks, addresses[step.inputs[0]][course.sources[0][order]], course.weights[order]


def _work(step: Step, layout: _Layout, dtype: np.dtype) -> float:
    rows, columns = (course[step] for course in layout.courses)
    each = 2.0 * step.channels if isinstance(step, Pixels) else 3.0 * layout.tracks[step]
    dual = duals.work(step.dual, dtype) * len(rows.pairs) if isinstance(step, Point) else 0
    return (each * len(rows.readers) + dual) * len(columns.pairs if isinstance(step, Point) else columns.readers)
