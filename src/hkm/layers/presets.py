"""Networks that have names."""

from math import sqrt

from hkm.layers.activations import Relu
from hkm.layers.base import Layer
from hkm.layers.linear import Conv, Dense
from hkm.layers.network import Network
from hkm.layers.pooling import GlobalPool, Pool
from hkm.runtime.errors import InputError

MYRTLE_STAGES = {5: (2, 1, 1), 7: (2, 2, 2), 10: (3, 3, 3)}


def myrtle(depth: int) -> Network:
    """A Myrtle network: three stages of 3x3 convolutions and ReLUs, with mean pooling after each.

    Parameters
    ----------
    depth : {5, 7, 10}
        The number of linear layers, counting the last `Dense`.

    Returns
    -------
    Network
        For images of at least 4x4 pixels, with Gaussian templates of `w_std` sqrt(2) and no biases.

    Examples
    --------
    >>> from hkm.layers import myrtle
    >>> myrtle(5).output_shape((32, 32, 3), width=64)
    (64,)
    """
    if depth not in MYRTLE_STAGES:
        raise InputError(f"The Myrtle networks have depth 5, 7 or 10; got {depth!r}.")
    layers: list[Layer] = []
    for count, pooling in zip(MYRTLE_STAGES[depth], (Pool(2), Pool(2), GlobalPool())):
        layers += [Conv(3, w_std=sqrt(2)), Relu()] * count + [pooling]
    return Network([*layers, Dense(w_std=sqrt(2))])
