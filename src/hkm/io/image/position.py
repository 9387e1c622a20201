"""Where a GeoTIFF lies on the map."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tifffile

from hkm.data.pictures import ORIENTATION_TAG, orientation_of

_SCALE, _TIE_POINT, _MATRIX = 33550, 33922, 34264
_KEYS, _KEY_NUMBERS, _KEY_TEXTS = 34735, 34736, 34737
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # the key that puts whole pixel coordinates at centres, not at corners


@dataclass(frozen=True)
class Position:
    """The point so many pixels (across, down) from the image's corner is at `affine` @ (across, down, 1) on the map.

    `keys` are the tags that name the map's coordinate system, each with its values.
    """

    affine: np.ndarray
    keys: dict[int, Any]

    def on_map(self, places: np.ndarray) -> np.ndarray:
        """The x and y of `places` (n, 2), which are in pixels down and across."""
        return places[:, ::-1] @ self.affine[:, :2].T + self.affine[:, 2]

    def of_grid(self, corner: np.ndarray, step: int) -> Self:
        """That of a coarser image, whose pixels are `step` of these, from `corner` (down, across) on."""
        return replace(self, affine=np.column_stack([step * self.affine[:, :2], self.on_map(corner[None])[0]]))

    def tags(self) -> list[tuple[int, str, int, Any]]:
        """As tifffile writes them."""
        (a, b, _), (c, d, _) = self.affine
        x, y = self.affine @ [*[_shift(self.keys)] * 2, 1]
        if b == c == 0 and a > 0 > d:
            numbers = {_SCALE: (a, -d, 0), _TIE_POINT: (0, 0, 0, x, y, 0)}
        else:
            numbers = {_MATRIX: (a, b, 0, x, c, d, 0, y, 0, 0, 0, 0, 0, 0, 0, 1)}
        types = {_KEYS: "H", _KEY_TEXTS: "s"}
        return [(code, types.get(code, "d"), len(values), values) for code, values in (numbers | self.keys).items()]


def position_of(path: str) -> Position | None:
    """None for any other file, and for one that is placed only by scattered points or is not stored upright."""
    try:
        with tifffile.TiffFile(path, _multifile=False) as tiff:
            tags = tiff.pages.first.tags
            found = {code: tags.valueof(code) for code in (_SCALE, _TIE_POINT, _MATRIX, _KEYS, _KEY_NUMBERS)}
            texts, orientation = tags.valueof(_KEY_TEXTS), orientation_of(tags.valueof(ORIENTATION_TAG))
    except tifffile.TiffFileError:
        return None
    scale, tie, matrix, *systems = (np.ravel(() if each is None else each) for each in found.values())
    keys: dict[int, Any] = {code: each.tolist() for code, each in zip((_KEYS, _KEY_NUMBERS), systems) if len(each)}
    keys |= {_KEY_TEXTS: texts.encode() if isinstance(texts, str) else texts} if texts else {}
    if orientation != 1:
        return None
    if len(scale) >= 2 and len(tie) >= 6:
        affine = np.array([[scale[0], 0, tie[3] - tie[0] * scale[0]], [0, -scale[1], tie[4] + tie[1] * scale[1]]])
    elif len(matrix) == 16:
        affine = matrix.reshape(4, 4)[:2, [0, 1, 3]]
    else:
        return None
    return Position(affine, keys).of_grid(np.full(2, -_shift(keys)), 1)


def _shift(keys: dict[int, Any]) -> float:
    """How far from the image's corner, in pixels, the tags count from."""
    entries = keys.get(_KEYS, [])
    return 0.5 if _PIXEL_IS_POINT in zip(*(entries[start::4] for start in range(4))) else 0.0
