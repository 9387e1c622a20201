"""Images in dimmer and warmer light: gain left to the fit, beside gain kept and a frozen ResNet-18.

python benchmarks/drift.py DATA [--seeds 3] [--no-peer]

DATA/potato/{train,test}/CLASS/   Potato leaves from PlantVillage (Hughes and Salathé 2015): 130, 130 and 80 with
                                  early blight, late blight and neither to train, and 200, 200 and 70 to test
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import hkm

LIGHTS = {"plain": (1, 1, 1), "8% darker": (0.92, 0.92, 0.92), "dim and warm": (0.88, 0.8, 0.72)}


def leaves(data, split):
    files = sorted((data / "potato" / split).glob("*/*"))
    return np.stack([Image.open(file) for file in files]), np.array([file.parent.name for file in files])


def lit(images, factors):
    """Rounded to bytes again, as a camera would."""
    return np.stack([np.rint(image * np.float32(factors)).astype(np.uint8) for image in images])


def ours(X, y, tests, y_test, gain, seed):
    start = time.process_time()
    model = hkm.HKMClassifier(gain=gain, random_state=seed).fit(X, y)
    seconds = time.process_time() - start
    cells = [f"{model.score(test, y_test):.1%}, {np.mean(model.novelty(test) > 95):.1%}" for test in tests]
    print(f"| hkm, gain {gain} ({model.gain_}), seed {seed} | {' | '.join(cells)} | {seconds:.1f} |", flush=True)


def resnet(X, y, tests, y_test):
    from frozen_resnet import frozen_resnet

    sys.path.pop(0)  # transformers would take this folder's kernels.py and datasets.py for packages
    model, start = frozen_resnet(), time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    cells = [f"{np.mean(model.predict(test) == y_test):.1%}" for test in tests]
    print(f"| ResNet-18 | {' | '.join(cells)} | {seconds:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    (X, y), (X_test, y_test) = leaves(options.data, "train"), leaves(options.data, "test")
    tests = [lit(X_test, factors) for factors in LIGHTS.values()]
    print(f"| Accuracy, and the share that is novel | {' | '.join(LIGHTS)} | Fit, CPU s |\n|---|---|---|---|---|")
    for seed in range(options.seeds):
        for gain in ("auto", "keep"):
            ours(X, y, tests, y_test, gain, seed)
    if options.peer:
        resnet(X, y, tests, y_test)


if __name__ == "__main__":
    main()
