"""Exact kernels: python benchmarks/kernels.py DATA [--only PART...] [--peer PYTHON]

speed   beside neural-tangents 0.6.5, which needs an environment of its own; --peer is that environment's Python:
            python -m venv peer
            peer/bin/pip install neural-tangents==0.6.5 jax==0.4.30 jaxlib==0.4.30 tf2jax==0.3.6
        Its blocks of 12x12 pairs take about 10 GB.
gradient  the backward pass of hkm.torch.kernel beside the forward one
limit   one core's rate against its arithmetic limit, for which SGEMM's rate stands
memory  the peak beyond inputs, variances and result
kills   hkm gram, killed at twenty random moments
cifar   ridge with the exact Myrtle-5 kernel: a million pairs, so about twenty minutes on one core

The images are CIFAR-10's (Krizhevsky 2009); datasets.py gives the layout of DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import kernels_cifar
import numpy as np
from datasets import image_set

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import Conv, Dense, Flatten, Network, Relu, myrtle
from hkm.runtime.blas import blas_threads

GAIN = 2**0.5
NETWORKS = {f"myrtle{depth}": myrtle(depth) for depth in (5, 7, 10)} | {
    "flatten": Network([*[Conv(3, w_std=GAIN), Relu()] * 3, Flatten(), Dense(w_std=GAIN)]),
    **dict.fromkeys(("dense784", "dense3072"), Network([*[Dense(w_std=GAIN), Relu()] * 3, Dense(w_std=GAIN)])),
}
KINDS = ("nngp", "nngp,ntk")


def fastest(work, repeats):
    """The least processor time of some calls, and the last one's result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


@contextmanager
def one_core():
    """For this process and those that it starts. Neither side then loses by how well it spreads over threads."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        with hkm.resources(threads=1), blas_threads():
            yield
    finally:
        os.sched_setaffinity(0, allowed)


def time_ours(name, kinds, dtype, inputs):
    """Seconds per pair, and the first entry of each matrix."""
    kernel, pairs = NetworkKernel(NETWORKS[name], dtype=dtype), inputs.shape[1] ** 2
    call = kernel.both if "ntk" in kinds else kernel
    call(*inputs[:, :1])
    seconds, result = fastest(lambda: call(*inputs), 1)
    return seconds / pairs, np.reshape(result, (-1, pairs))[:, 0]


def speed(X, options):
    """Whole calls are timed on both sides, each input's own variances included, but not compilation.

    A shared machine drifts, so our float32 is the mean of a call before the peer's turn and one after it.
    """
    huge_pages = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # else page faults slow the peer
    worker = [options.peer, Path(__file__).with_name("neural_tangents_worker.py")]
    print("| Network | Kinds | Peer, ms a pair | Its best | hkm, float32 | Times faster | hkm, float64 | Apart by |")
    print("|---|---|---|---|---|---|---|---|")
    with (
        one_core(),
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=huge_pages) as peer,
    ):
        for name, kinds in product(options.networks, options.kinds):
            count, sides = {"fl": (512, [16, 32, 64, 128]), "de": (2048, [512, 1024, 2048])}.get(
                name[:2], (max(32, *options.blocks), options.blocks)
            )
            inputs = np.concatenate([X, X[:, ::-1]])[: 2 * count].reshape(2, count, *X.shape[1:])
            if name.startswith("dense"):
                inputs = inputs.reshape(2, count, -1)[..., : int(name.removeprefix("dense"))].copy()
            np.save(path := Path(folder) / "inputs.npy", inputs)
            job = {"network": name, "kinds": kinds.split(","), "inputs": str(path), "sides": sides}
            before, entries = time_ours(name, kinds, "float32", inputs)
            print(json.dumps(job), file=peer.stdin, flush=True)
            theirs = json.loads(peer.stdout.readline())
            after, double = (time_ours(name, kinds, dtype, inputs)[0] for dtype in ("float32", "float64"))
            single = (before + after) / 2
            print(
                f"| {name} | {kinds} | {1e3 * theirs['seconds']:.3g} | {theirs['dtype']}, {theirs['side']} | "
                f"{1e3 * single:.3g} | {theirs['seconds'] / single:.3g} | {1e3 * double:.3g} | "
                f"{np.abs(entries / theirs['entries'] - 1).max():.0e} |",
                flush=True,
            )


def gradient(X, options):
    """Of a 16 x 16 matrix of Myrtle-5, in the inputs of its rows or in all."""
    import torch

    import hkm.torch

    print("\n| Kind | Gradient in | Forward, ms a pair | Backward | Times the forward |\n|---|---|---|---|---|")
    for kind, both in product(("nngp", "ntk"), (False, True)):
        x, y = torch.tensor(X[:16], requires_grad=True), torch.tensor(X[16:32], requires_grad=both)
        with one_core():
            hkm.torch.kernel(myrtle(5), x[:1], y[:1], kind).sum().backward()
            forward, K = fastest(partial(hkm.torch.kernel, myrtle(5), x, y, kind), 2)
            backward, _ = fastest(partial(K.sum().backward, retain_graph=True), 2)
        times = " | ".join(f"{1e3 * seconds / K.numel():.2f}" for seconds in (forward, backward))
        print(f"| {kind} | {'X and Y' if both else 'X'} | {times} | {backward / forward:.1f} |", flush=True)


def limit(X, options):
    """A ReLU entry takes 10 multiplications, fused or not, a pair of pixels 3, and a pooled entry 1.5.

    SGEMM does one multiplication for every two of its operations, and keeps the multipliers nearly full.
    """
    relus, pixels, pooled = 2 * 32**4 + 16**4 + 8**4, 32**4, 32**4 + 16**4 + 8**4
    kernel, square = NetworkKernel(myrtle(5)), np.ones((1536, 1536), np.float32)
    with one_core():
        A = kernel.prepare(X[:24])
        pair = fastest(lambda: kernel.matrix(A[:8], A[8:]), 4)[0] / 128
        rate = len(square) ** 3 / fastest(lambda: square @ square, 4)[0]
    least = (10 * relus + 3 * pixels + 1.5 * pooled) / rate
    print(
        f"\nMyrtle-5 on one core: {1e3 * pair:.2f} ms a pair. At SGEMM's {2e-9 * rate:.0f} GFLOP/s its multiplications"
    )
    print(f"alone would take {1e3 * least:.2f} ms, which is {least / pair:.0%} of that.")


def memory(X, options):
    print("\n| Network | Inputs | Peak beyond inputs, variances and result, MB | Seconds |\n|---|---|---|---|")
    large = X[:2].repeat(4, axis=1).repeat(4, axis=2)
    for name, inputs in (("myrtle5", X[:24]), ("myrtle5", large), ("flatten", X[:500]), ("flatten", X[:2000])):
        kernel = NetworkKernel(NETWORKS[name])
        kernel(X[:1])
        tracemalloc.start()
        start, A = time.perf_counter(), kernel.prepare(inputs)
        kept = kernel.matrix(A).nbytes + A.prepared.parts[0].nbytes
        peak, seconds = tracemalloc.get_traced_memory()[1], time.perf_counter() - start
        tracemalloc.stop()
        print(f"| {name} | {'x'.join(map(str, inputs.shape))} | {(peak - kept) / 1e6:.0f} | {seconds:.1f} |")


def kills(X, options):
    """A kill loses the work since the file's record last changed, and the tiles that were then running."""
    with tempfile.TemporaryDirectory() as name:
        folder, moments = Path(name), np.random.default_rng(0)
        np.save(folder / "X.npy", X[: options.kill_images])
        command = [sys.executable, "-m", "hkm", "gram", "X.npy", "--network", "myrtle5", "-o", "K.npy"]
        unfinished, losses = folder / "K.npy.unfinished", []

        def done():
            record = unfinished.read_bytes()[-512:] if unfinished.exists() else None
            return json.loads(record)["done"] if record else -1

        while len(losses) < 20 and not (folder / "K.npy").exists():
            with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
                # The clock starts when the tiles do: on a later run, at the message that it goes on.
                while done() < 0:
                    time.sleep(0.005)
                if done():
                    next(line for line in process.stderr if line.startswith(b"Going on"))
                counted, saved = done(), time.perf_counter()
                end = saved + moments.uniform(0, 1.5)
                while time.perf_counter() < end:
                    time.sleep(0.005)
                    if (now := done()) != counted:
                        counted, saved = now, time.perf_counter()
                process.kill()
                losses.append(time.perf_counter() - saved)
        if (folder / "K.npy").exists():
            sys.exit("The matrix was finished before the twentieth kill. Raise --kill-images.")
        reached = done()
        subprocess.run(command, cwd=folder, check=True)
        same = np.array_equal(np.load(folder / "K.npy"), NetworkKernel(myrtle(5))(X[: options.kill_images]))
    print(f"\n{len(losses)} kills, over {reached} tiles. The same bits as one call of NetworkKernel: {same}.")
    print(f"Work since the last save: {np.mean(losses):.2f} s on average and {max(losses):.2f} s at most.")


def cifar(X, options):
    kernels_cifar.run(options.data, options.side, options.cache)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, gradient, limit, memory, kills, cifar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peer", default="peer/bin/python", help="the Python that has neural-tangents")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--blocks", nargs="+", type=int, default=[2, 12], help="the peer's block sides for Myrtle")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--kill-images", type=int, default=176, help="enough to outlast twenty kills")
    parser.add_argument("--side", type=int, default=28, help="cifar: the side of the centre crop")
    parser.add_argument("--cache", help="cifar: a folder in which to keep the matrices")
    options = parser.parse_args()
    if "speed" in options.only and not Path(options.peer).exists():
        parser.error(f"{options.peer} does not exist. --help says how to install neural-tangents.")
    train, _, test, _ = image_set(options.data, "cifar10")
    images = np.concatenate([train, test]).astype(np.float32) / 127.5 - 1
    for part in options.only:
        parts[part](images, options)
