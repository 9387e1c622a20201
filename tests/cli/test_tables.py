import io
import json

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from hkm.cli import app


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def test_a_table_from_fit_to_predictions_for_a_file_saved_another_way(tmp_path):
    random, model = np.random.default_rng(0), tmp_path / "model.hkm"
    table = pd.DataFrame({"length": random.normal(size=100).round(2), "site": random.choice(["007", "010"], 100)})
    table["grade"] = np.where((table["length"] > 0) == (table["site"] == "007"), "=good", "bad")
    table.loc[:4, "grade"] = None
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "train.csv")
    fit = run("fit", tmp_path / "train.csv", "--target", "Grade", "--effort", "low", "-o", model)
    assert "Left out 5 of 100 rows" in fit.stderr
    assert "Classifying" in fit.stderr
    assert "'unnamed 1' (identifier)" in fit.stdout

    (tmp_path / "new.csv").write_text("Site;tag;Length\n007;03;1,5\n10;02;1,5\nnew;01;\n010;00;-1\n")
    output = pd.read_csv(io.StringIO(run("predict", model, tmp_path / "new.csv", "--id", "tag").stdout), dtype=str)
    assert output["tag"].tolist() == ["03", "02", "01", "00"]
    assert output["prediction"][[0, 1, 3]].tolist() == ["'=good", "bad", "'=good"]
    figures = json.loads(run("evaluate", model, tmp_path / "train.csv", "--json").stdout)
    assert figures["examples"] == 95
    assert figures["accuracy"] > 0.95
