"""The peer for images: a small CNN trained from scratch, tuned for a thousand images and a CPU.

Four 3x3 convolutions of 32, 64, 128 and 128 channels with batch norm and ReLU, max pooling between them, a global
mean and a linear layer. One cycle of Nesterov SGD, with label smoothing, random crops and flips.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

EPOCHS = {"cifar10": 57, "fashion": 69, "eurosat": 64, "neu_steel": 55}
BATCH = 50


def network(channels, side, classes):
    layers = []
    for index, width in enumerate((32, 64, 128, 128)):
        stride = 2 if index == 0 and side > 32 else 1
        layers += [nn.MaxPool2d(2)] if index else []
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def augmented(padded, side, turns, rng):
    crops = []
    for image in padded:
        top, left = rng.integers(len(image) - side + 1, size=2)
        crop = image[top : top + side, left : left + side, :]
        crops.append(np.rot90(crop[:, :: rng.choice([1, -1])], rng.integers(4) if turns else 0))
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)


def fit_predict(X, y, X_test, name, seed=0, epochs=None):
    """Probabilities for `X_test`, with a column for each of the sorted labels."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    X, X_test = (np.float32(part).reshape(*part.shape[:3], -1) for part in (X, X_test))
    mean, deviation = X.mean(axis=(0, 1, 2), dtype=np.float64), X.std(axis=(0, 1, 2), dtype=np.float64)
    X, X_test = ((part - np.float32(mean)) / np.float32(deviation) for part in (X, X_test))
    classes, codes = np.unique(y, return_inverse=True)
    side, margin = X.shape[1], X.shape[1] // 8
    padded = np.pad(X, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="reflect")

    model = network(X.shape[3], side, len(classes))
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.002, nesterov=True)
    batches, epochs = -(-len(X) // BATCH), epochs or EPOCHS[name]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=epochs * batches)
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(X)), batches):
            scores = model(augmented(padded[rows], side, name == "eurosat", rng))
            optimiser.zero_grad()
            functional.cross_entropy(scores, torch.from_numpy(codes[rows]), label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    model.eval()
    with torch.inference_mode():
        parts = torch.from_numpy(X_test).permute(0, 3, 1, 2).split(BATCH)
        return torch.cat([model(part) for part in parts]).softmax(dim=1).numpy()
