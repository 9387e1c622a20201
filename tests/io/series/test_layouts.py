"""Series as other programs lay them out: each gives the clean file's samples, or names the cause."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_array_equal

import hkm

SAMPLES = np.random.default_rng(0).normal(size=(60, 2)).round(2)
TIME = np.arange(60) / 10
CLEAN = pd.DataFrame({"time": TIME, "x": SAMPLES[:, 0], "y": SAMPLES[:, 1]})
ROWS = np.c_[np.arange(15) % 2 + 1, SAMPLES.reshape(15, 8)]


def read(path, frame, *arguments, header=True, **options):
    pd.DataFrame(frame).to_csv(path, index=False, header=header, sep="\t" if path.suffix == ".tsv" else ",")
    return hkm.read(path, *arguments, **options)


@pytest.mark.parametrize(
    ("frame", "header"),
    [
        (CLEAN.reset_index(names=""), True),
        (CLEAN.reset_index(), False),
        (CLEAN.assign(seconds_elapsed=TIME), True),
        (CLEAN[["x", "y"]].assign(millis=100 * TIME), True),
        (CLEAN.assign(time=TIME[[0, 2, 1, *range(3, 60)]]), True),
        (CLEAN.assign(label=1), True),
        (CLEAN[::-1], True),
        (CLEAN.rename(columns={"time": "t"})[::-1], True),
        (CLEAN.assign(time=pd.date_range("2024-01-01", periods=60, freq="h"))[::-1], True),
        (pd.DataFrame(SAMPLES.T), False),
    ],
)
def test_a_recording_is_its_channels_in_the_order_of_time(tmp_path, frame, header):
    frame.to_csv(tmp_path / "a.csv", index=False, header=header)
    data = hkm.read(tmp_path)
    assert_array_equal(data.X, [SAMPLES])
    assert_array_equal(hkm.read(tmp_path / "a.csv", like=data, labels=False).X, [SAMPLES])


@pytest.mark.parametrize("name", ["T", "time_left"])
def test_a_falling_channel_is_not_a_clock(tmp_path, name):
    frame = pd.DataFrame({"x": SAMPLES[:, 0], name: np.exp(-TIME).round(5)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(hkm.read(tmp_path).X, [frame])


def test_lost_rows_are_reported(tmp_path):
    CLEAN.drop(range(9, 30)).to_csv(tmp_path / "a.csv", index=False)
    data = hkm.read(tmp_path)
    assert "1 jump in 'time'" in " ".join(data.notes)
    assert data.reading.step == pytest.approx(0.1)


@pytest.mark.parametrize("window", [None, 15])
@pytest.mark.parametrize("parted_by", ["time", "id"])
def test_a_long_table_is_parted_where_the_label_or_id_changes_or_the_time_restarts(tmp_path, window, parted_by):
    frame = CLEAN.assign(label=np.repeat(["walk", "run"], 30))
    frame = frame.assign(**{parted_by: np.tile(TIME[:15], 4) if parted_by == "time" else np.arange(60) // 15})
    data = read(tmp_path / "a.csv", frame, kind="series", window=window, id="id" if parted_by == "id" else None)
    assert_array_equal(data.X, SAMPLES.reshape(4, 15, 2))
    assert (data.y.tolist(), data.starts.tolist()) == (["walk", "walk", "run", "run"], [0, 15, 30, 45])
    assert window is None or data.groups.tolist() == [0, 1, 2, 3]
    assert_array_equal(read(tmp_path / "b.csv", frame.drop(columns="label"), like=data).X, data.X)


def test_a_labelled_table_that_stands_newest_first_is_refused(tmp_path):
    with pytest.raises(hkm.InputError, match="newest first"):
        read(tmp_path / "a.csv", CLEAN.assign(label=np.repeat(["a", "b"], 30))[::-1], kind="series", window=10)


def test_the_window_tells_rows_of_series_from_one_recording(tmp_path):
    bare = read(tmp_path / "a.csv", np.c_[SAMPLES, -SAMPLES], header=False, kind="series", window=20)
    assert (bare.X.shape, bare.y) == ((3, 20, 4), None)
    rows = pd.DataFrame(np.tile(SAMPLES, 3)).add_prefix("t").assign(time=TIME, label=np.repeat(["a", "b"], 30))
    for window, shape in (("0.3s", (120, 3, 1)), (None, (60, 6, 1))):
        assert read(tmp_path / "b.csv", rows, kind="series", window=window, rate=10).X.shape == shape


@pytest.mark.parametrize(
    ("names", "series"),
    [
        ("ch1_t0 ch1_t1 ch1_t2 ch2_t0 ch2_t1 ch2_t2", [[0, 3], [1, 4], [2, 5]]),
        ("t0_dim0 t0_dim1 t1_dim0 t1_dim1 t2_dim0 t2_dim1", [[0, 1], [2, 3], [4, 5]]),
        ("2020-01 2020-02 2020-03 2021-01 2021-02 2021-03", [[0], [1], [2], [3], [4], [5]]),
        ("id jan feb mar", [[1], [2], [3]]),
    ],
)
def test_columns_are_found_by_name_in_later_files(tmp_path, names, series):
    frame = pd.DataFrame([range(len(names.split()))] * 2, columns=names.split())
    train = read(tmp_path / "a.csv", frame.assign(label=["a", "b"]), kind="series")
    assert train.X[0].tolist() == series
    assert (
        read(tmp_path / "b.csv", frame.iloc[:, ::-1].assign(age=50), like=train, labels=False).X[0].tolist() == series
    )


def test_another_channel_does_not_stand_in_for_a_missing_one(tmp_path):
    frame = pd.DataFrame(ROWS[:, 1:7], columns=["x0", "x1", "x2", "y0", "y1", "y2"])
    train = read(tmp_path / "a.csv", frame, kind="series")
    with pytest.raises(hkm.InputError, match="lacks the channel 'y0'"):
        read(tmp_path / "b.csv", frame.rename(columns=lambda name: name.replace("y", "z")), like=train)


def test_new_series_for_a_model_of_the_ucr_layout(tmp_path):
    train = read(tmp_path / "a.tsv", ROWS, header=False)
    for frame, header in ((ROWS * [0, *[1] * 8], False), (ROWS, True), (ROWS[:, 1:], True)):
        assert_array_equal(read(tmp_path / "b.tsv", frame, header=header, like=train, labels=False).X, train.X)
    assert_array_equal(read(tmp_path / "c.csv", ROWS[0, 1:], header=False, like=train, labels=False).X, train.X[:1])
    assert_array_equal(read(tmp_path / "d.csv", CLEAN[["time", "x"]], like=train, labels=False).X, [SAMPLES[:, :1]])
    spoiled = ROWS.astype(object)
    spoiled[0, 3] = "oops"
    with pytest.raises(hkm.InputError, match="first row of .* looks like samples"):
        read(tmp_path / "e.tsv", spoiled, header=False, like=train, labels=False)


def test_labels_in_the_last_column(tmp_path):
    with pytest.raises(hkm.InputError, match="--target 9"):
        read(tmp_path / "a.csv", np.roll(ROWS, -1, axis=1), header=False, kind="series")
    train = hkm.read(tmp_path / "a.csv", "9", kind="series")
    assert_array_equal(train.X[..., 0], ROWS[:, 1:])
    longer = SAMPLES.reshape(10, 12)
    assert_array_equal(read(tmp_path / "b.csv", longer, header=False, like=train, labels=False).X[..., 0], longer)


def test_ts_labels_are_held_to_the_declared_classes(tmp_path):
    path, top = tmp_path / "a.ts", "@classLabel TRUE Up 2\n@data\n"
    path.write_text(top + "1,2:up\n1,2:2.0\n1,2:dow\n")
    data = hkm.read(path)
    assert data.y.tolist() == ["Up", "2", "dow"]
    assert "does not list 'dow'" in data.notes[0]
    path.write_text(top + "1,2:?\n")
    assert hkm.read(path, labels=False).X.shape == (1, 2, 1)
    with pytest.raises(hkm.InputError, match="line 3"):
        hkm.read(path)


def test_sound_that_may_mislead_gets_a_note(tmp_path):
    soundfile.write(tmp_path / "a.wav", 9000 * SAMPLES, 8000, "FLOAT")
    assert "beyond the full scale" in hkm.read(tmp_path / "a.wav").notes[0]
    soundfile.write(tmp_path / "a.aiff", SAMPLES / 9, 8000)
    assert not hkm.read(tmp_path / "a.aiff").notes
    (tmp_path / "a.aiff").write_bytes((tmp_path / "a.aiff").read_bytes()[:-40])
    assert "Shorter than its header" in hkm.read(tmp_path / "a.aiff").notes[0]


def test_windows_that_would_mislead(tmp_path):
    np.savez(tmp_path / "a.npz", X=SAMPLES.reshape(3, 40), y=["a", "b", "b"])
    assert "class 'a' come from one recording" in hkm.read(tmp_path / "a.npz", kind="series", window=10).notes[-1]
    for window, message in ((100, "longest of the 3 recordings only 40"), ("1,000ms", "count of samples")):
        with pytest.raises(hkm.InputError, match=message):
            hkm.read(tmp_path / "a.npz", kind="series", window=window, rate=8000)


def test_series_in_a_zarr_store(tmp_path):
    padded = np.where(np.arange(120) % 80 < 70, SAMPLES.ravel(), np.nan).reshape(3, 40)
    pytest.importorskip("zarr").save(tmp_path / "a.zarr", padded)
    assert_array_equal(np.asarray(hkm.read(tmp_path / "a.zarr", kind="series").X)[..., 0], padded)
    assert hkm.read(tmp_path / "a.zarr", kind="series", window=20).groups.tolist() == [0, 0, 1, 2, 2]
