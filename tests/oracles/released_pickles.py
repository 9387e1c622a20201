"""Writes tests/io/pickles1: what hkm 0.1.0 (commit 95bfa1a) pickled. It only runs with that code:

    git worktree add ../hkm-0.1.0 95bfa1a
    PYTHONPATH=../hkm-0.1.0/src python tests/oracles/released_pickles.py

Each thing is used before it is pickled, so that its caches are full. Most are the models of tests/io/format1, whose
answers are there. The others have theirs beside them. A file that exists is never written again.
"""

import json
import os
import pickle
from contextlib import chdir
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from io import BytesIO
from tempfile import TemporaryDirectory
from unittest.mock import patch

import joblib
import numpy as np
from released import FOLDER, answers, inputs, pictures

import hkm
from hkm.kernels import Gaussian, GroupAverage, NetworkKernel, Normalized, StepKernel
from hkm.layers import Conv, Flatten, GlobalPool, Relu
from hkm.runtime.on_disk import OnDisk

PICKLES = FOLDER.with_name("pickles1")
LARGE = {"image", "series", "backbone"}  # smaller ones with the same classes stand in for these


def write(name, thing):
    if not (path := PICKLES / name).exists():
        # Lazy data would note this machine's absolute paths.
        with patch("os.path.abspath", os.fspath):
            joblib.dump(thing, path) if path.suffix == ".joblib" else path.write_bytes(pickle.dumps(thing))


def write_with_answers(name, model, X):
    if not (PICKLES / f"{name}.pkl").exists():
        np.savez_compressed(PICKLES / f"{name}.npz", X=X, **answers(model, X))
        write(f"{name}.pkl", model)


def write_models():
    for path in sorted(FOLDER.glob("*.hkm")):
        if path.stem not in LARGE:
            model = hkm.load(path)
            answers(model, inputs(np.load(path.with_suffix(".npz"))["X"])(model))
            write(f"{path.stem}.pkl", model)
            if path.stem in ("image_files", "knn"):
                write(f"{path.stem}.joblib", model)

    rng = np.random.default_rng(0)
    images, y = pictures(rng, 16, 3)
    waves = np.sin(np.arange(24) * (0.4 + y[:, None]))[..., None] + rng.normal(0, 0.3, (16, 24, 2))
    small = hkm.Network([Conv(3, width=4), Relu(), GlobalPool()])
    series = hkm.HKMClassifier(kind="series", network=small)
    write_with_answers("small_series", series.fit(waves[:12], y[:12]), waves[12:])
    backbone = hkm.HKMClassifier(backbone="backbone", network=small, effort="low", symmetry="flip")
    backbone.fit(images[:12], y[:12])
    object.__setattr__(backbone.model_.backbone, "name", "/moved/backbone")  # so it is sought in the working directory
    backbone.model_.choices["backbone"] = "backbone"
    write_with_answers("small_backbone", backbone, images[12:])

    # The neighbours' search holds whatever its kernel prepared.
    grey = images[:, :4, :4, :1] / 255
    exact = NetworkKernel(hkm.Network([Conv(3), Relu(), GlobalPool()], group="flip"))
    dense = NetworkKernel(hkm.Network([Flatten(), hkm.layers.Dense(), Relu()]))
    kernel = exact + dense + Normalized(GroupAverage(Gaussian(), "flip")) + GroupAverage(StepKernel(p=20.0), "negate")
    write_with_answers("knn_kernels", hkm.KNNClassifier(k=3, kernel=kernel).fit(grey[:12], y[:12]), grey[12:])
    write("both.pkl", exact.both(grey[:2]))


def write_results():
    model, rows = hkm.load("table.hkm"), np.load("table.npz")["X"]
    write("explanation.pkl", model.explain(rows[:1], count=2)[0])
    write("audit.pkl", model.audit_labels())
    data = hkm.read("stripes.png", labels=False)
    assert data.X.shape and data.X.names and data.X.dtypes
    write("image_data.pkl", data)
    with TemporaryDirectory() as folder, chdir(folder):
        np.savez("series.npz", X=np.arange(48.0).reshape(2, 12, 2), y=["up", "down"])
        data = hkm.read("series.npz", kind="series")
    write("series_data.pkl", replace(data, X=OnDisk(data.X)))  # as for a Zarr store, which would note its path
    whitening = hkm.ZCA().set_output(transform="pandas")
    whitening.note = "mine"
    write("settings.pkl", whitening)


def write_fields():
    """The names in every record that these pickles hold, and the import paths that they use."""
    from hkm.runtime.codec import _CLASSES

    renamed = {"Data": "ReadData", "Header": "ImageHeader", "Example": "TrainingExample"}
    known = {*_CLASSES, *renamed, "ImageFile", "ImageFiles", "Explanation", "LabelAudit"}
    records, paths = {}, set()

    class Lister(pickle.Pickler):
        def reducer_override(self, thing):
            cls = type(thing)
            if cls.__module__.startswith("hkm.") and cls.__name__ in known:
                names = {field.name for field in fields(cls)} if is_dataclass(cls) else set(thing.__getstate__())
                names = {name for name in names - {"note"} if not isinstance(getattr(cls, name, 0), cached_property)}
                names |= {"feature_names_in_"} if "n_features_in_" in names else set()
                records.setdefault(renamed.get(cls.__name__, cls.__name__), set()).update(names)
            return NotImplemented

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add(f"{module}:{name}")
            return super().find_class(module, name)

    for path in PICKLES.glob("*.pkl"):
        Lister(BytesIO()).dump(Reader(BytesIO(path.read_bytes())).load())
    listing = {
        "format": 1,
        "records": {name: sorted(names) for name, names in sorted(records.items())},
        "paths": sorted(path for path in paths if path.startswith("hkm.")),
    }
    (PICKLES / "fields.json").write_text(json.dumps(listing).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    assert hkm.save.__module__ == "hkm.io.model_file", "This is not the released code."
    PICKLES.mkdir(exist_ok=True)
    os.chdir(FOLDER)
    write_models()
    write_results()
    write_fields()
