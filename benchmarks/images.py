"""Accuracy and time of the image recipe, beside a small CNN trained from scratch.

python benchmarks/images.py DATA [--sets eurosat ...] [--efforts medium ...] [--seeds 3] [--parts table compile]

See datasets.py for the folder's layout and the sets' sources.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from datasets import IMAGE_SETS, image_set

import hkm

FIRST_CALL = """
import time, numpy as np, hkm
X, model = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype="uint8"), hkm.HKMClassifier()
start = time.perf_counter()
model.fit(X, np.arange(40) % 2).predict(X)
print(time.perf_counter() - start)
"""


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def ours(X, y, X_test, effort, seed):
    model = hkm.HKMClassifier(effort=effort, random_state=seed).fit(X, y)
    return model.predict(X_test), model


def table(options):
    print("| Set | Method | Accuracy, % | Each seed | Seconds | Symmetry, pooling |\n|---|---|---|---|---|---|")
    for name in options.sets:
        X, y, X_test, y_test = image_set(options.data, name)
        ours(X[::10], y[::10], X_test[:10], "low", 0)  # loads the compiled loops
        for effort in options.efforts:
            runs = [timed(ours, X, y, X_test, effort, seed) for seed in range(options.seeds)]
            scores = [100 * np.mean(predicted == y_test) for (predicted, _), _ in runs]
            chosen = sorted({f"{model.symmetry_}, {model.choices_['pooling']}" for (_, model), _ in runs})
            each, seconds = " ".join(f"{score:.1f}" for score in scores), np.mean([run[1] for run in runs])
            row = f"| {name} | {effort} | {np.mean(scores):.1f} | {each} | {seconds:.1f} | {'; '.join(chosen)} |"
            print(row, flush=True)
        if options.peer and name != "flowers":  # whose sizes differ
            import small_cnn

            chances, seconds = timed(small_cnn.fit_predict, X, y, X_test, name)
            score = 100 * np.mean(np.unique(y)[chances.argmax(axis=1)] == y_test)
            print(f"| {name} | small CNN | {score:.1f} | | {seconds:.1f} | |", flush=True)


def compile_time(options):
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", FIRST_CALL], {**os.environ, "NUMBA_CACHE_DIR": cache}
        cold, warm = (float(subprocess.check_output(command, env=env)) for _ in range(2))
    print(f"Compiling: {cold - warm:.1f} s (first fit {cold:.1f} s, later ones {warm:.1f} s)")
    seconds = min(timed(subprocess.check_output, [sys.executable, "-m", "hkm", "--help"])[1] for _ in range(5))
    print(f"hkm --help: {seconds:.2f} s", flush=True)


def main():
    parts = {"compile": compile_time, "table": table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", choices=IMAGE_SETS, default=IMAGE_SETS)
    parser.add_argument("--efforts", nargs="+", default=["low", "medium", "high"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    for name, part in parts.items():
        if name in options.parts:
            part(options)


if __name__ == "__main__":
    main()
