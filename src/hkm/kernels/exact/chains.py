"""A plain chain of linear steps and ReLUs as tables, for the loops in `chain_loops` that differentiate it.

A chain is cut into stages. Within a stage the positions stay as they are, and every window is 3 x 3 with zero padding,
or absent. Such windows keep the offset between the two columns of a pair, so each offset, taken modulo the width, is
worked by itself. Any other window ends its stage, with a sparse matrix on the pairs of each axis.

The state between two stages is (offsets, rows of x, rows of y, pitch), where `pitch` is the width in whole vectors.
An input's table has planes (rows, width + pitch), whose rows wrap round, so that any offset of them is contiguous.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hkm.kernels.exact import duals
from hkm.kernels.exact.chain_loops import scratch_places
from hkm.kernels.exact.pairs import diagonal_pairs, pair_matrix
from hkm.kernels.exact.steps import COLUMNS, ROWS, Mix, Pixels, Point, Step, Window
from hkm.runtime.simd import VECTOR_BYTES

# `planes` counts those of the table, from the place `table` on. `channels` of them are pixels, in the first stage only.
# The forward passes start at `passes`, and `depth` of them are followed by depth + 1 backward ones. `offsets`, `rows`
# and `outputs` are places in the Chain's arrays of those names; `source`, `result` and `tape` are places in memory.
_SHAPE = ("height", "width", "pitch", "channels", "planes", "table", "passes", "depth")
_PLACES = (
    "offsets",
    "offset_count",
    "rows",
    "outputs",
    "output_count",
    "source",
    "size",
    "result",
    "result_size",
    "tape",
)
STAGE = np.dtype([(name, np.int64) for name in _SHAPE + _PLACES])

# A window if `windowed`, and then an operation on each entry. A ReLU has its deviations in the stage's `plane` and
# their inverses in the next, and is the stage's ReLU number `relu`; that is -1 for none.
PASS = np.dtype([(name, np.int64) for name in ("windowed", "plane", "relu")])
TERM = np.dtype([("source", np.uint64), ("target", np.uint64)])


class Chain(NamedTuple):
    """The stages in order. The last one's result is a matrix with a row for each image row, and likewise columns."""

    stages: np.ndarray
    passes: np.ndarray
    numbers: np.ndarray  # for each pass, the six numbers of `_numbers`
    offsets: np.ndarray  # (offsets, 3): a needed offset, and where its terms along the columns start and stop
    rows: np.ndarray  # for each row of x, where its terms start: from a row of y to one of the outputs
    outputs: np.ndarray  # the place in the result of each pair of rows
    terms: np.ndarray
    weights: np.ndarray  # one for each term
    tracks: int  # 1 for K, or 2 for K and T


class Sizes(NamedTuple):
    """How many numbers a chain needs for its states, its tape and its scratch."""

    states: int
    tape: int
    scratch: int


class Planes:
    """Where the planes of each input's table lie: the pixels, and then each ReLU's deviations and their inverses."""

    def __init__(self, steps: list[Step], dtype: np.dtype) -> None:
        self.lanes, self.size = VECTOR_BYTES // dtype.itemsize, 0
        self.places: dict[Step, tuple[int, int]] = {}
        for step in steps:
            if isinstance(step, Pixels) or (isinstance(step, Point) and step.dual is not None):
                count = step.channels if isinstance(step, Pixels) else 2
                self.places[step] = self.size, count
                self.size += count * step.extent[ROWS] * (step.extent[COLUMNS] + self.pitch(step.extent))

    def pitch(self, extent: tuple[int, ...]) -> int:
        return -(-extent[COLUMNS] // self.lanes) * self.lanes

    def write(self, table: np.ndarray, step: Step, planes: np.ndarray) -> None:
        """Put a step's `planes` (count, rows, columns) in one input's `table`."""
        view = self._view(table, step)
        view[:] = planes.take(np.arange(view.shape[2]), axis=2, mode="wrap")

    def fold(self, gradient: np.ndarray, step: Step) -> np.ndarray:
        """The gradient in a step's planes, from that in a table, where each number stands more than once."""
        view, width = self._view(gradient, step), step.extent[COLUMNS]
        folded = view[:, :, :width].copy()
        folded[:, :, : width - 1] += view[:, :, width : 2 * width - 1]  # only lanes of padding read further
        return folded

    def read(self, table: np.ndarray, step: Step) -> np.ndarray:
        return self._view(table, step)[:, :, : step.extent[COLUMNS]]

    def _view(self, table: np.ndarray, step: Step) -> np.ndarray:
        (start, count), (height, width) = self.places[step], step.extent
        return table[start : start + count * height * (width + self.pitch(step.extent))].reshape(count, height, -1)


def is_chain(steps: list[Step]) -> bool:
    """Whether these steps, each after its inputs, are ones that the loops can differentiate, and they pool.

    Without a pooling only the pairs p = q matter, and the loops would still go through all pairs of rows.
    """

    def is_known(step: Step) -> bool:
        return type(step) is Mix or (
            type(step) is Point and duals.kind(step.dual) in (duals.NONE, duals.RELU, duals.RAMP)
        )

    pools = any(isinstance(step, Mix) and step.along.independent for step in steps)
    return pools and type(steps[0]) is Pixels and all(map(is_known, steps[1:]))


@dataclass
class _Stage:
    """`matrices` take each axis's pairs to the `outputs`, which are pairs of the next stage, or the chain's result."""

    extent: tuple[int, ...]
    outputs: list[np.ndarray]
    matrices: list[sparse.csr_array]
    points: list[tuple[Point, bool]] = field(default_factory=list)  # and whether each sums a window


def plan_chain(
    steps: list[Step], planes: Planes, dtype: np.dtype, *, tracks: int, variances: bool
) -> tuple[Chain, Sizes]:
    """The chain that gives the pairs p = q of the last of `steps`; with `variances`, as they enter its ReLU."""
    stages, writer = _cut(steps), _Writer(planes, dtype, tracks, steps[-1] if variances else None)
    for stage, following in zip(stages, [*stages[1:], None]):
        writer.add(stage, following, steps[0] if stage is stages[0] else None)
    return writer.finish()


def _cut(steps: list[Step]) -> list[_Stage]:
    """The stages, found from the end, since that says which pairs each one needs."""

    def reading(pairs: list[np.ndarray], extent: tuple[int, ...]) -> _Stage:
        return _Stage(extent, pairs, [pair_matrix(None, each, length) for each, length in zip(pairs, extent)])

    pairs = [diagonal_pairs(length) for length in steps[-1].extent]
    stages = [reading(pairs, steps[-1].extent)]
    for step in reversed(steps[1:]):
        windows, extent = [step.window(axis) for axis in (ROWS, COLUMNS)], step.inputs[0].extent
        matrices = [pair_matrix(*each) for each in zip(windows, pairs, extent)]
        absent, plain = (all(_slides(*each, taps) for each in zip(windows, extent)) for taps in (1, 3))
        if isinstance(step, Point):
            stages[0].points.insert(0, (step, plain and not absent))
        if not isinstance(step, Point) or not (plain or absent):
            if stages[0].points:
                stages.insert(0, reading(pairs, step.extent))
            stages[0].matrices = [later[:, own] @ new for later, own, new in zip(stages[0].matrices, pairs, matrices)]
            stages[0].extent = extent
        pairs = [np.unique(matrix.indices).astype(np.int64) for matrix in matrices]
    return stages


def _slides(window: Window | None, length: int, taps: int) -> bool:
    """Whether the window sums this many neighbours of each cell, with zeros past the edges."""
    if window is None:
        return taps == 1 or length == 1
    cells = np.arange(length)[:, None] + np.arange(taps) - taps // 2
    inside = (cells >= 0) & (cells < length)
    return np.array_equal(window.weights, inside) and np.array_equal(window.cells[inside], cells[inside])


def _numbers(step: Point, dtype: np.dtype) -> list[float]:
    """From sums s of K and t of T, K = scale s + shift and T = scale t + gain s + tangent_shift.

    Those four are followed by leak and rest: the dual is leak K + rest (that of a plain ReLU).
    """
    leak, rest = duals.constants(step.dual, dtype) or (0.0, 1.0)
    return [step.scale, step.shift, step.trained * step.scale, step.trained * step.shift, leak, rest]


class _Writer:
    """Collects the tables, stage by stage. The ReLU of the step `measured` is left out."""

    def __init__(self, planes: Planes, dtype: np.dtype, tracks: int, measured: Step | None) -> None:
        self.planes, self.dtype, self.tracks, self.measured = planes, dtype, tracks, measured
        self.stages: list[np.ndarray] = []
        self.passes: list[tuple[int, int, int]] = []
        self.numbers: list[list[float]] = []
        self.lists: dict[str, list[np.ndarray]] = {
            name: [] for name in ("offsets", "rows", "outputs", "terms", "weights")
        }
        self.states = self.tape = self.scratch = self.table = 0

    def add(self, stage: _Stage, following: _Stage | None, pixels: Step | None) -> None:
        (height, width), pitch = stage.extent, self.planes.pitch(stage.extent)
        record = np.zeros((), STAGE)
        record["height"], record["width"], record["pitch"] = height, width, pitch
        record["channels"] = channels = 0 if pixels is None else self.planes.places[pixels][1]
        record["passes"], record["depth"] = len(self.passes), len(stage.points)
        relus = self._add_passes(stage, channels)
        record["table"], record["planes"] = self.table, channels + 2 * relus
        self.table += (channels + 2 * relus) * height * (width + pitch)

        record["source"], record["size"] = self.states, 0 if channels else width * height * height * pitch
        self.states += self.tracks * int(record["size"])
        row_places, column_places, record["result_size"] = self._places(stage, following)
        record["result"], record["output_count"] = self.states, len(row_places)
        record["outputs"] = self._append("outputs", row_places)
        record["rows"] = self._add_row_terms(stage)
        record["offsets"], record["offset_count"] = self._add_column_terms(stage, column_places)

        record["tape"] = self.tape
        self.tape += int(record["offset_count"]) * relus * (2 * self.tracks - 1) * height * height * pitch
        self.scratch = max(self.scratch, int(scratch_places(record, self.tracks)[-1]))
        self.stages.append(record)

    def finish(self) -> tuple[Chain, Sizes]:
        joined = {name: np.concatenate(parts) for name, parts in self.lists.items()}
        passes, numbers = np.array(self.passes, PASS), np.array(self.numbers, self.dtype)
        chain = Chain(np.stack(self.stages), passes, numbers, tracks=self.tracks, **joined)
        return chain, Sizes(self.states + self.tracks * int(self.stages[-1]["result_size"]), self.tape, self.scratch)

    def _add_passes(self, stage: _Stage, channels: int) -> int:
        """Going back, a window comes after its own step's entries, and so joins the step before. Returns the ReLUs."""
        entries, relus = [(0, -1, [1.0, 0.0, 0.0, 0.0, 0.0, 1.0])], 0
        for point, _ in stage.points:
            is_relu = point.dual is not None and point is not self.measured
            entries.append((channels + 2 * relus, relus if is_relu else -1, _numbers(point, self.dtype)))
            relus += is_relu
        windows = [windowed for _, windowed in stage.points]
        for windowed, (plane, relu, numbers) in [
            *zip(windows, entries[1:]),
            *zip([False, *windows[::-1]], entries[::-1]),
        ]:
            self.passes.append((windowed, plane, relu))
            self.numbers.append(numbers)
        return relus

    def _places(self, stage: _Stage, following: _Stage | None) -> tuple[np.ndarray, np.ndarray, int]:
        """Where each output pair of rows and of columns goes in the stage's result, and the size of that."""
        rows, columns = stage.outputs
        if following is None:
            return np.arange(len(rows)) * len(columns), np.arange(len(columns)), len(rows) * len(columns)
        (height, width), pitch = following.extent, self.planes.pitch(following.extent)
        p, q = np.divmod(columns, width)
        return rows * pitch, (q - p) % width * height * height * pitch + p, width * height * height * pitch

    def _add_row_terms(self, stage: _Stage) -> int:
        matrix, pitch = stage.matrices[ROWS].T.tocsr().tocoo(), self.planes.pitch(stage.extent)
        p, q = np.divmod(matrix.row.astype(np.int64), stage.extent[ROWS])
        first = self._add_terms(q * pitch, matrix.col.astype(np.int64) * pitch, matrix.data)
        return self._append("rows", first + np.searchsorted(p, np.arange(stage.extent[ROWS] + 1)))

    def _add_column_terms(self, stage: _Stage, places: np.ndarray) -> tuple[int, int]:
        matrix, width = stage.matrices[COLUMNS].tocoo(), stage.extent[COLUMNS]
        p, q = np.divmod(matrix.col.astype(np.int64), width)
        order = np.argsort((q - p) % width, kind="stable")
        offsets, starts, counts = np.unique(((q - p) % width)[order], return_index=True, return_counts=True)
        starts += self._add_terms(p[order], places[matrix.row[order]], matrix.data[order])
        return self._append("offsets", np.column_stack([offsets, starts, starts + counts])), len(offsets)

    def _add_terms(self, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> int:
        terms = np.empty(len(weights), TERM)
        terms["source"], terms["target"] = sources, targets
        self._append("weights", weights.astype(self.dtype))
        return self._append("terms", terms)

    def _append(self, name: str, entries: np.ndarray) -> int:
        """Returns the place of the first entry."""
        self.lists[name].append(entries)
        return sum(map(len, self.lists[name][:-1]))
