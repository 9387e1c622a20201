"""A stored array as series."""

from pathlib import Path
from typing import Any

import numpy as np

from hkm.data.channels import SERIES_AXES, channels_last
from hkm.io.data import Request
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import OnDisk


def series_in_array(X: Any, path: Path, request: Request, labelled: bool) -> Any:
    """(n, length, channels). What is on disk stays there."""
    if not labelled and _is_one_recording(X, request):
        X = np.asarray(X)[None]
    if X.ndim not in (2, 3):
        raise InputError(f"{path} has shape {X.shape}, but series are (n, length) or (n, length, channels).")
    axis, shape = request.channel_axis, X.shape[1:]
    if X.ndim == 2:
        X = X if isinstance(X, OnDisk) else X[..., None]
    elif axis.is_in_doubt(shape):
        raise InputError(
            f"{path} has shape {X.shape}. Say where the channels are: --channels-first or --channels-last."
        )
    elif axis.comes_first(shape):
        if axis.guessed_first(shape):
            request.notes.append(f"Took the channels to come first in {shape}; --channels-last says otherwise.")
        X = channels_last(X, SERIES_AXES)
    request.settle(channels=(*X.shape, 1)[2])
    return X


def _is_one_recording(X: Any, request: Request) -> bool:
    return X.ndim == 1 or (X.ndim == 2 and (request.reading.channels or 1) in X.shape)
