"""What all layers share. A shape is that of one item: its positions, if any, and then its channels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hkm.runtime.errors import InputError
from hkm.runtime.values import Value

Shape = tuple[int, ...]

DEFAULT_WIDTH = 256


class Layer(Value):
    def output_shape(self, shape: Shape, width: int) -> Shape:
        """The shape that comes out for `shape` going in, when layers with no width of their own have `width`."""
        return shape


class PlainLayer(Layer):
    """A layer with nothing to fit, which NumPy applies to a batch."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def check_layers(name: str, given: Any) -> tuple[Layer, ...]:
    """Return `given` as a tuple of layers."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of layers; got {given!r}.")
    layers = tuple(given)
    for layer in layers:
        if isinstance(layer, type) and issubclass(layer, Layer):
            raise InputError(f"{name} holds the class {layer.__name__}; write {layer.__name__}().")
        if not isinstance(layer, Layer):
            raise InputError(f"{name} must hold layers from hkm.layers; got {layer!r}.")
    return layers


def chain_shape(layers: Iterable[Layer], shape: Shape, width: int) -> Shape:
    """The shape after all of `layers`."""
    for layer in layers:
        shape = layer.output_shape(shape, width)
    return shape
