"""The fast step for signals: convolutions at many dilations, steps and ramps, and box means, at any length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hkm.features import scan_loops
from hkm.features.patches import pad
from hkm.layers import Concat, Conv, GlobalPool, Relu, SmoothPool, Step
from hkm.layers.base import Layer, Shape
from hkm.layers.windows import Axis
from hkm.runtime.gemm import aligned
from hkm.runtime.simd import VECTOR_BYTES

PANEL = VECTOR_BYTES // 4  # templates that go together; a tap at which all of them are zero costs nothing

_ACTIVATIONS = (Step(), Relu())


def scans(layers: Sequence[Layer], shape: Shape) -> bool:
    """Whether `Scan` can do these three layers: a bank of templates, activations and a pooling."""
    if len(layers) != 3 or len(shape) != 2:
        return False
    bank, activations, pooling = _side_by_side(layers[0]), _side_by_side(layers[1]), layers[2]
    return (
        all(isinstance(conv, Conv) and conv.stride in (1, (1,)) for conv in bank)
        and {conv.padding for conv in bank} in ({"same"}, {"circular"}, {"reflect"})
        and all(activation in _ACTIVATIONS for activation in activations)
        and (pooling == GlobalPool() or (isinstance(pooling, SmoothPool) and pooling.sigma == 0))
    )


def _side_by_side(layer: Layer) -> list[Any]:
    """The layers of a Concat that has one in each branch; or just the layer."""
    if isinstance(layer, Concat) and all(len(branch) == 1 for branch in layer.branches):
        return [only for (only,) in layer.branches]
    return [layer]


class Scan:
    """Three layers that `scans` accepts. Only the channels of `shape` bind it: a batch may have any length."""

    def __init__(self, layers: Sequence[Layer], shape: Shape) -> None:
        bank = _side_by_side(layers[0])
        axes = [conv.axes(shape)[0] for conv in bank]
        self.channels, self.edge = shape[1], axes[0].edge
        self.before = max(axis.before for axis in axes)
        self.margin = self.before + max((axis.size - 1) * axis.dilation - axis.before for axis in axes)
        self.planes = [_ACTIVATIONS.index(activation) for activation in _side_by_side(layers[1])]
        self.shape = layers[2].output_shape((shape[0], len(self.planes) * sum(len(c.templates) for c in bank)), 0)
        counts, taps, weights, bias, real = map(np.concatenate, zip(*map(self._panels, bank, axes)))
        self.firsts, self.taps = np.concatenate([[0], np.cumsum(counts)]), taps
        self.weights, self.bias = aligned(weights.shape), bias
        self.weights[:] = weights
        self.columns = None if real.all() else np.flatnonzero(real)

    def _panels(self, conv: Conv, axis: Axis) -> tuple[np.ndarray, ...]:
        """For each panel its number of taps; their offsets and weights; biases; and which lanes hold a template."""
        width = len(conv.templates)
        padded = np.zeros((-(-width // PANEL) * PANEL, 1 + axis.size * self.channels), np.float32)
        padded[:width, 0] = 0 if conv.bias is None else conv.bias
        padded[:width, 1:] = np.reshape(conv.templates, (width, -1))
        panels = padded[:, 1:].reshape(-1, PANEL, axis.size * self.channels).swapaxes(1, 2)
        used = panels.any(axis=2)
        sample, channel = np.divmod(np.nonzero(used)[1], self.channels)
        taps = (sample * axis.dilation + self.before - axis.before) * self.channels + channel
        return used.sum(axis=1), taps, panels[used], padded[:, 0], np.arange(len(padded)) < width

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        count, length, _ = batch.shape
        parts = self.shape[0] if len(self.shape) > 1 else 1
        edges = np.arange(parts + 1) * length
        cells = np.stack([edges[:-1] // parts, -(-edges[1:] // parts)], axis=1)
        span = Axis(length, 1, 1, 1, self.before, length + self.margin + scan_loops.OVERRUN, self.edge)
        items = np.require(pad(batch, [span]), np.float32, ["C", "W"]).reshape(count, -1)
        out = np.zeros((count, parts, 2, len(self.bias)), np.float32)
        responses = aligned(scan_loops.RUN * PANEL)
        scan_loops.scan(items, self.channels, cells, self.firsts, self.taps, self.weights, self.bias, responses, out)
        out /= np.float32(cells[:, 1] - cells[:, 0])[:, None, None]
        out = out if self.planes == [0, 1] else out[:, :, self.planes]
        return (out if self.columns is None else out[..., self.columns]).reshape(count, *self.shape)
