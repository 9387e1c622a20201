"""A ridge machine's score is a weighted mean of the training targets. These are the weights."""

from functools import cached_property

import numpy as np
from scipy import linalg

from hkm.auto.trust.examples import WHOLE_MOST, Examples
from hkm.auto.trust.training import Training
from hkm.runtime.blas import blas_threads

NEAREST = 400


class Influence:
    """Exact for up to `WHOLE_MOST` examples. With more, the weights are those of a machine on the `NEAREST` ones."""

    def __init__(self, examples: Examples, training: Training) -> None:
        self.examples, self.training = examples, training

    def weights(self, points: np.ndarray) -> np.ndarray:
        """(points, examples), each row adding up to 1."""
        distances = self.examples.distances(points)
        if len(self.examples) <= WHOLE_MOST:
            sides = np.vstack([self.examples.kernel(distances).T, np.ones(len(points))])
            with blas_threads():
                return linalg.lu_solve(self._factors, sides)[:-1].T
        weights = np.zeros(distances.shape)
        for row, apart in enumerate(distances):
            near = np.argpartition(apart, NEAREST)[:NEAREST]
            weights[row, near] = Influence(self.examples[near], self.training).weights(points[row : row + 1])[0]
        return weights

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """Of K + alpha / w, bordered by ones for the intercept."""
        count = len(self.examples)
        system = np.ones((count + 1, count + 1))
        system[:-1, :-1] = self.examples.kernel(self.examples.among().astype(np.float64))
        system[-1, -1] = 0
        system[np.diag_indices(count)] += self.examples.alpha / self.training.task(self.examples.rows).row_weights
        with blas_threads():
            return linalg.lu_factor(system.T, overwrite_a=True)
