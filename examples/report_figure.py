"""Draw docs/figures/report.png: the top of the report on 600 of scikit-learn's digits, with a few labels spoiled.

Needs Chromium on PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import hkm

output = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs/figures/report.png")
digits = load_digits()
rows = np.random.default_rng(0).permutation(len(digits.data))[:600]
X, y = 16 - digits.images[rows], digits.target[rows]
y[:8] = (y[:8] + np.arange(1, 9)) % 10
model = hkm.HKMClassifier().fit(X, y)

with tempfile.TemporaryDirectory() as folder:
    page, shot = Path(folder, "report.html"), Path(folder, "shot.png")
    hkm.write_report(model, page, X=X, names=[f"{label}/{row:04}.png" for label, row in zip(y, rows)])
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --hide-scrollbars --window-size=1160,1600"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [shutil.which("chromium") or "chromium", *flags.split(), f"--user-data-dir={folder}/profile"]
    subprocess.run([*command, f"--screenshot={shot}", page.as_uri()], check=True, capture_output=True)
    Image.open(shot).convert("RGB").crop((0, 0, 1160, 1404)).save(output, optimize=True)
