"""Networks of every kind against a naive recursion, and against wide finite networks."""

import numpy as np
import pytest
from oracles import infinite

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel
from hkm.layers import HW, Add, Concat, Conv, Dense, Flatten, GlobalPool, Network, Normalize, Pool, Relu

ACTIVATIONS = [Relu(), Relu(), Relu(slope=0.2), L.Abs(), L.Erf(), L.Step(), L.Sign(), L.Rbf(0.4), L.Cos(1.2, 0.7, 0.3)]


def error(actual, expected):
    return np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-300)


def assert_right(network, X):
    expected = infinite.kernels(network, X)
    for dtype, tolerance in (("float64", 1e-9), ("float32", 1e-5)):
        kernel = NetworkKernel(network, dtype=dtype, input_shape=X.shape[1:])
        for whole, part, matrix in zip(kernel.both(X), kernel.both(X[:1], X[1:]), expected):
            assert error(whole, matrix) <= tolerance, (dtype, network)
            assert np.abs(part - matrix[:1, 1:]).max() <= tolerance * np.abs(matrix).max(), (dtype, network)
        assert error(kernel.diag(X), np.diag(expected[0])) <= tolerance, (dtype, network)


class Dice:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.axes = self.pick(1, 2, 2, 2)

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def sizes(self, *choices):
        return tuple(self.pick(*choices) for _ in range(self.axes))

    def scales(self):
        return {"w_std": self.pick(0.8, 1.0, 1.5), "b_std": self.pick(0.0, 0.3)}

    def conv(self, *, keeps=False, **more):
        padding = self.pick("same", "circular", "reflect", *(() if keeps else ("valid", self.sizes(0, 1, 2))))
        stride, dilation = 1 if keeps else self.sizes(1, 1, 2, 3), self.sizes(1, 1, 2)
        return Conv(
            self.sizes(1, 2, 3, 3, 4, 5), stride=stride, padding=padding, dilation=dilation, **self.scales(), **more
        )

    def pool(self):
        padding = self.pick("valid", "same", "circular", "reflect", 1)
        options = {"padding": padding, "mode": self.pick("mean", "sum"), "count_padding": self.pick(True, False)}
        return Pool(self.sizes(2, 3), self.pick(None, 1, 2), **options)

    def block(self):
        act = self.pick(*ACTIVATIONS)
        return self.pick(
            [self.conv(), act],
            [self.conv(), act, self.pool()],
            [self.conv(), self.pool(), Normalize(), act],
            [Dense(**self.scales()), act, Normalize()],
            [self.conv(), Add([act, self.conv(keeps=True)], []), Relu()],
            [Concat([self.conv(keeps=True, width=3)], [self.conv(keeps=True, width=5), Relu(), Dense(width=2)]), act],
        )

    def network(self):
        body = [layer for _ in range(self.pick(1, 2, 3)) for layer in self.block()]
        readout = self.pick(GlobalPool(), GlobalPool(mode="sum"), Flatten(), Concat([GlobalPool()], [Flatten()]))
        head = self.pick([], [Dense(**self.scales())], [Normalize(), Dense(b_std=0.2), Relu(), Dense()])
        groups = ("reverse", "negate") if self.axes == 1 else ("flip", "flips")
        return Network([*body, readout, *head], group=self.pick(None, None, None, *groups))


@pytest.mark.parametrize("seed", range(40))
def test_random_architecture(seed):
    dice = Dice(seed)
    while True:
        network, shape = dice.network(), (*dice.sizes(*((5, 6, 7) if dice.axes == 2 else (9, 16))), dice.pick(2, 3, 4))
        try:
            network.shapes(shape)
            break
        except hkm.InputError:  # a window outgrew what was left of the input
            continue
    assert_right(network, dice.generator.normal(size=(3, *shape)))


@pytest.mark.parametrize(
    ("layers", "group", "shape"),
    [
        ([], None, (5,)),
        ([GlobalPool()], None, (3, 4, 2)),
        ([Normalize(), Pool(2), Conv(2), Relu(), Flatten()], None, (6, 4, 3)),
        ([Conv(3), Flatten(), Relu(), Dense()], None, (4, 4, 2)),
        ([Concat([Flatten()], [Conv(3, width=4), Relu(), GlobalPool()]), Dense(), Relu()], None, (4, 4, 2)),
        ([Conv(3), Relu(), Pool(2), Conv(3), Relu(), GlobalPool()], "d4", (4, 4, 2)),
        ([Conv(2), Relu(), GlobalPool()], "c4", (4, 4, 2)),
        ([Conv((3, 1)), Relu(), GlobalPool()], "d4", (3, 3, 2)),
        ([Conv(3), Relu(), Pool(2), Flatten()], "flip", (5, 5, 2)),
        ([Conv(3), Relu(), Flatten()], "c3", (4, 4, 2)),
        ([Conv(3, padding="circular"), Relu(), Flatten()], "shifts", (6, 2)),
        ([Conv(3), Relu(), Flatten()], "shifts", (18, 2)),
        ([Conv(3), Relu(), Pool(11, 4, padding="same"), Conv(2), Relu(), Flatten()], None, (30, 2)),
        ([Conv(70, stride=9), Relu(), GlobalPool()], None, (75, 2)),
        ([Conv(3), Relu(), GlobalPool(), Dense(), Relu()], None, (9, 10, 2)),
        ([HW(Dense(b_std=1), Relu(), "shifts"), Dense(), L.Erf()], None, (20,)),
        ([HW(Dense(), L.Erf(), "flip", pool="sum"), Dense(), Relu()], "c4", (3, 3, 2)),
    ],
)
def test_chosen_architecture(layers, group, shape):
    assert_right(Network(layers, group=group), np.random.default_rng(0).normal(size=(3, *shape)))


@pytest.mark.parametrize("activation", [L.Tanh(), L.Sigmoid(), L.Gelu()])
def test_smooth_activations_match_numerical_integrals(activation):
    X = np.random.default_rng(0).normal(size=(4, 3)) * [[0.01], [1], [2], [4]]
    assert_right(Network([Dense(b_std=0.1), activation, Dense()]), X)


@pytest.mark.parametrize(
    ("readout", "shape"), [(GlobalPool(), (400, 1)), (GlobalPool(), (60, 9, 1)), (Flatten(), (50_000, 1))]
)
def test_long_sums_keep_their_digits(readout, shape):
    kernel = NetworkKernel(Network([Conv(3, padding="circular"), Relu(), readout]), input_shape=shape)
    assert kernel(np.ones((1, *shape))).item() == pytest.approx(0.5, rel=5e-6)


def test_smooth_pooling_is_its_weights():
    X, layer = np.random.default_rng(0).normal(size=(3, 7, 2)), L.SmoothPool(3)
    pooled = np.einsum("oi,nic->noc", layer.weights((7, 2))[0].toarray(), X)
    rest = [Conv((2,)), Relu(), Flatten()]
    assert error(NetworkKernel(Network([layer, *rest]))(X), infinite.kernels(Network(rest), pooled)[0]) < 1e-5


def feature_errors(network, X, width, draws):
    exact = NetworkKernel(network, dtype="float64")(X)
    features = (hkm.NetworkFeatures(network, width=width, random_state=seed).fit_transform(X) for seed in range(draws))
    return np.array([F @ F.T - exact for F in features]) / np.sqrt(np.mean(exact**2))


def test_finite_features_converge_as_the_root_of_the_width():
    network = Network([Conv(3), Relu(), Conv(3), Relu(), GlobalPool()])
    X, widths = np.random.default_rng(0).normal(size=(3, 6, 6, 2)), [8, 32, 128]
    errors = [np.sqrt(np.mean(feature_errors(network, X, width, 80) ** 2)) for width in widths]
    assert np.polyfit(np.log(widths), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.12)
    assert errors[-1] < 3 / np.sqrt(widths[-1])


@pytest.mark.parametrize(
    "network",
    [
        Network([Conv(3), L.Sign(), Pool(2), Conv(3), Relu(), GlobalPool()]),  # neural-tangents is wrong here
        Network([Conv(2, b_std=0.3), Add([Relu(), Conv(3)], []), Normalize(), L.Gelu(), Flatten()], group="flip"),
        Network([Concat([Conv(3, w_std=3)], [Conv(1), L.Step(), Dense()]), L.Tanh(), Pool(2), Flatten()]),
        Network([HW(Dense(b_std=1), Relu(), "d4"), Dense(), L.Sigmoid()]),
    ],
)
def test_wide_features_have_the_exact_kernel_for_their_mean(network):
    errors = feature_errors(network, np.random.default_rng(0).normal(size=(3, 4, 4, 2)), 192, 24)
    assert np.abs(errors.mean(axis=0)).max() < 0.08
