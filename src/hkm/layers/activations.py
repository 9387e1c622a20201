"""Nonlinearities that act on each number alone."""

from dataclasses import KW_ONLY
from math import pi, sqrt

import numpy as np
from scipy import special

from hkm.layers.base import PlainLayer
from hkm.runtime.errors import check_number
from hkm.runtime.values import value


class Activation(PlainLayer):
    """A function of one number. Calling it applies it to an array and keeps the float type."""


@value
class Relu(Activation):
    """max(s, 0) + slope * min(s, 0)."""

    _: KW_ONLY
    slope: float = 0.0

    def __post_init__(self) -> None:
        self._set(slope=check_number("slope", self.slope))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(batch, 0) + self.slope * np.minimum(batch, 0)


@value
class Abs(Activation):
    """|s|."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.abs(batch)


@value
class Step(Activation):
    """1 where s > 0, else 0."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(np.sign(batch), 0)


@value
class Sign(Activation):
    """-1, 0 or 1."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.sign(batch)


@value
class Erf(Activation):
    """The error function."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return special.erf(batch)


@value
class Sigmoid(Activation):
    """1 / (1 + exp(-s))."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return special.expit(batch)


@value
class Tanh(Activation):
    """The hyperbolic tangent."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.tanh(batch)


@value
class Gelu(Activation):
    """s times the standard normal distribution function at s."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch * special.ndtr(batch)


@value
class Silu(Activation):
    """s / (1 + exp(-s))."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch * special.expit(batch)


@value
class Elu(Activation):
    """s where s > 0, else alpha (exp(s) - 1)."""

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        self._set(alpha=check_number("alpha", self.alpha))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(batch, 0) + self.alpha * np.expm1(np.minimum(batch, 0))


@value
class Softplus(Activation):
    """log(1 + exp(beta s)) / beta."""

    _: KW_ONLY
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._set(beta=check_number("beta", self.beta, above=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.logaddexp(self.beta * batch, 0) / self.beta


@value
class Cos(Activation):
    """a cos(b s + c)."""

    a: float
    b: float
    c: float

    def __post_init__(self) -> None:
        self._set(**{name: check_number(name, getattr(self, name)) for name in "abc"})

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self.a * np.cos(self.b * batch + self.c)


@value
class Rbf(Activation):
    """sqrt(2) sin(sqrt(2 gamma) s + pi / 4): after Gaussian templates its kernel is a Gaussian one."""

    gamma: float

    def __post_init__(self) -> None:
        self._set(gamma=check_number("gamma", self.gamma, above=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return sqrt(2) * np.sin(sqrt(2 * self.gamma) * batch + pi / 4)
