"""The series recipe beside aeon's MiniRocketClassifier and MultiRocketHydraClassifier, at their defaults.

    python benchmarks/series.py DATA [--parts small high crop first growth] [--seeds 3] [--peer-python PYTHON]

DATA/series/NAME.npz holds X_train, y_train, X_test, y_test: the official splits, (n, channels, length), of sets from
the UCR and UEA archives (Dau et al. 2019, Bagnall et al. 2018). aeon needs an older Numba, so give it an environment
of its own (`pip install aeon==1.6.0 torch`) and name that one's Python. Times are fit plus predict.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import hkm

PARTS = ("small", "high", "crop", "first", "growth")
PEERS = ("MiniRocket", "MultiRocketHydra")


def run(options, method, files, seeds, **environment):
    """Accuracy and seconds by set, averaged over the seeds."""
    python = options.peer_python if method in PEERS else sys.executable
    command = [python, Path(__file__).with_name("series_worker.py"), method, str(seeds), str(options.threads), *files]
    environment = {**os.environ, "OMP_NUM_THREADS": str(options.threads), **environment}
    lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return pd.DataFrame(map(json.loads, lines)).groupby("set").mean()


def compare(options, methods, files, seeds):
    results = {method: run(options, method, files, seeds) for method in methods}
    for result in results.values() if len(files) > 1 else ():
        result.loc["mean, total"] = pd.Series({"accuracy": result.accuracy.mean(), "seconds": result.seconds.sum()})
    print(pd.concat(results, axis=1).round(2).to_string(), end="\n\n", flush=True)


def first_call(options, file):
    for method in ("MiniRocket", "medium"):
        with tempfile.TemporaryDirectory() as cache:
            seconds = run(options, method, [file], 0, NUMBA_CACHE_DIR=cache).seconds.sum()
        print(f"First call on {file.stem}, with imports and nothing compiled: {method} {seconds:.1f} s", flush=True)


def growth(options):
    """Twelve noisy tones at each length. Memory is the peak of what NumPy and Python allocate."""
    rng, y = np.random.default_rng(0), np.arange(12) % 2

    def job(X):
        model = hkm.HKMClassifier(kind="series").fit(X, y)
        model.predict(X)
        return len(model.model_.head.scaler.mean)

    print("\n   length  features  seconds      MB")
    with hkm.resources(threads=options.threads):
        job(rng.normal(size=(12, 100)))
        for length in (1000, 10_000, 100_000, 1_000_000):
            X = np.sin(np.outer(0.1 + 0.05 * y, np.arange(length))) + rng.normal(size=(12, length))
            start = time.perf_counter()
            features = job(X)
            seconds = time.perf_counter() - start
            tracemalloc.start()
            job(X)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{length:9,} {features:9,} {seconds:8.2f} {peak / 1e6:7.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=3, help="for the part 'small'; the others take one")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    folder = options.data / "series"
    small = [file for file in sorted(folder.glob("*.npz")) if file.stem != "Crop"]
    if "small" in options.parts:
        compare(options, ["MiniRocket", "low", "medium"], small, options.seeds)
    if "high" in options.parts:
        compare(options, ["MultiRocketHydra", "high"], small, 1)
    if "crop" in options.parts:
        compare(options, ["MiniRocket", "medium"], [folder / "Crop.npz"], 1)
    if "first" in options.parts:
        first_call(options, folder / "GunPoint.npz")
    if "growth" in options.parts:
        growth(options)


if __name__ == "__main__":
    main()
