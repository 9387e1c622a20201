import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

import hkm
from hkm.auto.table import ridge_fit
from hkm.auto.table.norm import NormFamily
from hkm.machines.classification import Classification

pytestmark = pytest.mark.filterwarnings("ignore:This model")


def risks(count, seed):
    """Rows, and the true chances of two rare tags, each from a few additive effects."""
    X = np.random.default_rng(seed).normal(size=(count, 8))
    logits = [2 * X[:, 0] + 2 * (X[:, 1] > 0.5) - 3.5, 2.5 * np.abs(X[:, 2]) - X[:, 0] - 4]
    return X, special.expit(np.column_stack(logits))


@pytest.mark.parametrize("tagged", [False, True])
def test_probabilities_of_noisy_labels_come_near_the_true_ones(tagged):
    (X, chances), (new, truth) = risks(1200, 0), risks(2000, 1)
    y, wanted = (np.random.default_rng(2).random(each.shape) < each for each in (chances, truth))
    model = hkm.HKMClassifier(effort="low").fit(X, y if tagged else y[:, 0])
    found = model.predict_proba(new) if tagged else model.predict_proba(new)[:, 1:]
    for tag, own in enumerate(found.T):
        assert log_loss(wanted[:, tag], own) < 1.08 * log_loss(wanted[:, tag], truth[:, tag])
        safest = truth[:, tag] < np.quantile(truth[:, tag], 0.25)
        assert own[safest].mean() < truth[safest, tag].mean() + 0.01
    (why,) = model.explain(new[:1], count=len(X), evidence=False)
    parts = sum(example.part for example in why.supporting + why.opposing)
    boundary = -model.offsets_[0] * model.temperature_[0] if tagged else 0  # from which a tag's score counts
    assert abs(why.score - parts) == pytest.approx(abs(boundary), abs=1e-3)


def test_tags_that_are_clean_and_not_additive_are_learned():
    X = np.random.default_rng(0).normal(size=(900, 3))
    y = np.column_stack([X[:, 0] * X[:, 1] > 0, X[:, 1] * X[:, 2] > 0.5])
    model = hkm.HKMClassifier(effort="low").fit(X[:400], y[:400])
    score = model.score(X[400:], y[400:])
    assert score > 0.88
    assert abs(model.validation_score_ - score) < 0.05


def test_balancing_finds_a_class_of_one_in_two_hundred():
    random, y, wanted = np.random.default_rng(1), np.arange(1005) < 5, np.arange(1000) % 2 == 0
    X, new = (random.normal(size=(len(each), 4)) + 1.5 * each[:, None] for each in (y, wanted))
    assert hkm.HKMClassifier(effort="low", class_weight="balanced").fit(X, y).score(new, wanted) > 0.8


def test_redundant_columns_are_kept_so_that_the_best_may_fail():
    random, y = np.random.default_rng(0), np.arange(300) % 3
    centres, noise = random.normal(size=(3, 40)), np.where(np.arange(40) < 3, 0.02, 0.6)
    X, new = (centres[y] + noise * random.normal(size=(300, 40)) for _ in range(2))
    new[:, :3] = centres[(y + 1) % 3, :3]
    assert hkm.HKMClassifier(effort="low").fit(X, y).score(new, y) > 0.9


@pytest.mark.parametrize("grouped", [False, True])
def test_neighbours_give_nearly_the_exact_left_out_scores(grouped, monkeypatch):
    random = np.random.default_rng(0)
    X, groups = random.normal(size=(400, 2)).astype(np.float32), np.arange(400) % 100
    task = Classification(np.eye(2)[1 * (X[:, 0] + random.normal(size=400) > 0)], groups=groups if grouped else None)
    family, rows = NormFamily(X, np.arange(2), 0), np.flatnonzero(groups < 20)
    exact = ridge_fit.left_out_ridge(family.norm(family.start()), X, task, 0.05, rows)
    monkeypatch.setattr(ridge_fit, "_EXACT_MOST", 0)
    local = ridge_fit.left_out_ridge(family.norm(family.start()), X, task, 0.05, rows)
    assert np.abs(local - exact).mean() < 0.03
