"""Pieces of image files, cut from the few strips of rows that were decoded last."""

import threading
from collections import OrderedDict
from typing import TYPE_CHECKING

import numpy as np

from hkm.data.bands import upright
from hkm.runtime.resources import current

if TYPE_CHECKING:
    from hkm.io.image.files import ImageFile

_BUDGET_SHARE = 1 / 8
_MOST_BYTES = 128e6  # pieces are asked for in reading order, so more would hardly ever be used again


class Strips:
    """For any thread. A file that cannot be read in strips is one strip."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()
        self._rows: dict[str, int] = {}
        self._lock = threading.Lock()

    def piece(self, file: "ImageFile", top: int, left: int, side: int) -> np.ndarray:
        """The stored bands of the square at `top` and `left` of the upright image, as far as the image goes."""
        orientation = file.header.orientation
        flipped = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
        spans = [
            (max(length - start - side, 0), length - start) if flip else (start, min(start + side, length))
            for start, length, flip in zip((top, left), file.size, flipped)
        ]
        (first, last), columns = spans[::-1] if orientation > 4 else spans
        with self._lock:
            if file.path not in self._rows:
                with file.decoder(in_strips=True) as decoder:
                    self._rows[file.path] = decoder.strip_rows
            step = self._rows[file.path]
            starts = range(first - first % step, last, step)
            strips = [self._strip(file, start, spared=len(starts) + 1) for start in starts]
        parts = [strip[max(first - start, 0) : last - start, slice(*columns)] for start, strip in zip(starts, strips)]
        return upright(np.concatenate(parts), orientation)

    def _strip(self, file: "ImageFile", start: int, spared: int) -> np.ndarray:
        """The `spared` latest strips stay however large they are, since neighbouring pieces need them."""
        if (key := (file.path, start)) not in self._kept:
            room = min(_MOST_BYTES, _BUDGET_SHARE * current().memory)
            while len(self._kept) >= spared and sum(strip.nbytes for strip in self._kept.values()) > room:
                self._kept.popitem(last=False)
            with file.decoder(in_strips=True) as decoder:
                self._kept[key] = decoder.strip(start)
        self._kept.move_to_end(key)
        return self._kept[key]
