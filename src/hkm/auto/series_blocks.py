"""The networks of the series recipe: random templates at many dilations, with thresholds from the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hkm.features.scan import PANEL
from hkm.layers import Concat, Conv, Difference, Flatten, GlobalPool, Relu, SmoothPool, Step
from hkm.layers.base import Layer

TAPS = 9


@dataclass(frozen=True)
class Block:
    """Templates on the series or its `difference`, pooled over `cells` stretches."""

    difference: bool
    padding: str
    cells: int = 1

    def layers(self, items: Sequence[np.ndarray], length: int, width: int, rng: np.random.Generator) -> list[Layer]:
        layers: list[Layer] = []
        if self.difference:
            first = Difference(padding="circular" if self.padding == "circular" else "valid")
            layers, items = [first], [first(item[None])[0] for item in items]
        panels = max(1, round(width / PANEL))
        top = max(1, (length - 1) / (TAPS - 1))
        dilations, counts = np.unique(
            (top ** ((np.arange(panels) * 24 // panels + 0.5) / 24) + 0.3).astype(int), return_counts=True
        )
        samples, lengths = np.concatenate(items), np.array([len(item) for item in items])
        bank = [[self._conv(samples, lengths, int(d), int(c), rng)] for d, c in zip(dilations, counts)]
        pooling = [GlobalPool()] if self.cells == 1 else [SmoothPool(self.cells, sigma=0), Flatten()]
        return [*layers, Concat(*bank), Concat([Step()], [Relu()]), *pooling]

    def _conv(
        self, samples: np.ndarray, lengths: np.ndarray, dilation: int, panels: int, rng: np.random.Generator
    ) -> Conv:
        width, channels = panels * PANEL, samples.shape[1]
        templates = rng.standard_normal((width, TAPS, channels), np.float32)
        templates -= templates.mean(axis=1, keepdims=True)
        used = rng.random((panels, channels)).argsort(axis=1) < rng.integers(1, 4, (panels, 1))
        templates *= used.repeat(PANEL, axis=0)[:, None]
        templates /= np.linalg.norm(templates, axis=(1, 2), keepdims=True)
        item = rng.integers(len(lengths), size=width)
        size = lengths[item, None]
        at = rng.integers(size) + (np.arange(TAPS) - TAPS // 2) * dilation
        patches = samples[(np.cumsum(lengths) - lengths)[item, None] + at % size]
        if self.padding == "same":
            patches *= ((at >= 0) & (at < size))[..., None]
        bias = -np.einsum("wtc,wtc->w", templates, patches) + 1e-3 * rng.standard_normal(width, np.float32)
        return Conv((TAPS,), padding=self.padding, dilation=dilation, templates=templates, bias=bias)
