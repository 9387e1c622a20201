import numpy as np
import pandas as pd

import hkm
from hkm.data.batches import as_batch
from hkm.data.series import Series

ATTRIBUTES = ["load", "names", "reading", "named_by", "dtype", "iloc", "get_columns", "columns", "shape", "chunks", "X"]
VALUES = np.random.default_rng(0).normal(size=(30, len(ATTRIBUTES)))


def test_columns_that_are_named_like_attributes_are_only_columns():
    frame = pd.DataFrame(VALUES, columns=ATTRIBUTES)
    plain = frame.add_prefix("plain ")
    model, expected = (hkm.HKMRegressor(effort="low").fit(X, VALUES[:, 0]) for X in (frame, plain))
    assert model.kind_ == "table"
    np.testing.assert_allclose(model.predict(frame[ATTRIBUTES[::-1]]), expected.predict(plain), atol=1e-6)


def test_such_names_do_not_disturb_series():
    frame = pd.DataFrame(VALUES, columns=ATTRIBUTES)
    np.testing.assert_array_equal(next(Series(frame).blocks(slice(None)))[..., 0], VALUES)
    np.testing.assert_array_equal(next(Series([frame]).blocks([0]))[0], VALUES)
    np.testing.assert_array_equal(next(Series([frame.iloc[3]]).blocks([0])).ravel(), VALUES[3])
    np.testing.assert_array_equal(as_batch(frame.iloc[3]), VALUES[3])
