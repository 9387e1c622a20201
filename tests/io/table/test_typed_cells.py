"""Workbooks and Parquet files have typed cells, which keep their values."""

import datetime
import decimal
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hkm
from hkm.runtime.errors import InputError

HOUR = datetime.timedelta(hours=1)


@pytest.fixture
def workbook(tmp_path):
    def write(*rows, formats=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell, pattern in formats:
            book.active[cell].number_format = pattern
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


@pytest.fixture
def parquet(tmp_path):
    pytest.importorskip("pyarrow")

    def write(**columns):
        pd.DataFrame(columns).to_parquet(tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    return write


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_decimal_comma_in_text_leaves_typed_numbers_alone(workbook, options):
    path = workbook(["mass", "mixed"], [2.375, "0,5"], [4.625, 1.125], [7.875, "2,25"])
    assert hkm.read(path, **options).X.to_numpy().tolist() == [[2.375, 0.5], [4.625, 1.125], [7.875, 2.25]]


def test_text_that_could_be_thousands_beside_decimal_commas_is_refused(workbook):
    with pytest.raises(InputError, match="'count' holds '3.922'.*--decimal"):
        hkm.read(workbook(["count", "rate"], ["3.922", "0,5"]))


def test_typed_decimals_in_parquet_are_left_alone_too(parquet):
    path = parquet(price=[decimal.Decimal("2.375"), decimal.Decimal("4.625"), None], rate=["0,5", "1,5", "2,5"])
    np.testing.assert_array_equal(hkm.read(path).X, [[2.375, 0.5], [4.625, 1.5], [np.nan, 2.5]])


@pytest.mark.parametrize("pattern", ["[h]:mm:ss", "h:mm"])
def test_durations_run_past_a_day(workbook, tmp_path, pattern):
    rows = [[hours / 24, hours] for hours in (6, 18, 30, 54)]
    path = workbook(["shift", "pay"], *rows, formats=[(f"A{row}", pattern) for row in range(2, 6)])
    data = hkm.read(path, "pay")
    assert data.X["shift"].tolist() == [6 * HOUR, 18 * HOUR, 30 * HOUR, 54 * HOUR]
    assert hkm.read(path, "shift").y.tolist() == [0.25, 0.75, 1.25, 2.25]
    (tmp_path / "saved.csv").write_text("shift,pay\n30:00:00,1\n")
    assert hkm.read(tmp_path / "saved.csv", like=data).X["shift"][0] == 30 * HOUR


def test_a_model_that_took_short_durations_for_times_of_day_still_gets_those(workbook, tmp_path):
    (tmp_path / "times.csv").write_text("shift,pay\n06:00:00,1\n")
    later = hkm.read(workbook(["shift", "pay"], [7 * HOUR, 2]), like=hkm.read(tmp_path / "times.csv", "pay"))
    assert later.X["shift"][0] == datetime.datetime(1970, 1, 1, 7)


def test_formulas_without_values_are_reported_or_if_needed_refused(workbook):
    trained = hkm.read(workbook(["side", "area"], [2, 4], [3, 9]))
    path = workbook(["side", "area", "note"], [2, 4, None], [3, "=A3^2", "=A3"], formats=[("C2", "0.0")])
    assert "formulas in 'area', 'note' have no stored values" in hkm.read(path).notes[0]
    with pytest.raises(InputError, match="book.xlsx, row 3: the column 'area'.*formula with no stored value"):
        hkm.read(path, like=trained, labels=False)


def test_an_instant_is_read_by_its_own_clock_and_by_utc_for_a_format_1_model(parquet):
    data = hkm.read(path := parquet(at=pd.date_range("2024-07-01 09:00", periods=2, tz="America/Chicago")))
    assert data.X["at"][0] == datetime.datetime(2024, 7, 1, 9)
    old = replace(data.reading, table=replace(data.reading.table, legacy=True))
    assert hkm.read(path, like=old).X["at"][0] == datetime.datetime(2024, 7, 1, 14)


def test_parquet_keeps_long_integers_categories_durations_and_lists(parquet):
    path = parquet(
        code=[2**60, 2**60 + 1, 2**60],
        grade=pd.Categorical([3, 1, 3]),
        took=pd.to_timedelta([30, None, 2], "h"),
        embedding=[[0.5, 1.5], None, [2.5, 3.5]],
        tags=[["a"], ["a", "b"], []],
        nested=[{"a": 1}, {"a": 2}, None],
        day=[datetime.date(2024, 2, 1), None, datetime.date(1500, 1, 2)],
    )
    data = hkm.read(path, "code")
    assert data.y.tolist() == [2**60, 2**60 + 1, 2**60]
    assert data.X["grade"].dtype == "category"
    assert data.X["took"][0] == 30 * HOUR
    assert list(data.X["embedding"][2]) == [2.5, 3.5]
    assert data.X["day"][2] == datetime.datetime(1500, 1, 2)
    assert [data.reading.table.kinds[name] for name in ("embedding", "tags", "nested")] == ["vector", "text", "text"]
    assert hkm.read(path, "code", id="day").names[:2] == ("2024-02-01", "")
    with pytest.raises(InputError, match="table.parquet: the target 'embedding' holds lists"):
        hkm.read(path, "embedding")


def test_a_model_learns_from_embeddings_in_parquet(parquet):
    X = np.random.default_rng(0).normal(size=(60, 3))
    data = hkm.read(parquet(embedding=list(X), y=X[:, 1]), "y")
    assert hkm.HKMRegressor(effort="low").fit(*data).validation_score_ > 0.8


@pytest.mark.parametrize("name", ["cut.parquet", "cut.xlsx", "cut.csv"])
def test_a_failed_read_names_its_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"PAR1\xff\xfe")
    with pytest.raises(InputError, match=name):
        hkm.read(tmp_path / name)
