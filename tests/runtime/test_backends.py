"""Devices are found through their registration."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import hkm
from hkm.runtime import devices
from hkm.runtime.devices import Backend, register_backend


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    monkeypatch.setattr(devices, "_backends", list(devices._backends))


def test_the_runtime_names_no_module_above_it():
    for path in Path(devices.__file__).parent.glob("*.py"):
        assert "hkm.torch" not in path.read_text("utf-8"), path


def test_a_registered_backend_is_opened_by_name(monkeypatch):
    monkeypatch.setattr(
        devices, "open_toy", lambda name: SimpleNamespace(name=name, precise=nullcontext), raising=False
    )
    with pytest.raises(hkm.InputError, match="device must be"), hkm.resources(device="toy:3"):
        pass
    register_backend(Backend(names=("toy:N",), opener="hkm.runtime.devices:open_toy", package="numpy"))
    with hkm.resources(device=" Toy:3") as chosen:
        assert chosen.primitives.name == "toy:3"
    with pytest.raises(hkm.InputError, match="'toy:N'"), hkm.resources(device="toy:N"):
        pass


def test_a_backend_that_is_not_installed():
    register_backend(Backend(names=("toy",), opener="absent:open_toy", package="absent"))
    with pytest.raises(hkm.InputError, match="extra 'absent'"), hkm.resources(device="toy"):
        pass
