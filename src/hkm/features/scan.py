"""The fast step for signals: convolutions at many scales, steps, ramps and winners, and box means, at any length."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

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


class _Panels(NamedTuple):
    """A convolution's templates, sixteen to a panel, without the taps at which a whole panel is zero."""

    counts: np.ndarray  # of each panel's taps
    shifts: np.ndarray  # from a position to each tap's sample
    channels: np.ndarray  # that each tap reads
    weights: np.ndarray  # (taps, 16)
    bias: np.ndarray  # (panels, 16)
    lanes: np.ndarray  # where each template is, counting through the panels


def _panels(conv: Conv, channels: int, rivals: int) -> _Panels:
    size, dilation, pack = _only(conv.size), _only(conv.dilation), rivals * LANES
    width, depth = len(conv.templates), size * channels
    rows = np.zeros((ceil(width / pack) * pack, 1 + depth), np.float32)  # each template's bias, then its weights
    rows[:width, 0] = 0 if conv.bias is None else conv.bias
    rows[:width, 1:] = np.reshape(conv.templates, (width, depth))
    panels = rows.reshape(-1, LANES, rivals, 1 + depth).transpose(0, 2, 3, 1).reshape(-1, 1 + depth, LANES)
    lanes = np.arange(len(rows)).reshape(-1, rivals, LANES).swapaxes(1, 2).ravel()[:width]
    used = panels[:, 1:].any(axis=2)
    sample, channel = np.divmod(np.nonzero(used)[1], channels)
    shifts = sample * dilation - (size - 1) * dilation // 2
    return _Panels(used.sum(axis=1), shifts, channel, panels[:, 1:][used], np.ascontiguousarray(panels[:, 0]), lanes)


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
        halves = np.array([_only(mean[0].size) // 2 if mean else 0 for *mean, _ in filters])
        parts = [_panels(branch[-1], self.channels, rivals) for branch in filters]
        order = np.argsort(halves, kind="stable")  # so that each moving mean is computed once
        counts, self.shifts, self.tap_channels, weights, bias = (
            np.concatenate(each) for each in zip(*(parts[at][:-1] for at in order))
        )
        edges = np.cumsum([0, *(len(parts[at].bias) for at in order)])
        lanes = np.concatenate([part.lanes + LANES * edges[at] for part, at in zip(parts, np.argsort(order))])
        reaches = np.array([np.abs(part.shifts).max(initial=0) for part in parts])
        distinct, starts = np.unique(halves[order], return_index=True)
        bounds = edges[[*starts, len(order)]]
        self.bank = loops.Bank(
            means=np.column_stack([distinct, np.maximum.reduceat(reaches[order], starts), bounds[:-1], bounds[1:]]),
            firsts=np.concatenate([[0], np.cumsum(counts)]),
            weights=aligned(weights.shape),
            bias=bias,
            rivals=rivals,
            edge=_EDGES[filters[0][-1].padding],
            ramps=Relu() in activations,
        )
        self.bank.weights[:] = weights
        self.margin, self.window = int(reaches.max()), 2 * int(halves.max()) + 1
        self.columns = np.concatenate([lanes + (_plane(layer) or 0) * bias.size for layer in activations])

    def _scratch(self, length: int) -> loops.Scratch:
        padded = np.zeros((self.channels, length + 2 * self.margin + loops.TOGETHER), np.float32)
        return loops.Scratch(
            taps=self.tap_channels * padded.shape[1] + self.margin + self.shifts,
            margin=self.margin,
            padded=padded,
            totals=np.empty((self.channels, length + self.window)),
            responses=aligned((1 + self.bank.rivals) * loops.RUN * LANES),
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        count, length, _ = batch.shape
        parts = self.shape[0] if len(self.shape) > 1 else 1
        cells = [(part * length // parts, ceil((part + 1) * length / parts)) for part in range(parts)]
        pieces = [[(at, min(at + _PIECE, end)) for at in range(low, end, _PIECE)] for low, end in cells]
        ranges = np.array([piece for cell in pieces for piece in cell], np.intp)
        sums = np.zeros((count, len(ranges), loops.PLANES, self.bank.bias.size), np.float32)
        scratch = self._scratch(length)
        loops.scan(np.require(batch, np.float32, ["C", "W"]), ranges, self.bank, scratch, scratch.padded.ravel(), sums)
        if len(ranges) > parts:
            starts = np.cumsum([0, *map(len, pieces[:-1])])
            sums = np.add.reduceat(sums, starts, axis=1, dtype=np.float64).astype(np.float32)
        out = sums.reshape(count, parts, -1).take(self.columns, axis=2)
        out /= np.array([[end - low] for low, end in cells], np.float32)
        return out.reshape(count, *self.shape)
