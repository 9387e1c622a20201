"""Layers to steps on covariances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import sparse

from hkm.kernels.exact import validity
from hkm.kernels.exact.duals import has_dual
from hkm.kernels.exact.fields import Attend, Means, Series
from hkm.kernels.exact.means import ActivationMean, InputMean, Mean, ModuleMean, NormalizedMean, PooledMean, summed
from hkm.kernels.exact.steps import COLUMNS, ROWS, SHORT, Affine, Blend, Mix, Pixels, Point, Step, Whole, Window
from hkm.kernels.exact.validity import Law, Site
from hkm.layers.activations import Activation
from hkm.layers.attention import Attention
from hkm.layers.base import DEFAULT_WIDTH, Layer, Shape
from hkm.layers.channels import Dropout, LayerNorm, Normalize
from hkm.layers.elementwise import Elementwise
from hkm.layers.linear import Conv, Dense
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten, Pooling
from hkm.layers.structure import HW, Add, Concat
from hkm.runtime.errors import InputError

_CELL = (1, 1)
_RADIX = 4  # the taps of a window that keeps the pairs of cells whose numbers agree in one digit


@dataclass(frozen=True)
class _Part:
    """A `share` of the channels that are all alike. If `flat`, Flatten has made its positions channels too.

    `step` gives their mean products, and `mean` their mean, or None if that is 0.
    """

    step: Step
    mean: Mean | None = None
    share: float = 1.0
    flat: bool = False


@dataclass(frozen=True)
class _State:
    """Channels of different covariances stay apart until a layer sums over them, as an activation acts on each."""

    parts: tuple[_Part, ...]
    law: Law
    shape: Shape

    def merged(self) -> _Part:
        """The mean product and the mean over all channels."""
        parts = [_flattened(part) if part.flat else part for part in self.parts]
        shares = [part.share for part in parts]
        return _Part(_sum([part.step for part in parts], shares), summed([part.mean for part in parts], shares))

    def merged_law(self) -> Law:
        """The law of a channel that is picked at random."""
        alike = len(self.parts) == 1 and not self.parts[0].flat
        return self.law if alike else validity.mixture(self.law)


_Result = tuple[Sequence[_Part], Law]


def last_step(network: Network, shape: Shape, *, same_masks: bool = False) -> Step:
    """The step that gives the kernel of the network's layers, for inputs of `shape`.

    With `same_masks` both inputs meet the same dropout masks, as an input and itself do. Every variance must come
    from that graph. Both graphs have their duals, means and series in the same order.
    """
    network.shapes(shape)
    first = Pixels((), _extent(shape), shape[-1]) if len(shape) > 1 else Whole((), _CELL, None)
    start = _State((_Part(first, InputMean((), first.extent)),), validity.INPUT, shape)
    state = _chain(network.layers, start, (), same_masks)
    if len(state.shape) > 1:
        raise InputError(
            f"The network ends with {'x'.join(map(str, state.shape[:-1]))} positions left, and a kernel is one number "
            "for a pair of inputs. Add GlobalPool() or Flatten()."
        )
    return state.merged().step


def _chain(layers: Sequence[Layer], state: _State, path: tuple[int, ...], same_masks: bool) -> _State:
    for number, layer in enumerate(layers):
        parts, law = _apply(Site(layer, (*path, number)), state, same_masks)
        state = _State(tuple(parts), law, layer.output_shape(state.shape, DEFAULT_WIDTH))
    return state


def _apply(site: Site, state: _State, same_masks: bool) -> _Result:
    match layer := site.layer:
        case Conv() | Dense():
            return [_Part(_linear(layer, state))], validity.after_linear(site, layer)
        case Activation() if _has_kernel(layer):
            return [_activated(part, layer) for part in state.parts], validity.after_activation(site, layer, state.law)
        case Normalize():
            return [_normalized(state.merged())], state.merged_law()
        case LayerNorm():
            whole = state.merged()
            centred = _sum([whole.step, _outer(whole.mean, whole.step)], [1.0, -1.0]) if whole.mean else whole.step
            return [_Part(_dual(centred, layer))], validity.after_centring(state.merged_law())
        case Dropout(rate=0):
            return state.parts, state.law
        case Dropout():
            parts = [_dropped(part, layer.rate) if same_masks else part for part in state.parts]
            return parts, validity.after_dropout(site, state.law)
        case Attention():
            law = validity.after_attention(site, layer)
            values, keys = _linear(layer.values, state), _linear(layer.keys, state)
            return [_Part(Attend((values, keys), values.extent, layer))], law
        case Pooling():
            validity.check_pooling(site, layer.mode)
            return [_pooled(part, layer, state.shape) for part in state.parts], state.law
        case Flatten():
            return [replace(part, flat=part.step.extent != _CELL) for part in state.parts], state.law
        case HW(linear=Dense()) if _has_kernel(layer.activation):
            validity.check_pooling(site, layer.pool)
            law = validity.after_activation(site, layer.activation, validity.after_linear(site, layer.linear))
            return [_Part(Whole((), _CELL, layer), None if law.centred else ModuleMean((), layer))], law
        case Add() | Concat():
            branches = enumerate(layer.branches)
            ends = [_chain(branch, state, (*site.path, number), same_masks) for number, branch in branches]
            return _add(site, ends) if isinstance(layer, Add) else _concat(ends)
        case HW(linear=Conv()):
            raise site.refusal("it pools over the orbit of each patch. A Network's own group has an exact kernel")
    raise site.refusal("hkm has no formula for the covariance of its output")


def _has_kernel(activation: Activation) -> bool:
    return has_dual(activation) or isinstance(activation, Elementwise)


def _add(site: Site, ends: list[_State]) -> _Result:
    """Independent branches with means a and b add a b' + b a' = ((a + b)(a + b)' - (a - b)(a - b)') / 2 to the sum."""
    law = validity.after_add(site, [end.merged_law() for end in ends])
    total, *others = (end.merged() for end in ends)
    for other in others:
        step, means = _sum([total.step, other.step], [1.0, 1.0]), [total.mean, other.mean]
        if total.mean and other.mean:
            squares = [_outer(summed(means, [1.0, sign]), step) for sign in (1.0, -1.0)]
            step = _sum([step, *squares], [1.0, 0.5, -0.5])
        total = _Part(step, summed(means, [1.0, 1.0]))
    return [total], law


def _concat(ends: list[_State]) -> _Result:
    width = sum(end.shape[-1] for end in ends)
    parts = [replace(part, share=part.share * end.shape[-1] / width) for end in ends for part in end.parts]
    return parts, validity.joint([end.law for end in ends])


def _linear(layer: Conv | Dense, state: _State) -> Step:
    axes = layer.axes(state.shape) if isinstance(layer, Conv) else ()
    windows = (None, None, *map(Window.sliding, axes))[-2:]
    short = tuple(window if window and window.taps <= SHORT else None for window in windows)
    step = _mix(state.merged().step, [None if fused else window for window, fused in zip(windows, short)])
    extent = tuple(len(window.cells) if window else size for window, size in zip(short, step.extent))
    taps = prod(axis.size for axis in axes)
    scale, shift = layer.w_std * layer.w_std / taps, layer.b_std * layer.b_std
    if layer.parameterization == "ntk":
        return Point((step,), extent, short, scale, shift, trained=True)
    # A weight's gradient is the number that it multiplies, and a bias's is 1.
    sums = Point((step,), extent, short) if any(short) else step
    return Affine((sums,), extent, scale, shift, gain=state.shape[-1], tangent_shift=float(layer.b_std > 0))


def _activated(part: _Part, layer: Activation) -> _Part:
    if isinstance(layer, Elementwise):
        measured = _dual(part.step, Normalize())
        step: Step = Series((measured,), measured.extent, layer)
    else:
        step = measured = _dual(part.step, layer)
    return replace(part, step=step, mean=None if validity.is_odd(layer) else ActivationMean((), measured, layer))


def _normalized(part: _Part) -> _Part:
    step = _dual(part.step, Normalize())
    return _Part(step, NormalizedMean((part.mean,), step) if part.mean else None)


def _dropped(part: _Part, rate: float) -> _Part:
    """One mask on both sides multiplies the pairs p = q by 1 / (1 - rate), and leaves the others as they are."""
    diagonal = part.step
    for axis, length in enumerate(part.step.extent):
        cells, place = np.arange(length)[:, None].repeat(_RADIX, axis=1), 1
        while place < length:  # p = q digit by digit, since one window would need a tap for every cell
            digit = Window(length, cells, (cells // place % _RADIX == np.arange(_RADIX)).astype(np.float64))
            diagonal, place = Mix((diagonal,), diagonal.extent, axis, digit), place * _RADIX
    return replace(part, step=_sum([part.step, diagonal], [1.0, rate / (1 - rate)]))


def _pooled(part: _Part, layer: Pooling, shape: Shape) -> _Part:
    matrices = layer.weights(shape)
    step = _mix(part.step, [Window.pooling(matrix) for matrix in matrices])
    mean = PooledMean((part.mean,), (sparse.csr_array([[1.0]]), *matrices)[-2:]) if part.mean else None
    return replace(part, step=step, mean=mean)


def _flattened(part: _Part) -> _Part:
    """The mean product and the mean over the positions, once they are channels."""
    extent = part.step.extent
    step = Whole((), _CELL, None) if isinstance(part.step, Pixels) else _mix(part.step, list(map(Window.trace, extent)))
    averages = tuple(sparse.csr_array(np.full((1, length), 1 / length)) for length in extent)
    return _Part(step, PooledMean((part.mean,), averages) if part.mean else None, part.share)


def _outer(mean: Mean | None, like: Step) -> Step:
    assert mean is not None
    return Means((), like.extent, 1, mean)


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


def _sum(steps: list[Step], weights: list[float]) -> Step:
    total, weight = steps[0], weights[0]
    for step, share in zip(steps[1:], weights[1:]):
        total, weight = Blend((total, step), total.extent, (weight, share)), 1.0
    return total


def _extent(shape: Shape) -> tuple[int, ...]:
    return (1, *shape[:-1])[-2:]
