"""The ONNX reading of fitted layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce, singledispatch
from itertools import takewhile
from math import isinf, sqrt
from typing import Any

import numpy as np

from hkm.exporting.maps import Maps, box_pooled, correlated, padded, placed, pooled, windows
from hkm.exporting.operations import softmax, squares
from hkm.layers import (
    HW,
    Add,
    Concat,
    Conv,
    Dense,
    Difference,
    Elementwise,
    FilterBank,
    Flatten,
    GlobalPool,
    Mex,
    PatchNorm,
    Probabilities,
    Ramps,
    Winner,
)
from hkm.layers.base import Layer, PlainLayer
from hkm.layers.groups import as_group
from hkm.layers.modes import Mode, is_linear
from hkm.layers.pooling import BoxPooling, Pooling
from hkm.runtime.errors import InputError

_FAR_BELOW = 1e30  # what padding counts as, where the largest is taken


def follow(layers: Sequence[Layer], maps: Maps) -> Maps:
    layers = list(layers)
    while layers:
        layer = layers.pop(0)
        if isinstance(layer, Ramps) or pools_linearly(layer):
            poolings: list[Any] = list(takewhile(pools_linearly, layers))
            del layers[: len(poolings)]
            if isinstance(layer, Ramps):
                maps = pooled_ramps(layer, poolings, maps)
            else:
                poolings.insert(0, layer)
                maps = pooled(poolings, maps)
        else:
            maps = apply(layer, maps)
    return maps


def pools_linearly(layer: Layer) -> bool:
    return isinstance(layer, Pooling) and is_linear(layer.mode)


def pooled_ramps(layer: Ramps, poolings: Sequence[Any], maps: Maps) -> Maps:
    """Since relu(s - b) = max(s, b) - b, the bar b is taken away after the pooling, when the maps are small."""
    values, channels = maps.values, maps.shape[-1]
    bars = np.sqrt(squares(values)) * (layer.threshold / sqrt(channels))
    parts = [maps.holding(np.maximum(values, bars)), maps.holding(np.minimum(values, -bars)), maps.holding(bars, 1)]
    highs, lows, bar = (pooled(poolings, part) for part in parts) if poolings else parts
    both = np.concatenate([highs.values, -lows.values], -1) - bar.values
    return highs.holding(np.maximum(both, 0), 2 * channels)


@singledispatch
def apply(layer: Layer, maps: Maps) -> Maps:
    raise InputError(f"The layer {type(layer).__name__} cannot be exported.")


@apply.register
def _(layer: PlainLayer, maps: Maps) -> Maps:
    return maps.holding(layer(maps.values).astype(np.float32), layer.output_shape(maps.shape, 0)[-1])


@apply.register
def _(layer: Elementwise, maps: Maps) -> Maps:
    try:
        return maps.holding(layer.function(maps.values).astype(np.float32))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The layer {layer!r:.80} cannot be exported. {error}") from None


@apply.register
def _(layer: Winner, maps: Maps) -> Maps:
    kept = [0] * len(maps.shape)
    rivals = maps.values.reshape(*kept, -1, layer.size)
    return maps.holding((rivals == rivals.max(-1, keepdims=True)).astype(np.float32).reshape(*kept, -1))


@apply.register
def _(layer: Probabilities, maps: Maps) -> Maps:
    return maps.holding(softmax(maps.values, log=layer.log))


@apply.register
def _(layer: Flatten, maps: Maps) -> Maps:
    values = np.moveaxis(maps.values, -1, 1) if layer.channels_first else maps.values
    return Maps.fixed(values.reshape(0, -1), layer.output_shape(maps.shape, 0))


@apply.register
def _(layer: Difference, maps: Maps) -> Maps:
    values, cut = maps.values, int(layer.padding == "valid")
    values = values if cut else np.concatenate([values, values[:, :1]], 1)
    return Maps(values[:, 1:] - values[:, :-1], layer.output_shape(maps.shape, 0), (maps.lengths[0] - cut,))


@apply.register
def _(layer: FilterBank, maps: Maps) -> Maps:
    axis = placed(layer.axis(maps.shape), maps.lengths[0], layer.padding)
    frames = windows(maps.values.transpose(0, 2, 1), axis, 2) * np.float32(layer.taper)
    waves = frames.graph.add("DFT", frames.reshape(-1, layer.size, 1), axis=1, onesided=1)
    power = squares(waves, keepdims=False) @ np.float32(layer.weights)
    picture = np.log(power + layer.floor).reshape(-1, maps.shape[1], axis.out, layer.bands)
    return Maps(np.moveaxis(picture, 1, 3), layer.output_shape(maps.shape, 0), (axis.out, layer.bands))


@apply.register
def _(layer: Dense, maps: Maps) -> Maps:
    values = maps.values @ np.asarray(layer.templates, np.float32).T
    return maps.holding(values if layer.bias is None else values + np.float32(layer.bias), len(layer.templates))


@apply.register
def _(layer: Conv, maps: Maps) -> Maps:
    templates = np.reshape(layer.templates, (-1, *layer.patch_shape(maps.shape)))
    return correlated(maps, layer.axes(maps.shape), layer.padding, templates, layer.bias)


@apply.register
def _(layer: PatchNorm, maps: Maps) -> Maps:
    assert layer.mean is not None and layer.matrix is not None
    templates = layer.matrix.T.reshape(-1, *layer.patch_shape(maps.shape))
    white = correlated(maps, layer.axes(maps.shape), layer.padding, templates, -layer.mean @ layer.matrix)
    return white.holding(white.values * (squares(white.values) + layer.floor) ** (-0.5 * layer.power))


@apply.register
def _(layer: Add, maps: Maps) -> Maps:
    parts = [follow(branch, maps) for branch in layer.branches]
    return parts[0].holding(reduce(np.add, (part.values for part in parts)))


@apply.register
def _(layer: Concat, maps: Maps) -> Maps:
    return joined([follow(branch, maps) for branch in layer.branches])


def joined(parts: Sequence[Maps]) -> Maps:
    return parts[0].holding(np.concatenate([part.values for part in parts], -1), sum(part.shape[-1] for part in parts))


@apply.register
def _(layer: HW, maps: Maps) -> Maps:
    linear, patch = layer.linear, layer.patch_shape(maps.shape)
    copies = as_group(layer.group).orbit(np.reshape(linear.templates, (-1, *patch)))
    count, order = copies.shape[:2]
    bias = None if linear.bias is None else np.repeat(linear.bias, order)
    templates = copies.reshape(count * order, *(patch if isinstance(linear, Conv) else [-1]))
    whole = [] if isinstance(linear, Conv) else [Flatten()]
    maps = follow([*whole, replace(linear, width=None, templates=templates, bias=bias), layer.activation], maps)
    return maps.holding(pooled_by(layer.pool, maps.values.reshape(*[0] * len(maps.shape), count, order), -1), count)


@apply.register
def _(layer: BoxPooling, maps: Maps) -> Maps:
    """The modes that are not linear."""
    shape = layer.output_shape(maps.shape, 0)
    if isinstance(layer, GlobalPool):
        return Maps.fixed(pooled_by(layer.mode, maps.values.reshape(0, -1, shape[-1]), 1), shape)
    if layer.mode != "max":
        raise InputError(f"The layer {layer!r} cannot be exported.")
    axes = [placed(axis, length, layer.padding) for axis, length in zip(layer.axes(maps.shape), maps.lengths)]  # type: ignore[attr-defined]
    values, real = maps.values, maps.values[:1, ..., :1] * 0 + 1
    for along, axis in enumerate(axes, 1):
        values, real = padded(values, axis, along), padded(real, axis, along)
    inner = [replace(axis, before=0, length=(axis.out - 1) * axis.stride + axis.size) for axis in axes]
    return Maps(box_pooled("MaxPool", values + (real - 1) * _FAR_BELOW, inner), shape, tuple(axis.out for axis in axes))


def pooled_by(mode: Mode, values: Any, axis: int) -> Any:
    """As `hkm.layers.modes.reduce`."""
    if isinstance(mode, str):
        return getattr(values, mode)(axis)
    if not isinstance(mode, Mex):
        raise InputError(f"Pooling by {mode!r} cannot be exported.")
    if mode.xi == 0:
        return values.mean(axis)
    peaks = (np.max if mode.xi > 0 else np.min)(values, axis, keepdims=True)
    if isinf(mode.xi):
        return peaks.sum(axis)
    return peaks.sum(axis) + np.log(np.exp(mode.xi * (values - peaks)).mean(axis)) / mode.xi
