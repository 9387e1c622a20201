"""What each kind of layer costs in an exact kernel: python benchmarks/network_layers.py

The inputs are standard normal 32x32x3 images, since no time here depends on their values. Times are those of one core.
"""

import time
import warnings
from dataclasses import replace

import numpy as np

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel


def mish(s):
    return s * np.tanh(np.logaddexp(s, 0))


def myrtle_with(*block):
    """Myrtle-5 with `block` in place of each ReLU."""
    return hkm.Network([part for layer in L.myrtle(5) for part in (block if layer == L.Relu() else [layer])])


def transformer(patch):
    attend = L.Add([L.LayerNorm(), L.Attention(), L.Dense()], [])
    mix = L.Add([L.LayerNorm(), L.Dense(), L.Gelu(), L.Dense()], [])
    return hkm.Network([L.Conv(patch, stride=patch), *[attend, mix] * 2, L.GlobalPool(), L.Dense()])


STANDARD = [
    replace(layer, parameterization="improved_standard") if isinstance(layer, L.Conv | L.Dense) else layer
    for layer in L.myrtle(5)
]
NETWORKS = {
    **{f"Myrtle-5, {f!r}": myrtle_with(f) for f in (L.Relu(), L.Gelu(), L.Softplus(), L.Silu(), L.Elu(), L.Tanh())},
    "Myrtle-5, Elementwise(mish)": myrtle_with(L.Elementwise(mish)),
    "Myrtle-5, LayerNorm after each ReLU": myrtle_with(L.Relu(), L.LayerNorm()),
    "Myrtle-5, Dropout after each ReLU": myrtle_with(L.Relu(), L.Dropout(0.1)),
    "Myrtle-5, improved standard": hkm.Network(STANDARD),
    "wide_resnet(28)": L.wide_resnet(28),
    "Two transformer blocks, 8x8 patches of 4x4": transformer(4),
    "Two transformer blocks, 32x32 positions": transformer(1),
}


def milliseconds(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return 1e3 * (time.process_time() - start), result


def main():
    warnings.filterwarnings("ignore", "The series")
    X = np.random.default_rng(0).normal(size=(32, 32, 32, 3))
    print("| Network | NNGP, ms a pair | With NTK | Variances, ms an input |\n|---|---|---|---|")
    for name, network in NETWORKS.items():
        figures, count = [], 2 if "positions" in name else 16
        for kind in ("nngp", "ntk"):
            kernel = NetworkKernel(network, kind=kind)
            A = kernel.prepare(X[:2])  # which also plans and compiles
            measuring, B = milliseconds(kernel.prepare, X[-count:])
            figures.append(min(milliseconds(kernel.block, A, B)[0] for _ in range(2)) / (len(A) * len(B)))
        print(f"| {name} | {figures[0]:.3g} | {figures[1]:.3g} | {measuring / count:.2g} |", flush=True)


if __name__ == "__main__":
    with hkm.resources(threads=1):
        main()
