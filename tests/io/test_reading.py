"""Errors name their file, and cannot steer a terminal."""

import errno
import os
from pathlib import Path

import pytest

import hkm


@pytest.mark.parametrize("name", ["a.ts", "a.csv"])
def test_a_failing_disk_names_the_file(tmp_path, monkeypatch, name):
    def failing(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / name).write_text("1,2\n")
    monkeypatch.setattr(Path, "open", failing)
    with pytest.raises(hkm.InputError, match=f"{name}: Input/output error"):
        hkm.read(tmp_path / name)


def test_a_file_in_a_closed_folder_is_not_said_to_be_absent(tmp_path, monkeypatch):
    def denied(path, **options):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    with pytest.raises(hkm.InputError, match="a.png: Permission denied"), monkeypatch.context() as patch:
        patch.setattr(os, "stat", denied)
        hkm.read(tmp_path / "a.png")


def test_an_errors_text_holds_no_control_characters(tmp_path):
    with pytest.raises(hkm.InputError) as raised:
        hkm.read(tmp_path / "é\x1b]0;title\x07.png")
    assert r"é\x1b]0;title\x07.png does not exist" in str(raised.value)
