"""Standardised features, their form as bytes, and the dot products of those."""

from dataclasses import dataclass

import numpy as np

from hkm.runtime.codec import stored
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

_STEP = 1 / 12  # of a deviation: kept features are bytes, whose rounding adds 0.06% to their variance
_MOST_STEPS = 127  # that a signed byte holds
CHUNK = 2048  # columns multiplied in float32 before a sum in float64


@stored
@dataclass(frozen=True)
class Scaler:
    """Columns to clip((f - mean) / scale) * weight, with a total variance of 1.

    Kept features are bytes, which count in `step`s of `scale`. The clip is where bytes end.
    """

    mean: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    step: float = _STEP

    @classmethod
    def fit(cls, features: np.ndarray, shares: np.ndarray | None = None) -> "Scaler":
        """Each column's variance is in proportion to `shares`. Those that hardly vary are not blown up."""

        def measure(span: slice) -> np.ndarray:
            part = features[:, span]
            return np.stack([part.mean(axis=0, dtype=np.float64), (part - part[0]).std(axis=0)])

        mean, deviation = np.hstack(list(map_tiles(measure, spans(features.shape[1], 512))))
        scale = deviation + (max(0.05 * deviation.mean(), 1e-5 * np.abs(mean).mean()) or 1.0)
        shares = np.ones(len(scale)) if shares is None else shares
        weight = np.sqrt(shares / max(np.sum(shares * (deviation / scale) ** 2), 1e-3 * shares.sum()))
        return cls(*(np.asarray(part, np.float32) for part in (mean, scale, weight)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = self._deviations(features)
        scaled *= self.weight
        return scaled

    def to_bytes(self, features: np.ndarray) -> np.ndarray:
        steps = self._deviations(features)
        steps /= self.step
        return np.rint(steps, out=steps).astype(np.int8)

    def from_bytes(self, kept: np.ndarray, columns: slice) -> np.ndarray:
        return kept[:, columns] * (self.weight[columns] * np.float32(self.step))

    def squares(self, kept: np.ndarray) -> np.ndarray:
        """The squared norms of kept rows."""
        chunks = (self.from_bytes(kept, part) for part in spans(kept.shape[1], 256))
        return sum((np.einsum("ij,ij->i", chunk, chunk) for chunk in chunks), np.zeros(len(kept)))

    def products(self, rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The dot products of standardised `rows` with kept ones, on the calling thread."""
        products = np.zeros((len(rows), len(kept)))
        for columns in spans(rows.shape[1], CHUNK):
            products += rows[:, columns] @ self.from_bytes(kept, columns).T
        return products

    def gram(self, kept: np.ndarray) -> np.ndarray:
        """The dot products of kept rows, in square tiles. Few rows are cut by columns too, to feed every thread."""
        count, width = kept.shape
        side = max(64, rows_per_tile(4 * CHUNK, ideal_bytes=np.inf, most=2048) // 64 * 64)
        sides, strips = spans(count, side), spans(width, 4 * CHUNK if count <= 4096 else width)
        tiles = [(a, b, strip) for a in sides for b in sides if b.start <= a.start for strip in strips]

        def work(tile: tuple[slice, slice, slice]) -> np.ndarray:
            a, b, strip = tile
            block = np.zeros((a.stop - a.start, b.stop - b.start), np.float32)
            for start in range(strip.start, strip.stop, CHUNK):
                left = self.from_bytes(kept[a], slice(start, start + CHUNK))
                block += left @ (left if a == b else self.from_bytes(kept[b], slice(start, start + CHUNK))).T
            return block

        gram, scratch = np.zeros((count, count), np.float32), 8 * side * (side + CHUNK)
        for block, (a, b, _) in zip(map_tiles(work, tiles, label="Comparing examples", tile_bytes=scratch), tiles):
            gram[a, b] += block
            if a != b:
                gram[b, a] += block.T
        return gram

    def _deviations(self, features: np.ndarray) -> np.ndarray:
        deviations = features - self.mean
        deviations /= self.scale
        limit = _MOST_STEPS * self.step
        return np.clip(deviations, -limit, limit, out=deviations)
