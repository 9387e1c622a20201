"""`hkm fit --detect`, and the other commands on a detector."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from oracles.commands import LOW, refusal, rows, run
from PIL import Image

import hkm


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for folder, count in {"train/good/mon": 10, "train/good/tue": 10, "test/good": 3, "test/<cut>": 4}.items():
        (home / folder).mkdir(parents=True)
        for number, image in enumerate(rng.normal(140, 5, (count, 48, 48))):
            image[36, 8:30] -= 70 * ("cut" in folder)
            Image.fromarray(image.astype(np.uint8)).save(home / folder / f"{number}.png")
    return home


@pytest.fixture(scope="module")
def fitted(home):
    options = ("--known-bad", home / "test/<cut>", "--test", home / "test", "--report", home / "report.html")
    result = run("fit", home / "train/good", "--detect", "-o", home / "m.hkm", *options, *LOW, "--json")
    return json.loads(result.stdout)


def test_fit_info_and_the_report(home, fitted):
    assert (fitted["task"], fitted["examples"], fitted["known_bad"], fitted["gain"]) == ("detection", 20, 4, "ignore")
    assert fitted["validation_metrics"]["recall"] == fitted["test"]["recall"] == fitted["test"]["auc"] == 1
    assert "5.0% (95% interval" in run("info", home / "m.hkm").stdout
    page = (home / "report.html").read_text("utf-8")
    assert "Anomalies found in the test data: 4" in page
    assert "&lt;cut&gt;" in page
    assert "<cut>" not in page


def test_predict_evaluate_and_locate_agree_with_python(home, fitted):
    model = hkm.load(home / "m.hkm")
    X = hkm.read(home / "test", like=model).X
    found = rows(run("predict", home / "m.hkm", home / "test"))
    assert [row["prediction"] == "normal" for row in found] == (model.predict(X) > 0).tolist()
    np.testing.assert_allclose([float(row["score"]) for row in found], model.score_samples(X), rtol=1e-5)
    assert json.loads(run("evaluate", home / "m.hkm", home / "test", "--json").stdout) == fitted["test"]
    assert "AUC                0.000" in run("evaluate", home / "m.hkm", home / "test", "--normal", "<cut>").stdout
    run("locate", home / "m.hkm", home / "test/<cut>", "-o", home / "maps", "--spots", 1)
    spots = pd.read_csv(home / "maps/spots.csv")
    assert (spots.prediction == "anomaly").all()
    assert (abs(spots.y - 36) <= 6).all()


@pytest.mark.filterwarnings("ignore:A share of")
def test_subfolders_as_groups_and_classes_that_only_judge(home):
    fit = ("--detect", "-o", home / "other.hkm", *LOW)
    assert "2 groups" in run("fit", home / "train/good", *fit, "--leave-out-by", "subfolder").stderr
    assert "The 4 of '<cut>' only judge" in run("fit", home / "test", *fit).stderr
    assert hkm.load(home / "other.hkm").n_examples_ == 3


def test_a_table_with_labels_and_another_threshold(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=105), "b": rng.normal(size=105), "fault": np.arange(105) // 100})
    table.loc[100:, "a"] += 20
    table.to_csv(data := tmp_path / "rows.csv", index=False)
    fit = ("fit", data, "--detect", "--target", "fault", "-o", model := tmp_path / "m.hkm")
    assert "Which of '0', '1' are good?" in refusal(*fit)
    run(*fit, "--normal", 0, "--report", tmp_path / "r.html")
    assert "Anomalies found among the known bad: 5" in (tmp_path / "r.html").read_text("utf-8")
    assert json.loads(run("evaluate", model, data, "--json").stdout)["per_class"]["1"]["flagged"] == 1
    flagged = [run("predict", model, data, "--false-alarms", share).stdout.count("anomaly") for share in (0.01, 0.5)]
    assert flagged[0] == 5 < flagged[1]


def test_one_recording_is_left_out_in_stretches(tmp_path):
    soundfile.write(path := tmp_path / "hum.wav", np.random.default_rng(0).normal(0, 0.1, 4000), 8000)
    fit = ("fit", path, "--detect", "--window", 128, "-o", tmp_path / "m.hkm", "--report", tmp_path / "r.html")
    assert "10 stretches" in run(*fit).stderr
    assert len(rows(run("predict", tmp_path / "m.hkm", path))) == 31


def test_a_report_from_python(tmp_path):
    X = np.random.default_rng(0).normal(size=(44, 32))
    X[-2:, 9] += 30
    model = hkm.HKMDetector(kind="series").fit(X[:40])
    hkm.write_report(model, tmp_path / "r.html", X=X[:40], test=(X[40:], [1, 1, -1, -1]))
    assert "Anomalies found in the test data: 2" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(hkm.InputError, match="1 for normal"):
        hkm.write_report(model, tmp_path / "r.html", test=(X[40:], [0, 0, 1, 1]))


def test_refusals_point_the_way(home, fitted):
    model, output = home / "m.hkm", ("-o", home / "no.hkm")
    assert "--detect" in refusal("fit", home / "test/good", *output)
    assert "--detect" in refusal("fit", home / "train", *output)
    assert "goes with --detect" in refusal("fit", home / "test", *output, "--false-alarms", 0.1)
    assert "does not go with --detect" in refusal("fit", home / "test", *output, "--detect", "--balance")
    assert "such as 0.05" in refusal("fit", home / "test", *output, "--detect", "--false-alarms", 5)
    assert "Did you mean 'good'" in refusal("evaluate", model, home / "test", "--normal", "goood")
    for command in (("explain",), ("predict", "--proba"), ("predict", "--novelty")):
        assert "is a detector" in refusal(*command, model, home / "test")


def test_a_good_folder_is_evaluated_and_a_column_of_labels_is_pointed_out(tmp_path):
    rng, model = np.random.default_rng(0), tmp_path / "m.hkm"
    (tmp_path / "good").mkdir()
    for number, image in enumerate(rng.integers(90, 110, (20, 32, 32), np.uint8)):
        Image.fromarray(image).save(tmp_path / "good" / f"{number}.png")
    run("fit", tmp_path / "good", "--detect", "-o", model, *LOW)
    assert json.loads(run("evaluate", model, tmp_path / "good", "--json").stdout)["false_alarms"] <= 0.1
    pd.DataFrame({"v": rng.random(40), "state": ["OK", "bad"] * 20}).to_csv(tmp_path / "lab.csv", index=False)
    assert "--target 'state'" in run("fit", tmp_path / "lab.csv", "--detect", "-o", model).stderr
