"""Numba's disk cache, across edits to what a loop inlines."""

import importlib
import sys

import pytest

from hkm.runtime import jit

PARTS = """
from typing import NamedTuple
from hkm.runtime.simd import inlined

class Pair(NamedTuple):
    first: int
    second: int

FACTOR, OFFSET, UNUSED = 2, 100, 0

@inlined
def scaled(number):
    return FACTOR * number + 1
"""
LOOP = """
import toy_parts
from hkm.runtime.jit import jit
from toy_parts import scaled

@jit()
def loop(pair):
    return scaled(pair.first) + toy_parts.OFFSET
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import the loop anew beside some parts, and give its answer and whether its code came from the disk."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "toy_loop.py").write_text(LOOP)

    def run(parts, name_of_pair="Pair"):
        (tmp_path / "toy_parts.py").write_text(parts)
        importlib.invalidate_caches()
        for name in ("toy_parts", "toy_loop"):
            sys.modules.pop(name, None)
        loop = importlib.import_module("toy_loop").loop
        return loop(getattr(sys.modules["toy_parts"], name_of_pair)(first=3, second=5)), bool(loop.stats.cache_hits)

    yield run
    for name in ("toy_parts", "toy_loop"):
        sys.modules.pop(name, None)


def test_a_loop_is_recompiled_when_and_only_when_its_parts_change(run, monkeypatch):
    assert run(PARTS) == (107, False)
    assert run("# a remark\n" + PARTS.replace("100, 0", "100, 9")) == (107, True)
    assert run(PARTS.replace("number + 1", "number - 1")) == (105, False)
    assert run(PARTS.replace("= 2, 100", "= 3, 100")) == (110, False)
    assert run(PARTS.replace("= 2, 100", "= 2, 200")) == (207, False)
    assert run(PARTS.replace("first: int\n    second: int", "second: int\n    first: int")) == (107, False)
    assert run(PARTS) == (107, True)
    monkeypatch.setattr(jit, "_VECTORS", "those of another width")
    assert run(PARTS) == (107, False)


def test_a_cache_that_names_a_class_that_is_gone_is_dropped(run):
    run(PARTS)
    assert run(PARTS.replace("Pair", "Couple"), "Couple") == (107, False)
