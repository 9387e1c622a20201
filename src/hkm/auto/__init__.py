"""The automatic estimators, and a package for each kind of data."""

from hkm.auto import image, series, table
from hkm.auto.detection.estimator import HKMDetector
from hkm.auto.estimators import HKMClassifier, HKMRegressor
from hkm.auto.kinds import register

register(table.KIND)
register(image.KIND)
register(series.KIND)

__all__ = ["HKMClassifier", "HKMDetector", "HKMRegressor"]
