"""Small things in large pictures, beside a frozen ResNet-18, on one thread: python benchmarks/inspection.py DATA

DATA/images/NAME holds {train,test}/CLASS/.

    kolektor   KolektorSDD (Tabernik et al. 2019): the odd items train, and the even ones test. Outlines are in masks/
    malaria    Cells of thin blood smears (Rajaraman et al. 2018), with each patient on one side of the split

The part "cost" fits sets whose classes differ everywhere, and times the search for a local reading. They are those of
datasets.py. The part "scene" classifies a tiled TIFF that is pieced together from EuroSAT's tiles.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
from datasets import IMAGE_SETS, image_set
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import hkm
from hkm.auto.local import recipe

REACH = 16  # pixels from an outline within which a spot counts as on it; a crack is thinner than a map's cell
TILE = 256

PREDICT_SCENE = """
import re, sys
from hkm.cli import main
try:
    main()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def judged(title, model, train, test, **given):
    _, fitting = timed(model.fit, train.X, train.y, **given)
    chances, predicting = timed(model.predict_proba, test.X)
    accuracy = np.mean(model.classes_[chances.argmax(axis=1)] == test.y)
    auc = roc_auc_score(test.y == model.classes_[1], chances[:, 1])
    estimate = f"{model.validation_metrics_['auc']:.1%}" if hasattr(model, "validation_metrics_") else ""
    figures = f"{accuracy:.1%} | {auc:.1%} | {estimate} | {fitting:.1f} | {1000 * predicting / len(test.y):.0f}"
    print(f"| {title} | {figures} | {getattr(model, 'choices_', {}).get('local', '')}", flush=True)
    return model


def outlines(folder, data):
    files = {file.stem: file for file in folder.iterdir()}
    found = (files.get(Path(name).stem) for name in data.names)
    return [file and np.asarray(Image.open(file).convert("L")) > 127 for file in found]


def spots_on_cracks(model, test, masks):
    cracked, crack = np.flatnonzero(test.y == "crack"), model.classes_.tolist().index("crack")
    away = []
    for row, found in zip(cracked, model.locate(test.X[cracked])):
        away.append(ndimage.distance_transform_edt(~masks[row])[tuple(map(int, found.spots(crack, 1)[0].centre))])
    inside, near = (np.count_nonzero(np.array(away) <= reach) for reach in (0, REACH))
    print(f"  Hottest spot of {len(cracked)} cracks: {inside} within the outline, {near} within {REACH} px", flush=True)


def labelled(options):
    print("| Set | Accuracy | AUC | Left-out AUC | Fit, s | An image, ms | Local reading")
    for name in options.sets:
        folder = options.data / "images" / name
        train, test = (hkm.read(folder / split) for split in ("train", "test"))
        has_masks = (folder / "masks").is_dir()
        for seed in range(options.seeds):
            for given in [{}, {"masks": outlines(folder / "masks", train)}] if has_masks else [{}]:
                title = f"{name}{' with masks' * bool(given)}, seed {seed}"
                model = judged(title, hkm.HKMClassifier(random_state=seed), train, test, **given)
                if has_masks:
                    spots_on_cracks(model, test, outlines(folder / "masks", test))
        if options.peer:
            import torch
            from frozen_resnet import frozen_resnet

            torch.set_num_threads(1)
            sys.path.remove(here := str(Path(__file__).parent))  # transformers takes kernels.py for a package
            judged(f"{name}, ResNet-18", frozen_resnet(), train, test)
            sys.path.insert(0, here)


def cost(options):
    """The share is of the time up to the end of the global reading."""
    sets = {name: image_set(options.data, name)[:2] for name in IMAGE_SETS}
    search, marks = recipe.LocalSearch, []

    def marked(*arguments):
        marks.append(time.process_time())
        return search(*arguments)

    for name, (X, y) in sets.items():
        with mock.patch.object(recipe, "LocalSearch", marked):
            start = time.process_time()
            model, seconds = timed(hkm.HKMClassifier().fit, X, y)
        before = marks[-1] - start
        taken = model.choices_.get("local", "none")
        print(f"{name}: {before:.1f} s and then {seconds / before - 1:.0%} more; local reading: {taken}", flush=True)


def scene(options):
    X, y, X_test, _ = image_set(options.data, "eurosat")
    side, across, rng = options.side, TILE // X.shape[1], np.random.default_rng(0)

    def tiles():
        for _ in range((-(-side // TILE)) ** 2):
            yield np.vstack([np.hstack(row) for row in X_test[rng.integers(len(X_test), size=(across, across))]])

    with tempfile.TemporaryDirectory() as folder:
        hkm.save(hkm.HKMClassifier(effort="low").fit(X, y), Path(folder, "model.hkm"))
        tifffile.imwrite(Path(folder, "scene.tif"), tiles(), shape=(side, side, 3), dtype="uint8", tile=(TILE, TILE))
        arguments = ["predict", "model.hkm", "scene.tif", "--window", "64", "-o", "tiles.csv", "--picture", "map.png"]
        start = time.perf_counter()
        run = subprocess.run(
            [sys.executable, "-c", PREDICT_SCENE, *arguments], cwd=folder, check=True, capture_output=True, text=True
        )
        seconds, rows = time.perf_counter() - start, len(Path(folder, "tiles.csv").read_text().splitlines()) - 1
    print(f"{side:,} x {side:,}: {rows:,} tiles in {seconds:.0f} s, peak {int(run.stderr.split()[-1]) / 1e6:.2f} GB")


def main():
    parts = {part.__name__: part for part in (labelled, cost, scene)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", default=["kolektor", "malaria"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--side", type=int, default=16_000, help="of the scene")
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with hkm.resources(threads=1), threadpool_limits(1):
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
