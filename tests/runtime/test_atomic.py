import os
import subprocess
import sys
from pathlib import Path

import pytest

import hkm
from hkm.runtime import atomic
from hkm.runtime.atomic import check_writable, replacing


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


def test_paths_that_cannot_be_written(tmp_path):
    with pytest.raises(hkm.InputError, match="does not exist"):
        check_writable(tmp_path / "missing" / "out")
    with pytest.raises(hkm.InputError, match="is a folder"):
        check_writable(tmp_path)


def test_work_is_kept_if_the_output_is_open_elsewhere(tmp_path, monkeypatch):
    def refuse(draft, target):
        raise PermissionError(13, "Access is denied", str(draft))

    monkeypatch.setattr(Path, "replace", refuse)
    for name in ("out.csv", "out (2).csv"):
        (tmp_path / name).write_text("old")
    with pytest.raises(hkm.InputError, match=r"result is .*out \(3\)\.csv"), replacing(tmp_path / "out.csv") as draft:
        draft.write_text("new")
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"out.csv": "old", "out (2).csv": "old", "out (3).csv": "new"}


def test_a_killed_writers_draft_goes_and_a_live_one_stays(tmp_path):
    killed = "import os, sys; from hkm.runtime.atomic import replacing\nwith replacing(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "a"], check=True)
    with replacing(tmp_path / "b") as live:
        assert len(os.listdir(tmp_path)) == 2
        for path in tmp_path.iterdir():
            os.utime(path, (0, 0))
        atomic._remove_abandoned.cache_clear()  # as in a new process
        check_writable(tmp_path / "c")
        assert os.listdir(tmp_path) == [live.name]
