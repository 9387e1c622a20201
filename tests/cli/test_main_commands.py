import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from sklearn import metrics
from typer.testing import CliRunner

import hkm
from hkm.cli import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def refusal(*arguments):
    result = run(*arguments, status=2)
    assert not result.stdout
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    return result.stderr


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def stripes(generator, period):
    waves = np.sin(2 * np.pi * (np.arange(16) / period + generator.random()))
    return np.clip(128 + 80 * waves + generator.normal(0, 10, (16, 16)), 0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for split, count in (("train", 10), ("test", 4)):
        for name, period in (("fine", 3), ("=coarse", 12), ("moyen é", 6)):
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(stripes(generator, period)).save(folder / split / name / f"{number}.png")
    run("fit", folder / "train", "-o", folder / "model.hkm", "--effort", "low")
    return folder


def test_fit_reports_what_it_chose_and_its_test_score(images, tmp_path):
    common = ["fit", images / "train", "-o", tmp_path / "m.hkm", "--effort", "low", "--test", images / "test"]
    report = json.loads(run(*common, "--json", "--symmetry", "flip", "--balance").stdout)
    assert (report["kind"], report["examples"], report["symmetry"], report["test"]["accuracy"]) == (
        "image",
        30,
        "flip",
        1,
    )
    assert hkm.load(tmp_path / "m.hkm").class_weight == "balanced"
    lines = dict(line.split("  ", 1) for line in run(*common, "--like", images / "model.hkm").stdout.splitlines())
    assert lines["Test accuracy"].strip() == "100.0%"
    assert hkm.load(tmp_path / "m.hkm").network_ == hkm.load(images / "model.hkm").network_


def test_predict_gives_what_the_model_gives_in_python(images, tmp_path):
    model, data = hkm.load(images / "model.hkm"), hkm.read(images / "test")
    result = run("predict", images / "model.hkm", images / "test", "--proba")
    table = rows(result)
    assert list(table[0]) == ["file", "prediction", "p_=coarse", "p_fine", "p_moyen é"]
    assert [row["prediction"] for row in table] == ["'=coarse"] * 4 + ["fine"] * 4 + ["moyen é"] * 4
    chances = np.array([list(row.values())[2:] for row in table], float)
    np.testing.assert_allclose(chances, model.predict_proba(data.X), rtol=1e-5)
    run("predict", images / "model.hkm", images / "test", "--proba", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8") == result.stdout
    one = images / "test/fine/0.png"
    assert rows(run("predict", images / "model.hkm", one)) == [{"file": one.as_posix(), "prediction": "fine"}]


def test_evaluate_counts_confusions_and_copes_with_missing_and_new_classes(images, tmp_path):
    shutil.copytree(images / "test/fine", tmp_path / "Fine")
    shutil.copy(images / "test/=coarse/0.png", tmp_path / "Fine/wrong.png")
    shutil.copytree(images / "test/fine", tmp_path / "other")
    result = run("evaluate", images / "model.hkm", tmp_path, "--json")
    figures = json.loads(result.stdout)
    assert (figures["accuracy"], figures["balanced_accuracy"]) == (4 / 9, 0.4)
    assert figures["per_class"]["fine"] == {"examples": 5, "recall": 0.8, "precision": 0.5, "f1": 8 / 13}
    assert [tuple(pair.values()) for pair in figures["confusions"]] == [("other", "fine", 4), ("fine", "=coarse", 1)]
    assert result.stderr == "Warning: The model has no class 'other', so 4 examples count as errors.\n"
    assert "fine -> =coarse" in run("evaluate", images / "model.hkm", tmp_path).stdout


def test_info(images):
    model = hkm.load(images / "model.hkm")
    facts = json.loads(run("info", images / "model.hkm", "--json").stdout)
    assert (facts["classes"], facts["holds_examples"]) == (model.classes_.tolist(), model.holds_examples_)
    shown = run("info", images / "model.hkm").stdout
    assert "Holds examples" in shown and str(model.network_) in shown


def test_mistakes_get_one_message(images, tmp_path):
    model, new = images / "model.hkm", tmp_path / "new.hkm"
    (tmp_path / "table.csv").write_text("a,b\n1,2\n3,4\n")
    shutil.copytree(images / "train/fine", tmp_path / "one/fine")
    assert "folder per class" in refusal("fit", images, "-o", new)
    assert "has no labels" in refusal("fit", images / "train/fine", "-o", new)
    assert "'fine'" in refusal("fit", tmp_path / "one", "-o", new)
    assert "--target. Its columns are 'a', 'b'" in refusal("fit", tmp_path / "table.csv", "-o", new)
    assert "--effort" in refusal("fit", images / "train", "-o", new, "--effort", "max")
    assert "no group" in refusal("fit", images / "train", "-o", new, "--symmetry", "round")
    assert "memory" in refusal("predict", model, images / "test", "--memory", "lots")
    assert "images are needed" in refusal("predict", model, tmp_path / "table.csv")
    assert "not an hkm model" in refusal("info", tmp_path / "table.csv")
    assert "reads that file" in refusal("fit", tmp_path / "table.csv", "--target", "b", "-o", tmp_path / "table.csv")
    assert not new.exists()


def test_an_unwritable_output_is_reported_before_the_data_is_read(tmp_path):
    assert "Cannot write" in refusal("fit", tmp_path / "no data", "-o", tmp_path / "no folder/m.hkm")


@pytest.mark.parametrize(
    ("failure", "status", "message"), [(KeyboardInterrupt, 130, "Interrupted"), (MemoryError, 1, "--memory")]
)
def test_a_fit_that_stops_leaves_the_old_model_whole(images, tmp_path, monkeypatch, failure, status, message):
    def stop(*arguments, **options):
        raise failure

    monkeypatch.setattr(hkm.HKMClassifier, "fit", stop)
    (tmp_path / "m.hkm").write_text("old")
    assert message in run("fit", images / "train", "-o", tmp_path / "m.hkm", status=status).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_damaged_image_is_named(images, tmp_path):
    shutil.copytree(images / "train", tmp_path / "train")
    broken = tmp_path / "train/fine/3.png"
    broken.write_bytes(broken.read_bytes()[:150])
    assert "3.png is damaged" in refusal("fit", tmp_path / "train", "-o", tmp_path / "m.hkm")


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{n:03}" for n in range(80)], "x": generator.uniform(0, 4, 80).round(3)})
    frame["colour"] = generator.choice(["red", "blue"], 80)
    frame["mass"] = frame.x + 5 * (frame.colour == "red")
    frame["size"] = -2 * frame.x
    return frame


def test_a_table_keeps_its_rows_ids_and_targets(table, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    model = tmp_path / "m.hkm"
    fitted = run(
        "fit", tmp_path / "a.csv", "-o", model, "--target", "Mass", "--target", "size", "--id", "id", "--decimal", ","
    )
    assert "Regressing" in fitted.stderr
    table.assign(mass="to do").iloc[::-1, ::-1].to_csv(tmp_path / "new.csv", index=False)
    predicted = pd.DataFrame(rows(run("predict", model, tmp_path / "new.csv", "--id", "ID"))).iloc[::-1]
    assert predicted["id"].tolist() == table["id"].tolist()
    y, estimates = table[["mass", "size"]], predicted[["prediction_mass", "prediction_size"]].astype(float)
    figures = json.loads(run("evaluate", model, tmp_path / "a.csv", "--json").stdout)
    assert figures["r2"] == pytest.approx(metrics.r2_score(y, estimates)) and figures["r2"] > 0.95
    assert figures["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, estimates), abs=1e-5)
    assert "is a regression" in refusal("predict", model, tmp_path / "a.csv", "--proba")


def test_plain_estimators_saved_in_python_work_too(table, images, tmp_path):
    model, inputs = tmp_path / "m.hkm", table[["size", "mass"]]
    table.to_csv(tmp_path / "a.csv", index=False)
    hkm.save(ridge := hkm.KernelRidgeClassifier().fit(inputs, table.colour), model)
    assert [row["prediction"] for row in rows(run("predict", model, tmp_path / "a.csv"))] == list(ridge.predict(inputs))
    assert (
        json.loads(run("evaluate", model, tmp_path / "a.csv", "--target", "colour", "--json").stdout)["accuracy"] == 1
    )
    assert "KernelRidgeClassifier(" in run("info", model).stdout

    X, y = hkm.read(images / "train")
    hkm.save(hkm.KNNClassifier(k=1).fit(np.asarray(X).reshape(30, -1), y), model)
    assert json.loads(run("evaluate", model, images / "train", "--json").stdout)["accuracy"] == 1
    assert "features" in refusal("predict", model, tmp_path / "a.csv", "--target", "colour", "--id", "id")


def test_a_channels_first_model_with_numbered_classes_reads_folders(images, tmp_path):
    X, y = hkm.read(images / "train")
    model = hkm.HKMClassifier(effort="low", channels_first=True).fit(
        np.moveaxis(np.asarray(X), 3, 1), 1 * (y == "fine")
    )
    hkm.save(model, tmp_path / "m.hkm")
    shutil.copytree(images / "test/fine", tmp_path / "test/1")
    shutil.copytree(images / "test/=coarse", tmp_path / "test/0")
    assert json.loads(run("evaluate", tmp_path / "m.hkm", tmp_path / "test", "--json").stdout)["accuracy"] == 1


def test_windows_of_sound_are_fitted_by_recording_and_predicted_with_their_starts(tmp_path, monkeypatch):
    generator, groups, fit = np.random.default_rng(0), [], hkm.HKMClassifier.fit

    def tone(pitch, rate):
        return 0.5 * np.sin(2 * np.pi * (pitch * np.arange(rate // 5) / rate + generator.random()))

    def watched(self, X, y, **options):
        groups.extend(options["groups"])
        return fit(self, X, y, **options)

    monkeypatch.setattr(hkm.HKMClassifier, "fit", watched)
    for name, pitch in (("low", 110), ("high", 430)):
        (tmp_path / "train" / name).mkdir(parents=True)
        for number in range(3):
            soundfile.write(tmp_path / f"train/{name}/{number}.wav", tone(pitch + number, 2000), 2000)
    run("fit", tmp_path / "train", "-o", tmp_path / "m.hkm", "--window", "50ms", "--effort", "low")
    assert groups == np.repeat(range(6), 4).tolist()
    soundfile.write(tmp_path / "new.wav", np.r_[tone(110, 8000), tone(430, 8000)], 8000)
    table = rows(run("predict", tmp_path / "m.hkm", tmp_path / "new.wav", "--hop", 200))
    found = [(row["start"], row["seconds"], row["prediction"]) for row in table]
    assert found == [("0", "0.0", "low"), ("200", "0.1", "low"), ("400", "0.2", "high"), ("600", "0.3", "high")]
    assert "works at 2,000 Hz" in refusal("predict", tmp_path / "m.hkm", tmp_path / "new.wav", "--rate", 8000)


def test_demo():
    assert json.loads(run("demo", "--json", "--effort", "low").stdout)["accuracy"] > 0.97


def test_help_imports_nothing_slow():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "hkm", "--help"], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "predict" in result.stdout and "typer" in imported
    assert not imported & {"numpy", "numba", "pandas", "sklearn", "rich.console", "PIL"}


def test_a_closed_pipe_ends_the_command_quietly(images):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "hkm", "info", images / "model.hkm"]
    result = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE)
    os.close(writing_end)
    assert (result.returncode, result.stderr) == (141, b"")


def test_like_learns_and_remembers_the_new_target(images, tmp_path):
    files = sorted((images / "train").glob("*/*.png"))
    ages = [len(file.parent.name) + 0.5 for file in files]
    pd.DataFrame({"file": files, "mass": np.linspace(900, 999, 30), "age": ages}).to_csv(
        tmp_path / "l.csv", index=False
    )
    common = ["fit", tmp_path / "l.csv", "--effort", "low", "--regress"]
    run(*common, "--target", "mass", "-o", tmp_path / "mass.hkm")
    run(*common, "--target", "age", "--like", tmp_path / "mass.hkm", "-o", tmp_path / "age.hkm")
    assert json.loads(run("evaluate", tmp_path / "age.hkm", tmp_path / "l.csv", "--json").stdout)["r2"] > 0.8


def test_flat_rows_are_not_one_image(images, tmp_path):
    np.savez(tmp_path / "flat.npz", X=np.zeros((40, 256), np.uint8))
    assert "(40, 256)" in refusal("predict", images / "model.hkm", tmp_path / "flat.npz")


def test_an_output_cannot_replace_a_training_image(images):
    assert "reads that file" in refusal("fit", images / "train", "-o", images / "train/fine/0.png")


def test_a_model_from_python_remembers_how_its_files_were_read(images):
    data = hkm.read(images / "train", nodata=128)
    model = hkm.HKMClassifier(effort="low").fit(data.X[::2], data.y[::2])
    later = hkm.read(images / "train", like=model).X
    np.testing.assert_array_equal(later, data.X)
    assert (np.asarray(later) != np.asarray(hkm.read(images / "train").X)).any()
    with pytest.raises(hkm.InputError, match="Unpack it"):
        model.predict(data)


def test_an_output_is_not_named_for_another_format(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test.csv").write_text("precious")
    model, data = images / "model.hkm", images / "test"
    assert "End the name in .hkm" in refusal("fit", data, "-o", "test.csv")
    assert "End the name in .html" in refusal("fit", data, "-o", "m.hkm", "--report", "report.pdf")
    assert "End the name in .html" in refusal("audit", data, "--report", "report.json")
    assert "End the name in .csv" in refusal("predict", model, data, "-o", "answers.XLSX")
    assert "End the name in .csv" in refusal("density", "test.csv", "-o", "density.png")
    assert os.listdir() == ["test.csv"] and (tmp_path / "test.csv").read_text() == "precious"
    run("predict", model, data, "-o", "answers.txt")


def test_a_dash_is_standard_output(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in ("predict", "features"):
        assert len(rows(run(command, images / "model.hkm", images / "test", "-o", "-"))) == 12
    assert "standard output" in refusal("fit", images / "train", "-o", "-")
    assert not os.listdir()


def test_data_in_place_of_the_model(images):
    for data in (images / "test", images / "test/fine/0.png"):
        assert "and then the data" in refusal("predict", data, images / "model.hkm")
    assert "and then the data" not in refusal("predict", images / "absent.hkm", images / "test")


def test_a_guessed_command_leads_to_the_real_one():
    assert "--report FILE" in refusal("report", "model.hkm")
    assert "hkm fit" in refusal("train")


def test_the_list_of_commands_has_whole_sentences():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


def test_a_target_without_a_name_is_called_a_column(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.random.default_rng(0).normal(size=(20, 2)), delimiter=",")
    assert "column '2'" in run("fit", tmp_path / "a.csv", "--target", 2, "-o", tmp_path / "m", "--effort", "low").stdout


def test_a_home_folder_that_cannot_be_written(images, tmp_path):
    (home := tmp_path / "home").touch()  # a file stops root too
    ordinary = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}

    def command(*arguments):
        environment = {**ordinary, "HOME": str(home), "_TYPER_COMPLETE_TEST_DISABLE_SHELL_DETECTION": "1"}
        return subprocess.run(
            [sys.executable, "-m", "hkm", *arguments], env=environment, capture_output=True, text=True
        )

    drawn = command("explain", images / "model.hkm", images / "test/fine/0.png", "--plot", tmp_path / "why.png")
    assert (drawn.returncode, drawn.stderr) == (0, "")
    refused = command("--install-completion", "bash")
    assert refused.returncode == 2 and refused.stderr.startswith(f"Error: {home}")


def test_a_damaged_chunk_is_counted_from_the_start_of_its_store(images, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr("hkm.cli.inputs._BATCH_ROWS", {"image": 4})
    monkeypatch.setattr("hkm.runtime.on_disk._LEAST_BLOCK_BYTES", 1)
    X = np.stack([stripes(np.random.default_rng(seed), 3) for seed in range(12)])
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(4, 16, 16))
    (tmp_path / "x.zarr/c/2/0/0").write_bytes(b"cut short")
    assert "Error: Items 8 to 11 of" in run("predict", images / "model.hkm", tmp_path / "x.zarr", status=2).stderr
