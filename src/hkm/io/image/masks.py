"""A folder of masks, matched to images by name."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hkm.data.bands import upright
from hkm.data.channels import ChannelAxis
from hkm.data.masks import inside
from hkm.data.names import name_key
from hkm.io.data import Data, counted, listed_paths
from hkm.io.folders import IMAGE_SUFFIXES, files_beneath, suffix
from hkm.io.image.files import ImageFile, ImageFiles
from hkm.io.image.formats import opened
from hkm.runtime.errors import InputError

_WORD = r"(?:masks?|labels?|gt|seg|segmentation)"
_AFFIX = re.compile(rf"[ _.-]?{_WORD}$|^{_WORD}[ _.-]")
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".avif")


@dataclass(frozen=True)
class MaskFiles:
    """For each image a mask's file or None, which is decoded when it is asked for."""

    files: Sequence[ImageFile | None]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray | None:
        """Truth values. In a drawing on a clear ground, what is drawn is inside; otherwise, what is not black."""
        if (file := self.files[row]) is None:
            return None
        pixels = upright(file.stored(), file.header.orientation)
        if file.header.alpha:
            pixels = pixels[..., -1:] if np.ptp(pixels[..., -1]) else pixels[..., :-1]
        if suffix(file.path) in _LOSSY:  # compression leaves faint values around every edge
            return pixels.max(axis=2) > pixels.max() / 2
        return inside(pixels, f"The mask {file.path}")


def read_masks(folder: Path, data: Data) -> tuple[MaskFiles, str]:
    """The masks of the images in `data`, and a note for the user.

    A mask has its image's name but for the extension and a word such as "_mask". Any subfolders that it lies in must
    be among its image's.
    """
    if not isinstance(data.X, ImageFiles):
        raise InputError("--masks matches whole image files by name. For arrays or series, use fit(masks=) in Python.")
    if not folder.is_dir():
        raise InputError(f"--masks takes a folder of masks, but {folder} is none.")
    images = [Path(os.path.abspath(name)) for name in data.X.names]
    if among := next((image for image in images if image.is_relative_to(os.path.abspath(folder))), None):
        raise InputError(f"The masks' folder {folder} holds the image {among}. Keep masks and images apart.")
    rows = defaultdict(list)
    for row, image in enumerate(images):
        rows[name_key(image.stem)].append(row)
    files: list[ImageFile | None] = [None] * len(images)
    unmatched = []
    for path, (*folders, name) in files_beneath(folder):
        if suffix(name) not in (*IMAGE_SUFFIXES, ".npy"):
            continue
        stem = name_key(Path(name).stem)
        stems = (stem, _AFFIX.sub("", stem), Path(stem).stem if suffix(stem) in IMAGE_SUFFIXES else stem)
        named = next((rows[each] for each in stems if each in rows), [])
        within = {*map(name_key, folders)}
        found = [row for row in named if within <= {*map(name_key, images[row].parent.parts)}]
        if len(found) > 1:
            raise InputError(
                f"The mask {path} fits {listed_paths([data.X.names[row] for row in found])}. Put it in a subfolder "
                "that is named like its image's."
            )
        if not found:
            unmatched.append(path)
        elif (earlier := files[found[0]]) is not None:
            raise InputError(f"{earlier.path} and {path} are both masks of {data.X.names[found[0]]}. Keep one.")
        else:
            files[found[0]] = _opened(path, data.X, found[0])
    if not (count := sum(file is not None for file in files)):
        example = f"{images[0].stem}.png or {images[0].stem}_mask.png"
        raise InputError(
            f"No file in {folder} is named like an image, as {example} would be, and lies only in subfolders that its "
            "image does."
        )
    spare = f" Ignored {counted(len(unmatched), 'mask')} of no such image: {listed_paths(unmatched)}." * bool(unmatched)
    return MaskFiles(files), f"Found masks for {count:,} of {counted(len(files), 'image')}.{spare}"


def _opened(path: str, images: ImageFiles, row: int) -> ImageFile:
    with opened(path, ChannelAxis()) as decoder:
        file = ImageFile(path, decoder.header, None)
    if file.size[:2] != tuple(images.sizes[row, :2]):
        (height, width), (rows, columns) = file.size[:2], images.sizes[row, :2]
        raise InputError(
            f"The mask {path} has {width} x {height} pixels, but its image {images.names[row]} has {columns} x {rows}."
        )
    return file
