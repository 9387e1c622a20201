"""Series. Their shapes could be tables' or images' too, so the user has to name this kind."""

from functools import partial
from typing import Any

import numpy as np

from hkm.auto.detection.series import detect_series
from hkm.auto.kinds import Kind, item_shape
from hkm.auto.local.recipe import fit_with_local
from hkm.auto.series.drifts import DRIFTS
from hkm.auto.series.recipe import fit_series
from hkm.auto.sketched_model import fit_with_copies_grouped
from hkm.data.batches import is_listed
from hkm.data.channels import SERIES_AXES
from hkm.data.series import Series
from hkm.runtime.errors import InputError

# No picture is thinner than this, and few are both a strip of at most _STRIP pixels and _STRIP times as long.
_THINNEST, _STRIP = 4, 16


def _claims(X: Any, channels_first: bool) -> bool:
    """Never; but what is plainly series is refused, before it is taken for something else."""
    shape = item_shape(X)
    if len(shape) == 1 and is_listed(X) and len({np.shape(row) for row in X}) > 1:
        raise InputError("Items of unequal lengths look like series. Pass kind='series'.")
    if len(shape) == 2 and (min(shape) < _THINNEST or min(shape) <= min(_STRIP, max(shape) / _STRIP)):
        more = ", and channels_first=True" if shape[0] < shape[1] and not channels_first else ""
        raise InputError(
            f"Items of shape {shape} look like series. Pass kind='series'{more}; or kind='image' if they are images."
        )
    return False


KIND = Kind(
    "series",
    items="series",
    fit=partial(fit_with_local, partial(fit_with_copies_grouped, fit_series), images=False),
    claims=_claims,
    axes=SERIES_AXES,
    drifts=DRIFTS,
    detect=detect_series,
    sides=lambda X: [item.shape[:1] for item in Series(X).items],
)
