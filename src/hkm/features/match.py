"""The fast step: patches, templates, a nonlinearity and the first sums of a pooling, in one compiled loop."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from hkm.features import loops
from hkm.features.orbits import Sharing, permutations, share
from hkm.features.patches import count_positions, offsets, pad
from hkm.layers import Abs, Group, PatchNorm, Ramps, Relu, Sign, Step
from hkm.layers.base import Layer, Shape
from hkm.layers.linear import Templated
from hkm.layers.windows import Axis
from hkm.runtime.gemm import aligned, gemm_address
from hkm.runtime.simd import VECTOR_BYTES

_LANES = VECTOR_BYTES // 4
_PAIR = 2 * _LANES  # the loop pools two vectors at a time
_SMALL_PRODUCT = 1_000_000  # multiplications up to which OpenBLAS works in place, without packing its operands
_CACHE_BYTES = 500_000  # for a tile's responses, which are pooled before they leave the cache
_NARROW_PANEL = 64  # templates in a panel while its product is that small
_WIDE_PANEL = 512  # for deeper patches, where a large product repays the packing
_ROW_UNIT = 24  # patches in a tile are a multiple of this, which the row counts of BLAS's inner loops divide
_NARROW_ROWS = 96  # the most patches in a tile, with narrow panels
_WIDE_ROWS = 256  # and with wide ones
_MIRROR_GAIN = 4  # splitting a patch costs a product with its basis, repaid past this many responses for each tap


def fused_form(layer: Layer | None) -> tuple[int, float] | None:
    """The loop's code and level for a nonlinearity (None is the identity), if the loop has it."""
    match layer:
        case None:
            return loops.LEAKY, 1.0
        case Relu(slope=slope):
            return (loops.LEAKY if slope else loops.RAMP), slope
        case Abs():
            return loops.LEAKY, -1.0
        case Step() | Sign():
            return loops.STEP, -1.0 if isinstance(layer, Sign) else 0.0
        case Ramps(threshold=threshold):
            return loops.RAMPS, threshold
    return None


class Match:
    """Match every patch with given templates, apply `activation`, and sum over segments of the positions.

    `cuts` gives the edges of the segments on each axis. With a rigid `group` the result has a row for every
    transform of every item, as if each had been passed in; windows, cuts and `norm` must commute with the group.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        channels: int,
        norm: PatchNorm | None,
        linear: Templated,
        activation: Layer | None,
        cuts: Sequence[np.ndarray],
        group: Group | None,
    ) -> None:
        self.axes = tuple(axes)
        patch = (*(axis.size for axis in axes), channels)
        width, depth = len(linear.templates), prod(patch)
        self.order = group.order(patch) if group else 1
        # A PatchNorm's matrix takes the split with it for nothing.
        use_mirrors = norm is not None or self.order * width > _MIRROR_GAIN * depth
        sharing = share(group, patch, use_mirrors=use_mirrors)
        self.patch_map = patch_map(axes, channels, cuts, group, sharing)
        self.bank = _bank(patch, norm, linear, activation, group, sharing)
        self.signs = 2 if self.bank.kind == loops.RAMPS else 1
        self.shape: Shape = (*(len(edges) - 1 for edges in cuts), self.signs * width)
        _, panels, _, panel = self.bank.weights.shape
        # The responses that are held at once, as (panels, mirrors): a threshold needs those of all panels.
        self.kept = (panels if self.signs == 2 else 1, sharing.elements.shape[1])
        in_cache = _CACHE_BYTES // (4 * prod(self.kept) * panel) // _ROW_UNIT * _ROW_UNIT
        self.rows = _WIDE_ROWS if panel > _NARROW_PANEL else int(np.clip(in_cache, _ROW_UNIT, _NARROW_ROWS))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        bank, count = self.bank, len(batch)
        _, panels, depth, panel = bank.weights.shape
        out = aligned((count, self.order * prod(self.shape[:-1]), self.signs * panels * panel))
        out.fill(0)
        loops.respond(
            gemm_address(),
            np.require(pad(batch, self.axes), np.float32, ["C", "W"]).reshape(count, -1),
            self.patch_map,
            bank,
            aligned((2, self.rows, _round_up(depth, _LANES))),
            aligned((*self.kept, self.rows, panel)),
            aligned((self.kept[1], self.rows, _LANES)),
            out,
        )
        return out.reshape(-1, self.signs, panels * panel)[..., : bank.width].reshape(-1, *self.shape)


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def patch_map(
    axes: Sequence[Axis], channels: int, cuts: Sequence[np.ndarray], group: Group | None, sharing: Sharing
) -> loops.PatchMap:
    starts, taps = offsets(axes, channels)
    grid = tuple(len(edges) - 1 for edges in cuts)
    segment = np.zeros(1, np.intp)
    for edges, count in zip(cuts, grid):
        segment = (segment[:, None] * count + np.repeat(np.arange(count), np.diff(edges))).ravel()
    order = np.argsort(segment, kind="stable")
    assert len(order) == count_positions(axes)
    moved = np.argsort(permutations(group, (*grid, 1)), axis=1) if group else np.arange(prod(grid))[None]
    place = sharing.elements[..., None] * prod(grid) + moved[sharing.elements]
    return loops.PatchMap(
        starts=starts[order],
        taps=taps,
        segment=segment[order],
        ends=np.cumsum(np.bincount(segment)),
        place=np.ascontiguousarray(place),
    )


def turned_templates(linear: Templated, patch: Shape, group: Group | None, sharing: Sharing) -> np.ndarray:
    """(cosets, depth, width): the templates as each coset's leader meets them, in the basis of the `sharing`."""
    templates = np.reshape(linear.templates, (-1, prod(patch))).T
    undo = np.argsort(permutations(group, patch), axis=1) if group else np.arange(prod(patch))[None]
    turned = templates[undo[sharing.elements[:, 0]]]
    return turned if sharing.basis is None else sharing.basis.T @ turned


def _bank(
    patch: Shape,
    norm: PatchNorm | None,
    linear: Templated,
    activation: Layer | None,
    group: Group | None,
    sharing: Sharing,
) -> loops.Bank:
    depth, width = prod(patch), len(linear.templates)
    lead = int(linear.bias is not None and linear.bias.any())
    turned = turned_templates(linear, patch, group, sharing)
    matrix = norm.matrix if norm else None
    if sharing.basis is not None:
        matrix = sharing.basis if matrix is None else matrix @ sharing.basis

    small = _NARROW_ROWS * _NARROW_PANEL * (depth + lead) <= 2 * _SMALL_PRODUCT
    panels = ceil(width / (_NARROW_PANEL if small else _WIDE_PANEL))
    panel = _round_up(ceil(width / panels), _PAIR)
    flat = np.zeros((len(turned), lead + depth, panels * panel), np.float32)
    flat[:, lead:, :width] = turned
    flat[:, :lead, :width] = linear.bias if lead else 0
    weights = aligned((len(turned), panels, lead + depth, panel))
    weights[:] = flat.reshape(len(turned), -1, panels, panel).swapaxes(1, 2)

    through = aligned((0 if matrix is None else depth, _round_up(lead + depth, _LANES)))
    through.fill(0)
    if matrix is not None:
        through[:, lead : lead + depth] = matrix
    mean = np.array(norm.mean if norm else np.zeros(depth), np.float32)
    power, floor = (norm.power, norm.floor) if norm else (0.0, 0.0)
    splits = np.concatenate([[0], lead + sharing.splits[1:]])
    form = fused_form(activation)
    assert form is not None
    kind, level = form
    return loops.Bank(
        mean=mean,
        matrix=through,
        power=power,
        floor=floor,
        lead=lead,
        splits=splits,
        weights=weights,
        width=width,
        kind=kind,
        level=level,
    )
