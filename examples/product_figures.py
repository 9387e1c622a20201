"""Draw the report and the tutorials' pictures into docs/figures. Needs Chromium on PATH."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import sample_data
from PIL import Image, ImageChops
from sklearn.datasets import load_digits

import hkm

FIGURES = Path(__file__).resolve().parents[1] / "docs/figures"
WIDTH = 1160


def run(command: str) -> None:
    subprocess.run([sys.executable, "-m", "hkm", *shlex.split(command)], check=True)


def screenshot(page: Path) -> Image.Image:
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += f" --disable-component-update --hide-scrollbars --window-size={WIDTH},1600"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [shutil.which("chromium") or "chromium", *flags.split(), "--user-data-dir=profile"]
    subprocess.run([*command, "--screenshot=shot.png", page.resolve().as_uri()], check=True, capture_output=True)
    return Image.open("shot.png").convert("RGB")


def report() -> None:
    """The top of the report on 600 of scikit-learn's digits, with a few labels spoiled."""
    digits = load_digits()
    rows = np.random.default_rng(0).permutation(len(digits.data))[:600]
    X, y = 16 - digits.images[rows], digits.target[rows]
    y[:8] = (y[:8] + np.arange(1, 9)) % 10
    names = [f"{label}/{row:04}.png" for label, row in zip(y, rows)]
    hkm.write_report(hkm.HKMClassifier().fit(X, y), "report.html", X=X, names=names)
    screenshot(Path("report.html")).crop((0, 0, WIDTH, 1140)).save(FIGURES / "report.png", optimize=True)


def parts() -> None:
    sample_data.write_parts(np.random.default_rng(0))
    run("fit parts/train -o parts.hkm")
    run("locate parts.hkm parts/test/scratched -o found")
    run("fit parts/train/good --detect -o good.hkm")
    run("locate good.hkm parts/test/scratched -o odd")

    def framed(path: str) -> np.ndarray:
        return np.pad(Image.open(path).convert("RGB"), ((3, 3), (3, 3), (0, 0)), constant_values=255)

    folders = ("parts/test/scratched", "found/overlays", "odd/overlays")
    rows = [np.hstack([framed(f"{folder}/{number:02}.png") for number in range(3)]) for folder in folders]
    Image.fromarray(np.vstack(rows)).save(FIGURES / "tutorial_parts.png", optimize=True)


def sounds() -> None:
    sample_data.write_sounds(np.random.default_rng(0))
    run("fit calls/train -o calls.hkm --leave-out-by '^([a-z]+)_'")
    run("explain calls.hkm calls/test/rising/eli_0.wav --plot evidence.png")
    shutil.copy("evidence.png", FIGURES / "tutorial_sounds.png")


def table() -> None:
    sample_data.write_loans(np.random.default_rng(0))
    run("fit loans.csv --target outcome --id loan -o loans.hkm --recall bad=0.8 --report loans.html")
    with open("loans.html", "a", encoding="utf-8") as page:
        page.write("<style>header, footer, section:not(#roc, #precision-recall, .thresholds) {display: none}</style>")
    shot = screenshot(Path("loans.html")).crop((0, 0, WIDTH, 1400))
    ground = Image.new("RGB", shot.size, shot.getpixel((0, 0)))
    shot.crop(ImageChops.difference(shot, ground).getbbox()).save(FIGURES / "tutorial_table.png", optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for draw in (report, parts, sounds, table):
            draw()
