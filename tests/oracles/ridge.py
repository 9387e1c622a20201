"""Ridge by its definition, in float64."""

import numpy as np


def kernel_ridge(K, Y, weights, alpha):
    """Coefficients and intercept from the bordered system."""
    n = len(K)
    system = np.block([[K + np.diag(alpha / weights), np.ones((n, 1))], [np.ones((1, n)), np.zeros((1, 1))]])
    solved = np.linalg.solve(system, np.vstack([Y, np.zeros((1, Y.shape[1]))]))
    return solved[:-1], solved[-1]


def centers_ridge(A, B, Y, weights, alpha):
    """The minimiser of Σ w |y - A c - b|² + alpha cᵀ B c, as one least-squares problem."""
    values, vectors = np.linalg.eigh(B)
    penalty = np.sqrt(alpha * np.maximum(values, 0))[:, None] * vectors.T
    roots = np.sqrt(weights)[:, None]
    design = np.block([[roots * A, roots], [penalty, np.zeros((len(B), 1))]])
    solved = np.linalg.lstsq(design, np.vstack([roots * Y, np.zeros((len(B), Y.shape[1]))]), rcond=None)[0]
    return solved[:-1], solved[-1]


def refitted(K, Y, weights, alpha, groups):
    """Each group's scores from a fit on the others."""
    scores = np.empty(Y.shape)
    for group in np.unique(groups):
        out = groups == group
        coef, intercept = kernel_ridge(K[np.ix_(~out, ~out)], Y[~out], weights[~out], alpha)
        scores[out] = K[np.ix_(out, ~out)] @ coef + intercept
    return scores
