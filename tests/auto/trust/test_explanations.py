import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from oracles.toys import bursts, marked_images, uneven_noise
from sklearn.exceptions import NotFittedError

import hkm
from hkm.auto import head
from hkm.auto.trust import evidence


@pytest.fixture(scope="module", params=[0.0, 0.2], ids=["linear", "gaussian"])
def pictures(request):
    with pytest.MonkeyPatch.context() as patch:
        best = head._best_head
        patch.setattr(head, "_best_head", lambda gram, task, _, *rest: best(gram, task, (request.param,), *rest))
        weights = np.random.default_rng(0).uniform(0.5, 2, 90)
        model = hkm.HKMClassifier(effort="low", symmetry=None).fit(*marked_images(90), weights)
    assert model.model_.head.gamma == request.param
    return model


@pytest.fixture(scope="module")
def table():
    X, y = uneven_noise(200)
    X = pd.DataFrame({"same": 1, "idle": X[:, 1], "cause": X[:, 0]})
    return hkm.HKMRegressor(effort="low").fit(X, y), X, y


def test_the_parts_add_up_to_the_score(pictures):
    X = marked_images(2, seed=1)[0]
    for one, scores in zip(pictures.explain(X, count=90), pictures.decision_function(X)):
        assert (one.prediction, one.rival) == tuple(np.argsort(-scores)[:2])
        assert one.score == pytest.approx(scores[one.prediction] - scores[one.rival], abs=1e-4)
        assert sum(each.part for each in one.supporting + one.opposing) == pytest.approx(one.score, abs=2e-3)
        assert one.evidence.sum() + one.blank == pytest.approx(one.score, abs=1e-3)
        assert one.supporting[0].label == one.prediction and one.opposing[0].label == one.rival


def test_a_part_is_what_the_examples_label_adds_to_a_refit(table):
    model, X, y = table
    query = X.iloc[:1].assign(cause=0.321)
    (one,) = model.explain(query, count=200)
    top = one.supporting[0]
    assert top.label == pytest.approx(y[top.index])
    assert sum(each.part for each in one.supporting + one.opposing) == pytest.approx(one.score - y.mean(), abs=5e-3)
    refit = hkm.HKMRegressor().fit(X, np.where(np.arange(200) == top.index, y.mean(), y), like=model)
    assert model.predict(query) - refit.predict(query) == pytest.approx(top.part, rel=0.01)


def test_evidence_lies_where_the_mark_is(pictures):
    maps = np.array([one.evidence for one in pictures.explain(marked_images(6, seed=1)[0])])
    assert maps.shape == (6, 6, 6)
    assert maps[:, :2, :2].sum() > 0.6 * maps.sum() > 0


def test_evidence_lies_in_the_burst():
    model = hkm.HKMClassifier(kind="series", effort="low", symmetry=None).fit(*bursts(60))
    explanations = model.explain(bursts(6, seed=1)[0])
    total = np.sum([one.evidence for one in explanations], axis=0)
    assert total.shape == (24,) and 16 <= total.argmax() < 20
    assert explanations[0].evidence.sum() + explanations[0].blank == pytest.approx(explanations[0].score, abs=1e-3)


def test_a_leap_at_the_first_or_last_turn_singles_out_no_cell():
    def scores(shown):
        return (3.0 * shown.any(axis=1) + 9.0 * shown.all(axis=1) + shown[:, 5])[:, None]

    credits, _ = evidence.shapley_credits(scores, 24, 2, level=True)
    np.testing.assert_allclose(credits[:, 0], 12 / 24 + (np.arange(24) == 5))  # the Shapley values


def test_evidence_lies_in_the_column_that_counts(table):
    model, X, _ = table
    (one,) = model.explain(query := pd.DataFrame({"cause": [-0.5], "idle": [0.9], "same": [1]}))
    assert one.prediction == one.score == pytest.approx(model.predict(query)[0]) and one.rival is None
    assert one.evidence[0] == 0 and abs(one.evidence[1]) < 1.5 and one.evidence[2] < -6
    assert one.evidence.sum() + one.blank == pytest.approx(one.score, abs=1e-3)


def test_novelty_is_even_on_familiar_inputs_and_high_on_a_new_class(pictures):
    X, y = marked_images(240, seed=1, classes=4)
    novelty = pictures.novelty(X)
    assert np.quantile(novelty[y < 3], [0.25, 0.5, 0.75]) == pytest.approx([25, 50, 75], abs=15)
    assert np.median(novelty[y == 3]) > 95
    assert pictures.novelty(X[5:6]) == pytest.approx(novelty[5], abs=1.2)


def test_a_far_row_is_novel(table):
    model, X, _ = table
    assert model.novelty(X.iloc[:2].assign(cause=[0.1, 1e4])).tolist() == [pytest.approx(45, abs=50), 100]


def test_the_learning_curve_agrees_with_fits_on_fewer_examples():
    X, y = uneven_noise(1400)
    y = y + 10 * np.sin(6 * X[:, 1])
    model = hkm.HKMRegressor(effort="low").fit(X[:400], y[:400])
    counts, scores = model.learning_curve()
    assert counts.tolist() == [25, 50, 100, 200, 400] and scores[-1] == pytest.approx(model.validation_score_)
    refits = [hkm.HKMRegressor().fit(X[at : at + 25], y[at : at + 25], like=model) for at in range(0, 400, 50)]
    assert scores[0] == pytest.approx(np.mean([each.score(X[400:], y[400:]) for each in refits]), abs=0.06)
    assert scores[0] < scores[-1] - 0.05


def test_answers_survive_files_and_pickles_and_not_a_new_fit(pictures, tmp_path):
    X, y = marked_images(30, seed=1)
    expected, size = pictures.novelty(X), len(pickle.dumps(pictures))
    hkm.save(pictures, tmp_path / "m.hkm")
    for copy in (hkm.load(tmp_path / "m.hkm"), pickle.loads(pickle.dumps(pictures))):
        assert len(pickle.dumps(copy)) == pytest.approx(size, rel=0.02)
        np.testing.assert_array_equal(copy.novelty(X), expected)
        np.testing.assert_array_equal(copy.label_issues(), pictures.label_issues())
        assert copy.validation_interval_ == pictures.validation_interval_
    assert len(copy.fit(X, y).label_issues()) == 30 and not np.array_equal(copy.novelty(X), expected)


def test_a_model_without_examples_says_what_it_lacks():
    X, y = marked_images(60)
    model = hkm.HKMClassifier(effort="low", keep_examples=False).fit(X, y)
    assert not model.holds_examples_ and model.model_.head.examples is None
    assert model.score(*marked_images(30, seed=1)) == 1 and model.choices_["head"].startswith("linear")
    for method in (model.novelty, model.explain):
        with pytest.raises(hkm.InputError, match="keeps none.*keep_examples=False"):
            method(X[:1])
    with pytest.raises(hkm.InputError, match="sum over its training rows"):
        model.fit(X.reshape(60, -1), y)


def test_an_unfitted_model_says_so():
    model, X = hkm.HKMClassifier(), np.ones((2, 2))
    methods = (model.novelty, model.explain, model.predict_set, model.transform, hkm.HKMRegressor().predict_interval)
    for call in (model.label_issues, *(partial(method, X) for method in methods)):
        with pytest.raises(NotFittedError):
            call()


def test_transform_gives_invariant_features_with_names():
    X, y = marked_images(30)
    model = hkm.HKMClassifier(effort="low", symmetry="flip").set_output(transform="pandas")
    features = model.fit_transform(X, y)
    assert list(features) == list(model.get_feature_names_out()) and features.var(ddof=0).sum() == pytest.approx(
        1, 0.01
    )
    np.testing.assert_allclose(model.transform(X[:, :, ::-1]), features, atol=1e-4)
