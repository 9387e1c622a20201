"""The networks of the series recipe: random templates at many scales, with thresholds from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hkm.auto.series.intake import Batch
from hkm.features.scan import LANES
from hkm.layers import (
    Abs,
    Concat,
    Conv,
    Difference,
    Flatten,
    GlobalPool,
    Group,
    Network,
    Pool,
    Relu,
    Root,
    SmoothPool,
    Step,
    Winner,
)
from hkm.layers.base import Layer
from hkm.layers.groups import as_group

VIEWS = ("series", "differences", "envelope")
TAPS = 9  # in a template, as in MiniRocket; dilation supplies the longer scales
RIVALS = 4  # templates that compete in one contest, of which the largest response wins
MOST_MIXED = 3  # channels that one template looks at
ROOT = Root(floor=1e-3)  # evens out the noise of rare and common counts; the floor bounds its slope at zero

_SHRINK = 0.75  # thresholds are this share of a response: the far tails give noisy counts
_JITTER = 1e-3  # keeps thresholds off the values that flat stretches give exactly
_FEWEST_PACKS = 2  # so that a block has one with moving means and one without
_ROUND_UP = 0.3  # added to a dilation before it is cut to a whole number, so that 1 does not take too many packs
_KEEP_LEVEL = 0.25  # of the contests see the level of the series; most should answer to its shape alone
_STRENGTH_ITEMS = 16  # series from which the channels' variances are judged: only their rough order matters


@dataclass(frozen=True)
class FeatureMix:
    """Whether ramps are pooled beside steps and wins; the shares of the features that look at the series, at its
    differences and at their envelope; and the share that is pooled over `cells` stretches each."""

    ramps: bool = True
    views: tuple[float, ...] = (0.5, 0.5)
    cells: int = 1
    local: float = 0.0

    def __str__(self) -> str:
        what = "steps, ramps and wins" if self.ramps else "steps and wins"
        where = f"global and over {self.cells} stretches" if self.cells > 1 else "global"
        return f"{what}; {where}"


def factors(group: str | Group | None) -> tuple[str, ...]:
    return () if group is None else as_group(group).factors


def passes(group: str | Group | None, shape: tuple[int, int]) -> int:
    """How many times a series goes through the templates. Shifts cost nothing."""
    if group is None:
        return 1
    order = as_group(group).order(shape)
    return order // shape[0] if "shifts" in factors(group) else order


@dataclass(frozen=True)
class Designer:
    """Draws layers for series like `items`, whose usual shape is `shape`."""

    items: Batch
    shape: tuple[int, int]
    rng: np.random.Generator

    def network(self, group: str | Group | None, mix: FeatureMix, columns: float) -> Network:
        """A network with about `columns` features, and fewer under a group that needs many passes."""
        cyclic, order = "shifts" in factors(group), passes(group, self.shape)
        activations = [Step(), Relu(), Winner(RIVALS)] if mix.ramps else [Step(), Winner(RIVALS)]
        width = columns / (len(activations) * order)
        blocks = [
            self.block(view, cyclic, cells, width * share * part / cells, activations)
            for cells, share in ((1, 1 - mix.local), (mix.cells, mix.local))
            for view, part in enumerate(mix.views)
            if share
        ]
        return Network([Concat(*blocks), ROOT], group=group, spread=order > 1)

    def block(self, view: int, cyclic: bool, cells: int, width: float, activations: Sequence[Layer]) -> list[Layer]:
        """About `width` templates on one of the `VIEWS`."""
        rivals = max(layer.size if isinstance(layer, Winner) else 1 for layer in activations)
        first = [Difference(padding="circular" if cyclic else "valid"), Abs()][:view]  # each view adds a layer
        items = self.items
        for layer in first:
            items = [layer(item[None])[0] for item in items]
        pack = rivals * LANES  # templates that the compiled loop takes together, and that share a scale
        packs = max(_FEWEST_PACKS, round(width / pack))
        scales = self._scales(packs)
        templates = self._templates(packs, rivals, keep_level=0 if VIEWS[view] == "differences" else _KEEP_LEVEL)
        patches = self._patches(items, np.repeat(scales, pack, axis=0), cyclic)
        responses = np.einsum("wtc,wtc->w", templates, patches)
        bias = _JITTER * self.rng.standard_normal(len(responses), np.float32) - _SHRINK * responses

        bank, end, padding = [], 0, "circular" if cyclic else "same"
        for (dilation, window), alike in groupby(scales):
            rows = slice(end, end + pack * len(list(alike)))
            end = rows.stop
            mean = [Pool(window, 1, padding=padding, count_padding=cyclic)] if window > 1 else []
            conv = Conv((TAPS,), padding=padding, dilation=dilation, templates=templates[rows], bias=bias[rows])
            bank.append([*mean, conv])
        pooling = [GlobalPool()] if cells == 1 else [SmoothPool(cells, sigma=0), Flatten()]
        return [*first, Concat(*bank), Concat(*([layer] for layer in activations)), *pooling]

    def _scales(self, packs: int) -> list[tuple[int, int]]:
        """A sorted (dilation, window) for each pack, evenly spread in logarithm up to the whole series."""
        widest = max(1, (self.shape[0] - 1) / (TAPS - 1))
        exponents = (np.arange(packs) + self.rng.random()) / packs
        dilations = (widest**exponents + _ROUND_UP).astype(int)
        # Every other pack sees moving means as wide as its dilation, so that noise does not alias into coarse scales.
        odd_widths = dilations | 1
        windows = np.where(np.arange(packs) % 2, odd_widths, 1)
        return sorted(zip(dilations.tolist(), windows.tolist()))

    def _templates(self, packs: int, rivals: int, keep_level: float) -> np.ndarray:
        """Unit vectors on a few channels each. All but a share `keep_level` of the contests ignore the level."""
        rng, channels = self.rng, self.shape[1]
        templates = rng.standard_normal((packs, LANES, rivals, TAPS, channels), np.float32)
        blind = round(LANES * (1 - keep_level))
        templates[:, :blind] -= templates[:, :blind].mean(axis=3, keepdims=True)
        # Channels have a variance near 1, but principal components do not, and the strong ones are drawn more often.
        variances = [item.var(axis=0) for item in self.items[:_STRENGTH_ITEMS]]
        strength = np.maximum(np.median(variances, axis=0), 1)
        arrivals = rng.exponential(size=(packs, 1, rivals, 1, channels)) / strength  # the first few are a weighted draw
        ranks = arrivals.argsort(axis=-1).argsort(axis=-1)
        mixed = rng.integers(1, MOST_MIXED + 1, (packs, 1, 1, 1, 1))
        templates *= ranks < mixed
        templates = templates.reshape(-1, TAPS, channels)
        return templates / np.sqrt(np.einsum("wtc,wtc->w", templates, templates))[:, None, None]

    def _patches(self, items: Batch, scales: np.ndarray, cyclic: bool) -> np.ndarray:
        """For each row (dilation, window) of `scales`, what a template meets at a random place in a random item."""
        lengths = np.array([len(item) for item in items])
        sums = np.cumsum(np.concatenate([np.zeros((1, self.shape[1])), *items]), axis=0)
        chosen = self.rng.integers(len(items), size=(len(scales), 1))
        start, length = (np.cumsum(lengths) - lengths)[chosen], lengths[chosen]
        dilation, half = scales[:, :1], scales[:, 1:] // 2
        at = self.rng.integers(length) + (np.arange(TAPS) - TAPS // 2) * dilation
        inside = cyclic | ((at >= 0) & (at < length))
        at %= length
        low, high = np.maximum(at - half, 0), np.minimum(at + half + 1, length)
        window_sums = sums[start + high] - sums[start + low]
        return (window_sums * (inside / (high - low))[..., None]).astype(np.float32)
