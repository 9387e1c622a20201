"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from hkm.auto.kinds import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "src").rglob("*.py"))
BLOCKS = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S) for page in PAGES}


@pytest.mark.parametrize("name", [name for name, blocks in BLOCKS.items() if blocks])
def test_examples_run(name, tmp_path, monkeypatch):
    code = "\n".join(BLOCKS[name])
    for extra in re.findall(r"\b(torch|transformers|distributed|zarr|onnxruntime)\b", code):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(KINDS):  # so that the toy kind is gone afterwards
        exec(compile(code, name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>>" in path.read_text("utf-8")], ids=lambda p: p.stem)
def test_docstring_examples_run(path):
    if "torch" in path.parts[-2:]:
        pytest.importorskip("torch")
    if path.parent.name == "exporting":
        pytest.importorskip("onnxruntime")
    module = import_module(".".join(path.relative_to(ROOT / "src").with_suffix("").parts))
    assert doctest.testmod(module).failed == 0


def test_the_site_builds_with_no_broken_link(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


@pytest.mark.parametrize("page", PAGES[:2], ids=lambda page: page.name)
def test_links_from_the_root(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert targets and [target for target in targets if not (ROOT / target).exists()] == []
