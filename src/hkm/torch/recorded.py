"""The gradient of any exact kernel: PyTorch records the steps of the explicit engine, for a few pairs at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np
import torch
from torch import Tensor

from hkm.kernels.exact import duals
from hkm.kernels.exact.engine import planned
from hkm.kernels.exact.explicit import Arrays, Explicit, Pass, State
from hkm.kernels.exact.fields import Means, Series, entries
from hkm.kernels.exact.means import Known
from hkm.kernels.exact.steps import Point, Step
from hkm.layers.attention import Attention
from hkm.layers.base import Layer, Shape
from hkm.layers.channels import Dropout
from hkm.layers.pooling import Flatten
from hkm.layers.structure import HW, walk
from hkm.runtime.tiles import spans
from hkm.torch.duals import deviation, dual
from hkm.torch.fields import derive, orbits
from hkm.torch.readings import MECHANISMS
from hkm.torch.threads import torch_threads

_NUMBERS_AT_ONCE = 2e7  # in the record of one pass: enough to hide the cost of PyTorch's calls
_ARRAYS_PER_STEP = 4  # that the record keeps for each of K and T, besides about one for each operation of a dual
_LEAST_SIDE, _MOST_SIDE = 4, 256
_TENSORS = Arrays(torch.from_numpy, dual)


class RecordedAdjoint:
    """An input's table holds its cells, and then all that the explicit engine measures of it."""

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, *, ntk: bool) -> None:
        self.shape, self.dtype = shape, dtype
        self.network = _Network(layers, shape, dtype, ntk)
        with _recording():
            blank = torch.from_numpy(np.zeros((1, *shape), dtype))
            self.shapes = [part.shape[1:] for part in self.network.measure(blank)]
        self.table_size = sum(map(prod, self.shapes))
        self.at_once = max(1, int(_NUMBERS_AT_ONCE // self.network.recorded))
        self.scratch_bytes = self.at_once * self.network.recorded * dtype.itemsize
        self.side = int(np.clip(np.sqrt(self.at_once), _LEAST_SIDE, _MOST_SIDE))

    def tables(self, items: np.ndarray) -> np.ndarray:
        """(len(items), table_size)."""
        with _recording():
            parts = [self._table(torch.tensor(items[span])) for span in spans(len(items), self.at_once)]
            return torch.cat(parts).numpy()

    def pair_gradients(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, *, both: bool) -> list[np.ndarray]:
        """The gradient of Σ weights[i, j] k(x_i, y_j) in the tables `x` and, with `both`, that in `y`."""
        with _recording():
            leaves = [torch.tensor(x, requires_grad=True), torch.tensor(y, requires_grad=both)]
            rows, columns = np.nonzero(weights)
            equal = self._equal(x, y)[rows, columns]
            for same in (False, True):
                left, right = rows[equal == same], columns[equal == same]
                for span in spans(len(left), self.at_once):
                    (first, second), (i, j) = map(self._parts, leaves), map(torch.from_numpy, (left[span], right[span]))
                    found = self.network.entries(first, second, i, j, same_masks=same)[-1]
                    found.backward(torch.from_numpy(weights[left[span], right[span]]))
            return [_gradient(leaf) for leaf in leaves[: 1 + both]]

    def pull_back(self, items: np.ndarray, tables: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradient in `items`, from the `gradients` in their `tables`."""
        with _recording():
            leaf = torch.tensor(items, requires_grad=True)
            for span in spans(len(items), self.at_once):
                self._table(leaf[span]).backward(torch.from_numpy(gradients[span]))
            return _gradient(leaf)

    def _table(self, items: Tensor) -> Tensor:
        return torch.cat([part.flatten(1) for part in self.network.measure(items)], 1)

    def _parts(self, tables: Tensor) -> list[Tensor]:
        parts = tables.split([prod(shape) for shape in self.shapes], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes)]

    def _equal(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which pairs share their dropout masks."""
        if self.network.same is self.network.apart:
            return np.zeros((len(x), len(y)), bool)
        cells = prod(self.shape)
        return np.array([(y[:, :cells] == own[:cells]).all(axis=1) for own in x])


@contextmanager
def _recording() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"), torch_threads():
        yield


def _gradient(leaf: Tensor) -> np.ndarray:
    return (torch.zeros_like(leaf) if leaf.grad is None else leaf.grad).numpy()


class _Pass(Pass):
    def derive(self, step: Means | Series, known: Known) -> Tensor:
        return derive(step, known)

    def deviations(self, variances: Tensor) -> Tensor:
        return torch.stack(deviation(variances), -1)

    def weigh(self, layer: Attention, scores: Tensor) -> Tensor:
        return MECHANISMS[layer.mechanism](scores)


class _Network:
    """The kernel of some layers, on tensors. `recorded` is about the numbers that PyTorch keeps for one pair."""

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool) -> None:
        drops = any(isinstance(layer, Dropout) and layer.rate > 0 for layer in walk(layers))
        self.apart, self.tracks = planned(Explicit, layers, shape, dtype, ntk, False), 1 + ntk
        self.same = planned(Explicit, layers, shape, dtype, ntk, True) if drops else self.apart
        self.modules = {
            step.module: _Module(step.module, shape, dtype, ntk) for step in self.same.whole_steps if step.module
        }
        self.recorded: int = sum(module.recorded for module in self.modules.values())
        for step, size in zip(self.same.steps, self.same.sizes):
            self.recorded += size * (_ARRAYS_PER_STEP * self.tracks + _arrays(step, dtype))

    def measure(self, items: Tensor) -> list[Tensor]:
        """The items, their measurements, and then those of each HW module."""
        own, everyone = dict[Step, Tensor](), torch.arange(len(items))
        inner = [part for module in self.modules.values() for part in module.measure(items)]
        wholes = self._wholes([items, *inner], [items, *inner], everyone, everyone)
        given = [wholes[step.module][:1] for step in self.same.whole_steps]
        _Pass(self.same, _TENSORS, own, own, tracks=1, items=items).run(given)
        return [items, *(own[step] for step in self.same.measured), *inner]

    def entries(self, x: list[Tensor], y: list[Tensor], left: Tensor, right: Tensor, *, same_masks: bool) -> State:
        """K and any T, for the pairs of x[left] and y[right]."""
        engine = self.same if same_masks else self.apart
        inner = 1 + len(engine.measured)
        wholes = self._wholes([x[0], *x[inner:]], [y[0], *y[inner:]], left, right)
        first, second = (
            {step: part.index_select(0, chosen) for step, part in zip(engine.measured, parts[1:])}
            for parts, chosen in ((x, left), (y, right))
        )
        given = [wholes[step.module] for step in engine.whole_steps]
        return _Pass(engine, _TENSORS, first, second, tracks=self.tracks).run(given)

    def _wholes(self, x: list[Tensor], y: list[Tensor], left: Tensor, right: Tensor) -> dict[HW | None, State]:
        """What the Whole steps give, from the items and the modules' measurements."""
        states, start = dict[HW | None, State](), 1
        if any(step.module is None for step in self.same.whole_steps):
            # In float64, so that duplicates keep a correlation of 1.
            products = x[0].flatten(1).double() @ y[0].flatten(1).double().T
            K = (products[left, right] / x[0][0].numel()).to(x[0].dtype)
            states[None] = [K, 0 * K][: self.tracks]
        for layer, module in self.modules.items():
            own = slice(start, start := start + module.parts)
            states[layer] = module.entries(x[own], y[own], left, right)
        return states


class _Module:
    """The kernel of an HW module on the whole input: that of one unit, over all pairs of transforms."""

    def __init__(self, layer: HW, shape: Shape, dtype: np.dtype, ntk: bool) -> None:
        self.layer, self.unit = layer, _Network((Flatten(), layer.linear, layer.activation), shape, dtype, ntk)
        self.order = orbits(layer, torch.zeros(1, *shape)).shape[1]
        self.parts, self.recorded = 1 + len(self.unit.same.measured), self.order**2 * self.unit.recorded

    def measure(self, items: Tensor) -> list[Tensor]:
        copies = orbits(self.layer, items)
        return [part.unflatten(0, copies.shape[:2]) for part in self.unit.measure(copies.flatten(0, 1))]

    def entries(self, x: list[Tensor], y: list[Tensor], left: Tensor, right: Tensor) -> State:
        elements = torch.arange(self.order)
        pairs = torch.broadcast_tensors(
            self.order * left[:, None, None] + elements[:, None], self.order * right[:, None, None] + elements
        )
        x, y = ([part.flatten(0, 1) for part in parts] for parts in (x, y))
        tracks = self.unit.entries(x, y, pairs[0].flatten(), pairs[1].flatten(), same_masks=False)
        terms = 1 if self.layer.pool == "sum" else self.order**2
        return [track.view(len(left), -1).sum(1) / terms for track in tracks]


def _arrays(step: Step, dtype: np.dtype) -> int:
    """About how many arrays of the step's size its formula leaves in the record."""
    if isinstance(step, Series):
        return 5 * entries(step)
    return int(duals.work(step.dual, dtype)) if isinstance(step, Point) else 0
