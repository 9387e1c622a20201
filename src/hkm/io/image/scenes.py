"""Large images cut into square tiles, which are decoded when they are asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any

import numpy as np

from hkm.data.bands import filled, holes_in, opaque
from hkm.data.images import LazyImages
from hkm.data.names import listed
from hkm.io.data import Data, Request, counted
from hkm.io.image.files import ImageFile, ImageFiles
from hkm.io.image.position import position_of
from hkm.io.image.strips import Strips
from hkm.io.series.windows import MAX_WINDOWS
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles, spans

_CHECKED_AT_ONCE = 64  # tiles


@stored
class SceneTiles(LazyImages):
    """Tile i has `side` pixels a side, and its top and left at `corners[i]` in the file `scenes[owners[i]]`."""

    def __init__(
        self, scenes: Sequence[ImageFile], owners: np.ndarray, corners: np.ndarray, side: int, reading: Any = None
    ) -> None:
        self.scenes, self.owners, self.corners, self.side, self.reading = tuple(scenes), owners, corners, side, reading

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(self._name, range(len(self))))

    @cached_property
    def sizes(self) -> np.ndarray:
        used, places = np.unique(self.owners, return_inverse=True)
        sizes = np.array([self.scenes[owner].size for owner in used], np.int64).reshape(-1, 3)
        return np.column_stack([np.minimum(sizes[:, :2], self.side), sizes[:, 2]])[places]

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        alike = len(self) and (self.sizes == self.sizes[0]).all()
        return (len(self), *self.sizes[0].tolist()) if alike else (len(self),)

    def coordinates(self, within: Sequence[float] | None = None) -> np.ndarray:
        """(n, 2): the x and y on its GeoTIFF's map of each tile's centre, or of the place so far down and across
        `within` it; NaN for a file with no position."""
        centres = self.corners + (self.sizes[:, :2] / 2 if within is None else np.array(within))
        found = np.full((len(self), 2), np.nan)
        for owner, run in groupby(range(len(self)), self.owners.__getitem__):
            if (position := position_of(self.scenes[owner].path)) is not None:
                rows = list(run)
                found[rows] = position.on_map(centres[rows])
        return found

    def load(self, index: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        header, pixels = self.scenes[self.owners[index]].header, self._stored(index)
        pixels = opaque(pixels, premultiplied=header.premultiplied) if header.alpha else pixels
        return np.ascontiguousarray(filled(pixels, header.nodata, self._name(index)))

    def is_shown(self, index: int) -> bool:
        header = self.scenes[self.owners[index]].header
        if header.nodata is None and not header.alpha:
            return True
        return _is_shown(self._stored(index), header.nodata, header.alpha)

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, Integral):
            return self.load(int(rows))
        some = SceneTiles(self.scenes, self.owners[rows], self.corners[rows], self.side, self.reading)
        some._strips = self._strips
        return some

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if len(self) and len(self.shape) == 1:
            raise InputError("These tiles do not make one array, since they differ in size or in bands.")
        return np.array(list(self), dtype)

    def __repr__(self) -> str:
        return f"<{len(self):,} tiles of {self.side} x {self.side}>"

    @cached_property
    def _strips(self) -> Strips:
        return Strips()

    def _stored(self, index: int) -> np.ndarray:
        top, left = self.corners[index].tolist()
        return self._strips.piece(self.scenes[self.owners[index]], top, left, self.side)

    def _name(self, index: int) -> str:
        top, left = self.corners[index]
        return f"{self.scenes[self.owners[index]].path} at {top},{left}"


def finished_images(data: Data, request: Request) -> Data:
    side = _pixels("--window", request.window) or request.reading.window
    hop = _pixels("--hop", request.hop) or (None if request.window else request.reading.hop)
    if not side:
        if hop:
            raise InputError("--hop is the step between tiles, so it needs --window.")
        return data
    request.reading = replace(request.reading, window=side, hop=hop or side)
    return _cut(data, side, hop or side, request)


def _pixels(flag: str, length: int | str | None) -> int | None:
    if length is None:
        return None
    text = str(length).strip()
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise InputError(f"For images {flag} is a count of pixels, such as 64; got {length!r}.")
    return int(text)


def _cut(data: Data, side: int, hop: int, request: Request) -> Data:
    """An image smaller than a tile is one tile. A rim narrower than a step is dropped."""
    images = data.X if isinstance(data.X, ImageFiles) else list(data.X)
    sides = images.sizes[:, :2] if isinstance(images, ImageFiles) else np.array([each.shape[:2] for each in images])
    spare = np.maximum(sides - side, 0)
    grids = spare // hop + 1
    if (count := grids.prod(axis=1).sum()) > MAX_WINDOWS:
        raise InputError(f"That makes {count:,} tiles, and the limit is {MAX_WINDOWS:,}. Give a larger --hop.")
    owners = np.repeat(np.arange(len(grids)), grids.prod(axis=1))
    corners = hop * np.concatenate([np.indices(grid).reshape(2, -1).T for grid in grids])
    if small := int(np.count_nonzero(sides.min(axis=1) < side)):
        request.notes.append(f"The tiles of {counted(small, 'image')} are cut short, as a side is below {side} pixels.")
    if rim := (spare % hop).max():
        request.notes.append(f"No tile covers the last {counted(rim, 'pixel')}, or fewer, at the right or the bottom.")
    _note_lone_classes(data, request)
    X: Any
    if isinstance(images, ImageFiles):
        X = SceneTiles(images.files, owners, corners, side)
        shown = _shown_rows(X, request)
        X, owners, corners = X[shown], owners[shown], corners[shown]
    else:
        X = [images[owner][top : top + side, left : left + side] for owner, (top, left) in zip(owners, corners)]
    y, names = None if data.y is None else data.y[owners], tuple(data.names[owner] for owner in owners.tolist())
    return replace(data, X=X, y=y, names=names, groups=owners, starts=corners)


def _note_lone_classes(data: Data, request: Request) -> None:
    if data.y is None or request.fitted or not request.reading.classify or data.y.ndim > 1:
        return
    if alone := [label for label, count in Counter(data.y.tolist()).items() if count == 1]:
        request.notes.append(
            f"All tiles of class {listed(alone)} come from one image, which is left out whole: the estimate counts "
            "the class as never recognised, and probabilities suffer. Give two or more images of each."
        )


def _shown_rows(tiles: SceneTiles, request: Request) -> np.ndarray:
    if not any(scene.header.alpha or scene.header.nodata is not None for scene in tiles.scenes):
        return np.arange(len(tiles))

    def check(span: slice) -> list[bool]:
        return [tiles.is_shown(row) for row in range(span.start, span.stop)]

    shown = np.concatenate(list(map_tiles(check, spans(len(tiles), _CHECKED_AT_ONCE), label="Finding gaps")))
    if not shown.any():
        raise InputError("Every tile is mostly no-data or transparent. Check --nodata, or give a smaller --window.")
    if not shown.all():
        request.notes.append(f"Left out {counted(np.sum(~shown), 'tile')} lying mostly in no-data or transparency.")
    return np.flatnonzero(shown)


def _is_shown(pixels: np.ndarray, nodata: float | None, alpha: bool) -> bool:
    """Whether at least half the pixels hold data, and every band holds some."""
    missing = pixels[..., -1] == 0 if alpha else np.zeros(pixels.shape[:2], bool)
    if nodata is not None:
        holes = holes_in(pixels[..., : pixels.shape[2] - alpha], nodata)
        if holes.all(axis=(0, 1)).any():
            return False
        missing |= holes.all(axis=2)
    return bool(missing.mean() <= 0.5)
