"""Layer norm, dropout, attention, sums of activations and the improved standard parameterisation.

The values in reference/more_layers.json were computed by neural-tangents 0.6.5 (Novak et al. 2020), in float64, by
oracles/tangents.py.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from oracles import infinite

import hkm
from hkm import layers as L
from hkm.kernels import GroupAverage, NetworkKernel
from hkm.layers import Add, Attention, Concat, Conv, Dense, Dropout, Flatten, GlobalPool, LayerNorm, Network, Pool, Relu
from hkm.layers.structure import walk

REFERENCE = json.loads((Path(__file__).parent / "reference/more_layers.json").read_text())
STANDARD = {"parameterization": "improved_standard"}
HEAD = [GlobalPool(), Dense()]
TURNS = hkm.Group(matrices=[np.linalg.matrix_power([[0, -1], [1, 0]], k) for k in range(4)])


def attention(mechanism):
    return [Attention(keys=Dense(w_std=1.5), values=Dense(w_std=0.8), mechanism=mechanism), Dense(w_std=1.2, b_std=0.3)]


def numerical(activation):
    return [Flatten(), Dense(w_std=0.8, b_std=0.2), activation, Dense()]


PEERS = {
    "silu": numerical(L.Silu()),
    "softplus": numerical(L.Softplus()),
    "mish": numerical(L.Elementwise(lambda s: s * np.tanh(np.logaddexp(s, 0)), degree=64)),
    "polynomial": [Conv(3, b_std=0.2), L.Elementwise(np.polynomial.Polynomial([0.5, -1, 0.3, 0.2]), degree=3), *HEAD],
    "layer_norm": [Conv(3), LayerNorm(eps=0.01), Relu(), *HEAD],
    "dropout": [Conv(3), Relu(), Dropout(0.3), Conv(3), Relu(), Dropout(0.5), *HEAD],
    "standard": [
        Conv(3, width=5, w_std=1.3, b_std=0.2, **STANDARD),
        Relu(),
        Conv(3, stride=2, **STANDARD),
        Relu(),
        Flatten(),
        Dense(w_std=0.7, b_std=0.1, **STANDARD),
    ],
    "softmax": [Conv(3), Relu(), *attention("softmax"), Relu(), *HEAD],
    **{name: [*attention(name), Conv(3), L.Erf(), Flatten()] for name in ("relu", "abs", "identity")},
    "wide_resnet": L.wide_resnet(16).layers,
}


def error(actual, expected):
    return max(np.abs(a - b).max() / max(np.abs(b).max(), 1e-300) for a, b in zip(actual, expected))


def tolerances(network):
    """Attention has its own compiled step, and one dtype of it is enough for a quick suite."""
    attends = any(isinstance(layer, Attention) for layer in walk(network.layers))
    return {"float64": 1e-9} if attends else {"float64": 1e-9, "float32": 1e-5}


def items(shape, count=3):
    return np.random.default_rng(0).normal(0.3, size=(count, *shape))


@pytest.mark.parametrize("name", PEERS)
def test_matches_neural_tangents(name):
    network, X, expected = Network(PEERS[name]), np.array(REFERENCE["X"]), np.array(REFERENCE[name])
    for dtype, tolerance in tolerances(network).items():
        kernel = NetworkKernel(network, dtype=dtype)
        assert error(kernel.both(X[:1], X[1:]), expected[:, :1, 1:]) < tolerance
        # The reference's own diagonal holds the root of a rounding error.
        assert error(kernel.both(X), expected) < max(tolerance, 1e-7)


MEANS = [Relu(slope=0.2), L.Abs(), L.Step(), L.Erf(), L.Rbf(0.4), L.Cos(1.2, 0.7, 0.3)]
CASES = [
    *(([Conv(2), f, LayerNorm(), Conv(2), Relu(), *HEAD], None, (3, 3, 2)) for f in MEANS),
    ([LayerNorm(), Conv(3), Relu(), Pool(2, padding="same"), LayerNorm(), Flatten()], "flip", (5, 3, 3)),
    ([Conv(3), Relu(), Flatten(), LayerNorm(), Dense(), Relu()], None, (7, 2)),
    ([Flatten(), LayerNorm(), Dense(), Relu(), L.Normalize(), LayerNorm()], None, (3, 2)),
    ([LayerNorm(), Dense(), Relu()], TURNS, (2,)),
    ([Concat([], [Dense(width=4), Relu()]), LayerNorm()], "negate", (3,)),
    ([Conv(3), Relu(), *[Add([Conv(3), Relu()], [])] * 3, Pool(2), LayerNorm(), *HEAD], "d4", (4, 4, 2)),
    ([Add([Conv(3), Relu()], [Conv(1), L.Abs(), Dropout(0.2)], [Conv(2)], [Dense(), L.Step()]), *HEAD], None, (6, 2)),
    ([Add([Concat([Dense(width=100), Relu()], [Dense(width=156)])], [Dense(), Relu()]), Dense()], None, (4,)),
    ([Conv(3), Relu(), Dropout(0.4), Pool(2), Conv(3), Relu(), Dropout(0.1), GlobalPool()], None, (19, 2)),
    ([Conv(3), Relu(), Flatten(), Dropout(0.4), LayerNorm(), Dense(), Relu()], "flip", (3, 3, 2)),
    ([Dense(), Relu(), Dropout(0.5), Dense(), Relu(), Dropout(0), Dense()], "reverse", (4,)),
    ([Conv(5, b_std=0.5, **STANDARD), Relu(), Pool(2), Conv(2), Relu(), Flatten(), Dense(**STANDARD)], None, (8, 2)),
    ([Dense(w_std=0, b_std=1, **STANDARD), L.Erf(), Dense(w_std=0.1, **STANDARD)], None, (4,)),
    ([Conv(2, stride=2), Add([LayerNorm(), Attention(heads=3), Dense()], []), Relu(), *HEAD], "flip", (6, 4, 2)),
    (
        [Conv(3), Relu(), Dropout(0.3), Attention(keys=Dense(b_std=1), mechanism="relu"), Pool(2), Flatten()],
        None,
        (9, 2),
    ),
    ([Attention(values=Dense(b_std=1, **STANDARD)), Relu(), LayerNorm(), Attention(), Flatten()], "c4", (3, 3, 2)),
    ([Concat([Flatten()], [Attention(), Conv(5), Relu(), GlobalPool()]), Dense(), Relu()], None, (6, 2)),
]


@pytest.mark.parametrize(("layers", "group", "shape"), CASES)
def test_matches_the_naive_recursion(layers, group, shape):
    network, X = Network(layers, group=group), items(shape)
    assert Network.from_json(network.to_json()) == network
    if group is TURNS:
        expected = infinite.kernels(Network(layers), group.orbit(X).reshape(-1, 2)).reshape(2, 3, 4, 3, 4).mean((2, 4))
    else:
        expected = infinite.kernels(network, X)
    for dtype, tolerance in tolerances(network).items():
        kernel = NetworkKernel(network, dtype=dtype, input_shape=shape)
        assert error(kernel.both(X), expected) < tolerance, dtype
        assert np.abs(kernel(X[:2], X[1:]) - expected[0, :2, 1:]).max() < tolerance * expected[0].max(), dtype
        assert error([kernel.diag(X)], [expected[0].diagonal()]) < tolerance, dtype


@pytest.mark.parametrize("activation", [L.Sigmoid(), L.Gelu(), L.Silu(), L.Elu(alpha=2), L.Softplus(beta=2)], ids=repr)
def test_layer_norm_takes_the_right_mean_away(activation):
    X, z = items((3,)), np.linspace(-9, 9, 40_001)
    means = activation(np.sqrt(np.mean(X**2, axis=1))[:, None] * z) @ np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    plain, normed = (
        NetworkKernel(Network([Dense(), activation, *end]), dtype="float64") for end in ([], [LayerNorm()])
    )
    covariance = plain(X) - np.outer(means, means)
    sizes = np.sqrt(covariance.diagonal() + 1e-5)
    np.testing.assert_allclose(normed(X), covariance / np.outer(sizes, sizes), atol=1e-6)


@pytest.mark.parametrize(
    "layers",
    [
        [Conv(2), L.Elu(), LayerNorm(), Add([Conv(2), Relu()], [Conv(1), L.Softplus()], []), Flatten()],
        [L.HW(Dense(b_std=1), Relu(), "flip", pool="sum"), LayerNorm(), Dense(), L.Silu()],
        [Conv(2), Relu(), Attention(keys=Dense(w_std=2), heads=2), L.Elementwise(np.cos), Flatten()],
    ],
)
def test_wide_features_have_the_exact_kernel_for_their_mean(layers):
    network, X = Network(layers), items((3, 3, 2))
    features = [hkm.NetworkFeatures(network, width=256, random_state=seed).fit_transform(X) for seed in range(16)]
    mean = np.mean([F @ F.T for F in features], axis=0)
    assert error([mean], [NetworkKernel(network, dtype="float64")(X)]) < 0.04


def test_equal_inputs_share_their_masks_wherever_they_stand():
    X = items((5,), 4)
    X[0], X[1], X[2] = 0, -0.0, X[3]
    plain, dropped = (Network([Dense(b_std=1), Relu(), Dropout(rate)]) for rate in (0, 0.75))
    kernel = pickle.loads(pickle.dumps(NetworkKernel(dropped)))
    expected = NetworkKernel(plain)(X) * np.where(np.kron(np.eye(2), np.ones((2, 2))), 4, 1)
    np.testing.assert_allclose(kernel(X), expected, rtol=1e-6)
    np.testing.assert_allclose(kernel(X[::-1], X[:3]), expected[::-1, :3], rtol=1e-6)
    averaged = GroupAverage(kernel, "reverse")
    np.testing.assert_allclose(averaged.diag(X), averaged(X).diagonal(), rtol=1e-6)


def test_attention_takes_blank_and_repeated_inputs_in_any_company():
    X = items((4, 4, 2), 5)
    X[0], X[1] = 0, X[2]
    kernel = NetworkKernel(Network([Conv(3), Relu(), LayerNorm(), Attention(), Relu(), *HEAD]), dtype="float64")
    whole = np.array(kernel.both(X))
    assert not whole[:, 0].any() and whole[1, 1, 2] == whole[1, 1, 1]
    assert np.array_equal(pickle.loads(pickle.dumps(kernel)).both(X[3:4], X[4:]), whole[:, 3:4, 4:])


def test_attention_refuses_what_is_too_large():
    kernel = NetworkKernel(Network([Attention(), GlobalPool()]))
    with hkm.resources(memory="100MB"):
        with pytest.raises(hkm.InputError, match="working memory.*stride before the attention"):
            kernel(np.ones((1, 512, 512, 1)))
        with pytest.raises(hkm.InputError, match="attention weights of 1,000 inputs"):
            kernel(np.ones((1000, 16, 16, 1)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dropout(1), "probability of dropping"),
        (lambda: LayerNorm(eps=0), "eps must be above 0"),
        (lambda: Dense(parameterization="standard"), "'improved_standard'"),
        (lambda: Attention(keys=64), r"keys must be a Dense layer"),
        (lambda: Attention(heads=3, values=Dense(width=8)), "3 heads needs a multiple"),
        (lambda: hkm.NetworkFeatures(Network([Attention(heads=3)])).fit(np.ones((1, 2, 2, 1))), "3 heads.*got 256"),
        (lambda: Network([Attention(queries=Dense(width=4))]).shapes((5, 2)), "as many queries as keys"),
        (lambda: Network([Attention()]).shapes((5,)), "needs positions"),
        (lambda: L.wide_resnet(20), r"6 n \+ 4"),
        (lambda: L.Elementwise("tanh"), "takes functions"),
    ],
)
def test_mistakes_get_a_message(make, message):
    with pytest.raises(hkm.InputError, match=message):
        make()
