"""The two kinds of feature map in which the local reading looks. Neither sees a label.

Textures count how often each of the usual patches occurs in a window, and so tell of stains, cracks and odd beats.
Spots sum by how much the rarest patches pass a high threshold, and so keep a dot of three pixels or a click.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from hkm.auto.local.feature_maps import FeatureMaps
from hkm.auto.local.layouts import Layout
from hkm.features.fitting import fit_network
from hkm.features.plan import plan
from hkm.layers import Concat, Conv, Dense, Network, PatchNorm, Pool, Ramps, Relu
from hkm.layers.base import Layer
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles

_PIECE_PIXELS, _PIECE_SAMPLES = 128, 8192  # the longest side of the pieces from which templates are drawn
_TEMPLATES = 32  # at each scale, which fills the compiled loop's vectors
_TEXTURE_FLOOR = 1e-3  # as in the global reading, where responses are of order 0.1

_SPOT_SCALES = 2  # the finest; what is larger shows in the textures
_RAREST = 96  # patches, at most two from a piece, that the spots' templates summarise
_PER_PIECE = 2
_USUAL_PATCHES = 20_000  # from which the thresholds are found
_PASSING = 0.001  # the share of all patches that passes one
_SPOT_FLOOR = 3.0  # in deviations, summed over a cell: a bare pass counts in proportion, and a vast one by its root


def pieces_of(items: Sequence[np.ndarray], layout: Layout) -> np.ndarray:
    """Equal pieces, each a whole number of cells, that cover the `items`. Short series are repeated to fill one."""
    usual = np.median([item.shape[:-1] for item in items], axis=0) // layout.cell
    most = (_PIECE_SAMPLES if layout.size is None else _PIECE_PIXELS) // layout.cell
    sides = [layout.cell * int(max(cells // np.ceil(max(cells, 1) / most), 2 * layout.reach + 1)) for cells in usual]
    pieces = []
    for item in items:
        item = np.pad(item, [*((0, max(side - own, 0)) for side, own in zip(sides, item.shape)), (0, 0)], "symmetric")
        for corner in product(*(range(0, own - side + 1, side) for side, own in zip(sides, item.shape))):
            pieces.append(item[tuple(slice(start, start + side) for start, side in zip(corner, sides))])
    return np.array(pieces, np.float32)


def textures(pieces: np.ndarray, layout: Layout, group: str | None, rng: np.random.Generator) -> FeatureMaps:
    def branch(scale: int) -> list[Layer]:
        stride = layout.stride if scale == 1 else 1
        size = layout.patch + (stride - layout.patch) % 2  # with the stride's parity, windows lie symmetrically
        patches = PatchNorm(size, stride=stride, center=scale != layout.scales[-1])  # the coarsest keeps the level
        match = [patches, Dense(width=_TEMPLATES, templates="data"), Ramps()]
        return [*_shrunk(scale), *match, *_shrunk(layout.cell // (scale * stride))]

    network = fit_network(Network([Concat(*map(branch, layout.scales))], group=group), pieces, _TEMPLATES, rng)
    return _maps(layout, group, network.layers, 2 * _TEMPLATES * len(layout.scales), _TEXTURE_FLOOR)


def spots(pieces: np.ndarray, layout: Layout, group: str | None, rng: np.random.Generator) -> FeatureMaps:
    def branch(scale: int) -> list[Layer]:
        shrunk = plan(Network(_shrunk(scale)), pieces.shape[1:])(pieces)
        return [
            *_shrunk(scale),
            _rare_templates(shrunk, layout.patch, rng),
            Relu(),
            Pool(layout.cell // scale, mode="sum"),
        ]

    branches = [branch(scale) for scale in layout.scales[:_SPOT_SCALES]]
    maps = _maps(layout, group, [Concat(*branches)], _TEMPLATES * len(branches), _SPOT_FLOOR)
    return replace(maps, blind_ends=layout.size is None)


BANKS: dict[str, Callable[[np.ndarray, Layout, str | None, np.random.Generator], FeatureMaps]] = {
    "textures": textures,
    "spots": spots,
}


def _maps(layout: Layout, group: str | None, layers: Sequence[Layer], width: int, floor: float) -> FeatureMaps:
    return FeatureMaps(layout.size, layout.cell, layout.window, layout.reach, group, Network(layers), width, floor)


def _shrunk(factor: int) -> list[Layer]:
    return [Pool(factor)] if factor > 1 else []


def _rare_templates(pieces: np.ndarray, size: int, rng: np.random.Generator) -> Conv:
    """Matched filters, of both signs, for the patches that are longest once whitened; less their thresholds.

    A response is in units of its deviation, and the whitening is folded into the templates.
    """
    shape = (*[size] * (pieces.ndim - 2), pieces.shape[-1])
    norm = fit_network(Network([PatchNorm(size, center=False, power=0)]), pieces, 1, rng)[0]
    assert isinstance(norm, PatchNorm) and norm.matrix is not None and norm.mean is not None
    whiten = Conv(size, padding="valid", templates=norm.matrix.T.reshape(-1, *shape), bias=-norm.mean @ norm.matrix)
    compute = plan(Network([whiten]), pieces.shape[1:])
    places = draw_rows(int(np.prod(compute.shape[:-1])), -(-_USUAL_PATCHES // len(pieces)), rng)

    def longest_and_usual(piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        patches = compute(piece[None]).reshape(-1, compute.shape[-1])
        squares, count = np.einsum("ij,ij->i", patches, patches), min(_PER_PIECE, len(patches))
        return patches[np.argpartition(-squares, count - 1)[:count]], patches[places]

    rare, usual = map(np.concatenate, zip(*map_tiles(longest_and_usual, list(pieces))))
    rare = _unit(rare[np.argsort(-np.linalg.norm(rare, axis=1), kind="stable")[:_RAREST]])
    # One step of k-means, blind to sign, so that no template is fitted to the noise of a single example.
    likeness = rare @ rare[rng.choice(len(rare), _TEMPLATES // 2, replace=len(rare) < _TEMPLATES)].T
    nearest = np.abs(likeness) == np.abs(likeness).max(axis=1, keepdims=True)
    directions = _unit((nearest * np.sign(likeness)).T @ rare)
    directions = np.vstack([directions, -directions])
    deviations = (usual @ directions.T).std(axis=0)
    directions /= np.where(deviations > 0, deviations, 1)[:, None]
    thresholds = np.quantile(usual @ directions.T, 1 - _PASSING, axis=0)
    templates = directions @ norm.matrix.T
    bias = -(templates @ norm.mean + thresholds)
    return Conv(
        size, padding="reflect", templates=np.float32(templates).reshape(-1, *shape), bias=bias.astype(np.float32)
    )


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
