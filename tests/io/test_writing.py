import csv

import pytest

from hkm.io.writing import write_csv


def test_formulas_become_text_and_all_else_is_kept(tmp_path):
    formulas = ["=1+1", " =cmd|x", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    plain = ["-1", "+2.5e3", "-", "007", 'a,"b"\nc', "é", ""]
    write_csv(tmp_path / "a.csv", ["=head", "n"], [(cell, -0.5) for cell in formulas + plain])
    with open(tmp_path / "a.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=head", "n"], *([cell, "-0.5"] for cell in [f"'{cell}" for cell in formulas] + plain)]


def test_a_failure_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ["n"], ([1 / number] for number in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
