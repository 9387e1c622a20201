"""The engine for networks with attention, which needs all pairs of positions at once.

The compiled loop never holds those, so here each step is a few operations on whole arrays. A state is a list of K
and any T, each (pairs of inputs, pairs of rows, pairs of columns). Only operators and indexing are used, so that
the same code runs on a device's arrays, and on tensors that record their gradients.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hkm.kernels.base import Rows
from hkm.kernels.exact import duals, fields
from hkm.kernels.exact.engine import Engine
from hkm.kernels.exact.fields import Attend, Means, Series
from hkm.kernels.exact.means import Known
from hkm.kernels.exact.rare_loops import mixture
from hkm.kernels.exact.steps import COLUMNS, ROWS, Affine, Blend, Mix, Pixels, Point, Step, Whole, has_deviations
from hkm.layers.attention import Attention
from hkm.layers.base import Layer, Shape
from hkm.runtime.devices import BATCH_GROWTH
from hkm.runtime.jit import jit
from hkm.runtime.resources import check_room, current
from hkm.runtime.simd import SLOT_BYTES, get, put, slot_lanes
from hkm.runtime.tiles import map_tiles, spans

Array = Any  # NumPy's, or a device's
State = list[Array]

_ENTRIES_AT_ONCE = 1 << 17  # in one array: enough to hide the cost of a call, and few enough for the cache
_TEMPORARIES = 12  # arrays of the largest state's size that may exist for each of K and T
_PASS_WORK = 200  # a step's time on one entry, in operations of the compiled loop


class Arrays(NamedTuple):
    """Where the arithmetic happens: how an array gets there, and the formulas of `duals` on such arrays."""

    put: Callable[[np.ndarray], Array]
    dual: Callable[[int, Array, Array, Array, Array, list[float]], tuple[Array, Array]]


class Explicit(Engine):
    """For each step in `measured`, an input has an array of its own: cells, deviations, or attention weights."""

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool, same_masks: bool) -> None:
        super().__init__(layers, shape, dtype, ntk, same_masks)
        self.measured = [s for s in self.steps if isinstance(s, Pixels | Series | Attend) or has_deviations(s)]
        self.last_reader = {source: step for step in self.steps for source in step.inputs}
        self._check_room(max((prod(step.extent) ** 2 for step in self.steps if isinstance(step, Attend)), default=1))
        self.needs = {axis: _needs(self.steps, axis) for axis in (ROWS, COLUMNS)}
        self.sizes = [len(self.needs[ROWS][step]) * len(self.needs[COLUMNS][step]) for step in self.steps]
        self._check_room(max(self.sizes))
        self.reads = {
            (step, source, axis): _reads(step, axis, self.needs[axis][step], self.needs[axis][source], dtype)
            for step in self.steps
            for source in step.inputs
            for axis in (ROWS, COLUMNS)
        }

    def _check_room(self, largest: int) -> None:
        self.scratch_bytes = _TEMPORARIES * (1 + self.ntk) * self.dtype.itemsize * max(largest, _ENTRIES_AT_ONCE)
        job = f"The working memory of this exact kernel, for inputs of shape {self.shape},"
        attends = any(isinstance(step, Attend) for step in self.steps)
        check_room(job, self.scratch_bytes, "use smaller inputs" + attends * ", or a stride before the attention")

    def prepare(self, X: np.ndarray) -> Rows:
        self._check_room(max(self.sizes))
        weights = sum(prod(step.extent) ** 2 for step in self.measured if isinstance(step, Attend))
        job = f"Keeping the attention weights of {len(X):,} inputs"
        check_room(
            job, 2 * len(X) * weights * self.dtype.itemsize, "use fewer inputs, or a stride before the attention"
        )
        wholes = Rows(tuple(kernel.prepare(X) for kernel, _ in self.wholes))
        work, tiles = partial(self._measure, X, wholes), spans(len(X), self._at_once())
        parts = list(map_tiles(work, tiles, label="Variances", tile_bytes=self.scratch_bytes))
        return Rows((Rows(tuple(map(np.concatenate, zip(*parts)))), *wholes.parts))

    def _measure(self, X: np.ndarray, wholes: Rows, span: slice) -> list[np.ndarray]:
        items, own = X[span].reshape(-1, *self.shape), dict[Step, np.ndarray]()
        diagonals = self._whole_states(self._wholes("block_diag", Rows((items, *wholes[span].parts))), np.asarray, 1)
        with np.errstate(all="ignore"):
            Pass(self, _NUMPY, own, own, tracks=1, items=items).run(diagonals)
        for numbers in own.values():
            self._check_finite(numbers)
        peaks = [own[step][..., 0].max(axis=(1, 2)) for step in self.measured if has_deviations(step)]
        self._check_underflow(items, np.transpose(peaks))
        return [own[step] for step in self.measured]

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        rows, columns = np.indices((len(A), len(B))).reshape(2, -1)
        wholes = [whole.ravel() for whole in self._wholes("block", A, B)]
        return self._run(A, rows, B, columns, wholes).reshape(len(A), len(B))

    def self_block(self, A: Rows) -> np.ndarray:
        rows, columns = np.triu_indices(len(A))
        upper = self._run(A, rows, A, columns, [whole[rows, columns] for whole in self._wholes("block", A, A)])
        block = np.empty((len(A), len(A)), upper.dtype)
        block[rows, columns] = block[columns, rows] = upper
        return block

    def pairs(self, A: Rows, B: Rows, wholes: list[np.ndarray]) -> np.ndarray:
        return self._run(A, np.arange(len(A)), B, np.arange(len(B)), wholes)

    def cost(self, A: Rows) -> float:
        return _PASS_WORK * (1 + self.ntk) * sum(self.sizes)

    def tile_size(self, A: Rows) -> int:
        """Small, as a pair may take a good share of a second by itself."""
        return int(np.clip(np.sqrt(1e10 / self.cost(A)), 2, 256))

    def _at_once(self) -> int:
        return max(1, _ENTRIES_AT_ONCE // max(self.sizes))

    def _run(self, A: Rows, left: np.ndarray, B: Rows, right: np.ndarray, wholes: list[np.ndarray]) -> np.ndarray:
        """The entries for the pairs of A[left] and B[right]."""
        out, device = np.empty((1 + self.ntk, len(left)), self.dtype), current().primitives

        def compute(span: slice, put: Callable[[np.ndarray], Array], dual: Callable[..., Any]) -> State:
            x, y = (
                {step: put(numbers[chosen[span]]) for step, numbers in zip(self.measured, batch.parts[0].parts)}
                for batch, chosen in ((A, left), (B, right))
            )
            given = self._whole_states([whole[span] for whole in wholes], put, len(out))
            return Pass(self, Arrays(put, dual), x, y, tracks=len(out)).run(given)

        with np.errstate(all="ignore"):
            for span in spans(len(left), self._at_once() * (1 if device is None else BATCH_GROWTH)):
                out[:, span] = compute(span, *_NUMPY) if device is None else device.on_arrays(partial(compute, span))
        return self._entries(out)

    def _whole_states(self, wholes: list[np.ndarray], put: Callable[[np.ndarray], Array], tracks: int) -> list[State]:
        return [
            [put(factor * part) for part in (whole.real, whole.imag)[:tracks]]
            for whole, (_, factor) in zip(wholes, self.wholes)
        ]


class Pass:
    """All the steps, for pairs of inputs whose measurements are `x` and `y`.

    With `items` each input is paired with itself, and the pass fills in those measurements as it goes. Only that
    takes more than operators, in the three methods that another kind of array has to replace.
    """

    def __init__(
        self,
        engine: Explicit,
        arrays: Arrays,
        x: dict[Step, Array],
        y: Mapping[Step, Array],
        *,
        tracks: int,
        items: Array | None = None,
    ) -> None:
        self.engine, self.arrays, self.x, self.y, self.tracks = engine, arrays, x, y, tracks
        self.known = None if items is None else Known(items, lambda dual: x[dual][..., 0])

    def derive(self, step: Means | Series, known: Known) -> Array:
        """What the step reads of each input."""
        return fields.derive(step, known, ntk=self.engine.ntk)

    def deviations(self, variances: Array) -> Array:
        """The roots and their inverses, along a new last axis."""
        roots = np.sqrt(np.maximum(variances, 0))
        return np.stack([roots, np.where(variances > np.finfo(roots.dtype).tiny, 1 / roots, 0)], axis=-1)

    def weigh(self, layer: Attention, scores: Array) -> Array:
        """The attention weights."""
        return layer.weigh(scores)

    def run(self, wholes: list[State]) -> State:
        """K and any T, with an entry for each pair, given the same for the Whole steps."""
        engine, states = self.engine, dict[Step, State]()
        for start, whole in zip(engine.whole_steps, wholes):
            states[start] = [track[:, None, None] for track in whole]
        for step in engine.steps:
            if not isinstance(step, Whole):
                inputs = [[self._read(step, source, track) for track in states[source]] for source in step.inputs]
                states[step] = self._step(step, *inputs)
            for source in set(step.inputs):
                if engine.last_reader[source] is step:
                    del states[source]
        return [track[:, 0, 0] for track in states[engine.steps[-1]]]

    def _read(self, step: Step, source: Step, track: Array) -> Array:
        """The sums over the step's windows, for the pairs that it needs."""
        put = self.arrays.put
        if (taps := self.engine.reads[step, source, ROWS]) is not None:
            track = _total(track[:, put(index)] * put(weight)[:, None] for index, weight in zip(*taps))
        if (taps := self.engine.reads[step, source, COLUMNS]) is not None:
            track = _total(track[:, :, put(index)] * put(weight) for index, weight in zip(*taps))
        return track

    def _step(self, step: Step, *inputs: State) -> State:
        if self.known is not None and isinstance(step, Means | Series):
            self.x[step] = self.derive(step, self.known)
        elif self.known is not None and isinstance(step, Pixels):
            self.x[step] = self.known.items.reshape(-1, *step.extent, step.channels) * step.channels**-0.5
        match step:
            case Pixels():
                K = _total(self._product(step, channel) for channel in range(step.channels))
                return [K] if self.tracks == 1 else [K, 0 * K]
            case Blend():
                return [step.weights[0] * one + step.weights[1] * other for one, other in zip(*inputs)]
            case Affine():
                K, *tangents = inputs[0]
                return [
                    step.scale * K + step.shift,
                    *(step.scale * T + step.gain * K + step.tangent_shift for T in tangents),
                ]
            case Point():
                return self._point(step, *inputs[0])
            case Series():
                return self._series(step, *inputs[0])
            case Attend():
                return self._attend(step, *inputs)
        assert isinstance(step, Mix)
        return inputs[0]

    def _sides(self, step: Step, entry: int) -> list[Array]:
        """One of the step's measurements at each pair's position in the first input, and at that in the second."""
        rows, columns = (np.divmod(self.engine.needs[axis][step], step.extent[axis]) for axis in (ROWS, COLUMNS))
        return [
            numbers[step][..., entry][:, :, self.arrays.put(across)][:, self.arrays.put(down)]
            for numbers, down, across in zip((self.x, self.y), rows, columns)
        ]

    def _product(self, step: Step, entry: int) -> Array:
        first, second = self._sides(step, entry)
        return first * second

    def _point(self, step: Point, K: Array, *tangents: Array) -> State:
        K = step.scale * K + step.shift
        carried = [step.scale * T + K if step.trained else step.scale * T for T in tangents]
        if step.dual is None:
            return [K, *carried]
        if self.known is not None:
            rows, columns = (
                np.flatnonzero(self.engine.needs[axis][step] % (step.extent[axis] + 1) == 0) for axis in (0, 1)
            )
            self.x[step] = self.deviations(K[:, rows][:, :, columns])
        numbers = duals.constants(step.dual, self.engine.dtype)
        first, second = self._sides(step, 0)
        K, slope = self.arrays.dual(duals.kind(step.dual), K, first, second, self._product(step, 1), numbers)
        return [K, *(slope * T for T in carried)]

    def _series(self, step: Series, correlation: Array, *tangents: Array) -> State:
        K = slope = 0 * correlation
        for term in reversed(range(fields.entries(step))):
            slope = slope * correlation + K if tangents else slope
            K = K * correlation + self._product(step, term)
        return [K, *(slope * T for T in tangents)]

    def _attend(self, step: Attend, values: State, keys: State) -> State:
        height, width = step.extent

        def as_matrices(track: Array) -> Array:
            return (
                track.reshape(-1, height, height, width, width).swapaxes(2, 3).reshape(len(track), height * width, -1)
            )

        if self.known is not None:
            self.x[step] = self.weigh(step.layer, as_matrices(keys[0]))
        attended = (self.x[step] @ as_matrices(track) @ self.y[step].swapaxes(1, 2) for track in values)
        return [
            each.reshape(-1, height, width, height, width).swapaxes(2, 3).reshape(values[0].shape) for each in attended
        ]


def _total(terms: Any) -> Array:
    """The sum of an iterator's new arrays, in the first of them."""
    total = next(terms)
    for term in terms:
        total += term
    return total


def _needs(steps: list[Step], axis: int) -> dict[Step, np.ndarray]:
    """The pairs p * cells + q on one axis that each step computes: p = q, and what later steps read."""
    needs = {step: np.arange(step.extent[axis]) * (step.extent[axis] + 1) for step in steps}
    for step in reversed(steps):
        if isinstance(step, Attend):
            needs[step] = np.arange(step.extent[axis] ** 2)
        if (window := step.window(axis)) is not None:
            job = "Planning this exact kernel"
            check_room(job, 32 * len(needs[step]) * window.taps, "use smaller inputs")  # four arrays of 8 bytes
        read = needs[step] if window is None else window.reads(needs[step])[1]
        for source in step.inputs:
            needs[source] = np.union1d(needs[source], read)
    return needs


def _reads(
    step: Step, axis: int, pairs: np.ndarray, known: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray] | None:
    """For each tap and each of `pairs`, an index into the input's `known` pairs and a weight. None reads them as is."""
    window = step.window(axis)
    if window is None and len(pairs) == len(known):
        return None
    readers, read, weights = window.reads(pairs) if window else (np.arange(len(pairs)), pairs, np.ones(len(pairs)))
    taps = np.arange(len(readers)) - np.searchsorted(readers, readers)
    indices, factors = np.zeros((taps.max() + 1, len(pairs)), np.intp), np.zeros((taps.max() + 1, len(pairs)), dtype)
    indices[taps, readers], factors[taps, readers] = np.searchsorted(known, read), weights
    return indices, factors


def _dual(formula: int, k: Array, x: Array, y: Array, inverse: Array, numbers: list[float]) -> tuple[Array, Array]:
    lanes = SLOT_BYTES // k.itemsize
    rows = np.zeros((4, k.size + -k.size % lanes), k.dtype)
    for row, part in zip(rows, (k, x, y, inverse)):
        row[: k.size].reshape(k.shape)[:] = part
    _dual_in_place(formula, rows, np.array(numbers, k.dtype))
    return rows[0, : k.size].reshape(k.shape), rows[1, : k.size].reshape(k.shape)


@jit(reorder=False)
def _dual_in_place(formula: int, rows: np.ndarray, numbers: np.ndarray) -> None:
    """Put a formula's two results in place of the first two of its four arguments."""
    k, x, y, inverse = rows[0], rows[1], rows[2], rows[3]
    scratch = np.empty(len(numbers) * slot_lanes(k), k.dtype)
    for at in range(len(k) // slot_lanes(k)):
        if formula == duals.MIXTURE:
            value, slope = mixture(get(k, at), get(x, at), get(y, at), numbers, scratch)
        else:
            value, slope = duals.dual(formula, get(k, at), get(x, at), get(y, at), get(inverse, at), numbers)
        put(k, at, value)
        put(x, at, slope)


_NUMPY = Arrays(np.asarray, _dual)
