"""What the templates learn from: each example as a bag of whitened windows, within a bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from hkm.auto.local.feature_maps import FeatureMaps
from hkm.runtime.blas import blas_threads
from hkm.runtime.sampling import draw_rows
from hkm.runtime.tiles import map_tiles, spans

Item = Callable[[int], np.ndarray]  # from an example's number to its pixels or samples

COMPONENTS = 128  # at most; the rest are little but noise
NOWHERE = -1e4  # the log-weight of a place in a bag that is empty

_SHRINK = 0.05  # of the mean variance, which whitening adds to each
_SAMPLED_ITEMS, _SAMPLED_WINDOWS = 24, 8000  # for the covariance, which is about 60 windows to a component
_ITEMS_PER_TILE = 4
_INSIDE = 0.5  # of the share that an outline covers of its fullest window, from which a window counts as inside
_PLACES = 16  # windows inside an outline that each make a bag of their own
_HOT_WINDOWS = 8  # that a thing is taken to fill, so that one of them alone has to reach only that part of the score


@dataclass(frozen=True)
class Whitening:
    """Features f become f @ matrix - offset."""

    matrix: np.ndarray
    offset: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.matrix - self.offset

    @classmethod
    def fit(cls, maps: FeatureMaps, item: Item, rows: np.ndarray, seed: int) -> "Whitening":
        rows = draw_rows(rows, _SAMPLED_ITEMS, seed)

        def some(row: int) -> np.ndarray:
            found, pixels = [], item(row)
            share = _SAMPLED_WINDOWS / len(rows) / prod(maps.grid(pixels.shape[:-1]))

            def keep(features: np.ndarray) -> np.ndarray:
                found.append(features[draw_rows(len(features), int(share * len(features)) + 1, row)])
                return features[:, :1]

            maps(pixels, keep)
            return np.concatenate(found)

        sample = np.concatenate(list(map_tiles(some, rows.tolist()))).astype(np.float64)
        mean = sample.mean(axis=0)
        with blas_threads(1):
            variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
        variances, axes = variances[-COMPONENTS:], axes[:, -COMPONENTS:]
        # The floor holds where no window of the sample responds at all.
        matrix = axes / np.sqrt(np.maximum(variances + _SHRINK * variances.mean(), 1e-3 * maps.floor))
        return cls(matrix.astype(np.float32), (mean @ matrix).astype(np.float32))


@dataclass(frozen=True)
class Bags:
    """Bag i comes from example `rows[i]`, whose `counts[i]` windows have the mean `means[i]`.

    `windows` (bags, places, components) are all of those or a sample, and `log_weights` (bags, places) say what share
    of the example each stands for. `covered` is how much of each lies within an outline.
    """

    rows: np.ndarray
    windows: np.ndarray
    log_weights: np.ndarray
    means: np.ndarray
    covered: np.ndarray
    counts: np.ndarray

    def __getitem__(self, some: slice | np.ndarray) -> "Bags":
        return Bags(*(part[some] for part in vars(self).values()))

    @property
    def outlined(self) -> np.ndarray:
        return np.flatnonzero(self.covered.max(axis=1) > 0)

    def averaged(self) -> "Bags":
        """Each with its mean for its only window."""
        nothing = np.zeros((len(self.rows), 1), np.float32)
        return replace(self, windows=self.means[:, None], log_weights=nothing, covered=nothing)

    def outside(self) -> "Bags":
        """The outlined examples, less every window that touches the outline."""
        bags = self[self.outlined]
        return replace(bags, log_weights=np.where(bags.covered > 0, np.float32(NOWHERE), bags.log_weights))

    def inside(self, seed: int) -> "Bags":
        """A bag for each of some windows within each outline."""
        pairs = [
            (bag, place)
            for bag in self.outlined
            for place in draw_rows(np.flatnonzero(_inside(self.covered[bag])), _PLACES, seed)
        ]
        bags, places = np.array(pairs, np.intp).reshape(-1, 2).T
        at = bags[:, None], places[:, None]
        log_weights = self.log_weights[at] + np.float32(np.log(_HOT_WINDOWS))
        return Bags(
            self.rows[bags], self.windows[at], log_weights, self.means[bags], self.covered[at], self.counts[bags]
        )


def fill_bags(
    maps: FeatureMaps,
    whitening: Whitening,
    item: Item,
    rows: np.ndarray,
    places: int,
    outline: Callable[[int], np.ndarray | None],
) -> Bags:
    """An example with more windows than `places` keeps the outlined and the most unusual, and a sample of the rest."""
    width = whitening.matrix.shape[1]
    bags = Bags(
        rows,
        np.zeros((len(rows), places, width), np.float32),
        np.full((len(rows), places), NOWHERE, np.float32),
        np.empty((len(rows), width), np.float32),
        np.zeros((len(rows), places), np.float32),
        np.empty(len(rows), np.intp),
    )

    def fill(span: slice) -> None:
        for bag in range(span.start, span.stop):
            pixels = item(row := int(rows[bag]))
            windows = maps(pixels, whitening).reshape(-1, width)
            mask, bags.counts[bag] = outline(row), len(windows)
            covered = np.zeros(len(windows)) if mask is None else _coverage(maps, pixels.shape[:-1], mask).ravel()
            kept, weights = _kept(windows, covered, places, row)
            bags.windows[bag, : len(kept)], bags.covered[bag, : len(kept)] = windows[kept], covered[kept]
            bags.log_weights[bag, : len(kept)], bags.means[bag] = np.log(weights), windows.mean(axis=0)

    scratch = 8 * width * prod(maps.grid(item(int(rows[0])).shape[:-1]))
    list(map_tiles(fill, spans(len(rows), _ITEMS_PER_TILE), label="Local features", tile_bytes=scratch))
    return bags


def _inside(covered: np.ndarray) -> np.ndarray:
    return covered > _INSIDE * covered.max()


def _kept(windows: np.ndarray, covered: np.ndarray, places: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Which windows stand for all, and for what share each does."""
    count, sure = len(windows), places // 2
    if count <= places:
        return np.arange(count), np.full(count, 1 / count)
    order = np.lexsort((-np.einsum("ij,ij->i", windows, windows), ~_inside(covered)))
    weights = np.repeat([1, (count - sure) / (places - sure)], [sure, places - sure]) / count
    return np.concatenate([order[:sure], draw_rows(order[sure:], places - sure, seed)]), weights


def _coverage(maps: FeatureMaps, sides: Sequence[int], mask: np.ndarray) -> np.ndarray:
    """The share of each window that `mask` covers. The mask has the input's own size, and `sides` are those read."""
    shares = mask
    for axis, (side, windows) in enumerate(zip(sides, maps.grid(tuple(sides)))):
        centres = side / 2 + maps.cell * (np.arange(windows) - (windows - 1) / 2)
        own, half = mask.shape[axis], maps.cell * maps.window / 2
        starts = np.clip(np.floor((centres - half) * own / side), 0, own - 1).astype(np.intp)
        stops = np.clip(np.ceil((centres + half) * own / side), starts + 1, own).astype(np.intp)
        lines = np.moveaxis(shares, axis, 0)
        shares = np.stack(
            [lines[start:stop].mean(axis=0, dtype=np.float32) for start, stop in zip(starts, stops)], axis
        )
    return shares
