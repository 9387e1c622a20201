"""The gradient of a weighted sum of kernel entries in the inputs, for the chains that have compiled loops."""

import numpy as np

from hkm.kernels.exact import chain_loops
from hkm.kernels.exact.chains import Chain, Planes, Sizes, plan_chain
from hkm.kernels.exact.sheet_loops import Memory
from hkm.kernels.exact.steps import Step
from hkm.runtime.gemm import aligned

_TILE_ENTRIES = 3e8  # of tape, which take a fraction of a second
_LARGEST_SIDE = 64


class ChainAdjoint:
    """For `steps` that pass `is_chain`. An input's table holds its pixels and its deviations at each ReLU.

    Those deviations come from shorter chains, of the input with itself. So a gradient in them goes back through the
    same loops, from the last ReLU to the first.
    """

    def __init__(self, steps: list[Step], dtype: np.dtype, *, ntk: bool) -> None:
        self.dtype, self.planes = dtype, Planes(steps, dtype)
        self.pixels, *relus = self.planes.places
        self.chain, sizes = plan_chain(steps, self.planes, dtype, tracks=1 + ntk, variances=False)
        shorter = [
            plan_chain(steps[: steps.index(relu) + 1], self.planes, dtype, tracks=1, variances=True) for relu in relus
        ]
        self.measures = {relu: chain for relu, (chain, _) in zip(relus, shorter)}
        self.sizes = Sizes(*np.max([sizes, *(each for _, each in shorter)], axis=0).tolist())
        self.table_size = self.planes.size
        self.scratch_bytes = sum(self.sizes) * dtype.itemsize
        self.side = int(np.clip(np.sqrt(_TILE_ENTRIES / sum(self.sizes)), 1, _LARGEST_SIDE))

    def tables(self, items: np.ndarray) -> np.ndarray:
        """(len(items), table_size)."""
        tables, space, unwanted = np.zeros((len(items), self.table_size), self.dtype), self._space(), self._unwanted()
        for item, table in zip(items, tables):
            pixels = np.moveaxis(item.reshape(*self.pixels.extent, -1), -1, 0)
            self.planes.write(table, self.pixels, pixels * len(pixels) ** -0.5)
            for relu, chain in self.measures.items():
                variances = _forward(chain, Memory(table, table, unwanted, unwanted, *space)).reshape(relu.extent)
                deviations, usable = np.sqrt(np.maximum(variances, 0)), variances > np.finfo(self.dtype).tiny
                inverses = np.divide(1, deviations, out=np.zeros_like(deviations), where=usable)
                self.planes.write(table, relu, np.stack([deviations, inverses]))
        return tables

    def pair_gradients(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, *, both: bool) -> list[np.ndarray]:
        """The gradient of Σ weights[i, j] k(x_i, y_j) in the tables `x` and, with `both`, that in `y`."""
        space, unwanted = self._space(), self._unwanted()
        x_gradients, y_gradients = np.zeros_like(x), np.zeros_like(y if both else unwanted)
        for i, j in zip(*np.nonzero(weights)):
            memory = Memory(x[i], y[j], x_gradients[i], y_gradients[j] if both else unwanted, *space)
            result = _forward(self.chain, memory)
            result[:-1], result[-1] = 0, weights[i, j]
            chain_loops.run(self.chain, memory, True)
        return [x_gradients, y_gradients][: 1 + both]

    def pull_back(self, items: np.ndarray, tables: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradient in `items`, from the `gradients` in their `tables`. Those are overwritten."""
        space, found = self._space(), np.empty_like(items)
        for number, (table, gradient) in enumerate(zip(tables, gradients)):
            memory = Memory(table, table, gradient, gradient, *space)
            for relu, chain in reversed(self.measures.items()):
                in_variances = self.planes.fold(gradient, relu)[0] * self.planes.read(table, relu)[1] / 2
                _forward(chain, memory)[:] = in_variances.ravel()
                chain_loops.run(chain, memory, True)
            pixels = self.planes.fold(gradient, self.pixels)
            found[number] = np.moveaxis(pixels, 0, -1).reshape(items.shape[1:]) * len(pixels) ** -0.5
        return found

    def _space(self) -> list[np.ndarray]:
        return [aligned(size, self.dtype.type) for size in self.sizes]

    def _unwanted(self) -> np.ndarray:
        return np.empty(0, self.dtype)


def _forward(chain: Chain, memory: Memory) -> np.ndarray:
    """A view of the chain's result, which is also the place for the gradient in it."""
    chain_loops.run(chain, memory, False)
    last = chain.stages[-1]
    return memory.states[last["result"] : last["result"] + chain.tracks * last["result_size"]]
