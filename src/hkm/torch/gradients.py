"""The exact kernel as a differentiable function of its inputs.

Its value is that of `NetworkKernel`. Nothing is kept for the way back but the inputs: each tile of pairs is computed
again there, differentiated and forgotten. An *adjoint* does that in three parts. It measures each input into a table,
takes the gradient of a tile in the tables, and pulls the sum of those back to the inputs.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hkm.kernels.exact.adjoint import ChainAdjoint
from hkm.kernels.exact.chains import is_chain
from hkm.kernels.exact.graph import last_step
from hkm.kernels.exact.steps import upstream
from hkm.kernels.exact.symmetry import preserves
from hkm.kernels.network import NetworkKernel
from hkm.kernels.tiling import Tiling
from hkm.layers.base import Layer, Shape
from hkm.layers.groups import as_group
from hkm.layers.network import Network, check_network
from hkm.runtime.errors import InputError
from hkm.runtime.resources import check_room
from hkm.runtime.tiles import map_tiles, stack_tiles
from hkm.torch.geometry import Action, array, looks_channels_first
from hkm.torch.recorded import RecordedAdjoint

Adjoint = ChainAdjoint | RecordedAdjoint


def kernel(
    network: Network, X: Tensor, Y: Tensor | None = None, kind: str = "nngp", *, input_shape: Shape | None = None
) -> Tensor:
    """The exact kernel of `network` at infinite width, differentiable once in `X` and `Y`.

    The gradient is finite everywhere, at duplicates and blank images too: a cusp of the kernel adds nothing to it. Its
    working memory does not grow with the number of pairs. The arithmetic is done on the CPU.

    Parameters
    ----------
    network : Network
        Any that `NetworkKernel` takes.
    X : Tensor of shape (n, ...)
        The inputs of the rows, in float32 or float64. Their channels come last, as for `NetworkKernel`.
    Y : Tensor of shape (m, ...), default=None
        The inputs of the columns, if they are not `X`.
    kind : {"nngp", "ntk"}, default="nngp"
        The mean product of the two inputs' outputs, or the neural tangent kernel.
    input_shape : tuple or None, default=None
        The shape of an item, channels last, for flat rows or for 3-D data that could be grey images or signals.

    Returns
    -------
    Tensor of shape (n, m)
        In the inputs' dtype and on their device.

    Examples
    --------
    >>> from hkm.layers import Dense, Relu
    >>> X = torch.tensor([[3.0, 4.0]], requires_grad=True)
    >>> kernel(Network([Dense(), Relu()]), X).sum().backward()  # of |x|² / 4
    >>> X.grad
    tensor([[1.5000, 2.0000]])
    """
    network, Y = check_network(network), None if Y is X else Y
    _check_tensors(X, X if Y is None else Y)
    if input_shape is None and looks_channels_first(shape := tuple(X.shape[1:])):
        raise InputError(
            f"A kernel's inputs have their channels last, and these have shape {shape}. Pass X.movedim(1, -1), or "
            f"input_shape={shape} if they do have {shape[-1]} channels."
        )
    dtype = str(X.dtype).removeprefix("torch.")
    return _Kernel.apply(NetworkKernel(network, kind=kind, dtype=dtype, input_shape=input_shape), X, Y)


def _check_tensors(X: Any, Y: Any) -> None:
    for name, given in (("X", X), ("Y", Y)):
        if not isinstance(given, Tensor) or given.dtype not in (torch.float32, torch.float64):
            found = given.dtype if isinstance(given, Tensor) else type(given).__name__
            raise InputError(f"{name} must be a tensor of float32 or float64; got {found}.")
    if (X.dtype, X.device) != (Y.dtype, Y.device):
        raise InputError(
            f"X is {X.dtype} on {X.device} and Y is {Y.dtype} on {Y.device}. Y.to(X) gives them one dtype and device."
        )


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, exact: NetworkKernel, X: Tensor, Y: Tensor | None) -> Tensor:
        context.exact = exact
        context.save_for_backward(X, Y)
        return torch.from_numpy(exact(array(X), None if Y is None else array(Y))).to(X.device)

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_Gradient.apply(context.exact, context.needs_input_grad[1:], weights, *context.saved_tensors)


class _Gradient(torch.autograd.Function):
    """A step of its own, so that a second derivative is refused and not taken for zero."""

    @staticmethod
    def forward(
        context: Any, exact: NetworkKernel, needed: tuple[bool, bool], weights: Tensor, X: Tensor, Y: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if Y is None:
            return *_gradients(exact, [X], array(weights), both=True), None
        if not needed[0]:
            return None, *_gradients(exact, [Y, X], array(weights).T, both=False)
        return (*_gradients(exact, [X, Y], array(weights), both=needed[1]), None)[:2]

    @staticmethod
    def backward(context: Any, *weights: Tensor) -> Any:
        raise InputError("hkm.torch.kernel has first derivatives only. For higher ones, use a wide to_module network.")


def _gradients(exact: NetworkKernel, batches: Sequence[Tensor], weights: np.ndarray, *, both: bool) -> list[Tensor]:
    """The gradient of Σ weights[i, j] k(x_i, y_j) in the first of one or two `batches` or, with `both`, in each."""
    network = exact.network
    shape = network.item_shape(tuple(batches[0].shape), exact.input_shape)
    adjoint = _adjoint(tuple(network.layers), shape, np.dtype(exact.dtype), exact.kind == "ntk")
    check_room(f"The gradient of this exact kernel, for inputs of shape {shape},", adjoint.scratch_bytes, "shrink them")
    items = [array(batch).reshape(len(batch), *shape) for batch in batches]
    if network.group is None:
        found = _plain_gradients(adjoint, items, weights, both=both)
    else:
        found = _group_gradients(adjoint, network, items, weights, both=both)
    return [torch.from_numpy(each).reshape(batch.shape).to(batch.device) for each, batch in zip(found, batches)]


@lru_cache(maxsize=8)
def _adjoint(layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool) -> Adjoint:
    steps = upstream([last_step(Network(layers), shape, same_masks=True)])
    return ChainAdjoint(steps, dtype, ntk=ntk) if is_chain(steps) else RecordedAdjoint(layers, shape, dtype, ntk=ntk)


def _plain_gradients(adjoint: Adjoint, items: list[np.ndarray], weights: np.ndarray, *, both: bool) -> list[np.ndarray]:
    """`_gradients` for the layers with no group."""

    def by_item(work: Any, shape: Shape, *arrays: np.ndarray) -> np.ndarray:
        return stack_tiles(
            lambda span: work(*(each[span] for each in arrays)),
            shape,
            adjoint.side,
            dtype=adjoint.dtype,
            tile_bytes=adjoint.scratch_bytes,
        )

    tables = [by_item(adjoint.tables, (len(batch), adjoint.table_size), batch) for batch in items]
    sums = [np.zeros_like(each) for each in tables[: 1 + both]]
    tiling = Tiling(len(items[0]), len(items[-1]), adjoint.side, symmetric=len(items) == 1)

    def tile(number: int) -> list[np.ndarray]:
        rows, columns = tiling.spans(number)
        block = weights[rows, columns]
        if tiling.symmetric:  # an entry above the diagonal stands for its mirror image too
            block = np.triu(block) + np.tril(block, -1).T if rows == columns else block + weights[columns, rows].T
        return adjoint.pair_gradients(tables[0][rows], tables[-1][columns], block, both=both)

    tiles = map_tiles(tile, range(len(tiling)), label="Gradient", tile_bytes=adjoint.scratch_bytes)
    for number, parts in enumerate(tiles):
        for total, span, part in zip((sums[0], sums[-1]), tiling.spans(number), parts):
            total[span] += part
    return [by_item(adjoint.pull_back, batch.shape, batch, *rest) for batch, *rest in zip(items, tables, sums)]


def _group_gradients(
    adjoint: Adjoint, network: Network, items: list[np.ndarray], weights: np.ndarray, *, both: bool
) -> list[np.ndarray]:
    """`_gradients` for the mean over the transforms of both inputs, or of the second alone where that is the same."""
    assert network.group is not None
    group, shape = as_group(network.group), items[0].shape[1:]
    leaves = [torch.tensor(batch, requires_grad=True) for batch in items]
    action = Action(group, shape, leaves[0].dtype)
    single = group.exact and preserves(network.layers, group, shape)
    terms = list(product(range(1 if single else action.order), range(action.order)))
    for elements in terms:
        with torch.enable_grad():
            copies = [
                action(leaf.movedim(-1, 1), [element])[0].movedim(1, -1)
                for leaf, element in zip((leaves[0], leaves[-1]), elements)
            ]
        found = _plain_gradients(adjoint, list(map(array, copies)), weights, both=both)
        torch.autograd.backward(copies[: len(found)], [torch.from_numpy(each / len(terms)) for each in found])
    return [array(leaf.grad) for leaf in leaves if leaf.grad is not None]
