"""Runs one method for benchmarks/series.py, in a process of its own, and prints a line of JSON per fit.

python series_worker.py METHOD SEEDS THREADS FILE.npz...
With SEEDS 0 it times the first fit, imports and compilation included.
"""

import json
import sys
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np


def fit_and_predict(method, seed, threads, X, y, X_test):
    if method in ("MiniRocket", "MultiRocketHydra"):
        from aeon.classification import convolution_based

        model, limit = (
            getattr(convolution_based, f"{method}Classifier")(n_jobs=threads, random_state=seed),
            nullcontext(),
        )
    else:
        import hkm

        model = hkm.HKMClassifier(kind="series", effort=method, channels_first=True, random_state=seed)
        limit = hkm.resources(threads=threads)
    with limit:
        return model.fit(X, y).predict(X_test)


def main():
    method, seeds, threads, files = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]
    warnings.simplefilter("ignore")
    for channels in (1, 3) if seeds else ():
        for dtype in (np.float32, np.float64):
            X = np.random.default_rng(0).normal(size=(20, channels, 40)).astype(dtype)
            fit_and_predict(method, 0, threads, X, np.arange(20) % 2, X)
    for path in files:
        with np.load(path) as file:
            X, y, X_test, y_test = (file[name] for name in ("X_train", "y_train", "X_test", "y_test"))
        for seed in range(max(seeds, 1)):
            start = time.perf_counter()
            predicted = fit_and_predict(method, seed, threads, X, y, X_test)
            figures = {"seconds": time.perf_counter() - start, "accuracy": 100 * np.mean(predicted == y_test)}
            print(json.dumps({"set": Path(path).stem, **figures}), flush=True)


if __name__ == "__main__":
    main()
