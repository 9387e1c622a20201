"""The command line, run in this process."""

import csv
import io

from typer.testing import CliRunner

from hkm.cli import app

LOW = ("--effort", "low")


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def refusal(*arguments):
    return run(*arguments, status=2).stderr


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))
