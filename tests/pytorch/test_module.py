import copy
import itertools
import pickle

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm import Group, Network, NetworkFeatures
from hkm import layers as L
from hkm.layers.base import Layer
from hkm.layers.structure import walk

torch = pytest.importorskip("torch")

IMAGE, SIGNAL, VECTOR = (7, 7, 2), (11, 3), (6,)
MODES = ["mean", "sum", "max", L.Softmax(3), L.Softmax(1.5), L.Softmax(2, printed=True), L.Mex(2), L.Mex(-3), L.Mex(0)]
PADDINGS = ["same", "valid", "circular", "reflect", 1]
ACTIVATIONS = [L.Relu(), L.Relu(slope=0.2), L.Abs(), L.Step(), L.Sign(), L.Erf(), L.Sigmoid(), L.Tanh(), L.Gelu()]
ACTIVATIONS += [L.Cos(2, 0.5, 1), L.Rbf(0.3), L.Normalize(), L.Ramps(threshold=0.5), L.Root(), L.Root(floor=0.1)]
ACTIVATIONS += [L.Silu(), L.Elu(alpha=0.7), L.Softplus(beta=2), L.Probabilities(), L.Probabilities(log=True)]
ACTIVATIONS += [L.LayerNorm(eps=0.1), L.Dropout(0.0), L.Elementwise(np.sin, torch_function=torch.sin)]
TURNS = Group(matrices=[np.linalg.matrix_power([[0, -1], [1, -0]], k) for k in range(4)])
CYCLE = Group(permutations=[np.roll(np.arange(11), k) for k in range(11)])
BODY = [L.Conv(2, b_std=0.5), L.Tanh(), L.Pool(2), L.Flatten(), L.Dense()]

CASES = [
    *((Network([L.Conv(3, b_std=0.3), each]), IMAGE) for each in ACTIVATIONS),
    *(
        (Network([L.Conv(size, stride=stride, dilation=gap, padding=padding)]), shape)
        for (size, stride, gap), padding in itertools.product([(3, 1, 1), (2, 2, 1), (3, 3, 2), (1, 4, 1)], PADDINGS)
        for shape in (IMAGE, SIGNAL)
    ),
    *(
        (Network([L.Abs(), L.Pool(size, 2, padding=padding, mode=mode, count_padding=counted)]), shape)
        for mode, padding in itertools.product(MODES, [*PADDINGS, 2])
        for size, counted, shape in [(3, True, IMAGE), (4, False, IMAGE), (3, False, SIGNAL)]
    ),
    *((Network([L.Dense(), L.Relu(), L.GlobalPool(mode=mode), L.Dense(b_std=1)]), IMAGE) for mode in MODES),
    *((Network([L.HW(L.Conv(3, b_std=1), L.Relu(), "d4", pool=mode)]), IMAGE) for mode in MODES),
    *((Network([L.HW(L.Dense(b_std=1), L.Abs(), "shifts", pool="max")]), shape) for shape in (IMAGE, SIGNAL, VECTOR)),
    *((Network(BODY, group=name), IMAGE) for name in ["flip", "flips", "c2", "c4", "d4", "c6", "d8", "flip+negate"]),
    *((Network(BODY, group=group), SIGNAL) for group in ["reverse", "shifts", "reverse+negate", CYCLE]),
    *((Network([L.Difference(padding=padding), L.Relu()], group="reverse"), SIGNAL) for padding in PADDINGS[1:3]),
    *(
        (Network([L.Attention(keys=L.Dense(b_std=1, width=10), heads=5, mechanism=mechanism)], group="flip"), IMAGE)
        for mechanism in ("softmax", "relu", "abs", "identity")
    ),
    (Network([L.Attention(queries=L.Dense(), values=L.Dense(b_std=1, width=3)), L.Dense()]), SIGNAL),
    *((Network([L.FilterBank(6, 3, 2, padding=edge, floor=0.1)], group="reverse"), SIGNAL) for edge in PADDINGS[:4]),
    (Network([L.FilterBank(4, 2, floor=0.1), L.Conv(3), L.Relu(), L.GlobalPool()], group="shifts+negate"), SIGNAL),
    (Network([L.Conv(3, width=6), L.Winner(3), L.GlobalPool()]), SIGNAL),
    (Network([L.Conv(3, padding="circular"), L.Relu(), L.GlobalPool()], group="shifts", spread=True), SIGNAL),
    (Network([L.HW(L.Conv(3), L.Relu(), "c8"), L.GlobalPool()]), IMAGE),
    (Network([L.Dense(b_std=1), L.Relu()], group=TURNS), (2,)),
    (Network([L.Dense(b_std=1), L.Relu()], group="reverse"), VECTOR),
    (Network([L.Conv(3), L.Relu(), L.SmoothPool((2, 3))], group="d4", spread=True), IMAGE),
    (Network([L.PatchNorm(3), L.Dense(templates="data"), L.Ramps(), L.SmoothPool(2, sigma=0)], group="flip"), IMAGE),
    (Network([L.PatchNorm(4, stride=2, power=1), L.SmoothPool(3)]), SIGNAL),
    (Network([L.Conv((2, 3), stride=(2, 1)), L.Add([], [L.Conv(3), L.Relu()]), L.Concat([], [L.Dense()])]), IMAGE),
    *(
        (Network([L.Radial(size, norm=norm), L.Radial(1, centers="kmeans")]), shape)
        for norm in ("scalar", "diagonal", "full")
        for size, shape in [(3, IMAGE), (2, SIGNAL), (1, VECTOR)]
    ),
]


def batch(shape, count=4):
    return np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)


def first(X):
    return torch.from_numpy(np.moveaxis(X, -1, 1).copy())


def rows(output):
    return output.detach().movedim(1, -1).flatten(1).numpy()


def test_the_cases_hold_every_public_layer():
    public = {kind for kind in map(L.__dict__.get, L.__all__) if isinstance(kind, type) and issubclass(kind, Layer)}
    assert {type(layer) for network, _ in CASES for layer in walk(network.layers)} == public


@pytest.mark.parametrize(("network", "shape"), CASES, ids=repr)
def test_a_module_equals_the_finite_reading_and_has_finite_gradients_at_zero(network, shape):
    X = batch(shape)
    features = NetworkFeatures(network, width=5, normalize=False, input_shape=shape).fit(batch(shape, 20))
    module, wanted = hkm.torch.to_module(features.network_, shape), features.transform(X)
    np.testing.assert_allclose(rows(module(first(X))), wanted, atol=1e-5 * max(1, np.abs(wanted).max()), rtol=0)

    X[0] = 0
    inputs = first(X).requires_grad_()
    module(inputs).sum().backward()
    assert all(part.grad.isfinite().all() for part in [inputs, *module.parameters()])


@pytest.mark.parametrize("parameterization", ["ntk", "standard"])
def test_the_same_seed_draws_the_weights_of_the_finite_reading(parameterization):
    network, X = Network([L.Add([L.Conv(3, w_std=2, b_std=0.4)], [L.Dense()]), *BODY], group="c4"), batch(IMAGE)
    module = hkm.torch.to_module(network, IMAGE, 8, parameterization=parameterization, random_state=3)
    wanted = NetworkFeatures(network, width=8, normalize=False, random_state=3).fit_transform(X)
    np.testing.assert_allclose(rows(module(first(X))), wanted, atol=1e-5)
    deviation = next(module.parameters()).std().item()
    assert deviation == pytest.approx(1 if parameterization == "ntk" else 2 / 18**0.5, rel=0.2)


def test_the_default_seed_is_pytorchs():
    def weights(seed):
        torch.manual_seed(seed)
        return [next(hkm.torch.to_module(Network([L.Dense()]), VECTOR, 4).parameters()) for _ in range(2)]

    (a, b), (again, _) = weights(0), weights(0)
    assert torch.equal(a, again) and not torch.equal(a, b)


@pytest.mark.parametrize(
    "network",
    [
        Network(BODY, group="d4"),
        Network([L.Radial(3, norm="full"), L.GlobalPool(mode=L.Mex(4)), L.Dense(b_std=1)], group="d4"),
        Network([L.HW(L.Conv(3, b_std=1), L.Relu(), "d4", pool=L.Softmax(3)), L.GlobalPool(), L.Dense(b_std=1)]),
        Network([L.HW(L.Dense(b_std=1), L.Relu(), "d4", pool="max"), L.Dense()]),
    ],
    ids=["group", "radial", "HW(Conv)", "HW(Dense)"],
)
def test_training_lowers_the_loss_and_keeps_the_invariance(network):
    X, module = batch(IMAGE, 8), hkm.torch.to_module(network, IMAGE, 8, random_state=0)
    before, optimizer, losses = copy.deepcopy(module), torch.optim.Adam(module.parameters(), 0.03), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(module(first(X)), torch.arange(8) % 3))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    assert not any(torch.equal(old, new) for old, new in zip(before.parameters(), module.parameters()))
    orbit = rows(module(first(np.stack(finite.transforms("d4", X[0])))))
    np.testing.assert_allclose(orbit, np.tile(orbit[0], (8, 1)), atol=1e-5)
    np.testing.assert_allclose(finite.features(hkm.torch.from_module(module), X), rows(module(first(X))), atol=1e-5)


def pooled(mode, values):
    inputs = torch.tensor([[values]], requires_grad=True)
    output = hkm.torch.to_module(Network([L.GlobalPool(mode=mode)]), (len(values), 1))(inputs)
    output.backward()
    return output.item(), inputs.grad[0, 0].numpy()


@pytest.mark.parametrize("xi", [1e-40, 1e-12, 1.0, -1.0, 1e3, -1e3, 1e12, 1e40, np.inf, -np.inf])
def test_the_gradient_of_mex_is_the_softmax_at_any_xi(xi):
    values = np.array([0.2, 0.5, 0.9])
    value, gradient = pooled(L.Mex(xi), values.tolist())
    assert value == pytest.approx(L.Mex(xi).reduce(values[None], 1, True)[0], abs=1e-6)
    np.testing.assert_allclose(gradient, torch.softmax(torch.tensor(np.clip(xi, -1e9, 1e9) * values), 0), atol=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("n", [1.5, 2, 10, 500])
def test_the_gradient_of_the_soft_max_does_not_depend_on_the_scale(n, scale):
    r = np.array([0.2, 0.5, 0.9])
    above, below = np.sum(r**n), np.sum(r ** (n - 1))
    value, gradient = pooled(L.Softmax(n), (scale * r).tolist())
    assert value == pytest.approx(scale * above / below, rel=1e-5)
    np.testing.assert_allclose(
        gradient, n * r ** (n - 1) / below - (n - 1) * r ** (n - 2) * above / below**2, atol=1e-4
    )


@pytest.mark.parametrize("norm", ["scalar", "diagonal", "full"])
def test_radial_gradients_match_finite_differences(norm):
    module = hkm.torch.to_module(Network([L.Radial(2, norm=norm)]), (4, 2), 3, random_state=0).double()
    names, inputs = [name for name, _ in module.named_parameters()], first(batch((4, 2), 2)).double()
    assert torch.autograd.gradcheck(
        lambda *parts: torch.func.functional_call(module, dict(zip(names, parts)), inputs), tuple(module.parameters())
    )


def test_a_radial_layer_on_normalised_inputs_is_a_dot_product_and_an_exponential():
    X, centers, w = batch((5, 5, 6)), L.Normalize()(batch((6,), 9)), 0.4
    network = Network([L.Normalize(), L.Radial(1, centers=centers, norm=w)])
    products = NetworkFeatures(Network([L.Normalize(), L.Dense(templates=centers)]), normalize=False).fit_transform(X)
    wanted = np.exp(2 * w**2 * (products - 6))
    np.testing.assert_allclose(NetworkFeatures(network, normalize=False).fit_transform(X), wanted, atol=1e-5)
    np.testing.assert_allclose(rows(hkm.torch.to_module(network, (5, 5, 6))(first(X))), wanted, atol=1e-5)


def test_a_module_pickles_loads_a_state_and_moves_between_devices():
    pool = L.Pool(3, padding="same", mode=L.Mex(1), count_padding=False)
    network = Network([L.PatchNorm(3), L.Radial(2, padding="circular"), pool, L.SmoothPool(2), *BODY], group="c8")
    module, other = (hkm.torch.to_module(network, IMAGE, 4, random_state=seed) for seed in (0, 1))
    other.load_state_dict(module.state_dict())
    inputs = first(batch(IMAGE))
    assert torch.equal(other(inputs), module(inputs))
    assert torch.equal(pickle.loads(pickle.dumps(module))(inputs), module(inputs))
    assert module.to("meta")(inputs.to("meta")).shape == (4, 4)


def test_mistakes_are_named():
    module = hkm.torch.to_module(Network([L.GlobalPool(mode=L.Softmax(2))]), IMAGE)
    with pytest.raises(hkm.InputError, match=r"channels-first batches \(n, 2, 7, 7\)"):
        module(torch.from_numpy(batch(IMAGE)))
    with pytest.raises(hkm.InputError, match="negative number"):
        module(first(batch(IMAGE)))
    with pytest.raises(hkm.InputError, match=r"write \(32, 32, 3\)"):
        hkm.torch.to_module(Network(BODY), (3, 32, 32))
