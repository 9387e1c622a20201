import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import hkm

NAN = np.nan


def read(path, text, *arguments, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return hkm.read(path, *arguments, **options)


def tone(rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def test_ucr_rows_are_a_label_and_a_series_padded_with_nan(tmp_path):
    train = read(tmp_path / "A_TRAIN.tsv", "-1\t0.5\tNaN\t1.5\t2\n1\t3.5\t4\tNaN\tNaN\n2\t1\t1\t1\t1.5\n")
    assert (train.kind, train.y.tolist(), train.reading.classify) == ("series", [-1, 1, 2], True)
    assert_array_equal(train.X[0][:, 0], [0.5, NAN, 1.5, 2])
    assert_array_equal(train.X[1][:, 0], [3.5, 4])
    for text in ("1\t7\t8\t9\t10.5\n", "7\t8\t9\t10.5\n"):
        assert read(tmp_path / "new.tsv", text, like=train, labels=False).X.ravel().tolist() == [7, 8, 9, 10.5]


def test_a_first_sample_that_looks_like_a_class_is_still_a_sample(tmp_path):
    train = read(tmp_path / "a.tsv", "0\t0\t5\t7\n1\t0\t6\t9\n")
    assert read(tmp_path / "new.tsv", "0\t4\t8\n1\t4\t8\n", like=train, labels=False).X.shape == (2, 3, 1)


TS = "# A comment\n@problemName x\n@TimeStamps {}\n@{}\n@data\n"


def test_ts_files(tmp_path):
    data = read(tmp_path / "a.ts", TS.format("false", "classLabel true Up down") + "1,2,?,4:5,6,7,8:Up\n\n1,2:3:down\n")
    assert data.y.tolist() == ["Up", "down"]
    assert_array_equal(data.X[0], [[1, 5], [2, 6], [NAN, 7], [4, 8]])
    assert_array_equal(data.X[1], [[1, 3], [2, NAN]])
    rows = "(2020-01-01 10:00:00,1.5),(2020-01-01 10:01:00,2):3\n(0,4),(1,5):7\n"
    data = read(tmp_path / "a.ts", TS.format("true", "targetLabel true") + rows)
    assert (data.X[..., 0].tolist(), data.y.tolist(), data.reading.classify) == ([[1.5, 2], [4, 5]], [3, 7], False)
    assert read(tmp_path / "a.ts", TS.format("false", "classLabel false") + "1,2:3,4\n").X.shape == (1, 2, 2)


@pytest.mark.parametrize("last", ["1,x:3,4:a", "1,2:3,4", "1,2", "1,2:3,4:"])
def test_a_bad_ts_line_is_named(tmp_path, last):
    with pytest.raises(hkm.InputError, match="a.ts, line 7"):
        read(tmp_path / "a.ts", TS.format("false", "classLabel true a") + f"1,2:3,4:a\n{last}\n")


def test_ts_labels_have_their_accents_composed(tmp_path):
    data = read(tmp_path / "a.ts", TS.format("false", "classLabel true e\u0301 b") + "1,2:e\u0301\n3,4:b\n5,6:\u00e9\n")
    assert data.y.tolist() == ["\u00e9", "b", "\u00e9"]


def test_an_unlabelled_ts_file_that_ends_early_is_named(tmp_path):
    text = TS.format("false", "equalLength true") + "1,2,3:4,5,6\n1,2,3:4,5,6"
    assert not read(tmp_path / "a.ts", text).notes
    assert "a.ts is shorter" in read(tmp_path / "a.ts", text[:-2]).notes[0]


def test_an_infinite_or_empty_series_is_named_with_its_file(tmp_path):
    notes = read(tmp_path / "a.ts", TS.format("false", "classLabel false") + "1,2,3\n3,inf,4\n").notes
    assert "a.ts: The series of row 2 holds infinity" in notes[-1]
    with pytest.raises(hkm.InputError, match="a.tsv: The series of row 2 has no samples"):
        read(tmp_path / "a.tsv", "1\t0.5\t1\t2\n2\tNaN\tNaN\tNaN\n")


def test_sound_shares_one_scale_rate_and_channel_count(tmp_path):
    for name, rate, depth, channels in [
        ("a/8.wav", 8000, "PCM_U8", 1),
        ("a/16.WAV", 8000, "PCM_16", 2),
        ("a/float.wav", 8000, "FLOAT", 1),
        ("b/24.wav", 44100, "PCM_24", 2),
        ("b/low.flac", 4000, "PCM_16", 1),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        balance = [1] if channels == 1 else [0.5, 1.5]
        soundfile.write(tmp_path / name, np.outer(tone(rate), balance), rate, depth)
    data = hkm.read(tmp_path)
    assert (data.X.shape, data.reading.rate, data.y.tolist()) == ((5, 2000, 1), 8000, list("aaabb"))
    assert_allclose(data.X[:, 50:-50, 0], np.tile(tone(8000)[50:-50], (5, 1)), atol=0.01)


def test_later_sound_takes_the_rate_and_channels_of_the_training_set(tmp_path):
    soundfile.write(tmp_path / "train.wav", np.outer(tone(8000), [1, -1]), 8000)
    soundfile.write(tmp_path / "new.wav", tone(22000), 22000)
    new = hkm.read(tmp_path / "new.wav", like=hkm.read(tmp_path / "train.wav"))
    assert_allclose(new.X[0, 50:-50], np.outer(tone(8000), [1, 1])[50:-50], atol=0.01)


def test_damaged_sound_is_named(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000)
    content = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(content[:1000])
    assert "Shorter than its header says" in hkm.read(tmp_path).notes[0]
    for size, message in ((44, "no samples"), (20, "damaged"), (0, "damaged")):
        (tmp_path / "a.wav").write_bytes(content[:size])
        with pytest.raises(hkm.InputError, match=f"a.wav .*{message}"):
            hkm.read(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,5\n0.5,NaN\n3,7\n2,8\n",
        "Y;Time (s);X\n5;0;1,5\n;0,1;0,5\n7;0,2;3\n8;0,3;2\n",
        "Logger 7\n\nwhen,x,y,remark\n2024-01-01 10:00:00,1.5,5,ok\n2024-01-01 10:00:01,0.5,,ok\n"
        "2024-01-01 10:00:02,3,7,ok\n2024-01-01 10:00:03,2,8,ok\n",
        ",x,y\n0,1.5,5\n1,0.5,\n2,3,7\n3,2,8\n",
        "1.5,5\n0.5,nan\n3,7\n2,8\n",
        "0.0,1.5,5\n0.1,0.5,nan\n0.2,3,7\n0.3,2,8\n",
    ],
)
def test_recordings_kept_as_tables(tmp_path, text):
    first = read(tmp_path / "a/1.csv", "time,x,y\n0,1.5,5\n0.1,0.5,\n0.2,3,7\n0.3,2,8\n", kind="table")
    read(tmp_path / "b/1.csv", text, kind="table")
    expected = first.X[["x", "y"]].to_numpy()
    data = hkm.read(tmp_path)
    assert_array_equal(data.X, [expected, expected])
    assert_array_equal(hkm.read(tmp_path / "b/1.csv", like=data, labels=False).X, [expected])
    assert np.nansum(hkm.read(tmp_path / "b").X) == np.nansum(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [("x,z\n1,2\n3,1\n", "no column 'y'"), ("x,y\n1,2\n3,oops\n", "line 3.*oops"), ("1\n3\n", "1 channel")],
)
def test_a_recording_with_other_channels_is_named(tmp_path, text, message):
    (tmp_path / "1.csv").write_text("x,y\n5,2\n3,1\n")
    (tmp_path / "2.csv").write_text(text)
    with pytest.raises(hkm.InputError, match=f"2.csv.*{message}"):
        hkm.read(tmp_path)


def test_another_time_step_is_reported(tmp_path):
    (tmp_path / "1.csv").write_text("t,x\n0,5\n1,3\n2,4\n")
    (tmp_path / "2.csv").write_text("t,x\n0,5\n2,3\n4,4\n")
    assert "2.csv has a row every 2, not every 1" in " ".join(hkm.read(tmp_path).notes)


def test_a_series_per_row_leaves_out_ids_and_finds_channels(tmp_path):
    text = "id,x0,x1,x2,y0,y1,y2,state\n7,1,2,3,4,5,6,on\n9,6,5,4,3,2,1,off\n"
    train = read(tmp_path / "a.csv", text, "state", kind="series")
    assert (train.X[0].tolist(), train.y.tolist()) == ([[1, 4], [2, 5], [3, 6]], ["on", "off"])
    new = read(tmp_path / "b.csv", "y0,y1,y2,x2,x1,x0,id\n4,5,6,3,2,1,007\n", like=train, labels=False, id="id")
    assert (new.X.tolist(), new.names) == (train.X[:1].tolist(), ("007",))


def test_windows_know_their_recording_and_start(tmp_path):
    for name, length in (("a/1.npy", 11), ("a/2.npy", 3), ("b/3.npy", 6)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, np.arange(length))
    data = hkm.read(tmp_path, kind="series", window=4, hop=3)
    assert [window.ravel().tolist() for window in data.X] == [
        [0, 1, 2, 3],
        [3, 4, 5, 6],
        [6, 7, 8, 9],
        [0, 1, 2],
        [0, 1, 2, 3],
    ]
    assert (data.starts.tolist(), data.groups.tolist(), "".join(data.y)) == ([0, 3, 6, 0, 0], [0, 0, 0, 1, 2], "aaaab")
    assert hkm.read(tmp_path / "a/1.npy", like=data, labels=False).starts.tolist() == [0, 3, 6]
    assert hkm.read(tmp_path / "a/1.npy", like=data, labels=False, hop=7).starts.tolist() == [0, 7]


def test_windows_in_seconds(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000)
    data = hkm.read(tmp_path, window="0.1s", hop="50 ms")
    assert (data.X.shape, data.starts.tolist()) == ((4, 800, 1), [0, 400, 800, 1200])


def test_windows_never_cross_a_change_of_label_or_lie_in_a_gap(tmp_path):
    values = [3, 1, 4, 1, 5, 9, 2, 6, "", "", "", 5]
    rows = "".join(f"{time},{value},{'walk' if time < 5 else 'run'}\n" for time, value in enumerate(values))
    data = read(tmp_path / "log.csv", "time,x,activity\n" + rows, "activity", kind="series", window=3)
    assert (data.X[..., 0].tolist(), data.y.tolist()) == ([[3, 1, 4], [9, 2, 6]], ["walk", "run"])
    assert (data.starts.tolist(), data.groups.tolist()) == ([0, 5], [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"hop": 2}, "needs --window"), ({"window": 0}, "count of samples"), ({"window": "2s"}, "needs a sample rate")],
)
def test_windows_that_make_no_sense(tmp_path, options, message):
    np.save(tmp_path / "a.npy", np.zeros((2, 9)))
    with pytest.raises(hkm.InputError, match=message):
        hkm.read(tmp_path / "a.npy", kind="series", **options)


def test_sample_columns_sorted_as_text_are_put_in_order(tmp_path):
    data = read(tmp_path / "a.csv", "label,t-1,t-10,t-2,t-9\na,1,10,2,9\nb,1,10,2,9\n", kind="series")
    assert data.X[0].ravel().tolist() == [1, 2, 9, 10]


def test_a_row_of_units_and_a_missing_time_leave_the_channels_alone(tmp_path):
    (tmp_path / "a.csv").write_text("time,x\n(s),(mV)\n0,5\n,3\n0.2,4\n0.3,1\n0.4,2\n")
    assert hkm.read(tmp_path).X.tolist() == [[[5], [3], [4], [1], [2]]]


def test_a_row_with_a_label_and_no_samples_is_refused(tmp_path):
    (tmp_path / "a.tsv").write_text("1\t0.5\t0.25\t3.5\n2\t1.5\t2.5\t3.5\n2\t\t\t\n1\t0.5\t1.5\t2.5\n")
    with pytest.raises(ValueError, match="row 3 has no samples"):
        hkm.read(tmp_path / "a.tsv")
