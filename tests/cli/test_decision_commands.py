import json
import re

import numpy as np
import pandas as pd
import pytest
from oracles.commands import LOW, refusal, rows, run
from oracles.toys import marked_images
from PIL import Image

import hkm


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(240, 2)).round(3), columns=["age", "force"])
    frame["day"] = pd.date_range("2024-01-01", periods=240)[::-1].strftime("%d.%m.%Y")
    rust, dent = frame["age"] > 0, frame["force"] > 0.5
    frame.assign(grade=np.where(frame["age"] + rng.normal(size=240) > 1, "<b>bad", "good")).to_csv(
        folder / "a.csv", index=False
    )
    frame.assign(dent=dent * 1, rust=np.where(rust, "x", "")).to_csv(folder / "columns.csv", index=False)
    cells = np.select([rust & dent, rust, dent], ["Rust ; dent", "rust", "dent;"], "")
    frame.assign(faults=cells).to_csv(folder / "cells.csv", index=False)
    return folder, pd.DataFrame({"dent": dent * 1, "rust": rust * 1})


def test_recall_is_stored_printed_and_can_be_moved(parts, tmp_path):
    data, model, page = parts[0] / "a.csv", tmp_path / "m.hkm", tmp_path / "r.html"
    fit = ["fit", data, "--target", "grade", "-o", model, *LOW]
    said = run(*fit, "--recall", "<B>bad=90%", "--test", data, "--report", page).stdout
    assert re.search(r"Threshold for <b>bad .*finds 9\d\.\d%.*false alarms on \d", said) and "Left-out AUC" in said
    facts, loaded = json.loads(run("info", model, "--json").stdout), hkm.load(model)
    assert facts["validation_metrics"] == loaded.validation_metrics_ and loaded.recall == {"<b>bad": 0.9}
    assert facts["operating_points"]["<b>bad"]["threshold"] == loaded.operating_points_["<b>bad"].threshold
    predicted = [row["prediction"] for row in rows(run("predict", model, data, "--proba"))]
    assert predicted == loaded.predict(hkm.read(data, like=loaded).X).tolist()
    keen, lax = (
        json.loads(run("evaluate", model, data, "--json", *more).stdout) for more in ([], ["--recall", "<b>bad=.3"])
    )
    assert keen["recall"]["<b>bad"] > 0.85 > 0.6 > lax["recall"]["<b>bad"] and keen["auc"] == lax["auc"]
    text = page.read_text("utf-8")
    assert "<b>bad" not in text
    assert all(
        part in text for part in ('id="roc"', 'id="precision-recall"', 'class="chosen"><th>90%', 'id="mistakes"')
    )
    assert "the classes are" in refusal(*fit, "--recall", "worse=0.9") and "such as" in refusal(
        *fit, "--recall", "good=9"
    )


def test_ordered_by_judges_the_latest_rows_and_keeps_the_column(parts, tmp_path):
    fit = ["fit", parts[0] / "a.csv", "--target", "force", "-o", tmp_path / "m.hkm", *LOW, "--ordered-by"]
    assert "no better than guessing" in run(*fit, "Day").stderr
    model = hkm.load(tmp_path / "m.hkm")
    assert model.validation_predictions_.rows.tolist() == list(range(72)) and "day" in model.feature_names_in_
    assert "numbers or dates" in refusal(*fit, "grade") and "no column 'when'" in refusal(*fit, "when")


def test_tags_read_alike_from_columns_and_from_cells(parts, tmp_path):
    (folder, expected), model = parts, tmp_path / "m.hkm"
    pd.testing.assert_frame_equal(hkm.read(folder / "columns.csv", ["dent", "rust"], tags=True).y, expected)
    pd.testing.assert_frame_equal(hkm.read(folder / "cells.csv", "faults", tags=True).y, expected)
    assert len(set(hkm.read(folder / "cells.csv", "faults").y)) == 3  # without the option they are classes
    said = run(
        "fit", folder / "cells.csv", "--target", "faults", "--tags", "-o", model, *LOW, "--report", tmp_path / "r.html"
    )
    assert "Found 2 tags" in said.stderr and "Each tag" in (tmp_path / "r.html").read_text("utf-8")
    found = rows(run("predict", model, folder / "a.csv", "--proba"))
    assert (
        np.mean(
            [row["prediction"] == ";".join(expected.columns[tags > 0]) for row, tags in zip(found, expected.values)]
        )
        > 0.9
    )
    assert (
        json.loads(run("evaluate", model, folder / "cells.csv", "--json").stdout)["per_class"]["dent"]["recall"] > 0.9
    )


@pytest.mark.parametrize(
    ("text", "targets", "message"),
    [
        ("x,a,b\n1,1,0\n2,,1\n3,0,1\n", ["a", "b"], "'a'.*example 2 it is empty"),
        ("x,a,b\n1,1,0\n2,2,1\n", ["a", "b"], "has '2'"),
        ("x,a\n1,rust\n2,NA\n3,dent\n", "a", "example 2 are 'NA'"),
        ("x,a\n1,0\n2,1\n", "a", "two tags or more"),
    ],
)
def test_unclear_tags_are_refused(tmp_path, text, targets, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(hkm.InputError, match=message):
        hkm.read(tmp_path / "a.csv", targets, tags=True)


def test_a_list_of_images_with_tags_and_dates(tmp_path):
    images, kinds = marked_images(45)
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{row}.png")
    tags = np.array(["down", "across", "down|across"])[kinds]
    pd.DataFrame({"file": [f"{row}.png" for row in range(45)], "tags": tags, "week": np.arange(45)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    options = ["--target", "tags", "--tags", "--ordered-by", "week", "--symmetry", "none", *LOW]
    run("fit", tmp_path / "a.csv", "-o", tmp_path / "m.hkm", *options)
    assert hkm.load(tmp_path / "m.hkm").validation_predictions_.rows.min() > 28
    assert rows(run("predict", tmp_path / "m.hkm", tmp_path / "2.png"))[0]["prediction"] == "across;down"
    assert "2.png (down)" in run("explain", tmp_path / "m.hkm", tmp_path / "2.png", "--no-evidence").stdout


def test_targets_go_by_name_and_one_tags_recall_leaves_the_others(tmp_path):
    rng, table, model = np.random.default_rng(0), tmp_path / "parts.csv", tmp_path / "m.hkm"
    frame = pd.DataFrame(rng.normal(size=(120, 2)), columns=["a", "b"])
    frame.assign(rust=frame.a > 0, dent=frame.b + rng.normal(size=120) > 1).to_csv(table, index=False)
    run("fit", table, "--tags", "--target", "rust", "--target", "dent", "--recall", "dent=0.9", "-o", model, *LOW)
    swapped = run("evaluate", model, table, "--target", "dent", "--target", "rust")
    assert swapped.stdout == run("evaluate", model, table).stdout
    assert "Name them all" in refusal("evaluate", model, table, "--target", "rust")
    usual, moved = (run("predict", model, table, *more).stdout for more in ([], ["--recall", "rust=0.5"]))
    assert usual.count("dent") == moved.count("dent") and usual.count("rust") > moved.count("rust")
