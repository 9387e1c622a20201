"""Copies of training rows neither flatter an estimator nor wreck its settings; true recurrences stay observations."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes

import hkm
from hkm.data.copies import copied_examples, first_equal
from hkm.kernels import Gaussian

X, Y = load_diabetes(return_X_y=True)
SICK = Y > 140
REPEATS = {
    "doubled": np.tile(np.arange(200), 2),
    "bootstrap": np.random.default_rng(0).integers(200, size=400),
    "oversampled": np.r_[:200, np.tile(np.flatnonzero(SICK[:200])[:40], 3)],
}
ESTIMATORS = [
    hkm.KernelRidgeRegressor(),
    hkm.KernelRidgeClassifier(),
    hkm.KNNClassifier(),
    hkm.ParzenClassifier(),
    hkm.HKMClassifier(effort="low"),
    hkm.HKMRegressor(effort="low"),
]


@pytest.mark.parametrize("rows", REPEATS)
@pytest.mark.parametrize("model", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_the_estimate_is_near_the_test_score(model, rows):
    y, rows = SICK if is_classifier(model) else Y, REPEATS[rows]
    tested = model.fit(X[rows], y[rows]).score(X[200:], y[200:])
    assert tested > (0.66 if is_classifier(model) else 0.35)
    assert model.validation_score_ < tested + 0.1


def test_a_doubled_table_gives_the_model_of_the_plain_one():
    plain, doubled = (hkm.HKMRegressor(effort="low").fit(X[rows], Y[rows]) for rows in (np.r_[:150], np.r_[:150, :150]))
    np.testing.assert_allclose(doubled.predict(X[200:]), plain.predict(X[200:]), rtol=1e-4)
    assert doubled.validation_interval_ == pytest.approx(plain.validation_interval_, abs=1e-4)


def test_a_precomputed_kernel_and_the_hold_outs_keep_copies_together():
    rows, noise = np.tile(np.arange(100), 4), np.random.default_rng(0).normal(size=100)
    assert (
        hkm.KernelRidgeRegressor(kernel="precomputed").fit(Gaussian(0.1)(X[rows]), noise[rows]).validation_score_ < 0.1
    )
    assert hkm.HyperBFRegressor(centers=80, max_iter=30).fit(X[rows], noise[rows]).validation_score_ < 0.3
    network = hkm.BackpropRegressor(early_stopping=True, epochs=100, patience=100).fit(X[rows], noise[rows])
    assert network.validation_curve_[-1] > 2 * network.loss_curve_[-1]


def test_few_inputs_that_recur_and_repeats_that_disagree_are_observations():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(300, 4))
    assert hkm.KernelRidgeClassifier().fit(bits, bits.sum(axis=1) % 2).validation_score_ == 1  # parity needs memory
    inputs = first_equal(rng.integers(150, size=(3000, 1)))
    noisy = (rng.random(3000) < 0.05)[:, None] * 1.0
    np.testing.assert_array_equal(copied_examples(inputs, noisy), np.arange(3000))


def test_equal_rows_against_a_dictionary():
    rows = np.random.default_rng(0).choice([-1.0, -0.0, 0.0, 1.0], (500, 2, 2)).astype(np.float32)
    firsts = {}
    assert first_equal(rows).tolist() == [firsts.setdefault(tuple(row.flat), at) for at, row in enumerate(rows)]
