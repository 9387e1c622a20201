"""The kernel of a list of layers, for inputs of one shape."""

import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hkm.kernels.averaging import GroupAverage, block_pairs, preserved
from hkm.kernels.base import Kernel, Rows, grown
from hkm.kernels.exact import loops
from hkm.kernels.exact.graph import last_step
from hkm.kernels.exact.planner import Program, banded, plan
from hkm.kernels.exact.products import MeanProduct
from hkm.kernels.exact.steps import Mix, Pixels, Point, Step, Whole, upstream
from hkm.kernels.exact.symmetry import preserves
from hkm.layers.base import Layer, Shape
from hkm.layers.groups import Group, as_group
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten
from hkm.runtime.errors import InputError
from hkm.runtime.gemm import aligned
from hkm.runtime.resources import check_room, current
from hkm.runtime.simd import SLOT_BYTES
from hkm.runtime.tiles import rows_per_tile, stack_tiles

_TILE_WORK = 1e10
_LEAST_SIDE = 16  # fills whole slots on any processor
_UNPAIRED = np.empty(0, np.intp)


@lru_cache(maxsize=8)
def recursion(layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool) -> "Recursion":
    """A planned recursion. Recent plans are kept, since a grid search asks for the same one many times."""
    return Recursion(layers, shape, dtype, ntk)


class Recursion(Kernel):
    """Entries are K or, with `ntk`, complex numbers K + iT, so that one pass and any average give both.

    Prepared inputs are their tables, followed by what the kernel of each Whole step prepared.
    """

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool) -> None:
        self.layers, self.shape, self.dtype, self.ntk = layers, shape, dtype, ntk
        steps = upstream([last_step(Network(layers), shape)])
        wholes = [step for step in steps if isinstance(step, Whole)]
        self.wholes = [self._whole_kernel(step) for step in wholes]
        places: dict[Step, int] = {step: number for number, step in enumerate(wholes)}
        self.cells = self.table_size = int(np.prod(shape)) if any(isinstance(step, Pixels) for step in steps) else 0
        for step in filter(_has_deviations, steps):
            places[step] = self.table_size
            self.table_size += 2 * int(np.prod(step.extent))
        self.dual_starts = [(places[step] - self.cells) // 2 for step in filter(_has_deviations, steps)]
        self.unbanded = plan(steps[-1:], places, dtype, ntk=ntk, measure=False)
        self.program = banded(self.unbanded, self.table_size)
        self.measures = [plan(targets, places, dtype, ntk=False, measure=True) for targets in _rounds(steps)]
        self.lanes = SLOT_BYTES // dtype.itemsize
        slots = max(program.slots for program in (self.program, *self.measures))
        self.scratch_bytes = SLOT_BYTES * (slots + 2 * self.table_size)
        # Then it costs next to nothing to give every lane a pair of its own, and so to leave none idle.
        self.dear = self.program.work > 200 * max(self.table_size, 100)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process plans for its own processor, once."""
        return recursion, (self.layers, self.shape, self.dtype, self.ntk)

    def _whole_kernel(self, step: Whole) -> tuple[Kernel, int]:
        """The kernel that a Whole step takes, and a factor for it."""
        if (module := step.module) is None:
            return MeanProduct(), 1
        unit = recursion((Flatten(), module.linear, module.activation), self.shape, self.dtype, self.ntk)
        order = as_group(module.group).order(self.shape)
        return GroupAverage(unit, module.group, input_shape=self.shape), order**2 if module.pool == "sum" else 1

    def prepare(self, X: np.ndarray) -> Rows:
        job = f"The working memory of this exact kernel, for inputs of shape {self.shape},"
        check_room(job, self.scratch_bytes, "use smaller inputs", most=SLOT_BYTES << 30)
        wholes = Rows(tuple(kernel.prepare(X) for kernel, _ in self.wholes))
        work = _LEAST_SIDE * (100 + sum(program.work for program in self.measures))
        rows = _LEAST_SIDE * int(np.clip(_TILE_WORK / 25 / work, 1, 256))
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
        everyone = np.arange(span.stop - span.start)
        tables = np.zeros((len(everyone), self.table_size), self.dtype)
        tables[:, : self.cells] = X[span].reshape(len(tables), -1)[:, : self.cells] * self.shape[-1] ** -0.5
        A = Rows((tables, *wholes[span].parts))
        diagonals = self._wholes("block_diag", A)
        for program in self.measures:
            self._run(program, A, everyone, A, everyone, diagonals)
        self._check_underflow(X[span], self._check_finite(tables)[:, self.cells :: 2])
        return tables

    def _check_underflow(self, X: np.ndarray, deviations: np.ndarray) -> None:
        """Warn if all of an input's variances at some activation are so small that they lose digits, or vanish."""
        peaks = np.maximum.reduceat(deviations, self.dual_starts, axis=1) if self.dual_starts else np.zeros((len(X), 1))
        vanished = X[~peaks.all(axis=1)]  # these may be zero, or too small to square
        sizes = np.append(peaks, np.abs(vanished).max(axis=tuple(range(1, X.ndim))))
        if ((sizes > 0) & (sizes < 100 * np.sqrt(np.finfo(self.dtype).tiny))).any():
            warnings.warn(f"The kernel underflows {self.dtype} and may be wrong. {self._advice('up')}", stacklevel=2)

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        wholes = self._wholes("block", A, B)
        split = len(B) - len(B) % self.lanes if self.dear else len(B)
        block = self._run(self.program, A, _UNPAIRED, B, np.arange(split), [whole[:, :split] for whole in wholes])
        if split == len(B):
            return block
        rows, columns = np.indices((len(A), len(B)))[:, :, split:].reshape(2, -1)
        rest = self._run(self.program, A, rows, B, columns, [whole[rows, columns] for whole in wholes])
        return np.hstack([block, rest.reshape(len(A), -1)])

    def self_block(self, A: Rows) -> np.ndarray:
        if not self.dear:
            return super().self_block(A)
        rows, columns = np.triu_indices(len(A))
        upper = self._run(
            self.program, A, rows, A, columns, [each[rows, columns] for each in self._wholes("block", A, A)]
        )
        block = np.empty((len(A), len(A)), upper.dtype)
        block[rows, columns] = block[columns, rows] = upper[0]
        return block

    def block_diag(self, A: Rows) -> np.ndarray:
        return self.pairs(A, A, self._wholes("block_diag", A))

    def pairs(self, A: Rows, B: Rows, wholes: list[np.ndarray]) -> np.ndarray:
        """k(a_i, b_i), given the same for the Whole steps."""
        return self._run(self.program, A, np.arange(len(A)), B, np.arange(len(B)), wholes)[0]

    def cost(self, A: Rows) -> float:
        wholes = sum(kernel.cost(part) for (kernel, _), part in zip(self.wholes, A.parts[1:]))
        return (self.program.work + wholes) * self.dtype.itemsize / 4

    def tile_size(self, A: Rows) -> int:
        """A power of two, so that tiles fill whole slots. It is the same on every machine."""
        side = 2 ** np.floor(np.log2(_TILE_WORK / max(self.cost(A), 1)) / 2)
        return grown(int(np.clip(side, 4 if self.dear else _LEAST_SIDE, 512)))

    def _wholes(self, method: str, *batches: Rows) -> list[np.ndarray]:
        return [
            getattr(kernel, method)(*(batch.parts[number] for batch in batches))
            for number, (kernel, _) in enumerate(self.wholes, 1)
        ]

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
        out = self._check_finite(out[:, :, :count])
        if not self.ntk:
            return out[0]
        entries = np.empty(out.shape[1:], np.result_type(self.dtype, np.complex64))
        entries.real, entries.imag = out
        return entries

    def _check_finite(self, numbers: np.ndarray) -> np.ndarray:
        if not np.isfinite(numbers).all():
            raise InputError(f"The kernel overflows {self.dtype}. {self._advice('down')}")
        return numbers

    def _advice(self, way: str) -> str:
        start = "Use dtype='float64', or scale" if self.dtype == np.float32 else "Scale"
        return f"{start} the inputs or w_std {way}."


@preserved.register
def _(kernel: Recursion, group: Group, shape: Shape) -> bool:
    return preserves(kernel.layers, group, shape)


@block_pairs.register
def _(kernel: Recursion, A: Any, B: Any) -> np.ndarray:
    wholes = [block_pairs(inner, a, b) for (inner, _), a, b in zip(kernel.wholes, A.parts[1:], B.parts[1:])]
    return kernel.pairs(A, B, wholes)


def _has_deviations(step: Step) -> bool:
    return isinstance(step, Point) and step.dual is not None


def _rounds(steps: list[Step]) -> list[list[Step]]:
    """The duals, by how many poolings come before them.

    A variance after a pooling takes covariances before it, and so all the variances there. Between two poolings it
    takes only the variances at the same time, so one pass finds them all.
    """
    depths: dict[Step, int] = {}
    rounds: dict[int, list[Step]] = {}
    for step in steps:
        pools = isinstance(step, Mix) and step.along.independent
        depths[step] = pools + max((depths[source] for source in step.inputs), default=0)
        if _has_deviations(step):
            rounds.setdefault(depths[step], []).append(step)
    return [rounds[depth] for depth in sorted(rounds)]
