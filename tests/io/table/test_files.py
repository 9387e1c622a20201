import datetime
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hkm
from hkm.io.table import rows as table_rows
from hkm.io.table.files import read_table
from hkm.runtime.errors import InputError

CLEAN = """\
price,visit,zip,city,label
1250.5,2024-01-13,02134,Zürich,007
-3.25,2024-02-01,10001,O'Hare,a
,2024-03-05,00501,Zürich,010
8,2024-12-31,10001,,a
"""
WANTED = pd.DataFrame(
    {
        "price": [1250.5, -3.25, np.nan, 8],
        "visit": np.array(["2024-01-13", "2024-02-01", "2024-03-05", "2024-12-31"], "datetime64[us]"),
        "zip": ["02134", "10001", "00501", "10001"],
        "city": ["Zürich", "O'Hare", "Zürich", np.nan],
    }
)
LABELS = ["007", "a", "010", "a"]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(pattern):
    text = CLEAN
    for day in WANTED["visit"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(pattern))
    return text


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": "sep=;\n" + EUROPEAN.replace("1250", "1.250"),
    "money": CLEAN.replace("1250.5", '"$1,250.50"').replace("-3.25", "($3.25)"),
    "units in cells": CLEAN.replace("1250.5", "1250.5 kg").replace("-3.25", "−3.25kg"),
    "units row": HEADER + "$,,,,\n" + "".join(ROWS),
    "units row with dashes": HEADER + "kg,-,-,-,-\n" + "".join(ROWS),
    "padded title": "Sales, 2024,,,\n,,,,\n" + CLEAN,
    "comments": '# made by "us", today\n#\n' + HEADER + ROWS[0] + "# second batch\n" + "".join(ROWS[1:]),
    "joined files": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "empty rows": CLEAN.replace("a\n", "a\n\n,,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,,\n",
    "footnote": CLEAN + ",,,,\nSource: our own books,,,,\n",
    "spaces": CLEAN.replace(",", " , ").replace("Zürich", '"Zürich"'),
    "header case": HEADER.upper() + "".join(ROWS),
    "missing words": CLEAN.replace("\n,2024", "\n#DIV/0!,2024").replace(",,a", ",NA,a"),
    "typography": CLEAN.replace("'", "’").replace("ü", "u\u0308", 1),
    "guarded codes": CLEAN.replace("02134", '="02134"').replace("007", '="007"'),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%d %b %Y"),
    "time zone": dated("%Y-%m-%dT00:00:00+02:00"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, /, target="label", **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hkm.read(tmp_path / "table.csv", target, **options)

    return read


def check(data):
    pd.testing.assert_frame_equal(data.X.rename(columns=str.lower), WANTED)
    assert data.y.tolist() == LABELS


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_table(read, form):
    check(read(FORMS[form]))
    check(read(FORMS[form], None, like=read(CLEAN)))


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    WANTED.assign(label=LABELS).set_axis([5, 3, 9, 1]).to_parquet(tmp_path / "a[1].parquet")
    check(hkm.read(tmp_path / "a[1].parquet", "label"))


def test_a_workbook_with_a_cover_sheet_a_title_a_margin_and_formatted_codes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    page = book.create_sheet("Data")
    page.append(["Sales"])
    page.append([None, *HEADER.strip().split(",")])
    for row, label in zip(WANTED.itertuples(index=False), LABELS):
        cells = [None, row.price, row.visit.date(), int(row.zip), row.city, label]
        page.append([None if pd.isna(cell) else cell for cell in cells])
        page.cell(page.max_row, 4).number_format = "00000"
    book.save(tmp_path / "a.xlsx")
    data = hkm.read(tmp_path / "a.xlsx", "label")
    check(data)
    assert "Read the sheet 'Data'" in data.notes[0]
    with pytest.raises(InputError, match="no sheet 'Date'. Did you mean 'Data'"):
        hkm.read(tmp_path / "a.xlsx", "label", sheet="Date")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    check(read(CLEAN.encode(encoding), encoding=encoding))


def test_na_is_missing_and_reported_unless_it_is_kept(read):
    text = "x,label\n1.5,NA\nNA,EU\n3,None\n"
    data, kept = read(text), read(text, keep_na=True)
    assert (data.y.tolist(), data.names) == (["EU", "None"], ("2", "3"))
    assert "Counted 'NA' as missing, in 2 cells; --keep-na" in data.notes[0]
    assert "Left out 1 of 3 rows" in data.notes[1]
    assert kept.y.tolist() == read(text, like=kept).y.tolist() == ["NA", "EU", "None"]
    assert kept.X["x"].isna().tolist() == [False, True, False]


def test_types_come_from_all_rows(read):
    data = read("x,z,label\n" + "1,1,a\n2,2,b\n" * 15_000 + "2.5,007,a\n")
    assert data.X.iloc[[0, -1]].to_numpy().tolist() == [[1.0, "1"], [2.5, "007"]]


def test_the_first_row_of_data_is_no_header_even_if_it_is_odd(read):
    assert read("dose,n\n<5,1\n6,2\n7,3\n8,4\n", None).X["dose"].tolist() == ["<5", "6", "7", "8"]


@pytest.mark.parametrize(
    ("text", "message", "options", "value"),
    [
        ("x;label\n1,234;a\n", "line 2.*'1,234'.*--decimal", {"decimal": ","}, 1.234),
        ("x,label\n01/02/2024,a\n", "line 2.*--day-first", {"day_first": True}, datetime.datetime(2024, 2, 1)),
        ("x,label\n1.5,a\n2.5,b\nabout 3,a\n", "line 4.*'about 3'.*--text", {"text": "x"}, "1.5"),
    ],
)
def test_real_ambiguity_names_the_option_that_settles_it(read, text, message, options, value):
    with pytest.raises(InputError, match=message):
        read(text)
    assert read(text, **options).X["x"][0] == value


@pytest.mark.parametrize(
    ("earlier", "later", "value"),
    [
        ("21/01/2024", "01/02/2024", datetime.datetime(2024, 2, 1)),
        ("01/21/2024", "01/02/2024", datetime.datetime(2024, 1, 2)),
        ('"1,5"', '"1,234"', 1.234),
        ("1.5", '"1,234"', 1234),
        ("007", "10", "10"),
        ("1.5 kg", "2", 2),
    ],
)
def test_a_later_file_is_read_as_the_first_was(read, earlier, later, value):
    first = read(f"x,label\n{earlier},a\n")
    assert read(f"X ,label\n{later},a\n", like=first).X["x"][0] == value


@pytest.mark.parametrize(
    ("earlier", "later"), [("1.5 kg", "900 g"), ("0.5", "5%"), ("5%", "0.5"), ("2024-01-13", "45304")]
)
def test_a_later_file_in_other_units_is_refused(read, earlier, later):
    first = read(f"x,label\n{earlier},a\n")
    with pytest.raises(InputError, match=f"line 2: the column 'x' holds '{later}'"):
        read(f"x,label\n{later},a\n", like=first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "a header but no rows"),
        ("x,lable\n1,a\n", "no column 'label'. Did you mean 'lable'"),
        ("x,label\n1,a\n2,5,b\n", "line 3: there are 3 cells"),
        ('x,label\n1,"a\n2,b\n', "line 2: the quotation marks"),
        ("x,label\n5%,a\n0.06,b\n", "line 3.*the unit '%'"),
        ("x,label\n" + "".join(f"1,n{row}\n" for row in range(60)), "60 different labels in 60 rows"),
        ("x,label\n1,\n", "No row .* has a value for 'label'"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_bad_cell_in_a_column_that_is_not_asked_for_does_no_harm(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.5,1\n2.5,2\nabout 3,3\n")
    assert read_table(tmp_path / "a.csv", needed=["Y"], only=True).frame.to_dict("list") == {"y": [1, 2, 3]}


def test_too_many_cells_are_refused(read, monkeypatch):
    monkeypatch.setattr(table_rows, "MAX_CELLS", 20)
    with pytest.raises(InputError, match="more than 20 cells"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("values", "classes"), [([0, 1] * 9, True), (list(range(26)) * 3, True), ([0.5, 1] * 9, False), (range(18), False)]
)
def test_the_task_is_announced_and_can_be_overridden(read, values, classes):
    text = "x,label\n" + "".join(f"1,{value}\n" for value in values)
    assert read(text).notes[-1].startswith("Classifying" if classes else "Regressing")
    assert read(text).reading.classify is classes
    assert (read(text, classify=not classes).y.dtype.kind == "f") is classes


@pytest.mark.parametrize("form", ["Yes", "yes.", "ｙｅｓ"])
def test_labels_that_differ_only_in_form_are_pointed_out(read, form):
    assert f"{form!r}, 'yes' differ only in letter case" in read(f"x,label\n1,{form}\n2,yes\n3,no\n").notes[-1]


def test_another_column_never_makes_a_plain_number_a_thousand_times_larger(read):
    data = read('mass,doors,label\n2.375,"2,4",a\n4.625,"3,5",b\n')
    assert data.X["mass"].tolist() == [2.375, 4.625]
    assert "points in 'mass' as decimal" in data.notes[0]
    for separator in ";\t":
        text = "mass;doors;label\n2.375;2,4;a\n".replace(";", separator)
        with pytest.raises(InputError, match="'mass' holds '2.375'.*--decimal"):
            read(text)
        assert read(text, decimal=",").X["mass"][0] == 2375


def test_each_column_keeps_the_mark_that_it_had_in_training(read):
    first = read('a,b,label\n"1.000,5",0.5,x\n')
    assert read('a,b,label\n2.375,"2,375",x\n', like=first).X.to_numpy().tolist() == [[2375, 2375]]
    assert read('a,b,label\n"2,375",0.25,x\n', like=first).X.to_numpy().tolist() == [[2.375, 0.25]]


def test_a_format_1_model_has_one_mark_for_the_whole_file(read):
    reading = read("mass;doors;label\n0.5;0.5;a\n").reading
    old = replace(reading, table=replace(reading.table, marks={}, separator=None, legacy=True))
    assert read("mass;doors;label\n2.375;2,4;a\n", like=old).X["mass"][0] == 2375


@pytest.mark.parametrize("mark", ".,")
def test_class_codes_keep_their_digits(read, mark):
    first = read("x;label\n1;2.1\n2;2.10\n3;2.20\n4;3.0\n".replace(".", mark), classify=True)
    assert first.y.tolist() == ["2.1", "2.10", "2.20", "3"]
    assert read("x,label\n1,2.10\n2,2.2\n", like=first).y.tolist() == ["2.10", "2.20"]


def test_labels_by_option_are_categories_so_that_a_model_takes_them_as_labels(read, tmp_path):
    text = "floor,region,town,label\n1,NA,Oslo,a\n2,EU,Rome,b\n"
    X = read(text, text=["floor", "town"], keep_na=True).X
    assert (X.dtypes == "category").tolist() == [True, True, False]
    (tmp_path / "more.csv").write_text(text.replace("\n1,", "\n7,"))
    joined = hkm.read([tmp_path / "table.csv", tmp_path / "more.csv"], "label", text="floor").X["floor"]
    assert joined.cat.categories.tolist() == ["1", "2", "7"]


def test_samples_whose_names_count_down_keep_their_order_with_a_note(read):
    data = read("t2,t1,t0,label\n5,6,7,a\n7,8,9,b\n", kind="series")
    assert data.X[0].ravel().tolist() == [5, 6, 7]
    assert "count down from 't2' to 't0'" in data.notes[-1]


def test_a_table_of_only_the_target_says_what_it_lacks(read):
    with pytest.raises(InputError, match="no column of inputs"):
        hkm.HKMRegressor().fit(*read("label\n0.5\n1.5\n2.5\n"))
