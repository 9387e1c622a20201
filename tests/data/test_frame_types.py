"""A frame's text is typed as a file's is, and read later as it was in training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hkm.auto.table.encoding import LabelColumn, fit_encoding
from hkm.data.columns import as_columns
from hkm.runtime.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VALUES = np.arange(30) * 125.5 + 0.25
DAYS = pd.date_range("2023-01-05", periods=30, freq="11D")


def fitted(cells):
    return fit_encoding(as_columns(pd.DataFrame({"x": cells})))


def encoded(cells, like=None):
    return fitted(cells if like is None else like).encode(pd.DataFrame({"x": cells}))


def german(values):
    return [f"{value:,.2f}".translate(str.maketrans(",.", ".,")) for value in values]


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ([f"${value:,.2f}" for value in VALUES], VALUES),
        ([f"{value} kg" for value in VALUES[1:]] + ["unknown"], [*VALUES[1:], np.nan]),
        (german(VALUES), VALUES),
        ([str(value).encode() for value in VALUES], VALUES),
        (DAYS.strftime("%Y-%m-%d 00:00:00 UTC+02:00"), DAYS),
        (DAYS.strftime("%d/%m/%Y"), DAYS),
        (DAYS.strftime("%b %d, %Y"), DAYS),
        (["TRUE", "false", "NA"] * 9, [1, 0, np.nan] * 9),
        (["a  b", "a b", "NA", "", "c"] * 9, ["a b", "a b", None, None, "c"] * 9),
        (pd.Series(list(DAYS - DAYS[0]), dtype=object), DAYS - DAYS[0]),
    ],
)
def test_text_gives_the_numbers_that_typed_cells_give(text, typed):
    np.testing.assert_array_equal(encoded(text), encoded(typed))


def test_categories_stay_labels_as_they_are():
    assert fitted(pd.Categorical(["1", "NA", "2", None, "1"])).columns[0].levels == ("1", "", "2", "NA")


def test_whole_numbers_that_floats_would_merge_are_labels():
    assert fitted([10**18 + 1, 10**18 + 2]).columns[0].levels == ("1000000000000000001", "1000000000000000002")
    assert not isinstance(fitted(DAYS.as_unit("ns").asi8).columns[0], LabelColumn)


def test_a_later_batch_is_read_as_training_settled():
    np.testing.assert_array_equal(encoded(["1.250"], like=german(VALUES)), encoded([1250], like=VALUES))
    for pattern, day in (("%d/%m/%Y", "2023-02-01"), ("%m/%d/%Y", "2023-01-02")):
        np.testing.assert_array_equal(encoded(["01/02/2023"], like=DAYS.strftime(pattern)), encoded([day], like=DAYS))


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        (VALUES, "1,250", "could group thousands"),
        (DAYS, "01/02/2023", "whether the day or the month"),
    ],
)
def test_what_training_does_not_settle_is_refused(trained, later, message):
    with pytest.raises(InputError, match=message):
        encoded([later], like=trained)


@pytest.mark.parametrize(
    "cells", [["01/02/2023", "03/04/2023"] * 9, ["5%", "0.5", "7.5%"] * 9, [f"{n}:30" for n in range(20, 28)] * 3]
)
def test_a_column_that_a_file_would_be_refused_for_counts_as_labels(cells):
    with pytest.warns(UserWarning, match="the column 'x' .* counts as labels"):
        assert isinstance(fitted(cells).columns[0], LabelColumn)


def test_stray_words_among_measurements_are_gaps_with_a_warning():
    cells = [*map(str, VALUES), "<0.1"]
    with pytest.warns(UserWarning, match="Row 30: the column 'x' holds '<0.1'.*count as missing"):
        encoding = fitted(cells)
    np.testing.assert_array_equal(encoding.encode(pd.DataFrame({"x": cells})), encoded([*VALUES, np.nan]))
    with pytest.warns(UserWarning, match="row 0 has 'trace'"):
        assert encoding.encode(pd.DataFrame({"x": ["trace"]}))[0, 1] > 0


def test_a_format_1_model_keeps_na_as_a_label():
    old = replace(fitted(["a", "b"]), columns=(LabelColumn(0, ("EU", "NA", "")),))
    assert old.encode(pd.DataFrame({"x": ["NA", None]})).argmax(axis=1).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        (german(VALUES), "2.5", "should hold numbers"),
        (DAYS.strftime("%d/%m/%Y"), "01/13/2023", "should hold dates"),
        ([f"{value} kg" for value in VALUES], "5 g", "the unit 'kg'"),
        ([f"${value}" for value in VALUES], "¥5", r"the unit '\$'"),
        ([f"${value}" for value in VALUES], "free", "should hold numbers"),
        ([f"{count}" for count in range(30)], "1,250", "could group thousands"),
    ],
)
def test_a_column_of_text_answers_any_text_as_one_of_labels_would(trained, later, message):
    with pytest.warns(UserWarning, match=message):
        np.testing.assert_array_equal(encoded([later], like=trained), encoded([None], like=trained))
