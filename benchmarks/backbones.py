"""Pretrained backbones on few labels, and the training speed of `to_module`: python benchmarks/backbones.py DATA

The image sets are those of datasets.py, or any folder images/NAME/{train,test}/CLASS/. The backbones are
downloaded from Hugging Face on first use. The whole run takes about half an hour on one core;
`--sets`, `--backbones` and `--test` make it shorter.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from datasets import IMAGE_SETS, image_set
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import hkm
from hkm.auto.head import fit_head, unit_gram
from hkm.auto.image.backbone_features import Backbone, open_backbone
from hkm.auto.image.backbone_search import mix
from hkm.data.images import Images
from hkm.layers import Conv, Dense, Flatten, GlobalPool, Pool, Relu
from hkm.machines.classification import Classification


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def labelled(data, name):
    if name in IMAGE_SETS:
        return image_set(data, name)
    train, test = (hkm.read(Path(data) / "images" / name / split) for split in ("train", "test"))
    return train.X, train.y, test.X, test.y


def accuracy(data, name, backbone, effort, symmetry, count):
    """One fit as a user makes it, and a second on the same images. The plainer rows reuse the passes of the first."""
    X, y, X_test, y_test = labelled(data, name)
    chosen = np.random.default_rng(0).permutation(len(X_test))[:count]
    X_test, y_test, seen, orbits = X_test[chosen], y_test[chosen], [], Backbone.orbits

    def recorded(self, items, **options):
        seen.append(orbits(self, items, **options))
        return seen[-1]

    def stages_of(work):
        """On one thread the passes come in the images' order."""
        seen.clear()
        with mock.patch.object(Backbone, "orbits", recorded), hkm.resources(threads=1):
            return work(), [np.concatenate(stage) for stage in zip(*seen)]

    def fit():
        return hkm.HKMClassifier(backbone=backbone, effort=effort, symmetry=symmetry).fit(X, y)

    marks = [clocks()]
    open_backbone(backbone)
    marks.append(clocks())
    model = fit()
    marks.append(clocks())
    whole, test = stages_of(lambda: model.score(X_test, y_test))
    marks.append(clocks())
    fit()
    marks.append(clocks())
    remembered, _ = model.model_.backbone.training_stages(model.model_.intake, Images(X))
    _, train = stages_of(lambda: [remembered[row : row + 1] for row in range(len(X))])

    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11))).fit(train[-1][:, 0], y)
    rows = {
        "scikit-learn's ridge on the last stage": ridge.score(test[-1][:, 0], y_test),
        "hkm's head on weighed stages": weighed(train, y, test, y_test, lambda stage: stage[:, 0]),
        f"and the mean over {model.symmetry_}": weighed(train, y, test, y_test, lambda stage: stage.mean(axis=1)),
        "and own features: HKMClassifier": whole,
    }
    print(f"\n{name}, {len(X):,} training and {len(X_test):,} test images, effort {effort}")
    print(*(f"  {key}: {text}" for key, text in model.choices_.items()), sep="\n")
    print(f"  estimated accuracy: {100 * model.validation_score_:.1f}")
    for label, (wall, cpu) in zip(("load the backbone", "fit", "predict", "fit again"), np.diff(marks, axis=0)):
        print(f"  {label}: {wall:.0f} s, {cpu:.0f} CPU s")
    print(*(f"  {label:44}{100 * score:6.1f}" for label, score in rows.items()), sep="\n", flush=True)


def weighed(train, y, test, y_test, summary):
    classes = np.unique(y)
    task, train, test = Classification(np.float64(y[:, None] == classes)), [*map(summary, train)], [*map(summary, test)]
    votes = mix([unit_gram(stage) for stage in train], task)
    shares = np.concatenate([np.full(stage.shape[1], vote / stage.shape[1]) for stage, vote in zip(train, votes)])
    gains = [1 / stage.std(axis=0).mean() for stage in train]
    train, test = (np.hstack([gain * stage for gain, stage in zip(gains, stages)]) for stages in (train, test))
    return np.mean(classes[fit_head(train, task, 0, shares=shares).scores(test).argmax(axis=1)] == y_test)


def pairs():
    """Each network, the same by hand, and the shape of an input."""

    def stage(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.ReLU()

    def own(width):
        return Conv(3, width=width, w_std=2**0.5, b_std=0.1), Relu()

    halve, last, hidden = Pool(2, mode="max"), Dense(width=10, b_std=0.1), (Dense(width=512, b_std=0.1), Relu())
    return {
        "three convolutions, global mean": (
            [*own(32), halve, *own(64), halve, *own(128), GlobalPool(), last],
            [*stage(3, 32), nn.MaxPool2d(2), *stage(32, 64), nn.MaxPool2d(2), *stage(64, 128)]
            + [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)],
            (32, 32, 3),
        ),
        "two convolutions, flatten": (
            [*own(16), Pool(2), *own(32), Pool(2), Flatten(), last],
            [*stage(1, 16), nn.AvgPool2d(2), *stage(16, 32), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(1568, 10)],
            (28, 28, 1),
        ),
        "three dense layers": (
            [*hidden, *hidden, last],
            [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)],
            (784,),
        ),
    }


def speed():
    print(f"\nms per step of SGD with momentum, batches of 64, {torch.get_num_threads()} threads (median)")
    print(f"{'':34}{'by hand':>9}{'ntk':>16}{'standard':>16}")
    for name, (layers, parts, shape) in pairs().items():
        X, y, network = torch.randn(64, shape[-1], *shape[:-1]), torch.randint(10, (64,)), hkm.Network(layers)
        modules = [hkm.torch.to_module(network, shape, parameterization=each) for each in ("ntk", "standard")]
        modules.insert(0, nn.Sequential(*parts))
        optimizers, times = [torch.optim.SGD(each.parameters(), 1e-4, momentum=0.9) for each in modules], []
        end = time.perf_counter() + 4
        while time.perf_counter() < end:  # in turns, so that all meet the same disturbances
            for module, optimizer in zip(modules, optimizers):
                start = time.perf_counter()
                optimizer.zero_grad()
                nn.functional.cross_entropy(module(X), y).backward()
                optimizer.step()
                times.append(1000 * (time.perf_counter() - start))
        hand, *ours = np.median(np.reshape(times, (-1, 3))[2:], axis=0)
        print(f"{name:34}{hand:9.2f}" + "".join(f"{each:9.2f} ({each / hand:.2f})" for each in ours))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=["speed", "accuracy"], default=["speed", "accuracy"])
    parser.add_argument("--sets", nargs="+", default=["flowers", "cifar10", "eurosat"])
    parser.add_argument("--backbones", nargs="+", default=["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
    parser.add_argument("--effort", default="medium")
    parser.add_argument("--symmetry", default="auto")
    parser.add_argument("--test", type=int, default=2000, help="how many test images to draw")
    options = parser.parse_args()
    os.environ.pop("HKM_CACHE", None)  # an earlier run's features would make this one look fast
    sys.path.pop(0)  # transformers would take this folder's kernels.py and datasets.py for packages of those names
    if "speed" in options.parts:
        speed()
    for backbone in options.backbones if "accuracy" in options.parts else ():
        for name in options.sets:
            accuracy(options.data, name, backbone, options.effort, options.symmetry, options.test)
