"""The neural tangent kernel of a finite module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hkm.runtime.arrays import float_array
from hkm.runtime.errors import InputError
from hkm.runtime.progress import track
from hkm.runtime.resources import check_room, current
from hkm.runtime.tiles import spans
from hkm.torch.geometry import array
from hkm.torch.threads import torch_threads
from hkm.torch.tracing import evaluating

_IDEAL_BYTES = 64e6  # of gradients: once a tile is this large, more outputs at a time only take memory
_COLUMN_SHARE = 8  # the columns get an eighth of the room, and the rows the rest
_CHUNK = 1 << 16  # numbers multiplied in the module's precision before a sum in float64


def empirical_ntk(module: nn.Module, X: Any, Y: Any = None, *, per_output: bool = False) -> np.ndarray:
    """K[i, j]: the mean over the outputs f of <df(X[i]) / dθ, df(Y[j]) / dθ>, for the trainable parameters θ.

    The cost is a backward pass for each item and output, and more when the memory budget holds only some of the
    items' gradients at a time.

    Parameters
    ----------
    module : torch.nn.Module
        From one tensor to one tensor. It is run in evaluation mode, on its own device.
    X : array-like or Tensor of shape (n, ...)
        The inputs of the rows, laid out as the module takes them.
    Y : array-like or Tensor of shape (m, ...), default=None
        The inputs of the columns, if they are not `X`.
    per_output : bool, default=False
        Whether to give K[i, j, a, b] = <df_a(X[i]) / dθ, df_b(Y[j]) / dθ> for every two of the flattened outputs.

    Returns
    -------
    ndarray of shape (n, m), or (n, m, outputs, outputs) with `per_output`
        In float64 if the parameters are, else in float32.

    Examples
    --------
    >>> empirical_ntk(nn.Linear(2, 5), [[1.0, 2.0], [3.0, 0.0]])
    array([[ 6.,  4.],
           [ 4., 10.]], dtype=float32)
    """
    with evaluating(module), torch.enable_grad(), torch_threads():
        jacobian = _Jacobian(module)
        A = jacobian.items("X", X)
        B = A if Y is None or Y is X else jacobian.items("Y", Y).view()  # never A itself
        outputs = jacobian.outputs(A[0]).numel()
        if A.shape[1:] != B.shape[1:] and jacobian.outputs(B[0]).numel() != outputs:
            raise InputError(f"Items of shapes {A.shape[1:]} and {B.shape[1:]} give different numbers of outputs.")
        if per_output:
            return _by_output(jacobian, A, B, outputs)
        rows, columns, together = _tile(len(A), len(B), A is B, jacobian.bytes)
        kernel = np.zeros((len(A), len(B)))
        strips = [(chosen, left) for chosen in spans(outputs, together) for left in spans(len(A), rows)]
        with track("Tangent kernel", len(strips)) as advance:
            for chosen, left in strips:
                _add_strip(kernel, jacobian, A, B, chosen, left, columns)
                advance(1)
    if A is B:
        kernel = np.triu(kernel) + np.triu(kernel, 1).T
    return (kernel / outputs).astype(jacobian.dtype)


def _by_output(jacobian: "_Jacobian", A: np.ndarray, B: np.ndarray, outputs: int) -> np.ndarray:
    """The kernel whose items are the pairs of an input and an output."""
    height, width = len(A) * outputs, len(B) * outputs
    check_room(
        f"The tangent kernel of {outputs:,} outputs", height * width * jacobian.like.element_size(), "average them"
    )
    rows, columns, _ = _tile(height, width, A is B, jacobian.bytes)
    kernel = np.empty((height, width), jacobian.dtype)
    with track("Tangent kernel", len(strips := spans(height, rows))) as advance:
        for left in strips:
            held = jacobian.of_pairs(A, outputs, left)
            if A is B:
                own = _products(held, held)
                kernel[left, left] = np.triu(own) + np.triu(own, 1).T
            for start in range(left.stop if A is B else 0, width, columns):
                right = slice(start, min(start + columns, width))
                kernel[left, right] = _products(held, jacobian.of_pairs(B, outputs, right))
                if A is B:
                    kernel[right, left] = kernel[left, right].T
            del held  # before the next strip takes its room
            advance(1)
    return kernel.reshape(len(A), outputs, len(B), outputs).swapaxes(1, 2)


def _tile(count: int, other: int, symmetric: bool, size: int) -> tuple[int, int, int]:
    """How many rows, columns and outputs to take at once. Rows come first: each strip of them repeats the columns."""
    check_room("Holding three of the module's gradients", 3 * size, "freeze some parameters")
    room = current().memory // size - 1  # autograd holds one more gradient
    columns = 0 if symmetric and count <= room else int(np.clip(room // _COLUMN_SHARE, 1, other))
    rows = min(count, room - columns)
    return rows, max(columns, 1), max(1, int(min(room, _IDEAL_BYTES / size) // (rows + columns)))


def _add_strip(
    kernel: np.ndarray, jacobian: "_Jacobian", A: np.ndarray, B: np.ndarray, chosen: slice, left: slice, columns: int
) -> None:
    held = jacobian(A[left], chosen)
    if A is B:
        kernel[left, left] += _products(held, held)
    for start in range(left.stop if A is B else 0, len(B), columns):
        kernel[left, start : start + columns] += _products(held, jacobian(B[start : start + columns], chosen))


def _products(left: Tensor, right: Tensor) -> np.ndarray:
    total = np.zeros((len(left), len(right)))
    for span in spans(left.shape[1], _CHUNK):
        total += array(left[:, span] @ right[:, span].T)
    return total


class _Jacobian:
    """Gradients of a module's outputs in its trainable parameters."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.parameters = module, [part for part in module.parameters() if part.requires_grad]
        if not self.parameters:
            raise InputError("The module has no trainable parameters, so its tangent kernel is zero.")
        self.like, self.sizes = self.parameters[0], [part.numel() for part in self.parameters]
        self.bytes = sum(self.sizes) * self.like.element_size()
        self.dtype = np.float64 if self.like.dtype == torch.float64 else np.float32
        self.looks_up = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())

    def items(self, name: str, given: Any) -> np.ndarray:
        if isinstance(given, Tensor):
            given = array(given) if given.is_floating_point() else given.numpy(force=True)
        items = float_array(name, given, dtype=self.dtype)
        return np.asarray(given, np.int64) if self.looks_up and np.asarray(given).dtype.kind in "iu" else items

    def outputs(self, item: np.ndarray) -> Tensor:
        batch = torch.tensor(item[None], device=self.like.device)
        outputs = self.module(batch.to(self.like) if batch.is_floating_point() else batch)
        if not isinstance(outputs, Tensor) or not outputs.requires_grad:
            raise InputError(
                "The module must return one tensor that depends on its parameters, outside inference mode."
            )
        return outputs.flatten()

    def __call__(self, items: np.ndarray, chosen: slice) -> Tensor:
        """For each item, the gradients of the `chosen` outputs in one row."""
        rows = self.like.new_empty((len(items), chosen.stop - chosen.start, sum(self.sizes)))
        for item, row in zip(items, rows):
            self._fill(row, item, chosen.start)
        return rows.flatten(1)

    def of_pairs(self, items: np.ndarray, outputs: int, pairs: slice) -> Tensor:
        """A row for each of some pairs of an item and an output, which are numbered item * outputs + output."""
        rows = self.like.new_empty((pairs.stop - pairs.start, sum(self.sizes)))
        for item in range(pairs.start // outputs, -(-pairs.stop // outputs)):
            start, stop = max(item * outputs, pairs.start), min((item + 1) * outputs, pairs.stop)
            self._fill(rows[start - pairs.start : stop - pairs.start], items[item], start % outputs)
        return rows

    def _fill(self, rows: Tensor, item: np.ndarray, first: int) -> None:
        """Write to `rows` the gradients of an item's outputs, from the `first` on."""
        outputs = self.outputs(item)
        for number, gradient in enumerate(rows, first):
            parts = torch.autograd.grad(outputs[number], self.parameters, retain_graph=True, materialize_grads=True)
            torch.cat([part.reshape(-1) for part in parts], out=gradient)
            del parts
