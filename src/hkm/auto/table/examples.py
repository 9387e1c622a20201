"""The rows that a table's model keeps, as the diagnostics see them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hkm.auto.table.logistic_head import Design, LogisticHead, Member
from hkm.auto.trust.examples import Examples
from hkm.auto.trust.influence import Influence
from hkm.machines.logistic import Responses
from hkm.machines.task import Task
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


@dataclass(frozen=True)
class LogisticExamples(TableExamples):
    """The points are `encoded` rows, since a logistic head reads more of a row than the norm's coordinates."""

    encoded: np.ndarray
    _responses: list[tuple[Design, Responses]] = field(default_factory=list, init=False)  # made when first needed

    def __getitem__(self, places: np.ndarray) -> Self:
        return replace(self, rows=self.rows[places], kept=self.kept[places], encoded=self.encoded[places])

    def points(self, X: Any) -> Source:
        return self.model.encode(X)

    def own_points(self) -> np.ndarray:
        return self.encoded

    def scores(self, points: np.ndarray) -> np.ndarray:
        return self.model.encoded_scores(points)

    def distances(self, points: np.ndarray) -> np.ndarray:
        return super().distances(self.model.norm(points.astype(np.float64)))

    def parts(self, points: np.ndarray, vectors: np.ndarray, influence: Influence) -> tuple[np.ndarray, np.ndarray]:
        """Each member's score is a weighted mean of the examples' working responses, and a ridge's of their targets.

        What is left over is shared by weight. That is the constant which class weights or blending add to every score,
        and in a table too large to keep whole, what the kept rows do not account for.
        """
        head = self.model.logistic
        if not self._responses:
            task = influence.training.task(self.rows)
            self._responses[:] = [self._responses_of(member, task) for member in head.members]
        weights, parts = np.zeros((2, len(points), len(self)))
        for design, responses in self._responses:
            own_weights, own_parts = responses.parts(design(points), vectors)
            weights += own_weights / len(head.members)
            parts += own_parts * head.share / len(head.members)
        if head.ridge_share:
            ridge_weights, ridge_parts = super().parts(points, vectors, influence)
            weights, parts = (weights + ridge_weights) / 2, parts + head.ridge_share * ridge_parts
        rest = np.einsum("ij,ij->i", self.scores(points), vectors) - parts.sum(axis=1)
        return weights, parts + weights * (rest / weights.sum(axis=1))[:, None]

    def _responses_of(self, member: Member, task: Task) -> tuple[Design, Responses]:
        basis = self.model.logistic.basis
        design = Design(basis, member.norm, member.centers, self.encoded)
        scores = LogisticHead(basis, (member,)).scores(self.encoded)
        assert task.likelihood is not None
        task = replace(task, weights=task.likelihood.split_weights(task.targets, task.row_weights)[0])
        return design, Responses(design.features, task, scores, design.prior(member.variances, member.amplitude))
