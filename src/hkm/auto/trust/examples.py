"""A fitted model as a kernel machine over its kept examples: the one view that all diagnostics take."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hkm.auto.trust.training import Training
from hkm.machines.dual import solve_closed
from hkm.machines.task import Task
from hkm.runtime.source import Source
from hkm.runtime.tiles import rows_per_tile

if TYPE_CHECKING:
    from hkm.auto.trust.influence import Influence

WHOLE_MOST = 3000  # examples whose matrix of distances is held whole


@dataclass(frozen=True)
class Examples:
    """The training `rows` that `model` keeps, under the kernel exp(-gamma distance), or a linear one for gamma 0."""

    model: Any
    rows: np.ndarray
    gamma: float
    alpha: float

    saw_labels = False  # whether the distances were learned from the labels

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> Self:
        raise NotImplementedError

    def points(self, X: Any) -> Source:
        """Inputs, as the user gives them, in the space of the examples."""
        raise NotImplementedError

    def own_points(self) -> np.ndarray:
        raise NotImplementedError

    def scores(self, points: np.ndarray) -> np.ndarray:
        """The whole model's scores for a few points."""
        raise NotImplementedError

    def distances(self, points: np.ndarray) -> np.ndarray:
        """From a few points to each example."""
        raise NotImplementedError

    def among(self) -> np.ndarray:
        """The distances between the examples, in a new matrix."""
        raise NotImplementedError

    def kernel(self, distances: np.ndarray) -> np.ndarray:
        """Up to terms in one argument alone, which a machine with an intercept does not see."""
        return np.exp(-self.gamma * distances) if self.gamma else distances / -2

    def gram(self) -> np.ndarray:
        """A positive semidefinite kernel matrix."""
        gram = self.kernel(self.among())
        if not self.gamma:
            means = gram.mean(axis=0) - gram.mean() / 2
            gram -= means + means[:, None]
        return gram

    def left_out_scores(self, task: Task) -> np.ndarray:
        """Those of a machine like the model's, fitted to these examples alone."""
        return solve_closed(self.gram(), task, self.alpha, 0).left_out.scores

    def parts(self, points: np.ndarray, vectors: np.ndarray, influence: "Influence") -> tuple[np.ndarray, np.ndarray]:
        """The examples' weights (points, examples), and their parts of each point's scores times its vector."""
        weights = influence.weights(points)
        return weights, weights * (vectors @ influence.training.task(self.rows).targets.T)

    def tile_rows(self, points: Source) -> int:
        return rows_per_tile(4 * points.shape[1] + 24 * len(self), ideal_bytes=32e6, most=128)


def manageable(examples: Examples, training: Training) -> Examples:
    """All the examples, or `WHOLE_MOST` drawn ones. Those that have left-out scores are drawn first."""
    order = np.random.default_rng(0).permutation(len(examples))
    unjudged = ~np.isin(examples.rows[order], training.left_out.rows)
    if training.stretches is not None:  # the early ones, against which the later are measured, keep half the places
        unjudged |= np.cumsum(~unjudged) > WHOLE_MOST // 2
    return examples[np.sort(order[np.argsort(unjudged, kind="stable")][:WHOLE_MOST])]
