"""Networks of dense layers, trained by backpropagation."""

from collections.abc import Iterable, Mapping
from math import ceil
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.layers import Dense, Network, Relu, Sigmoid, Tanh
from hkm.layers.base import Layer
from hkm.machines.backprop_pass import IDENTITY, RELU, SIGMOID, TANH, Descent, Perceptron
from hkm.machines.backprop_training import SCHEDULES, Examples, Schedule, train
from hkm.machines.copies import with_repeats_grouped
from hkm.machines.regression import Regression
from hkm.machines.supervised import Classifier, Regressor
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.on_disk import in_parts, read_whole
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
_WIDEST = 1 << 16  # two such layers would hold 17 GB of weights, so more is a mistake
_TILE_ROWS = 512  # so that a few thousand rows already keep several threads busy
_LEAST_OUTPUT = 1e-300  # a sigmoid can round to zero, which has no logarithm


class _Backprop(BaseEstimator):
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


@stored
class BackpropClassifier(_Backprop, Classifier):
    """A multilayer perceptron with an output for each class, trained by backpropagation.

    Parameters
    ----------
    hidden : int or sequence of int, default=(100,)
        The width of each hidden layer.
    activation : {"relu", "tanh", "sigmoid"}, default="relu"
        That of the hidden layers.
    loss : {"cross_entropy", "squared"}, default="cross_entropy"
        On the softmax of the outputs, or on sigmoid outputs.
    optimizer : {"adam", "momentum", "sgd"}, default="adam"
        The rule for a step.
    learning_rate : float or "auto", default="auto"
        "auto" is 0.01 for "adam", 0.03 for "momentum" and 0.1 for "sgd".
    schedule : {"cosine", "constant", "inverse"}, default="cosine"
        How the rate changes: a short warm-up and a cosine down to zero, not at all, or as 1 / epoch.
    momentum : float, default=0.9
        The decay of the running gradient, below 1. "sgd" ignores it.
    weight_decay : float or "auto", default="auto"
        Each step shrinks the weights by rate * weight_decay. "auto" is 0.03 for "adam", and otherwise 0.
    epochs : int or "auto", default="auto"
        Passes over the data. "auto" is from 24 to 200, more for fewer rows.
    batch_size : int, default=128
        The most rows in a step.
    early_stopping : bool, default=False
        Whether to hold out some rows, and keep the weights of the epoch that suited them best.
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out.
    patience : int, default=10
        Early stopping ends after this many epochs without a lower loss on them.
    class_weight : "balanced" or dict, default=None
        A weight for each class, which multiplies those of its rows.
    random_state : int, RandomState or None, default=0
        Seeds the first weights, the batches and the hold-out.

    Attributes
    ----------
    network_ : Network
        The trained layers, which take inputs in their own units.
    loss_curve_ : list of float
        The mean training loss in each epoch.
    validation_curve_ : list of float or None
        The loss on the hold-out after each epoch; None without early stopping.
    n_iter_ : int
        The epochs run.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, one for each output.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> BackpropClassifier().fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    temperature_ = 1.0

    def __init__(
        self,
        *,
        hidden: int | Iterable[int] = (100,),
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
        class_weight: str | Mapping[Any, float] | None = None,
        random_state: RandomState = 0,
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from fresh weights.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers in any units: the columns are standardised.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the loss.

        Returns
        -------
        self
            The fitted estimator.
        """
        X = self._rows(X, reset=True)
        entropy = check_choice("loss", self.loss, ("cross_entropy", "squared")) == "cross_entropy"
        self._train(X, self._task(y, len(X), sample_weight), last=IDENTITY if entropy else SIGMOID, entropy=entropy)
        return self

    def _scores(self, X: ArrayLike) -> np.ndarray:
        outputs = self._outputs(X)
        logs = outputs if isinstance(self.network_[-1], Dense) else np.log(np.maximum(outputs, _LEAST_OUTPUT))
        return special.log_softmax(logs, axis=1)


@stored
class BackpropRegressor(_Backprop, Regressor):
    """A multilayer perceptron with a linear output for each target, trained by backpropagation on the squared loss.

    Parameters
    ----------
    hidden : int or sequence of int, default=(100,)
        The width of each hidden layer.
    activation : {"relu", "tanh", "sigmoid"}, default="relu"
        That of the hidden layers.
    optimizer : {"adam", "momentum", "sgd"}, default="adam"
        The rule for a step.
    learning_rate : float or "auto", default="auto"
        "auto" is 0.01 for "adam", 0.03 for "momentum" and 0.1 for "sgd".
    schedule : {"cosine", "constant", "inverse"}, default="cosine"
        How the rate changes: a short warm-up and a cosine down to zero, not at all, or as 1 / epoch.
    momentum : float, default=0.9
        The decay of the running gradient, below 1. "sgd" ignores it.
    weight_decay : float or "auto", default="auto"
        Each step shrinks the weights by rate * weight_decay. "auto" is 0.03 for "adam", and otherwise 0.
    epochs : int or "auto", default="auto"
        Passes over the data. "auto" is from 24 to 200, more for fewer rows.
    batch_size : int, default=128
        The most rows in a step.
    early_stopping : bool, default=False
        Whether to hold out some rows, and keep the weights of the epoch that suited them best.
    validation_fraction : float, default=0.1
        The share of rows that early stopping holds out.
    patience : int, default=10
        Early stopping ends after this many epochs without a lower loss on them.
    random_state : int, RandomState or None, default=0
        Seeds the first weights, the batches and the hold-out.

    Attributes
    ----------
    network_ : Network
        The trained layers, which take inputs in their own units.
    loss_curve_ : list of float
        The mean training loss in each epoch.
    validation_curve_ : list of float or None
        The loss on the hold-out after each epoch; None without early stopping.
    n_iter_ : int
        The epochs run.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> BackpropRegressor().fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from fresh weights.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers in any units: the columns are standardised.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Numeric targets in any units: they are standardised too.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the loss.

        Returns
        -------
        self
            The fitted estimator.
        """
        X = self._rows(X, reset=True)
        self._train(X, self._task(y, len(X), sample_weight))
        return self

    def _scores(self, X: ArrayLike) -> np.ndarray:
        return self._outputs(X)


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
