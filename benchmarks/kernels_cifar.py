"""Ridge with the exact Myrtle-5 kernel on 1,000 CIFAR-10 images, beside finite features. Run it through kernels.py.

Accuracy is by leave-one-out, which needs no pairs beyond the training matrix.
"""

import time
from pathlib import Path

import numpy as np
from datasets import image_set

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import myrtle

PENALTIES = 10.0 ** np.arange(-6, 0)
STRIP = 8


def exact_matrices(X):
    """K(x, y) and K(x, flip y). Both are symmetric, and their mean is the kernel with the flip group."""
    kernel = NetworkKernel(myrtle(5))
    A, flipped = kernel.prepare(X), kernel.prepare(X[:, :, ::-1])
    crossed = np.zeros((len(X), len(X)), np.float32)
    for start in range(0, len(X), STRIP):
        crossed[start : start + STRIP, start:] = kernel.matrix(A[start : start + STRIP], flipped[start:])
    return kernel.matrix(A), np.triu(crossed) + np.triu(crossed, 1).T


def leave_one_out(K, y):
    """The accuracy in % of ridge on the normalised kernel, at the best of a few penalties."""
    sizes = np.sqrt(np.diag(K).astype(np.float64))
    spectrum, vectors = np.linalg.eigh(K / np.outer(sizes, sizes))
    targets = np.eye(y.max() + 1)[y] - 1 / (y.max() + 1)
    scores = []
    for penalty in PENALTIES:
        scaled = vectors / (spectrum + penalty)
        errors = scaled @ (vectors.T @ targets) / np.sum(scaled * vectors, axis=1)[:, None]
        scores.append(100 * np.mean((targets - errors).argmax(axis=1) == y))
    return max(scores)


def whitened(data, side):
    X, y, *_ = image_set(data, "cifar10")
    middle = slice(16 - side // 2, 16 + side // 2)
    return hkm.ZCA(group="flip").fit_transform(X[:, middle, middle].astype(np.float32) / 255), y.ravel().astype(int)


def cached(path, compute):
    """The arrays from `compute()` and the processor seconds that it took, kept in the .npz `path` if there is one."""
    if path and path.exists():
        with np.load(path) as file:
            return file["arrays"], float(file["seconds"])
    start = time.process_time()
    arrays, seconds = compute(), time.process_time() - start
    if path:
        np.savez(path, arrays=arrays, seconds=seconds)
    return arrays, seconds


def feature_matrices(X, width):
    features = hkm.NetworkFeatures(myrtle(5)[:-1], width=width).fit(X)
    plain, flipped = features.transform(X), features.transform(X[:, :, ::-1])
    return [F.astype(np.float64) @ F.T for F in (plain, (plain + flipped) / 2)]


def run(data, side, cache):
    X, y = whitened(data, side)

    def place(name):
        return cache and Path(cache) / f"myrtle5_{side}_{name}.npz"

    print(f"\n| Myrtle-5 on 1,000 images of {side}x{side} | Plain, % | With flips, % | Core seconds for both |")
    print("|---|---|---|---|")
    for width in (64, 256):
        (plain, flips), seconds = cached(place(width), lambda width=width: feature_matrices(X, width))
        print(f"| Width {width} | {leave_one_out(plain, y):.1f} | {leave_one_out(flips, y):.1f} | {seconds:.0f} |")
    (plain, crossed), seconds = cached(place("exact"), lambda: exact_matrices(X))
    print(f"| Exact | {leave_one_out(plain, y):.1f} | {leave_one_out((plain + crossed) / 2, y):.1f} | {seconds:.0f} |")
