import csv
import errno
import io
import os

import numpy as np
import pytest

import hkm
from hkm.io.writing import write_csv, write_rows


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


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_csv(path, ["n"], [[1]]),
        lambda path: write_rows(path, (1, 1), [np.ones((1, 1))], {"names": ["a"]}),
        lambda path: hkm.save(hkm.HKMClassifier(), path),
    ],
)
def test_a_full_disk_names_the_file(tmp_path, monkeypatch, write):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*result") as raised:
        write(tmp_path / "result")
    assert raised.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())


def test_another_files_error_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        write_csv(tmp_path / "a.csv", ["n"], ([(tmp_path / "absent").read_text()] for _ in range(1)))


@pytest.mark.parametrize(("terminal", "expected"), [(True, r"a\x1b[2J\x9b\u202e é"), (False, "a\x1b[2J\x9b\u202e\té")])
def test_control_characters_reach_a_pipe_but_not_a_terminal(monkeypatch, terminal, expected):
    class Output(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr("sys.stdout", output := Output())
    write_csv(None, [cell := "a\x1b[2J\x9b\u202e\té"], [[cell]])
    assert output.getvalue() == 2 * f"{expected}\n"
