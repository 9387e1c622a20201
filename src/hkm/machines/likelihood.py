"""How scores give the probability of a task's targets: all that the logistic machine needs to know of a task."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

_PRIOR_COUNT = 0.5  # added to each class's count, so that an absent class has a finite score
_LEAST_LOG = -30.0  # smaller probabilities would turn into subnormal float32 numbers, which are slow


class Likelihood(ABC):
    """An exponential family in its natural parameters: the gradient of a row's loss is `means(scores) - targets`.

    Scores, means and targets are (n, outputs), and weights are (n,).
    """

    @abstractmethod
    def losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's negative log-likelihood."""

    @abstractmethod
    def means(self, scores: np.ndarray) -> np.ndarray:
        """The expected targets."""

    @abstractmethod
    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The scores (outputs,) of a model that has no inputs."""

    @abstractmethod
    def contrasts(self, scores: np.ndarray) -> np.ndarray:
        """Orthonormal directions (outputs, k) of the scores, in which the Hessian at constant `scores` is diagonal."""

    @abstractmethod
    def curvatures(self, means: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
        """Each row's second derivative of the loss along each of the `contrasts`, (n, k)."""

    def split_weights(self, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weights that average one, and an offset (outputs,) of the scores that stands for the rest of `weights`."""
        return weights / weights.mean(), np.zeros(targets.shape[1])


class Softmax(Likelihood):
    """One class of several. The scores are log-probabilities, up to a constant in each row."""

    def losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -np.einsum("ij,ij->i", targets, special.log_softmax(scores, axis=1))

    def means(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), _LEAST_LOG))
        return odds / odds.sum(axis=1, keepdims=True)

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log(weights @ targets + _PRIOR_COUNT)

    def contrasts(self, scores: np.ndarray) -> np.ndarray:
        shares = special.softmax(scores)
        # The first eigenvector raises all scores alike, which changes nothing.
        return np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))[1][:, 1:]

    def curvatures(self, means: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
        return means @ contrasts**2 - (means @ contrasts) ** 2

    def split_weights(self, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighting a whole class multiplies its odds, so each class's mean weight becomes an offset.

        Fitted as weights, five rows that each count a hundred times would pass for five hundred, and be memorised.
        """
        counts = targets.sum(axis=0)
        class_weights = np.where(counts > 0, weights @ targets / np.maximum(counts, 1), weights.mean())
        return weights / (targets @ class_weights), np.log(class_weights / weights.mean())


class Bernoulli(Likelihood):
    """Any number of tags, each present or absent by itself. The scores are log-odds."""

    def losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.sum(np.logaddexp(0, scores) - targets * scores, axis=1)

    def means(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(np.maximum(scores, _LEAST_LOG))

    def constant(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log((weights @ targets + _PRIOR_COUNT) / (weights @ (1 - targets) + _PRIOR_COUNT))

    def contrasts(self, scores: np.ndarray) -> np.ndarray:
        return np.eye(len(scores))

    def curvatures(self, means: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
        return (means * (1 - means)) @ contrasts**2
