"""The covariance recursion in float64, on the whole tensor K[input, row, column, input, row, column]."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from oracles.finite import apply, weigh
from scipy import special

from hkm import layers as L


@dataclass
class Channels:
    """Some channels that are all alike. `KT` stacks the mean product and the tangent kernel."""

    KT: np.ndarray
    count: int
    flat: bool = False
    means: np.ndarray | float = 0.0  # [input, row, column]


def kernels(network, X):
    """The NNGP and NTK matrices of X with itself. A group is averaged on both sides."""
    if network.group is not None:
        return _group_mean(L.Network(network.layers), network.group, X)
    axes = X.ndim - 2
    images = X.reshape(len(X), *(1,) * (2 - axes), *X.shape[1:]).astype(np.float64)
    K = np.einsum("aijc,bklc->aijbkl", images, images) / X.shape[-1]
    layers, state = list(network.layers), [Channels(np.stack([K, 0 * K]), X.shape[-1], means=images.mean(axis=-1))]
    if layers and isinstance(module := layers[0], L.HW):
        KT = _group_mean(L.Network([L.Flatten(), module.linear, module.activation]), module.group, X)
        KT = KT * L.Group(module.group).order(X.shape[1:]) ** 2 if module.pool == "sum" else KT
        layers, state = layers[1:], [Channels(KT[:, :, None, None, :, None, None], module.linear.width or 256)]
    return _mean(_chain(layers, state, axes)).reshape(2, len(X), len(X))


def _group_mean(network, group, X):
    orbits = L.Group(group).orbit(X)
    KT = kernels(network, orbits.reshape(-1, *X.shape[1:]))
    return KT.reshape(2, *orbits.shape[:2] * 2).mean(axis=(2, 4))


def _mean(state):
    def plain(part):
        positions = part.KT.shape[2] * part.KT.shape[3]
        return np.einsum("taijbij->tab", part.KT)[:, :, None, None, :, None, None] / positions if part.flat else part.KT

    return sum(part.count * plain(part) for part in state) / sum(part.count for part in state)


def _channel_mean(state):
    means = [np.mean(p.means + np.zeros(p.KT.shape[1:4]), (1, 2) if p.flat else (), keepdims=True) for p in state]
    return sum(part.count * mean for part, mean in zip(state, means)) / sum(part.count for part in state)


def _outer(first, second):
    return np.stack([np.multiply.outer(first, second), np.multiply.outer(first, 0 * second)])


def _linear(state, layer, axes):
    K, T = _convolve(_mean(state), layer, axes) if isinstance(layer, L.Conv) else _mean(state)
    new = layer.w_std**2 * K + layer.b_std**2
    if layer.parameterization == "ntk":
        return np.stack([new, new + layer.w_std**2 * T])
    taps = np.prod(_each_axis(layer.size, axes, 1)) if isinstance(layer, L.Conv) else 1
    fan_in = taps * sum(part.count for part in state)
    return np.stack([new, fan_in * K + (layer.b_std > 0) + layer.w_std**2 * T])


def _attend(state, layer, axes):
    scores = np.einsum("aijakl->aijkl", _linear(state, layer.keys, axes)[0])
    G = weigh(layer.mechanism, scores.reshape(*scores.shape[:3], -1)).reshape(scores.shape)
    return np.einsum("aijpq,tapqbrs,bklrs->taijbkl", G, _linear(state, layer.values, axes), G, optimize=True)


def _chain(layers, state, axes):
    for layer in layers:
        count = sum(part.count for part in state)
        if isinstance(layer, L.Conv | L.Dense):
            state = [Channels(_linear(state, layer, axes), layer.width or 256)]
        elif isinstance(layer, L.Attention):
            state = [Channels(_attend(state, layer, axes), layer.values.width or 256)]
        elif isinstance(layer, L.Dropout):  # the inputs must be distinct
            same = np.eye(np.prod(state[0].KT.shape[1:4])).reshape(state[0].KT.shape[1:])
            state = [replace(part, KT=part.KT / np.where(same, 1 - layer.rate, 1)) for part in state]
        elif isinstance(layer, L.Pool | L.GlobalPool):
            state = [
                replace(part, KT=_pool(part.KT, layer, axes), means=_pooled_means(part, layer, axes)) for part in state
            ]
        elif isinstance(layer, L.Flatten):
            state = [
                part if part.flat else replace(part, count=part.count * part.KT[0, 0, ..., 0, 0, 0].size, flat=True)
                for part in state
            ]
        elif isinstance(layer, L.Add):
            ends = [_chain(branch, state, axes) for branch in layer.branches]
            means = [_channel_mean(end) for end in ends]
            KT = sum(map(_mean, ends)) + sum(_outer(a, b) for a, b in permutations(means, 2))
            state = [Channels(KT, sum(part.count for part in ends[0]), means=sum(means))]
        elif isinstance(layer, L.Concat):
            state = [part for branch in layer.branches for part in _chain(branch, state, axes)]
        elif isinstance(layer, L.Normalize):
            sizes = np.sqrt(np.einsum("aijaij->aij", _mean(state)[0]))
            means = _channel_mean(state) / np.where(sizes > 0, sizes, 1)
            state = [Channels(_activate(_mean(state), layer), count, means=means)]
        elif isinstance(layer, L.LayerNorm):
            KT = _mean(state) - _outer(_channel_mean(state), _channel_mean(state))
            sizes = np.sqrt(np.einsum("aijaij->aij", KT[0]) + layer.eps)
            state = [Channels(KT / np.multiply.outer(sizes, sizes), count)]
        else:
            state = [replace(part, KT=_activate(part.KT, layer), means=_activated_means(part, layer)) for part in state]
    return state


def _pooled_means(part, layer, axes):
    means = part.means + np.zeros(part.KT.shape[1:4])
    if isinstance(layer, L.GlobalPool):
        return getattr(means, layer.mode)(axis=(1, 2), keepdims=True)
    pooled = np.array([apply(layer, each.reshape(*each.shape[2 - axes :], 1)) for each in means])
    return pooled.reshape(len(means), -1, pooled.shape[-2])


def _activated_means(part, layer):
    z, weights = _panels([0, 0.5, 1, 2, 3, 4, 6, 9], 16)
    inputs = np.sqrt(np.einsum("aijaij->aij", part.KT[0]))[..., None] * z
    return (layer(inputs) + layer(-inputs)) @ (weights * np.exp(-z * z / 2)) / np.sqrt(2 * np.pi)


def _panels(edges, count):
    """Gauss-Legendre nodes and weights between each two edges."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    halves = np.diff(edges)[:, None] / 2
    return (np.array(edges[:-1])[:, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def polar_means(functions, x, y, angle):
    """E f(u) f(v) for each function, at deviations x and y and correlation cos(angle).

    In polar coordinates the panels end where u or v is 0 and shrink toward there, so a kink at 0 costs no digits.
    """
    levels = int(np.log(max(x, y, 1)) / np.log(3)) + 3
    steps = np.append(0, 3.0 ** np.arange(-levels, 0))
    r, along = _panels([*steps, 1, 2, 3, 4.5, 6, 9], 12)
    shares, cuts = np.concatenate([steps, 1 - steps[::-1]]), [0, angle, np.pi, np.pi + angle, 2 * np.pi]
    phi, around = _panels(np.concatenate([a + (b - a) * shares for a, b in zip(cuts, cuts[1:])]), 12)
    u, v = x * np.outer(r, np.sin(phi)), y * np.outer(r, np.sin(phi - angle))
    return np.array([(along * r * np.exp(-r * r / 2)) @ (f(u) * f(v)) @ around / (2 * np.pi) for f in functions])


def _each_axis(given, axes, missing):
    return (missing,) * (2 - axes) + (given if isinstance(given, tuple) else (given,) * axes)


def _taps(length, size, stride, padding, dilation=1):
    """For each tap, the (outputs, cells) matrix that picks what it reads."""
    reach = (size - 1) * dilation + 1
    if padding in ("same", "circular", "reflect"):
        total = max((-(-length // stride) - 1) * stride + reach - length, 0)
        margins = (total // 2, total - total // 2)
    else:
        margins = (0, 0) if padding == "valid" else (padding, padding)
    padded = np.pad(
        np.eye(length), (margins, (0, 0)), {"circular": "wrap", "reflect": "reflect"}.get(padding, "constant")
    )
    return [padded[tap * dilation : len(padded) - reach + tap * dilation + 1 : stride] for tap in range(size)]


def _windows(KT, layer, axes):
    sizes, strides = _each_axis(layer.size, axes, 1), _each_axis(layer.stride or layer.size, axes, 1)
    paddings, gaps = _each_axis(layer.padding, axes, 0), _each_axis(getattr(layer, "dilation", 1), axes, 1)
    return [_taps(*each) for each in zip(KT.shape[2:4], sizes, strides, paddings, gaps)]


def _both_sides(KT, matrix, axis):
    for side in (2 + axis, 5 + axis):
        KT = np.moveaxis(np.tensordot(matrix, KT, (1, side)), 0, side)
    return KT


def _convolve(KT, layer, axes):
    for axis, taps in enumerate(_windows(KT, layer, axes)):
        KT = sum(_both_sides(KT, tap, axis) for tap in taps) / len(taps)
    return KT


def _pool(KT, layer, axes):
    if isinstance(layer, L.GlobalPool):
        return getattr(KT, layer.mode)(axis=(2, 3, 5, 6), keepdims=True)
    for axis, taps in enumerate(_windows(KT, layer, axes)):
        matrix = sum(taps)
        counted = len(taps) if layer.count_padding else matrix.sum(axis=1, keepdims=True)
        KT = _both_sides(KT, matrix / counted if layer.mode == "mean" else matrix, axis)
    return KT


def _activate(KT, layer):
    K, T = KT
    variances = np.einsum("aijaij->aij", K)
    value, slope = dual(layer, K, variances[..., None, None, None], variances)
    return np.stack([value, slope * T])


def dual(layer, k, a, b):
    """E f(u) f(v) and E f'(u) f'(v), for variances a and b and covariance k."""
    size = np.sqrt(a * b)
    inverse = np.divide(1, size, out=np.zeros_like(k), where=size > 0)
    cosine = np.where(np.abs(k * inverse) > 1 - 1e-14, np.sign(k), k * inverse)
    angle = np.arccos(cosine)
    if isinstance(layer, L.Normalize):
        return cosine, inverse
    if isinstance(layer, L.Relu | L.Abs):
        slope = getattr(layer, "slope", -1)
        value, both_on = size * (np.sin(angle) + (np.pi - angle) * cosine) / (2 * np.pi), 0.5 - angle / (2 * np.pi)
        return slope * k + (1 - slope) ** 2 * value, slope + (1 - slope) ** 2 * both_on
    if isinstance(layer, L.Step | L.Sign):
        return (size > 0) * (1 - 2 * angle / np.pi if layer == L.Sign() else 0.5 - angle / (2 * np.pi)), 0 * k
    if isinstance(layer, L.Erf):
        product = (1 + 2 * a) * (1 + 2 * b)
        return 2 / np.pi * np.arcsin(2 * k / np.sqrt(product)), 4 / np.pi / np.sqrt(product - 4 * k * k)
    if isinstance(layer, L.Rbf):
        layer = L.Cos(2**0.5, (2 * layer.gamma) ** 0.5, -np.pi / 4)
    if isinstance(layer, L.Cos):
        minus, plus = (layer.a**2 / 2 * np.exp(-(layer.b**2) / 2 * (a + b + sign * 2 * k)) for sign in (-1, 1))
        return minus + np.cos(2 * layer.c) * plus, layer.b**2 * (minus - np.cos(2 * layer.c) * plus)
    return _integrate(layer, cosine, a, b)


def _integrate(layer, cosine, a, b):
    """The trapezoid rule in two dimensions, which is exact to rounding for these smooth functions up to variance 25."""
    derivative = {
        L.Tanh: lambda s: 1 - np.tanh(s) ** 2,
        L.Sigmoid: lambda s: special.expit(s) * special.expit(-s),
        L.Gelu: lambda s: special.ndtr(s) + s * np.exp(-s * s / 2) / np.sqrt(2 * np.pi),
    }[type(layer)]
    z = np.linspace(-8, 8, 301)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    cosine, a, b = (part[..., None, None] for part in np.broadcast_arrays(cosine, a, b))
    u, v = np.sqrt(a) * z[:, None], np.sqrt(b) * (cosine * z[:, None] + np.sqrt(1 - cosine**2) * z)
    return tuple(f(u) * f(v) @ weights @ weights for f in (layer, derivative))
