"""The planned and fused computation against the definitions."""

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm.layers import *  # noqa: F403

# ruff: noqa: F405

IMAGE, ODD, WIDE, SIGNAL, VECTOR = (12, 12, 3), (7, 7, 1), (6, 10, 2), (130, 2), (9,)
ACTIVATIONS = [Relu(), Relu(slope=0.2), Abs(), Step(), Sign(), Erf(), Sigmoid(), Tanh(), Gelu(), Cos(1.3, 0.8, 0.4)]
ACTIVATIONS += [Silu(), Elu(alpha=0.7), Softplus(beta=2), Probabilities(), Probabilities(log=True)]
MODES = ["mean", "sum", "max", Softmax(3), Softmax(3, printed=True), Mex(2.0), Mex(-1.0)]
BLOCK = [PatchNorm(3), Dense(templates="data"), Ramps(), Pool(2), SmoothPool(2), Root(floor=1e-3), Flatten()]

CASES = [
    *((IMAGE, [Conv(3, b_std=0.3), f, Pool(3)]) for f in [*ACTIVATIONS, Rbf(0.4), Ramps(), Normalize()]),
    *((VECTOR, [Dense(b_std=0.3), f, Dense()]) for f in [*ACTIVATIONS, Ramps(threshold=0.5)]),
    *((ODD, [Conv(3), Relu(), Pool(3, 2, padding="same", mode=m, count_padding=c)]) for m in MODES for c in (0, 1)),
    *((WIDE, [Conv(2), Abs(), GlobalPool(mode=mode), Dense()]) for mode in MODES),
    *((IMAGE, [HW(Conv(3, b_std=1), Relu(), "d4", pool=mode), Pool(4)]) for mode in MODES),
    *((VECTOR, [HW(Dense(b_std=1), Relu(), "shifts", pool=mode), Dense()]) for mode in MODES),
    *((WIDE, [Conv((3, 2), stride=(1, 2), padding=p, dilation=2), Relu()]) for p in ("same", "valid", "circular", 2)),
    (WIDE, [Conv(4, padding="reflect"), Tanh(), Dense(b_std=1), Relu(), Pool((2, 3), padding=1), Flatten(), Dense()]),
    (ODD, [HW(Dense(templates="data"), Erf(), "c4")]),
    (SIGNAL, [HW(Conv(5), Abs(), "reverse+negate"), Pool(4, 3, padding="circular"), Conv(3, stride=2), GlobalPool()]),
    (SIGNAL, [Pool(3, 1), Conv(9, dilation=20, padding="circular"), Relu(), SmoothPool(3, sigma=0)]),
    (IMAGE, [Conv(3), Add([Relu(), Conv(3)], []), Concat([Pool(2)], [Conv(2, stride=2, width=7)]), Relu()]),
    (IMAGE, [Conv(3, templates="kmeans", width=130), Ramps(), Conv(3, width=70, b_std=1), Ramps(), GlobalPool()]),
    (WIDE, [PatchNorm(3, center=False, whiten=None, power=1), Relu()]),
    (IMAGE, [PatchNorm(3, power=0), Dense(b_std=0.1), Relu(), SmoothPool(5)]),
    (WIDE, [Radial(3, norm="diagonal"), Pool(2), Radial(2, stride=2, centers="kmeans", norm="full"), GlobalPool()]),
    (VECTOR, [Radial(1), Radial(1, norm=np.tri(3, 20))]),
    (IMAGE, []),
]
GROUPED = [
    (IMAGE, BLOCK),
    (ODD, BLOCK),
    (IMAGE, [Concat([Pool(2), *BLOCK], [SmoothPool(1), Flatten()], [PatchNorm(5), Dense(b_std=1), Relu(), Flatten()])]),
    (ODD, [Conv(3, b_std=1, width=100), Relu(), Pool(2), Conv(2), Relu()]),
    (IMAGE, [Conv(3, stride=2), Relu(), GlobalPool()]),
    (IMAGE, [Conv(4, stride=2, padding=1, width=150), Ramps(), Pool((2, 3)), Flatten()]),
    (ODD, [Pool(2), Conv((3, 1), width=50), Abs(), Pool(2, mode="max")]),
    (ODD, [Pool(3, 2, mode="max"), Dense(), Tanh(), Conv(2), Relu()]),
    (ODD, [HW(Conv(3), Relu(), "flip"), Pool(2)]),
]


def check(shape, layers, group=None):
    X = np.random.default_rng(0).normal(size=(5, *shape)).astype(np.float32)
    model = hkm.NetworkFeatures(
        Network(layers, group=group, spread=group in ("c4", "negate")), width=20, normalize=False, input_shape=shape
    ).fit(X)
    expected = finite.features(model.network_, X)
    np.testing.assert_allclose(model.transform(X), expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("shape", "layers"), CASES, ids=str)
def test_layers_match_their_definitions(shape, layers):
    check(shape, layers)


@pytest.mark.parametrize("group", ["flip", "flips", "c2", "c4", "d4", "negate", "flip+negate"])
@pytest.mark.parametrize(("shape", "layers"), GROUPED, ids=str)
def test_a_group_gives_the_mean_of_a_pass_per_transform(shape, layers, group):
    check(shape, layers, group)


@pytest.mark.parametrize(
    ("shape", "layers", "group"),
    [
        (SIGNAL, BLOCK, "reverse"),
        (WIDE, BLOCK, "flips"),
        ((8, 2), [Conv(3), Relu(), Flatten()], "shifts"),
        (VECTOR, [Dense(), Relu()], "reverse"),
        (ODD, [PatchNorm(2, padding="valid", mean=np.arange(4.0), matrix=np.tri(4)), Dense(), Relu()], "d4"),
    ],
    ids=str,
)
def test_groups_on_other_shapes(shape, layers, group):
    check(shape, layers, group)
