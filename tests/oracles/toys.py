"""Small data sets whose evidence lies in a known place."""

import numpy as np
from sklearn.linear_model import LogisticRegression


def marked_images(count, seed=0, classes=3):
    """Noise of 18 x 18 bytes with a patch of stripes in the top left corner, whose direction is the class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % classes
    down, across = np.mgrid[:6, :6]
    marks = np.array([down % 2, across % 2, (down + across) % 2, (down // 3 + across // 3) % 2])
    images = rng.normal(128, 12, (count, 18, 18))
    images[:, :6, :6] += rng.uniform(40, 70, (count, 1, 1)) * (marks[labels] - 0.5)
    return images.astype(np.uint8), labels


def bursts(count, seed=0):
    """Noise of 96 samples with a burst from sample 64 to 80, whose period is the class."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    series = rng.normal(0, 0.3, (count, 96))
    series[:, 64:80] += 2 * np.sin(2 * np.pi * np.arange(16) / np.where(labels, 3, 8)[:, None])
    return series, labels


def uneven_noise(count, seed=0):
    """A curve of the first of three columns, with ten times the noise where that is positive."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (count, 3))
    return X, 100 + 10 * np.sin(3 * X[:, 0]) + rng.normal(0, np.where(X[:, 0] > 0, 3, 0.3))


def logistic_regression(variance, **options):
    """scikit-learn's, whose penalty has another name from version 1.10."""
    penalty = {"alpha": 1 / variance} if "alpha" in LogisticRegression().get_params() else {"C": variance}
    return LogisticRegression(**penalty, **options)
