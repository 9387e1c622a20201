"""What docs/api.md lists, beside what the packages export."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import hkm

TEXT = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
ROWS = [
    [re.findall(r"`([^`]+)`", cell) for cell in line.split(" | ")]
    for line in TEXT.splitlines()
    if line.startswith("| `")
]
MODULES = [hkm, hkm.layers, hkm.kernels, *([hkm.torch] if find_spec("torch") else [])]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
PUBLIC = {name: thing for name, thing in PUBLIC.items() if not inspect.ismodule(thing)}
LISTED = {entry.partition("(")[0]: (entry, row[1]) for row in ROWS for entry in row[0] if not entry.startswith("hkm ")}
