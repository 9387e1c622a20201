"""The fast step for signals: convolutions at many scales, steps, ramps and winners, and box means, at any length."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from hkm.features import scan_loops as loops
from hkm.layers import Concat, Conv, GlobalPool, Pool, Relu, SmoothPool, Step, Winner
from hkm.layers.base import Layer, Shape, chain_shape
from hkm.runtime.gemm import aligned
from hkm.runtime.simd import VECTOR_BYTES

LANES = VECTOR_BYTES // 4

_EDGES = {"same": loops.ZERO, "circular": loops.CIRCULAR, "reflect": loops.REFLECT}
_ONE = (1, (1,))  # a stride of one, in either spelling
_PLANE_OF: dict[Layer, int] = {Step(): loops.STEPS, Relu(): loops.RAMPS}
_PIECE = 1 << 13  # positions; longer sums go on in float64


def scans(layers: Sequence[Layer], shape: Shape) -> bool:
    """Whether `SignalScan` can do these three layers: convolutions, activations and a pooling.

    Each of the first two may be a Concat of several, and a convolution in one may follow a moving mean.
    """
    if len(layers) != 3 or len(shape) != 2:
        return False
    bank, activations, pooling = _branches(layers[0]), _branches(layers[1]), layers[2]
    rivals = {layer.size for branch in activations for layer in branch if isinstance(layer, Winner)}
    return (
        (pooling == GlobalPool() or (isinstance(pooling, SmoothPool) and pooling.sigma == 0))
        and all(len(branch) == 1 and _plane(branch[0]) is not None for branch in activations)
        and len(rivals) <= 1
        and all(_is_filter(branch, max(rivals, default=1)) for branch in bank)
        and len({layer.padding for branch in bank for layer in branch}) == 1
    )


def _branches(layer: Layer) -> Sequence[Sequence[Any]]:
    return layer.branches if isinstance(layer, Concat) else [[layer]]


def _plane(activation: Layer) -> int | None:
    """Which of the loop's sums gives this activation, if any does."""
    return loops.WINS if isinstance(activation, Winner) else _PLANE_OF.get(activation)


def _is_filter(branch: Sequence[Layer], rivals: int) -> bool:
    """Whether the loop can do this branch: a convolution, alone or after a centred moving mean."""
    match branch:
        case [Conv() as conv]:
            return conv.stride in _ONE and conv.padding in _EDGES and len(conv.templates) % rivals == 0
        case [Pool(mode="mean") as mean, Conv() as conv]:
            counts_zeros = mean.count_padding and mean.padding == "same"
            centred = mean.stride in _ONE and _only(mean.size) % 2 == 1
            return centred and not counts_zeros and _is_filter([conv], rivals)
    return False


def _only(size: int | tuple[int, ...]) -> int:
    return size if isinstance(size, int) else size[0]


class SignalScan:
    """Three layers that `scans` accepts. Only the channels of `shape` bind it: a batch may have any length.

    Sixteen templates go together: neighbours, or under a Winner those with the same place in sixteen neighbouring
    contests. A tap at which all of them are zero costs nothing.
    """

    def __init__(self, layers: Sequence[Layer], shape: Shape) -> None:
        filters, activations = _branches(layers[0]), [layer for (layer,) in _branches(layers[1])]
        width = sum(branch[-1].count((_only(branch[-1].size), shape[1]), 0) for branch in filters)
        self.shape, self.channels = chain_shape(layers[1:], (shape[0], width), 0), shape[1]
        rivals = max((layer.size for layer in activations if isinstance(layer, Winner)), default=1)
        convs, parts, panels = [], [], 0
        for *mean, conv in filters:
            reach = (_only(conv.size) - 1) * _only(conv.dilation)
            parts.append(self._panels(conv, rivals, panels))
            first, panels = panels, panels + len(parts[-1][0])
            half = _only(mean[0].size) // 2 if mean else 0
            convs.append((half, reach // 2, reach - reach // 2, first, panels))
        counts, taps, weights, bias, lanes = map(np.concatenate, zip(*parts))
        self.bank = loops.Bank(
            convs=np.array(convs),
            firsts=np.concatenate([[0], np.cumsum(counts)]),
            taps=taps,
            weights=aligned(weights.shape),
            bias=bias,
            rivals=rivals,
            edge=_EDGES[filters[0][-1].padding],
        )
        self.bank.weights[:] = weights
        self.margin = max(before + after for _, before, after, _, _ in convs) + loops.OVERRUN
        self.columns = np.concatenate([lanes + (_plane(layer) or 0) * bias.size for layer in activations])

    def _panels(self, conv: Conv, rivals: int, first: int) -> tuple[np.ndarray, ...]:
        """For each panel its number of taps; their offsets and weights; the biases; and each template's lane."""
        width, depth, pack = len(conv.templates), _only(conv.size) * self.channels, rivals * LANES
        rows = np.zeros((ceil(width / pack) * pack, 1 + depth), np.float32)  # each template's bias, then its weights
        rows[:width, 0] = 0 if conv.bias is None else conv.bias
        rows[:width, 1:] = np.reshape(conv.templates, (width, depth))
        panels = rows.reshape(-1, LANES, rivals, 1 + depth).transpose(0, 2, 3, 1).reshape(-1, 1 + depth, LANES)
        lanes = first * LANES + np.arange(len(rows)).reshape(-1, rivals, LANES).swapaxes(1, 2).ravel()[:width]
        used = panels[:, 1:].any(axis=2)
        sample, channel = np.divmod(np.nonzero(used)[1], self.channels)
        taps = sample * _only(conv.dilation) * self.channels + channel
        return used.sum(axis=1), taps, panels[:, 1:][used], np.ascontiguousarray(panels[:, 0]), lanes

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        count, length, _ = batch.shape
        parts = self.shape[0] if len(self.shape) > 1 else 1
        cells = [(part * length // parts, ceil((part + 1) * length / parts)) for part in range(parts)]
        pieces = [[(at, min(at + _PIECE, end)) for at in range(low, end, _PIECE)] for low, end in cells]
        ranges = np.array([piece for cell in pieces for piece in cell], np.intp)
        sums = np.zeros((count, len(ranges), loops.PLANES, self.bank.bias.size), np.float32)
        padded = np.empty((length + self.margin) * self.channels, np.float32)
        responses = aligned((1 + self.bank.rivals) * loops.RUN * LANES)
        loops.scan(np.require(batch, np.float32, ["C", "W"]), ranges, self.bank, padded, responses, sums)
        if len(ranges) > parts:
            starts = np.cumsum([0, *map(len, pieces[:-1])])
            sums = np.add.reduceat(sums, starts, axis=1, dtype=np.float64).astype(np.float32)
        out = sums.reshape(count, parts, -1).take(self.columns, axis=2)
        out /= np.array([[end - low] for low, end in cells], np.float32)
        return out.reshape(count, *self.shape)
