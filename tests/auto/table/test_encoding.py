import datetime

import numpy as np
import pandas as pd
import pytest

from hkm.auto.table.encoding import fit_encoding
from hkm.data.columns import as_columns
from hkm.runtime.errors import InputError

COUNT = 40


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(COUNT) % 9 == 3, np.nan, random.normal(size=COUNT)),
            "Color": random.choice(["red", "green", "blue"], COUNT),
            "code": random.choice(["007", "010"], COUNT),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700, size=COUNT), "D"),
            "member": random.random(COUNT) < 0.5,
        }
    )


def fitted(X):
    return fit_encoding(as_columns(X))


def test_useless_columns_are_dropped_with_their_reasons(frame):
    extra = {
        "CustomerID": np.random.default_rng(0).permutation(1000)[:COUNT],
        "serial": [f"A{row}" for row in range(COUNT)],
        "remark": [f"the visit number {row}" for row in range(COUNT)],
        "country": "NZ",
        "nothing": np.nan,
        "year": np.arange(COUNT) + 1980,
    }
    encoding = fitted(frame.assign(**extra))
    assert {encoding.names[place]: reason for place, reason in encoding.dropped.items()} == {
        "CustomerID": "identifier",
        "serial": "identifier",
        "remark": "free text",
        "country": "constant",
        "nothing": "empty",
    }
    assert encoding.encode(frame.assign(year=2000)).shape == (COUNT, len(encoding.sources))


def test_the_same_table_in_other_forms_gives_the_same_numbers(frame):
    encoding = fitted(frame)
    forms = [
        frame[frame.columns[::-1]].rename(columns=lambda name: f" {name.upper()}").assign(more=1),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
        frame.to_dict("records"),
        frame.convert_dtypes().astype({"Color": "category"}),
        frame.assign(Color=frame["Color"].str.upper(), code=frame["code"].astype(int)),
        frame.assign(day=frame["day"].dt.tz_localize("Asia/Tokyo"), member=frame["member"].astype(str)),
        frame.assign(day=frame["day"].dt.strftime("%Y-%m-%d"), size=frame["size"].astype(object).fillna("n/a")),
    ]
    for form in forms:
        np.testing.assert_array_equal(encoding.encode(form), encoding.encode(frame))


def test_polars_is_read_as_pandas_is(frame):
    polars = pytest.importorskip("polars")
    other = polars.DataFrame(frame.assign(day=frame["day"].dt.date).to_dict("list"))
    assert isinstance(other["day"][0], datetime.date)
    assert fitted(other) == fitted(frame)
    np.testing.assert_array_equal(fitted(frame).encode(other), fitted(frame).encode(frame))


def test_a_new_label_is_equally_far_from_the_known_ones_and_a_gap_is_marked(frame):
    colors, sizes = fitted(frame[["Color"]]), fitted(frame[["size"]])
    assert not colors.encode(pd.DataFrame({"Color": ["mauve", None]})).any()
    middle, gap = sizes.encode(pd.DataFrame({"size": [frame["size"].median(), None]}))
    assert middle.tolist() == [0, 0]
    assert gap[0] == 0 < gap[1]


def test_units_offsets_and_wild_values_hardly_matter():
    x = np.random.default_rng(0).normal(size=(500, 1))
    plain = fitted(x).encode(x)
    np.testing.assert_allclose(fitted(1e9 + 1e3 * x).encode(1e9 + 1e3 * x), plain, atol=1e-5)
    wild = np.vstack([x, [[1e300], [-np.inf]]])
    encoded = fitted(wild).encode(wild)
    assert np.isfinite(encoded).all()
    assert encoded[:500].std() > 0.5 * plain.std()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.rename(columns={"Color": "Colour"}), "no column 'Color'. Did you mean 'Colour'"),
        (lambda frame: frame.assign(size="big"), "'size' should hold numbers, but row 0 has 'big'"),
        (lambda frame: frame.assign(day=45292), "'day' should hold dates"),
        (lambda frame: frame.to_numpy()[:, :3], "has 3 features"),
        (lambda frame: pd.concat([frame, frame["size"]], axis=1), "several columns named 'size'"),
        (lambda frame: [[1, 2], [3]], "differ in length"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(frame, change, message):
    with pytest.raises(InputError, match=message):
        fitted(frame).encode(change(frame))


def test_columns_labelled_by_numbers_are_matched_by_them():
    years = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=[1999, 2000, 2001])
    encoding, wanted = fitted(years), fitted(years.to_numpy()).encode(years.to_numpy())
    for form in (years.iloc[:, ::-1], years.iloc[:, ::-1].rename(columns=str), years.set_axis([7, 8, 9], axis=1)):
        np.testing.assert_array_equal(encoding.encode(form), wanted)
    np.testing.assert_array_equal(fitted(years.rename(columns=str)).encode(years.iloc[:, ::-1]), wanted)


@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_masked_cell_is_a_gap(dtype):
    masked = np.ma.masked_equal([[1, 5], [-1, 6], [3, -1], [4, 9]], -1).astype(dtype)
    plain = np.array([[1, 5], [np.nan, 6], [3, np.nan], [4, 9]])
    for form in (masked, list(masked)):
        np.testing.assert_array_equal(fitted(form).encode(form), fitted(plain).encode(plain))


def test_a_column_of_equally_long_lists_is_a_number_for_each_place():
    X = np.random.default_rng(0).normal(size=(20, 3))
    lists = pd.DataFrame({"embedding": list(X)})
    np.testing.assert_array_equal(fitted(lists).encode(lists), fitted(X).encode(X))
    assert not fitted(lists).encode(pd.DataFrame({"embedding": [None]})).any()
    with pytest.raises(InputError, match="'embedding' should hold a list of 3 numbers"):
        fitted(lists).encode(pd.DataFrame({"embedding": [[1, 2]]}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [np.linspace(-1, 1, 41), np.tile([-1.0, 1], 9), np.array([-1.0] * 20 + [1])])
@pytest.mark.parametrize("scale", [1.7e308, 1e-310])
def test_numbers_at_the_ends_of_the_float_range_keep_their_order(x, scale):
    encoded = fitted(scale * x[:, None]).encode(scale * x[:, None])[:, 0]
    np.testing.assert_array_equal(np.sign(np.diff(encoded)), np.sign(np.diff(x)))
    assert 0.5 < np.ptp(encoded) < 5
