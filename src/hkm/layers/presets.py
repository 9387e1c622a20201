"""Networks that have names."""

from math import sqrt

from hkm.layers.activations import Relu
from hkm.layers.base import Layer
from hkm.layers.linear import Conv, Dense
from hkm.layers.network import Network
from hkm.layers.pooling import GlobalPool, Pool
from hkm.layers.structure import Add
from hkm.runtime.errors import InputError, check_count

MYRTLE_STAGES = {5: (2, 1, 1), 7: (2, 2, 2), 10: (3, 3, 3)}  # the convolutions before each pooling
RESNET_STAGES = ((16, 1), (32, 2), (64, 2))  # the width before widening, and the stride of the first block
MAX_RESNET_DEPTH = 1000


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


def wide_resnet(depth: int, *, widen: int | None = None) -> Network:
    """A wide residual network without batch norm, as in the README of neural-tangents.

    A convolution is followed by three stages of blocks, global mean pooling and a `Dense` layer. A block adds ReLU,
    convolution, ReLU, convolution to its input. The first block of a stage has a convolution on its shortcut too, and
    in the last two stages it halves the image. All windows are 3x3.

    Parameters
    ----------
    depth : int
        6 n + 4 for n blocks in each stage: 10, 16, 22, 28 and so on.
    widen : int, optional
        The factor k that makes the stages 16 k, 32 k and 64 k wide, after a first convolution of 16. By default
        every layer has the `width` of the reading. The exact kernel does not depend on it.

    Returns
    -------
    Network
        With Gaussian templates of `w_std` 1 and no biases.

    Examples
    --------
    >>> from hkm.layers import wide_resnet
    >>> wide_resnet(28, widen=10).shapes((32, 32, 3), width=10)[-3:]
    [(8, 8, 640), (640,), (10,)]
    """
    blocks, spare = divmod(check_count("depth", depth, least=10, most=MAX_RESNET_DEPTH) - 4, 6)
    if spare:
        raise InputError(f"A wide ResNet has depth 6 n + 4, such as 10, 16 or 28; got {depth}.")
    widen = None if widen is None else check_count("widen", widen)
    layers: list[Layer] = [Conv(3, width=None if widen is None else 16)]
    for base_width, stride in RESNET_STAGES:
        width = None if widen is None else base_width * widen
        entering, inner = Conv(3, stride=stride, width=width), Conv(3, width=width)
        layers.append(Add([Relu(), entering, Relu(), inner], [entering]))
        layers += [Add([Relu(), inner, Relu(), inner], [])] * (blocks - 1)
    return Network([*layers, GlobalPool(), Dense()])
