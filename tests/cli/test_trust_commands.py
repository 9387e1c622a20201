import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from oracles.commands import LOW, refusal, rows, run
from oracles.toys import bursts, marked_images, uneven_noise
from PIL import Image

import hkm


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Image 7 is in the wrong class, image 59 is image 2 mirrored, and the last test image is image 5 turned."""
    folder, (X, y), (others, labels) = tmp_path_factory.mktemp("images"), marked_images(60), marked_images(3, 1)
    y[7], X[59], others[2] = 0, X[2].T, np.rot90(X[5])
    names = [f"train/{'abc'[label]}/slide{row // 10}/s{row // 10}_{row:02}.png" for row, label in enumerate(y)]
    for name, image in zip([*names, *(f"test/{'abc'[label]}/new.png" for label in labels)], [*X, *others]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    listing = {"file": names, "diagnosis": np.array(list("abc"))[y], "Patient": [f"0{row // 10}" for row in range(60)]}
    pd.DataFrame(listing).to_csv(folder / "list.csv", index=False)
    run("fit", folder / "train", "-o", folder / "m.hkm", *LOW)
    return folder


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("table"), uneven_noise(120)
    frame = pd.DataFrame({"cause": X[:, 0], "idle": X[:, 1], "site": np.arange(120) % 6, "y": y})
    frame.loc[0, "y"] = None
    frame.to_csv(folder / "a.csv", index=False)
    run("fit", folder / "a.csv", "--target", "y", "-o", folder / "m.hkm", *LOW, "--leave-out-by", "SITE")
    return folder


def same_split(groups, expected):
    return pd.factorize(groups)[0].tolist() == pd.factorize(np.array(expected))[0].tolist()


def test_fit_prints_the_estimate_beside_the_baseline_and_writes_the_report(folder, tmp_path):
    output = ["-o", tmp_path / "m.hkm", "--report", tmp_path / "r.html"]
    shown = run("fit", folder / "train", *output, "--test", folder / "test", "--no-examples", *LOW).stdout
    low, high = hkm.load(tmp_path / "m.hkm").validation_interval_
    assert f"(95% interval {low:.1%} to {high:.1%})" in shown and re.search("Guessing the commonest +35.0%", shown)
    assert "a/slide0/s0_07.png" in (tmp_path / "r.html").read_text("utf-8")
    assert b"s0_07" not in (tmp_path / "m.hkm").read_bytes()
    assert json.loads(run("info", tmp_path / "m.hkm", "--json").stdout)["holds_examples"] is False
    assert "--no-examples" in refusal("explain", tmp_path / "m.hkm", folder / "test")
    assert "--no-examples" in refusal("predict", tmp_path / "m.hkm", folder / "test", "--novelty")
    assert "both" in refusal("fit", folder / "train", "-o", tmp_path / "x", "--report", tmp_path / "x")
    assert "Cannot write" in refusal("fit", folder / "train", "-o", tmp_path / "x", "--report", tmp_path / "no/r.html")


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "subfolder"),
        ("train", r"(s\d+)_"),
        ("train", "^[^_]+"),
        ("list.csv", "patient", "--target", "diagnosis"),
    ],
)
def test_files_are_left_out_by_subfolder_pattern_or_column(folder, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("hkm.auto.head.first_alike", lambda gram, _: np.arange(len(gram)))
    result = run("fit", folder / arguments[0], "-o", tmp_path / "m.hkm", *LOW, "--leave-out-by", *arguments[1:])
    model = hkm.load(tmp_path / "m.hkm")
    assert "Leaving out 6 groups" in result.stderr
    assert same_split(model.training_.groups, [name.rpartition("/")[2][:2] for name in model.example_names_])


def test_a_tables_group_column_is_not_learned_from_nor_needed_later(table, tmp_path):
    model = hkm.load(table / "m.hkm")
    assert same_split(model.training_.groups, np.arange(1, 120) % 6)
    assert model.feature_names_in_.tolist() == ["cause", "idle"] and model.example_names_[0] == "row 2"
    (tmp_path / "new.csv").write_text("idle,cause\n0,-0.5\n0,900\n")
    near, far = rows(run("predict", table / "m.hkm", tmp_path / "new.csv", "--coverage", 0.8, "--novelty"))
    assert list(near) == ["row", "prediction", "lower", "upper", "novelty"]
    assert float(near["lower"]) < 100 + 10 * np.sin(-1.5) < float(near["upper"]) and float(far["novelty"]) == 100


def test_windows_of_a_long_table_and_series_in_rows_are_left_out_by_a_column(tmp_path):
    X, y = bursts(16)
    long = pd.DataFrame({"x": X.ravel(), "subject": np.arange(16).repeat(96) // 4, "label": y.repeat(96)})
    wide = pd.DataFrame(X).add_prefix("t").assign(subject=np.arange(16) // 4, label=y)
    for frame, more, expected in ((long, ["--window", 48], np.arange(32) // 8), (wide, [], np.arange(16) // 4)):
        frame.to_csv(tmp_path / "a.csv", index=False)
        options = ["--kind", "series", "--target", "label", "--leave-out-by", "subject", *more]
        run("fit", tmp_path / "a.csv", "-o", tmp_path / "m.hkm", *LOW, *options)
        model = hkm.load(tmp_path / "m.hkm")
        assert same_split(model.training_.groups, expected) and model.reading_.channels == 1
    run("explain", tmp_path / "m.hkm", tmp_path / "a.csv", "--plot", tmp_path / "e.svg", "--count", 0)
    assert (tmp_path / "e.svg").read_text().count("<image") == 16


def test_groups_that_cannot_be_meant_are_refused(folder, table, tmp_path):
    def by(what, *data):
        return refusal("fit", *(data or [folder / "train"]), "-o", tmp_path / "m.hkm", "--leave-out-by", what)

    assert "does not match a/slide0/s0_00.png" in by("patient")
    assert "nor a valid pattern" in by("*_")
    assert "the one group 'png'" in by("png")
    assert "CLASS/GROUP/FILE" in by("subfolder", folder / "test")
    assert "Did you mean 'site'?" in by("sitte", table / "a.csv", "--target", "y")
    assert "names the target" in by("site", table / "a.csv", "--target", "site")
    assert "is empty for row 1" in by("y", table / "a.csv", "--target", "cause")


def test_predict_prints_sets_and_novelty(folder):
    model, X = hkm.load(folder / "m.hkm"), hkm.read(folder / "test").X
    common = ["predict", folder / "m.hkm", folder / "test"]
    for more, coverage in (([], 0.9), (["--per-class"], 0.97)):
        table = rows(run(*common, "--coverage", coverage, "--novelty", *more))
        sets = model.predict_set(X, coverage, per_class=bool(more))
        assert [sorted(row["set"].split("|")) for row in table] == [model.classes_[held].tolist() for held in sets]
        assert all(row["set"].startswith(row["prediction"]) for row in table)
    assert [float(row["novelty"]) for row in table] == pytest.approx(model.novelty(X), abs=0.01)
    assert "such as 0.9" in refusal(*common, "--coverage", 90)
    assert "goes with --coverage" in refusal(*common, "--per-class")


def test_audit_lists_wrong_labels_and_copies(folder):
    command = ["audit", folder / "train", "--test", folder / "test", *LOW]
    found = json.loads(run(*command, "--json").stdout)
    assert [list(each.values())[:3] for each in found["labels"]] == [["a/slide0/s0_07.png", "a", "b"]]
    assert [list(each.values()) for each in found["duplicates"] + found["test_duplicates"]] == [
        ["c/slide5/s5_59.png", "c/slide0/s0_02.png", "mirrored", False],
        ["c/new.png", "c/slide0/s0_05.png", "turned"],
    ]
    lines = run(*command, "--top", 3).stdout.splitlines()
    assert lines[0] == "Likely wrong labels: 1 of 60" and lines[2].split()[:3] == ["a/slide0/s0_07.png", "a", "b"]
    assert lines[6] == "Copies among the examples: 1"


def test_explain_names_the_training_files_and_draws_the_evidence(folder, tmp_path):
    command = ["explain", folder / "m.hkm", folder / "test/b/new.png"]
    (found,) = json.loads(run(*command, "--json", "--count", 2, "--plot", tmp_path / "e.png").stdout)
    assert found["prediction"] == "b" and np.shape(found["evidence"]) == (6, 6)
    assert [(folder / "train" / each["name"]).parts[-3] for each in found["supporting"]] == ["b", "b"]
    assert np.asarray(Image.open(tmp_path / "e.png"))[..., :3].std() > 20
    assert found["supporting"][0]["name"] in run(*command, "--no-evidence").stdout.splitlines()[1]
    assert f"a blank input, which gets a lead of {found['blank']:.2f}" in run(*command).stdout
    assert "at most 48" in refusal("explain", folder / "m.hkm", folder / "train", "--plot", tmp_path / "e.png")


def test_explain_names_a_tables_columns(table, tmp_path):
    (tmp_path / "new.csv").write_text("idle,cause\n0,-0.5\n")
    command = ["explain", table / "m.hkm", tmp_path / "new.csv"]
    assert "  evidence: cause -" in run(*command, "--plot", tmp_path / "e.pdf").stdout
    assert list(json.loads(run(*command, "--json").stdout)[0]["evidence"]) == ["cause", "idle"]


def test_the_plot_says_what_its_colours_mean_and_has_no_bar_without_evidence(folder, table, tmp_path):
    from hkm.report.evidence import plot_evidence

    run("explain", folder / "m.hkm", folder / "test/b/new.png", "--plot", drawn := tmp_path / "e.svg")
    assert "Red: for the prediction" in drawn.read_text()
    model, X = hkm.load(table / "m.hkm"), pd.DataFrame({"cause": [0.5], "idle": [0.0]})
    plot_evidence(model, X, [(0, "some", np.array([1.0, 0])), (0, "none", np.zeros(2))], list(X), drawn)
    assert "Red: raises the prediction" in drawn.read_text()
    assert "cause" in drawn.read_text() and "idle" not in drawn.read_text()


def test_features_in_three_forms(folder, tmp_path):
    command = ["features", folder / "m.hkm", folder / "test"]
    expected = hkm.load(folder / "m.hkm").transform(hkm.read(folder / "test").X)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run(*command).stdout), index_col="file"), expected, rtol=1e-5)
    run(*command, "-o", tmp_path / "f.npy"), run(*command, "-o", tmp_path / "f.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "f.npy"), expected)
    with np.load(tmp_path / "f.npz") as file:
        assert file["names"].tolist() == ["a/new.png", "b/new.png", "c/new.png"] and (file["X"] == expected).all()
    assert ".csv, .npy or .npz" in refusal(*command, "-o", tmp_path / "f.xlsx")
    hkm.save(hkm.KNNClassifier().fit(expected, [0, 1, 1]), tmp_path / "knn.hkm")
    assert "needs a model from hkm fit" in refusal("features", tmp_path / "knn.hkm", folder / "test")
