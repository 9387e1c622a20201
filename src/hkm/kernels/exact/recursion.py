"""The kernel of a list of layers, for inputs of one shape, by the compiled loop."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hkm.kernels.base import Rows, grown
from hkm.kernels.exact import fields, loops
from hkm.kernels.exact.engine import Engine, planned
from hkm.kernels.exact.explicit import Explicit
from hkm.kernels.exact.fields import Means, Series
from hkm.kernels.exact.masks import MaskedKernel
from hkm.kernels.exact.means import Known
from hkm.kernels.exact.planner import Program, banded, plan
from hkm.kernels.exact.rare_loops import load_rare
from hkm.kernels.exact.steps import Mix, Pixels, Step, has_deviations
from hkm.layers.attention import Attention
from hkm.layers.base import Layer, Shape
from hkm.layers.channels import Dropout
from hkm.layers.structure import walk
from hkm.runtime.gemm import aligned
from hkm.runtime.resources import check_room, current
from hkm.runtime.simd import SLOT_BYTES, VECTOR_BYTES
from hkm.runtime.tiles import rows_per_tile, stack_tiles

_TILE_WORK = 1e10  # arithmetic operations, which take a fraction of a second
# A tile may take this much if its rows then fill a slot. Lanes that share their first input run a fifth faster.
_FULL_TILE_WORK = 4 * _TILE_WORK
_MEASURING_WORK = _TILE_WORK / 25  # less, so that the few tiles of a pass over the inputs still share out evenly
_LEAST_SIDE = 16  # fills whole slots on any processor
_MOST_SIDE = 512
_OVERHEAD = 100  # roughly the operations that any input or pair costs, whatever the network
_UNPAIRED = np.empty(0, np.intp)


def recursion(layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool) -> Engine | MaskedKernel:
    """The kernel of `layers`, by the engine that suits them."""
    kind = Explicit if any(isinstance(layer, Attention) for layer in walk(layers)) else Recursion
    engine = partial(planned, kind, layers, shape, dtype, ntk)
    if any(isinstance(layer, Dropout) and layer.rate > 0 for layer in walk(layers)):
        return MaskedKernel(same=engine(True), apart=engine(False))
    return engine(False)


class _Round(NamedTuple):
    """One pass over each input with itself: NumPy fills in what the `derived` steps read, and then `duals` measure."""

    derived: list[Means | Series]
    duals: list[Step]


class Recursion(Engine):
    """An input's table holds its cells, then the deviations of each dual, then what Means and Series steps read."""

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool, same_masks: bool) -> None:
        super().__init__(layers, shape, dtype, ntk, same_masks)
        self.places: dict[Step, int] = {step: number for number, step in enumerate(self.whole_steps)}
        self.cells = self.table_size = prod(shape) if any(type(step) is Pixels for step in self.steps) else 0
        self.duals = [step for step in self.steps if has_deviations(step)]
        for step in self.duals:
            self._reserve(step, 2)
        for step in self.steps:
            if isinstance(step, Means | Series):
                self._reserve(step, fields.entries(step))
        self.unbanded = plan(self.steps[-1:], self.places, dtype, ntk=ntk, measure=False)
        self.program = banded(self.unbanded, self.table_size)
        load_rare(self.program)
        self.rounds = _rounds(self.steps)
        self.measures = {
            number: plan(duals, self.places, dtype, ntk=False, measure=True)
            for number, (_, duals) in enumerate(self.rounds)
            if duals
        }
        self.lanes = SLOT_BYTES // dtype.itemsize
        slots = max(program.slots for program in (self.program, *self.measures.values()))
        self.scratch_bytes = SLOT_BYTES * (slots + 2 * self.table_size)
        # Then copying tables is under 1% of the work, so every lane can have a pair of its own, and none is idle.
        self.expensive = self.program.work > 200 * max(self.table_size, _OVERHEAD)

    def _reserve(self, step: Step, entries: int) -> None:
        self.places[step] = self.table_size
        self.table_size += entries * prod(step.extent)

    def prepare(self, X: np.ndarray) -> Rows:
        job = f"The working memory of this exact kernel, for inputs of shape {self.shape},"
        check_room(job, self.scratch_bytes, "use smaller inputs", most=SLOT_BYTES << 30)
        if series := sum(fields.entries(step) * prod(step.extent) for step in self.steps if isinstance(step, Series)):
            job = f"Keeping the series of Elementwise for {len(X):,} inputs"
            check_room(job, len(X) * series * self.dtype.itemsize, "use fewer inputs at a time, or a lower degree")
        wholes = Rows(tuple(kernel.prepare(X) for kernel, _ in self.wholes))
        slot_work = _LEAST_SIDE * (_OVERHEAD + sum(program.work for program in self.measures.values()))
        rows = _LEAST_SIDE * int(np.clip(_MEASURING_WORK / slot_work, 1, 256))
        rows = min(rows, max(rows_per_tile(self.table_size * self.dtype.itemsize), _LEAST_SIDE))
        tables = stack_tiles(
            partial(self._tables, X, wholes),
            (len(X), self.table_size),
            rows,
            dtype=self.dtype,
            label="Variances",
            tile_bytes=self.scratch_bytes,
        )
        return Rows((tables, *wholes.parts))

    def _tables(self, X: np.ndarray, wholes: Rows, span: slice) -> np.ndarray:
        items, everyone = X[span].reshape(-1, *self.shape), np.arange(span.stop - span.start)
        tables = np.zeros((len(items), self.table_size), self.dtype)
        tables[:, : self.cells] = items.reshape(len(items), -1)[:, : self.cells] * self.shape[-1] ** -0.5
        A = Rows((tables, *wholes[span].parts))
        diagonals = self._wholes("block_diag", A)

        def deviations(step: Step) -> np.ndarray:
            return tables[:, self.places[step] :: 2][:, : prod(step.extent)].reshape(len(tables), *step.extent)

        known = Known(items, deviations)
        for number, (derived, _) in enumerate(self.rounds):
            for step in derived:
                numbers = fields.derive(step, known, ntk=self.ntk).reshape(len(tables), -1)
                tables[:, self.places[step] :][:, : numbers.shape[1]] = numbers
            if number in self.measures:
                self._run(self.measures[number], A, everyone, A, everyone, diagonals)
            self._check_finite(tables)
        self._check_underflow(items, np.transpose([deviations(step).max(axis=(1, 2)) for step in self.duals]))
        return tables

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        wholes = self._wholes("block", A, B)
        split = len(B) - len(B) % self.lanes if self.expensive else len(B)
        block = self._run(self.program, A, _UNPAIRED, B, np.arange(split), [whole[:, :split] for whole in wholes])
        if split == len(B):
            return block
        rows, columns = np.indices((len(A), len(B)))[:, :, split:].reshape(2, -1)
        rest = self._run(self.program, A, rows, B, columns, [whole[rows, columns] for whole in wholes])
        return np.hstack([block, rest.reshape(len(A), -1)])

    def self_block(self, A: Rows) -> np.ndarray:
        if not self.expensive:
            return super().self_block(A)
        rows, columns = np.triu_indices(len(A))
        upper = self._run(
            self.program, A, rows, A, columns, [each[rows, columns] for each in self._wholes("block", A, A)]
        )
        block = np.empty((len(A), len(A)), upper.dtype)
        block[rows, columns] = block[columns, rows] = upper[0]
        return block

    def pairs(self, A: Rows, B: Rows, wholes: list[np.ndarray]) -> np.ndarray:
        return self._run(self.program, A, np.arange(len(A)), B, np.arange(len(B)), wholes)[0]

    def cost(self, A: Rows) -> float:
        wholes = sum(kernel.cost(part) for (kernel, _), part in zip(self.wholes, A.parts[1:]))
        return (self.program.work + wholes) * self.dtype.itemsize / 4

    def tile_size(self, A: Rows) -> int:
        """A power of two, so that tiles fill whole slots. It is the same on every machine."""
        side = 2 ** np.floor(np.log2(_TILE_WORK / max(self.cost(A), 1)) / 2)
        full = VECTOR_BYTES // self.dtype.itemsize
        least = _LEAST_SIDE if not self.expensive else full if full**2 * self.cost(A) <= _FULL_TILE_WORK else 4
        return grown(int(np.clip(side, least, _MOST_SIDE)))

    def _run(
        self, program: Program, A: Rows, left: np.ndarray, B: Rows, right: np.ndarray, wholes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Entries for all of `A` with B[right], by rows, or in one row for the pairs of A[left] and B[right]."""
        count = len(right)
        left, right = (np.append(items, items[-1:].repeat(-count % self.lanes)) for items in (left, right))
        shape = (1 + self.ntk, 1 if len(left) else len(A), len(right))
        given, out = np.zeros((len(wholes), *shape), self.dtype), np.zeros(shape, self.dtype)
        for matrices, whole, (_, factor) in zip(given, wholes, self.wholes):
            for matrix, part in zip(matrices, (whole.real, whole.imag) if np.iscomplexobj(whole) else (whole,)):
                np.multiply(part, factor, out=matrix[:, :count])
        X, Y = (np.require(batch.parts[0], requirements=["C", "W"]) for batch in (A, B))
        flat = len(out), out[0].size
        given = given.reshape(len(given), *flat)
        if (device := current().primitives) is not None and not program.measures:
            out[:] = device.sweep(self.unbanded, X, left, Y, right, given)[: len(out)].reshape(shape)
        else:
            sizes = (program.slots, self.table_size, self.table_size)
            space: Any = tuple(aligned(self.lanes * size, self.dtype.type) for size in sizes)
            space[0].fill(0)
            loops.run(program, space, X, left, Y, right, given, out.reshape(flat))
        return self._entries(out[:, :, :count])


def _rounds(steps: list[Step]) -> list[_Round]:
    """The passes that measure an input, in order.

    A variance after a pooling takes covariances before it, and so all the variances there. One after a Means or a
    Series step takes what NumPy derives from earlier variances. Any other takes only the variances at the same time,
    so one pass finds them all.
    """
    depths: dict[Step, int] = {}
    rounds: dict[int, _Round] = defaultdict(lambda: _Round([], []))
    for step in steps:
        if isinstance(step, Means | Series):
            depths[step] = 1 + max((depths[source] for source in fields.sources(step)), default=-1)
            rounds[depths[step]].derived.append(step)
            continue
        pools = isinstance(step, Mix) and step.along.independent
        depths[step] = pools + max((depths[source] for source in step.inputs), default=0)
        if has_deviations(step):
            rounds[depths[step]].duals.append(step)
    return [rounds[depth] for depth in sorted(rounds)]
