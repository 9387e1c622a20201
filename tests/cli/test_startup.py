"""`hkm predict` in a process of its own, where the libraries that it seldom needs are postponed."""

import subprocess
import sys

import numpy as np
import pandas as pd
import sklearn
from PIL import Image

import hkm
from hkm.cli.startup import POSTPONED

PROGRAM = """
import atexit, sys
from hkm.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


def predicted(model, data, folder):
    """The predictions, and the modules that were imported."""
    hkm.save(model, folder / "model.hkm")
    command = [sys.executable, "-c", PROGRAM, "predict", folder / "model.hkm", data]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return [line.split(",")[1] for line in done.stdout.splitlines()[1:]], set(done.stderr.split())


def test_an_image_needs_none_of_the_postponed_libraries(tmp_path):
    y = np.array(["dark", "light"] * 6)
    X = (
        np.random.default_rng(0).integers(100, size=(12, 16, 16), dtype=np.uint8)
        + np.uint8(120 * (y == "light"))[:, None, None]
    )
    Image.fromarray(X[1]).save(tmp_path / "one.png")
    model = hkm.HKMClassifier(effort="low", symmetry=None, gain="keep").fit(X, y)
    answers, modules = predicted(model, tmp_path / "one.png", tmp_path)
    assert answers == ["light"]
    assert "hkm.auto" in modules
    unavoidable = {"pandas", "scipy.optimize"} if sklearn.__version__.startswith("1.6") else set()  # it imports them
    assert modules & {*POSTPONED, "sklearn.metrics"} <= unavoidable


def test_a_table_gets_them_when_it_needs_them(tmp_path):
    frame = pd.DataFrame({"x": np.arange(30.0) % 7, "colour": ["red", "green", "blue"] * 10})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = hkm.HKMClassifier(effort="low").fit(frame, frame["colour"].str.upper())
    answers, modules = predicted(model, tmp_path / "rows.csv", tmp_path)
    assert answers == list(model.predict(frame))
    assert "pandas" in modules
