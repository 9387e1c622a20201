"""From a network whose templates are all given to the steps that compute it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from hkm.features import attention, steps
from hkm.features.commuting import commutes, shares_patches
from hkm.features.integers import IntegerMatch, suits_integers
from hkm.features.match import Match, fused_form
from hkm.features.orbits import turns_axes
from hkm.features.scan import SignalScan, scans
from hkm.features.scan_loops import PLANES
from hkm.features.shifts import needed_group
from hkm.features.steps import BatchMap
from hkm.features.strips import Strips, suits_strips
from hkm.layers import (
    HW,
    Add,
    Conv,
    Dense,
    Difference,
    Flatten,
    GlobalPool,
    Group,
    Network,
    PatchNorm,
    Radial,
    Ramps,
    Root,
)
from hkm.layers.attention import Attention
from hkm.layers.base import Layer, PlainLayer, Shape
from hkm.layers.filter_bank import FilterBank
from hkm.layers.groups import as_group
from hkm.layers.linear import Templated, Windowed
from hkm.layers.modes import Mode, is_linear
from hkm.layers.pooling import BoxPooling, Pooling
from hkm.layers.structure import Branching
from hkm.runtime.devices import Device
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.runtime.source import Source
from hkm.runtime.tiles import rows_per_batch, rows_per_tile, stack_tiles

# A signal's length: no step needs it any more; it is still passed along; some step was made for it.
_FREE, _PASSED, _BOUND = range(3)

_PASS_BYTES = 4e6  # of the largest array in one pass through the steps, so that the next step finds it in cache
_TILE_MAPS, _TILE_VECTORS = 32, 1024  # items in a tile at most, so that small sets still keep the threads busy


@dataclass(frozen=True)
class Plan:
    """Steps from a batch of inputs to outputs of `shape`. `peak` is the bytes per input of the largest array.

    With `any_length` the same steps serve signals of every length. With `integers`, templates are multiplied as
    16-bit whole numbers where that is quicker, which changes the outputs by up to 2e-4 of the largest.
    """

    steps: Sequence[BatchMap]
    shape: Shape
    peak: int
    any_length: bool
    network: Network
    input_shape: Shape
    orbits: bool = True
    integers: bool = False
    _on_devices: dict[tuple[Device, Shape], BatchMap] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process plans for its own processor."""
        return plan_orbits if self.orbits else plan, (self.network, self.input_shape, self.integers)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The outputs, computed on the calling thread, a cache's worth of items at a time."""
        if (device := current().primitives) is not None and len(batch):
            shape = batch.shape[1:] if batch.ndim == 3 and len(self.input_shape) == 2 else self.input_shape
            if (compute := self._on_devices.get((device, shape))) is None:
                compute = device.features(self.network, shape, self.orbits)
                self._on_devices.clear()
                self._on_devices[device, shape] = compute
            return compute(batch)
        rows = rows_per_tile(self.peak, ideal_bytes=_PASS_BYTES)
        out = np.empty((len(batch), *self.shape), np.float32)
        for start in range(0, len(batch), rows):
            out[start : start + rows] = steps.run(self.steps, np.asarray(batch[start : start + rows], np.float32))
        return out

    def map(self, items: Source, *, label: str | None = None) -> np.ndarray:
        """The outputs for all of `items`, in tiles."""
        rows = rows_per_batch(self.peak, most=_TILE_MAPS if len(items.shape) > 2 else _TILE_VECTORS)
        shape = (len(items), *self.shape)
        return stack_tiles(
            lambda span: self(items[span]), shape, rows, label=label, tile_bytes=4 * self.peak, portable=True
        )


def plan(network: Network, shape: Shape, integers: bool = False) -> Plan:
    """Plan a fitted network for inputs of `shape`."""
    orbits = plan_orbits(network, shape, integers)
    single = orbits.shape[0] == 1 and not network.spread
    last = partial(steps.reshape, orbits.shape[1:]) if single else partial(steps.summarise, network.spread)
    *positions, channels = orbits.shape[1:]
    return replace(
        orbits, steps=[*orbits.steps, last], shape=(*positions, channels * (1 + network.spread)), orbits=False
    )


def plan_orbits(network: Network, shape: Shape, integers: bool = False) -> Plan:
    """Like `plan`, but stop short of the mean: the outputs have an axis for the elements of the group."""
    group = needed_group(network, shape)
    output = [shape, *network.shapes(shape)][-1]
    final = (group.order(shape) if group else 1, *output)
    shared = group is None or (group.rigid and len(shape) > 1)
    planner = _Planner(shape, group if shared else None, copies=1, integers=integers)
    chain, peak = planner.follow(network.layers), planner.peak
    group_fixes_length = group is not None and (not group.name or "shifts" in group.name)
    if group is None or shared:
        chain = [*chain, partial(steps.reshape, final)]
    else:
        chain, peak = [partial(steps.passes, group, chain)], max(peak, 4 * prod(final))
    any_length = planner.length == _FREE and not group_fixes_length
    return Plan(chain, final, peak, any_length, network, shape, integers=integers)


class _Planner:
    """Plans one list of layers. While the layers commute with `group`, one copy of the input stands for all its
    transforms; at the first that does not, the batch grows to `copies` rows per input and `group` becomes None."""

    def __init__(self, shape: Shape, group: Group | None, copies: int, integers: bool) -> None:
        self.shape, self.group, self.copies, self.integers = shape, group, copies, integers
        self.peak = 4 * prod(shape) * copies
        self.length = _PASSED
        self.steps: list[BatchMap] = []
        self.waiting: deque[Layer] = deque()

    def follow(self, layers: Sequence[Layer]) -> list[BatchMap]:
        self.waiting.extend(layers)
        while self.waiting:
            self._layer(self.waiting.popleft())
        self._expand()
        return self.steps

    def _add(self, step: BatchMap, shape: Shape, *, scratch: int = 0) -> None:
        self.steps.append(step)
        self.shape = shape
        self.peak = max(self.peak, 4 * self.copies * max(prod(shape), scratch))

    def _expand(self) -> None:
        if (group := self.group) is not None:
            self.group, self.copies = None, group.order(self.shape)
            self._add(partial(steps.expand, group), self.shape)

    def _next(self) -> Layer | None:
        return self.waiting[0] if self.waiting else None

    def _layer(self, layer: Layer) -> None:
        if scans(three := [layer, *islice(self.waiting, 2)], self.shape):
            self._scan(three)
            return
        passes_length = isinstance(layer, PlainLayer | Branching) and not isinstance(layer, Flatten | FilterBank)
        if self.length == _PASSED and not passes_length:
            self.length = _BOUND
        if isinstance(layer, PlainLayer):
            if isinstance(layer, Flatten | Difference | FilterBank):
                self._expand()
            self._add(layer, layer.output_shape(self.shape, 0))
        elif isinstance(layer, Pooling):
            self._pooling(layer)
        elif isinstance(layer, Branching):
            self._branches(layer)
        elif isinstance(layer, HW):
            self._module(layer)
        elif isinstance(layer, PatchNorm):
            self._patches(layer)
        elif isinstance(layer, Radial):
            self._radial(layer)
        elif isinstance(layer, Attention):
            scores = attention.scratch(layer, prod(self.shape[:-1]))
            self._expand()
            self._add(partial(attention.attend, layer), layer.output_shape(self.shape, 0), scratch=scores)
        elif isinstance(layer, Dense) and len(self.shape) == 1:
            weights = np.array(layer.templates, np.float32).T
            bias = np.array(0 if layer.bias is None else layer.bias, np.float32)
            self._add(partial(steps.affine, weights, bias), weights.shape[1:])
        elif isinstance(layer, Conv | Dense):
            self._match(layer if isinstance(layer, Conv) else Conv(1), layer)
        else:
            raise InputError(f"{layer!r} has no finite reading.")

    def _scan(self, layers: Sequence[Layer]) -> None:
        self._expand()
        for _ in layers[1:]:
            self.waiting.popleft()
        scan = SignalScan(layers, self.shape)
        self._add(scan, scan.shape, scratch=PLANES * scan.bank.bias.size * prod(scan.shape[:-1]))
        self.length = _FREE if self.length == _PASSED else self.length

    def _pooling(self, layer: Pooling) -> None:
        shape = layer.output_shape(self.shape, 0)
        if not (len(shape) > 1 and commutes(self.group, layer.weights(self.shape))):
            self._expand()
        if is_linear(layer.mode):
            self._add(partial(steps.pool_linearly, steps.compact(layer.weights(self.shape))), shape)
        else:
            assert isinstance(layer, BoxPooling)
            axes = layer.axes(self.shape)
            scratch = self.shape[-1] * prod(axis.out * axis.size for axis in axes)
            self._add(partial(steps.pool_windows, layer, axes), shape, scratch=scratch)
        self._add(partial(steps.reshape, shape), shape)

    def _branches(self, layer: Branching) -> None:
        planners = [_Planner(self.shape, self.group, self.copies, self.integers) for _ in layer.branches]
        chains = [planner.follow(branch) for planner, branch in zip(planners, layer.branches)]
        self.group, self.copies = None, planners[0].copies
        if self.length == _PASSED:
            lengths = {planner.length for planner in planners}
            self.length = lengths.pop() if len(lengths) == 1 else _BOUND
        self.peak = max(self.peak, *(planner.peak for planner in planners))
        if isinstance(layer, Add):
            self._add(partial(steps.add, chains), planners[0].shape)
        else:
            channels = sum(planner.shape[-1] for planner in planners)
            self._add(partial(steps.concatenate, chains), (*planners[0].shape[:-1], channels))

    def _module(self, layer: HW) -> None:
        self._expand()
        group, patch, linear = as_group(layer.group), layer.patch_shape(self.shape), layer.linear
        order, templates = group.order(patch), np.reshape(linear.templates, (-1, *patch))
        if isinstance(linear, Dense):  # <x, g t> runs over the same values as <g x, t>
            self._add(partial(steps.orbit_as_positions, group), (order, prod(patch)))
            flat = replace(linear, templates=templates.reshape(len(templates), -1))
            self.waiting.extendleft([GlobalPool(mode=layer.pool), layer.activation, flat])
            return
        orbit = group.orbit(templates).swapaxes(0, 1).reshape(-1, *patch)
        bias = None if linear.bias is None else np.tile(linear.bias, order)
        parts: list[Layer] = [replace(linear, width=None, templates=orbit, bias=bias), layer.activation]
        if is_linear(layer.pool) and _is_linear_pooling(self._next()):  # the two commute, and this one fuses
            parts.append(self.waiting.popleft())
        self.waiting.extendleft(reversed([*parts, _OrbitPool(order, layer.pool)]))

    def _patches(self, layer: PatchNorm) -> None:
        if isinstance(following := self._next(), Dense):
            self.waiting.popleft()
            self._match(layer, following)
            return
        self._expand()
        self._add(partial(steps.normalised_patches, layer, layer.axes(self.shape)), layer.output_shape(self.shape, 0))

    def _radial(self, layer: Radial) -> None:
        self._expand()
        centers = np.array(layer.centers, np.float32).reshape(len(layer.centers), -1)
        axes = layer.axes(self.shape) if len(self.shape) > 1 else ()
        shape = layer.output_shape(self.shape, 0)
        step = partial(steps.radial, centers, np.array(layer.norm, np.float32), axes)
        self._add(step, shape, scratch=prod(shape[:-1]) * centers.shape[1])

    def _match(self, window: Windowed, linear: Templated) -> None:
        """Fuse a window and its templates with as much of what follows as the compiled loop can do."""
        axes, norm = window.axes(self.shape), window if isinstance(window, PatchNorm) else None
        if not shares_patches(self.group, axes, self.shape, norm):
            self._expand()
        activation = self.waiting.popleft() if self.waiting and fused_form(self._next()) else None
        maps = (*(axis.out for axis in axes), len(linear.templates))
        maps = activation.output_shape(maps, 0) if activation else maps
        pooling = self._next()
        cuts = [np.arange(axis.out + 1) for axis in axes]
        if fused := isinstance(pooling, Pooling) and is_linear(pooling.mode):
            cuts = _cuts(pooling.weights(maps), self.group)
        if self.integers and fused and suits_integers(axes, norm, linear, activation):
            assert norm is not None and isinstance(activation, Ramps)
            self._integer_match(norm, linear, activation, cuts, maps)
            return
        match: Match | Strips
        if norm is None and self.group is None and suits_strips(axes, self.shape[-1], activation):
            match = Strips(axes, self.shape[-1], linear, activation, cuts)
        else:
            match = Match(axes, self.shape[-1], norm, linear, activation, cuts, self.group)
        self.group, self.copies = None, self.copies * match.order
        self._add(match, match.shape)
        if fused and isinstance(pooling, Pooling):
            self.waiting.popleft()
            rest = [matrix[:, edges[:-1]] for matrix, edges in zip(pooling.weights(maps), cuts)]
            shape = pooling.output_shape(maps, 0)
            self._add(partial(steps.pool_linearly, steps.compact(rest)), shape)
            self._add(partial(steps.reshape, shape), shape)

    def _integer_match(
        self, norm: PatchNorm, linear: Templated, ramps: Ramps, cuts: Sequence[np.ndarray], maps: Shape
    ) -> None:
        """This loop also does all the linear poolings that follow, and a root."""
        pooling = [sparse.eye_array(length, format="csr")[:, edges[:-1]] for length, edges in zip(maps, cuts)]
        while len(maps) > 1 and isinstance(layer := self._next(), Pooling) and is_linear(layer.mode):
            pooling = [matrix @ so_far for matrix, so_far in zip(layer.weights(maps), pooling)]
            maps = self.waiting.popleft().output_shape(maps, 0)
        if root := layer if isinstance(layer := self._next(), Root) else None:
            self.waiting.popleft()
        match = IntegerMatch(
            norm.axes(self.shape), self.shape[-1], norm, linear, ramps, cuts, self.group, pooling, root
        )
        self.group, self.copies = None, self.copies * match.order
        self._add(match, match.shape)
        self._add(partial(steps.reshape, maps), maps)


@dataclass(frozen=True, eq=False, repr=False)
class _OrbitPool(PlainLayer):
    order: int
    mode: Mode

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], shape[-1] // self.order)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return steps.pool_orbits(self.order, self.mode, batch)


def _is_linear_pooling(layer: Layer | None) -> bool:
    return isinstance(layer, Pooling) and is_linear(layer.mode)


def _cuts(matrices: Sequence[sparse.csr_array], group: Group | None) -> list[np.ndarray]:
    """On each axis, the edges of the runs of cells that a pooling treats alike; made symmetric under `group`."""
    cuts = []
    for matrix in matrices:
        length = matrix.shape[1]
        edges = np.union1d([0, length], 1 + (matrix[:, 1:] - matrix[:, :-1]).nonzero()[1])
        cuts.append(edges if group is None else np.union1d(edges, length - edges))
    return [np.union1d(*cuts)] * 2 if group is not None and turns_axes(group, len(cuts)) else cuts
