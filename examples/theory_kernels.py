"""The claims about kernels, for theory_figures.py. Each function draws two panels."""

import numpy as np

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import HW, Conv, Dense, GlobalPool, Mex, Relu, Softmax


def features(layers, X, **options):
    return hkm.NetworkFeatures(hkm.Network(layers), **options).fit_transform(X).astype(np.float64)


def pooled(mode, rows):
    return features([GlobalPool(mode=mode)], rows, input_shape=(len(rows[0]), 1))[:, 0]


def width(left, right, rng):
    def stack(first=None):
        return [Conv(3, b_std=0.2, width=first), Relu(), Conv(3, b_std=0.2), Relu(), GlobalPool()]

    X = rng.normal(size=(6, 4, 4, 2)) + rng.normal(size=(6, 1, 1, 2))
    exact, widths = NetworkKernel(hkm.Network(stack()))(X), np.array([8, 16, 32, 64, 128, 256, 512])

    def gram(layers, count, seed):
        F = features(layers, X, width=int(count), random_state=seed)
        return F @ F.T

    for label, layers in {"both layers grow": stack(), "the first stays at 8": stack(8)}.items():
        squares = [np.mean([(gram(layers, count, seed) - exact) ** 2 for seed in range(40)]) for count in widths]
        errors = np.sqrt(squares / np.mean(exact**2))
        left.loglog(widths, errors, "o-", label=label)
        print(f"{label}: slope {np.polyfit(np.log(widths), np.log(errors), 1)[0]:.2f}, last error {errors[-1]:.2f}")
    left.loglog(widths, 1 / np.sqrt(widths), ":", color="0.4", label="1 / √width")
    left.set(title="Two convolutions, 40 draws", xlabel="width", ylabel="relative RMS error")
    for count, colour in ((8, "0.75"), (512, "C0")):
        draws = np.ravel([gram(stack(), count, seed) for seed in range(5)])
        right.plot(np.tile(exact.ravel(), 5), draws, ".", color=colour, label=f"width {count}")
    right.axline((0, 0), slope=1, color="k", linewidth=0.6)
    right.set(title="Five draws, entry by entry", xlabel="exact kernel", ylabel="finite kernel")


def selectivity(left, right, rng):
    x = np.array([3.0, -1, -2, 0, 1, -1]) / 4  # its mean is 0, and -x is none of its shifts
    other = rng.normal(size=6)
    other -= other.mean() + (other @ x) * x
    angles = np.linspace(0, np.pi, 61)
    path = np.cos(angles)[:, None] * x + np.sin(angles)[:, None] * other / np.linalg.norm(other)
    shifted = np.array([np.interp(np.arange(6) + by, np.arange(6), x, period=6) for by in np.arange(0, 3.01, 0.05)])
    units = {"mean, no bias": (0, "mean"), "mean, with bias": (1, "mean"), "max, no bias": (0, "max")}
    for label, (b_std, pool) in units.items():
        unit = HW(Dense(w_std=6**0.5, b_std=b_std), Relu(), "shifts", pool=pool)
        F = features([unit], np.vstack([x, shifted, path]), width=4000)
        along, around = np.split(np.linalg.norm(F[1:] - F[0], axis=1), [len(shifted)])
        left.plot(np.arange(0, 3.01, 0.05), along, label=label)
        right.plot(np.degrees(angles), around)
        print(f"{label}: whole shifts {along[::20].max():.0e}, -x {around[-1]:.2g}")
    left.set(
        title="Along the orbit", xlabel="shift, interpolated between whole steps", ylabel="distance from x in features"
    )
    left.set_ylim(top=1.45 * left.get_ylim()[1])
    right.set(title="From x to −x on the sphere", xlabel="angle from x", xticks=range(0, 181, 45))


def ramps(left, right, rng):
    s = np.linspace(-4, 4, 801)

    def summed(knots, weights):
        ramps = Dense(templates=np.ones((len(knots), 1)), bias=-np.array(knots))
        return features([ramps, Relu(), Dense(templates=[weights])], s[:, None])[:, 0]

    left.plot(s, summed([-3.5, -2.5], [1, -1]) - 1.3, label="2 ramps")
    left.plot(s, summed([-1, 0, 1], [1, -2, 1]) - 2.6, label="3 ramps")
    left.plot(s, np.exp(-(s**2) / 2), color="0.8", linewidth=5, label="Gaussian")
    for step in (0.25, 0.5, 1):
        knots = np.arange(-4, 4, step)
        slopes = np.diff(np.exp(-(np.append(knots, 4) ** 2) / 2)) / step
        bump = summed(knots, np.diff(slopes, prepend=0))
        print(f"{len(knots)} ramps, {step} apart: error {np.abs(bump - np.exp(-(s**2) / 2)).max():.3f}")
    left.plot(s, bump, label=f"{len(knots)} ramps")
    left.set(title="Sums of ramps", xlabel="s = ⟨x, t⟩", yticks=[])
    left.legend(frameon=False, fontsize=9, loc="center right", bbox_to_anchor=(1, 0.17), labelspacing=0.1)

    turns = np.arange(16) * np.pi / 8
    cosines = np.cos(turns[:, None] - turns)
    matrices = {
        "relu(1 − |x − t|²)": np.maximum(2 * cosines - 1, 0),
        "relu(⟨x, t⟩)": np.maximum(cosines, 0),
        "mean product of two ramps": hkm.kernels.ArcCosine(b_std=1)(np.stack([np.cos(turns), np.sin(turns)], axis=1)),
    }
    for label, matrix in matrices.items():
        spectrum = np.linalg.eigvalsh(matrix)
        right.plot(range(1, 17), spectrum, "o-", markersize=4, label=label)
        print(f"{label}: least eigenvalue {spectrum[0]:.3f}")
    right.axhline(0, color="k", linewidth=0.6)
    right.set(title="16 points on the circle", xlabel="rank", ylabel="eigenvalue", ylim=(-0.6, 1.2))


def pooling(left, right, rng):
    turns = np.arange(4)[:, None] * np.pi / 8 + np.arange(4) * np.pi / 2  # four points, each with its quarter turns
    orbits = np.stack([np.cos(turns), np.sin(turns)], axis=-1)
    similarities = np.einsum("id,jgd->ijg", orbits[:, 0], orbits).reshape(16, 4)
    group = hkm.Group(matrices=[np.linalg.matrix_power([[0, -1], [1, 0]], k) for k in range(4)])
    sharpness, of_similarities, of_features = np.geomspace(0.3, 300, 25), [], []
    for xi in sharpness:
        F = features([HW(Dense(w_std=2**0.5, b_std=1), Relu(), group, pool=Mex(xi))], orbits[:, 0], width=1000)
        of_features.append(np.linalg.eigvalsh(F @ F.T)[0])
        of_similarities.append(np.linalg.eigvalsh(pooled(Mex(xi), similarities).reshape(4, 4))[0])
    left.semilogx(sharpness, of_features, label="pool the features, then multiply")
    left.semilogx(sharpness, of_similarities, label="pool the similarities")
    left.set(title="Mex over quarter turns", xlabel="ξ, from the mean to the max", ylabel="least eigenvalue")
    print(f"least eigenvalues: features {min(of_features):.0e}, similarities {min(of_similarities):.3f}")

    powers, s = np.unique(np.geomspace(1, 50, 25).round()), [[0.2, 0.5, 0.9]]
    modes = {"Lehmer mean": Softmax, "Mex": Mex, "eq. 4 as printed": lambda n: Softmax(n, printed=True)}
    for (label, mode), colour in zip(modes.items(), ("C2", "C4", "C3")):
        values = [pooled(mode(n), s)[0] for n in powers]
        right.semilogx(powers, values, color=colour, label=label)
        print(f"{label} at 50: {values[-1]:.3g}")
    right.axhline(0.9, color="0.4", linestyle=":", label="max")
    right.set(title="Pooling 0.2, 0.5 and 0.9", xlabel="n, or ξ", ylabel="pooled value")
