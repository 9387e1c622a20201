"""Standardised features, their form as bytes, and the dot products of those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hkm.runtime.byte_products import LARGEST, Segments, byte_products
from hkm.runtime.codec import stored
from hkm.runtime.resources import current
from hkm.runtime.standardising import moments, standardised
from hkm.runtime.tiles import map_tiles, spans
from hkm.runtime.word_products import suits_words, word_products

_STEP = 1 / 6  # of a deviation: kept features are bytes, whose rounding adds 0.2% to their variance
_SHORTEST_SEGMENTS = 64  # columns of one weight, on average, for which products of whole numbers are the quicker
_LEAST_SIDE, _MOST_SIDE = 512, 1024  # of a tile of products: each row is packed once for a tile, so larger is quicker
_TILES_IN_BUDGET = 6  # so that several threads can work in half of it
_SIDE_STEP = 64  # a side is a multiple of this, which fills whole panels
_CACHED_ROWS = 64  # of a chunk, as floats
CHUNK = 2048  # columns multiplied in float32 before a sum in float64


@stored
@dataclass(frozen=True)
class Scaler:
    """Columns to clip((f - mean) / scale) * weight, with a total variance of 1.

    Kept features are bytes, which count in `step`s of `scale`. The clip is at `most_steps`.
    """

    mean: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    step: float = _STEP
    most_steps: int = LARGEST

    @classmethod
    def fit(cls, features: np.ndarray, shares: np.ndarray | None = None) -> "Scaler":
        """Each column's variance is in proportion to `shares`. Those that hardly vary are not blown up."""
        mean, deviation = moments(features)
        scale = deviation + (max(0.05 * deviation.mean(), 1e-5 * np.abs(mean).mean()) or 1.0)
        shares = np.ones(len(scale)) if shares is None else shares
        weight = np.sqrt(shares / max(np.sum(shares * (deviation / scale) ** 2), 1e-3 * shares.sum()))
        return cls(mean.astype(np.float32), scale.astype(np.float32), weight.astype(np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self._deviations(features, self.weight)

    def to_bytes(self, features: np.ndarray) -> np.ndarray:
        steps = self._deviations(features, np.full(len(self.mean), 1 / self.step, np.float32))
        return np.rint(steps, out=steps).astype(np.int8)

    def from_bytes(self, kept: np.ndarray, columns: slice) -> np.ndarray:
        return kept[:, columns] * (self.weight[columns] * np.float32(self.step))

    def squares(self, kept: np.ndarray) -> np.ndarray:
        """The squared norms of kept rows."""
        squares, weights = np.zeros(len(kept)), (self.weight * np.float32(self.step)) ** 2
        for rows in spans(len(kept), _CACHED_ROWS):
            for columns in spans(kept.shape[1], CHUNK):
                chunk = kept[rows, columns].astype(np.float32)
                squares[rows] += np.square(chunk, out=chunk) @ weights[columns]
        return squares

    def products(self, rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The dot products of standardised `rows` with kept ones, on the calling thread."""
        if self.most_steps <= LARGEST and suits_words(rows, kept):  # older models keep their rounding
            return word_products(rows, self.weight * np.float32(self.step), kept).astype(np.float64, order="C")
        products = np.zeros((len(rows), len(kept)))
        for columns in spans(rows.shape[1], CHUNK):
            weighted = rows[:, columns] * (self.weight[columns] * np.float32(self.step))
            products += weighted @ kept[:, columns].astype(np.float32).T
        return products

    def kept_products(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """The float32 dot products of two sets of kept rows, on the calling thread."""
        if self._segments is not None:
            return byte_products(A, B, self._segments)
        products = np.zeros((len(A), len(B)), np.float32)
        for columns in spans(A.shape[1], CHUNK):
            left = self.from_bytes(A, columns)
            products += left @ (left if B is A else self.from_bytes(B, columns)).T
        return products

    def gram(self, kept: np.ndarray) -> np.ndarray:
        """The dot products of kept rows, in square tiles."""
        sides = spans(len(kept), tile_side(*kept.shape))
        tiles = [(a, b) for a in sides for b in sides if b.start <= a.start]

        def work(tile: tuple[slice, slice]) -> np.ndarray:
            left = kept[tile[0]]
            return self.kept_products(left, left if tile[0] == tile[1] else kept[tile[1]])

        gram, scratch = np.empty((len(kept), len(kept)), np.float32), _tile_bytes(sides[0].stop, 0)
        for block, (a, b) in zip(map_tiles(work, tiles, label="Comparing examples", tile_bytes=scratch), tiles):
            gram[a, b], gram[b, a] = block, block.T
        return gram

    @cached_property
    def _segments(self) -> Segments | None:
        """None if the bytes are too large, or their weights too varied, to be multiplied as whole numbers."""
        segments = Segments.of((self.weight * np.float64(self.step)) ** 2)
        varied = len(segments.weights) > 1 + len(self.weight) / _SHORTEST_SEGMENTS
        return None if varied or self.most_steps > LARGEST else segments

    def _deviations(self, features: np.ndarray, factors: np.ndarray) -> np.ndarray:
        limit = self.most_steps * self.step
        if isinstance(features, np.ndarray) and features.dtype == np.float32 and features.shape[1:] == factors.shape:
            return standardised(features, self.mean, self.scale, limit, factors)
        return np.clip((features - self.mean) / self.scale, -limit, limit) * factors


def tile_side(count: int, width: int) -> int:
    """The rows on each side of a tile of products among `count` rows: at most a quarter, to feed the threads."""
    wanted = np.clip(count // 4, _LEAST_SIDE, _MOST_SIDE)
    affordable = current().memory / _TILES_IN_BUDGET / (_tile_bytes(_MOST_SIDE, width) / _MOST_SIDE)
    return max(1, int(min(wanted, affordable)) // _SIDE_STEP) * _SIDE_STEP


def _tile_bytes(side: int, width: int) -> int:
    """The scratch space of a tile: its rows, a segment of them as floats, and the products in several layouts."""
    return side * (2 * width + 4 * CHUNK + 16 * side)
