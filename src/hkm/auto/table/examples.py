"""The rows that a table's model keeps, as the diagnostics see them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hkm.auto.trust.examples import Examples
from hkm.runtime.source import Source


@dataclass(frozen=True)
class TableExamples(Examples):
    """A distance is in the learned norm."""

    kept: np.ndarray

    saw_labels = True

    def __getitem__(self, places: np.ndarray) -> Self:
        return replace(self, rows=self.rows[places], kept=self.kept[places])

    def points(self, X: Any) -> Source:
        return self.model.features(X)

    def own_points(self) -> np.ndarray:
        return self.kept

    def scores(self, points: np.ndarray) -> np.ndarray:
        return self.model.solution.predict_kernel(self.model.norm.kernel, points)

    def distances(self, points: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(self.model.norm.kernel(points.astype(np.float64), self.kept), 1e-300))

    def among(self) -> np.ndarray:
        return -np.log(np.maximum(self.gram(), 1e-37))

    def gram(self) -> np.ndarray:
        return self.model.norm.kernel(self.kept)
