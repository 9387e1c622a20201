"""Drawing templates and fitting whitening: from any network to one in which every array is given."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod, sqrt

import numpy as np

from hkm.features.kmeans import ITERATIONS, kmeans
from hkm.features.orbits import turns_axes
from hkm.features.patches import count_positions, normalise, windows
from hkm.features.plan import plan
from hkm.features.whitening import inverse_root, moments
from hkm.kernels.distances import squared_distances
from hkm.layers import HW, Attention, Conv, Dense, FilterBank, Group, Network, PatchNorm, Radial
from hkm.layers.base import Layer, Shape, chain_shape
from hkm.layers.groups import as_group
from hkm.layers.linear import Templated, Windowed
from hkm.layers.structure import Branching, walk
from hkm.runtime.blas import blas_threads
from hkm.runtime.resources import check_room, current
from hkm.runtime.sampling import draw_rows
from hkm.runtime.source import Source
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

SAMPLED_ITEMS = 256  # at least, since the patches of one item are much alike
SAMPLED_PATCHES = 16_000  # enough for the covariance of patches with a few hundred numbers
_PATCHES_PER_TEMPLATE = 4  # at least, so that a wide layer still has a choice
_DISTANCE_ROWS = 512  # patches and centres whose median distance sets a radial layer's width
_TILE_ITEMS = 32  # so that the sampled items make several tiles
_ROUNDING = 1e-6  # of the patches' mean: a spread below this is float32's rounding, not variation

# The budget that is allowed for each number of an array, counting its copies and what is held beside it.
_TEMPLATE_BYTES = 16
_COVARIANCE_BYTES = 48
_PATCH_BYTES = 32
_ITEM_BYTES = 16


def fit_network(
    network: Network,
    items: Source,
    width: int,
    rng: np.random.Generator,
    *,
    integers: bool = False,
    patches: int = SAMPLED_PATCHES,
) -> Network:
    """`network` with all its templates, biases and whitening matrices drawn or fitted on `items`.

    `integers` is for the plans that take the items to the later layers. About so many `patches` are sampled.
    """
    network.shapes(items.shape[1:], width=width)
    group = None if network.group is None else as_group(network.group)
    with blas_threads(1):  # the matrices are small, and so no bit depends on the thread count
        return replace(network, layers=_Fitter(items, width, group, rng, integers, patches).chain((), network.layers))


class _Fitter:
    """In each method `before` is the list of fitted layers that leads from the input to the layer at hand."""

    def __init__(
        self, items: Source, width: int, group: Group | None, rng: np.random.Generator, integers: bool, patches: int
    ) -> None:
        self.items, self.width, self.group, self.rng = items, width, group, rng
        self.integers, self.patches = integers, patches
        self.drawn: dict[int, np.ndarray] = {}
        self.raw_patches: tuple[PatchNorm, np.ndarray] | None = None

    def chain(self, before: Sequence[Layer], layers: Sequence[Layer]) -> list[Layer]:
        fitted: list[Layer] = []
        for layer in layers:
            fitted.append(self._layer((*before, *fitted), layer))
        return fitted

    def _layer(self, before: Sequence[Layer], layer: Layer) -> Layer:
        shape = chain_shape(before, self.items.shape[1:], self.width)
        if isinstance(layer, Branching):
            return replace(layer, branches=[self.chain(before, branch) for branch in layer.branches])  # type: ignore[type-var]
        if isinstance(layer, PatchNorm) and layer.matrix is None:
            return self._whitening(before, layer, layer.patch_shape(shape))
        if isinstance(layer, Radial):
            return self._radial(before, layer, layer.patch_shape(shape), layer.output_shape(shape, self.width)[-1])
        if isinstance(layer, HW):
            return replace(layer, linear=self._templates(before, layer.linear, layer.patch_shape(shape)))
        if isinstance(layer, Attention):
            fitted = {name: self._layer(before, projection) for name, projection in layer.projections().items()}
            return replace(layer, **fitted)  # type: ignore[arg-type]
        if isinstance(layer, Conv | Dense):
            return self._templates(before, layer, layer.patch_shape(shape))
        return layer

    def _templates(self, before: Sequence[Layer], layer: Conv | Dense, patch: Shape) -> Conv | Dense:
        count, templates, bias = layer.count(patch, self.width), layer.templates, layer.bias
        if isinstance(templates, str):
            _check_room(layer, _TEMPLATE_BYTES * count * prod(patch))
            if templates == "gaussian":
                drawn = self.rng.standard_normal((count, prod(patch)), np.float32) / sqrt(prod(patch))
            else:
                drawn = self._from_data(self._inputs(before, layer, patch, count), count, templates == "kmeans")
            templates = (layer.w_std * drawn).astype(np.float32).reshape(count, *patch)
        if bias is None and layer.b_std > 0:
            bias = layer.b_std * self.rng.standard_normal(count, np.float32)
        return replace(layer, templates=templates, bias=bias)

    def _from_data(self, patches: np.ndarray, count: int, cluster: bool) -> np.ndarray:
        """Unit vectors along cluster centres, or along patches drawn in proportion to their squared norm."""
        if cluster:
            chosen = kmeans(patches, count, self.rng)
        else:
            squares = np.einsum("ij,ij->i", patches, patches, dtype=np.float64) + 1e-200  # all may be blank
            rows = self.rng.choice(len(patches), count, replace=count > len(patches), p=squares / squares.sum())
            chosen = patches[rows]
        norms = np.linalg.norm(chosen.astype(np.float64), axis=1, keepdims=True)
        return chosen / np.where(norms > 0, norms, 1)

    def _inputs(self, before: Sequence[Layer], layer: Templated, patch: Shape, count: int) -> np.ndarray:
        """A sample of the vectors that the layer's templates will meet."""
        wanted = max(self.patches, _PATCHES_PER_TEMPLATE * count)
        if isinstance(layer, Conv):
            return self._sample(before, layer, wanted)
        if before and self.raw_patches is not None and self.raw_patches[0] is before[-1]:
            return normalise(*self.raw_patches)
        return self._sample(before, Conv(1) if len(patch) == 1 else None, wanted)

    def _radial(self, before: Sequence[Layer], layer: Radial, patch: Shape, count: int) -> Radial:
        centers, norm, depth = layer.centers, layer.norm, prod(patch)
        if not isinstance(centers, str) and not isinstance(norm, str):
            return layer
        full = isinstance(norm, str) and norm == "full"
        _check_room(layer, _TEMPLATE_BYTES * depth * (count + (depth if full else 0)))
        patches = self.rng.permutation(self._sample(before, layer, max(self.patches, _PATCHES_PER_TEMPLATE * count)))
        if isinstance(centers, str):
            centers = kmeans(patches, count, self.rng, iterations=ITERATIONS if centers == "kmeans" else 0)
        if isinstance(norm, str):
            squares = squared_distances(
                patches[:_DISTANCE_ROWS], np.float32(centers).reshape(count, -1)[:_DISTANCE_ROWS]
            )
            scale = 1 / sqrt(np.median(squares[squares > 0])) if squares.any() else 1.0
            unit = np.eye(depth) if full else np.ones(depth)
            norm = scale if norm == "scalar" else scale * unit
        return replace(layer, centers=centers.reshape(count, *patch), norm=norm)

    def _whitening(self, before: Sequence[Layer], layer: PatchNorm, patch: Shape) -> PatchNorm:
        depth = prod(patch)
        _check_room(layer, _COVARIANCE_BYTES * depth**2)
        patches = self._sample(before, layer, self.patches)
        group = self.group if self.group is not None and self.group.rigid else None
        if any(isinstance(earlier, Templated | Windowed | FilterBank) for earlier in walk(before)):
            group = None  # the channels no longer just follow the positions around
        if group is not None and turns_axes(group, len(patch) - 1) and patch[0] != patch[1]:
            group = None
        mean, covariance = moments(patches, patch, group)
        matrix = np.eye(depth)
        if layer.center and depth > 1:
            matrix -= 1 / depth  # takes each patch's own mean off it
        if layer.whiten is not None:
            matrix = matrix @ inverse_root(matrix @ covariance @ matrix, layer.whiten)
        spread = sqrt(max(np.sum(matrix * (covariance @ matrix)), 0))
        if spread > _ROUNDING * sqrt(np.sum(matrix**2) * np.mean(mean**2)):
            matrix /= spread
        fitted = replace(layer, mean=mean.astype(np.float32), matrix=matrix.astype(np.float32))
        self.raw_patches = (fitted, patches)
        return fitted

    def _sample(self, before: Sequence[Layer], window: Windowed | None, wanted: int) -> np.ndarray:
        """About `wanted` patches of what `before` gives; with no window, or no positions, whole outputs."""
        compute = plan(Network(before), self.items.shape[1:], self.integers)
        axes = window.axes(compute.shape) if window is not None and len(compute.shape) > 1 else None
        positions = count_positions(axes) if axes else 1
        depth = compute.shape[-1] * prod(axis.size for axis in axes) if axes else prod(compute.shape)
        wanted = min(wanted, max(1, current().memory // (_PATCH_BYTES * depth)))
        items = self._some_items(max(SAMPLED_ITEMS, ceil(wanted / positions)))
        each = min(positions, ceil(wanted / len(items)))
        chosen = np.array([self.rng.choice(positions, each, replace=False) for _ in items]) if axes else None

        def work(span: slice) -> np.ndarray:
            maps = compute(items[span])
            if axes is not None and chosen is not None:
                maps = windows(maps, axes, chosen[span])
            return maps.reshape(-1, depth)

        return np.concatenate(list(map_tiles(work, spans(len(items), rows_per_tile(compute.peak, most=_TILE_ITEMS)))))

    def _some_items(self, count: int) -> np.ndarray:
        """A sample of the inputs, each under a random element of the group. It is read once."""
        affordable = max(1, current().memory // (_ITEM_BYTES * prod(self.items.shape[1:])))
        count = min(count, len(self.items), affordable)
        if count not in self.drawn:
            rows = draw_rows(len(self.items), count, self.rng)
            items = np.array(self.items[rows], np.float32)
            if self.group is not None:
                for row, element in enumerate(self.rng.integers(self.group.order(items.shape[1:]), size=count)):
                    items[row] = self.group.act(items[row : row + 1], element)[0].copy()
            self.drawn[count] = items
        return self.drawn[count]


def _check_room(layer: Layer, size: int) -> None:
    check_room(f"Fitting {layer!r}", size, "pool first or use a smaller width or window")
