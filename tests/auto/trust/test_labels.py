import numpy as np
import pytest
from oracles.toys import bursts, marked_images, uneven_noise
from sklearn.datasets import make_blobs

import hkm
from hkm.auto import head

WRONG = [3, 40, 41, 77]


def spoiled(y):
    y = y.copy()
    y[WRONG] = (y[WRONG] + 1) % (y.max() + 1)
    return y


def blobs(count):
    return make_blobs(count, 4, centers=5, random_state=2)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (marked_images, {}),
        (marked_images, {"keep_examples": False}),
        (bursts, {"kind": "series"}),
        (blobs, {}),
    ],
)
def test_wrong_labels_come_first_with_the_right_one_suggested(make, settings):
    X, y = make(90)
    model = hkm.HKMClassifier(effort="low", **settings).fit(X, np.array(list("abcde"))[spoiled(y)])
    order, audit = model.label_issues(), model.audit_labels()
    assert sorted(order) == list(range(90)) and sorted(order[:4]) == WRONG
    assert audit.likely == 4 and audit.suggested[:4].tolist() == ["abcde"[label] for label in y[order[:4]]]
    assert (audit.given[:4] != audit.suggested[:4]).all() and (audit.suspicion[:4] > 0.9).all()


def test_clean_labels_raise_no_alarm_and_rows_without_weight_come_last():
    X, y = marked_images(60)
    model = hkm.HKMClassifier(effort="low").fit(X, y, sample_weight=np.arange(60) >= 2)
    assert model.audit_labels().likely == 0
    assert model.label_issues()[-2:].tolist() == [0, 1]


def test_a_slipped_decimal_point_is_found():
    X, y = uneven_noise(200)
    audit = hkm.HKMRegressor(effort="low").fit(X, np.where(np.arange(200) == 17, y / 10, y)).audit_labels()
    assert audit.rows[0] == 17 and audit.likely >= 1
    assert (audit.given[0], audit.suggested[0]) == (pytest.approx(y[17] / 10), pytest.approx(y[17], abs=8))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", [lambda x: np.maximum(x - 0.8, 0), np.exp], ids=["mostly zero", "skewed"])
def test_an_amount_is_judged_by_the_errors_of_similar_predictions(shape, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 3))
    y, wrong = shape(X[:, 0] + rng.normal(0, 0.3, 600)), X[:, 0].argmin()
    y[wrong] = y.max() / 2
    audit = hkm.HKMRegressor(effort="low").fit(X, y).audit_labels()
    assert audit.rows[0] == wrong and 1 <= audit.likely <= 3


def test_a_table_solved_with_fewer_centres_than_rows_has_every_diagnostic(monkeypatch):
    monkeypatch.setattr("hkm.machines.ridge._solve_exact", lambda *_: None)
    monkeypatch.setattr("hkm.machines.ridge.MOST_AUTO_CENTERS", 100)
    (X, y), (others, amounts) = uneven_noise(1000), uneven_noise(1000, seed=1)
    y[17] -= 30
    model = hkm.HKMRegressor(effort="low").fit(X, y)
    assert len(model.model_.solution.centers) == 100
    assert model.label_issues()[0] == 17 and model.audit_labels().likely <= 10
    low, high = model.predict_interval(others).T
    assert np.mean((low < amounts) & (amounts < high)) == pytest.approx(0.9, abs=0.05)
    assert np.median(model.novelty(others)) == pytest.approx(50, abs=12)
    (one,) = model.explain([[-0.5, 0, 0]], count=1000)
    assert sum(each.part for each in one.supporting + one.opposing) == pytest.approx(one.score - y.mean(), abs=0.7)
    assert all(each.label == pytest.approx(y[each.index]) for each in one.supporting)


def test_a_table_with_a_hold_out_has_all_its_rows_judged(monkeypatch):
    monkeypatch.setattr("hkm.auto.table.classification.FOLD_MOST", 300)
    X, y = blobs(3300)
    model = hkm.HKMClassifier(effort="low").fit(X, spoiled(y))
    assert len(model.training_.left_out.rows) < 1000
    assert sorted(model.label_issues()[:4]) == WRONG
    explanation = model.explain(X[:1], count=len(X), evidence=False)[0]
    assert sum(each.part for each in explanation.supporting + explanation.opposing) == pytest.approx(
        explanation.score, abs=0.05
    )


def test_a_head_on_centres_answers_from_a_sample_and_judges_all_labels_given_the_inputs(monkeypatch):
    monkeypatch.setattr(head, "gram_fits", lambda *_: False)
    monkeypatch.setattr(head, "held_rows", lambda *_: 50)
    network = hkm.Network([hkm.layers.Conv(2, width=24), hkm.layers.Relu(), hkm.layers.GlobalPool()])
    X, y = marked_images(400)
    model = hkm.HKMClassifier(network=network).fit(X, spoiled(y))
    sample = model.training_.left_out.rows
    assert len(sample) == len(model.model_.head.examples) == 80
    with pytest.warns(UserWarning, match=r"first 80 of the 400.*label_issues\(X\)"):
        assert sorted(model.label_issues()[:80]) == sorted(sample)
    assert sorted(model.label_issues(X)[:4]) == WRONG
    assert {each.index for each in model.explain(X[:1], evidence=False)[0].supporting} <= set(sample)
    assert model.novelty([np.uint8(255 * (X[0] > 128))]) == 100
    with pytest.raises(hkm.InputError, match="400 training inputs"):
        model.label_issues(X[:10])


def test_turned_mirrored_and_brightened_copies_are_found_and_nothing_else():
    X, y = marked_images(40)
    X[10], X[20], X[30] = np.rot90(X[1]), X[2, :, ::-1], X[3] + 20
    other = marked_images(10, seed=1)[0]
    other[4] = X[7].T
    own, shared = hkm.HKMClassifier(effort="low", symmetry=None).fit(X, y).copies(X, other)
    assert [(each.row, each.original, each.how) for each in own + shared] == [
        (10, 1, "turned"),
        (20, 2, "mirrored"),
        (30, 3, "same"),
        (4, 7, "mirrored"),
    ]


def test_copies_of_series_and_of_rows():
    X, y = bursts(40)
    X[9] = X[5, ::-1]
    own, shared = hkm.HKMClassifier(kind="series", effort="low").fit(X, y).copies(X, [X[6], X[0, 9:70]])
    assert [(each.row, each.original, each.how) for each in own + shared] == [(9, 5, "reversed"), (0, 6, "same")]
    X, y = blobs(40)
    X[9] = X[5]
    own, shared = hkm.HKMClassifier(effort="low").fit(X, y).copies(X, [X[0] + 1, X[6]])
    assert [(each.row, each.original) for each in own + shared] == [(9, 5), (1, 6)]
