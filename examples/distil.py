"""Distil Fashion-MNIST into ten images a class: python examples/distil.py [FOLDER] [--network NAME] [--steps N]

Kernel ridge on 100 images is a differentiable function of their pixels. So they can be trained until that ridge fits
the whole training set: the kernel inducing points of Nguyen, Chen and Lee (2021).

FOLDER holds the four files of Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), as Debian's dataset-fashion-mnist does.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from matplotlib.image import imsave

import hkm.torch
from hkm.layers import Conv, Dense, Flatten, Network, Relu, myrtle

CLASSES, EACH = 10, 10
GAIN = 2**0.5  # keeps the variance through a ReLU
NETWORKS = {
    "dense": Network([Flatten(), *[Dense(w_std=GAIN, b_std=0.1), Relu()] * 2, Dense()]),
    "conv": Network([Conv(3, stride=2, w_std=GAIN), Relu(), Conv(3, stride=2, w_std=GAIN), Relu(), Flatten(), Dense()]),
    "myrtle5": myrtle(5),
}
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1)  # as shares of the kernel's mean diagonal


def read(folder, part):
    """Images of shape (n, 28, 28, 1), and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return torch.tensor(images).reshape(-1, 28, 28, 1).float(), torch.tensor(labels).long()


def targets(labels):
    return torch.nn.functional.one_hot(labels, CLASSES).double() - 1 / CLASSES


def ridge(network, support, labels, X, penalties):
    """For each penalty, the outputs at X of ridge on the `support` images with the network's tangent kernel."""
    own = hkm.torch.kernel(network, support, kind="ntk").double()
    across = hkm.torch.kernel(network, X, support, kind="ntk").double()
    unit = own.diagonal().mean() * torch.eye(len(own))
    return [across @ torch.linalg.solve(own + penalty * unit, targets(labels)) for penalty in penalties]


def distil(network, start, labels, X, y, *, steps, batch, rate=0.05):
    """Move the images `start` so that ridge on them predicts y from X."""
    support = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([support], lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        chosen = torch.randint(len(X), (batch,))
        (outputs,) = ridge(network, support, labels, X[chosen], PENALTIES[:1])
        loss = (outputs - targets(y[chosen])).square().sum(1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return support.detach()


def accuracy(network, support, labels, train, test):
    """On the `test` images and labels, with the penalty that does best on those of `train`."""

    def scores(X, y, penalties):
        return [(each.argmax(1) == y).double().mean().item() for each in ridge(network, support, labels, X, penalties)]

    return scores(*test, [PENALTIES[np.argmax(scores(*train, PENALTIES))]])[0]


def draw(y):
    """The numbers of ten random images of each class."""
    return torch.cat(
        [rows[torch.randperm(len(rows))[:EACH]] for rows in (torch.where(y == c)[0] for c in range(CLASSES))]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--network", choices=NETWORKS, default="dense")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch", type=int, default=1000, help="training images in a step")
    parser.add_argument("--draws", type=int, default=5, help="sets of real images to compare with")
    parser.add_argument("--picture", default="distilled.png", help="gets the real images beside the distilled ones")
    options = parser.parse_args()

    torch.manual_seed(0)
    network, (X, y), (X_test, y_test) = NETWORKS[options.network], *(read(options.folder, p) for p in ("train", "t10k"))
    mean, spread = X.mean(0), X.std()
    X, X_test = (X - mean) / spread, (X_test - mean) / spread
    sets, draws = ((X[:2000], y[:2000]), (X_test, y_test)), [draw(y) for _ in range(options.draws)]
    start, labels = X[draws[0]], y[draws[0]]

    real = [accuracy(network, X[rows], y[rows], *sets) for rows in draws]
    print(f"Ten real images a class: {np.mean(real):.1%}, from {min(real):.1%} to {max(real):.1%}", flush=True)
    distilled = distil(network, start, labels, X, y, steps=options.steps, batch=options.batch)
    print(f"Ten distilled images a class: {accuracy(network, distilled, labels, *sets):.1%}")

    grids = (torch.stack([start, distilled]) * spread + mean).reshape(2, CLASSES, EACH, 28, 28)
    imsave(options.picture, grids.permute(1, 3, 0, 2, 4).reshape(28 * CLASSES, -1), cmap="gray", vmin=0, vmax=255)


if __name__ == "__main__":
    main()
