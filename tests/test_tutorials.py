"""The tutorials' commands run, and print the lines that the pages show."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hkm.cli import app

ROOT = Path(__file__).parents[1]
NUMBER = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?(?:e-\d+)?)")


def output_of(command, monkeypatch):
    program, *arguments = shlex.split(command)
    if program == "python":
        monkeypatch.setattr("sys.argv", arguments)
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        return ""
    if program == "cat":
        return Path(arguments[0]).read_text("utf-8")
    result = CliRunner().invoke(app, arguments)
    assert program == "hkm" and result.exit_code == 0, result.output
    return result.stdout


def agree(shown, printed):
    """In every word, and roughly in every number, since another processor fits a slightly different model."""
    ours, theirs = (NUMBER.split(" ".join(line.split())) for line in (shown, printed))
    if ours[::2] != theirs[::2]:
        return False
    return list(map(float, theirs[1::2])) == pytest.approx(list(map(float, ours[1::2])), rel=0.15, abs=0.1)


@pytest.mark.parametrize("name", ["parts", "sounds", "table"])
def test_tutorial(name, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text("utf-8")
    steps = re.split(r"^\$ ", "".join(re.findall(r"^```console\n(.*?)^```", page, re.M | re.S)), flags=re.M)[1:]
    monkeypatch.chdir(tmp_path)
    assert len(steps) >= 3
    for command, *shown in map(str.splitlines, steps):
        printed = output_of(command, monkeypatch)
        assert [line for line in shown if not any(agree(line, each) for each in printed.splitlines())] == [], printed
