from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hkm.auto.table.encoding import fit_encoding
from hkm.data.columns import as_columns

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def draw(count, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "celsius": random.normal(12, 6, count),
            "grams": random.lognormal(7, 0.5, count),
            "income": random.lognormal(10, 1.5, count),
            "gain": random.lognormal(5, 2, count) * (random.random(count) < 0.08),
            "change": random.normal(size=count),
            "seldom": np.where(random.random(count) < 0.9, np.nan, random.normal(size=count)),
            "year": random.integers(2010, 2020, count) + 3 * bool(seed),
            "day": pd.Timestamp(2020 + 3 * bool(seed), 1, 1) + pd.to_timedelta(random.integers(300, size=count), "D"),
            "smoker": random.choice(["yes", "no"], count),
            "town": [f"town {number}" for number in random.zipf(1.5, count)],
        }
    )


@pytest.fixture(scope="module", params=["current", "format 1"])
def encoding(request):
    encoding = fit_encoding(as_columns(draw(400, 0)))
    assert not encoding.dropped
    if request.param == "format 1":
        return replace(encoding, columns=tuple(replace(column, usual=None) for column in encoding.columns))
    return encoding


def test_ordinary_batches_of_any_size_are_quiet(encoding):
    later = draw(300, 1)
    for size in (2, 3, 5, 20, 300):
        for start in range(0, min(300, 15 * size), size):
            assert encoding.encode(later[start : start + size]).any()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("grams", lambda cells: cells / 1000, "another unit"),
        ("income", lambda cells: cells * 1000, "another unit"),
        ("celsius", lambda cells: cells + 273, "another unit"),
        ("celsius", lambda cells: np.nan, "empty in every row"),
        ("day", lambda cells: None, "empty in every row"),
        ("smoker", lambda cells: "", "empty in every row"),
        ("smoker", lambda cells: cells.str[0], "only labels that are new, such as '[yn]'"),
        ("town", lambda cells: "old " + cells, "only labels that are new"),
    ],
)
def test_a_changed_column_is_named_with_the_cause_but_not_for_one_row(encoding, name, change, cause):
    later = draw(30, 1)
    later[name] = change(later[name])
    with pytest.warns(UserWarning, match=f"data: column '{name}' [^;]*{cause}[^;]*$"):
        encoding.encode(later)
    assert encoding.encode(later[:1]).any()


@pytest.mark.parametrize(
    ("name", "change"),
    [("celsius", lambda x: 1.8 * x + 32), ("gain", lambda x: 1000 * x), ("change", lambda x: x / 1000)],
)
def test_the_stored_range_shows_subtler_changes_of_unit(name, change):
    later = draw(300, 1)
    with pytest.warns(UserWarning, match=f"column '{name}' seems to be in another unit"):
        fit_encoding(as_columns(draw(400, 0))).encode(later.assign(**{name: change(later[name])}))
