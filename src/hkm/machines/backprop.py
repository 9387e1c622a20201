"""Training a network of dense layers by backpropagation: what its regressor and classifier share."""

from collections.abc import Iterable
from itertools import pairwise
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.layers import Dense, Network, Relu, Sigmoid, Tanh
from hkm.layers.base import Layer
from hkm.machines.backprop_pass import IDENTITY, RELU, SIGMOID, TANH, Descent, Perceptron
from hkm.machines.backprop_training import SCHEDULES, Examples, Schedule, train
from hkm.machines.copies import with_repeats_grouped
from hkm.machines.regression import Regression
from hkm.machines.task import Task
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.resources import warn_of_room
from hkm.runtime.sampling import RandomState, generator, seed_of
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_ACTIVATIONS = {"relu": RELU, "tanh": TANH, "sigmoid": SIGMOID}
_LAYERS = {RELU: Relu(), TANH: Tanh(), SIGMOID: Sigmoid()}
_GAINS = {IDENTITY: 0.5, RELU: 1.0, TANH: 1.0, SIGMOID: 2.0}  # deviation of a unit's first net input
_RATES = {"adam": 0.01, "momentum": 0.03, "sgd": 0.1}  # for standardised inputs; momentum lengthens each step
_DECAYS = {"adam": 0.03, "momentum": 0.0, "sgd": 0.0}  # what weight_decay="auto" stands for
_FEWEST_EPOCHS = 24  # what a large set gets, whose epochs have many steps
_WANTED_STEPS = 1000  # a small set gets more epochs, until it has taken about these steps
_MOST_EPOCHS = 200  # as in scikit-learn, for a set of only a few batches
_BYTES_PER_WEIGHT = 20  # float32 for itself, its gradient, two running means and its best value so far
_WIDEST = 1 << 16  # two such layers would hold 17 GB of weights, so more is a mistake
_TILE_ROWS = 512  # so that a few thousand rows already keep several threads busy


class BaseBackprop(BaseEstimator):
    def __init__(
        self,
        *,
        hidden: int | Iterable[int] = (100,),
        activation: str = "relu",
        optimizer: str = "adam",
        learning_rate: float | str = "auto",
        schedule: str = "cosine",
        momentum: float = 0.9,
        weight_decay: float | str = "auto",
        epochs: int | str = "auto",
        batch_size: int = 128,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        patience: int = 10,
        random_state: RandomState = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.epochs = epochs
        self.batch_size = batch_size
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.random_state = random_state

    def _train(self, X: np.ndarray, task: Task, *, last: int = IDENTITY, entropy: bool = False) -> None:
        """Train on standardised numbers, and fold that scaling into the first and last layers of `network_`."""
        if task.weights is not None and not task.weights.all():
            X, task = X[task.weights > 0], task[task.weights > 0]
        seed, hidden = seed_of(self.random_state), self._hidden()
        inner = _ACTIVATIONS[check_choice("activation", self.activation, _ACTIVATIONS)]
        activations = [inner] * len(hidden) + [last]
        sizes = [X.shape[1], *hidden, task.targets.shape[1]]
        count = sum((before + 1) * after for before, after in pairwise(sizes))
        warn_of_room(f"Training {count:,} weights", _BYTES_PER_WEIGHT * count, "use narrower layers")
        net = Perceptron(sizes, activations, entropy=entropy)
        rng = generator(seed)
        for layer, activation in zip(net.weights, activations):
            layer[:] = rng.normal(0, _GAINS[activation] / np.sqrt(len(layer)), layer.shape)
        weights = task.row_weights / task.row_weights.max()
        inputs, mean, deviation = _standardised(X, weights)
        scaled = isinstance(task, Regression)
        targets, offset, unit = _standardised(task.targets, weights) if scaled else (task.targets, 0.0, 1.0)
        kept, held = Examples(inputs, targets.astype(np.float32), weights.astype(np.float32)), None
        if self.early_stopping:
            kept, held = (kept[rows] for rows in self._split(with_repeats_grouped(task, X), seed))
        curves = train(self._descent(net), self._schedule(len(kept.X)), kept, held, rng)
        self.loss_curve_, self.n_iter_ = curves.training, len(curves.training)
        self.validation_curve_ = curves.validation or None
        self.network_ = _as_network(net, mean, deviation, offset, unit)

    def _hidden(self) -> list[int]:
        hidden = (self.hidden,) if isinstance(self.hidden, Integral) else self.hidden
        if isinstance(hidden, str) or not isinstance(hidden, Iterable):
            raise InputError(f"hidden must list the layers' widths, such as (256, 256); got {self.hidden!r}.")
        return [check_count("Each width in hidden", width, most=_WIDEST) for width in hidden]

    def _split(self, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if check_number("validation_fraction", self.validation_fraction, above=0) >= 1 or len(task) < 2:
            raise InputError("early_stopping needs a validation_fraction below 1, and at least two examples.")
        return task.split(max(round(self.validation_fraction * len(task)), 1), seed)

    def _descent(self, net: Perceptron) -> Descent:
        if check_number("momentum", self.momentum, least=0) >= 1:
            raise InputError(f"momentum must be below 1; got {self.momentum!r}.")
        optimizer = check_choice("optimizer", self.optimizer, _RATES)
        decay = _DECAYS[optimizer] if self.weight_decay == "auto" else self.weight_decay
        return Descent(net, optimizer, self.momentum, check_number("weight_decay", decay, least=0))

    def _schedule(self, count: int) -> Schedule:
        batch_size = min(check_count("batch_size", self.batch_size), count)
        batches = ceil(count / batch_size)
        epochs = int(np.clip(_WANTED_STEPS // batches, _FEWEST_EPOCHS, _MOST_EPOCHS))
        rate = _RATES[self.optimizer] if self.learning_rate == "auto" else self.learning_rate
        return Schedule(
            epochs=epochs if self.epochs == "auto" else check_count("epochs", self.epochs),
            batch_size=batch_size,
            rate=check_number("learning_rate", rate, above=0),
            kind=check_choice("schedule", self.schedule, SCHEDULES),
            patience=check_count("patience", self.patience),
        )

    def _rows(self, X: ArrayLike, *, reset: bool) -> np.ndarray:
        return validate_data(self, read_whole(X), reset=reset, dtype=[np.float64, np.float32])

    @in_parts
    def _outputs(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        layers: list[Any] = list(self.network_)
        widths = [shape[0] for shape in self.network_.shapes(rows.shape[1:])]

        def work(span: slice) -> np.ndarray:
            batch = rows[span]
            for layer in layers:
                batch = batch @ layer.templates.T + layer.bias if hasattr(layer, "templates") else layer(batch)
            return batch

        size = rows_per_tile(8 * max(rows.shape[1], *widths), most=_TILE_ROWS)
        return stack_tiles(work, (len(rows), widths[-1]), size, dtype=np.float64)


def _as_network(
    net: Perceptron, mean: np.ndarray, deviation: np.ndarray, offset: np.ndarray | float, unit: np.ndarray | float
) -> Network:
    """The layers of `net`, which was trained from (x - mean) / deviation to (y - offset) / unit, from x to y."""
    templates = [weights.T.astype(np.float64) for weights in net.weights]
    biases = [bias.astype(np.float64) for bias in net.biases]
    templates[0] = templates[0] / np.where(deviation > 0, deviation, np.inf)
    biases[0] = biases[0] - templates[0] @ mean
    templates[-1] = (templates[-1].T * unit).T
    biases[-1] = biases[-1] * unit + offset
    layers: list[Layer] = []
    for weights, bias, activation in zip(templates, biases, net.activations):
        layers.append(Dense(templates=weights, bias=bias))
        if activation != IDENTITY:
            layers.append(_LAYERS[activation])
    return Network(layers)


def _standardised(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Float32 columns of mean 0 and deviation 1, with the mean and deviation. A constant column becomes zeros."""
    tiles, first = spans(len(X), rows_per_tile(8 * X.shape[1])), X[0].astype(np.float64)
    mean = first + sum(weights[span] @ (X[span] - first) for span in tiles) / weights.sum()
    deviation = np.sqrt(sum(weights[span] @ (X[span] - mean) ** 2 for span in tiles) / weights.sum())
    scale = np.where(deviation > 0, deviation, np.inf)
    return stack_tiles(lambda span: (X[span] - mean) / scale, X.shape, tiles[0].stop), mean, deviation
