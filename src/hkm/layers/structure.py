"""Layers made of other layers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY
from math import prod

from hkm.layers.activations import Activation
from hkm.layers.attention import Attention
from hkm.layers.base import Layer, Shape, chain_shape, check_layers
from hkm.layers.groups import Group, as_group, plain_group
from hkm.layers.linear import Conv, Dense
from hkm.layers.modes import Mode, check_mode
from hkm.runtime.errors import InputError
from hkm.runtime.values import value


@value
class HW(Layer):
    """The Hubel-Wiesel module, pool_g activation(<x, g t> + b): each template t with its orbit, and one bias b.

    Parameters
    ----------
    linear : Conv or Dense
        The templates and biases. With `Dense` the module comes first, sees the whole input and gives an invariant
        vector. With `Conv` the group acts on the window, and the maps that come out turn with the image.
    activation : activation layer
        A function of each number, such as `Relu()`.
    group : str or Group
        The transforms g of each template.
    pool : {"mean", "sum", "max"}, Softmax or Mex, default="mean"
        How the responses over an orbit become one. Only "mean" and "sum" have an exact kernel.

    Examples
    --------
    >>> from hkm.layers import HW, Dense, Network, Relu
    >>> Network([HW(Dense(width=32), Relu(), "d4")]).output_shape((8, 8, 3))
    (32,)
    """

    linear: Conv | Dense
    activation: Activation
    group: str | Group
    _: KW_ONLY
    pool: Mode = "mean"

    def __post_init__(self) -> None:
        if not isinstance(self.linear, Conv | Dense) or not isinstance(self.activation, Activation):
            raise InputError(
                f"HW takes a Conv or a Dense layer, then an activation; got {self.linear!r} and {self.activation!r}."
            )
        self._set(group=plain_group(self.group), pool=check_mode("pool", self.pool))

    def patch_shape(self, shape: Shape) -> Shape:
        """The shape of one template, on which the group acts."""
        return self.linear.patch_shape(shape) if isinstance(self.linear, Conv) else shape

    def output_shape(self, shape: Shape, width: int) -> Shape:
        as_group(self.group).order(self.patch_shape(shape))
        if isinstance(self.linear, Conv):
            return self.linear.output_shape(shape, width)
        return (self.linear.count(shape, width),)


class Branching(Layer):
    """Lists of layers that all get the same input. An empty list is the identity."""

    branches: tuple[tuple[Layer, ...], ...]

    def _take(self, given: Sequence[Iterable[Layer]], branches: Sequence[Iterable[Layer]]) -> None:
        name = type(self).__name__
        self._set(branches=tuple(check_layers(f"A branch of {name}", branch) for branch in (*given, *branches)))
        if not self.branches:
            raise InputError(f"{name} needs at least one branch, each a list of layers.")

    def branch_shapes(self, shape: Shape, width: int) -> list[Shape]:
        return [chain_shape(branch, shape, width) for branch in self.branches]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(list(branch)) for branch in self.branches)})"


@value
class Add(Branching):
    """The sum of the outputs of several branches, which must have one shape.

    Parameters
    ----------
    *given : list of layers
        The branches, which all get the same input. An empty list is the identity.
    branches : sequence of lists of layers, default=()
        Further branches. The attribute of this name holds all of them.

    Examples
    --------
    >>> from hkm.layers import Add, Conv, Network, Relu
    >>> residual_block = Add([Relu(), Conv(3)], [])
    >>> Network([Conv(3), residual_block]).output_shape((8, 8, 3), width=16)
    (8, 8, 16)
    """

    branches: tuple[tuple[Layer, ...], ...]

    def __init__(self, *given: Iterable[Layer], branches: Sequence[Iterable[Layer]] = ()) -> None:
        self._take(given, branches)

    def output_shape(self, shape: Shape, width: int) -> Shape:
        shapes = self.branch_shapes(shape, width)
        if len(set(shapes)) > 1:
            raise InputError(f"The branches of Add must give one shape; they give {shapes}.")
        return shapes[0]


@value
class Concat(Branching):
    """The channels of several branches side by side. The branches must keep the same positions.

    In an exact kernel each branch weighs by its share of the channels.

    Parameters
    ----------
    *given : list of layers
        The branches, which all get the same input. An empty list is the identity.
    branches : sequence of lists of layers, default=()
        Further branches. The attribute of this name holds all of them.

    Examples
    --------
    >>> from hkm.layers import Concat, Conv, Network
    >>> Network([Concat([Conv(1, width=4)], [Conv(3, width=8)])]).output_shape((8, 8, 3))
    (8, 8, 12)
    """

    branches: tuple[tuple[Layer, ...], ...]

    def __init__(self, *given: Iterable[Layer], branches: Sequence[Iterable[Layer]] = ()) -> None:
        self._take(given, branches)

    def output_shape(self, shape: Shape, width: int) -> Shape:
        shapes = self.branch_shapes(shape, width)
        if len({each[:-1] for each in shapes}) > 1:
            raise InputError(
                f"The branches of Concat must keep the same positions; they give {shapes}. End each with Flatten()."
            )
        return (*shapes[0][:-1], sum(each[-1] for each in shapes))


def walk(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Every layer, and every layer inside one, in order."""
    for layer in layers:
        yield layer
        if isinstance(layer, HW):
            yield from (layer.linear, layer.activation)
        elif isinstance(layer, Attention):
            yield from layer.projections().values()
        elif isinstance(layer, Branching):
            for branch in layer.branches:
                yield from walk(branch)


def fan_ins(layers: Iterable[Layer], shape: Shape, width: int) -> Iterator[int]:
    """The number of entries in a template of every Conv and Dense layer, in the order of `walk`."""
    for layer in layers:
        if isinstance(layer, Conv | Dense | HW):
            yield prod(layer.patch_shape(shape))
        elif isinstance(layer, Attention):
            yield from (shape[-1] for _ in layer.projections())
        elif isinstance(layer, Branching):
            for branch in layer.branches:
                yield from fan_ins(branch, shape, width)
        shape = layer.output_shape(shape, width)
