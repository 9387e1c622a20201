"""The claims about learning, for theory_figures.py. Each function draws two panels."""

import warnings

import numpy as np
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hkm
from hkm.kernels import Gaussian, GroupAverage
from hkm.layers import Conv, Dense, Flatten, Pool, Relu


def digits(rng):
    data = load_digits()
    order = rng.permutation(len(data.target))
    return data.images[order, :, :, None].astype(np.float32) / 16, data.target[order]


def labels(left, right, rng):
    upright, y = digits(rng)
    turned = hkm.Group("d4").orbit(upright)[np.arange(len(y)), rng.integers(8, size=len(y))]
    kernels, counts = {"no group": Gaussian(2), "D4": GroupAverage(Gaussian(2), "d4")}, 20 * 2 ** np.arange(7)
    draws = [rng.permutation(1280) for _ in range(5)]
    for panel, X, title in ((left, turned, "Digits turned and mirrored at random"), (right, upright, "Upright digits")):
        for label, kernel in kernels.items():
            K = kernel(X)

            def error(rows, K=K):
                model = hkm.KernelRidgeClassifier(kernel="precomputed", alpha=1e-3).fit(K[np.ix_(rows, rows)], y[rows])
                return 100 * (1 - model.score(K[1280:, rows], y[1280:]))

            errors = [np.mean([error(rows[:count]) for rows in draws]) for count in counts]
            panel.loglog(counts, errors, "o-", label=label)
            print(f"{title}, {label}:", dict(zip(counts.tolist(), np.round(errors, 1).tolist())))
        panel.set(title=title, xlabel="labels", ylabel="test error, %", ylim=(0.5, 100))


def centers(left, right, rng):
    X, y = make_friedman1(3000, n_features=5, noise=0.3, random_state=0)
    images, classes = digits(rng)
    forms = {
        "fixed centres": {"move_centers": False, "norm": "scalar"},
        "moving centres": {"norm": "scalar"},
        "and a learned diagonal norm": {"norm": "diagonal"},
    }
    problems = (
        (left, hkm.HyperBFRegressor, X, y, "Friedman's first function", "test error, 1 − R²"),
        (right, hkm.HyperBFClassifier, images.reshape(-1, 64), classes, "Digits", "test error rate"),
    )
    counts = (4, 8, 16, 32, 64, 128)
    for panel, machine, X, y, title, measure in problems:
        for label, form in forms.items():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*parameters")  # the widest have more than there are labels
                models = [machine(centers=count, **form).fit(X[:1200], y[:1200]) for count in counts]
            errors = [1 - model.score(X[1200:], y[1200:]) for model in models]
            panel.loglog(counts, errors, "o-", label=label)
            print(f"{title}, {label}:", dict(zip(counts, np.round(errors, 3).tolist())))
        panel.set(title=title, xlabel="units", ylabel=measure)
        panel.set_xticks(counts, counts)
        panel.set_xticks([], minor=True)


def memory(left, right, rng):
    def tiled(pieces, count):
        quarters = pieces[rng.integers(len(pieces), size=(2, 2, count))]
        return np.block([list(row) for row in quarters])

    composed = tiled(tiled(rng.normal(size=(8, 4, 4)), 16), 128)
    sets = ((left, composed, "Made of shared parts"), (right, rng.normal(size=composed.shape), "No parts in common"))
    for panel, objects, title in sets:
        X = (np.tile(objects, (4, 1, 1)) + 0.1 * rng.normal(size=(512, 16, 16))).astype(np.float32)
        for levels in (1, 2, 3):
            options = [(words, 1) for words in (2, 4, 8, 16, 32, 64, 96, 128, 192, 256)]
            if levels > 1:
                options = [(words, parts) for words in (32, 256) for parts in (4, 8, 16, 32, 64, 256, 512, 2048)]
            models = [hkm.HVQ(code_bytes=1, levels=levels, words=w, parts=p).fit(X[:384]) for w, p in options]
            sizes, errors = np.transpose(sorted((model.codebook_bytes_, -model.score(X[384:])) for model in models))
            best = errors == np.minimum.accumulate(errors)
            panel.loglog(sizes[best], errors[best], "o-", markersize=4, label=f"{levels} level" + "s" * (levels > 1))
            reached = {goal: int(sizes[errors < goal][0]) for goal in (0.7, 0.02) if errors.min() < goal}
            print(f"{title}, {levels} levels, bytes for an error below:", reached)
        panel.axhline(0.01, color="0.4", linestyle=":", label="noise")
        panel.set(title=title, xlabel="bytes of the codebook", ylabel="test mean squared error", xlim=(200, 2e5))


def radial_layer(**form):
    def train(X, y):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*parameters")
            model = hkm.HyperBFClassifier(centers=32, **form).fit(X.reshape(len(X), -1), y)
        centers = model.transform(model.centers_)
        return lambda X: np.exp(-np.sum((model.transform(X.reshape(len(X), -1))[:, None] - centers) ** 2, axis=2))

    return train


def convolutional_layer(X, y):
    import torch

    body = [Conv(3, width=12, w_std=1.4), Relu(), Pool(2), Conv(3, width=24, w_std=1.4), Relu(), Flatten()]
    network = hkm.Network([*body, Dense(width=32, w_std=1.4, b_std=0.1), Relu(), Dense(width=10, b_std=0.1)])
    module = hkm.torch.to_module(network, (8, 8, 1), parameterization="standard", random_state=0)
    optimizer, inputs = torch.optim.Adam(module.parameters(), 3e-3), torch.from_numpy(X).movedim(-1, 1)
    for _ in range(20):
        for batch, classes in zip(inputs.split(50), torch.from_numpy(y).split(50)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(batch), classes).backward()
            optimizer.step()
    return hkm.NetworkFeatures(hkm.torch.from_module(module)[:-1]).fit(X).transform


def alignment(F, G):
    """Centred kernel alignment: 1 for features that differ by a rotation and a scale."""
    F, G = F - F.mean(axis=0), G - G.mean(axis=0)
    return np.sum((F.T @ G) ** 2) / np.linalg.norm(F.T @ F) / np.linalg.norm(G.T @ G)


def transfer(left, right, rng):
    X, y = digits(rng)
    lit, slope = rng.integers(4, size=len(y)), np.tile(np.linspace(0, 0.3, 8, dtype=np.float32), (8, 1))
    X += np.stack([np.rot90(slope, turns) for turns in range(4)])[lit, :, :, None]
    tasks = {"the digit": y, "odd or even": y % 2, "which side is lit": lit}
    layers = {
        "RBF": radial_layer(norm="scalar", move_centers=False),
        "HyperBF": radial_layer(norm="diagonal"),
        "CNN": convolutional_layer,
    }
    errors, alike = np.zeros((2, len(tasks), len(layers)))
    for column, train in enumerate(layers.values()):
        hidden = [train(X[:1000], task[:1000])(X) for task in tasks.values()]
        for row, F in enumerate(hidden):
            head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-4, 2, 7))).fit(F[:1000], y[:1000])
            errors[row, column] = 100 * (1 - head.score(F[1000:], y[1000:]))
            alike[row, column] = alignment(F[1000:], hidden[0][1000:])
    for row, task in enumerate(tasks):
        places = np.arange(len(layers)) + 0.27 * (row - 1)
        left.bar_label(left.bar(places, errors[row], 0.25, label=f"trained on {task}"), fmt="%.0f")
        right.bar_label(right.bar(places, alike[row], 0.25), fmt="%.2f", fontsize=9)
        print(f"trained on {task}: errors {errors[row].round(1)}, alignments {alike[row].round(2)}")
    left.set(title="A new linear head reads the digit", ylabel="test error, %", ylim=(0, 1.45 * errors.max()))
    right.set(title="Likeness to the layer trained on the digit", ylabel="kernel alignment", ylim=(0, 1.1))
    for panel in (left, right):
        panel.set_xticks(range(len(layers)), layers)
