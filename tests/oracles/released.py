"""The models whose files are kept in tests/io/format1, format2 and so on, each with its inputs and its answers.

`python tests/oracles/released.py` writes those that the present format lacks, with a list of its fields and the tables
of docs/format.md. A model's file that exists is never written again.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import hkm
from hkm.kernels import *  # noqa: F403
from hkm.layers import *  # noqa: F403

# ruff: noqa: F405

FOLDER = Path(__file__).absolute().parents[1] / "io/format1"
METHODS = "predict predict_proba decision_function predict_set predict_interval novelty transform score_samples encode"
PICKLED = ("image_files", "table_file", "ridge_invariant", "modules")  # pickles hold the same records, so a few will do


def answers(model, X):
    """All that a model says about `X`, as plain arrays."""
    methods = METHODS.split()
    if not getattr(model, "holds_examples_", True):
        methods.remove("novelty")
    found = {name: np.asarray(getattr(model, name)(X)) for name in methods if hasattr(model, name)}
    if "novelty" in found:
        found["explain"] = np.array([each.score for each in model.explain(X[:1], evidence=False)])
        found["label_issues"] = model.label_issues()[:1]
    found |= {
        name: np.asarray(getattr(model, name)) for name in ("validation_score_", "classes_") if hasattr(model, name)
    }
    return {name: array.astype(str) if array.dtype == object else array for name, array in found.items()}


def inputs(stored, folder=FOLDER):
    """Arrays stand for themselves, and a single text for a file or a folder."""
    if stored.dtype.kind != "U" or stored.ndim:
        return lambda model: stored
    return lambda model: hkm.read(folder / str(stored), like=model, labels=False).X


def pictures(rng, count, bands):
    """Stripes that are narrow or wide, and lie or stand."""
    y = np.arange(count) % 2
    waves = np.sin(np.arange(8) * (2.4 - 1.6 * y[:, None]) + rng.uniform(0, 6, (count, 1)))
    X = 120 + 80 * waves[:, :, None, None] + rng.normal(0, 12, (count, 8, 8, bands))
    X[::3] = X[::3].swapaxes(1, 2)
    return X.clip(0, 255).astype(np.uint8), y


def tiny_backbone(home):
    """A ResNet of two stages with eight channels each, and random weights."""
    if not (folder := home / "backbone").exists():
        shutil.copytree(FOLDER / "backbone", folder)
    return folder


def models(home):
    """(name, a function that gives the fitted model, new inputs). Inputs that are files go into `home`."""
    rng = np.random.default_rng(0)
    rows, (images, stripes) = rng.normal(size=(44, 4)), pictures(rng, 28, 3)
    kinds, amounts = np.where(rows[:, 0] > 0, "café", "tea"), np.sin(rows[:, :2]) * [1, 100]
    waves = np.sin(np.arange(24) * (0.4 + stripes[:, None]))[..., None] + rng.normal(0, 0.3, (28, 24, 2))
    small = hkm.Network(
        [PatchNorm(3), Dense(width=4, templates="data"), Ramps(), SmoothPool(2), Root(floor=1e-3), Flatten()],
        group="d4",
        spread=True,
    )

    def on(X, y, estimator, **options):
        return lambda: estimator.fit(X[:-4], None if y is None else y[:-4], **options), X[-4:]

    def ridge(kernel, **options):
        return on(rows, amounts, hkm.KernelRidgeRegressor(kernel=kernel, **options))

    def features(X, layers, **options):
        return on(X, None, hkm.NetworkFeatures(hkm.Network(layers, **options), width=4, input_shape=X.shape[1:]))

    def from_files():
        for number, (image, label) in enumerate(zip(images, stripes)):
            (folder := Path("stripes", ("narrow", "wide")[label])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
        Image.fromarray(images[0][::-1]).resize((11, 9)).save(home / "stripes.png")
        return hkm.HKMClassifier(network=small).fit(*hkm.read("stripes"))

    def from_table():
        frame = pd.DataFrame(
            {
                "size": np.where(rows[:, 1] > 1, np.nan, np.exp(rows[:, 0]).round(3)),
                "drink": kinds,
                "day": pd.date_range("2020-01-01", periods=44, freq="5D").strftime("%d.%m.%Y"),
                "same": 1,
                "price": amounts[:, 0].round(3),
            }
        )
        for path, part in ((Path("drinks.csv"), frame[:-4]), (home / "drinks.csv", frame[-4:])):
            part.to_csv(path, sep=";", decimal=",", index=False)
        data = hkm.read("drinks.csv", "price")
        model = hkm.HKMRegressor().fit(data.X, data.y)
        model.reading_ = data.reading
        return model

    def on_backbone():
        model = hkm.HKMClassifier(backbone=str(tiny_backbone(home)), effort="low", symmetry="flip", keep_examples=False)
        model.fit(images[:-4], stripes[:-4])
        object.__setattr__(model.model_.backbone, "name", "/moved/backbone")  # so it is sought in the working directory
        model.backbone, model.model_.choices["backbone"] = "backbone", "backbone"
        return model

    image = hkm.HKMClassifier(effort="low", symmetry="flip")
    yield "image", *on(images[:12], stripes[:12], image)
    yield "image_files", from_files, "stripes.png"
    yield "image_amounts", *on(images, 3.0 * stripes, hkm.HKMRegressor(network=small), groups=np.arange(24) // 3)
    yield "image_no_examples", *on(images, stripes, hkm.HKMClassifier(network=small, keep_examples=False))
    yield "backbone", on_backbone, images[-4:]
    yield "series", *on(waves[:12], stripes[:12], hkm.HKMClassifier(kind="series", effort="low", symmetry="reverse"))
    yield "table", *on(rows, kinds, hkm.HKMClassifier(class_weight={"tea": 2}))
    yield "table_file", from_table, "drinks.csv"

    yield "ridge_classes", *on(rows, kinds, hkm.KernelRidgeClassifier(centers=8))
    yield "ridge_sum", *ridge(2 * Gaussian(1.5) + Laplace(2.0) * Linear() + Polynomial(degree=3))
    yield "ridge_invariant", *ridge(Normalized(GroupAverage(ArcCosine(b_std=0.5), "shifts")) + StepKernel(p=10.0))
    exact = NetworkKernel(hkm.Network([Conv(3), Relu(), GlobalPool()], group="flip"), kind="ntk")
    yield "ridge_exact", *on(images / 255, stripes, hkm.KernelRidgeClassifier(kernel=exact))
    yield "hyperbf_classes", *on(rows, kinds, hkm.HyperBFClassifier(centers=2, norm="diagonal"))
    yield "hyperbf_amounts", *on(rows, amounts, hkm.HyperBFRegressor(centers=3, basis="gaussian"))
    yield "backprop_classes", *on(rows, kinds, hkm.BackpropClassifier(hidden=(5,)))
    yield "backprop_amounts", *on(rows, amounts, hkm.BackpropRegressor(hidden=(5, 3), activation="tanh"))
    yield "parzen", *on(rows, None, hkm.ParzenDensity(adaptive=True))
    yield "parzen_grid", *on(np.abs(rows[:, :1]), None, hkm.ParzenDensity(method="grid", bounds=[(0, None)]))
    yield "parzen_classes", *on(rows, kinds, hkm.ParzenClassifier())
    yield "histogram", *on(rows[:, :2], None, hkm.HistogramDensity())
    yield "knn", *on(rows, None, hkm.KNNDensity())
    yield "knn_classes", *on(rows, kinds, hkm.KNNClassifier(kernel=ArcCosine()))
    yield "hvq", *on(images[..., 0], None, hkm.HVQ(code_bytes=2, words=4, parts=4))
    yield "zca", *on(images[:, :3, :3], None, hkm.ZCA(group="flip"))

    smooth = Erf(), Sigmoid(), Tanh(), Gelu(), Softplus(), Silu(), Elu(), Cos(1, 2, 3), Rbf(0.5), Probabilities()
    each = Concat(*([Dense(b_std=1), f] for f in (*smooth, Relu(slope=0.1), Abs(), Step(), Sign(), Normalize())))
    yield "activations", *features(rows, [each], group=hkm.Group(permutations=[[0, 1, 2, 3], [1, 0, 2, 3]]))
    deep = [HW(Conv(3), Relu(), "c4", pool=Softmax(2)), Add([Radial(3)], []), Pool(2, mode=Mex(2.0)), GlobalPool()]
    yield "modules", *features(images / 255, deep)
    yield "signal_layers", *features(waves, [Difference(), Conv(3, dilation=2), Winner(2), Pool(4, mode="max")])


def later_models():
    """As `models`, for what format 1 did not have. Every stored class needs a place in one or the other."""
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(44, 4))

    def on(X, y, estimator, **options):
        return lambda: estimator.fit(X[:-4], None if y is None else y[:-4], **options), X[-4:]

    yield "ridge_centers", *on(rows, np.sin(rows[:, 0]), hkm.KernelRidgeRegressor(centers=8))
    yield "table_logistic", *on(rows, rows[:, 0] * rows[:, 1] > 0, hkm.HKMClassifier(effort="low"))
    automatic = partial(hkm.HKMClassifier, effort="low")
    yield "table_recall", *on(rows, rows[:, 0] + rows[:, 1] ** 2 > 1, automatic(recall={True: 0.9}))
    yield "table_tags", *on(rows, rows[:, :3] > 0, automatic(recall={1: 0.9}))
    yield "table_ordered", *on(rows, np.exp(rows[:, 0]), hkm.HKMRegressor(effort="low"), order=np.arange(40))
    spelled = np.array([[f"{a:.2f} kg".replace(".", ","), "NA" if b > 0 else "tea"] for a, b in rows[:, :2]])
    yield "table_text", *on(spelled, np.sin(rows[:, 0]), hkm.HKMRegressor(effort="low"))
    standard = hkm.layers.Dense(b_std=0.5, parameterization="improved_standard")
    block = [hkm.layers.Attention(heads=2), hkm.layers.LayerNorm(), hkm.layers.Dropout(0.1), standard]
    yield "attention", *on(rows, None, hkm.NetworkFeatures(hkm.Network(block), width=4, input_shape=(2, 2)))
    heard = hkm.Network([hkm.layers.FilterBank(4, bands=2), Conv(2), Relu()], group="negate")
    yield "filter_bank", *on(rows, None, hkm.NetworkFeatures(heard, width=4, input_shape=(4, 1)))
    tones = np.sin(np.outer(1 + np.arange(12) % 2, np.arange(256)) + rows[:12, :1])
    yield "series_bank", *on(tones, np.arange(12) % 2, automatic(kind="series", keep_examples=False))
    detector = partial(hkm.HKMDetector, false_alarms=0.2, effort="low")
    yield "table_detector", *on(spelled, None, detector())
    yield "series_detector", *on(rng.normal(size=(9, 16)), None, detector(kind="series", symmetry="reverse"))
    plates = rng.uniform(0, 1, (8, 8, 8))
    yield "image_detector", *on(plates, None, detector(keep_examples=False))

    def detector_on_backbone():
        model = detector(backbone=str(FOLDER / "backbone"), keep_examples=False).fit(plates[:-4])
        object.__setattr__(model.model_.backbone, "name", "/moved/backbone")  # so it is sought in the working directory
        model.backbone, model.model_.choices["backbone"] = "backbone", "backbone"
        return model

    yield "backbone_detector", detector_on_backbone, plates[-4:]
    specked = rng.normal(size=(20, 16, 16))
    specked[::2, 4:6, 9:11] += 6
    outlines = [(picture > 3) * (1 - row % 2) for row, picture in enumerate(specked[:-4])]
    yield (
        "image_local",
        *on(specked, np.arange(20) % 2, automatic(symmetry="flip", keep_examples=False), masks=outlines),
    )
    yield "infinite", *on(rows, np.sin(rows[:, 0]), hkm.InfiniteNetwork(hkm.Network([Dense(), Relu(), Dense()])))


def assert_answers(model, expected, folder):
    """`expected` is what an .npz file holds: the inputs `X`, and the answers."""
    found = answers(model, inputs(expected["X"], folder)(model))
    for method in expected.keys() - {"X"}:
        if (answer := expected[method]).dtype.kind == "f":
            scale = np.abs(answer[np.isfinite(answer)]).max(initial=0)
            np.testing.assert_allclose(found[method], answer, rtol=0, atol=1e-3 * scale, err_msg=method)
        else:
            np.testing.assert_array_equal(found[method], answer, err_msg=method)


def main():
    # Not at the top, since released_pickles.py imports this file under a release that has no schema.
    from schema import stored_names, write_page

    from hkm.schema.records import FORMAT

    home = Path(sys.argv[1]).absolute() if sys.argv[1:] else FOLDER.with_name(f"format{FORMAT}")
    home.mkdir(exist_ok=True)
    for name, fit, X in [*models(home), *later_models()]:
        if not (path := home / f"{name}.hkm").exists():
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                model = fit()
                expected = answers(model, inputs(np.asarray(X), home)(model))
                os.chdir(home)
            hkm.save(model, path)
            np.savez_compressed(path.with_suffix(".npz"), X=X, **expected)
            if name in PICKLED:
                path.with_suffix(".pkl").write_bytes(pickle.dumps(model))

    # Names are only ever added to the list, so that a lost one is noticed.
    listing = home / "fields.json"
    names = json.loads(listing.read_text())["records"] if listing.exists() else {}
    names |= {record: sorted({*fields, *names.get(record, ())}) for record, fields in stored_names().items()}
    listing.write_text(json.dumps({"format": FORMAT, "records": names}).replace("], ", "],\n ") + "\n")
    write_page()


if __name__ == "__main__":
    main()
