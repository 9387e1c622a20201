"""Accuracy against the number of labels, up to whole sets.

    python benchmarks/labels.py DATA [--sets cifar10 fashion crop] [--counts N ...] [--memory 12GB] [--effort high]

DATA/images/cifar10_all.npz holds all of CIFAR-10, laid out as in datasets.py, and DATA/series/Crop.npz is as in
series.py. The labels are the first of one seeded order. The counts lie on both sides of each change of method. Each
fit is a process of its own, whose peak memory includes the libraries and the data. `--cnn N` times so many epochs
of the small CNN on all of CIFAR-10.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from datasets import fashion_mnist, npz

import hkm

COUNTS = (100, 500, 2000, 2001, 3000, 3001, 5000, 5001, 12_000, 12_001, 25_000, 60_000)


def whole_set(data, name):
    if name == "fashion":
        return fashion_mnist()
    return npz(data / ("series/Crop.npz" if name == "crop" else "images/cifar10_all.npz"))


def fit_and_score(name, count, options):
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = whole_set(options.data, name)
    rng = np.random.default_rng(0)
    rows, tested = rng.permutation(len(y))[:count], rng.permutation(len(y_test))[: options.tested]
    kind = {"kind": "series", "channels_first": True} if name == "crop" else {}
    with hkm.resources(memory=options.memory):
        start = time.perf_counter()
        model = hkm.HKMClassifier(effort=options.effort, **kind).fit(X[rows], y[rows])
        fitted = time.perf_counter()
        score = model.score(X_test[tested], y_test[tested])
    times = f"{fitted - start:.0f} | {time.perf_counter() - fitted:.0f}"
    peak, error = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, np.sqrt(score * (1 - score) / len(tested))
    chosen = f"{model.symmetry_}; {model.choices_.get('pooling', '')}; {model.choices_['head']}"
    scores = f"{score:.2%} | {error:.2%} | {model.validation_score_:.1%}"
    return f"| {name} | {count:,} | {scores} | {times} | {peak:.1f} | {chosen}"


def cnn(data, epochs):
    import small_cnn

    X, y, X_test, y_test = whole_set(data, "cifar10")
    start = time.perf_counter()
    chances = small_cnn.fit_predict(X, y, X_test, "cifar10", epochs=epochs)
    score = np.mean(np.unique(y)[chances.argmax(axis=1)] == y_test)
    print(f"The small CNN, epochs={epochs}: {score:.2%} in {time.perf_counter() - start:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--sets", nargs="*", choices=["cifar10", "fashion", "crop"], default=["cifar10", "fashion", "crop"]
    )
    parser.add_argument("--counts", nargs="+", type=int, default=COUNTS)
    parser.add_argument("--tested", type=int, default=10_000, help="the most test examples")
    parser.add_argument("--effort", default="medium")
    parser.add_argument("--memory", default="3GB")
    parser.add_argument("--cnn", type=int, default=0)
    options = parser.parse_args()
    print("| Set | Labels | Accuracy | Its standard error | Estimate | Fit, s | Predict, s | Peak, GB | Choices")
    for name in options.sets:
        most = len(whole_set(options.data, name)[1])
        for count in sorted({min(count, most) for count in options.counts}):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(fit_and_score, name, count, options).result(), flush=True)
    if options.cnn:
        cnn(options.data, options.cnn)


if __name__ == "__main__":
    main()
