"""Parzen sums and neighbours as the formulas say, in float64."""

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist


def log_window(u, window):
    d, r = u.shape[-1], np.linalg.norm(u, axis=-1)
    ball = np.pi ** (d / 2) / special.gamma(d / 2 + 1)
    if window == "gaussian":
        return -(r**2) / 2 - d / 2 * np.log(2 * np.pi)
    heights = {
        "cube": 1.0 * (np.abs(u).max(axis=-1) <= 0.5),
        "epanechnikov": (1 - r**2) * (d + 2) / (2 * ball),
        "triangular": (1 - r) * (d + 1) / ball,
    }
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(heights[window], 0))


def log_parzen(X, queries, bandwidth, window="gaussian", weights=None, widths=1.0):
    d, widths = X.shape[1], np.ones(len(X)) * widths
    root = np.linalg.cholesky(bandwidth) if np.ndim(bandwidth) == 2 else np.diag(np.ones(d) * bandwidth)
    u = (queries[:, None] - X) @ np.linalg.inv(root).T / widths[:, None]
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    return special.logsumexp(log_window(u, window) - d * np.log(widths), b=shares, axis=1) - np.linalg.slogdet(root)[1]


def neighbors(X, queries, k):
    distances = cdist(queries, X)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices
