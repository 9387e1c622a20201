"""Which pairs of positions each step needs, when it computes them, and where it keeps them.

The two axes are planned apart. Going backwards, a step needs the pairs that later ones read: only p = q if nothing
pools later. Going forwards, the pairs of input cells are released one offset q - p at a time, and every other pair
is ready when all that it reads is. A convolution keeps offsets apart, so a plane of one row offset and one column
offset passes through all of them while it is in cache. A pooling adds each plane to its sums as it comes. Space
is reused once its last reader is done, so the positions-by-positions state never exists at once.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hkm.kernels.exact.steps import COLUMNS, ROWS, Mix, Step, Window
from hkm.runtime.errors import InputError
from hkm.runtime.resources import check_room, current

MAX_TERMS = 1 << 26
_TERM_BYTES = 55  # measured, at the peak of planning
_AMPLE_SLOTS = 1 << 19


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


def lay_out(steps: list[Step], targets: list[Step], tracks: dict[Step, int]) -> "Layout":
    """Times and addresses for the pairs p = q of `targets`. A pair of a step takes as many slots as its `tracks`."""
    for axis in (ROWS, COLUMNS):
        _check_size(steps, axis, _least_terms(steps, targets, axis))
    columns = _schedule(steps, targets, COLUMNS, singly=False)
    layout = Layout(steps, tracks, _schedule(steps, targets, ROWS, singly=False), columns)
    if layout.slots <= _AMPLE_SLOTS:
        return layout
    # Reflected edges join offsets, so rows wait for one another. Then it is better to release them one by one.
    singly = Layout(steps, tracks, _schedule(steps, targets, ROWS, singly=True), columns)
    return singly if singly.slots < 0.7 * layout.slots else layout


def _least_terms(steps: list[Step], targets: list[Step], axis: int) -> int:
    """A lower bound on the terms of a plan, in time that grows with the cells and not with their pairs.

    Each step's cells are put in groups, such that it needs every pair within a group. A target's groups are its
    single cells.
    """

    def pairs(groups: np.ndarray) -> int:
        return int(np.sum(np.unique(groups[groups >= 0], return_counts=True)[1] ** 2))

    found = defaultdict(list, {step: [np.arange(step.extent[axis])] for step in targets})
    terms = 0
    for step in reversed(steps):
        groups, window = max(found.pop(step), key=pairs), step.window(axis)
        terms += pairs(groups) * (1 if window is None else window.taps)
        for source in step.inputs:
            found[source].append(groups if window is None else _groups_read(window, groups))
    return terms


def _groups_read(window: Window, groups: np.ndarray) -> np.ndarray:
    """Groups of a window's input cells, given those of its output cells. A cell in no group has -1.

    All that a pooling reads for one group is a group. A convolution makes one for each tap, and a cell that several
    taps read goes to the tap that reads the most.
    """
    used = (window.weights != 0) & (groups >= 0)[:, None]
    numbers, taps = np.unique(groups, return_inverse=True)[1][:, None], np.arange(used.shape[1])
    labels = numbers * len(taps) + (np.zeros_like(taps) if window.independent else taps)
    read = np.full(window.length, -1)
    for chosen in (used, used & (taps == used.sum(axis=0).argmax())):
        read[window.cells[chosen]] = labels[chosen]
    return read


def _check_size(steps: list[Step], axis: int, terms: int) -> None:
    if terms > MAX_TERMS:
        raise InputError(
            f"An exact kernel that pools over an axis of {max(step.extent[axis] for step in steps):,} cells needs "
            f"a plan of more than {MAX_TERMS:,} terms for this network. Use shorter inputs, strides, Flatten() "
            "in place of pooling, or hkm.NetworkFeatures."
        )
    if terms * _TERM_BYTES > current().memory:
        check_room("Planning this exact kernel", terms * _TERM_BYTES, "use smaller inputs")


def _needs(steps: list[Step], targets: list[Step], axis: int) -> dict[Step, np.ndarray]:
    """The pairs that each step must compute, in increasing order."""
    wanted = defaultdict(list, {step: [np.arange(step.extent[axis]) * (step.extent[axis] + 1)] for step in targets})
    needs, terms = {}, 0
    for step in reversed(steps):
        needs[step] = pairs = _distinct(np.concatenate(wanted.pop(step)))
        window = step.window(axis)
        terms += len(pairs) * (1 if window is None else window.taps)
        _check_size(steps, axis, terms)
        read = pairs if window is None else window.reads(pairs)[1]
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


class Layout:
    """The address on each axis of every pair of every step."""

    def __init__(self, steps: list[Step], tracks: dict[Step, int], *courses: dict[Step, _Course]) -> None:
        self.tracks, self.courses = tracks, courses
        self.addresses: tuple[dict[Step, np.ndarray], ...] = ({}, {})
        sizes = {step: self._arrange(step) for step in steps}
        self.clocks = [np.arange(max(int(course.ready.max()) for course in axis.values()) + 2) for axis in courses]
        self.width = max(int(columns.max()) for columns in self.addresses[COLUMNS].values()) + 2
        self.slots = self.width  # the row of zeros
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
