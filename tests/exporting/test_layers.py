"""The ONNX reading of networks, held to the finite reading."""

import numpy as np
import pytest

import hkm
from hkm import layers as L
from hkm.features.fitting import fit_network
from hkm.features.plan import plan

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from hkm.exporting.graph import OPSET, Graph  # noqa: E402
from hkm.exporting.maps import Maps  # noqa: E402
from hkm.exporting.network import features  # noqa: E402

IMAGE, SIGNAL = (7, 7, 2), (23, 2)
ACTIVATIONS = [L.Relu(slope=0.1), L.Abs(), L.Erf(), L.Sigmoid(), L.Tanh(), L.Gelu(), L.Silu(), L.Elu(), L.Softplus()]
ACTIVATIONS += [L.Cos(1, 2, 3), L.Rbf(0.5), L.Root(), L.Normalize(), L.LayerNorm(), L.Probabilities(), L.Dropout(0.5)]
ACTIVATIONS += [L.Step(), L.Sign(), L.Winner(2), L.Ramps(), L.Elementwise(np.sin)]
PADDINGS = ("same", "valid", "circular", "reflect", 1)


def every(*branches):
    return L.Concat(*branches)


def exported(network, shape, *, any_length):
    graph = Graph()
    given = graph.input("x", np.float32, (1, "length", *shape[1:]) if any_length else (1, *shape))
    maps = Maps(given, shape, (given.length(1), *shape[1:-1])) if any_length else Maps.fixed(given, shape)
    graph.output("y", features(network, maps).values.reshape(-1), ("width",))
    file = onnx.helper.make_model(graph.finished(), opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=9)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    return lambda item: session.run(None, {"x": item[None]})[0]


def assert_alike(network, shape, lengths=()):
    rng = np.random.default_rng(0)
    network = fit_network(network, rng.standard_normal((20, *shape), np.float32), 4, rng)
    run = exported(network, shape, any_length=bool(lengths))
    for own in [shape, *((length, *shape[1:]) for length in lengths)]:
        item = rng.standard_normal(own, np.float32)
        np.testing.assert_allclose(run(item), plan(network, own)(item[None]).ravel(), atol=2e-4, rtol=1e-4)


def test_activations():
    assert_alike(hkm.Network([L.Dense(b_std=0.5), every(*([each] for each in ACTIVATIONS))]), (5, 3))


@pytest.mark.parametrize(("shape", "lengths"), [(IMAGE, ()), (SIGNAL, (9, 40))])
def test_windows_and_poolings(shape, lengths):
    windows = [L.Conv(3, stride=2, dilation=2, padding=each, b_std=1.0) for each in PADDINGS]
    windows += [L.Pool(3, 2, padding=each, mode=mode) for each in PADDINGS for mode in ("mean", "sum", "max")]
    windows += [L.Pool(3, 1, padding="same", count_padding=False), L.PatchNorm(3), L.SmoothPool(3, sigma=0)]
    ends = [[L.SmoothPool(2), L.Flatten()], *([L.GlobalPool(mode=mode)] for mode in ("mean", "max", L.Mex(-2.0)))]
    assert_alike(hkm.Network([every(*([each, every(*ends)] for each in windows))]), shape, lengths)


@pytest.mark.parametrize(
    "group", ["flip", "d4", "flips+negate", hkm.Group(permutations=[range(49), range(48, -1, -1)])]
)
def test_groups_of_images(group):
    block = [L.PatchNorm(3), L.Dense(templates="data"), L.Ramps(), L.Pool(2, 1), L.SmoothPool(2), L.Root(floor=1e-3)]
    modules = [L.Add([], [L.Conv(3, width=2)]), L.HW(L.Conv(3, b_std=1.0), L.Relu(), "c4", pool="max"), L.SmoothPool(2)]
    assert_alike(hkm.Network([every(block, modules), L.Flatten()], group=group, spread=True), IMAGE)


@pytest.mark.parametrize("group", ["reverse", "shifts+negate"])
def test_groups_of_signals(group):
    layers = [L.Difference(padding="circular"), L.Conv(9, dilation=3, padding="circular"), L.Relu(), L.GlobalPool()]
    assert_alike(hkm.Network(layers, group=group, spread=True), SIGNAL, (5, 30))


@pytest.mark.parametrize("size", [16, 12])
def test_a_filter_bank(size):
    block = [L.Pool(2, padding="same", count_padding=False), L.PatchNorm(3), L.Dense(), L.Ramps(), L.SmoothPool((2, 2))]
    assert_alike(hkm.Network([L.FilterBank(size, 6, floor=1e-3), *block]), (90, 2), (7, 131))


@pytest.mark.parametrize(
    ("network", "name"),
    [
        (hkm.Network([L.Attention()]), "Attention"),
        (hkm.Network([L.Dense()], group="c8"), "c8"),
        (hkm.Network([L.Elementwise(np.arctan)]), "arctan"),
    ],
)
def test_what_has_no_reading_is_refused_by_name(network, name):
    with pytest.raises(hkm.InputError, match=f"{name}.* cannot be exported"):
        assert_alike(network, IMAGE)
