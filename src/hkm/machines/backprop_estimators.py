"""Networks of dense layers, as scikit-learn estimators."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hkm.layers import Dense
from hkm.machines.backprop import BaseBackprop
from hkm.machines.backprop_pass import IDENTITY, SIGMOID
from hkm.machines.supervised import Classifier, Regressor
from hkm.runtime.codec import stored
from hkm.runtime.errors import check_choice
from hkm.runtime.sampling import RandomState

_LEAST_OUTPUT = 1e-300  # a sigmoid can round to zero, which has no logarithm


@stored
class BackpropClassifier(BaseBackprop, Classifier):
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
class BackpropRegressor(BaseBackprop, Regressor):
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
