"""The forward and backward passes of a network of dense layers, and the steps that follow the gradient.

With y = f(net) at each layer, delta = f'(net) * (the next layer's deltas, sent back through its weights), and a
weight's gradient is its input times its unit's delta. Every delta is found before any weight changes.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike
from scipy import special

from hkm.runtime.jit import jit

IDENTITY, RELU, TANH, SIGMOID = range(4)

_SECOND_DECAY = 0.99  # of Adam's mean square: a memory of 100 steps, since a run may have only a thousand
_EPSILON = 1e-8  # Adam's usual guard against dividing by zero
_VANISHED = 1e-30  # smaller running means are dropped, before they become slow subnormal numbers


class Perceptron:
    """Layers of `sizes`, input first. `parameters` and `gradient` are flat; `weights` (in, out) and `biases` are views.

    The loss is the cross-entropy of the outputs' softmax if `entropy`, else half their squared error.
    """

    def __init__(
        self, sizes: Sequence[int], activations: Sequence[int], *, entropy: bool, dtype: DTypeLike = np.float32
    ):
        self.activations, self.entropy = activations, entropy
        self.parameters = np.zeros(sum((before + 1) * after for before, after in pairwise(sizes)), dtype)
        self.gradient = np.zeros_like(self.parameters)
        self.weights, self.biases = _layers(self.parameters, sizes)
        self._slopes = list(zip(*_layers(self.gradient, sizes)))
        self.weight_count = sum(weights.size for weights in self.weights)

    def forward(self, X: np.ndarray) -> list[np.ndarray]:
        """The input, and each layer's output."""
        outputs = [X]
        for weights, bias, activation in zip(self.weights, self.biases, self.activations):
            net = outputs[-1] @ weights
            _add_bias(net, bias, activation == RELU)
            if activation in (TANH, SIGMOID):
                squash = np.tanh if activation == TANH else special.expit
                squash(net, out=net)
            outputs.append(net)
        return outputs

    def loss(self, outputs: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum of the rows' losses times their `shares`, and its derivative in the outputs."""
        if self.entropy:
            logs = outputs - outputs.max(axis=1, keepdims=True)
            logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
            losses, errors = -np.einsum("ij,ij->i", targets, logs), np.exp(logs) - targets
        else:
            errors = outputs - targets
            losses = np.einsum("ij,ij->i", errors, errors) / 2
        return float(losses @ shares), errors * shares[:, None]

    def backward(self, X: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> float:
        """Fill `gradient`, and return the loss."""
        outputs = self.forward(X)
        loss, delta = self.loss(outputs[-1], targets, shares)
        for layer in reversed(range(len(self.weights))):
            weight_slope, bias_slope = self._slopes[layer]
            _through_activation(delta, outputs[layer + 1], self.activations[layer], bias_slope)
            np.matmul(outputs[layer].T, delta, out=weight_slope)
            if layer:
                delta = delta @ self.weights[layer].T
        return loss


class Steps:
    """Moves flat `parameters` in place, by "sgd", "momentum" or "adam"."""

    def __init__(self, parameters: np.ndarray, method: str, momentum: float) -> None:
        self.parameters, self.adam = parameters, method == "adam"
        self.momentum = 0.0 if method == "sgd" else momentum
        self.mean, self.square = np.zeros_like(parameters), np.zeros_like(parameters)
        self.steps = 0

    def against(self, gradient: np.ndarray, rate: float) -> None:
        self.steps += 1
        if self.adam:
            # Both running means start at zero, and `mean` is a sum: these factors make them unbiased means.
            mean_factor = (1 - self.momentum) / (1 - self.momentum**self.steps)
            rate *= mean_factor * (1 - _SECOND_DECAY**self.steps) ** 0.5
        number = self.parameters.dtype.type  # or the compiled loop would work in float64
        constants = tuple(map(number, (rate, self.momentum, 1 - _SECOND_DECAY, _VANISHED, _EPSILON, 0)))
        _step(self.parameters, gradient, self.mean, self.square, self.adam, constants)


class Descent(Steps):
    """The steps of a perceptron. `decay` shrinks the weights, apart from the gradient, by rate * decay."""

    def __init__(self, net: Perceptron, method: str, momentum: float, decay: float) -> None:
        super().__init__(net.parameters, method, momentum)
        self.net, self.decay = net, decay

    def step(self, rate: float) -> None:
        if self.decay:
            self.parameters[: self.net.weight_count] *= self.parameters.dtype.type(max(1 - rate * self.decay, 0))
        self.against(self.net.gradient, rate)


def _layers(flat: np.ndarray, sizes: Sequence[int]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """All the weights come first, and then all the biases."""
    shapes = [*pairwise(sizes), *((size,) for size in sizes[1:])]
    parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    views = [part.reshape(shape) for part, shape in zip(parts, shapes)]
    return views[: len(sizes) - 1], views[len(sizes) - 1 :]


@jit()
def _add_bias(net: np.ndarray, bias: np.ndarray, rectify: bool) -> None:
    least = net.dtype.type(0 if rectify else -np.inf)
    for i in range(len(net)):
        for j in range(len(bias)):
            total = net[i, j] + bias[j]
            net[i, j] = least if total < least else total


@jit()
def _through_activation(delta: np.ndarray, y: np.ndarray, activation: int, sums: np.ndarray) -> None:
    """Multiply by f'(net), which follows from y = f(net), and sum over the rows."""
    zero, one = y.dtype.type(0), y.dtype.type(1)
    sums[:] = 0
    for i in range(len(delta)):
        row, out = delta[i], y[i]
        if activation == RELU:
            for j in range(len(row)):
                row[j] *= one if out[j] > zero else zero
        elif activation == TANH:
            for j in range(len(row)):
                row[j] *= one - out[j] * out[j]
        elif activation == SIGMOID:
            for j in range(len(row)):
                row[j] *= out[j] * (one - out[j])
        for j in range(len(row)):
            sums[j] += row[j]


@jit()
def _step(
    parameters: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    adam: bool,
    constants: tuple[float, ...],
) -> None:
    rate, momentum, renewal, vanished, epsilon, zero = constants
    for j in range(len(parameters)):
        move = momentum * mean[j] + gradient[j]
        mean[j] = zero if abs(move) < vanished else move
        if adam:
            square[j] += renewal * (gradient[j] * gradient[j] + vanished - square[j])
            move /= np.sqrt(square[j]) + epsilon
        parameters[j] -= rate * move
