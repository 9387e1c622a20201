"""Where the channels are. Inside hkm they come last: (height, width, bands) and (length, channels)."""

from typing import Any

import numpy as np

from hkm.data.batches import is_listed
from hkm.runtime.on_disk import OnDisk

IMAGE_AXES, SERIES_AXES = 3, 2  # of one item, with its channels


def channels_last(X: Any, axes: int) -> Any:
    """A batch that was given channels first, with them moved to the end of each item of `axes` axes.

    Items with no channel axis stay as they are, and so do frames and image files.
    """
    if is_listed(X) or (isinstance(X, np.ndarray) and X.dtype == object):
        return [np.moveaxis(np.asanyarray(item), 0, -1) if np.ndim(item) == axes else item for item in X]
    if not isinstance(X, np.ndarray | OnDisk) or X.ndim != axes + 1:
        return X
    return X.channels_last() if isinstance(X, OnDisk) else np.moveaxis(X, 1, -1)
