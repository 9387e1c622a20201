import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Scaling and folds count a weighted row once, its repeats each",
    "check_sample_weight_equivalence_on_sparse_data": "scikit-learn 1.6 runs it even where sparse input is refused",
}


@pytest.mark.filterwarnings(
    "ignore:Only one example", "ignore:No column is of use", "ignore:This model", "ignore:A share of"
)
@parametrize_with_checks(
    [hkm.HKMClassifier(effort="low"), hkm.HKMRegressor(effort="low"), hkm.HKMDetector()],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_contract(estimator, check):
    check(estimator)
