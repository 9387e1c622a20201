"""The parameters that all automatic estimators have, checked."""

from typing import Any

from hkm.auto.gain import GAINS
from hkm.auto.recipe import EFFORTS, Settings
from hkm.layers.groups import plain_group
from hkm.layers.network import check_network
from hkm.runtime.errors import InputError, check_choice, check_count
from hkm.runtime.sampling import seed_of

_LEAST_RESOLUTION = 8  # pixels a side, which hold the largest patch


def checked_settings(estimator: Any) -> Settings:
    symmetry, gain = estimator.symmetry, check_choice("gain", estimator.gain, GAINS)
    if symmetry not in ("auto", None):
        symmetry = None if symmetry == "none" else plain_group(symmetry)
    network = None if estimator.network is None else check_network(estimator.network)
    return Settings(
        symmetry=symmetry,
        effort=check_choice("effort", estimator.effort, EFFORTS),
        network=network,
        seed=seed_of(estimator.random_state),
        backbone=None if estimator.backbone is None else str(estimator.backbone),
        keep_examples=estimator.keep_examples,
        resolution=_checked_resolution(estimator.resolution),
        gain="keep" if gain == "auto" and network is not None else gain,
    )


def _checked_resolution(given: object) -> int | None:
    """A side in pixels, or None for "auto"."""
    if isinstance(given, str):
        if given != "auto":
            raise InputError(f"resolution must be 'auto' or a side in pixels, such as 512; got {given!r}.")
        return None
    return check_count("resolution", given, least=_LEAST_RESOLUTION)
