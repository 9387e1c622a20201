"""The kept examples of a joined model, as the diagnostics see them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hkm.auto.trust.examples import Examples
from hkm.kernels.distances import squared_distances
from hkm.runtime.source import Mapped, Source

if TYPE_CHECKING:
    from hkm.auto.trust.influence import Influence


@dataclass(frozen=True)
class JoinedExamples(Examples):
    """A point is one of the global reading's, which are the `inner` examples', and then the local readings' scores.

    Those of the examples themselves, `local`, are left-out ones, so their distances know no example's own label.
    """

    inner: Examples
    local: np.ndarray

    @classmethod
    def of(cls, model: Any, inner: Examples) -> "JoinedExamples":
        _, known, places = np.intersect1d(inner.rows, model.left_out.rows, return_indices=True)
        inner = inner[known]
        return cls(model, inner.rows, inner.gamma, inner.alpha, inner, model.left_out_local[places])

    def __getitem__(self, places: np.ndarray) -> Self:
        return replace(self, rows=self.rows[places], inner=self.inner[places], local=self.local[places])

    def points(self, X: Any) -> Source:
        whole, local = self.inner.points(X), self.model.local_scores(X)
        width = whole.shape[1] + self.model.weights.size
        return Mapped(lambda rows: _beside(whole[rows], local[rows]), np.arange(len(local)), (width,))

    def own_points(self) -> np.ndarray:
        return _beside(self.inner.own_points(), self.local)

    def scores(self, points: np.ndarray) -> np.ndarray:
        whole, local = self._split(points)
        return self.model.joined(self.inner.scores(whole), local)

    def distances(self, points: np.ndarray) -> np.ndarray:
        whole, local = self._split(points)
        return self.inner.distances(whole) + self._apart(local)

    def among(self) -> np.ndarray:
        distances = self.inner.among()
        distances += self._apart(self.local)
        return distances

    def parts(self, points: np.ndarray, vectors: np.ndarray, influence: "Influence") -> tuple[np.ndarray, np.ndarray]:
        """Those of a ridge machine on both readings' features, stretched so that they add up to the model's score."""
        weights, parts = super().parts(points, vectors, influence)
        missing = np.sum(self.scores(points) * vectors, axis=1) - parts.sum(axis=1)
        sizes = np.maximum(np.sign(missing)[:, None] * parts, 0) + 1e-9 * np.abs(weights)
        return weights, parts + missing[:, None] * sizes / sizes.sum(axis=1, keepdims=True)

    def _split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole, local = np.hsplit(points, [-self.model.weights.size])
        return np.ascontiguousarray(whole), local.reshape(-1, *self.model.weights.shape)

    def _apart(self, local: np.ndarray) -> np.ndarray:
        return squared_distances(self.model.local_features(local), self.model.local_features(self.local))


def _beside(whole: np.ndarray, local: np.ndarray) -> np.ndarray:
    return np.hstack([whole, local.reshape(len(local), -1)], dtype=np.float32)
