"""A fitted model as a kernel machine over its kept examples: the one view that all diagnostics take."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hkm.auto.head import Head
from hkm.auto.network_model import NetworkModel
from hkm.auto.trust.training import Training
from hkm.machines.dual import solve_closed
from hkm.machines.task import Task
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import rows_per_tile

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

    def tile_rows(self, points: Source) -> int:
        return rows_per_tile(4 * points.shape[1] + 24 * len(self), ideal_bytes=32e6, most=128)


@dataclass(frozen=True)
class _OfHead(Examples):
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


@dataclass(frozen=True)
class _OfTable(Examples):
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


def examples_of(model: Any, training: Training) -> Examples | None:
    """Those that carry weight; None if the model keeps none."""
    if isinstance(model, NetworkModel):
        head = model.head
        if head.rows is None:
            return None
        examples = _OfHead(model, head.rows, head.gamma, head.solution.alpha, head)
        return examples[np.flatnonzero(np.isin(head.rows, training.counted))]
    if training.sample_rows is None or training.sample is None:
        return _OfTable(model, training.counted, 1.0, model.solution.alpha, model.solution.centers)
    return _OfTable(model, training.sample_rows, 1.0, model.solution.alpha, training.sample)


def manageable(examples: Examples, training: Training) -> Examples:
    """All the examples, or `WHOLE_MOST` drawn ones. Those that have left-out scores are drawn first."""
    order = np.random.default_rng(0).permutation(len(examples))
    unjudged = ~np.isin(examples.rows[order], training.left_out.rows)
    return examples[np.sort(order[np.argsort(unjudged, kind="stable")][:WHOLE_MOST])]
