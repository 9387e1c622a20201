import errno
import json
import os
import signal
import subprocess
import sys
import time
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from hkm.cli import app
from hkm.kernels import NetworkKernel
from hkm.kernels.exact.recursion import Recursion
from hkm.layers import Conv, Dense, Flatten, Network, Relu, myrtle
from hkm.store import matrix_file

posix = pytest.mark.skipif(os.name != "posix", reason="it sends signals")
COMMAND = ["gram", "X.npy", "--network", "myrtle5", "-o", "K.npy"]
UNFINISHED = "K.npy.unfinished"


@pytest.fixture(autouse=True)
def X(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X := np.random.default_rng(0).normal(size=(11, 8, 8, 3)).astype(np.float32))
    return X


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(Recursion, "tile_size", lambda self, A: 3)
    monkeypatch.setattr(matrix_file, "_SAVE_SECONDS", 0)


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    assert not result.stdout
    return result.stderr


def read(name):
    with open(name, "rb") as file:
        return file.read()


def describe(network):
    with open("net.json", "w", encoding="utf-8-sig") as file:
        file.write(network.to_json())
    return NetworkKernel(network)


def fill_the_disk(monkeypatch, *, after=20):
    """Run the command on a disk that fills up in the middle of a write."""
    write, calls = matrix_file.MatrixFile._write, iter(range(after))

    def failing(self, at, content):
        if next(calls, None) is None and at < self.end:
            write(self, at, b"\xff" * (len(content) // 2))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(self, at, content)

    with monkeypatch.context() as patch:
        patch.setattr(matrix_file.MatrixFile, "_write", failing)
        assert "No space left on device. Once" in run(*COMMAND, status=2)


def test_writes_what_the_library_computes(X, small_tiles):
    run(*COMMAND, "--memory", "1MB")
    np.save("expected.npy", NetworkKernel(myrtle(5))(X))
    assert read("K.npy") == read("expected.npy")
    np.save("Y.npy", X[:4].astype(float) + 1)
    run(*COMMAND, "Y.npy", "--get", "ntk, nngp", "--dtype", "float64")
    expected = NetworkKernel(myrtle(5), dtype="float64").both(X, X[:4].astype(float) + 1)
    assert np.array_equal(np.load("K.npy"), expected[::-1])
    assert sorted(os.listdir()) == ["K.npy", "X.npy", "Y.npy", "expected.npy"]


def test_reads_image_files_and_grey_arrays(small_tiles):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 9), np.uint8)
    os.mkdir("images")
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(f"images/{number}.png")
    np.save("X.npy", pixels)
    kernel = NetworkKernel(myrtle(5), input_shape=(8, 9, 1))
    assert "--divide-by 255" in run(*COMMAND)
    assert np.array_equal(np.load("K.npy"), kernel(pixels))
    run("gram", "images", *COMMAND[1:], "--divide-by", "255")
    assert np.array_equal(np.load("K.npy"), kernel(pixels / 255, pixels / 255))
    Image.fromarray(pixels[0, :4]).save("images/odd.png")
    assert "odd.png has (4, 9, 1)" in run("gram", "images", *COMMAND[2:], status=2)


def test_reads_signals_and_flat_rows(X):
    signals, kernel = X.reshape(11, 64, 3), describe(Network([Conv(3), Relu(), Flatten()]))
    np.save("X.npy", signals)
    assert "a signal of 64 x 3" in run(*COMMAND, "--network", "net.json", "--kind", "series")
    assert np.array_equal(np.load("K.npy"), kernel.set_params(input_shape=(64, 3))(signals))
    np.save("X.npy", X.reshape(11, -1))
    run(*COMMAND, "--input-shape", "8,8,3")
    assert np.array_equal(np.load("K.npy"), NetworkKernel(myrtle(5))(X))


def test_reads_tables_by_column_name(X):
    rows, kernel = X[:, 0, 0].round(3), describe(Network([Dense(), Relu()]))
    table = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(label=list("xyxyxyxyxyx"))
    table.to_csv("one.csv", index=False)
    table.iloc[:4, ::-1].to_csv("two.csv", index=False)
    command = ["gram", "one.csv", "two.csv", "--network", "net.json", "-o", "K.npy"]
    assert "'label'" in run(*command, status=2)
    run(*command, "--target", "label")
    np.testing.assert_allclose(np.load("K.npy"), kernel(rows, rows[:4]), atol=1e-6)
    table[:3].drop(columns="label").to_csv("two.csv", index=False)
    assert "columns 'a', 'b', 'c'." in run(*command, "--target", "label")
    np.testing.assert_allclose(np.load("K.npy"), kernel(rows, rows[:3]), atol=1e-6)


@pytest.mark.parametrize("columns", [["a", "b", "c"], None])
@pytest.mark.parametrize("saves", [1, 2])
def test_the_row_numbers_of_pandas_are_no_input(X, columns, saves):
    rows, kernel = X[:, 0, 0].round(3), describe(Network([Dense(), Relu()]))
    pd.DataFrame(rows, columns=columns).to_csv("one.csv")
    if saves == 2:
        pd.read_csv("one.csv").to_csv("one.csv", index=False)
    assert "Left out the first column" in run("gram", "one.csv", "--network", "net.json", "-o", "K.npy")
    np.testing.assert_allclose(np.load("K.npy"), kernel(rows), atol=1e-6)


def test_says_which_pixels_are_not_scaled(X):
    np.save("bytes.npy", np.ones(X.shape, np.uint8))
    assert "pixels of bytes.npy" in run(*COMMAND, "bytes.npy")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--network", "myrtle6"], "Did you mean"),
        (["--network", "X.npy"], "not valid JSON"),
        (["--network", "net.json"], "Add GlobalPool()"),
        (["--get", "nngp,gram"], "--get must be"),
        (["--dtype", "half"], "--dtype must be"),
        (["--input-shape", "big"], "--input-shape takes"),
        (["-o", "X.npy"], "reads that file"),
        (["-o", "nowhere/K.npy"], "does not exist"),
        (["-o", "K.csv"], "must end in .npy"),
        (["small.npy"], "one shape"),
        (["huge.npy"], "Item 3 of huge.npy"),
    ],
)
def test_mistakes_leave_nothing_behind(X, more, message):
    describe(Network([Conv(3)]))
    np.save("small.npy", X[:, :6])
    np.save("huge.npy", X[:3] * np.array([1, 1, 1e300])[:, None, None, None])
    before = sorted(os.listdir())
    assert message in run(*COMMAND, *more, status=2)
    assert sorted(os.listdir()) == before


def test_refuses_a_matrix_that_the_disk_cannot_hold(monkeypatch):
    monkeypatch.setattr(matrix_file.shutil, "disk_usage", lambda path: namedtuple("usage", "free")(100))
    assert "needs 612 bytes" in run(*COMMAND, status=2)
    assert os.listdir() == ["X.npy"]


def test_goes_on_after_a_full_disk(X, small_tiles, monkeypatch):
    np.save("K.npy", [7])
    fill_the_disk(monkeypatch)
    assert np.load("K.npy") == [7]
    with pytest.raises(ValueError):
        np.load(UNFINISHED)
    assert "Going on from tile 3 of 10" in run(*COMMAND, "--threads", "2")
    assert np.array_equal(np.load("K.npy"), NetworkKernel(myrtle(5))(X))


def test_notices_what_has_changed(X, small_tiles, monkeypatch):
    fill_the_disk(monkeypatch)
    work = read(UNFINISHED)
    assert "another dtype" in run(*COMMAND, "--dtype", "float64", status=2)
    assert "another network" in run(*COMMAND, "--network", "myrtle7", status=2)
    assert "another --get" in run(*COMMAND, "--get", "ntk", status=2)
    assert "another set of inputs" in run(*COMMAND, "X.npy", status=2)
    X[-1, -1, -1, -1] += 1
    np.save("X.npy", X)
    assert "another set of inputs" in run(*COMMAND, status=2)
    assert read(UNFINISHED) == work
    os.truncate(UNFINISHED, 700)
    assert "damaged" in run(*COMMAND, status=2)
    run(*COMMAND, "--restart")
    assert np.array_equal(np.load("K.npy"), NetworkKernel(myrtle(5))(X))


def test_names_a_change_of_tiles(X, small_tiles, monkeypatch):
    fill_the_disk(monkeypatch)
    monkeypatch.setattr(Recursion, "tile_size", lambda self, A: 4)
    assert "another tile size" in run(*COMMAND, status=2)


def test_notices_inputs_that_change_while_it_runs(X, small_tiles, monkeypatch):
    count_tile = matrix_file.MatrixFile.count_tile

    def meddle(self):
        np.load("X.npy", mmap_mode="r+")[-1] = 0
        count_tile(self)

    with monkeypatch.context() as patch:
        patch.setattr(matrix_file.MatrixFile, "count_tile", meddle)
        assert "inputs changed" in run(*COMMAND, status=2)
    np.save("X.npy", X)
    assert "--restart" in run(*COMMAND, status=2)
    assert not os.path.exists("K.npy")


def start(seconds):
    command = [sys.executable, "-c", SLOW.replace("SECONDS", seconds), *COMMAND, "--threads", "2"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def tiles_done():
    return json.loads(read(UNFINISHED)[-512:] or '{"done": 0}')["done"] if os.path.exists(UNFINISHED) else 0


# The command, with tiles of one entry that each take SECONDS.
SLOW = """
import signal, time
from hkm.cli import main
from hkm.kernels.exact.recursion import Recursion
from hkm.kernels.tiling import TileWork
signal.signal(signal.SIGINT, signal.default_int_handler)
Recursion.tile_size, work = lambda self, A: 1, TileWork.__call__
TileWork.__call__ = lambda self, number: time.sleep(SECONDS) or work(self, number)
main()
"""


@posix
def test_real_kills_and_a_second_run_change_no_bit(X, monkeypatch):
    monkeypatch.setattr(Recursion, "tile_size", lambda self, A: 1)
    done = 0
    for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        with start("0.2 if number < 60 else 600") as process:
            try:
                while tiles_done() <= done and process.poll() is None:
                    time.sleep(0.02)
                assert "Another run is writing" in run(*COMMAND, "--restart", status=2)
                process.send_signal(number)
                assert process.wait(60) == status
            finally:
                process.kill()
        assert not os.path.exists("K.npy")
        assert done < tiles_done() < 66
        done = tiles_done()
    assert f"Going on from tile {done} of 66" in run(*COMMAND)
    assert np.array_equal(np.load("K.npy"), NetworkKernel(myrtle(5))(X))


@posix
def test_ctrl_c_does_not_wait_for_running_tiles():
    with start("600 if number else 0.6") as process:
        try:
            while not tiles_done() and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read().splitlines()[1:]) == (130, ["Interrupted."])
        finally:
            process.kill()


def test_a_stop_just_before_the_renaming_loses_nothing(X, small_tiles, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(matrix_file.Path, "replace", stop)
        run(*COMMAND, status=130)
    assert "Going on from tile 10 of 10" in run(*COMMAND)
    assert np.array_equal(np.load("K.npy"), NetworkKernel(myrtle(5))(X))
