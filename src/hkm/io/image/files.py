"""Image files as one lazy sequence."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from hkm.data.bands import GREY_OR_COLOUR, alpha_holds_data, filled, opaque, upright
from hkm.data.channels import ChannelAxis
from hkm.data.images import LazyImages
from hkm.io.data import Request, listed_paths
from hkm.io.image.complaints import collected
from hkm.io.image.formats import Decoder, Header, opened
from hkm.io.image.strips import Strips
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans, stack_tiles
from hkm.schema.binding import get_state

_ALPHA_SAMPLES = 8  # files that are decoded to learn what their alpha band holds
_ALPHA_SIDE = 128  # of the pieces that stand for a scene in that
_HEADERS_PER_TILE = 256


@stored
@dataclass(frozen=True, slots=True)
class ImageFile:
    """One file, with what is needed to open it again in the same way."""

    path: str
    header: Header
    channels_first: bool | None
    expected_bands: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Another process may have another working folder."""
        return get_state(self) | {"path": os.path.abspath(self.path)}

    @property
    def size(self) -> tuple[int, int, int]:
        height, width, bands = self.header.shape
        height, width = (width, height) if self.header.orientation > 4 else (height, width)
        return height, width, bands - self.header.alpha

    @contextmanager
    def decoder(self, *, in_strips: bool = False) -> Iterator[Decoder]:
        """Its complaints were passed on with the header."""
        axis = ChannelAxis(self.channels_first, self.expected_bands)
        with collected(), opened(self.path, axis, in_strips=in_strips) as decoder:
            if decoder.header.shape != self.header.shape:
                raise InputError("changed while it was in use.")
            yield decoder

    def stored(self, at_least: tuple[int, int] | None = None) -> np.ndarray:
        with self.decoder() as decoder:
            return decoder.pixels(at_least)

    def load(self, at_least: tuple[int, int] | None) -> np.ndarray:
        header = self.header
        pixels = self.stored(at_least[::-1] if at_least and header.orientation > 4 else at_least)
        pixels = opaque(pixels, premultiplied=header.premultiplied) if header.alpha else pixels
        return np.ascontiguousarray(upright(filled(pixels, header.nodata, self.path), header.orientation))


@stored
class ImageFiles(LazyImages):
    """The images that `hkm.read` found. It holds their names and headers only."""

    def __init__(self, files: Sequence[ImageFile], reading: Any = None) -> None:
        self._files, self.reading = np.fromiter(files, object, len(files)), reading

    @property
    def files(self) -> list[ImageFile]:
        return list(self._files)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The files' paths."""
        return tuple(file.path for file in self._files)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(n, 3): each image's height, width and bands, known without decoding it."""
        return np.array([file.size for file in self._files], np.int64).reshape(-1, 3)

    @cached_property
    def dtypes(self) -> tuple[np.dtype, ...]:
        return tuple(file.header.dtype for file in self._files)

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """(n, height, width, bands), or (n,) when the sizes differ."""
        alike = len(self) and (self.sizes == self.sizes[0]).all()
        return (len(self), *self._files[0].size) if alike else (len(self),)

    def load(self, index: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        """One image. A JPEG is reduced while it is decoded, to no less than the (height, width) `at_least`."""
        least = at_least and (max(1, int(at_least[0])), max(1, int(at_least[1])))
        return self._files[index].load(least)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Any) -> Any:
        return self.load(int(rows)) if isinstance(rows, Integral) else ImageFiles(self._files[rows], self.reading)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not len(self):
            return np.empty(0, dtype)
        if len(self.shape) == 1:
            other = self._files[np.argmax((self.sizes != self.sizes[0]).any(axis=1))]
            raise InputError(
                f"These images do not make one array: {self.names[0]} has shape {self._files[0].size} and "
                f"{other.path} has {other.size}."
            )
        rows = rows_per_tile(8 * np.prod(self.sizes[0]), most=64)
        dtype = np.result_type(*set(self.dtypes)) if dtype is None else dtype
        return stack_tiles(lambda span: np.stack(list(self[span])), self.shape, rows, dtype=dtype, label="Decoding")

    def __repr__(self) -> str:
        size = " x ".join(map(str, self.shape[1:])) or "mixed sizes"
        return f"<{len(self):,} image files of {size}>"


def open_images(paths: Sequence[str], request: Request) -> ImageFiles:
    """Read every header, so that what is wrong with a collection shows before any work is done on it."""
    axis, nodata = request.channel_axis, request.reading.nodata
    cut = request.window is not None or request.reading.window is not None
    complaints: dict[str, str] = {}

    def scan(path: str) -> ImageFile:
        with collected() as said, opened(path, axis, in_strips=cut) as decoder:
            header = decoder.header if nodata is None else replace(decoder.header, nodata=nodata)
        if said:
            complaints[path] = said[0]
        return ImageFile(path, header, axis.first, axis.count)

    tiles = spans(len(paths), _HEADERS_PER_TILE)
    scanned = map_tiles(lambda span: list(map(scan, paths[span])), tiles, label="Opening images")
    files = [file for tile in scanned for file in tile]
    if flawed := [path for path in paths if path in complaints]:
        warnings.warn(
            f"Read in spite of damaged metadata: {listed_paths(flawed)}. The first: {complaints[flawed[0]]}",
            stacklevel=2,
        )
    if request.reading.alpha_is_band is None and _alpha_holds_data(files, cut):
        request.settle(alpha_is_band=True)
        request.notes.append("The band that these TIFFs call alpha holds measurements, so it is kept as a band.")
    if request.reading.alpha_is_band:
        files = [replace(f, header=replace(f.header, alpha=False)) if f.header.alpha_in_doubt else f for f in files]
    _check_alike(files)
    request.settle(kind="image", channels=max(file.size[2] for file in files), alpha_is_band=False)
    return ImageFiles(files)


def join_images(parts: Sequence[ImageFiles]) -> ImageFiles:
    files = [file for part in parts for file in part._files]
    _check_alike(files)
    return ImageFiles(files)


def _alpha_holds_data(files: list[ImageFile], cut: bool) -> bool:
    if not all(file.header.alpha_in_doubt for file in files):
        return False
    sample = files[:: ceil(len(files) / _ALPHA_SAMPLES)]
    pieces = (piece for file in sample for piece in (_some_pieces(file) if cut else [file.stored()]))
    return alpha_holds_data(piece[..., -1] for piece in pieces)


def _some_pieces(file: ImageFile) -> list[np.ndarray]:
    """From all over an image that may be too large to decode."""
    strips, (tops, lefts) = Strips(), (range(0, side, ceil(side / _ALPHA_SAMPLES)) for side in file.size[:2])
    return [strips.piece(file, top, left, _ALPHA_SIDE) for top in tops for left in lefts]


def _check_alike(files: list[ImageFile]) -> None:
    """Grey may stand beside colour. Other mixtures have no common scale, so name the rarer kind."""
    by_bands: dict[str, list[str]] = {}
    by_depth: dict[str, list[str]] = {}
    for file in files:
        bands, dtype = file.size[2], file.header.dtype
        by_bands.setdefault("grey or colour pixels" if bands in GREY_OR_COLOUR else f"{bands} bands", []).append(
            file.path
        )
        depth = "floating-point" if dtype.kind == "f" else f"{8 * dtype.itemsize}-bit"
        by_depth.setdefault(f"{depth} values", []).append(file.path)
    for kinds in (by_bands, by_depth):
        if len(kinds) > 1:
            (rare, odd), *_, (usual, most) = sorted(kinds.items(), key=lambda kind: len(kind[1]))
            raise InputError(
                f"{odd[0]} has {rare}, but {most[0]} has {usual} ({len(odd):,} and {len(most):,} such files). "
                "Save them all in one way."
            )
