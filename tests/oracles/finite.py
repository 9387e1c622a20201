"""A fitted network on one item, in float64, by the definitions: a loop over windows, and a pass per transform."""

import itertools
import math

import numpy as np

from hkm import layers as L


def transforms(name, x):
    """Every transform of one item, written without the package's groups."""
    turns = [np.rot90(x, k) for k in range(4)] if x.ndim == 3 else None
    match name:
        case None:
            return [x]
        case "flip":
            return [x, x[:, ::-1]]
        case "flips":
            return [x, x[:, ::-1], x[::-1], x[::-1, ::-1]]
        case "c2":
            return turns[::2]
        case "c4":
            return turns
        case "d4":
            return turns + [turn[::-1] for turn in turns]
        case "reverse":
            return [x, x[::-1]]
        case "negate":
            return [x, -x]
        case "shifts":
            extent = x.shape[:-1] or x.shape
            return [np.roll(x, by, tuple(range(len(extent)))) for by in np.ndindex(*extent)]
    first, rest = name.split("+", 1)
    return [z for y in transforms(first, x) for z in transforms(rest, y)]


def pool(mode, values):
    if isinstance(mode, L.Mex):
        return np.log(np.exp(mode.xi * values).mean(axis=0)) / mode.xi
    if isinstance(mode, L.Softmax):
        below = ((values + mode.printed) ** (mode.n - 1)).sum(axis=0)
        return (values**mode.n).sum(axis=0) / np.where(below == 0, 1, below)
    return getattr(values, mode)(axis=0)


def slide(x, size, stride, padding, dilation, function, fill=0.0):
    each = [np.broadcast_to(part, x.ndim - 1) for part in (size, stride, dilation)]
    reach = (each[0] - 1) * each[2] + 1
    lengths = np.array(x.shape[:-1])
    if padding in ("same", "circular", "reflect"):
        extra = np.maximum((np.ceil(lengths / each[1]).astype(int) - 1) * each[1] + reach - lengths, 0)
        margins = list(zip(extra // 2, extra - extra // 2))
    else:
        margins = [(p, p) for p in np.broadcast_to(0 if padding == "valid" else padding, x.ndim - 1)]
    how = {"circular": {"mode": "wrap"}, "reflect": {"mode": "reflect"}}.get(padding, {"constant_values": fill})
    x = np.pad(x, [*margins, (0, 0)], **how)
    starts = [range(0, n - r + 1, s) for n, r, s in zip(x.shape, reach, each[1])]
    out = [
        function(x[tuple(slice(a, a + r, d) for a, r, d in zip(at, reach, each[2]))])
        for at in itertools.product(*starts)
    ]
    return np.reshape(out, (*map(len, starts), -1))


def dot(layer, patch):
    return layer.templates.reshape(len(layer.templates), -1) @ patch.ravel() + (0 if layer.bias is None else layer.bias)


def spectrogram(layer, x):
    """Dot products with each Gabor template, and triangles between the neighbouring bands' centres."""
    size, times, cycles = layer.size, np.arange(layer.size), np.arange(layer.size // 2 + 1)
    taper = 1 - np.cos(2 * np.pi * (times + 0.5) / size)
    templates = taper / np.linalg.norm(taper) * np.exp(-2j * np.pi * np.outer(cycles, times) / size)
    centres = [0, *(size * layer.frequencies), size / 2]
    triangles = [
        np.interp(cycles, [min(low, mid - 1), mid, max(high, mid + 1)], [0, 1, 0])
        for low, mid, high in zip(centres, centres[1:], centres[2:])
    ]

    def bands(patch):
        return [np.average(np.abs(templates @ patch) ** 2, axis=0, weights=each) for each in triangles]

    power = slide(x, size, layer.stride or size // 2, layer.padding, 1, bands)
    return np.log(layer.floor + power).reshape(len(power), layer.bands, -1)


def weigh(mechanism, scores):
    if mechanism == "softmax":
        powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)
    return {"relu": np.maximum(scores, 0), "abs": np.abs(scores), "identity": scores}[mechanism]


def attention(layer, x):
    rows, heads = x.reshape(-1, x.shape[-1]), []
    parts = (layer.queries or layer.keys, layer.keys, layer.values)
    for queries, keys, values in zip(*(np.split(apply(part, rows), layer.heads, axis=1) for part in parts)):
        scale = np.sqrt(keys.shape[1]) if layer.queries else keys.shape[1]
        heads.append(weigh(layer.mechanism, queries @ keys.T / scale) @ values)
    return np.hstack(heads).reshape(*x.shape[:-1], -1)


def apply(layer, x):
    def over_windows(window, function):
        return slide(x, window.size, window.stride, window.padding, window.dilation, function)

    def module(patch):
        return pool(
            layer.pool,
            np.array([apply(layer.activation, dot(layer.linear, p)) for p in transforms(layer.group, patch)]),
        )

    def normalised(patch):
        z = (patch.ravel() - layer.mean) @ layer.matrix
        return z / (z @ z + layer.floor) ** (layer.power / 2)

    def pooled(window):
        cells = window.reshape(-1, window.shape[-1])
        return pool(layer.mode, cells[~np.isnan(cells[:, 0])])

    size = np.sqrt((x**2).mean(axis=-1, keepdims=True))
    erf = np.vectorize(math.erf)
    match layer:
        case L.Conv():
            return over_windows(layer, lambda patch: dot(layer, patch))
        case L.Dense():
            return np.apply_along_axis(lambda channels: dot(layer, channels), -1, x)
        case L.PatchNorm():
            return over_windows(layer, normalised)
        case L.Radial():
            centers = layer.centers.reshape(len(layer.centers), -1)
            W = layer.norm if np.ndim(layer.norm) == 2 else np.eye(centers.shape[1]) * layer.norm

            def units(patch):
                return np.exp(-np.sum(((patch.ravel() - centers) @ W.T) ** 2, axis=1))

            return over_windows(layer, units) if x.ndim > 1 else units(x)
        case L.HW():
            return over_windows(layer.linear, module) if isinstance(layer.linear, L.Conv) else module(x)
        case L.Pool():
            fill = 0.0 if layer.count_padding and layer.mode != "max" else np.nan
            return slide(x, layer.size, layer.stride or layer.size, layer.padding, 1, pooled, fill)
        case L.GlobalPool():
            return pooled(x)
        case L.SmoothPool():
            for axis, count in enumerate(np.broadcast_to(layer.cells, x.ndim - 1)):
                n = x.shape[axis]
                weights = np.zeros((count, n))
                for i in range(count):
                    if layer.sigma:
                        weights[i] = np.exp(-0.5 * (((np.arange(n) + 0.5) * count / n - i - 0.5) / layer.sigma) ** 2)
                    else:
                        weights[i, math.floor(i * n / count) : math.ceil((i + 1) * n / count)] = 1
                x = np.moveaxis(np.tensordot(weights / weights.sum(axis=1, keepdims=True), x, (1, axis)), 0, axis)
            return x
        case L.Flatten():
            return (
                np.concatenate([x[..., c].ravel() for c in range(x.shape[-1])]) if layer.channels_first else x.ravel()
            )
        case L.Add():
            return sum(chain(branch, x) for branch in layer.branches)
        case L.Concat():
            return np.concatenate([chain(branch, x) for branch in layer.branches], axis=-1)
        case L.Normalize():
            return x / np.where(size > 0, size, 1)
        case L.LayerNorm():
            return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + layer.eps)
        case L.Dropout():
            return x
        case L.Elementwise():
            return layer.function(x)
        case L.Attention():
            return attention(layer, x)
        case L.Ramps():
            return np.concatenate([np.maximum(s - layer.threshold * size, 0) for s in (x, -x)], axis=-1)
        case L.FilterBank():
            return spectrogram(layer, x)
        case L.Difference():
            return np.diff(np.concatenate([x, x[:1]]) if layer.padding == "circular" else x, axis=0)
        case L.Winner():
            contests = np.split(x, x.shape[-1] // layer.size, axis=-1)
            return np.concatenate([1.0 * (each >= each.max(axis=-1, keepdims=True)) for each in contests], axis=-1)
        case L.Root():
            return x / np.sqrt(np.abs(x) + layer.floor + 1e-300)
        case L.Relu():
            return np.where(x > 0, x, layer.slope * x)
        case L.Abs():
            return np.abs(x)
        case L.Step():
            return (x > 0) * 1.0
        case L.Sign():
            return np.sign(x)
        case L.Erf():
            return erf(x)
        case L.Sigmoid():
            return 1 / (1 + np.exp(-x))
        case L.Tanh():
            return np.tanh(x)
        case L.Gelu():
            return x * (1 + erf(x / math.sqrt(2))) / 2
        case L.Silu():
            return x / (1 + np.exp(-x))
        case L.Elu():
            return np.where(x > 0, x, layer.alpha * (np.exp(x) - 1))
        case L.Softplus():
            return np.log(1 + np.exp(layer.beta * x)) / layer.beta
        case L.Probabilities():
            shares = np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)
            return np.log(shares) if layer.log else shares
        case L.Cos():
            return layer.a * np.cos(layer.b * x + layer.c)
        case L.Rbf():
            return np.sin(math.sqrt(2 * layer.gamma) * x) + np.cos(math.sqrt(2 * layer.gamma) * x)
    raise NotImplementedError(layer)


def chain(layers, x):
    for layer in layers:
        x = apply(layer, x)
    return x


def features(network, X):
    outputs = [[chain(network.layers, y) for y in transforms(network.group, np.float64(x))] for x in X]
    parts = [np.mean(outputs, axis=1), np.std(outputs, axis=1)]
    return np.concatenate(parts[: 1 + network.spread], axis=-1).reshape(len(X), -1)
