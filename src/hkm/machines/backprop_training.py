"""The training loop for backpropagation: batches, the rate's schedule and early stopping."""

import math
from dataclasses import dataclass, field

import numpy as np

from hkm.machines.backprop_pass import Descent, Perceptron
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError
from hkm.runtime.progress import track
from hkm.runtime.tiles import rows_per_tile, spans

SCHEDULES = ("cosine", "constant", "inverse")

_WARM_UP = 0.1  # share of a cosine schedule over which the rate first rises
_WORTH_THREADS = 3e7  # multiplications in one product


@dataclass(frozen=True)
class Examples:
    """Float32 inputs, targets and weights."""

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.X[rows], self.targets[rows], self.weights[rows])


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    rate: float
    schedule: str
    patience: int

    def rate_at(self, epoch: float) -> float:
        """The rate after this many epochs, whole or not."""
        if self.schedule == "cosine":
            done = epoch / self.epochs
            return self.rate * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        return self.rate / (1 + math.floor(epoch)) if self.schedule == "inverse" else self.rate


@dataclass
class Curves:
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


def train(descent: Descent, plan: Plan, kept: Examples, held: Examples | None, rng: np.random.Generator) -> Curves:
    """Change the network in place. With `held` examples it ends as it was in the epoch that suited them best."""
    net, curves = descent.net, Curves()
    best = net.parameters.copy()
    large = plan.batch_size * max(weights.size for weights in net.weights) >= _WORTH_THREADS
    with blas_threads(None if large else 1), track("Training", plan.epochs) as advance, np.errstate(all="ignore"):
        for epoch in range(plan.epochs):
            curves.training.append(_epoch(descent, plan, epoch, kept, rng))
            if not (math.isfinite(curves.training[-1]) and np.isfinite(net.parameters).all()):
                raise InputError(f"Training diverged in epoch {epoch + 1}. Give a learning_rate below {plan.rate:g}.")
            advance(1)
            if held is not None:
                curves.validation.append(_mean_loss(net, held))
                waited = epoch - int(np.argmin(curves.validation))
                if not waited:
                    best[:] = net.parameters
                elif waited >= plan.patience:
                    break
    if held is not None:
        net.parameters[:] = best
    return curves


def _epoch(descent: Descent, plan: Plan, epoch: int, examples: Examples, rng: np.random.Generator) -> float:
    """One pass in a fresh order, in batches of nearly equal size. Returns the mean loss met on the way."""
    batches = np.array_split(rng.permutation(len(examples.X)), -(-len(examples.X) // plan.batch_size))
    share, total = np.float32(len(batches) / examples.weights.sum(dtype=np.float64)), 0.0
    for number, rows in enumerate(batches):
        batch = examples[rows]
        total += descent.net.backward(batch.X, batch.targets, batch.weights * share)
        descent.step(plan.rate_at(epoch + (number + 0.5) / len(batches)))
    return total / len(batches)


def _mean_loss(net: Perceptron, examples: Examples) -> float:
    tiles = spans(len(examples.X), rows_per_tile(4 * sum(map(len, net.biases))))
    total = sum(net.loss(net.forward(examples.X[t])[-1], examples.targets[t], examples.weights[t])[0] for t in tiles)
    return total / float(examples.weights.sum())
