"""Feature maps in a graph, and the windows and linear poolings on them, at lengths that may be known only later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hkm.layers import GlobalPool, Pool, SmoothPool
from hkm.layers.base import Shape
from hkm.layers.pooling import Pooling
from hkm.layers.windows import Axis, Padding

_LARGEST_MATRIX = 1 << 18  # entries of a pooling's weights that are stored; larger ones are worked out as it runs


@dataclass(frozen=True)
class Maps:
    """`values` (n, *positions, channels). `shape` is one item's for the usual input, and `lengths` has, for each
    position axis, its length as a number, or as a tensor if it follows the input's."""

    values: Any
    shape: Shape
    lengths: tuple[Any, ...]

    @classmethod
    def fixed(cls, values: Any, shape: Shape) -> "Maps":
        return cls(values, shape, shape[:-1])

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(length, int) for length in self.lengths)

    def holding(self, values: Any, channels: int | None = None) -> "Maps":
        """Other values at the same positions."""
        return replace(self, values=values, shape=(*self.shape[:-1], channels or self.shape[-1]))


def placed(axis: Axis, length: Any, padding: Padding) -> Axis:
    """The window of `axis` on another `length`, as `hkm.layers.windows.place` puts it."""
    if isinstance(length, int):
        return axis
    reach = (axis.size - 1) * axis.dilation + 1
    if padding not in ("same", "circular", "reflect"):
        return replace(axis, length=length, out=(length + 2 * axis.before - reach) // axis.stride + 1)
    if axis.stride == 1:
        return replace(axis, length=length, out=length)
    out = -(-length // axis.stride)
    return replace(axis, length=length, out=out, before=np.maximum((out - 1) * axis.stride + reach - length, 0) // 2)


def padded(values: Any, axis: Axis, along: int) -> Any:
    """Exactly the cells that the windows of `axis` span."""
    graph, span = values.graph, (axis.out - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1
    if isinstance(span, int) and span == axis.length and not axis.before:
        return values
    if axis.edge == "zero":  # a negative pad cuts
        pads = [0] * (2 * values.ndim)  # for all axes, since ONNX Runtime's optimiser misreads a list of some
        pads[along], pads[values.ndim + along] = axis.before, span - axis.length - axis.before
        return graph.add("Pad", values, graph.vector(pads))
    at = (np.arange(span) if isinstance(span, int) else graph.arange(span)) - axis.before
    if axis.edge == "circular":
        return values.take(at % axis.length, along)
    period = np.maximum(2 * axis.length - 2, 1)
    return values.take(np.minimum(at % period, -at % period), along)


def windows(values: Any, axis: Axis, along: int) -> Any:
    """`values` with the axis `along` replaced by two: the windows, and the cells of each."""
    cells = values.graph.arange(axis.out)[:, None] * axis.stride + np.arange(axis.size) * axis.dilation
    return padded(values, axis, along).take(cells, along)


def correlated(maps: Maps, axes: Sequence[Axis], padding: Padding, templates: np.ndarray, bias: Any) -> Maps:
    """The dot products of every patch with `templates` (count, *patch), plus a `bias` if there is one."""
    own = [placed(axis, length, padding) for axis, length in zip(axes, maps.lengths)]
    bias, shape = None if bias is None else np.float32(bias), (*(axis.out for axis in axes), len(templates))
    values = maps.values
    for along, axis in enumerate(own, 1):
        values = padded(values, axis, along)
    if all(axis.size == axis.stride == 1 for axis in axes):
        values = values @ np.float32(templates.reshape(len(templates), -1).T)
        return Maps(values if bias is None else values + bias, shape, tuple(axis.out for axis in own))
    values = values.graph.add(
        "Conv",
        np.moveaxis(values, -1, 1),
        np.moveaxis(templates, -1, 1).astype(np.float32),
        bias,
        strides=[axis.stride for axis in axes],
        dilations=[axis.dilation for axis in axes],
    )
    return Maps(np.moveaxis(values, 1, -1), shape, tuple(axis.out for axis in own))


def pooled(layers: Sequence[Pooling], maps: Maps) -> Maps:
    """After some linear poolings in turn. Where the lengths are fixed, they are one matrix on each axis."""
    shapes = [maps.shape]
    for layer in layers:
        shapes.append(layer.output_shape(shapes[-1], 0))
    if maps.is_fixed and max(maps.shape[:-1]) * max(shapes[1][:-1], default=1) <= _LARGEST_MATRIX:
        values = maps.values
        for along, chain in enumerate(zip(*(layer.weights(shape) for layer, shape in zip(layers, shapes))), 1):
            matrix = chain[0]
            for later in chain[1:]:
                matrix = later @ matrix
            values = along_axis(np.float32(matrix.toarray()), values, along)
        return Maps.fixed(values.reshape(0, *shapes[-1]), shapes[-1])
    for layer, shape in zip(layers, shapes[1:]):
        maps = _pooled_at_any_length(layer, maps, shape)
    return maps


def along_axis(matrix: Any, values: Any, along: int) -> Any:
    """`matrix` (outputs, cells) applied to one axis."""
    after = [values.length(axis) for axis in range(along + 1, values.ndim)]
    lines = matrix @ values.reshape(*[0] * (along + 1), -1)
    return lines.reshape(*[0] * (along + 1), *after)


def _pooled_at_any_length(layer: Pooling, maps: Maps, shape: Shape) -> Maps:
    values = maps.values
    if isinstance(layer, GlobalPool):
        axes = tuple(range(1, len(maps.shape)))
        return Maps.fixed(values.mean(axes) if layer.mode == "mean" else values.sum(axes), shape)
    if isinstance(layer, SmoothPool):
        for along, (length, count) in enumerate(zip(maps.lengths, shape), 1):
            values = along_axis(_smooth_weights(values.graph, length, count, layer.sigma), values, along)
        return Maps.fixed(values, shape)
    assert isinstance(layer, Pool)
    own = [placed(axis, length, layer.padding) for axis, length in zip(layer.axes(maps.shape), maps.lengths)]
    means, area = _box_means(values, own), np.prod([axis.size for axis in own])
    if layer.mode == "sum":
        means = means * float(area)
    elif own[0].edge == "zero" and not layer.counts_padding:
        means = means / _box_means(values[:1, ..., :1] * 0 + 1, own)
    return Maps(means, shape, tuple(axis.out for axis in own))


def box_pooled(operator: str, values: Any, axes: Sequence[Axis]) -> Any:
    for along, axis in enumerate(axes, 1):
        values = padded(values, axis, along)
    sizes, strides = [axis.size for axis in axes], [axis.stride for axis in axes]
    return np.moveaxis(
        values.graph.add(operator, np.moveaxis(values, -1, 1), kernel_shape=sizes, strides=strides), 1, -1
    )


def _box_means(values: Any, axes: Sequence[Axis]) -> Any:
    return box_pooled("AveragePool", values, axes)


def _smooth_weights(graph: Any, length: Any, count: int, sigma: float) -> Any:
    """Those of `SmoothPool.weights`."""
    apart = np.abs((2 * graph.arange(length) + 1) * count - (2 * np.arange(count)[:, None] + 1) * length)
    if sigma == 0:
        weights = (apart < length + count).astype(np.float32)
    else:
        exponents = (0.5 * (apart / (2 * length * sigma)) ** 2).astype(np.float32)
        weights = np.exp(np.min(exponents, 1, keepdims=True) - exponents)
    return weights / weights.sum(1, keepdims=True)
