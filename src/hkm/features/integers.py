"""The fast step of the image recipe: whitened patches, templates, ramps, pooling and a root, in one compiled loop.

Its products are of 16-bit whole numbers, so its outputs differ from those of `Match` by up to 2e-4 of the largest.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil

import numpy as np
from scipy import sparse

from hkm.features import integer_loops as loops
from hkm.features.integer_loops import LANES, TOGETHER, UNIT
from hkm.features.match import patch_map, turned_templates
from hkm.features.orbits import Sharing, share
from hkm.features.patches import offsets, padded_length
from hkm.layers import Group, PatchNorm, Ramps, Root
from hkm.layers.base import Layer, Shape
from hkm.layers.linear import Templated
from hkm.layers.windows import Axis
from hkm.runtime.blas import blas_threads
from hkm.runtime.gemm import aligned
from hkm.runtime.simd import HAS_AVX2
from hkm.runtime.words import WIDE, as_words

_PAIR = 2 * LANES  # the loop pools two vectors at a time
_ROWS = 48  # patches in a tile: whole vectors, and whole groups of the six that are multiplied together


def suits_integers(axes: Sequence[Axis], norm: PatchNorm | None, linear: Templated, activation: Layer | None) -> bool:
    """Whether `IntegerMatch` can do these layers, on this processor."""
    unbiased = linear.bias is None or not linear.bias.any()
    usual_patches = len(axes) == 2 and norm is not None and norm.power == PatchNorm.power
    return HAS_AVX2 and usual_patches and unbiased and isinstance(activation, Ramps)


class IntegerMatch:
    """What `Match` gives, followed by a matrix on each axis of the segments (`pooling`) and perhaps a `root`."""

    def __init__(
        self,
        axes: Sequence[Axis],
        channels: int,
        norm: PatchNorm,
        linear: Templated,
        ramps: Ramps,
        cuts: Sequence[np.ndarray],
        group: Group | None,
        pooling: Sequence[sparse.csr_array],
        root: Root | None,
    ) -> None:
        patch, self.width = (*(axis.size for axis in axes), channels), len(linear.templates)
        self.order = group.order(patch) if group else 1
        self.shape: Shape = (*(matrix.shape[0] for matrix in pooling), 2 * self.width)
        sharing = share(group, patch, use_mirrors=True)
        # Where each symmetry class starts among the whitened coordinates, which go six at a time.
        firsts = TOGETHER * np.cumsum([0, *(ceil(size / TOGETHER) for size in np.diff(sharing.splits))])
        sources, corners, taps = _planes(axes, channels)
        chunks, chunk, lane = _chunks(corners)
        with blas_threads(1):  # so that no bit depends on the thread count
            triangles, templates = _triangular(norm, sharing, turned_templates(linear, patch, group, sharing))
        self.whitening = _whitening(norm, triangles, sharing, firsts, sources, chunks, taps)
        self.bank = _bank(templates, ramps, sharing.splits, firsts)

        plain = patch_map(axes, channels, cuts, group, sharing)
        order = np.searchsorted(offsets(axes, channels)[0], plain.starts)
        starts = (chunk * (firsts[-1] // 2 + 1) * LANES + lane)[order]
        self.patch_map = plain._replace(starts=np.pad(starts, (0, TOGETHER)))
        down, across = (matrix.toarray().astype(np.float32, "C") for matrix in pooling)
        floor = -1.0 if root is None else max(root.floor, float(np.finfo(np.float32).tiny))
        self.ending = loops.Ending(down, across, _spans(down), _spans(across), floor)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        columns = self.bank.weights.shape[1] * WIDE
        out = aligned((len(batch), self.order, *self.shape[:2], 2 * columns))
        items = np.require(batch, np.float32, ["C", "W"]).reshape(len(batch), -1)
        loops.respond(items, self.whitening, self.patch_map, self.bank, self.ending, self._scratch(columns), out)
        return out.reshape(-1, 2, columns)[..., : self.width].reshape(-1, *self.shape)

    def _scratch(self, columns: int) -> loops.Scratch:
        """Rows are a vector longer than they need be, so that a column does not fall into one set of the cache."""
        whitening, mirrors = self.whitening, len(self.bank.pairs)
        coordinates = TOGETHER * len(whitening.groups)
        words = aligned(len(whitening.chunks) * (coordinates // 2 + 1) * LANES, np.int32)
        products = aligned((mirrors, _ROWS, columns + LANES), np.int32)
        return loops.Scratch(
            planes=aligned(len(whitening.sources)),
            parts=aligned((len(whitening.taps), LANES)),
            white=aligned((coordinates, LANES)),
            words=words,
            lengths=words.view(np.float32),
            products=products,
            responses=products.view(np.float32),
            bars=np.zeros((mirrors, _ROWS), np.float32),
            sums=aligned((self.order * len(self.patch_map.ends), 2 * columns + LANES)),
            line=aligned((self.ending.across.shape[1], _PAIR)),
        )


def _planes(axes: Sequence[Axis], channels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The padded item as a plane for each channel and each phase of the strides, so that neighbouring patches are
    neighbours in memory: each cell's source, where each patch starts, and the offsets of a patch's numbers."""
    down, across = axes
    rows, columns = (_phases(axis) for axis in axes)
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    sources = (rows * across.length + columns) * channels + np.arange(channels).reshape(-1, 1, 1, 1, 1)
    sources = np.where((rows < 0) | (columns < 0), -1, sources)
    (y, y_phase), (x, x_phase) = (np.divmod(np.arange(axis.size) * axis.dilation, axis.stride) for axis in axes)
    places = (np.arange(channels), y_phase[:, None, None], x_phase[:, None], y[:, None, None], x[:, None])
    corners = np.arange(down.out)[:, None] * sources.shape[4] + np.arange(across.out)
    flat = np.pad(sources.ravel(), (0, LANES), constant_values=-1)
    return flat, corners.ravel(), np.ravel_multi_index(places, sources.shape).ravel()


def _phases(axis: Axis) -> np.ndarray:
    """(stride, count): the cells that the windows span, dealt out in turn."""
    count = ceil(padded_length(axis) / axis.stride)
    return Axis(axis.length, axis.stride, axis.stride, 1, axis.before, count, axis.edge).cells().T


def _chunks(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cover the sorted `corners` with vectors: where each starts, and each corner's vector and lane."""
    starts, at = [], 0
    while at < len(corners):
        starts.append(corners[at])
        at = int(corners.searchsorted(starts[-1] + LANES))
    chunks = np.array(starts)
    chunk = chunks.searchsorted(corners, side="right") - 1
    return chunks, chunk, corners - chunks[chunk]


def _triangular(norm: PatchNorm, sharing: Sharing, templates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The whitening matrix as a lower triangle for each symmetry class, which takes half the work, and the `templates`
    (cosets, depth, width) to match. Both are rotated alike, so that lengths and products stay as they were."""
    matrix, templates = np.array(norm.matrix, np.float64), templates.astype(np.float64)
    matrix = matrix if sharing.basis is None else sharing.basis.T @ matrix @ sharing.basis
    triangles = np.zeros_like(matrix)
    for own in map(slice, sharing.splits, sharing.splits[1:]):
        rotation, upper = np.linalg.qr(matrix[own, own].T)
        triangles[own, own], templates[:, own] = upper.T, rotation.T @ templates[:, own]
    return triangles, templates


def _whitening(
    norm: PatchNorm,
    triangles: np.ndarray,
    sharing: Sharing,
    firsts: np.ndarray,
    sources: np.ndarray,
    chunks: np.ndarray,
    taps: np.ndarray,
) -> loops.Whitening:
    assert norm.mean is not None
    depth, mirrors, splits = len(taps), sharing.elements.shape[1], sharing.splits
    basis = np.eye(depth) if sharing.basis is None else sharing.basis
    used = np.argsort(-np.abs(basis.T), axis=1, kind="stable")[:, :mirrors]  # no coordinate has more cells
    matrix = np.zeros((depth, firsts[-1]), np.float32)
    for low, high, first in zip(splits, splits[1:], firsts):
        matrix[low:high, first : first + high - low] = triangles[low:high, low:high]
    return loops.Whitening(
        sources=sources,
        chunks=chunks,
        taps=np.ascontiguousarray(taps[used]),
        signs=np.take_along_axis(basis.T, used, axis=1).astype(np.float32, "C"),
        mean=(norm.mean @ basis).astype(np.float32),
        groups=np.array([(at, high) for low, high in pairwise(splits) for at in range(low, high, TOGETHER)]),
        matrix=np.ascontiguousarray(matrix.reshape(depth, -1, TOGETHER).swapaxes(0, 1)),
        floor=norm.floor,
    )


def _bank(templates: np.ndarray, ramps: Ramps, splits: np.ndarray, firsts: np.ndarray) -> loops.Bank:
    """For `templates` (cosets, depth, width) in the coordinates of the symmetry classes."""
    cosets, _, width = templates.shape
    longest = float(np.linalg.norm(templates[0], axis=0).max()) or 1.0
    flat = np.zeros((cosets, firsts[-1], ceil(width / _PAIR) * _PAIR))
    for low, high, first in zip(splits, splits[1:], firsts):
        flat[:, first : first + high - low, :width] = templates[:, low:high] / longest
    words = as_words(UNIT * flat[:, 0::2], UNIT * flat[:, 1::2]).reshape(cosets, firsts[-1] // 2, -1, WIDE)
    weights = aligned(words.swapaxes(1, 2).shape, np.int32)
    weights[:] = words.swapaxes(1, 2)
    pairs = np.column_stack([firsts[:-1], firsts[:-1] + np.diff(splits) + 1]) // 2
    return loops.Bank(pairs=pairs, weights=weights, unit=longest / UNIT**2, share=ramps.threshold**2 / width)


def _spans(matrix: np.ndarray) -> np.ndarray:
    """Each row's first weight that is not zero, and one past its last."""
    used = matrix != 0
    return np.column_stack([used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)])
