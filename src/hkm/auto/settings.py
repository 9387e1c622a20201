"""The parameters that all automatic estimators have, checked."""

from typing import Any

from hkm.auto.gain import GAINS
from hkm.auto.recipe import EFFORTS, Settings
from hkm.layers.groups import plain_group
from hkm.layers.network import check_network
from hkm.runtime.errors import check_choice
from hkm.runtime.sampling import seed_of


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
        gain="keep" if gain == "auto" and network is not None else gain,
    )
