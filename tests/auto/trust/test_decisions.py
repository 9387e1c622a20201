"""Left-out metrics, thresholds, warnings and tags."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from oracles.toys import bursts, logistic_regression
from scipy import special
from sklearn import metrics

import hkm
from hkm.machines.tags import Tags


def loans(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    return X, np.where(rng.random(count) < special.expit(1.3 * X[:, 0] - 2.8), "bad", "good")


def defects(count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4))
    return X, pd.DataFrame(X[:, :3] + rng.normal(0, 0.3, (count, 3)) > [0, 1, -0.5], columns=["rust", "dent", "dust"])


@pytest.fixture(scope="module")
def lender():
    with pytest.warns(UserWarning, match="misses most of 'bad'.*recall="):
        return hkm.HKMClassifier(effort="low").fit(*loans(1000, 0))


@pytest.fixture(scope="module")
def tagger():
    return hkm.HKMClassifier(effort="low").fit(*defects(300, 0))


def copy(model):
    return pickle.loads(pickle.dumps(model))


def test_the_metrics_of_two_classes_are_scikit_learns(lender):
    known, found = lender.validation_predictions_, lender.validation_metrics_
    y, guessed = loans(1000, 0)[1][known.rows], lender.classes_[known.values.argmax(axis=1)]
    assert found.pop("recall") == dict(zip(["bad", "good"], metrics.recall_score(y, guessed, average=None)))
    expected = {
        "accuracy": metrics.accuracy_score(y, guessed),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guessed),
        "auc": metrics.roc_auc_score(y, known.values[:, 1]),
        "average_precision": metrics.average_precision_score(y == "bad", known.values[:, 0]),
        "log_loss": metrics.log_loss(y, known.values),
    }
    assert found == pytest.approx(expected)


def test_the_metrics_follow_sample_weights_and_the_targets_unit():
    X, weights = loans(90, 0)[0], np.arange(90) % 3
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
    model = hkm.HKMClassifier(effort="low", class_weight={0: 5}).fit(X, y, weights)
    rows, values = model.validation_predictions_.rows, model.validation_predictions_.values
    expected = metrics.roc_auc_score(y[rows], values, multi_class="ovr", sample_weight=weights[rows])
    assert model.validation_metrics_["auc"] == pytest.approx(expected)
    model = hkm.HKMRegressor(effort="low").fit(X, y := 50 + 9 * X[:, 0] + X[:, 1] * X[:, 2])
    pair = y[model.validation_predictions_.rows], model.validation_predictions_.values
    figures = metrics.root_mean_squared_error(*pair), metrics.mean_absolute_error(*pair), metrics.r2_score(*pair)
    assert model.validation_metrics_ == pytest.approx(dict(zip(("rmse", "mae", "r2"), figures)))


def test_a_threshold_gives_its_recall_on_new_data_and_everything_follows_it(lender, tmp_path):
    (X, y), model = loans(6000, 1), copy(lender).set_recall({"bad": 0.8})
    point, predicted = model.operating_points_["bad"], model.predict(X)
    assert point.recall_interval[0] < np.mean(predicted[y == "bad"] == "bad") < point.recall_interval[1]
    assert 0.8 <= point.recall == model.validation_metrics_["recall"]["bad"] < 0.83
    assert np.mean(predicted[y == "good"] == "bad") == pytest.approx(point.false_alarms, abs=0.08)
    assert model.validation_score_ == pytest.approx(model.score(X, y), abs=0.08)
    np.testing.assert_array_equal(model.predict_proba(X), lender.predict_proba(X))
    np.testing.assert_array_equal(predicted == "bad", model.predict_proba(X)[:, 0] >= point.threshold)
    np.testing.assert_array_equal(predicted == "good", model.decision_function(X) > 0)
    assert model.predict_set(X, 0.5)[np.arange(len(X)), 1 * (predicted == "good")].all()
    assert [each.prediction for each in model.explain(X[:20], evidence=False)] == predicted[:20].tolist()
    np.testing.assert_allclose(model.learning_curve(), lender.learning_curve())
    hkm.save(model, tmp_path / "m.hkm")
    np.testing.assert_array_equal(hkm.load(tmp_path / "m.hkm").predict(X), predicted)
    np.testing.assert_array_equal(model.set_recall(None).predict(X), lender.predict(X))
    assert model.validation_score_ == pytest.approx(lender.validation_score_)


def test_several_recalls_are_met_together_or_the_model_says_not(lender):
    X = np.random.default_rng(0).normal(size=(450, 2)) + (y := np.arange(450) % 3)[:, None]
    model = hkm.HKMClassifier(effort="low", recall={0: 0.82, 1: 0.5}).fit(X, y)
    recalls = model.validation_metrics_["recall"]
    assert recalls[0] >= 0.82 and recalls[1] >= 0.5 and recalls[2] > 0
    with pytest.warns(UserWarning, match="cannot all be had"):
        copy(lender).set_recall({"bad": 0.95, "good": 0.95})


@pytest.mark.parametrize(
    ("recall", "message"), [({"bed": 0.9}, "Did you mean 'bad'"), ({"bad": 90}, "is a share"), (0.9, "must be a dict")]
)
def test_a_wrong_recall_is_refused_and_changes_nothing(lender, recall, message):
    with pytest.raises(hkm.InputError, match=message):
        lender.set_recall(recall)
    assert lender.recall is None and lender.operating_points_ == {}


def test_a_model_that_guesses_or_has_few_examples_says_so_and_a_good_one_is_quiet():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    for estimator, y in ((hkm.HKMClassifier, rng.integers(2, size=120)), (hkm.HKMRegressor, rng.normal(size=120))):
        with pytest.warns(UserWarning, match="no better than guessing"):
            estimator(effort="low").fit(X, y)
        with warnings.catch_warnings(action="error"):
            estimator(effort="low").fit(X, X[:, 0] > 0)
    with pytest.warns(UserWarning, match="rests on only 12 left-out examples"):
        hkm.HKMClassifier(effort="low", recall={True: 0.8}).fit(X, X[:, 0] > np.sort(X[:, 0])[-13])


def test_tags_each_get_a_probability_and_a_threshold(tagger, tmp_path):
    X, y = defects(1500, 1)
    chances, predicted = tagger.predict_proba(X), tagger.predict(X)
    assert tagger.classes_.tolist() == list(y) and chances.shape == predicted.shape == y.shape
    np.testing.assert_array_equal(predicted, chances >= 0.5)
    np.testing.assert_allclose(chances.mean(axis=0), y.mean(), atol=0.04)
    assert metrics.roc_auc_score(y, chances) > 0.95
    assert tagger.validation_score_ == pytest.approx(tagger.score(X, y), abs=0.07)
    assert np.mean((tagger.predict_set(X, 0.95) >= y).all(axis=1)) == pytest.approx(0.95, abs=0.04)
    hkm.save(copy(tagger).set_recall({"dent": 0.97}), tmp_path / "m.hkm")
    model = hkm.load(tmp_path / "m.hkm")
    assert metrics.recall_score(y["dent"], (keen := model.predict(X))[:, 1]) > 0.92
    np.testing.assert_array_equal(keen[:, [0, 2]], predicted[:, [0, 2]])
    np.testing.assert_array_equal(keen, model.decision_function(X) > 0)
    for why, tag in zip(model.explain([[0, -2, 0, 0], [0, 2, 0, 0]], output=1), (0, 1)):
        assert why.prediction == tag and why.blank + why.evidence.sum() == pytest.approx(why.score, abs=1e-3)
    assert why.evidence.argmax() == 1


def test_a_wrong_tag_on_a_series_is_found_and_other_matrices_are_refused():
    X, kind = bursts(60)
    y = np.column_stack([kind, np.arange(60) % 3 == 0])
    X[:, 10:20] += 3 * y[:, [1]]
    y[7, 1] = 1
    model = hkm.HKMClassifier(kind="series", effort="low").fit(X, y)
    assert model.label_issues()[0] == 7 and model.audit_labels().suggested[0].tolist() == [1, 0]
    with pytest.raises(hkm.InputError, match="only 0 and 1"):
        model.fit(X, 2 * y)


def test_platts_scaling_is_a_logistic_regression():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4000, 2))
    present = rng.random((4000, 2)) < special.expit(scores * [3, 0.5] + [-2, 1])
    found = Tags(present * 1.0).calibrate(scores)
    for tag in range(2):
        peer = logistic_regression(1e9).fit(scores[:, [tag]], present[:, tag])
        assert [1 / found.temperature[tag], found.offsets[tag]] == pytest.approx(
            [*peer.coef_[0], *peer.intercept_], 0.02
        )
