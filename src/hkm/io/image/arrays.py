"""A stored array as images."""

from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.bands import GREY_OR_COLOUR, filled
from hkm.data.channels import IMAGE_AXES, channels_last
from hkm.io.data import Request
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import on_disk

_MOST_ASPECT = 8  # a 2-D array with a side this many times the other is flattened rows, and no single image


def images_in_array(X: Any, path: Path, request: Request, labelled: bool) -> Any:
    """(n, height, width) or (n, height, width, bands), with no holes. It stays on disk unless holes are filled."""
    if not labelled and _is_one_image(X, path, request):
        X = np.asarray(X)[None]
    if X.ndim not in (3, 4):
        raise InputError(f"{path} has shape {X.shape}, but images are (n, height, width) or (n, height, width, bands).")
    axis = request.channel_axis
    if X.ndim == 4 and axis.comes_first(X.shape[1:]):
        if axis.guessed_first(X.shape[1:]):
            request.notes.append("Took the bands to come first in each image; --channels-last says otherwise.")
        X = channels_last(X, IMAGE_AXES)
    request.settle(channels=X.shape[3] if X.ndim == 4 else 1)
    nodata = request.reading.nodata
    if nodata is None and X.dtype.kind in "bu":
        return X
    images = (filled(image, nodata, f"Image {row} of {path}") for row, image in enumerate(on_disk(X), 1))
    if nodata is not None:
        return np.stack(list(images))
    for _ in images:  # only the check is wanted
        pass
    return X


def _is_one_image(X: Any, path: Path, request: Request) -> bool:
    bands = request.reading.channels or 1
    if X.ndim == 2:
        return path.suffix.lower() == ".npy" and max(X.shape) < _MOST_ASPECT * min(X.shape)
    return X.ndim == 3 and (X.shape[2] in (*GREY_OR_COLOUR, bands) or (bands > 1 and len(X) == bands))
