"""`HKMDetector` beside PatchCore, IsolationForest, LOF and k-NN, on one thread: python benchmarks/detection.py DATA

DATA/images/NAME holds train/good/ and test/LABEL/, where any label but "good" is a defect. Outlines, if there are any,
are in masks/ under the image's name, or in ground_truth/LABEL/ with "_mask" added to it.

    kolektor       KolektorSDD (Tabernik et al. 2019): the odd items train, and the even ones test
    bottle         MVTec AD (Bergmann et al. 2019), with its own split
    transistor     The same, without outlines
    magnetic_tile  Huang, Qiu and Yuan's magnetic tiles: every third image. Good ones whose number, in whole thousands,
                   divides by 3 are for testing, which keeps the exposures of one tile together

The series are DATA/series/NAME.npz, as in series.py. The tables are those of table_sets.py, and DATA/tables/NAME.npz.
Each of their three largest classes in turn is the good one, and all the others are anomalies.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from datasets import npz
from patchcore import BLUR, RESNET_18, RESNET_50, PatchCore
from PIL import Image
from scipy import ndimage
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from table_sets import _keel
from threadpoolctl import threadpool_limits

import hkm

IMAGES = ["kolektor", "transistor", "bottle", "magnetic_tile"]
SERIES = ["ArrowHead", "BasicMotions", "CricketX", "ECG200", "Epilepsy", "GunPoint", "ItalyPowerDemand", "OSULeaf"]
LARGE_TABLES, SMALL_TABLES = ["letter", "satellite"], "ionosphere magic optdigits phoneme pima spambase"
SIDE = 256  # of a square with as many pixels as PatchCore sees, and as maps are judged at
CLASSES, MOST_ROWS = 3, 2000
NEIGHBOURS = (1, 2, 5, 10, 20, 50)


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def judged_size(files):
    """(height, width) in the images' usual proportions."""
    usual = np.median([Image.open(file).size[::-1] for file in files], axis=0)
    return tuple(16 * round(length * SIDE / np.sqrt(usual.prod()) / 16) for length in usual)


def outline(file, size):
    """None for a defect that has none."""
    if file.parent.name == "good":
        return np.zeros(size, bool)
    root = file.parents[2]
    found = [*root.glob(f"masks/{file.stem}.*"), *root.glob(f"ground_truth/{file.parent.name}/{file.stem}_mask.*")]
    return np.asarray(Image.open(found[0]).convert("L").resize(size[::-1], Image.BILINEAR)) > 127 if found else None


def our_maps(backbone, train, test, size):
    """The test images' scores, their maps, and the seconds to fit and to inspect. Scores above 0 are alarms."""
    detector = hkm.HKMDetector(backbone=backbone)
    if backbone:  # loading it is no part of either side's time
        hkm.HKMDetector(backbone=backbone, false_alarms=0.5).fit(np.random.default_rng(0).random((3, 64, 64)))
    _, fitting = timed(lambda: detector.fit(hkm.read(train[0].parent, labels=False).X))
    images = hkm.read(test[0].parents[1])
    found, inspecting = timed(lambda: detector.locate(images.X))
    by_file = dict(zip((Path(name).parts[-2:] for name in images.X.names), found))
    found = [by_file[file.parts[-2:]] for file in test]
    return [[each.values.max()] for each in found], [each.resampled(0, size) for each in found], fitting, inspecting


def peer_maps(backbone, train, test, size):
    peer = PatchCore(backbone, size)
    _, fitting = timed(lambda: peer.fit(train))
    found, inspecting = timed(lambda: [peer.inspect(file) for file in test])
    maps = [np.asarray(Image.fromarray(each).resize(size[::-1], Image.BILINEAR)) for _, each in found]
    return [scores for scores, _ in found], [ndimage.gaussian_filter(each, BLUR) for each in maps], fitting, inspecting


METHODS = {
    "hkm": partial(our_maps, None),
    "patchcore-18": partial(peer_maps, RESNET_18),
    "hkm-50": partial(our_maps, RESNET_50),
    "patchcore-50": partial(peer_maps, RESNET_50),
}


def images(data, names, methods):
    """Times are CPU times, from the files."""
    print(f"\n{'':28}{'image AUC':>10}{'pixel AUC':>10}{'fit, s':>8}{'ms each':>8}  good flagged, bad flagged")
    for name in names:
        folder = Path(data) / "images" / name
        train, test = sorted(folder.glob("train/good/*")), sorted(folder.glob("test/*/*"))
        size, bad = judged_size(train), np.array([file.parent.name != "good" for file in test])
        outlines = [outline(file, size) for file in test]
        for method in methods:
            scores, maps, fitting, inspecting = METHODS[method](train, test, size)
            auc = max(roc_auc_score(bad, column) for column in np.transpose(scores))
            pixels = np.nan if any(each is None for each in outlines) else pixel_auc(outlines, maps)
            line = f"{name:15}{method:13}{100 * auc:10.1f}{100 * pixels:10.1f}{fitting:8.1f}"
            line += f"{1000 * inspecting / len(test):8.1f}"
            if method.startswith("hkm"):
                alarms = np.ravel(scores) > 0
                line += f"  {alarms[~bad].sum()} of {(~bad).sum()}, {alarms[bad].sum()} of {bad.sum()}"
            print(line, flush=True)


def pixel_auc(outlines, maps):
    inside, values = np.ravel(outlines), np.ravel(maps)
    outside = np.sort(values[~inside])
    return np.mean([np.searchsorted(outside, values[inside], side) for side in ("left", "right")]) / len(outside)


def tables(data):
    for name in LARGE_TABLES:
        yield name, *npz(Path(data) / "tables" / f"{name}.npz")
    for name, X, y, _ in _keel(SMALL_TABLES):
        train, test = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
        yield name, X.to_numpy(float)[train], y[train], X.to_numpy(float)[test], y[test]


def series(data):
    for name in SERIES:
        yield name, *npz(Path(data) / "series" / f"{name}.npz")


def peer_scores(good, new):
    """By method and setting; higher is odder."""
    good, new = good.reshape(len(good), -1), new.reshape(len(new), -1)
    scores = {
        ("IsolationForest", "300 trees"): -IsolationForest(n_estimators=300, random_state=0)
        .fit(good)
        .score_samples(new)
    }
    for scaling, scaler in (("raw", None), ("standard", StandardScaler()), ("range", MinMaxScaler())):
        A, B = (good, new) if scaler is None else (scaler.fit_transform(good), scaler.transform(new))
        distances = NearestNeighbors(n_neighbors=min(max(NEIGHBOURS), len(A))).fit(A).kneighbors(B)[0]
        for k in NEIGHBOURS:
            scores["k-NN", f"{scaling}, k={k}"] = distances[:, :k].mean(axis=1)
            lof = LocalOutlierFactor(min(k, len(A) - 1), novelty=True).fit(A)
            scores["LOF", f"{scaling}, k={k}"] = -lof.score_samples(B)
    return scores


def one_class(sets, **options):
    """Each peer has the one setting with its best mean on these test sets; "any" has the best for each set."""
    rows, alarms = {}, []
    for name, X, y, X_test, y_test in sets:
        X_test, y_test, aucs = X_test[:MOST_ROWS], y_test[:MOST_ROWS], []
        labels, counts = np.unique(y, return_counts=True)
        for label in labels[np.argsort(-counts, kind="stable")[:CLASSES]]:
            good = X[y == label][:MOST_ROWS]
            ours = -hkm.HKMDetector(**options).fit(good).decision_function(X_test)
            alarms.append(np.mean(ours[y_test == label] > 0))
            scores = {("hkm", "defaults"): ours, **peer_scores(good, X_test)}
            aucs.append([roc_auc_score(y_test != label, each) for each in scores.values()])
        rows[name] = 100 * np.mean(aucs, axis=0)
    means, settings = np.mean(list(rows.values()), axis=0), list(scores)
    best = {settings[at][0]: at for at in np.argsort(means)}
    print(f"\n{'':18}" + "".join(f"{method:>17}" for method in [*best, "any peer"]))
    rows = {name: [*row[list(best.values())], row[1:].max()] for name, row in rows.items()}
    for name, row in {**rows, "mean": np.mean(list(rows.values()), axis=0)}.items():
        print(f"{name:18}" + "".join(f"{auc:17.1f}" for auc in row))
    print(f"{'setting':18}" + "".join(f"{settings[at][1]:>17}" for at in best.values()))
    print(f"hkm flags {np.mean(alarms):.1%} of the good test examples, on average", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument(
        "--parts", nargs="+", choices=["images", "tables", "series"], default=["images", "tables", "series"]
    )
    parser.add_argument("--sets", nargs="+", default=IMAGES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of small classes, and of equal rows
    sys.path.pop(0)  # transformers would take this folder's kernels.py and datasets.py for packages
    torch.set_num_threads(1)
    with hkm.resources(threads=1), threadpool_limits(1):
        if "images" in options.parts:
            images(options.data, options.sets, options.methods)
        if "tables" in options.parts:
            one_class(tables(options.data))
        if "series" in options.parts:
            one_class(series(options.data), kind="series", channels_first=True)
