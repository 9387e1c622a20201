"""Densities, neighbours, codes and backpropagation, each beside its usual tool.

    pip install faiss-cpu KDEpy
    python benchmarks/densities.py DATA [kde grid neighbors hvq backprop memory]

DATA holds tables/letter.npz (Letter Recognition, Frey and Slate 1991; X_train, y_train, X_test, y_test).
Fashion-MNIST is found as datasets.py says. Everything else is generated.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from datasets import fashion_mnist, npz
from scipy import spatial, special
from sklearn.neighbors import KernelDensity
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import hkm

PEER_QUERIES = 500  # scikit-learn's KDE is timed on these, and its time scaled up to all

PARTS = {}


def table(header):
    """Register a part, which yields the rows of a table."""
    return lambda part: PARTS.setdefault(part.__name__, (header, part))[1]


def timed(work, *args, repeats=1):
    """The least time of `repeats` calls, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(*args)
        times.append(time.perf_counter() - start)
    return min(times), result


def direct_sum(X, queries, bandwidth):
    logs = [
        special.logsumexp(-spatial.distance.cdist(part, X, "sqeuclidean") / (2 * bandwidth**2), axis=1)
        for part in np.array_split(queries, 1 + len(queries) * len(X) // 5_000_000)
    ]
    return np.concatenate(logs) - np.log(len(X)) - X.shape[1] * np.log(bandwidth * np.sqrt(2 * np.pi))


def parzen(X, queries, bandwidth, method="exact"):
    return hkm.ParzenDensity(bandwidth=bandwidth, method=method).fit(X).score_samples(queries)


@table("Gaussian KDE: d | hkm, s | scikit-learn, s | Ratio | hkm's error, nats | offset by 1e6 | scikit-learn's error")
def kde(data):
    rng = np.random.default_rng(0)
    for d in (1, 2, 8, 32):
        X, queries = rng.standard_normal((2, 20_000, d))
        h = len(X) ** (-1 / (d + 4))
        ours, _ = timed(parzen, X, queries, h, repeats=2)
        fitting, peer = timed(KernelDensity(bandwidth=h).fit, X)
        theirs = fitting + timed(peer.score_samples, queries[:PEER_QUERIES])[0] * len(queries) / PEER_QUERIES
        probes = queries[:150] * np.repeat([1, 3, 30], 50)[:, None]  # the bulk, the tails and the far tails
        errors = [np.abs(parzen(X + o, probes + o, h) - direct_sum(X + o, probes + o, h)).max() for o in (0, 1e6)]
        peer_error = np.abs(peer.score_samples(probes) - direct_sum(X, probes, h)).max()
        yield d, f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.0f}", *(f"{e:.0e}" for e in (*errors, peer_error))


@table("Grid KDE: d | hkm, ms | KDEpy, ms | hkm's error over the peak | KDEpy's")
def grid(data):
    from KDEpy import FFTKDE

    def peer(X, nodes, h):
        return FFTKDE(bw=h).fit(X).evaluate(nodes)

    rng = np.random.default_rng(0)
    for d, side in ((1, 1024), (2, 256)):
        X = rng.standard_normal((1_000_000, d))
        h = len(X) ** (-1 / (d + 4))
        nodes = np.stack(np.meshgrid(*[np.linspace(-6, 6, side)] * d, indexing="ij"), axis=-1).reshape(-1, d)
        ours, logs = timed(parzen, X, nodes, h, "grid", repeats=9)
        theirs, heights = timed(peer, X, nodes, h, repeats=9)
        probes = rng.choice(np.flatnonzero(np.abs(nodes).max(axis=1) < 3), 100, replace=False)
        exact = np.exp(direct_sum(X, nodes[probes], h))
        errors = [np.abs(found[probes] - exact).max() / exact.max() for found in (np.exp(logs), heights)]
        yield d, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", *(f"{error:.0e}" for error in errors)


def nearest_ten(X, queries):
    return hkm.KNNClassifier(k=10).fit(X, np.arange(len(X)) % 2).kneighbors(queries)[1]


@table("10 nearest of | Offset | hkm, s | faiss, s | hkm's recall | faiss's")
def neighbors(data):
    import faiss

    def peer(X, queries):
        index = faiss.IndexFlatL2(X.shape[1])
        index.add(X)
        return index.search(queries, 10)[1]

    images, _, test_images, _ = fashion_mnist()
    pixels = [part.reshape(len(part), -1) / np.float32(255) for part in (images, test_images[:2000])]
    normal = np.split(np.random.default_rng(0).standard_normal((102_000, 8), np.float32), [100_000])
    nearest_ten(normal[0][:99], normal[1])  # compiles
    for X, queries in (pixels, normal):
        for offset in (0, 1000):
            X, queries = X + np.float32(offset), queries + np.float32(offset)
            (ours, found), (theirs, peer_found) = (timed(work, X, queries, repeats=2) for work in (nearest_ten, peer))
            squares = spatial.distance.cdist(queries[:50], X, "sqeuclidean")
            tenth = np.partition(squares, 9, axis=1)[:, 9:10]
            recalls = [np.mean(np.take_along_axis(squares, rows[:50], 1) <= tenth) for rows in (found, peer_found)]
            yield X.shape, offset, f"{ours:.3f}", f"{theirs:.3f}", *(f"{recall:.1%}" for recall in recalls)


@table("HVQ: bytes | hkm's MSE | faiss's | hkm's codebook, bytes | faiss's | Ratio | hkm's fit, s | faiss's")
def hvq(data):
    import faiss

    images, _, test_images, _ = fashion_mnist()
    X, X_test = images[:10_000] / np.float32(255), test_images / np.float32(255)
    rows = X_test.reshape(len(X_test), -1)
    for code_bytes in (16, 49):
        ours, model = timed(hkm.HVQ(code_bytes=code_bytes).fit, X)
        peer = faiss.ProductQuantizer(784, code_bytes, 8)
        theirs, _ = timed(peer.train, X.reshape(len(X), -1))
        peer_error, peer_bytes = np.mean((peer.decode(peer.compute_codes(rows)) - rows) ** 2), 4 * peer.centroids.size()
        errors = f"{-model.score(X_test):.5f}", f"{peer_error:.5f}"
        sizes = f"{model.codebook_bytes_:,}", f"{peer_bytes:,}", f"{peer_bytes / model.codebook_bytes_:.1f}"
        yield code_bytes, *errors, *sizes, f"{ours:.1f}", f"{theirs:.1f}"


@table("Backpropagation: seed | hkm's accuracy | MLPClassifier's | hkm, s | MLPClassifier, s | Ratio")
def backprop(data):
    X, y, X_test, y_test = npz(data / "tables/letter.npz")
    X, X_test = map(StandardScaler().fit(X).transform, (X, X_test))
    hkm.BackpropClassifier(epochs=1).fit(X, y)  # compiles
    for seed in range(3):
        ours = hkm.BackpropClassifier(hidden=(256, 256), random_state=seed)
        peer = MLPClassifier((256, 256), early_stopping=True, random_state=seed)
        times = [timed(model.fit, X, y)[0] for model in (ours, peer)]
        scores = (f"{model.score(X_test, y_test):.2%}" for model in (ours, peer))
        yield seed, *scores, f"{times[0]:.2f}", f"{times[1]:.2f}", f"{times[0] / times[1]:.2f}"


@table("Memory | Input, MB | Peak beyond it, MB")
def memory(data):
    """Ten times the sizes above. What is allocated beyond the input is traced, which slows the work."""
    rng = np.random.default_rng(0)

    def rows(count, *shape):
        if np.prod(shape) == 784:
            return np.resize(fashion_mnist()[0] / np.float32(255), (count, *shape))
        return rng.random((count, *shape), np.float32)

    def network(X):
        hkm.BackpropClassifier(hidden=(256, 256), epochs=1).fit(X, np.arange(len(X)) % 26).predict(X)

    jobs = {
        "KDE, 200,000 x 32, 20,000 queries": (lambda X: parzen(X, X[:20_000], 0.3), (200_000, 32)),
        "grid, 10,000,000 x 2": (lambda X: parzen(X, X[:65_536], 0.01, "grid"), (10_000_000, 2)),
        "10 nearest of 600,000 x 784, 1,024 queries": (lambda X: nearest_ten(X, X[:1024]), (600_000, 784)),
        "10 nearest of 1,000,000 x 8, 20,000 queries": (lambda X: nearest_ten(X, X[:20_000]), (1_000_000, 8)),
        "HVQ, 100,000 x 28 x 28": (lambda X: hkm.HVQ().fit_transform(X), (100_000, 28, 28)),
        "backpropagation, 160,000 x 16, one epoch": (network, (160_000, 16)),
    }
    for name, (work, shape) in jobs.items():
        X = rows(*shape)
        tracemalloc.start()
        work(X)
        yield name, f"{X.nbytes / 1e6:.0f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"
        tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    arguments = parser.parse_args()
    for name in arguments.parts:
        header, part = PARTS[name]
        print(f"\n| {header} |\n|" + "---|" * (header.count("|") + 1))
        for row in part(arguments.data):
            print("|", " | ".join(map(str, row)), "|", flush=True)
