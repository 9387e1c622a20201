"""The training loop for backpropagation: batches, the rate's schedule and early stopping."""

import math
from dataclasses import dataclass, field

import numpy as np

from hkm.machines.backprop_pass import Descent, Perceptron
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.progress import track
from hkm.runtime.sampling import shuffle_rows
from hkm.runtime.tiles import rows_per_tile, spans

SCHEDULES = ("cosine", "constant", "inverse")

_WARM_UP = 0.1  # share of a cosine schedule over which the rate first rises
_WORTH_THREADS = 3e7  # multiplications in one product; below this, waking BLAS's threads costs more than they save


@dataclass(frozen=True)
class Examples:
    """Float32 inputs, targets and weights."""

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.X[rows], self.targets[rows], self.weights[rows])


@dataclass(frozen=True)
class Schedule:
    """How long to train and at what learning rate. `kind` is one of `SCHEDULES`."""

    epochs: int
    batch_size: int
    rate: float
    kind: str
    patience: int

    def rate_at(self, epoch: float) -> float:
        """The rate after this many epochs, whole or not."""
        if self.kind == "cosine":
            done = epoch / self.epochs
            return self.rate * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        return self.rate / (1 + math.floor(epoch)) if self.kind == "inverse" else self.rate


@dataclass
class Curves:
    """The mean loss in each epoch."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


def train(
    descent: Descent, schedule: Schedule, kept: Examples, held: Examples | None, rng: np.random.Generator
) -> Curves:
    """Change the network in place. With `held` examples it ends as it was in the epoch that suited them best."""
    net, curves = descent.net, Curves()
    best = net.parameters.copy()
    large = schedule.batch_size * max(weights.size for weights in net.weights) >= _WORTH_THREADS
    with blas_threads(None if large else 1), track("Training", schedule.epochs) as advance, np.errstate(all="ignore"):
        for epoch in range(schedule.epochs):
            curves.training.append(_epoch(descent, schedule, epoch, kept, rng))
            if not (math.isfinite(curves.training[-1]) and np.isfinite(net.parameters).all()):
                raise InputError(
                    f"Training diverged in epoch {epoch + 1}. Give a learning_rate below {schedule.rate:g}."
                )
            advance(1)
            if held is not None:
                curves.validation.append(_mean_loss(net, held))
                waited = epoch - int(np.argmin(curves.validation))
                if not waited:
                    best[:] = net.parameters
                elif waited >= schedule.patience:
                    break
    if held is not None:
        net.parameters[:] = best
    return curves


def _epoch(descent: Descent, schedule: Schedule, epoch: int, examples: Examples, rng: np.random.Generator) -> float:
    """One pass in a fresh order, in batches of nearly equal size. Returns the mean loss met on the way."""
    count = len(examples.X)
    batches = np.array_split(shuffle_rows(count, rng), math.ceil(count / schedule.batch_size))
    share, total = np.float32(len(batches) / examples.weights.sum(dtype=np.float64)), 0.0
    for number, rows in enumerate(batches):
        batch = examples[rows]
        total += descent.net.backward(batch.X, batch.targets, batch.weights * share)
        descent.step(schedule.rate_at(epoch + (number + 0.5) / len(batches)))
    return total / len(batches)


def _mean_loss(net: Perceptron, examples: Examples) -> float:
    total = 0.0
    for span in spans(len(examples.X), rows_per_tile(4 * sum(map(len, net.biases)))):
        batch = examples[span]
        total += net.loss(net.forward(batch.X)[-1], batch.targets, batch.weights)[0]
    return total / float(examples.weights.sum())
