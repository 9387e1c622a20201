"""Write kernels/reference/more_layers.json with neural-tangents (Novak et al. 2020).

Run it in an environment of its own, with neural-tangents==0.6.5, jax==0.4.30, jaxlib==0.4.30 and tf2jax==0.3.6.
tests/kernels/test_more_layers.py has the same networks in hkm's layers, by the same names.
"""

import json
from pathlib import Path

import jax
import numpy as np
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)


def conv(width=8, stride=1, **options):
    return stax.Conv(width, (3, 3), (stride, stride), "SAME", **options)


def attention(mechanism):
    scales = {"W_key_std": 1.5, "W_query_std": 1.5, "W_value_std": 0.8, "W_out_std": 1.2, "b_std": 0.3}
    return stax.GlobalSelfAttention(8, 8, 8, 2, attention_mechanism=mechanism, **scales)


def numerical(function):
    return [stax.Flatten(), stax.Dense(8, 0.8, 0.2), stax.ElementwiseNumerical(function, deg=120), stax.Dense(1)]


def block(stride, *, first):
    main = stax.serial(stax.Relu(), conv(stride=stride), stax.Relu(), conv())
    shortcut = conv(stride=stride) if first else stax.Identity()
    return stax.serial(stax.FanOut(2), stax.parallel(main, shortcut), stax.FanInSum())


STANDARD = {"parameterization": "standard"}
HEAD = [stax.GlobalAvgPool(), stax.Dense(1)]
NETWORKS = {
    "silu": numerical(jax.nn.silu),
    "softplus": numerical(jax.nn.softplus),
    "mish": numerical(jax.nn.mish),
    "polynomial": [conv(b_std=0.2), stax.Polynomial([0.5, -1, 0.3, 0.2]), *HEAD],
    "layer_norm": [conv(), stax.LayerNorm(eps=0.01), stax.Relu(), *HEAD],
    "dropout": [conv(), stax.Relu(), stax.Dropout(0.7), conv(), stax.Relu(), stax.Dropout(0.5), *HEAD],
    "standard": [
        conv(5, W_std=1.3, b_std=0.2, **STANDARD),
        stax.Relu(),
        conv(256, 2, **STANDARD),
        stax.Relu(),
        stax.Flatten(),
        stax.Dense(1, 0.7, 0.1, **STANDARD),
    ],
    "softmax": [conv(), stax.Relu(), attention("SOFTMAX"), stax.Relu(), *HEAD],
    **{name.lower(): [attention(name), conv(), stax.Erf(), stax.Flatten()] for name in ("RELU", "ABS", "IDENTITY")},
    "wide_resnet": [conv(), *(block(s if f else 1, first=f) for s in (1, 2, 2) for f in (True, False)), *HEAD],
}


def main():
    X = np.random.default_rng(0).normal(size=(3, 4, 3, 2)).round(2)
    kernels = {}
    for name, layers in NETWORKS.items():
        kernel = stax.serial(*layers)[2](X, None, ("nngp", "ntk"), diagonal_spatial=False)
        kernels[name] = np.array([kernel.nngp, kernel.ntk]).tolist()
    source = "Computed by neural-tangents 0.6.5 (Novak et al. 2020) in float64: NNGP and NTK of X with itself."
    entries = {"source": source, "X": X.tolist(), **kernels}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    (Path(__file__).parents[1] / "kernels/reference/more_layers.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
