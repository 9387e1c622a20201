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
    """The rectifier, max(s, 0) + slope * min(s, 0), of each number s.

    Parameters
    ----------
    slope : float, default=0.0
        The slope for negative s. Any other than 0 makes it a leaky ReLU.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Relu
    >>> Relu(slope=0.1)(np.array([-1.0, 0.0, 2.0]))
    array([-0.1,  0. ,  2. ])
    """

    _: KW_ONLY
    slope: float = 0.0

    def __post_init__(self) -> None:
        self._set(slope=check_number("slope", self.slope))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(batch, 0) + self.slope * np.minimum(batch, 0)


@value
class Abs(Activation):
    """The absolute value of each number.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Abs
    >>> Abs()(np.array([-1.0, 0.0, 2.0]))
    array([1., 0., 2.])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.abs(batch)


@value
class Step(Activation):
    """The Heaviside step: 1 for each number above 0, and 0 for the rest. It passes no gradient.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Step
    >>> Step()(np.array([-1.0, 0.0, 2.0]))
    array([0., 0., 1.])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(np.sign(batch), 0)


@value
class Sign(Activation):
    """The sign of each number: -1, 0 or 1. It passes no gradient.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Sign
    >>> Sign()(np.array([-1.0, 0.0, 2.0]))
    array([-1.,  0.,  1.])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.sign(batch)


@value
class Erf(Activation):
    """The error function of each number.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Erf
    >>> Erf()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.843,  0.   ,  0.995])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return special.erf(batch)


@value
class Sigmoid(Activation):
    """The logistic function, 1 / (1 + exp(-s)), of each number s.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Sigmoid
    >>> Sigmoid()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([0.269, 0.5  , 0.881])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return special.expit(batch)


@value
class Tanh(Activation):
    """The hyperbolic tangent of each number.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Tanh
    >>> Tanh()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.762,  0.   ,  0.964])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.tanh(batch)


@value
class Gelu(Activation):
    """The Gaussian error linear unit: each number s times the standard normal distribution function at s.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Gelu
    >>> Gelu()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.159,  0.   ,  1.954])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch * special.ndtr(batch)


@value
class Silu(Activation):
    """The sigmoid linear unit or swish, s / (1 + exp(-s)), of each number s.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Silu
    >>> Silu()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.269,  0.   ,  1.762])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch * special.expit(batch)


@value
class Elu(Activation):
    """The exponential linear unit: each number s if it is above 0, else alpha (exp(s) - 1).

    Parameters
    ----------
    alpha : float, default=1.0
        The output tends to -alpha as s falls.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Elu
    >>> Elu()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.632,  0.   ,  2.   ])
    """

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        self._set(alpha=check_number("alpha", self.alpha))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(batch, 0) + self.alpha * np.expm1(np.minimum(batch, 0))


@value
class Softplus(Activation):
    """A smooth rectifier, log(1 + exp(beta s)) / beta, of each number s.

    Parameters
    ----------
    beta : float, default=1.0
        Above 0. The larger it is, the closer the function is to `Relu`.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Softplus
    >>> Softplus()(np.array([-1.0, 0.0, 2.0])).round(3)
    array([0.313, 0.693, 2.127])
    """

    _: KW_ONLY
    beta: float = 1.0

    def __post_init__(self) -> None:
        self._set(beta=check_number("beta", self.beta, above=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.logaddexp(self.beta * batch, 0) / self.beta


@value
class Cos(Activation):
    """The wave a cos(b s + c) of each number s.

    Parameters
    ----------
    a : float
        The amplitude.
    b : float
        The angular frequency.
    c : float
        The phase, in radians. -pi / 2 gives a sine.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Cos
    >>> Cos(2, 1, 0)(np.array([-1.0, 0.0, 2.0])).round(3)
    array([ 1.081,  2.   , -0.832])
    """

    a: float
    b: float
    c: float

    def __post_init__(self) -> None:
        self._set(**{name: check_number(name, getattr(self, name)) for name in "abc"})

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self.a * np.cos(self.b * batch + self.c)


@value
class Rbf(Activation):
    """Random Fourier features: sqrt(2) sin(sqrt(2 gamma) s + pi / 4) of each number s.

    After `Dense()` its exact kernel is the Gaussian one, exp(-gamma |x - y|^2 / d) for inputs of d numbers.

    Parameters
    ----------
    gamma : float
        The Gaussian kernel's rate of decay, above 0.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Rbf
    >>> Rbf(0.5)(np.array([-1.0, 0.0, 2.0])).round(3)
    array([-0.301,  1.   ,  0.493])
    """

    gamma: float

    def __post_init__(self) -> None:
        self._set(gamma=check_number("gamma", self.gamma, above=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return sqrt(2) * np.sin(sqrt(2 * self.gamma) * batch + pi / 4)
