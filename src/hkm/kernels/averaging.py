"""Kernels that average another over a group, or normalise it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import Any

import numpy as np

from hkm.kernels.base import Constant, Kernel, Product, Rows, Sum, check_kernel
from hkm.kernels.elementary import Gaussian, Laplace, Linear
from hkm.layers.base import Shape
from hkm.layers.groups import Group, as_group
from hkm.layers.network import Network
from hkm.runtime.arrays import float_array
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import spans

_MOST_KEPT = 16  # prepared copies of each input; those of a larger group would take too much memory
_PAIRS_AT_ONCE = 16  # whose whole block is computed for its diagonal: few, but enough to fill a vector
_LEAST_SIDE = 4  # of a tile: 16 pairs fill the widest vector


@singledispatch
def preserved(kernel: Kernel, group: Group, shape: Shape) -> bool:
    """Whether k(g x, g y) = k(x, y) is known for every g in an exact group and inputs of `shape`."""
    if isinstance(kernel, Sum | Product):
        return preserved(kernel.left, group, shape) and preserved(kernel.right, group, shape)
    return type(kernel) in (Constant, Linear, Gaussian, Laplace)


@singledispatch
def block_pairs(kernel: Kernel, A: Any, B: Any) -> np.ndarray:
    """The diagonal of `kernel.block(A, B)`."""
    return np.concatenate([kernel.block(A[span], B[span]).diagonal() for span in spans(len(A), _PAIRS_AT_ONCE)])


@singledispatch
def prepare_pooled(kernel: Kernel, items: np.ndarray, group: Group) -> Any:
    """Prepared inputs on which `kernel` itself gives the group average, if it has such a form; else None."""
    return None


@dataclass(frozen=True)
class _Orbits:
    """Inputs with their transformed copies. Those of a large group are prepared when needed, not kept."""

    items: np.ndarray
    kept: Rows  # the first few copies, prepared
    order: int
    prepare: Callable[[np.ndarray, int], Any]
    single: bool  # whether one sum over the group is enough
    shape: Shape

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Any) -> "_Orbits":
        return replace(self, items=self.items[rows], kept=self.kept[rows])

    @property
    def terms(self) -> int:
        return self.order if self.single else self.order**2

    def copies(self, *, only_one: bool = False) -> Iterator[Any]:
        yield from self.kept.parts[:1] if only_one else self.kept.parts
        for element in range(len(self.kept.parts), 0 if only_one else self.order):
            yield self.prepare(self.items, element)


def _prepare_copy(kernel: Kernel, group: Group, given: Shape, items: np.ndarray, element: int) -> Any:
    return kernel.prepare(np.ascontiguousarray(group.act(items, element)).reshape(len(items), *given))


@stored
class GroupAverage(Kernel):
    """The mean of k(g x, h y) over all g and h in `group`: invariant in each input, for any kernel.

    Where k(g x, g y) = k(x, y) is known, one sum over the group gives the same.

    Parameters
    ----------
    kernel : Kernel
        The k.
    group : str or Group
        A name such as "d4", or a `Group`.
    input_shape : tuple or None, default=None
        The shape of an item, channels last. Flat rows of images or signals need it, here or in a kernel inside.

    Examples
    --------
    >>> from hkm.kernels import Linear
    >>> GroupAverage(Linear(), "reverse")([[1.0, 3.0]], [[1.0, 0.0], [0.0, 1.0]])
    array([[2., 2.]])
    """

    def __init__(self, kernel: Kernel, group: str | Group, *, input_shape: Shape | None = None) -> None:
        self.kernel = kernel
        self.group = group
        self.input_shape = input_shape

    def prepare(self, X: Any) -> _Orbits:
        kernel, group, X = check_kernel(self.kernel), as_group(self.group), float_array("X", X)
        shape = self._item_shape(X.shape, group)
        order, items = group.order(shape), X.reshape(len(X), *shape)
        prepare = partial(_prepare_copy, kernel, group, X.shape[1:])
        if (pooled := prepare_pooled(kernel, items, group)) is not None:
            return _Orbits(items, Rows((pooled,)), 1, prepare, True, shape)
        kept = Rows(tuple(prepare(items, element) for element in range(order if order <= _MOST_KEPT else 1)))
        return _Orbits(items, kept, order, prepare, group.exact and preserved(kernel, group, shape), shape)

    def _item_shape(self, data_shape: Shape, group: Group) -> Shape:
        """That which this kernel or else one inside it was told, or which the group or a network's windows imply."""
        arguments = sorted(self.get_params().items(), key=lambda argument: argument[0].count("__"))
        given = next((shape for name, shape in arguments if name.endswith("input_shape") and shape is not None), None)
        network = next((part for _, part in arguments if isinstance(part, Network)), None)
        if given is not None or network is not None or len(data_shape) != 3:
            return (network or Network([])).item_shape(data_shape, given)
        moves = set(group.factors) - {"negate"}
        if moves == {"shifts"}:
            raise InputError(
                f"Data of shape {data_shape} could be grey images or signals. Give input_shape={(*data_shape[1:], 1)} "
                f"for images or input_shape={data_shape[1:]} for signals."
            )
        return (*data_shape[1:], 1) if moves - {"reverse", "shifts"} else data_shape[1:]

    def block(self, A: _Orbits, B: _Orbits) -> np.ndarray:
        return self.mean(self.kernel.block, A, B)

    def block_diag(self, A: _Orbits) -> np.ndarray:
        return block_pairs(self, A, A)

    def mean(self, between: Callable[[Any, Any], np.ndarray], A: _Orbits, B: _Orbits) -> np.ndarray:
        """The mean of `between` over copies of the inputs, summed in double precision."""
        if A.shape != B.shape:
            raise InputError(f"A kernel compares inputs of one shape; these have {A.shape} and {B.shape}.")
        total: Any = np.float64(0)
        for a in A.copies(only_one=A.single):
            for b in B.copies():
                term = between(a, b)
                total = total + term
        return (total / A.terms).astype(term.dtype)

    def cost(self, A: _Orbits) -> float:
        return self.kernel.cost(A.kept.parts[0]) * A.terms

    def tile_size(self, A: _Orbits) -> int:
        side = self.kernel.tile_size(A.kept.parts[0])
        return max(side >> int(np.log2(A.terms) / 2), min(side, _LEAST_SIDE))


@block_pairs.register
def _(kernel: GroupAverage, A: Any, B: Any) -> np.ndarray:
    return kernel.mean(lambda a, b: block_pairs(kernel.kernel, a, b), A, B)


@stored
class Normalized(Kernel):
    """k(x, y) / sqrt(k(x, x) k(y, y)), and 0 for an input with k(x, x) = 0.

    Parameters
    ----------
    kernel : Kernel
        The k.

    Examples
    --------
    >>> Normalized(Linear())([[3.0, 4.0]], [[2.0, 0.0], [0.0, 0.0]])
    array([[0.6, 0. ]])
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def prepare(self, X: Any) -> Rows:
        A = check_kernel(self.kernel).prepare(X)
        diagonal = self.kernel.diagonal(A)
        return Rows((A, np.sqrt(np.where(diagonal > 0, diagonal, np.inf))))

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        return self.kernel.block(A.parts[0], B.parts[0]) / np.outer(A.parts[1], B.parts[1])

    def self_block(self, A: Rows) -> np.ndarray:
        return self.kernel.self_block(A.parts[0]) / np.outer(A.parts[1], A.parts[1])

    def block_diag(self, A: Rows) -> np.ndarray:
        return np.isfinite(A.parts[1]).astype(A.parts[1].dtype)

    def cost(self, A: Rows) -> float:
        return self.kernel.cost(A.parts[0]) + 2

    def tile_size(self, A: Rows) -> int:
        return self.kernel.tile_size(A.parts[0])


@preserved.register
def _(kernel: Normalized, group: Group, shape: Shape) -> bool:
    return preserved(kernel.kernel, group, shape)
