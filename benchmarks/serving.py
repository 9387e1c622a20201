"""File size, loading, and the latency of one prediction on one thread.

python benchmarks/serving.py DATA

It uses EuroSAT (see datasets.py), series/GunPoint.npz from the UCR archive (Dau et al. 2019) and
tables/satellite.npz (Srinivasan 1993).
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from datasets import image_set, npz
from PIL import Image

import hkm


def milliseconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def exported_milliseconds(model, images, folder):
    """The median time of one image in ONNX Runtime, on one thread."""
    hkm.export(model, path := Path(folder) / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return np.median([milliseconds(session.run, None, {"images": image[None]}) for image in images])


def command_seconds(model, image, folder):
    """The median processor time of a whole `hkm predict`, once its loops are compiled."""
    hkm.save(model, Path(folder, "model.hkm"))
    Image.fromarray(image).save(Path(folder, "image.png"))
    times = []
    for _ in range(6):
        subprocess.check_output([sys.executable, "-m", "hkm", "predict", "model.hkm", "image.png"], cwd=folder)
        times.append(sum(os.times()[2:4]))
    return np.median(np.diff(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    images = image_set(data, "eurosat")
    print("| Model | File, MB | Load, ms | First call | One item | Per item of 100 | In ONNX | The command, CPU s |")
    print("|---" * 8 + "|")
    for name, (X, y, X_test, _), options in (
        ("EuroSAT", images, {}),
        ("EuroSAT, low effort, no examples", images, {"effort": "low", "keep_examples": False}),
        ("GunPoint", npz(data / "series/GunPoint.npz"), {"kind": "series", "channels_first": True}),
        ("satellite", npz(data / "tables/satellite.npz"), {}),
    ):
        with tempfile.TemporaryDirectory() as folder:
            hkm.save(hkm.HKMClassifier(**options).fit(X, y), path := Path(folder) / "model.hkm")
            model, size, load = hkm.load(path), path.stat().st_size, milliseconds(hkm.load, path)
        with hkm.resources(threads=1):
            first, *later = (milliseconds(model.predict_proba, X_test[row : row + 1]) for row in range(31))
            batch = milliseconds(model.predict_proba, X_test[:100]) / 100
        with tempfile.TemporaryDirectory() as folder:
            onnx = f"{exported_milliseconds(model, X_test[:30], folder):.1f}" if model.kind_ == "image" else ""
            command = f"{command_seconds(model, X_test[0], folder):.2f}" if model.kind_ == "image" else ""
        times = f"{load:.0f} | {first:.0f} | {np.median(later):.1f} | {batch:.2f} | {onnx}"
        print(f"| {name} | {size / 1e6:.1f} | {times} | {command} |", flush=True)


if __name__ == "__main__":
    main()
