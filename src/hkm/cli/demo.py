"""`hkm demo`."""

import time

import hkm
from hkm.cli.describe import description, print_description
from hkm.cli.options import Effort, Json, Memory, Threads
from hkm.cli.terminal import print_json, say, working


def demo(effort: Effort = "medium", as_json: Json = False, threads: Threads = None, memory: Memory = None) -> None:
    """Fit a model to the handwritten digits that come with scikit-learn, and test it."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    X, X_test, y, y_test = train_test_split(
        digits.images, digits.target, train_size=1000, stratify=digits.target, random_state=0
    )
    say(f"Fitting {len(X):,} digits of 8 x 8 pixels, and testing on {len(X_test):,} others. A first run compiles too.")
    with working(threads, memory):
        started = time.perf_counter()
        model = hkm.HKMClassifier(effort=effort).fit(X, y)
        seconds = time.perf_counter() - started
        accuracy = model.score(X_test, y_test)
    if as_json:
        print_json({**description(model), "seconds": seconds, "accuracy": accuracy})
    else:
        print_description(description(model), {"Test accuracy": f"{accuracy:.1%}", "Time": f"{seconds:.1f} s"})
    say("For your own images, a folder per class: hkm fit FOLDER -o model.hkm")
