"""Layers to steps on covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from hkm.kernels.exact import validity
from hkm.kernels.exact.duals import has_dual
from hkm.kernels.exact.steps import COLUMNS, ROWS, SHORT, Blend, Mix, Pixels, Point, Step, Whole, Window
from hkm.kernels.exact.validity import Law, Site
from hkm.layers.activations import Activation
from hkm.layers.base import DEFAULT_WIDTH, Layer, Shape
from hkm.layers.channels import Normalize
from hkm.layers.linear import Conv, Dense
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten, Pooling
from hkm.layers.structure import HW, Add, Concat
from hkm.runtime.errors import InputError

_CELL = (1, 1)


@dataclass(frozen=True)
class _Part:
    """A `share` of the channels that are all alike. If `flat`, Flatten has made its positions channels too."""

    step: Step
    share: float = 1.0
    flat: bool = False


@dataclass(frozen=True)
class _State:
    """Channels of different covariances stay apart until a layer sums over them, as an activation acts on each."""

    parts: tuple[_Part, ...]
    law: Law
    shape: Shape

    def each(self, change: Callable[[Step], Step]) -> tuple[_Part, ...]:
        return tuple(replace(part, step=change(part.step)) for part in self.parts)

    def mean(self) -> Step:
        """The covariance averaged over all channels."""
        return _sum([_trace(part.step) if part.flat else part.step for part in self.parts], self.shares())

    def shares(self) -> list[float]:
        return [part.share for part in self.parts]

    def mean_law(self) -> Law:
        """The law once the channels are taken for alike: a mixture of Gaussians is not Gaussian."""
        alike = len(self.parts) == 1 and not self.parts[0].flat
        return replace(self.law, gaussian=self.law.gaussian and alike)


def last_step(network: Network, shape: Shape) -> Step:
    """The step that gives the kernel of the network's layers, for inputs of `shape`."""
    network.shapes(shape)
    first = Pixels((), _extent(shape), shape[-1]) if len(shape) > 1 else Whole((), _CELL, None)
    state = _chain(network.layers, _State((_Part(first),), validity.INPUT, shape), ())
    if len(state.shape) > 1:
        raise InputError(
            f"The network ends with {'x'.join(map(str, state.shape[:-1]))} positions left, and a kernel is one number "
            "for a pair of inputs. Add GlobalPool() or Flatten()."
        )
    return state.mean()


def _chain(layers: Sequence[Layer], state: _State, path: tuple[int, ...]) -> _State:
    for number, layer in enumerate(layers):
        parts, law = _apply(Site(layer, (*path, number)), state)
        state = _State(parts, law, layer.output_shape(state.shape, DEFAULT_WIDTH))
    return state


def _apply(site: Site, state: _State) -> tuple[tuple[_Part, ...], Law]:
    match layer := site.layer:
        case Conv() | Dense():
            return (_Part(_linear(layer, state)),), validity.after_linear(site, layer)
        case Activation() if has_dual(layer):
            return state.each(lambda step: _dual(step, layer)), validity.after_activation(site, layer, state.law)
        case Normalize():
            return (_Part(_dual(state.mean(), layer)),), state.mean_law()
        case Pooling():
            validity.check_pooling(site, layer.mode)
            windows = [Window.pooling(matrix) for matrix in layer.weights(state.shape)]
            return state.each(lambda step: _mix(step, windows)), state.law
        case Flatten():
            return tuple(replace(part, flat=part.step.extent != _CELL) for part in state.parts), state.law
        case HW(linear=Dense()) if has_dual(layer.activation):
            validity.check_pooling(site, layer.pool)
            law = validity.after_activation(site, layer.activation, validity.after_linear(site, layer.linear))
            return (_Part(Whole((), _CELL, layer)),), law
        case Add() | Concat():
            ends = [_chain(branch, state, (*site.path, number)) for number, branch in enumerate(layer.branches)]
            return _add(site, ends) if isinstance(layer, Add) else _concat(ends)
        case HW(linear=Conv()):
            raise site.refusal("it pools over the orbit of each patch. A Network's own group has an exact kernel")
    raise site.refusal("hkm has no formula for the covariance of its output")


def _add(site: Site, ends: list[_State]) -> tuple[tuple[_Part, ...], Law]:
    step = _sum([end.mean() for end in ends], [1.0] * len(ends))
    return (_Part(step),), validity.after_add(site, [end.mean_law() for end in ends])


def _concat(ends: list[_State]) -> tuple[tuple[_Part, ...], Law]:
    width = sum(end.shape[-1] for end in ends)
    parts = (replace(part, share=part.share * end.shape[-1] / width) for end in ends for part in end.parts)
    return tuple(parts), validity.joint([end.law for end in ends])


def _linear(layer: Conv | Dense, state: _State) -> Step:
    axes = layer.axes(state.shape) if isinstance(layer, Conv) else ()
    windows = (None, None, *map(Window.sliding, axes))[-2:]
    short = tuple(window if window and window.taps <= SHORT else None for window in windows)
    step = _mix(state.mean(), [None if fused else window for window, fused in zip(windows, short)])
    extent = tuple(len(window.cells) if window else size for window, size in zip(short, step.extent))
    scale = layer.w_std * layer.w_std / prod(axis.size for axis in axes)
    return Point((step,), extent, short, scale, layer.b_std * layer.b_std, trained=True)


def _dual(step: Step, layer: Layer) -> Step:
    if isinstance(step, Point) and step.dual is None:
        return replace(step, dual=layer)
    return Point((step,), step.extent, dual=layer)


def _mix(step: Step, windows: Sequence[Window | None]) -> Step:
    """Apply the last of `windows` to the columns, and the one before it, if any, to the rows."""
    for axis, window in zip((COLUMNS, ROWS), reversed(windows)):
        for stage in window.stages() if window else ():
            extent = tuple(len(stage.cells) if each == axis else step.extent[each] for each in (ROWS, COLUMNS))
            step = Mix((step,), extent, axis, stage)
    return step


def _trace(step: Step) -> Step:
    if isinstance(step, Pixels):
        return Whole((), _CELL, None)
    return _mix(step, [Window.trace(length) for length in step.extent])


def _sum(steps: list[Step], weights: list[float]) -> Step:
    total, weight = steps[0], weights[0]
    for step, share in zip(steps[1:], weights[1:]):
        total, weight = Blend((total, step), total.extent, (weight, share)), 1.0
    return total


def _extent(shape: Shape) -> tuple[int, ...]:
    return (1, *shape[:-1])[-2:]
