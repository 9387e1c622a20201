"""The note on a table whose columns are one curve."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal
from sklearn.datasets import load_breast_cancer, load_digits

import hkm
from hkm.auto.table.curves import is_curve
from hkm.data.columns import as_columns

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(60, 100))
SPECTRA = ndimage.gaussian_filter1d(NOISE, 5) + 3 * RNG.normal(size=(60, 1))
RINGING = signal.lfilter([1], [1, 0, 0.9], NOISE)  # at a quarter of the rate, where neighbours are not correlated
CURVES = {
    "spectra": SPECTRA,
    "a waveform": RINGING,
    "huge": 1e300 * SPECTRA,
    "with notes": pd.DataFrame(SPECTRA).assign(batch="a", water=NOISE[:, 0]),
    "with gaps": np.where(RNG.random(SPECTRA.shape) < 0.002, np.nan, SPECTRA),
}
OTHERS = {
    "noise": NOISE,
    "shuffled": RNG.permutation(SPECTRA, axis=1),
    "one factor": NOISE + 5 * RNG.normal(size=(60, 1)),
    "in other units": SPECTRA * 10 ** RNG.uniform(-2, 2, 100),
    "few columns": SPECTRA[:, :12],
    "constant": np.ones((60, 100)),
    "measurements": load_breast_cancer().data,
    "digits": load_digits().data,
    "pictures": ndimage.gaussian_filter(RNG.normal(size=(60, 16, 16)), (0, 1.5, 1.5)).reshape(60, -1),
}


@pytest.mark.parametrize("name", [*CURVES, *OTHERS])
def test_only_curves_are_taken_for_curves(name):
    assert is_curve(as_columns({**CURVES, **OTHERS}[name])) == (name in CURVES)


def test_a_fit_names_the_kind_to_use():
    with pytest.warns(UserWarning, match='one curve.*kind="series"'):
        hkm.HKMRegressor(effort="low").fit(SPECTRA, SPECTRA[:, 50])
