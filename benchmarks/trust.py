"""How far a model's account of itself can be trusted.

    python benchmarks/trust.py DATA [--parts estimates,labels,novelty,shuffled] [--sets A,B] [--seeds N]

DATA holds the image sets of datasets.py, and these with X_train, y_train, X_test and y_test:

    series/{Crop,CricketX,FiftyWords}.npz   UCR archive (Dau et al. 2019), channels first
    tables/letter.npz                       Frey and Slate 1991
    tables/california_housing.npz           Pace and Barry 1997

The peers are the small CNN of small_cnn.py (needs PyTorch) and cleanlab. Costs are in CPU seconds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from datasets import IMAGE_SETS, image_set, npz
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import hkm
from hkm.auto import head, sketched_model
from hkm.auto.network_model import NetworkModel, column_shares
from hkm.auto.trust.methods import Diagnosed
from hkm.auto.trust.training import Training
from hkm.machines.trials import Trials

SERIES, TABLES = ("Crop", "CricketX", "FiftyWords"), ("letter", "california_housing")
CLEANLAB = """
import sys, numpy as np
from cleanlab.rank import get_label_quality_scores
given = np.load(sys.argv[1])
np.save(sys.argv[2], [[get_label_quality_scores(given["y"], p, method=m) for p in given["chances"]]
                      for m in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")])
"""


def load(data, name):
    """The estimator's class and settings, and the four arrays."""
    if name in IMAGE_SETS:
        return hkm.HKMClassifier, {}, image_set(data, name)
    if name in TABLES:
        return hkm.HKMClassifier if name == "letter" else hkm.HKMRegressor, {}, npz(data / f"tables/{name}.npz")
    return hkm.HKMClassifier, {"kind": "series", "channels_first": True}, npz(data / f"series/{name}.npz")


def calibration_error(chances, labels):
    top, hits = chances.max(axis=1), chances.argmax(axis=1) == labels
    return np.abs(np.bincount(np.minimum(top * 15, 14).astype(int), top - hits)).sum() / len(top)


def timed(work, *arguments, **options):
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def fit_with_cost(estimator, X, y):
    """The seconds of the fit, and of the estimate, the search for copies, calibration and `label_issues`."""
    spent, steps = (
        [],
        (
            (Diagnosed, "_judge"),
            (Diagnosed, "_check_clusters"),
            (sketched_model, "_regrouped"),
            (head, "first_alike"),
            (Trials, "add"),
        ),
    )
    originals = [getattr(*step) for step in steps]

    def watched(work):
        def run(*arguments, **options):
            result, seconds = timed(work, *arguments, **options)
            spent.append(seconds)
            return result

        return run

    for step, original in zip(steps, originals):
        setattr(*step, watched(original))
    _, seconds = timed(estimator.fit, X, y)
    for step, original in zip(steps, originals):
        setattr(*step, original)
    spent.append(timed(estimator.label_issues)[1])
    if not hasattr(estimator, "classes_"):
        spent.append(timed(estimator.predict_interval, X[:1])[1])
    return seconds, sum(spent)


def cnn_chances(options, name, X, y, X_test):
    saved = options.cnn and options.cnn / f"cnn_{name}.npy"
    if saved and saved.exists():
        return np.load(saved)
    from small_cnn import fit_predict

    return fit_predict(X, y, X_test, name, 0)


def estimates(options):
    print("| Set | Examples | Estimate | Test | ECE | CNN's ECE | 90% coverage | Set size or width | Cost / fit |")
    for name in options.sets:
        estimator, settings, (X, y, X_test, y_test) = load(options.data, name)
        runs = []
        for seed in range(options.seeds):
            model = estimator(random_state=seed, **settings)
            seconds, cost = fit_with_cost(model, X, y)
            if hasattr(model, "classes_"):
                chances, labels = model.predict_proba(X_test), np.searchsorted(model.classes_, y_test)
                sets = model.sets_of(chances, 0.9, False)  # what predict_set gives, without a second pass
                score, error = np.mean(chances.argmax(axis=1) == labels), calibration_error(chances, labels)
                covered, size = sets[np.arange(len(sets)), labels].mean(), sets.sum(axis=1).mean()
            else:
                low, high = model.predict_interval(X_test).T
                score, error = model.score(X_test, y_test), np.nan
                covered, size = np.mean((low <= y_test) & (y_test <= high)), np.mean(high - low)
            runs.append((model.validation_score_, score, error, covered, size, cost / seconds))
        estimate, score, error, covered, size, cost = np.mean(runs, axis=0)
        has_peer = name in IMAGE_SETS and name != "flowers"  # whose sizes differ
        peer = calibration_error(cnn_chances(options, name, X, y, X_test), labels) if has_peer else np.nan
        print(
            f"| {name} | {len(y):,} | {100 * estimate:.1f} | {100 * score:.1f} | {error:.3f} | {peer:.3f} | "
            f"{100 * covered:.1f} | {size:.2f} | {cost:.1%} |".replace("nan", "-"),
            flush=True,
        )


def cleanlab_scores(python, y, chances):
    """(methods, fits, examples); low is suspicious."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(given := Path(folder, "in.npz"), y=y, chances=chances)
        subprocess.run([python, "-c", CLEANLAB, given, found := Path(folder, "out.npy")], check=True)
        return np.load(found)


class OnFeatures(NetworkModel):
    """A head whose inputs are raw features."""

    def __init__(self, head):
        self.head = head

    def inputs(self, X):
        return X

    def compute(self, items):
        return items

    def previews(self, X, rows):
        return []


@cache
def eurosat(data, whole):
    """`fit(X, y, seed)` and the training and half the test set. Unless `whole`, one network's features stand for the
    images, and each fit is a new head: the network's settings and templates have then seen all the clean examples."""
    X, y, X_test, y_test = image_set(data, "eurosat")
    if whole:
        return lambda X, y, seed: hkm.HKMClassifier(random_state=seed).fit(X, y), X, y, X_test[::2], y_test[::2]
    network = hkm.HKMClassifier().fit(X, y).model_
    shares = column_shares(network.network, network.intake.shape)

    def fit(features, labels, seed):
        model = hkm.HKMClassifier()
        task = model._task(labels, len(labels))
        model.model_, model.kind_ = OnFeatures(head.fit_head(features, task, seed, shares=shares)), "image"
        model._judge(Training.of(model.model_, features, task, seed, None, None), optimism=0.0)
        return model

    def raw(images):
        source = network.raw_features(images)
        return np.vstack([source[start : start + 16] for start in range(0, len(source), 16)])

    return fit, raw(X), y, raw(X_test[::2]), y_test[::2]


def labels(options):
    """The peer's penalties suit features of unit total variance."""
    fit, X, y, _, _ = eurosat(options.data, options.whole)
    y, penalties, ours, theirs = np.unique(y, return_inverse=True)[1], (10, 30, 100, 300, 1000), [], []
    for seed in range(options.seeds):
        rng, given = np.random.default_rng(seed), y.copy()
        wrong = rng.choice(len(y), 100, replace=False)
        given[wrong] = (y[wrong] + rng.integers(1, 10, 100)) % 10
        model = fit(X, given, seed)
        audit = model.audit_labels()
        found = np.isin(model.label_issues(), wrong)
        ours.append((found[:100].sum(), audit.likely, found[: audit.likely].sum()))
        features = model.transform(X).astype(np.float64)
        values, vectors = np.linalg.eigh(features @ features.T)
        turned = vectors * np.sqrt(values.clip(0))  # the same distances in fewer columns, so the same regression
        peers = (LogisticRegression(C=C, max_iter=500) for C in penalties)
        chances = [cross_val_predict(peer, turned, given, cv=5, method="predict_proba") for peer in peers]
        ranked = cleanlab_scores(options.cleanlab, given, chances).argsort(axis=2)
        theirs.append(np.isin(ranked[..., :100], wrong).sum(axis=2))
    first, likely, right = np.mean(ours, axis=0)
    print(f"Wrong labels among the first 100: hkm {first:.1f} {[int(run[0]) for run in ours]}")
    print(f"  called likely wrong: {likely:.1f}, of which {right:.1f} were")
    print(f"  cleanlab, by its three methods, at C = {penalties}:\n{np.mean(theirs, axis=0).round(1)}")


def novelty(options):
    (fit, X, y, X_test, y_test), areas = eurosat(options.data, options.whole), []
    for seed, name in enumerate(np.unique(y)):
        model = fit(X[y != name], y[y != name], seed)
        found = model.novelty(X_test)
        areas.append(roc_auc_score(y_test == name, found))
        print(
            f"{name}: AUC {areas[-1]:.3f}; known classes above 95: {np.mean(found[y_test != name] > 95):.1%}",
            flush=True,
        )
    print(f"Mean AUC {np.mean(areas):.3f}")


def shuffled(options):
    print("| Shuffled labels | Examples | Chance | Estimate | Intervals that hold chance |")
    for name, count in (("fashion", 100), ("CricketX", 120), ("letter", 260)):
        estimator, settings, (X, y, _, _) = load(options.data, name)
        classes, runs = len(np.unique(y)), []
        for seed in range(4 * options.seeds):
            rows = np.random.default_rng(seed).permutation(len(y))[:count]
            model = estimator(random_state=seed, **settings).fit(X[rows], np.arange(count) % classes)
            low, high = model.validation_interval_
            runs.append((model.validation_score_, low <= 1 / classes <= high))
        score, held = np.mean(runs, axis=0)
        print(f"| {name} | {count} | {100 / classes:.1f} | {100 * score:.1f} | {held * len(runs):.0f} of {len(runs)} |")


def main():
    parts = {part.__name__: part for part in (estimates, labels, novelty, shuffled)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", type=lambda text: text.split(","), default=list(parts))
    parser.add_argument("--sets", type=lambda text: text.split(","), default=[*IMAGE_SETS, *SERIES, *TABLES])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cleanlab", default=sys.executable, help="a Python that has cleanlab")
    parser.add_argument("--cnn", type=Path, help="a folder with the CNN's test probabilities, as cnn_SET.npy")
    parser.add_argument("--whole", action="store_true", help="labels and novelty: fit the network anew each time")
    options = parser.parse_args()
    hkm.HKMClassifier(effort="low").fit(np.random.default_rng(0).random((20, 16, 16)), np.arange(20) % 2)  # compiles
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
