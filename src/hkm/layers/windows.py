"""Where a sliding window falls. Every reading of a network takes its geometry from here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.layers.base import Shape
from hkm.runtime.errors import InputError, check_choice, check_count

Size = int | tuple[int, ...]
Padding = str | Size

PADDINGS = ("same", "valid", "circular", "reflect")
MAX_CELLS = 1 << 24


@dataclass(frozen=True)
class Axis:
    """A window along one axis of `length` cells. Output i reads cells i * stride + j * dilation - before."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    out: int
    edge: str  # what lies outside: "zero", "circular" or "reflect"

    def cells(self) -> np.ndarray:
        """(out, size) indices of the cells that each window reads, with -1 for a padding zero."""
        at = np.arange(self.out)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        if self.edge == "circular":
            return at % self.length
        if self.edge == "reflect":
            period = max(2 * self.length - 2, 1)
            return np.minimum(at % period, -at % period)
        return np.where((at >= 0) & (at < self.length), at, -1)

    @property
    def centred(self) -> bool:
        """Whether the windows of the reversed axis are the same windows, which invariance needs."""
        last = (self.out - 1) * self.stride + (self.size - 1) * self.dilation - self.before
        return last - (self.length - 1) == self.before


def check_size(name: str, given: Any, *, least: int = 1) -> Size:
    """Return a number, or a tuple with a number for each of one or two axes."""
    if not isinstance(given, tuple | list):
        return check_count(name, given, least=least, most=MAX_CELLS)
    if len(given) not in (1, 2):
        raise InputError(f"{name} must be a number, or one number per axis of a signal or an image; got {given!r}.")
    return tuple(check_count(name, part, least=least, most=MAX_CELLS) for part in given)


def check_padding(given: Any) -> Padding:
    return check_choice("padding", given, PADDINGS) if isinstance(given, str) else check_size("padding", given, least=0)


def positions(layer: object, shape: Shape) -> Shape:
    """The position axes of `shape`, for a layer that needs some."""
    if len(shape) < 2:
        raise InputError(
            f"{layer!r} needs positions, but it gets vectors of {shape[0]} numbers. Put it before GlobalPool and "
            "Flatten, and give input_shape if the rows are flattened images or signals."
        )
    return shape[:-1]


def per_axis(layer: object, given: Size, shape: Shape) -> tuple[int, ...]:
    count = len(positions(layer, shape))
    if isinstance(given, int):
        return (given,) * count
    if len(given) != count:
        raise InputError(f"{layer!r} has {given} for {len(given)} axes, but its input of shape {shape} has {count}.")
    return given


def place(layer: object, shape: Shape, size: Size, stride: Size, padding: Padding, dilation: Size) -> tuple[Axis, ...]:
    """The windows of `layer` on each position axis. "same" puts an odd padding cell at the high end."""
    sizes, strides, dilations = (per_axis(layer, part, shape) for part in (size, stride, dilation))
    margins = per_axis(layer, 0 if isinstance(padding, str) else padding, shape)
    edge = str(padding) if padding in ("circular", "reflect") else "zero"
    axes = []
    for length, taps, step, gap, before in zip(shape, sizes, strides, dilations, margins):
        reach = (taps - 1) * gap + 1
        if padding in ("same", "circular", "reflect"):
            out = -(-length // step)
            before = max((out - 1) * step + reach - length, 0) // 2
        else:
            out = (length + 2 * before - reach) // step + 1
        if out < 1:
            raise InputError(
                f"{layer!r} spans {reach} cells, but its input has shape {shape}. Use a smaller window, "
                "padding='same' or a larger input."
            )
        axes.append(Axis(length, taps, step, gap, before, out, edge))
    return tuple(axes)
