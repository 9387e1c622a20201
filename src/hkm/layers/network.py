"""A network: a list of layers and, if wanted, a group to average over."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, replace
from math import prod
from typing import Any, overload

from hkm.layers.base import DEFAULT_WIDTH, Layer, Shape, check_layers
from hkm.layers.filter_bank import FilterBank
from hkm.layers.groups import Group, as_group, plain_group
from hkm.layers.linear import Dense
from hkm.layers.structure import HW, Branching, walk
from hkm.runtime.codec import decode, encode
from hkm.runtime.errors import InputError, check_count
from hkm.runtime.values import Value, value

_LINE = 180  # characters up to which a branch is printed on one line


@value
class Network(Value):
    """Layers in order, as a frozen value that prints, compares, slices and goes through JSON.

    `hkm.NetworkFeatures` reads it as finite features, `hkm.kernels.NetworkKernel` as an exact kernel, and
    `hkm.torch.to_module` as a trainable module. There is no implicit last layer.

    Parameters
    ----------
    layers : sequence of layers
        Layers from `hkm.layers`, from the input on.
    group : str or Group, optional
        If given, the output is the mean over all transforms of the input, and so is invariant to them.
    spread : bool, default=False
        Whether the standard deviation over those transforms follows the mean, doubling the channels. It is as
        invariant, and keeps what the mean forgets: how far the input is from being symmetric.

    Examples
    --------
    >>> from hkm.layers import Conv, GlobalPool, Network, Relu
    >>> network = Network([Conv(3), Relu(), GlobalPool()], group="d4")
    >>> network[:2]
    Network([Conv(3), Relu()], group='d4')
    """

    layers: Sequence[Layer]
    _: KW_ONLY
    group: str | Group | None = None
    spread: bool = False

    def __post_init__(self) -> None:
        self._set(layers=check_layers("A network", self.layers))
        if self.group is not None:
            self._set(group=plain_group(self.group))
        elif self.spread:
            raise InputError("spread=True needs a group to spread over.")
        _check_whole_input_modules(self.layers, first=True)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    @overload
    def __getitem__(self, index: int) -> Layer: ...

    @overload
    def __getitem__(self, index: slice) -> "Network": ...

    def __getitem__(self, index: int | slice) -> "Layer | Network":
        """A layer, or a network of some layers. Only a slice that starts at the input keeps the group."""
        if not isinstance(index, slice):
            return self.layers[index]
        return Network(self.layers[index]) if index.indices(len(self))[0] else replace(self, layers=self.layers[index])

    def __repr__(self) -> str:
        return f"Network({list(self.layers)!r}{self._group_argument()})"

    def __str__(self) -> str:
        return "\n".join(["Network([", *_lines(self.layers, "    "), f"]{self._group_argument()})"])

    def _group_argument(self) -> str:
        return "" if self.group is None else f", group={self.group!r}" + ", spread=True" * self.spread

    def shapes(self, input_shape: Sequence[int], *, width: int = DEFAULT_WIDTH) -> list[Shape]:
        """The output shape of each layer, for one item.

        Parameters
        ----------
        input_shape : sequence of int
            The shape of one item: (d,), (length, channels) or (height, width, channels).
        width : int, default=256
            The width of layers that have none of their own.

        Returns
        -------
        list of tuple of int
            A shape for each layer, with its channels last.

        Examples
        --------
        >>> from hkm.layers import Conv, GlobalPool, Network, Relu
        >>> Network([Conv(3), Relu(), GlobalPool()]).shapes((8, 8, 3), width=16)
        [(8, 8, 16), (8, 8, 16), (16,)]
        """
        shape, shapes = check_shape(input_shape), []
        check_count("width", width)
        if self.group is not None:
            as_group(self.group).order(shape)
        for number, layer in enumerate(self.layers):
            try:
                shape = layer.output_shape(shape, width)
            except InputError as error:
                raise InputError(f"Layer {number}: {error}") from None
            shapes.append(shape)
        return shapes

    def output_shape(self, input_shape: Sequence[int], *, width: int = DEFAULT_WIDTH) -> Shape:
        """The shape of the whole network's output, for one item.

        Parameters
        ----------
        input_shape : sequence of int
            The shape of one item: (d,), (length, channels) or (height, width, channels).
        width : int, default=256
            The width of layers that have none of their own.

        Returns
        -------
        tuple of int
            The last layer's shape, with twice the channels if the network has `spread`.

        Examples
        --------
        >>> from hkm.layers import Conv, Network
        >>> Network([Conv(3)], group="flip", spread=True).output_shape((8, 8, 3), width=16)
        (8, 8, 32)
        """
        *positions, channels = [check_shape(input_shape), *self.shapes(input_shape, width=width)][-1]
        return (*positions, 2 * channels if self.spread else channels)

    def item_shape(self, data_shape: Shape, input_shape: Sequence[int] | None = None) -> Shape:
        """The shape, channels last, in which to read each item of a batch that has `data_shape`."""
        item = tuple(data_shape[1:])
        if input_shape is not None:
            shape = check_shape(input_shape)
            if item not in (shape, (prod(shape),)) and (*item, 1) != shape:
                raise InputError(f"input_shape is {shape}, but the items have shape {item}.")
            return shape
        if len(item) in (1, 3):
            return check_shape(item)
        if len(item) != 2:
            raise InputError(
                "A network takes (n, d), (n, length, channels) or (n, height, width, channels); "
                f"got shape {data_shape}. Reshape your data so that the first axis counts the items."
            )
        if any(isinstance(layer, FilterBank) for layer in walk(self.layers)):
            return check_shape(item)
        sizes = (getattr(layer, "size", None) for layer in walk(self.layers))
        axes = next((len(size) for size in sizes if isinstance(size, tuple)), None)
        if axes is None:
            raise InputError(
                f"Data of shape {data_shape} could be grey images or signals. Give input_shape={(*item, 1)} for "
                f"images or input_shape={item} for signals, or write a window size as a tuple."
            )
        return check_shape((*item, 1) if axes == 2 else item)

    def to_json(self) -> str:
        """The network as JSON text, with any given templates written out.

        Returns
        -------
        str
            Text that `from_json` and ``hkm gram --network`` read.

        Examples
        --------
        >>> from hkm.layers import Dense, Network, Relu
        >>> network = Network([Dense(), Relu()])
        >>> Network.from_json(network.to_json()) == network
        True
        """
        return json.dumps(encode(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Network":
        """Read a network from JSON: the inverse of `to_json`.

        Parameters
        ----------
        text : str
            An object with "layers", each of which has a "type". Arguments that have defaults may be left out.

        Returns
        -------
        Network
            The network that the text describes.

        Examples
        --------
        >>> from hkm.layers import Network
        >>> Network.from_json('{"layers": [{"type": "Conv", "size": 3}, {"type": "Relu"}]}')
        Network([Conv(3), Relu()])
        """
        try:
            tree = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The network is not valid JSON: {error}.") from None
        network = decode({"type": "Network", **tree}) if isinstance(tree, dict) else None
        if not isinstance(network, cls):
            raise InputError('A network in JSON looks like {"layers": [{"type": "Conv", "size": 3}, ...]}.')
        return network


def check_network(given: Any) -> Network:
    if not isinstance(given, Network):
        raise InputError(f"network must be an hkm.Network, such as Network([Conv(3), Relu()]); got {given!r:.80}.")
    return given


def check_shape(given: Any) -> Shape:
    if not isinstance(given, tuple | list) or not 1 <= len(given) <= 3:
        raise InputError(f"input_shape must be (d,), (length, channels) or (height, width, channels); got {given!r}.")
    return tuple(check_count("Each size in input_shape", size) for size in given)


def _check_whole_input_modules(layers: Sequence[Layer], *, first: bool) -> None:
    for number, layer in enumerate(layers):
        if isinstance(layer, HW) and isinstance(layer.linear, Dense) and (number or not first):
            raise InputError("HW(Dense) must come first: its group acts on the whole input. Later, use HW(Conv).")
        for branch in layer.branches if isinstance(layer, Branching) else ():
            _check_whole_input_modules(branch, first=first and not number)


def _lines(layers: Sequence[Layer], indent: str) -> Iterator[str]:
    for layer in layers:
        if not isinstance(layer, Branching):
            yield f"{indent}{layer!r},"
            continue
        yield f"{indent}{type(layer).__name__}("
        for branch in layer.branches:
            if len(line := f"{indent}    {list(branch)!r},") <= _LINE:
                yield line
                continue
            yield from (f"{indent}    [", *_lines(branch, indent + 8 * " "), f"{indent}    ],")
        yield f"{indent}),"
