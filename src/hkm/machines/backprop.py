"""Networks of dense layers, trained by backpropagation."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.layers import Dense, Network, Relu, Sigmoid, Tanh
from hkm.machines.backprop_pass import IDENTITY, RELU, SIGMOID, TANH, Descent, Perceptron
from hkm.machines.backprop_training import SCHEDULES, Examples, Plan, train
from hkm.machines.regression import Regression
from hkm.machines.supervised import Classifier, Regressor
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.sampling import generator, seed_of
from hkm.runtime.tiles import rows_per_tile, spans, stack_tiles

_ACTIVATIONS = {"relu": RELU, "tanh": TANH, "sigmoid": SIGMOID}
_LAYERS = {RELU: Relu(), TANH: Tanh(), SIGMOID: Sigmoid()}
_GAINS = {IDENTITY: 0.5, RELU: 1.0, TANH: 1.0, SIGMOID: 2.0}  # deviation of a unit's first net input
_RATES = {"adam": 0.01, "momentum": 0.03, "sgd": 0.1}
_DECAYS = {"adam": 0.03, "momentum": 0.0, "sgd": 0.0}
_EPOCHS, _LEAST_STEPS, _MOST_EPOCHS = 24, 1000, 200


class _Backprop(BaseEstimator):
    def __init__(
        self,
        *,
        hidden: Any = (100,),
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
        random_state: Any = 0,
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
        activations = [_ACTIVATIONS[check_choice("activation", self.activation, _ACTIVATIONS)]] * len(hidden) + [last]
        net = Perceptron([X.shape[1], *hidden, task.targets.shape[1]], activations, entropy=entropy)
        rng = generator(seed)
        for layer, activation in zip(net.weights, activations):
            layer[:] = rng.normal(0, _GAINS[activation] / np.sqrt(len(layer)), layer.shape)
        weights = task.row_weights / task.row_weights.max()
        inputs, mean, deviation = _standardised(X, weights)
        scaled = isinstance(task, Regression)
        targets, offset, unit = _standardised(task.targets, weights) if scaled else (task.targets, 0.0, 1.0)
        kept, held = Examples(inputs, targets.astype(np.float32), weights.astype(np.float32)), None
        if self.early_stopping:
            kept, held = (kept[rows] for rows in self._split(task, seed))
        curves = train(self._descent(net), self._plan(len(kept.X)), kept, held, rng)
        self.loss_curve_, self.n_iter_ = curves.training, len(curves.training)
        self.validation_curve_ = curves.validation or None
        templates, biases = ([part.T.astype(np.float64) for part in parts] for parts in (net.weights, net.biases))
        templates[0] = templates[0] / np.where(deviation > 0, deviation, np.inf)
        biases[0] = biases[0] - templates[0] @ mean
        templates[-1], biases[-1] = (templates[-1].T * unit).T, biases[-1] * unit + offset
        layers = [(Dense(templates=t, bias=b), _LAYERS.get(a)) for t, b, a in zip(templates, biases, activations)]
        self.network_ = Network([layer for pair in layers for layer in pair if layer is not None])

    def _hidden(self) -> list[int]:
        hidden = (self.hidden,) if isinstance(self.hidden, Integral) else self.hidden
        if isinstance(hidden, str) or not isinstance(hidden, Iterable):
            raise InputError(f"hidden must list the layers' widths, such as (256, 256); got {self.hidden!r}.")
        return [check_count("Each width in hidden", width, most=1 << 16) for width in hidden]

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

    def _plan(self, count: int) -> Plan:
        batch_size = min(check_count("batch_size", self.batch_size), count)
        epochs = int(np.clip(_LEAST_STEPS // -(-count // batch_size), _EPOCHS, _MOST_EPOCHS))
        rate = _RATES[self.optimizer] if self.learning_rate == "auto" else self.learning_rate
        return Plan(
            epochs if self.epochs == "auto" else check_count("epochs", self.epochs),
            batch_size,
            check_number("learning_rate", rate, above=0),
            check_choice("schedule", self.schedule, SCHEDULES),
            check_count("patience", self.patience),
        )

    def _rows(self, X: Any, *, reset: bool) -> np.ndarray:
        return validate_data(self, read_whole(X), reset=reset, dtype=[np.float64, np.float32])

    @in_parts
    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._rows(X, reset=False)
        layers: list[Any] = list(self.network_)
        widths = [shape[0] for shape in self.network_.shapes(X.shape[1:])]

        def work(span: slice) -> np.ndarray:
            batch = X[span]
            for layer in layers:
                batch = batch @ layer.templates.T + layer.bias if hasattr(layer, "templates") else layer(batch)
            return batch

        rows = rows_per_tile(8 * max(X.shape[1], *widths), most=512)
        return stack_tiles(work, (len(X), widths[-1]), rows, dtype=np.float64)


@stored
class BackpropClassifier(_Backprop, Classifier):
    """A network with layers of the widths in `hidden`, and an output for each class.

    `activation` is "relu", "tanh" or "sigmoid". `loss` is "cross_entropy", on the outputs' softmax, or "squared", on
    sigmoid outputs. `optimizer` is "adam", "momentum" or "sgd", whose rate follows a `schedule`: "cosine",
    "constant" or "inverse" (1 / epoch). `early_stopping` holds out `validation_fraction` of the examples, stops after
    `patience` epochs without a lower loss on them, and keeps the best weights. The result is `network_`.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> BackpropClassifier().fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    temperature_ = 1.0

    def __init__(
        self,
        *,
        hidden: Any = (100,),
        activation: str = "relu",
        loss: str = "cross_entropy",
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
        class_weight: Any = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            hidden=hidden,
            activation=activation,
            optimizer=optimizer,
            learning_rate=learning_rate,
            schedule=schedule,
            momentum=momentum,
            weight_decay=weight_decay,
            epochs=epochs,
            batch_size=batch_size,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            patience=patience,
            random_state=random_state,
        )
        self.loss = loss
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "BackpropClassifier":
        """Train from fresh weights."""
        X = self._rows(X, reset=True)
        entropy = check_choice("loss", self.loss, ("cross_entropy", "squared")) == "cross_entropy"
        self._train(X, self._task(y, len(X), sample_weight), last=IDENTITY if entropy else SIGMOID, entropy=entropy)
        return self

    def _scores(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        logs = outputs if isinstance(self.network_[-1], Dense) else np.log(np.maximum(outputs, 1e-300))
        return special.log_softmax(logs, axis=1)


@stored
class BackpropRegressor(_Backprop, Regressor):
    """As `BackpropClassifier`, with the squared loss and a linear output for each column of y."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "BackpropRegressor":
        """Train from fresh weights."""
        X = self._rows(X, reset=True)
        self._train(X, self._task(y, len(X), sample_weight))
        return self

    def _scores(self, X: Any) -> np.ndarray:
        return self._outputs(X)


def _standardised(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Float32 columns of mean 0 and deviation 1, with the mean and deviation. A constant column becomes zeros."""
    tiles, first = spans(len(X), rows_per_tile(8 * X.shape[1])), X[0].astype(np.float64)
    mean = first + sum(weights[span] @ (X[span] - first) for span in tiles) / weights.sum()
    deviation = np.sqrt(sum(weights[span] @ (X[span] - mean) ** 2 for span in tiles) / weights.sum())
    scale = np.where(deviation > 0, deviation, np.inf)
    return stack_tiles(lambda span: (X[span] - mean) / scale, X.shape, tiles[0].stop), mean, deviation
