"""The examples that a head keeps, as the diagnostics see them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hkm.auto.head import Head
from hkm.auto.trust.examples import Examples
from hkm.runtime.source import Mapped, Source


@dataclass(frozen=True)
class HeadExamples(Examples):
    """A distance is the squared one between standardised features. `head` holds just these examples."""

    head: Head

    def __getitem__(self, places: np.ndarray) -> Self:
        if np.array_equal(places, np.arange(len(self))):
            return self
        assert self.head.examples is not None
        return replace(self, rows=self.rows[places], head=replace(self.head, examples=self.head.examples[places]))

    def points(self, X: Any) -> Source:
        raw = self.model.raw_features(X)
        return Mapped(self.head.scaler, raw, raw.shape[1:])

    def own_points(self) -> np.ndarray:
        assert self.head.examples is not None
        return self.head.scaler.from_bytes(self.head.examples, slice(None))

    def scores(self, points: np.ndarray) -> np.ndarray:
        return self.model.head.scaled_scores(points)

    def distances(self, points: np.ndarray) -> np.ndarray:
        return self.head.squared_distances(points)

    def among(self) -> np.ndarray:
        squares = self.head.gram.diagonal()
        return np.maximum(squares[:, None] + squares - 2 * self.head.gram, 0)
