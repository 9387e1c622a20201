"""The values in reference/ were computed by neural-tangents 0.6.5 (Novak et al. 2020), in float64."""

import json
from pathlib import Path

import numpy as np
import pytest

from hkm import layers as L
from hkm.kernels.network import NetworkKernel

FOLDER = Path(__file__).parent / "reference"
CASES = {case["name"]: case for case in json.loads((FOLDER / "conv_kernels.json").read_text())["cases"]}


def layer(given):
    scales = {"w_std": given.get("W_std"), "b_std": given.get("b_std")}
    window = {"stride": given.get("stride"), "padding": given.get("padding", "").lower()}
    return {
        "conv": lambda: L.Conv(given["window"], **window, **scales),
        "dense": lambda: L.Dense(**scales),
        "avg_pool": lambda: L.Pool(given["window"], **window, count_padding=not given["normalize_edges"]),
        "leaky_relu": lambda: L.Relu(slope=given["alpha"]),
        "rbf": lambda: L.Rbf(given["gamma"]),
        "cos": lambda: L.Cos(given["a"], given["b"], given["c"]),
        "residual": lambda: L.Add(*(map(layer, branch) for branch in given["branches"])),
        "global_avg_pool": L.GlobalPool,
    }.get(given["op"], lambda: getattr(L, given["op"].title())())()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_matches_neural_tangents(name, dtype):
    with np.load(FOLDER / "conv_kernels.npz") as arrays:
        known = {key.split("/")[1]: arrays[key] for key in arrays if key.startswith(f"{name}/")}
    network = L.Network(map(layer, CASES[name]["layers"]))
    kernel = NetworkKernel(network, dtype=dtype, input_shape=CASES[name]["input_shape"])
    # The reference's own diagonal holds the root of a rounding error.
    tolerances = (1e-5, 1e-5) if dtype == "float32" else (1e-9, 1e-5 if "sign" in name else 1e-6)
    results = {"": kernel.both(known["X1"], known["X2"]), "11": kernel.both(known["X1"])}
    for (suffix, result), tolerance in zip(results.items(), tolerances):
        for kind, matrix in result._asdict().items():
            expected = known[kind + suffix]
            assert matrix.dtype == dtype
            assert np.abs(matrix - expected).max() <= tolerance * np.abs(expected).max(), kind + suffix
    assert np.abs(kernel(known["X1"], known["X2"]) - known["nngp"]).max() <= tolerances[0] * known["nngp"].max()
