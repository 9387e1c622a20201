"""What the two ways to run a network's steps share: its kernels of whole inputs, and its checks of range."""

import warnings
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from hkm.kernels.averaging import GroupAverage, block_pairs, preserved
from hkm.kernels.base import Kernel, Rows
from hkm.kernels.exact.graph import last_step
from hkm.kernels.exact.products import MeanProduct
from hkm.kernels.exact.steps import Whole, upstream
from hkm.kernels.exact.symmetry import preserves
from hkm.layers.base import Layer, Shape
from hkm.layers.groups import Group, as_group
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten
from hkm.runtime.errors import InputError

_UNDERFLOW_MARGIN = 100  # on a deviation: small correlations and weights take products below the variance itself


class Engine(Kernel):
    """Entries are K or, with `ntk`, complex numbers K + iT, so that one pass and any average give both.

    Prepared inputs are what the engine measured, followed by what the kernel of each Whole step prepared.
    """

    scratch_bytes: int

    def __init__(self, layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool, same_masks: bool) -> None:
        self.layers, self.shape, self.dtype, self.ntk, self.same_masks = layers, shape, dtype, ntk, same_masks
        self.steps = upstream([last_step(Network(layers), shape, same_masks=same_masks)])
        self.whole_steps = [step for step in self.steps if isinstance(step, Whole)]
        self.wholes = [self._whole_kernel(step) for step in self.whole_steps]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process plans for its own processor, once."""
        return planned, (type(self), self.layers, self.shape, self.dtype, self.ntk, self.same_masks)

    def block_diag(self, A: Rows) -> np.ndarray:
        return self.pairs(A, A, self._wholes("block_diag", A))

    def pairs(self, A: Rows, B: Rows, wholes: list[np.ndarray]) -> np.ndarray:
        """k(a_i, b_i), given the same for the Whole steps."""
        raise NotImplementedError

    def _whole_kernel(self, step: Whole) -> tuple[Kernel, int]:
        """The kernel that a Whole step takes, and a factor for it."""
        if (module := step.module) is None:
            return MeanProduct(), 1
        layers = (Flatten(), module.linear, module.activation)
        kind: Any = type(self)
        unit = planned(kind, layers, self.shape, self.dtype, self.ntk, False)
        order = as_group(module.group).order(self.shape)
        return GroupAverage(unit, module.group, input_shape=self.shape), order**2 if module.pool == "sum" else 1

    def _wholes(self, method: str, *batches: Rows) -> list[np.ndarray]:
        return [
            getattr(kernel, method)(*(batch.parts[number] for batch in batches))
            for number, (kernel, _) in enumerate(self.wholes, 1)
        ]

    def _entries(self, tracks: np.ndarray) -> np.ndarray:
        """Checked entries, from K and any T along the first axis."""
        self._check_finite(tracks)
        if not self.ntk:
            return tracks[0]
        entries = np.empty(tracks.shape[1:], np.result_type(self.dtype, np.complex64))
        entries.real, entries.imag = tracks
        return entries

    def _check_finite(self, numbers: np.ndarray) -> None:
        if not np.isfinite(numbers).all():
            raise InputError(f"The kernel overflows {self.dtype}. {self._advice('down')}")

    def _check_underflow(self, X: np.ndarray, peaks: np.ndarray) -> None:
        """Warn if an input's largest deviation at some dual, in `peaks`, is so small that variances lose digits."""
        peaks = peaks if peaks.size else np.zeros((len(X), 1))
        vanished = X[~peaks.all(axis=1)]  # these may be zero, or too small to square
        sizes = np.append(peaks, np.abs(vanished).max(axis=tuple(range(1, X.ndim))))
        if ((sizes > 0) & (sizes < _UNDERFLOW_MARGIN * np.sqrt(np.finfo(self.dtype).tiny))).any():
            warnings.warn(f"The kernel underflows {self.dtype} and may be wrong. {self._advice('up')}", stacklevel=2)

    def _advice(self, way: str) -> str:
        start = "Use dtype='float64', or scale" if self.dtype == np.float32 else "Scale"
        return f"{start} the inputs or w_std {way}."


Kind = TypeVar("Kind", bound=Engine)


@lru_cache(maxsize=8)
def planned(
    kind: type[Kind], layers: tuple[Layer, ...], shape: Shape, dtype: np.dtype, ntk: bool, same_masks: bool
) -> Kind:
    """An engine. Recent ones are kept, since a grid search asks for the same plan many times."""
    return kind(layers, shape, dtype, ntk, same_masks)


@preserved.register
def _(kernel: Engine, group: Group, shape: Shape) -> bool:
    return preserves(kernel.layers, group, shape)


@block_pairs.register
def _(kernel: Engine, A: Rows, B: Rows) -> np.ndarray:
    wholes = [block_pairs(inner, a, b) for (inner, _), a, b in zip(kernel.wholes, A.parts[1:], B.parts[1:])]
    return kernel.pairs(A, B, wholes)
