"""`hkm.torch.kernel`, against differences of the kernel's values."""

import tracemalloc

import numpy as np
import pytest

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel
from hkm.layers import Add, Conv, Dense, Flatten, GlobalPool, LayerNorm, Network, Pool, Relu, myrtle

torch = pytest.importorskip("torch")

BLOCK = [Conv(3, w_std=1.3, b_std=0.2), Relu()]
HEAD = [GlobalPool(), Dense()]
TURNS = hkm.Group(matrices=[[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in np.arange(3) * 2 * np.pi / 3])
COMPILED = [
    (myrtle(5).layers, None, (8, 8, 3)),
    (myrtle(10).layers, None, (5, 19, 1)),
    (
        [*BLOCK, Conv(5, stride=2), Relu(slope=0.2), Pool(3, 2, padding="same"), Conv(1), L.Abs(), *HEAD],
        None,
        (7, 6, 4),
    ),
    ([Conv(3, padding="circular"), Relu(), Pool(2), Flatten(), Dense(b_std=1), Relu(), Dense()], None, (10, 2)),
    ([Pool(2), Conv(2, padding="valid"), Relu(), *BLOCK, Flatten()], None, (8, 6, 2)),
    ([*BLOCK, *HEAD], "d4", (4, 4, 1)),
    ([Conv(2, stride=2), Relu(), *HEAD], "flip", (3, 5, 1)),
]
SMOOTH = [L.Erf(), L.Gelu(), L.Cos(1.2, 0.7, 0.3), L.Rbf(0.4), L.Softplus(), L.Elementwise(np.sin)]
RECORDED = [
    *(([Dense(b_std=0.1), f, LayerNorm(), Dense()], None, (4,)) for f in [*SMOOTH, L.Step()]),
    ([*BLOCK * 2, Flatten(), Dense(parameterization="improved_standard")], None, (4, 3, 2)),
    ([Conv(3), Relu(), Add([Conv(3), Relu()], []), L.Normalize(), Pool(2), LayerNorm(), *HEAD], "flip", (4, 4, 2)),
    ([LayerNorm(), *BLOCK, L.Attention(), L.Concat([Conv(1), Relu()], []), Flatten()], None, (3, 2, 3)),
    ([*BLOCK, L.Dropout(0.3), *BLOCK, *HEAD], None, (5, 2)),
    ([L.HW(Dense(b_std=1), Relu(), "reverse", pool="sum"), LayerNorm(), Dense(), Relu()], None, (4,)),
    ([Dense(), Relu(), Dense(), Relu()], TURNS, (2,)),
    ([Conv(2), L.Erf(), Flatten()], "c3", (3, 3, 1)),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def gradients(network, batches, weights, kind, **options):
    tensors = [torch.tensor(batch, requires_grad=True) for batch in batches]
    K = hkm.torch.kernel(network, *tensors, kind=kind, **options)
    K.backward(torch.tensor(weights).to(K))
    return [each.grad.numpy() for each in tensors]


def check_differences(network, batches, kind, tolerance=1e-6):
    """Along a random direction in each batch."""
    shape, step = batches[0].shape[1:], 1e-5
    exact = NetworkKernel(network, kind=kind, dtype="float64", input_shape=shape)
    weights = normal(len(batches[0]), len(batches[-1]), seed=1)
    found = gradients(network, batches, weights, kind, input_shape=shape)
    for number, gradient in enumerate(found):
        direction = normal(*gradient.shape, seed=2)
        above, below = (
            exact(*batches[:number], batches[number] + change * direction, *batches[number + 1 :])
            for change in (step, -step)
        )
        expected = (weights * (above - below)).sum() / (2 * step)
        assert abs((gradient * direction).sum() - expected) < tolerance * np.linalg.norm(gradient)
    return weights, found


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize(("layers", "group", "shape"), COMPILED + RECORDED)
def test_gradients_are_the_kernels_differences(layers, group, shape, kind):
    network, X = Network(layers, group=group), normal(5, *shape)
    check_differences(network, [X[:3]], kind)
    weights, double = check_differences(network, [X[:2], X[2:]], kind)
    single = gradients(network, [X[:2].astype("f"), X[2:].astype("f")], weights, kind, input_shape=shape)
    for one, other in zip(single, double):
        assert one.dtype == np.float32 and np.abs(one - other).max() < 1e-4 * np.abs(other).max()


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize(
    "layers",
    [myrtle(5).layers, L.wide_resnet(10).layers, [Flatten(), Dense(), L.Sign(), Dense(), L.Gelu(), L.Normalize()]],
)
def test_duplicates_and_blank_images_have_finite_gradients(layers, kind):
    X = normal(5, 4, 4, 2).astype("f")
    X[0], X[1], X[2], X[3, :3] = 0, X[4], -2 * X[4], 0
    for batches in ([X], [X, X.copy()]):
        for gradient in gradients(Network(layers), batches, np.ones((5, 5)), kind):
            assert np.abs(gradient).max() < 1e3 and np.abs(gradient[4]).max() > 0


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize("layers", [myrtle(5).layers, [Conv(3), Relu(), Conv(3), Relu(), Flatten()]])
def test_a_duplicate_has_half_the_gradient_of_the_diagonal(layers, kind):
    X, one = normal(1, 8, 8, 3), np.ones((1, 1))
    (diagonal,) = gradients(Network(layers), [X], one, kind)
    for dtype in ("f", "d"):
        for half in gradients(Network(layers), [X.astype(dtype), X.astype(dtype)], one, kind):
            assert np.abs(2 * half - diagonal).max() < 1e-4 * np.abs(diagonal).max()


@pytest.mark.parametrize("activation", [Relu(), L.Sigmoid(), L.Cos(1.2, 0.7, 0.3)], ids=repr)
def test_orthogonal_inputs_are_no_special_point(activation):
    check_differences(Network([Dense(), activation, Dense()]), [np.eye(4)[:2], np.eye(4)[2:]], "ntk")


def test_an_activation_with_a_kink_and_a_curve():
    """In float32, where its mixture has the fewest terms."""
    network, X, weights = Network([Dense(), L.Elu()]), normal(3, 4), normal(3, 3, seed=1)
    X[0], direction, exact = 0, normal(3, 4, seed=2) * [[0], [1], [1]], NetworkKernel(network, dtype="float64")
    (gradient,) = gradients(network, [X.astype("f")], weights, "nngp")
    expected = (weights * (exact(X + 1e-5 * direction) - exact(X - 1e-5 * direction))).sum() / 2e-5
    assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("layers", "count"), [([*BLOCK, *HEAD], 70), ([Flatten(), Dense(), Relu()], 300)])
def test_tiles_and_threads_change_nothing(layers, count):
    X = normal(count, 2, 2, 1)
    with hkm.resources(threads=1):
        weights, (alone,) = check_differences(Network(layers), [X], "nngp")
    with hkm.resources(threads=3):
        assert np.array_equal(gradients(Network(layers), [X], weights, "nngp")[0], alone)


def test_either_input_alone_and_the_value():
    X, weights = normal(5, 4, 4, 2), normal(2, 3)
    expected = gradients(myrtle(5), [X[:2], X[2:]], weights, "ntk")
    for number in (0, 1):
        tensors = [torch.tensor(X[:2]), torch.tensor(X[2:])]
        tensors[number].requires_grad_()
        K = hkm.torch.kernel(myrtle(5), *tensors, "ntk")
        K.backward(torch.tensor(weights))
        np.testing.assert_allclose(tensors[number].grad, expected[number], atol=1e-12)
    assert np.array_equal(K.detach(), NetworkKernel(myrtle(5), kind="ntk", dtype="float64")(X[:2], X[2:]))


def test_memory_does_not_follow_the_pairs():
    def peak(count):
        X = normal(count, 16, 16, 1).astype("f")
        tracemalloc.start()
        with hkm.resources(threads=1):
            gradients(myrtle(5), [X], np.ones((count, count)), "nngp")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(1)
    tape = 4 * 2 * 16**4  # of one pair
    assert peak(24) - peak(2) < 4 * tape


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        (np.ones((1, 8, 8, 3)), None, "must be a tensor.*ndarray"),
        (torch.ones(1, 8, 8, 3, dtype=torch.uint8), None, "float32 or float64; got torch.uint8"),
        (torch.ones(1, 8, 8, 3), torch.ones(1, 8, 8, 3).double(), "one dtype"),
        (torch.ones(1, 3, 8, 8), None, r"channels last.*movedim"),
        (torch.ones(1, 8, 8, 3), torch.ones(1, 4, 4, 3), "one shape"),
        (torch.full((1, 8, 8, 3), torch.nan), None, "NaN"),
    ],
)
def test_mistakes_get_a_message(X, Y, message):
    with pytest.raises(hkm.InputError, match=message):
        hkm.torch.kernel(myrtle(5), X, Y)


def test_a_second_derivative_is_refused_and_not_zero():
    X = torch.randn(3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    matrix = hkm.torch.kernel(hkm.Network([hkm.layers.Dense(), hkm.layers.Relu()]), X)
    (slopes,) = torch.autograd.grad(matrix.sum(), X, create_graph=True)
    with pytest.raises(hkm.InputError, match="first derivatives only"):
        (slopes.square().sum() + X.sum()).backward()
