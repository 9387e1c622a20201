"""New series that are unlike the training ones, and extreme numbers."""

from dataclasses import replace

import numpy as np
import pytest

import hkm
from hkm.auto.series.intake import fit_intake
from hkm.data.series import Series

RNG = np.random.default_rng(0)
TRAIN, NEW = RNG.normal(size=(2, 20, 50, 3)) * RNG.uniform(0.7, 1.4, (2, 20, 1, 1)) + [0, 0, 20]


def intake_for(X, *, stored=True):
    intake = fit_intake(Series(X), np.arange(len(X)))[0]
    return intake if stored else replace(intake, range=None)


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (NEW * 32767, "another scale in every channel"),
        (NEW * [1, 0.001, 1], "another scale in channel 1 "),
        (NEW + [0, 0, 273], "another level in channel 2 .* mean of 293"),
        (NEW * [np.nan, 1, 1], "empty in channel 0 "),
        (np.concatenate([NEW, NEW * 1000]), "another scale"),
    ],
)
def test_the_cause_is_named(stored, new, cause):
    with pytest.warns(UserWarning, match=cause):
        intake_for(TRAIN, stored=stored).checked(Series(new))


@pytest.mark.parametrize(("factors", "cause"), [([9.81, 9.81, 1], "scale in channels 0, 1 "), ([1, 0, 1], "constant")])
def test_the_stored_range_shows_more(factors, cause):
    with pytest.warns(UserWarning, match=cause):
        intake_for(TRAIN).checked(Series(NEW * factors))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stored", [True, False])
def test_ordinary_series_pass_quietly(stored):
    intake = intake_for(TRAIN, stored=stored)
    for new in (NEW, NEW[:1], NEW[:, :20], np.concatenate([NEW, 100 * NEW[:1]])):
        assert len(intake.checked(Series(new))) == len(new)
    replace(intake, offset=None).checked(Series(NEW + 273))  # each series loses its own level
    for dead in (np.nan, 0):
        intake_for(TRAIN * [1, dead, 1], stored=stored).checked(Series(NEW * [1, dead, 1]))


def test_a_saved_model_warns_and_one_like_it_takes_the_new_range(tmp_path, recwarn):
    y = np.arange(20) % 2
    hkm.save(hkm.HKMClassifier(kind="series", effort="low", symmetry=None).fit(TRAIN, y), tmp_path / "m.hkm")
    model = hkm.load(tmp_path / "m.hkm")
    with pytest.warns(UserWarning, match="another scale"):
        model.predict(NEW * 10)
    with pytest.warns(UserWarning, match="another scale"):
        other = hkm.HKMClassifier().fit(NEW * 10, y, like=model)
    recwarn.clear()  # the labels mean nothing, and the fits say so
    other.predict(TRAIN * 10)
    assert not recwarn


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("factor", [1e-300, 1e-40, 1e40, 1e298])
def test_extreme_numbers_give_the_same_inputs(factor):
    inputs = intake_for(TRAIN * factor).checked(Series(NEW * factor))
    np.testing.assert_allclose(inputs[:], intake_for(TRAIN).checked(Series(NEW))[:], atol=1e-5)


@pytest.mark.parametrize("X", [TRAIN * 1e306, [[10**400, 1, 2]]])
def test_numbers_whose_sums_overflow_are_refused(X):
    with pytest.raises(hkm.InputError, match="Series 0"):
        intake_for(X)
