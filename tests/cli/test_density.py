import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles.densities import log_parzen
from PIL import Image
from typer.testing import CliRunner

import hkm
from hkm.cli import app

X = np.random.default_rng(0).random((40, 3)).round(3)


def run(*arguments):
    return CliRunner().invoke(app, ["density", *map(str, arguments)])


def answers(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(X, columns=["Wing span", "$\\nope$ cost, net", "z"])
    frame.insert(0, "name", [f"=bird{number}" for number in range(40)])
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_all_columns_of_numbers(table):
    result = run(table)
    assert answers(result).row.tolist() == list(range(1, 41))
    assert_allclose(answers(result).log_density, hkm.ParzenDensity().fit(X).score_samples(X), atol=1e-8)
    assert "Left out 'name'" in result.stderr


def test_options_reach_the_estimate(table):
    found = answers(run(table, "--columns", "Z, wing span", "--bandwidth", "0.3,0.5", "--window", "triangular"))
    assert_allclose(found.log_density, log_parzen(X[:, [2, 0]], X[:, [2, 0]], [0.3, 0.5], "triangular"), atol=1e-8)
    found = answers(run(table, "--columns", "z", "--bandwidth", "0.2", "--bounds", "0:", "--id", "name"))
    assert_allclose(found.log_density, np.log(2) + log_parzen(np.r_[X, -X][:, 2:], X[:, 2:], 0.2), atol=1e-8)
    assert found.name[0] == "'=bird0"
    found = answers(run(table, "--adaptive"))
    assert_allclose(found.log_density, hkm.ParzenDensity(adaptive=True).fit(X).score_samples(X), atol=1e-8)


def test_a_row_with_a_gap_keeps_its_place(tmp_path):
    (tmp_path / "gaps.csv").write_text("a;b\n1,5;2\nNA;3\n2,5;4\n")
    found = answers(run(tmp_path / "gaps.csv", "--bandwidth", "1")).log_density
    rows = np.array([[1.5, 2], [2.5, 4]])
    assert_allclose(found, np.insert(log_parzen(rows, rows, 1), 1, np.nan), atol=1e-8)


def test_a_dirty_column_that_is_not_asked_for_is_no_obstacle(tmp_path):
    (tmp_path / "t.csv").write_text("id,a,b\nx,0,about 3\n" + "".join(f"r{i},{i},{i}\n" for i in range(1, 30)))
    found, rows = answers(run(tmp_path / "t.csv", "--columns", "a", "--id", "id", "--bandwidth", "1")), np.c_[:30]
    assert_allclose(found.log_density, log_parzen(rows, rows, 1), atol=1e-8)
    assert found.id[0] == "x"


def test_a_long_array_goes_on_a_grid(tmp_path):
    x = np.random.default_rng(0).standard_normal(100_001)
    np.save(tmp_path / "x.npy", x)
    result = run(tmp_path / "x.npy", "--bandwidth", "0.1")
    assert "grid" in result.stderr
    assert_allclose(answers(result).log_density[:9], log_parzen(x[:, None], x[:9, None], 0.1), atol=1e-5)


@pytest.mark.parametrize("columns", ['"$\\nope$ cost, net"', 'z,"$\\nope$ cost, net"'])
def test_plots_take_names_as_plain_text(table, tmp_path, columns):
    result = run(table, "--columns", columns, "--plot", tmp_path / "plot.png", "-o", tmp_path / "out.csv")
    assert (result.exit_code, result.stdout) == (0, "")
    assert len(pd.read_csv(tmp_path / "out.csv")) == 40
    red, _, blue = np.asarray(Image.open(tmp_path / "plot.png").convert("RGB"), int).T
    assert np.mean(blue > red + 10) > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--columns", "wingspam"], "Wing span"),
        (["--columns", "name"], "columns of numbers"),
        (["--plot", "plot.png"], "one or two columns"),
        (["--columns", "z", "--plot", "plot.txt"], ".png"),
        (["--bandwidth", "wide"], "scott"),
        (["--bounds", "0-1"], "0:1"),
        (["--bounds", "0.5:1"], "values run from"),
        (["-o", "table.csv"], "reads that file"),
    ],
)
def test_mistakes_are_one_message(table, monkeypatch, arguments, message):
    monkeypatch.chdir(table.parent)
    result = run(table, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert [path.name for path in table.parent.iterdir()] == ["table.csv"]
