"""Only what cannot be a row of data is skipped."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hkm

SHOP = "plan,seats,fee,y\nsolo,1,10,0.5\nteam,4,30,1.5\nsolo,2,15,2.5\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **options):
        (tmp_path / "table.csv").write_text(text)
        return hkm.read(tmp_path / "table.csv", *arguments, **options)

    return read


@pytest.mark.parametrize(
    ("last", "kept"), [("Total,9,80", True), ("Sum,2,15", True), ("Total,5,40", False), ("Total,,", False)]
)
def test_a_last_row_named_total_is_data_unless_it_adds_up(read, last, kept):
    later = read(f"plan,seats,fee\nsolo,1,10\nteam,4,30\n{last}\n", like=read(SHOP, "y"), labels=False)
    assert later.X["plan"].tolist() == ["solo", "team", last.split(",")[0]][: 2 + kept]
    assert later.notes[0].startswith("Took line 4 as data" if kept else "Skipped the totals")


def test_where_total_is_a_known_label_even_a_row_that_adds_up_is_data(read):
    trained = read(SHOP.replace("team", "Total"), "y")
    assert len(read("plan,seats,fee\nsolo,1,10\nsolo,4,30\nTotal,5,40\n", like=trained, labels=False).X) == 3


def test_a_sparse_row_after_a_blank_line_is_no_footnote(read):
    assert read(SHOP + "\nlarge team,20,,\n", labels=False).X["seats"].tolist() == [1, 4, 2, 20]


@pytest.mark.parametrize(
    ("text", "fees"),
    [
        ('fee\n5\n""\n8\n""\n', [5, None, 8, None]),
        ("fee\n5\n\n8\n\n", [5, None, 8]),
        ('fee\n""\n', [None]),
        ("seats,fee\n,\n1,5\n\n,\n2,8\n,\n\n", [None, 5, None, 8, None]),
        ("Offers,\n,\nseats,fee\n1,5\n2,8\n3,9\n,\nSource: our books,\n", [5, 8, 9]),
    ],
)
def test_a_row_of_gaps_is_there_to_be_predicted(read, text, fees):
    later = read(text, like=read(SHOP, "y"), labels=False)
    np.testing.assert_array_equal(later.X["fee"], np.array(fees, float))
    assert later.names == tuple(str(row + 1) for row in range(len(fees)))


def test_a_row_of_gaps_may_come_first_where_there_is_no_header(read):
    later = read(",\n1,5\n", like=read("2,6,0.5\n3,7,1.5\n", "3"), labels=False)
    np.testing.assert_array_equal(later.X, [[np.nan, np.nan], [1, 5]])


def test_an_empty_row_on_a_sheet_is_a_row_of_gaps(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["who", "fee"], ["a", 5], [], ["b", 8]):
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    later = hkm.read(tmp_path / "new.xlsx", like=read(SHOP, "y"), labels=False, id="who")
    assert later.names == ("a", "", "b")


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("title", ["#", "ticket"])
@pytest.mark.parametrize("firsts", [["#1", "#2", "#3", "#4"], ["#ff0000", "#N/A", "red", "blue"]])
def test_a_row_may_start_with_a_hash(read, separator, title, firsts):
    rows = [[title, "x", "y"], *([first, str(place), "ab"[place % 2]] for place, first in enumerate(firsts))]
    data = read("# exported today\n" + "".join(separator.join(row) + "\n" for row in rows), "y")
    assert list(data.X.columns) == [title, "x"]
    assert data.X["x"].tolist() == [0, 1, 2, 3]


def test_rows_with_no_header_may_start_with_a_hash(read):
    assert read("#1,0.5,3\n#2,1.5,4\n#3,2.5,5\n").X["2"].tolist() == [0.5, 1.5, 2.5]


def test_words_for_nothing_are_labels_when_there_are_no_numbers(read):
    data = read("risk,unused,y\nnone,-,unknown\nmissing,NA,nil\nnone,,unknown\n", "y")
    assert (data.X["risk"].tolist(), data.y.tolist()) == (["none", "missing", "none"], ["unknown", "nil", "unknown"])
    assert pd.isna(data.X["unused"]).all()
