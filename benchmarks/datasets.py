"""The public image sets that the benchmarks use, read from a data folder.

    images/cifar10.npz                    CIFAR-10 (Krizhevsky 2009): X_train, y_train, X_test, y_test
    images/eurosat/{train,test}/CLASS/    EuroSAT RGB (Helber, Bischke, Dengel and Borth 2019)
    images/neu_steel/{train,test}/CLASS/  NEU surface defects (Song and Yan 2013)
    images/flowers/{train,test}/CLASS/    500 and 750 of TensorFlow's flower photographs, by Flickr's users

Fashion-MNIST (Xiao, Rasul and Vollgraf 2017) comes from Debian's package dataset-fashion-mnist.
"""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

import hkm

FASHION = Path("/usr/share/datasets/fashion-mnist")
IMAGE_SETS = ("cifar10", "eurosat", "fashion", "neu_steel", "flowers")


def fashion_mnist(folder=FASHION):
    """X_train, y_train, X_test, y_test: 60,000 and 10,000 grey images of 28x28 bytes."""
    parts = []
    for split in ("train", "t10k"):
        with gzip.open(Path(folder) / f"{split}-images-idx3-ubyte.gz") as file:
            parts.append(np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28))
        with gzip.open(Path(folder) / f"{split}-labels-idx1-ubyte.gz") as file:
            parts.append(np.frombuffer(file.read(), np.uint8, offset=8))
    return tuple(parts)


def npz(path):
    with np.load(path) as file:
        return tuple(file[name] for name in ("X_train", "y_train", "X_test", "y_test"))


def image_set(data, name):
    """X_train, y_train, X_test, y_test of one of IMAGE_SETS. "fashion" is the first 1,000 and 2,000 images."""
    if name == "fashion":
        X, y, X_test, y_test = fashion_mnist()
        return X[:1000], y[:1000], X_test[:2000], y_test[:2000]
    if name == "cifar10":
        return npz(Path(data) / "images/cifar10.npz")
    if name == "flowers":
        return tuple(part for split in ("train", "test") for part in hkm.read(Path(data) / "images/flowers" / split))
    parts = []
    for split in ("train", "test"):
        files = sorted((Path(data) / "images" / name / split).glob("*/*.jpg"))
        parts += [np.stack([np.asarray(Image.open(file)) for file in files]), np.array([f.parent.name for f in files])]
    return tuple(parts)
