"""The runtime's device primitives, in PyTorch. The same code serves its CPU device and a GPU."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from math import inf, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hkm.kernels import distances
from hkm.kernels.exact.planner import Program
from hkm.layers import HW, Attention, Network
from hkm.layers.base import Shape
from hkm.layers.groups import as_group
from hkm.layers.pooling import BoxPooling
from hkm.layers.structure import Branching
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.runtime.tiles import rows_per_tile, spans
from hkm.torch import duals, exact
from hkm.torch.module import NetworkModule
from hkm.torch.precision import full_precision
from hkm.torch.threads import torch_threads

_SHARES = 8  # of the device's memory, one of which a primitive may take
_CANCELLED = {torch.float32: 2.0**-8, torch.float64: 2.0**-14}

_busy = threading.BoundedSemaphore(2)  # so that however many threads feed the device, its memory suffices


@cache
def open_device(name: str) -> "TorchDevice":
    kind, _, number = name.removeprefix("torch:").partition(":")
    if kind == "cpu":
        return TorchDevice(torch.device(kind))
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(number or 0) >= count:
        found = f"{count} GPU{'s' * (count > 1)}" if count else "no GPU"
        build = "" if torch.version.cuda else " This build of PyTorch has no CUDA support."
        raise InputError(f"The device {name!r} is not available: PyTorch finds {found}.{build} Use the device 'cpu'.")
    # Each thread has a current GPU of its own, so the number is settled here.
    return TorchDevice(torch.device(kind, int(number) if number else torch.cuda.current_device()))


class TorchDevice:
    """See `hkm.runtime.devices.Device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def memory(self) -> int:
        on_host = self.device.type == "cpu"
        return current().memory if on_host else torch.cuda.get_device_properties(self.device).total_memory

    def precise(self) -> AbstractContextManager[None]:
        return full_precision()

    def features(self, network: Network, shape: Shape, orbits: bool) -> Callable[[np.ndarray], np.ndarray]:
        with torch.device("cpu"):  # whatever the user's default device and type are
            module = NetworkModule(network, shape).to(self.device, torch.float32).eval()
        copies = 1 if module.action is None else module.action.order
        item_bytes = 24 * copies * _largest(network.layers, shape)

        def compute(batch: np.ndarray) -> np.ndarray:
            parts = []
            with self._working():
                for span in self._spans(len(batch), item_bytes):
                    items = self._put(np.asarray(batch[span], np.float32)).movedim(-1, 1)
                    out = module.orbits(items).movedim(2, -1).movedim(0, 1) if orbits else module(items).movedim(1, -1)
                    parts.append(out.cpu().numpy())
            return np.concatenate(parts)

        return compute

    def radial(self, A: np.ndarray, B: np.ndarray, shape: int, rate: float, V: np.ndarray | None = None) -> np.ndarray:
        dtype = np.result_type(A, B, np.float32)
        out = np.empty((len(A), len(B)), dtype) if V is None else np.zeros((len(A), *V.shape[1:]))
        rate = min(rate, float(np.finfo(dtype).max))
        with self._working():
            for columns in self._spans(len(B), 4 * dtype.itemsize * max(B.shape[1], 1024)):
                b = self._put(np.asarray(B[columns], dtype))
                v = None if V is None else self._put(V[columns].astype(dtype))
                for rows in self._spans(len(A), 4 * dtype.itemsize * (len(b) + A.shape[1])):
                    squares = self._squares(self._put(np.asarray(A[rows], dtype)), b)
                    block = (squares.sqrt_() if shape == distances.LAPLACE else squares).mul_(-rate).exp_()
                    if v is None:
                        out[rows, columns] = block.cpu().numpy()
                    else:
                        out[rows] += (block @ v).cpu().numpy()
        return out

    def _squares(self, a: Tensor, b: Tensor) -> Tensor:
        """By a product about the mean. Where that cancels, from the differences."""
        centre = b.mean(0)
        left, right = a - centre, b - centre
        norms = left.square().sum(1, keepdim=True)
        squares = torch.addmm(right.square().sum(1), left, right.T, alpha=-2).add_(norms)
        doubtful = torch.nonzero(~(squares > _CANCELLED[a.dtype] * norms))
        for span in self._spans(len(doubtful), 32 * a.shape[1]):
            i, j = doubtful[span].T
            squares[i, j] = (a[i] - b[j]).square().sum(1)
        return squares

    def holds(self, matrix: np.ndarray) -> bool:
        return 3 * matrix.nbytes <= self.memory

    def add_rows(self, matrix: np.ndarray, rows: np.ndarray) -> None:
        with self._working():
            D = self._put(rows)
            for panel in self._panels(matrix):
                matrix[panel, : panel.stop] += (D[:, panel].T @ D[:, : panel.stop]).tril_(panel.start).cpu().numpy()

    def factor(self, matrix: np.ndarray) -> bool:
        with self._working():
            upper, failed = torch.linalg.cholesky_ex(self._put(matrix), upper=True)
            for panel in self._panels(matrix):
                matrix[panel] = np.tril(matrix[panel], panel.start - 1) + upper[panel].cpu().numpy()
            return not failed

    def sweep(
        self, program: Program, X: np.ndarray, left: np.ndarray, Y: np.ndarray, right: np.ndarray, wholes: np.ndarray
    ) -> np.ndarray:
        if not len(left):
            left, right = np.repeat(np.arange(len(X)), len(right)), np.tile(right, len(X))
        out = np.empty((2, len(right)), X.dtype)
        with self._working():
            machine, first, second = exact.Machine(program, self._put), self._put(X).T, self._put(Y).T
            for pairs in self._spans(len(right), X.itemsize * (machine.cells + 2 * X.shape[1])):
                x, y = first[:, self._put(left[pairs])], second[:, self._put(right[pairs])]
                out[:, pairs] = machine.run(x, y, self._put(wholes[..., pairs])).cpu().numpy()
        return out

    def on_arrays(self, compute: Callable[..., list[Tensor]]) -> np.ndarray:
        with self._working():
            return torch.stack(compute(self._put, duals.dual)).cpu().numpy()

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with _busy, torch_threads(), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                yield
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"The device {self.device} is out of memory. Free it of other work, use smaller inputs, or use the "
                "device 'cpu'."
            ) from error

    def _put(self, array: np.ndarray) -> Tensor:
        flat = np.require(array, requirements=["C", "W"]).ravel()  # an axis of length 1 may have had any stride
        return torch.from_numpy(flat).reshape(array.shape).to(self.device)

    def _panels(self, matrix: np.ndarray) -> list[slice]:
        """Rows that pass between the device and the host, so they must fit on both."""
        row_bytes = matrix[0].nbytes
        return self._spans(len(matrix), 2 * row_bytes, most=rows_per_tile(row_bytes, ideal_bytes=inf, most=2048))

    def _spans(self, count: int, item_bytes: float, most: int = 1 << 30) -> list[slice]:
        return spans(count, int(np.clip(self.memory / _SHARES // max(item_bytes, 1), 1, most)))


def _largest(layers: Any, shape: Shape) -> int:
    """The most numbers that one item has at any layer, counting the copies made for windows and for orbits."""
    most = prod(shape)
    for layer in layers:
        if isinstance(layer, Branching):
            most = max(most, *(_largest(branch, shape) for branch in layer.branches))
        patch = prod(layer.patch_shape(shape)) if hasattr(layer, "patch_shape") else 0
        copies = prod(axis.size for axis in layer.axes(shape)) if isinstance(layer, BoxPooling) else 1
        copies = as_group(layer.group).order(layer.patch_shape(shape)) if isinstance(layer, HW) else copies
        patch = layer.heads * prod(shape[:-1]) if isinstance(layer, Attention) else patch  # a position's scores
        shape = layer.output_shape(shape, 0)
        most = max(most, copies * prod(shape[:-1]) * max(shape[-1], patch))
    return most
