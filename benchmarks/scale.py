"""Data on disk, the memory budget, and Dask beside local threads.

python benchmarks/scale.py DATA [--parts disk memory dask]

It uses CIFAR-10 from the data folder and Fashion-MNIST; see datasets.py. Memory is read from Linux's /proc.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from datasets import fashion_mnist, image_set

import hkm
from hkm.kernels import Gaussian, NetworkKernel
from hkm.layers import Conv, GlobalPool, Relu, myrtle


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measured(job, path, budget, count):
    """Processor seconds, and the peak of resident memory beyond what a small run of the same job left."""
    X, y = np.load(path / "X.npy", mmap_mode="r"), np.load(path / "y.npy")
    job(X[:100], y[:100])
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.process_time()
    with hkm.resources(memory=budget):
        job(X[:count], y[:count])
    return time.process_time() - start, resident("VmHWM") - before


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, *arguments).result()


def write_images(path, count):
    """Fashion-MNIST at every other pixel, framed to 16x16, and repeated with fresh noise."""
    X, y, _, _ = fashion_mnist()
    X, rng = np.pad(X[:, ::2, ::2], ((0, 0), (1, 1), (1, 1))) // 8 * 7, np.random.default_rng(0)
    stored = np.lib.format.open_memmap(path / "X.npy", "w+", np.uint8, (count, 16, 16))
    for start in range(0, count, len(X)):
        stored[start : start + len(X)] = X + rng.integers(16, size=X.shape, dtype=np.uint8)
    stored.flush()
    np.save(path / "y.npy", np.resize(y, count))


def fit_and_predict(X, y):
    hkm.HKMClassifier(effort="low").fit(X, y).predict(X)


def features(X, y):
    hkm.NetworkFeatures(hkm.Network([Conv((5, 5)), Relu(), GlobalPool()], group="d4"), width=64).fit_transform(X)


def exact_kernel(X, y):
    NetworkKernel(myrtle(5))(X[..., None] / 255)


def ridge(X, y):
    rows = np.float32(X[:, 2::3, 2::3]).reshape(len(X), -1)
    hkm.KernelRidgeClassifier(kernel=Gaussian(300.0)).fit(rows, y).predict(rows)


def table(X, y):
    rows = np.float32(X[:, 2::4, 2::4]).reshape(len(X), -1)
    hkm.HKMClassifier(effort="low").fit(rows, y).predict(rows)


def wide_table(X, y):
    rows = X[:, 4:12].reshape(len(X), -1)
    hkm.HKMClassifier(effort="low").fit(rows, y).predict(rows)


def series(X, y):
    rows = X.reshape(len(X), -1)
    hkm.HKMClassifier(kind="series", effort="low").fit(rows, y).predict(rows)


def disk(data, path):
    write_images(path, 600_000)
    print("| Images on disk | Processor seconds | Peak, MB |\n|---|---|---|")
    for count in (60_000, 600_000):
        seconds, peak = apart(fit_and_predict, path, "2GB", count)
        print(f"| {count:,} | {seconds:.0f} | {peak / 1e6:.0f} |", flush=True)


def memory(data, path):
    write_images(path, 60_000)
    print("| Operation | Inputs | Budget, MB | Peak, MB |\n|---|---|---|---|")
    for name, job, count, budget in (
        ("Images, fit and predict, direct solve", fit_and_predict, 4000, 300),
        ("Images, fit and predict, iterations and centres", fit_and_predict, 20_000, 150),
        ("Series, fit and predict", series, 2000, 150),
        ("Table, fit and predict", table, 10_000, 150),
        ("Table of 128 columns, fit and predict", wide_table, 10_000, 50),
        ("Kernel ridge, fit and predict", ridge, 10_000, 150),
        ("`NetworkFeatures`", features, 20_000, 50),
        ("`NetworkKernel`", exact_kernel, 200, 20),
    ):
        print(f"| {name} | {count:,} | {budget} | {apart(job, path, budget * 1e6, count)[1] / 1e6:.0f} |", flush=True)


def dask(data, path):
    from distributed import Client, LocalCluster

    X, kernel = np.float32(image_set(data, "cifar10")[0][:160]) / 255, NetworkKernel(myrtle(5))
    pairs, side = len(X) * (len(X) + 1) / 2, kernel.tile_size(prepared := kernel.prepare(X[:1]))

    def timed(**resources):
        with hkm.resources(**resources):
            kernel(X[:48])
            start = time.perf_counter()
            return kernel(X), time.perf_counter() - start

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        turns = [(*timed(threads=2), *timed(client=client)) for _ in range(3)]
        local, seconds, remote, remote_seconds = sorted(turns, key=lambda turn: turn[1] / turn[3])[1]
        start = time.perf_counter()
        client.gather([client.submit(abs, number, pure=False) for number in range(1000)])
        task_ms = time.perf_counter() - start
    print(f"Two threads: {pairs / seconds:.0f} pairs/s. Two Dask workers: {pairs / remote_seconds:.0f} pairs/s")
    print(f"{seconds / remote_seconds:.0%} of the rate; largest difference {np.abs(local - remote).max():.1g}")
    print(f"A tile is {side}x{side} pairs, {side**2 * 2 * remote_seconds / pairs:.2f} s and {4 * side**2} bytes back")
    size = prepared.prepared.parts[0].nbytes
    print(f"An input is {size} bytes with its variances; an empty task takes {task_ms:.1f} ms")


def main():
    parts = {"disk": disk, "memory": memory, "dask": dask}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options.data, Path(folder))


if __name__ == "__main__":
    main()
