"""Layers that rescale, drop or split the channels of each position."""

from dataclasses import KW_ONLY

import numpy as np
from scipy import special

from hkm.layers.base import PlainLayer, Shape
from hkm.runtime.errors import InputError, check_count, check_number
from hkm.runtime.values import value


def _root_mean_square(batch: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(batch, dtype=np.float64), axis=-1, keepdims=True)).astype(batch.dtype)


@value
class Normalize(PlainLayer):
    """Divide each position's channels by their root mean square. Zeros stay zeros.

    No mean is subtracted; `LayerNorm` is the form that subtracts it.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Normalize
    >>> Normalize()(np.array([[1.0, 7.0]])).round(3)
    array([[0.2, 1.4]])
    """

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = _root_mean_square(batch)
        return batch / np.where(size > 0, size, 1)


@value
class LayerNorm(PlainLayer):
    """Subtract the mean of each position's channels, and divide by sqrt(their variance + eps).

    It has no gain or offset of its own. `Normalize` is the form that subtracts no mean.

    Parameters
    ----------
    eps : float, default=1e-5
        Above 0. It keeps a position whose channels are all alike at zero.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import LayerNorm
    >>> LayerNorm()(np.array([[1.0, 7.0]])).round(3)
    array([[-1.,  1.]])
    """

    _: KW_ONLY
    eps: float = 1e-5

    def __post_init__(self) -> None:
        self._set(eps=check_number("eps", self.eps, above=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        centred = batch - np.mean(batch, axis=-1, keepdims=True, dtype=np.float64)
        scaled = centred / np.sqrt(np.mean(np.square(centred), axis=-1, keepdims=True) + self.eps)
        return scaled.astype(np.result_type(batch, np.float32))


@value
class Dropout(PlainLayer):
    """In training, set each number to 0 with probability `rate`, and divide the others by 1 - rate.

    The exact kernel is that of training, with a mask of its own for each distinct input. A module from `to_module`
    drops numbers in training mode. In evaluation mode, and in `NetworkFeatures`, the layer is the identity.

    Parameters
    ----------
    rate : float
        The probability of dropping a number: at least 0, and below 1.

    Examples
    --------
    >>> from hkm.layers import Dense, Dropout, Network, Relu
    >>> Network([Dense(), Relu(), Dropout(0.2), Dense()])[2]
    Dropout(0.2)
    """

    rate: float

    def __post_init__(self) -> None:
        self._set(rate=check_number("rate", self.rate, least=0))
        if self.rate >= 1:
            raise InputError(f"rate is the probability of dropping a number, and must be below 1; got {self.rate:g}.")

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return batch


@value
class Ramps(PlainLayer):
    """relu(s - b) for every channel s, then relu(-s - b): twice the channels.

    Parameters
    ----------
    threshold : float, default=1.0
        b is this times the root mean square of the position's channels, so that only the best matches respond.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Ramps
    >>> Ramps(threshold=0.2)(np.array([[-3.0, 3.0]])).round(3)
    array([[0. , 2.4, 2.4, 0. ]])
    """

    _: KW_ONLY
    threshold: float = 1.0

    def __post_init__(self) -> None:
        self._set(threshold=check_number("threshold", self.threshold, least=0))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        return (*shape[:-1], 2 * shape[-1])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return np.maximum(np.concatenate([batch, -batch], axis=-1) - self.threshold * _root_mean_square(batch), 0)


@value
class Winner(PlainLayer):
    """Winner takes all: 1 for the largest of each run of channels, and for any that tie with it; 0 for the rest.

    Parameters
    ----------
    size : int
        How many adjacent channels compete, at least 2. It must divide the number of channels.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Winner
    >>> Winner(2)(np.array([[0.1, 0.7, 0.5, 0.2]])).round(3)
    array([[0., 1., 1., 0.]])
    """

    size: int

    def __post_init__(self) -> None:
        self._set(size=check_count("size", self.size, least=2))

    def output_shape(self, shape: Shape, width: int) -> Shape:
        if shape[-1] % self.size:
            raise InputError(f"{self!r} needs a multiple of {self.size} channels, but its input has {shape[-1]}.")
        return shape

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        rivals = batch.reshape(-1, self.size)
        return (rivals == rivals.max(axis=1, keepdims=True)).astype(batch.dtype).reshape(batch.shape)


@value
class Probabilities(PlainLayer):
    """The softmax function of a classifier: exp(s) over its sum across each position's channels.

    Parameters
    ----------
    log : bool, default=False
        Whether to give the logarithms of the probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Probabilities
    >>> Probabilities()(np.array([[0.0, 1.0]])).round(3)
    array([[0.269, 0.731]])
    """

    _: KW_ONLY
    log: bool = False

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return (special.log_softmax if self.log else special.softmax)(batch, axis=-1)


@value
class Root(PlainLayer):
    """The signed square root, s / sqrt(|s| + floor), of each number s.

    Parameters
    ----------
    floor : float, default=0.0
        At least 0. A small positive one keeps rounding errors near zero from growing.

    Examples
    --------
    >>> import numpy as np
    >>> from hkm.layers import Root
    >>> Root()(np.array([[-4.0, 0.0, 9.0]])).round(3)
    array([[-2.,  0.,  3.]])
    """

    _: KW_ONLY
    floor: float = 0.0

    def __post_init__(self) -> None:
        self._set(floor=check_number("floor", self.floor, least=0))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = np.abs(batch)
        size += max(self.floor, float(np.finfo(batch.dtype).tiny))
        return np.divide(batch, np.sqrt(size, out=size), out=size)
