"""Learn a table's norm and penalty by Adam, on small kernel ridge problems drawn from the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from hkm.auto.table.norm import NormFamily, Parameters, Placed
from hkm.auto.table.norm_loss import BatchLoss, batch_loss
from hkm.data.copies import first_equal
from hkm.kernels.distances import squared_distances
from hkm.machines.task import Task
from hkm.runtime.tiles import map_tiles

LEAST_ALPHA = 1e-3
_START_ALPHA = 0.03
_START_SHARPNESS = 6.0

# Adam's step for each parameter, and the precision of its Gaussian prior, which counts for less as rows are added.
_RULES = {
    "scale": (0.1, 0.3),
    "column": (0.15, 2.0),
    "coordinate": (0.075, 2.0),
    "blocks": (0.15, 0.3),
    "block_column": (0.1, 1.0),
    "bend": (0.1, 2.0),
    "mix": (0.015, 300.0),
    "white": (0.04, 1.0),
    "alpha": (0.15, 0.0),
    "sharpness": (0.05, 0.0),
}
_MOMENTUM, _MEMORY = 0.8, 0.95
_SHARED = 0.8  # of a step's divisor is common to its array, so that what the loss hardly feels hardly moves
_WIDE = 16  # past this many coordinates, the mixing matrix moves more slowly and is held more firmly
_PATCHES = 4
_REFRESH = 10
_FEW_INPUTS = 100


@dataclass(frozen=True)
class Schedule:
    """`steps`, each on `batches` problems of `rows` rows. With `local`, most are made of a few neighbourhoods.

    A random batch is far sparser than a large table, and would ask for a smoother norm than the table needs. In one,
    a row's chance is its number of peers to the power -`balance`. `likelihood` is that loss's share of the whole.
    """

    steps: int
    batches: int
    rows: int
    local: float = 0.0
    likelihood: float = 0.0
    balance: float = 0.0


def penalty(given: Parameters) -> float:
    """The ridge penalty for weights that average one."""
    return LEAST_ALPHA + _START_ALPHA * float(np.exp(given["alpha"][0]))


def start(family: NormFamily) -> Parameters:
    return family.start() | {"alpha": np.zeros(1), "sharpness": np.zeros(1)}


def learn(
    family: NormFamily,
    X: np.ndarray,
    task: Task,
    schedule: Schedule,
    seed: int,
    advance: Callable[[float], None] = lambda steps: None,
) -> Parameters:
    """The parameters after the last step. Steps shrink to nothing over the second half, which averages out noise."""
    given, random = start(family), np.random.default_rng(seed)
    originals = _originals(X, task.targets)
    X, task = X[originals], task[originals]
    rows = family.norm(given).place(X)
    task = replace(task, weights=task.row_weights / task.row_weights.mean())
    optimiser, usual, Z = _Adam(given, len(X), X.shape[1]), None, None
    chances = special.softmax(-schedule.balance * np.log(task.peers())) if schedule.balance else None
    for step in range(schedule.steps):
        if step >= round((1 - schedule.local) * schedule.steps) and step % _REFRESH == 0:
            norm = family.norm(given)
            Z = norm.mix(norm.stretch(rows))
        batches = [(rows[batch], task[batch]) for batch in _draw(len(X), chances, schedule, random, Z)]
        work = partial(_attempt, family, given, schedule.likelihood, usual)
        if results := [result for result in map_tiles(work, batches) if result]:
            error = float(np.mean([loss.error for loss, _ in results]))
            usual = error if usual is None else 0.7 * usual + 0.3 * error
            gradient = {name: np.mean([part[name] for _, part in results], axis=0) for name in given}
            optimiser.step(gradient, min(1, 2 * (1 - step / schedule.steps)))
        else:
            given["alpha"] += 1
        advance(1)
    return given


def _originals(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows that are no copies of earlier ones. A copy is foretold exactly, which would reward a norm for memory.

    Where inputs are few, or alike inputs often differ in their targets, repeats are observations and all stay.
    """
    inputs, both = (first_equal(part) < np.arange(len(X)) for part in (X, np.hstack([X, targets])))
    copies = np.sum(~inputs) >= _FEW_INPUTS and both.sum() >= 0.9 * inputs.sum()
    return np.flatnonzero(~(both & copies))


def batch_gradient(
    family: NormFamily, given: Parameters, rows: Placed, task: Task, likelihood: float, usual: float | None
) -> tuple[BatchLoss, Parameters]:
    """One batch's loss, and its gradient in every parameter."""
    norm, alpha, weights = family.norm(given), penalty(given), task.row_weights
    S = norm.stretch(rows)
    Z, kernel = norm.mix(S), norm.kernel
    squares = squared_distances(Z[:, : kernel.split], Z[:, : kernel.split])
    K = kernel.from_squares(squares.copy(), Z, Z)
    C = K + 1
    C.flat[:: len(C) + 1] += alpha / weights
    sharpness = _START_SHARPNESS * float(np.exp(given["sharpness"][0]))
    loss = batch_loss(C, task, likelihood, sharpness, usual)
    gradient = family.gradient(given, norm, rows, S, kernel.gradient(Z, squares, K * loss.covariance))
    gradient["alpha"] = (alpha - LEAST_ALPHA) * np.sum(loss.covariance.diagonal() / weights, keepdims=True)
    gradient["sharpness"] = np.array([loss.sharpness])
    return loss, gradient


def _attempt(
    family: NormFamily, given: Parameters, likelihood: float, usual: float | None, batch: tuple[Placed, Task]
) -> tuple[BatchLoss, Parameters] | None:
    """None where the penalty is too small for float32."""
    try:
        return batch_gradient(family, given, *batch, likelihood, usual)
    except np.linalg.LinAlgError:
        return None


def _draw(
    count: int, chances: np.ndarray | None, schedule: Schedule, random: np.random.Generator, Z: np.ndarray | None
) -> list[np.ndarray]:
    """One step's batches: all rows if they are few, else random ones, or the neighbours in `Z` of random ones."""
    if count <= schedule.rows:
        return [np.arange(count)]
    if Z is None:
        return [random.choice(count, schedule.rows, replace=False, p=chances) for _ in range(schedule.batches)]
    size, anchors = schedule.rows // _PATCHES, Z[random.integers(count, size=_PATCHES * schedule.batches)]
    return [np.unique(patches) for patches in np.split(nearest(Z, anchors, size), schedule.batches)]


def nearest(Z: np.ndarray, anchors: np.ndarray, count: int) -> np.ndarray:
    """For each anchor, the places of the `count` rows of `Z` that are closest to it."""
    distances = np.einsum("ij,ij->i", Z, Z) - 2 * anchors @ Z.T
    return np.argpartition(distances, min(count, len(Z) - 1), axis=1)[:, :count]


class _Adam:
    """Moves `given` in place, against the gradient of the loss per row plus the prior shared among `count` rows."""

    def __init__(self, given: Parameters, count: int, width: int) -> None:
        self.given, self.steps = given, 0
        self.means = {name: np.zeros(part.shape) for name, part in given.items()}
        self.squares = {name: np.zeros(part.shape) for name, part in given.items()}
        self.rules = {name: (rate, prior / count) for name, (rate, prior) in _RULES.items()}
        wide = max(1.0, width / _WIDE)
        self.rules["mix"] = (self.rules["mix"][0] / np.sqrt(wide), self.rules["mix"][1] * wide)

    def step(self, gradient: Parameters, factor: float) -> None:
        self.steps += 1
        for name, (rate, prior) in self.rules.items():
            slope = gradient[name] + prior * self.given[name]
            self.means[name] += (1 - _MOMENTUM) * (slope - self.means[name])
            self.squares[name] += (1 - _MEMORY) * (slope**2 - self.squares[name])
            squares = (1 - _SHARED) * self.squares[name] + _SHARED * self.squares[name].sum() / max(slope.size, 1)
            size = np.sqrt(squares / (1 - _MEMORY**self.steps)) + 1e-7
            self.given[name] -= factor * rate * self.means[name] / (1 - _MOMENTUM**self.steps) / size
