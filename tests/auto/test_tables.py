import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

import hkm
from hkm.auto.recipe import Settings
from hkm.auto.table import classification, regression
from hkm.auto.table.recipe import fit_table
from hkm.machines.regression import Regression
from hkm.runtime.errors import InputError


def shop(count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "order_id": random.permutation(10**5)[:count],
            "amount": random.lognormal(0, 2, count),
            "branch": random.choice(["north", "south", "web"], count),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(700, size=count), "D"),
            "coupon": np.where(random.random(count) < 0.3, np.nan, random.normal(size=count)),
            "noise": random.normal(size=count),
        }
    )
    y = np.log(X["amount"]) * (X["branch"] == "web") + 2 * (X["day"].dt.day_of_week >= 5) + 2 * X["coupon"].isna()
    return X, y


@pytest.fixture(scope="module")
def model():
    return hkm.HKMRegressor(effort="low").fit(*shop(300, 0))


@pytest.fixture(params=["folds", "hold-out"])
def either_size(request, monkeypatch):
    if request.param == "hold-out":
        monkeypatch.setattr(regression, "SMALL", 50)
        monkeypatch.setattr(classification, "FOLD_MOST", 50)


def test_tails_labels_weekdays_and_gaps_are_all_learned(model):
    score = model.score(*shop(500, 1))
    assert score > 0.9
    assert model.validation_score_ == pytest.approx(score, abs=0.06)
    assert model.choices_["left out"] == "'order_id' (identifier)"
    assert not model.choices_["weightiest"].startswith("'noise'")


def test_a_model_survives_saving_and_a_row_does_not_depend_on_its_batch(model, tmp_path):
    X, _ = shop(20, 2)
    hkm.save(model, tmp_path / "model.hkm")
    for copy in (hkm.load(tmp_path / "model.hkm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    np.testing.assert_allclose(model.predict(X.iloc[7:8, ::-1]), model.predict(X)[7:8], atol=1e-9)


def test_like_keeps_the_norm_and_learns_the_new_rows(model):
    X, y = shop(200, 3)
    other = hkm.HKMRegressor().fit(X, -y, like=model)
    np.testing.assert_array_equal(other.transform(X), model.transform(X))
    new, wanted = shop(200, 4)
    assert other.score(new, -wanted) > 0.85


def test_it_beats_boosting_among_irrelevant_columns(either_size):
    X, y = make_friedman1(900, 20, noise=0.5, random_state=1)
    ours, theirs = (
        1 - estimator.fit(X[:300], y[:300]).score(X[300:], y[300:])
        for estimator in (hkm.HKMRegressor(effort="low"), HistGradientBoostingRegressor())
    )
    assert ours < 0.7 * theirs


def test_a_faint_signal_in_spectra_is_found_though_some_rows_are_copies():
    random = np.random.default_rng(0)
    amounts = random.normal(size=(330, 5))
    X = amounts * [1, 0.3, 0.1, 0.03, 0.01] @ np.cos(np.outer(np.arange(5), np.linspace(0, np.pi, 80)))
    train = np.r_[:130, :20]
    assert hkm.HKMRegressor().fit(X[train], amounts[train, 3]).score(X[130:], amounts[130:, 3]) > 0.9


def test_repeats_of_a_few_inputs_all_count():
    X = np.random.default_rng(0).integers(2, size=(200, 3))
    assert hkm.HKMClassifier(effort="low").fit(X, X.sum(axis=1) % 2).score(X, X.sum(axis=1) % 2) == 1


def test_several_targets_keep_their_own_scales():
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = np.column_stack([1e6 + 1e4 * X[:, 0], 1e-3 * np.sin(X[:, 1])])
    assert hkm.HKMRegressor(effort="low").fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.95


def test_random_labels_score_as_chance_however_many_columns_there_are(either_size):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 150)), np.arange(300) % 2
    assert hkm.HKMClassifier(effort="low").fit(X, y).validation_score_ < 0.62


def test_whole_groups_are_left_out(either_size):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 4)
    X, y = random.normal(size=(60, 6))[groups] + random.normal(0, 0.02, (240, 6)), random.normal(size=60)[groups]
    assert hkm.HKMRegressor(effort="low").fit(X, y).validation_score_ > 0.8
    assert hkm.HKMRegressor(effort="low").fit(X, y, groups=groups).validation_score_ < 0.15


def test_a_left_out_score_does_not_depend_on_the_rows_own_label(either_size):
    X = np.random.default_rng(0).normal(size=(80, 4))
    y = X[:, :1].copy()
    first = fit_table(X, Regression(y), Settings(effort="low")).left_out
    y[first.rows[3]] += 3
    second = fit_table(X, Regression(y), Settings(effort="low")).left_out
    np.testing.assert_allclose(second.scores[3], first.scores[3], atol=1e-3)
    assert np.abs(second.scores - first.scores).max() > 0.01


def test_rows_of_no_weight_have_no_say():
    X, y = shop(80, 0)
    weights = np.arange(80) % 4 > 0
    weighed = hkm.HKMRegressor(effort="low").fit(X, y.where(weights, 100), weights)
    without = hkm.HKMRegressor(effort="low").fit(X[weights], y[weights])
    np.testing.assert_allclose(weighed.predict(X), without.predict(X), atol=1e-3)
    assert weighed.model_.left_out.rows.tolist() == np.flatnonzero(weights).tolist()


def test_the_thread_count_changes_nothing(either_size):
    X, y = shop(120, 0)
    found = []
    for threads in (1, 3):
        with hkm.resources(threads=threads):
            found.append(hkm.HKMRegressor(effort="low").fit(X, y).predict(X))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_table_too_large_for_the_budget_is_solved_in_tiles():
    X, y = make_friedman1(2600, 5, random_state=0)
    with hkm.resources(memory="12MB"):
        model = hkm.HKMRegressor(effort="low").fit(X[:2100], y[:2100])
    assert model.choices_["head"].endswith("cg")
    assert model.score(X[2100:], y[2100:]) > 0.99
    assert len(model.model_.left_out.rows) == 420


def test_with_no_useful_column_it_warns_and_predicts_the_mean():
    with pytest.warns(UserWarning, match="No column is of use"):
        model = hkm.HKMRegressor().fit(np.ones((10, 2)), np.arange(10))
    assert model.predict([[5, 6]]) == pytest.approx(4.5, abs=1e-3)


def test_a_symmetry_is_refused():
    with pytest.raises(InputError, match="A table has no symmetry"):
        hkm.HKMRegressor(symmetry="flip").fit(*shop(20, 0))
