"""Draw the figures of docs/densities.md from generated data: python examples/density_figures.py docs/figures"""

import io
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import hkm

WINDOWS = ("gaussian", "cube", "epanechnikov", "triangular")
MODES = ((0.4, -2.0, 0.25), (0.6, 1.5, 1.2))  # weight, mean, deviation
TRUTH = {"color": "0.85", "linewidth": 0, "label": "true density"}


def draw_mixture(count, rng):
    weights, means, deviations = np.transpose(MODES)
    modes = rng.choice(len(MODES), count, p=weights)
    return rng.normal(means[modes], deviations[modes])[:, None]


def mixture(x):
    return sum(weight * stats.norm.pdf(x, mean, deviation) for weight, mean, deviation in MODES)


def heights(model, X, x):
    return np.exp(model.fit(X).score_samples(x[:, None]))


def windows(left, right, rng):
    u, x, X = np.linspace(-3, 3, 1201), np.linspace(-4, 5, 900), draw_mixture(400, rng)
    right.fill_between(x, mixture(x), **TRUTH)
    for window in WINDOWS:
        left.plot(u, heights(hkm.ParzenDensity(bandwidth=1, window=window), [[0]], u), label=window)
        right.plot(x, heights(hkm.ParzenDensity(window=window), X, x), linewidth=1)
    left.set(title="The windows at bandwidth 1", xlabel="u", ylabel="height")
    right.set(title="Their estimates from 400 points", xlabel="x", ylabel="density")
    right.legend(frameon=False)


def parzen_and_knn(left, right, rng):
    x, X = np.linspace(-7, 10, 1700), draw_mixture(400, rng)
    models = {
        "Parzen": hkm.ParzenDensity(),
        "adaptive Parzen": hkm.ParzenDensity(adaptive=True, adjust=1.5),
        "k-NN, k = 20": hkm.KNNDensity(),
    }
    for axes in (left, right):
        axes.fill_between(x, mixture(x), **TRUTH)
        for name, model in models.items():
            axes.plot(x, heights(model, X, x), label=name, linewidth=1)
    left.set(title="400 points", xlabel="x", ylabel="density", xlim=(-4, 5))
    right.set(title="The same on a log scale", xlabel="x", yscale="log", ylim=(1e-4, 1.5))


def dimension(left, right, rng):
    def error(model, count, d):
        samples, queries = rng.standard_normal((max(2, 8000 // count), count, d)), rng.standard_normal((1000, d))
        truth = stats.norm.logpdf(queries).sum(axis=1)
        return np.median([np.abs(model.fit(X).score_samples(queries) - truth) for X in samples])

    dimensions, counts = (1, 2, 3, 4, 6, 8, 12, 16), (100, 400, 1600, 6400, 25_600)
    for name, model in {"Parzen": hkm.ParzenDensity(), "k-NN": hkm.KNNDensity()}.items():
        left.plot(dimensions, [error(model, 2000, d) for d in dimensions], "o-", label=name)
    for d, color in zip((16, 4, 1), ("0", "0.4", "0.7")):
        errors = [error(hkm.ParzenDensity(bandwidth="scott"), count, d) for count in counts]
        right.loglog(counts, errors, "o-", color=color, label=f"d = {d}")
    left.set(title="2,000 normal points", xlabel="dimension", ylabel="median error of the log-density", yscale="log")
    right.set(title="Parzen with Scott's rule", xlabel="points", ylim=(4e-3, 4))
    right.legend(frameon=False, loc="lower left", ncols=3)


if __name__ == "__main__":
    for draw in (windows, parzen_and_knn, dimension):
        figure, picture = Figure(figsize=(9, 3.2), dpi=100, layout="constrained"), io.BytesIO()
        panels = figure.subplots(1, 2)
        draw(*panels, np.random.default_rng(0))
        panels[0].legend(frameon=False)
        figure.savefig(picture)
        few_colours = Image.open(picture).convert("RGB").quantize(96, Image.Quantize.FASTOCTREE)
        few_colours.save(Path(sys.argv[1]) / f"density_{draw.__name__}.png", optimize=True)
