"""One layer (5x5x3, 512 templates, ReLU, 7x7 pooling) on 32x32 images, beside SGEMM and PyTorch.

python benchmarks/layer.py [--threads 2]

hkm's GFLOP/s count the arithmetic of the direct convolution. It does less than that, and so can pass SGEMM.
"""

import argparse
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import hkm
from hkm.layers import Conv, Pool, Relu

IMAGES, WIDTH = 1024, 512
FLOPS_PER_IMAGE = 2 * 28 * 28 * 75 * WIDTH


def best_time(work, repeats):
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    X = np.random.default_rng(0).normal(size=(IMAGES, 32, 32, 3)).astype(np.float32)

    network = hkm.Network([Conv(5, padding="valid"), Relu(), Pool(7)])
    features = hkm.NetworkFeatures(network, width=WIDTH, normalize=False).fit(X)
    with hkm.resources(threads=threads):
        ours = IMAGES / best_time(lambda: features.transform(X), 5)

    A = np.random.default_rng(1).normal(size=(3072, 3072)).astype(np.float32)
    with threadpool_limits(threads):
        sgemm = 2 * len(A) ** 3 / best_time(lambda: A @ A, 3)

    torch.set_num_threads(threads)
    templates = torch.tensor(features.network_[0].templates).permute(0, 3, 1, 2)

    def peer(images, batch):
        convolved = (torch.nn.functional.conv2d(part, templates) for part in images.split(batch))
        return torch.cat([torch.nn.functional.avg_pool2d(maps.relu_(), 7) for maps in convolved])

    rates = {}
    with torch.inference_mode():
        for layout in (torch.contiguous_format, torch.channels_last):
            images = torch.from_numpy(X[:256]).permute(0, 3, 1, 2).contiguous(memory_format=layout)
            templates = templates.contiguous(memory_format=layout)
            for batch in (1, 2, 4, 8, 16, 64):
                rates[layout, batch] = len(images) / best_time(lambda: peer(images, batch), 2)  # noqa: B023
        theirs = peer(images, 8).permute(0, 2, 3, 1).reshape(len(images), -1).numpy()
    np.testing.assert_allclose(features.transform(X[:256]), theirs, atol=1e-4)
    layout, batch = max(rates, key=rates.get)

    print(f"SGEMM    {sgemm / 1e9:6.0f} GFLOP/s")
    print(f"hkm      {ours * FLOPS_PER_IMAGE / 1e9:6.0f} GFLOP/s, {ours * FLOPS_PER_IMAGE / sgemm:.0%} of SGEMM")
    print(f"hkm      {ours:6.0f} images/s, {ours / rates[layout, batch]:.2f} times PyTorch")
    print(f"PyTorch  {rates[layout, batch]:6.0f} images/s at its best: batches of {batch}, {layout}")


if __name__ == "__main__":
    main()
