"""One image file: what its header says, and its pixels. The content settles the format, whatever the extension."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from hkm.data.bands import CUT_IT, size_fault
from hkm.data.channels import ChannelAxis
from hkm.data.pictures import ORIENTATION_TAG, Picture, orientation_of
from hkm.io.image.complaints import complain
from hkm.io.image.tiff_strips import read_rows, strip_rows
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError

MAX_VALUES = 1_000_000_000

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "PPM", "AVIF", "TIFF")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GDAL_NODATA = 42113
_PNG_DEPTH_AT, _PNG_COLOUR_TYPE_AT = 24, 25  # places in the file
_PNG_COLOUR, _PNG_ALPHA = 2, 4  # bits of the colour type
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_JPEG = 7  # the compression whose decoder turns YCbCr into RGB
_PREMULTIPLIED, _STRAIGHT = 1, 2


@stored("ImageHeader")
@dataclass(frozen=True, slots=True)
class Header:
    """The pixels as stored: `shape` is (height, width, bands) before `orientation`, and counts an alpha band."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    orientation: int = 1
    alpha: bool = False
    premultiplied: bool = False
    alpha_in_doubt: bool = False
    nodata: float | None = None


class Decoder(ABC):
    header: Header

    @abstractmethod
    def pixels(self, at_least: tuple[int, int] | None) -> np.ndarray:
        """The stored bands, last. A format that can reduce while decoding does, down to `at_least`."""

    @property
    def strip_rows(self) -> int:
        """The fewest rows that are worth decoding at a time."""
        return self.header.shape[0]

    def strip(self, start: int) -> np.ndarray:
        """The `strip_rows` of `pixels` from `start`, which is a multiple of them."""
        return self.pixels(None)


@contextmanager
def opened(path: str, axis: ChannelAxis, *, in_strips: bool = False) -> Iterator[Decoder]:
    """Yield the file's decoder. Whatever goes wrong with it, in the block too, is an error that names the file.

    If it will be read `in_strips`, the limits of size are on one of those.
    """
    try:
        with open(path, "rb") as file:
            decoder = _decoder(file, axis, in_strips)
            height, *others = decoder.header.shape
            _check_size((decoder.strip_rows if in_strips else height, *others))
            yield decoder
    except MemoryError:
        raise
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except Exception as error:  # damaged bytes make the codecs raise errors of every kind
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        raise InputError(f"{path} is damaged or cut short ({str(error)[:100]}). Replace or remove it.") from None


def _decoder(file: IO[bytes], axis: ChannelAxis, in_strips: bool) -> Decoder:
    start = file.read(32)
    file.seek(0)
    if start.startswith(b"\x93NUMPY"):
        return _Array(file, axis)
    if start.startswith(_TIFF_MARKS):
        # OME, Micro-Manager and NDTiff metadata name sibling files, whose planes tifffile would add to these.
        tiff = tifffile.TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False)
        page = tiff.pages.first
        photo = in_strips and (page.photometric, page.compression, page.planarconfig) == (_YCBCR, _JPEG, 1)
        if photo or page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return _Tiff(tiff, axis)
        file.seek(0)
    Image.init()
    for name in _PILLOW_FORMATS:
        # Image.open would hold the file to Pillow's process-wide limit, which some phones' photos pass.
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(start) is True:
            image = factory(file, "")
            _check_size((image.height, image.width, 1))
            return _DeepPng(image, file) if name == "PNG" and start[_PNG_DEPTH_AT] == 16 else _Picture(image)
    if start[4:11] in (b"ftyphei", b"ftypmif"):
        raise InputError("is a HEIC photo, whatever its name, and hkm does not read those. Convert it to JPEG.")
    raise InputError(f"{'is damaged, or not an image that hkm reads' if start else 'is empty'}. Replace or remove it.")


def _check_size(shape: tuple[int, ...]) -> None:
    if fault := size_fault(*shape):
        raise InputError(fault)
    if prod(shape) > MAX_VALUES:
        raise InputError(f"has {prod(shape):,} values, and the limit is {MAX_VALUES:,}. {CUT_IT}")


def _nodata(tag: str | None) -> float | None:
    with suppress(ValueError):  # some writers leave the word "None"
        return float((tag or "").replace(",", "."))
    return None


def _exif_orientation(picture: Picture) -> int:
    orientation = picture.orientation()
    if orientation is None:  # viewers show such a picture all the same
        complain("Corrupt EXIF data.")
    return orientation or 1


class _Picture(Decoder):
    """Everything of 8 bits, and whatever needs its colours converted."""

    def __init__(self, image: Image.Image) -> None:
        self.picture = picture = Picture(image)
        self.header = Header(picture.shape, picture.dtype, _exif_orientation(picture), picture.alpha)

    def pixels(self, at_least: tuple[int, int] | None) -> np.ndarray:
        if at_least is not None:
            self.picture.image.draft(None, at_least[::-1])
        return self.picture.stored()


class _DeepPng(Decoder):
    """A PNG of 16 bits, which Pillow would cut to 8 unless it is plain grey."""

    def __init__(self, image: Image.Image, file: IO[bytes]) -> None:
        file.seek(_PNG_COLOUR_TYPE_AT)
        colour_type = file.read(1)[0]
        alpha = bool(colour_type & _PNG_ALPHA)
        self.file, shape = file, (image.height, image.width, (3 if colour_type & _PNG_COLOUR else 1) + alpha)
        self.header = Header(shape, np.dtype(np.uint16), _exif_orientation(Picture(image)), alpha)

    def pixels(self, at_least: tuple[int, int] | None) -> np.ndarray:
        self.file.seek(0)
        return np.atleast_3d(imagecodecs.png_decode(self.file.read()))[..., : self.header.shape[2]]


class _Tiff(Decoder):
    """Measurements of any type, whose bands are a pixel's samples, planes or pages."""

    def __init__(self, tiff: Any, axis: ChannelAxis) -> None:
        main = max(tiff.series, key=lambda series: series.size)
        self.parts = [part for part in tiff.series if (part.shape, part.dtype) == (main.shape, main.dtype)]
        self.page = page = main.keyframe
        _check_whole(tiff, main)
        sides = [(name, side) for name, side in zip("I" + main.axes, (len(self.parts), *main.shape)) if side > 1]
        others = [name for name, _ in sides if name not in "YX"]
        if len(others) > 1:
            raise InputError(f"is a stack of images, of shape {tuple(side for _, side in sides)}. Save one per file.")
        height, width, bands = page.imagelength, page.imagewidth, len(self.parts) * main.size
        bands //= height * width
        self.first = bool(others) and sides[0][0] == others[0]
        self.stored = (bands, height, width) if self.first else (height, width, bands)
        if others == ["Q"]:  # an array saved as it was, whose axes the file does not name
            self.first = axis.comes_first(self.stored)
        elif others == ["I"]:  # plain pages
            self.first = axis.is_along_pages(bands, height, width)
        alpha = page.extrasamples[-1:] in ((_PREMULTIPLIED,), (_STRAIGHT,)) and bands in (2, 4)
        self.header = Header(
            _bands_last_shape(self.stored, self.first),
            _pixel_type(main.dtype),
            orientation_of(page.tags.valueof(ORIENTATION_TAG)),
            alpha,
            premultiplied=alpha and page.extrasamples[-1] == _PREMULTIPLIED,
            alpha_in_doubt=alpha,
            nodata=_nodata(page.tags.valueof(_GDAL_NODATA)),
        )

    def pixels(self, at_least: tuple[int, int] | None) -> np.ndarray:
        pixels = np.stack([part.asarray(maxworkers=1) for part in self.parts]).reshape(self.stored)
        return self._black_at_zero(_bands_last(pixels, self.first))

    @property
    def strip_rows(self) -> int:
        """All, unless the image's rows and columns are those of its pages, and the file lists every page."""
        page, (height, width, bands) = self.page, self.header.shape
        listed = sum(len(part.pages) for part in self.parts) * page.samplesperpixel == bands
        return strip_rows(page) if listed and (page.imagelength, page.imagewidth) == (height, width) else height

    def strip(self, start: int) -> np.ndarray:
        rows = range(self.header.shape[0])[start : start + self.strip_rows]
        if len(rows) == self.header.shape[0]:
            return self.pixels(None)
        pixels = read_rows([page for part in self.parts for page in part.pages], rows, self.page.nodata)
        return self._black_at_zero(_bands_last(pixels, first=False))

    def _black_at_zero(self, pixels: np.ndarray) -> np.ndarray:
        if self.page.photometric == _WHITE_IS_ZERO and pixels.dtype.kind == "u":
            return (2**self.page.bitspersample - 1 if self.page.bitspersample > 1 else 255) - pixels
        return pixels


def _check_whole(tiff: Any, series: Any) -> None:
    """tifffile reads the pages that it finds, and fills in zeros for those that the metadata promises."""
    page, file = series.keyframe, tiff.filehandle
    if max(np.add(page.dataoffsets, page.databytecounts)) > file.size:
        raise EOFError("its pixels run past the end of the file")
    if series.kind == "ome" and any(each is None for each in series):
        raise EOFError("it lacks planes that its metadata lists")
    if series.dataoffset is not None and len(series) > 1:  # one block of pixels, whose length the metadata gives
        return
    file.seek(tiff.pages.next_page_offset)
    link = file.read(tiff.tiff.offsetsize)
    if any(link) or len(link) < tiff.tiff.offsetsize:  # the last page links to nothing
        complain("It ends before its last page, so bands may be missing.")


class _Array(Decoder):
    """One image as a .npy file."""

    def __init__(self, file: IO[bytes], axis: ChannelAxis) -> None:
        self.array = array = np.load(file.name, mmap_mode="r")
        if array.ndim not in (2, 3):
            raise InputError(f"has shape {array.shape}, which is not one image. For a signal pass --kind series.")
        self.first = array.ndim == 3 and axis.comes_first(array.shape)
        self.header = Header(_bands_last_shape(np.atleast_3d(array).shape, self.first), _pixel_type(array.dtype))

    def pixels(self, at_least: tuple[int, int] | None) -> np.ndarray:
        return _bands_last(np.atleast_3d(np.array(self.array)), self.first)


def _pixel_type(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf":
        raise InputError(f"holds values of type {dtype}, and pixels must be real numbers.")
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def _bands_last_shape(shape: tuple[int, ...], first: bool) -> tuple[int, int, int]:
    return (shape[1], shape[2], shape[0]) if first else (shape[0], shape[1], shape[2])


def _bands_last(pixels: np.ndarray, first: bool) -> np.ndarray:
    pixels = pixels * np.uint8(255) if pixels.dtype.kind == "b" else pixels
    return np.moveaxis(pixels, 0, -1) if first else pixels
