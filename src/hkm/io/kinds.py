"""What reading does differently for each kind of data. The readers of formats look it up here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hkm.io.data import Data, Request
from hkm.io.image.arrays import images_in_array
from hkm.io.image.files import open_images
from hkm.io.image.scenes import finished_images
from hkm.io.series.arrays import series_in_array
from hkm.io.series.recordings import read_recordings
from hkm.io.series.windows import finished_series
from hkm.runtime.errors import InputError


def _as_stored(X: Any, path: Path, request: Request, labelled: bool) -> Any:
    return np.asarray(X)[:, None] if X.ndim == 1 else X


def _rows_in_array(X: Any, path: Path, request: Request, labelled: bool) -> Any:
    if X.ndim > 2:
        raise InputError(f"{path} has shape {X.shape}, but a table has only rows and columns.")
    return _as_stored(X, path, request, labelled)


def _uncut(data: Data, request: Request) -> Data:
    if request.window is not None or request.hop is not None:
        raise InputError(
            f"--window and --hop cut up series and images, but this data is of kind {data.kind!r}. Pass --kind series."
        )
    return data


@dataclass(frozen=True)
class KindReader:
    """One kind's part in reading. The defaults take an array as it is stored.

    `from_array` makes the inputs of an array, and is told whether labels came with it. `from_files` makes them of
    files that hold one example each, for kinds that have such files. `finish` is the last step, on all paths' data.
    """

    from_array: Callable[[Any, Path, Request, bool], Any] = _as_stored
    from_files: Callable[[Sequence[str], Request], Any] | None = None
    finish: Callable[[Data, Request], Data] = _uncut


READERS = {
    "image": KindReader(from_array=images_in_array, from_files=open_images, finish=finished_images),
    "series": KindReader(from_array=series_in_array, from_files=read_recordings, finish=finished_series),
    "table": KindReader(from_array=_rows_in_array),
}


def reader_for(kind: str | None) -> KindReader:
    """A model may be of a kind that has no reader of its own."""
    return READERS.get(str(kind), KindReader())
