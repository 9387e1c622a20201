import numpy as np
import pandas as pd
import pytest

import hkm

COUNTS = np.repeat(np.arange(14), [40, 70, 60, 45, 30, 20, 12, 8, 5, 3, 2, 2, 1, 1])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.tile(np.arange(80), 4), True),
        (np.repeat(np.arange(1, 21), [30, *[8] * 19]), True),
        (np.tile([10, 20, 50], 9), True),
        (np.tile([True, False], 9), True),
        (COUNTS, False),
        (np.tile(np.arange(1990, 2010), 4), False),
        (np.tile([0.5, 1.0], 9), False),
    ],
)
def test_the_task_does_not_depend_on_the_format(tmp_path, y, classes):
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    np.savez(tmp_path / "a.npz", X=X, y=y)
    pd.DataFrame({"u": X[:, 0], "v": X[:, 1], "y": y}).to_csv(tmp_path / "a.csv", index=False)
    for data in (hkm.read(tmp_path / "a.npz"), hkm.read(tmp_path / "a.csv", "y")):
        assert data.reading.classify is classes
        assert y.dtype == bool or data.notes[-1].startswith("Classifying" if classes else "Regressing")
