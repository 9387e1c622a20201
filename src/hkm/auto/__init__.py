"""The automatic estimators, and a recipe for each kind of data."""

from hkm.auto.estimators import HKMClassifier, HKMRegressor

__all__ = ["HKMClassifier", "HKMRegressor"]
