"""Steps and their schedule as a `Program` of plain tables, which says nothing of how a device runs them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hkm.kernels.exact import duals
from hkm.kernels.exact.fields import Series, entries
from hkm.kernels.exact.schedule import Layout, lay_out
from hkm.kernels.exact.steps import COLUMNS, ROWS, SHORT, Affine, Blend, Mix, Pixels, Point, Step, Whole, upstream
from hkm.kernels.exact.streams import Streams, plan_streams

PIXELS, WHOLE, MIX_ROWS, MIX_COLUMNS, BLEND, POINT, AFFINE, SERIES = range(8)
SLIDES = -2
_BAND = 32

# One step. Its numbers are numbers[start:stop]. `tracked` and `carried` say whether it and its input hold T.
OPERATION = np.dtype([(name, np.int32) for name in ("code", "formula", "start", "stop", "count", "tracked", "carried")])

# One pair of one step on one axis. An address in the scratch space is a row's plus a column's: that of the result
# is `out`, and those of what it reads are a, b and c, or nothing: row 0, all zeros, or column -1. A column whose a
# is SLIDES has for a and b the b and c of the one before. `p` and `q` add up likewise to places in the two inputs'
# tables. Along a Mix's own axis the terms are terms[a:b], and c says to add to the result.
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
    streams: Streams
    slots: int
    result: int  # the address of the last step's K, before its T
    tracked: bool  # whether that T is there; it is 0 if not
    measures: bool  # whether it adds to the inputs' tables
    work: float  # roughly the arithmetic operations for a pair of inputs
    band: int = 1  # how many first inputs it can take at once, each in an equal share of the slots


def plan(targets: list[Step], places: Mapping[Step, int], dtype: np.dtype, *, ntk: bool, measure: bool) -> Program:
    """A program for the pairs p = q of `targets`.

    `places` says where in an input's table the deviations of each dual start, and which of the matrices computed
    beforehand each Whole step takes. With `measure` both inputs are the same, and the targets fill in their places.
    """
    steps = upstream(targets)
    tracks: dict[Step, int] = {}
    for step in steps:
        starts = step.trained if isinstance(step, Point) else isinstance(step, Whole) and step.module is not None
        starts = starts or isinstance(step, Affine)
        tracks[step] = max([2 if ntk and starts else 1, *(tracks[source] for source in step.inputs)])
    return _write(steps, set(targets) if measure else set(), lay_out(steps, targets, tracks), places, dtype)


def _write(
    steps: list[Step], measured: set[Step], layout: Layout, places: Mapping[Step, int], dtype: np.dtype
) -> Program:
    operations: list[tuple[int, ...]] = []
    numbers: list[float] = []
    tasks: list[np.ndarray] = []
    starts: tuple[list[np.ndarray], ...] = ([], [])
    terms, weights = [np.empty(0, np.int32)], [np.empty(0, dtype)]
    for step in steps:
        code, formula, own = _describe(step, dtype)
        carried = sum((layout.tracks[source] - 1) << bit for bit, source in enumerate(step.inputs))
        count = _stride(step) if code in (PIXELS, SERIES) else places[step] if code == WHOLE else step in measured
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
            starts[axis].append(sum(map(len, tasks)) + np.searchsorted(times, layout.clocks[axis]))
            tasks.append(new)
    with np.errstate(over="ignore"):
        constants = np.array(numbers, dtype)
    streams = plan_streams(steps, layout, places, dtype, measure=bool(measured))
    return Program(
        np.array(operations, OPERATION),
        np.stack(starts[ROWS], axis=1),
        np.stack(starts[COLUMNS], axis=1),
        np.concatenate(tasks),
        np.concatenate(terms),
        np.concatenate(weights),
        constants,
        streams,
        streams.stop,
        int(sum(addresses[steps[-1]][0] for addresses in layout.addresses)),
        layout.tracks[steps[-1]] == 2,
        bool(measured),
        sum(_work(step, layout, dtype) for step in steps),
    )


def banded(program: Program, table_size: int) -> Program:
    """A program for vectors, with a column for each of several first inputs. Other programs stay as they are.

    With one entry to an operation, finding the next operation would take longer than doing it.
    """
    count = len(program.operations)
    if (
        len(program.tasks) > 2 * count
        or not np.isin(program.operations["code"], (WHOLE, BLEND, POINT, AFFINE, SERIES)).all()
    ):
        return program
    columns, copies = program.tasks[program.column_starts[0]][:, None].repeat(_BAND, axis=1), np.arange(_BAND)
    for name in ("out", "a", "b"):
        columns[name] += np.where(columns[name] >= 0, copies * program.slots, 0)
    columns["p"] += copies * table_size
    starts = 2 * count + _BAND * np.arange(count)
    return program._replace(
        column_starts=np.stack([starts, starts + _BAND]),
        tasks=np.concatenate([program.tasks, columns.ravel()]),
        slots=_BAND * program.slots,
        band=_BAND,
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
        case Affine():
            return AFFINE, duals.NONE, [step.scale, step.shift, step.gain, step.tangent_shift]
        case Series():
            return SERIES, duals.NONE, []
    return PIXELS if isinstance(step, Pixels) else WHOLE, duals.NONE, []


def _stride(step: Step) -> int:
    """The entries of an input's table that each position of the step has."""
    return step.channels if isinstance(step, Pixels) else entries(step) if isinstance(step, Series) else 2


def _pair_tasks(step: Step, axis: int, layout: Layout, place: int) -> tuple[np.ndarray, np.ndarray]:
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
    stride = _stride(step)
    for side, cells in zip("pq", np.divmod(course.pairs, step.extent[axis])):
        tasks[side] = place + cells * stride * step.extent[COLUMNS] if axis == ROWS else cells * stride
    order = np.argsort(course.ready, kind="stable")
    times, tasks = course.ready[order], tasks[order]
    if isinstance(step, Point) and axis == COLUMNS:
        slides = (tasks["a"][1:] == tasks["b"][:-1]) & (tasks["b"][1:] == tasks["c"][:-1]) & (times[1:] == times[:-1])
        tasks["a"][1:][slides] = SLIDES
    return times, tasks


def _sum_tasks(step: Mix, layout: Layout, first_term: int) -> tuple[np.ndarray, ...]:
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


def _work(step: Step, layout: Layout, dtype: np.dtype) -> float:
    rows, columns = (course[step] for course in layout.courses)
    each = 2.0 * _stride(step) if isinstance(step, Pixels | Series) else 3.0 * layout.tracks[step]
    dual = duals.work(step.dual, dtype) * len(rows.pairs) if isinstance(step, Point) else 0
    return (each * len(rows.readers) + dual) * len(columns.pairs if isinstance(step, Point) else columns.readers)
