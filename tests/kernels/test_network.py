import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel, Normalized
from hkm.kernels.exact import loops
from hkm.kernels.exact.recursion import Recursion
from hkm.kernels.tiling import OnDemand, TileWork, Tiling
from hkm.layers import HW, Add, Conv, Dense, Flatten, GlobalPool, Network, Pool, Relu, myrtle
from hkm.layers.activations import Activation

ACTIVATIONS = [
    Relu(),
    L.Abs(),
    L.Step(),
    L.Sign(),
    L.Erf(),
    L.Tanh(),
    L.Sigmoid(),
    L.Gelu(),
    L.Rbf(0.5),
    L.Cos(1, 1, 0),
    L.Silu(),
    L.Elu(alpha=0.5),
    L.Softplus(),
]
FLAT = Network([Conv(3), Relu(), Conv(3), L.Erf(), Flatten()])
MLP = Network([Flatten(), Dense(b_std=0.1), Relu(), Dense()])


def images(count, side=8, seed=0):
    return np.random.default_rng(seed).normal(size=(count, side, side, 3))


@dataclass(frozen=True, eq=False, repr=False)
class Cube(Activation):
    pass


@pytest.mark.parametrize(
    ("layers", "where", "reason"),
    [
        ([Conv(3), Relu(), Pool(2, mode="max")], "Layer 2, Pool", "not linear"),
        ([Conv(3), Relu(), Pool(2, mode=L.Mex(1))], "Layer 2, Pool", "not linear"),
        ([Conv(3), Relu(), Pool(2, mode=L.Softmax(2))], "Layer 2, Pool", "not linear"),
        ([HW(Dense(), Relu(), "flip", pool="max")], "Layer 0, HW", "not linear"),
        ([Conv(3, templates="data"), Relu()], "Layer 0, Conv", "not Gaussian"),
        ([Dense(templates=np.eye(3)), Relu()], "Layer 0, Dense", "not Gaussian"),
        ([Dense(width=2, bias=np.ones(2)), Relu()], "Layer 0, Dense", "not Gaussian"),
        ([Conv(3), Relu(), Pool(2), Relu()], "Layer 3, Relu", "input is not Gaussian"),
        ([Relu()], "Layer 0, Relu", "input is not Gaussian"),
        ([Conv(3, width=3), Add([Relu()], [])], "Layer 1, Add", "correlated"),
        ([Add([Conv(3, width=3), Relu()], [])], "Layer 0, Add", "correlated"),
        ([Add(*[[L.Concat([Conv(3), Relu()], [Conv(1)])]] * 2)], "Layer 0, Add", "correlated"),
        ([Conv(3), Relu(), Add([Conv(3)], []), Relu()], "Layer 3, Relu", "input is not Gaussian"),
        ([Conv(3), L.Dropout(0.5), Relu()], "Layer 2, Relu", "input is not Gaussian"),
        ([L.Dropout(0.5), Conv(3)], "Layer 0, Dropout", "acts on the input"),
        ([L.Attention(queries=Dense())], "Layer 0, Attention", "scores stay random"),
        ([L.Attention(keys=Dense(templates="data"))], "Layer 0, Attention", "not Gaussian"),
        ([Add([Conv(3, width=3)], []), Relu()], "Layer 1, Relu", "input is not Gaussian"),
        ([L.Concat([], [Conv(3), Relu(), Relu()])], r"Layer 0 \(branch 1, layer 2\), Relu", "not Gaussian"),
        ([HW(Conv(3), Relu(), "d4")], "Layer 0, HW", "orbit of each patch"),
        ([L.PatchNorm(3)], "Layer 0, PatchNorm", "no formula"),
        ([Conv(3), L.Ramps()], "Layer 1, Ramps", "no formula"),
        ([Conv(3), L.Root()], "Layer 1, Root", "no formula"),
        ([L.Radial(3)], "Layer 0, Radial", "no formula"),
    ],
)
def test_refuses_by_name_what_the_recursion_gets_wrong(layers, where, reason):
    with pytest.raises(hkm.InputError, match=f"^{where}.*{reason}.*NetworkFeatures"):
        NetworkKernel(Network([*layers, Flatten()]))(images(2))


def test_refuses_a_layer_that_it_has_never_heard_of():
    with pytest.raises(hkm.InputError, match=r"Layer 1, Cube\(\).*no formula"):
        NetworkKernel(Network([Conv(3), Cube(), Flatten()]))(images(2))


@pytest.mark.parametrize(
    ("kernel", "Y", "message"),
    [
        (NetworkKernel(Network(FLAT.layers, group="flip", spread=True)), None, "spread=True.*NetworkFeatures"),
        (NetworkKernel(FLAT[:2]), None, r"8x8 positions left.*GlobalPool\(\) or Flatten\(\)"),
        (NetworkKernel(FLAT, kind="both"), None, "kind must be"),
        (NetworkKernel(FLAT, dtype="float16"), None, "dtype must be"),
        (NetworkKernel([Conv(3)]), None, "network must be"),
        (NetworkKernel(FLAT), images(2, 6), "one shape"),
        (NetworkKernel(FLAT), images(2) * np.nan, "NaN"),
        (NetworkKernel(FLAT), images(2)[..., 0], "grey images or signals"),
        (NetworkKernel(myrtle(5)), images(2) * 1e20, "overflows float32.*float64"),
        (NetworkKernel(MLP), images(2) * 1e20, "overflows float32.*float64"),
        (NetworkKernel(Network([*[Dense(w_std=3), Relu()] * 100, Flatten()])), None, "overflows float32"),
    ],
)
def test_mistakes_get_a_message(kernel, Y, message):
    with pytest.raises(hkm.InputError, match=message):
        kernel(images(2), Y)


def test_refuses_at_once_what_is_too_large():
    with pytest.raises(hkm.InputError, match="20,000 cells.*NetworkFeatures"):
        NetworkKernel(Network([Conv((3,)), Relu(), GlobalPool()]))(np.ones((1, 20_000, 1)))
    with hkm.resources(memory="5MB"), pytest.raises(hkm.InputError, match="working memory"):
        NetworkKernel(myrtle(5))(images(1, 64))
    with hkm.resources(memory="50MB"), pytest.raises(hkm.InputError, match=r"Planning.*about 2\d\d.\d MB.*50.0 MB"):
        NetworkKernel(Network([Conv((3,)), Relu(), GlobalPool()]))(np.ones((1, 1000, 1)))


@pytest.mark.parametrize(
    ("pooling", "shape"),
    [([GlobalPool()], (6000, 1)), ([GlobalPool()], (6000, 4, 1)), ([Pool(500), Flatten()], (60_000, 1))],
)
def test_a_plan_past_its_limit_is_refused_before_it_takes_memory(pooling, shape):
    kernel, X = NetworkKernel(Network([Conv(3), Relu(), *pooling]), input_shape=shape), np.ones((1, *shape))
    tracemalloc.start()
    with pytest.raises(hkm.InputError, match="a plan of more than"):
        kernel(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("layers", "scale"),
    [
        ([Conv(3, padding="circular"), Relu()] * 100, 1e-6),
        ([Conv(3), L.Sign()], 1e-19),
        ([Conv(3), L.Normalize()], 1e-30),
        ([Flatten(), Dense(), L.Step()], 1e-30),
        ([Conv(3)], 1e-21),
    ],
)
def test_says_when_float32_underflows(layers, scale):
    X, network = images(3, 4), Network([*layers, Flatten()])
    X[0] = 0
    NetworkKernel(network)(X)
    X[1] *= scale
    assert NetworkKernel(network, dtype="float64")(X)[1, 1] > 0
    with pytest.warns(UserWarning, match="underflows float32.*float64"):
        NetworkKernel(network)(X)


def test_scikit_learn_gets_a_symmetric_matrix_for_half_the_work(monkeypatch):
    X, kernel = images(6, 16), NetworkKernel(myrtle(5))
    monkeypatch.delattr(Recursion, "block")  # only the triangle is left to call
    assert SVC(kernel=kernel).fit(X, np.arange(6) % 2).shape_fit_[0] == 6
    assert np.array_equal(kernel.both(X, X).nngp, kernel(X))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_blank_and_repeated_inputs_at_any_scale(activation, scale):
    X = images(6, 4) * scale
    X[0], X[1, :3], X[2], X[4] = 0, 0, X[3], -X[3]
    network = Network([Conv(3), activation, Pool(2), Conv(2), Relu(), GlobalPool(), Dense()])
    for K in NetworkKernel(network).both(X):
        assert np.array_equal(K, K.T)
        assert np.linalg.eigvalsh(K.astype(float)).min() >= -1e-5 * K.max()
        assert np.abs(K[2] - K[3]).max() <= 1e-5 * K.max()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_network_of_ramps_is_homogeneous(scale):
    X, kernel = images(3), NetworkKernel(myrtle(7))
    np.testing.assert_allclose(np.divide(kernel.both(scale * X), scale**2), kernel.both(X), rtol=1e-5)


@pytest.mark.parametrize("readout", [Flatten(), GlobalPool()])
def test_depth_100(readout):
    X = images(4, 4)
    X[0], X[1] = 0, X[2]
    network = Network([*[Conv(3, w_std=2**0.5, padding="circular"), Relu()] * 100, readout])
    single, double = (NetworkKernel(network, dtype=dtype).both(X) for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single, double, rtol=2e-4)
    if readout == Flatten():  # each layer keeps the variance, and adds it to the tangent kernel
        np.testing.assert_allclose(np.diag(double.ntk), 100 * np.mean(X**2, axis=(1, 2, 3)), rtol=1e-9)


@pytest.mark.parametrize("network", [myrtle(5), FLAT, Network(myrtle(5).layers, group="flip")])
def test_no_bit_depends_on_tiles_threads_or_company(network, monkeypatch):
    X, kernel = images(21, 12), NetworkKernel(network)
    whole, crossed = kernel.both(X), kernel.both(X[:3], X[3:])
    assert np.array_equal(np.array(whole)[:, :3, 3:], crossed)
    assert np.array_equal(kernel(X), whole.nngp)
    assert np.array_equal(NetworkKernel(network, kind="ntk").diag(X), np.diag(whole.ntk))
    assert kernel(X[:1]) == whole.nngp[0, 0]
    for side, threads in ((1, 1), (5, 3), (16, 2)):
        monkeypatch.setattr(Recursion, "tile_size", lambda self, A, side=side: side)
        with hkm.resources(threads=threads):
            assert np.array_equal(kernel.both(X), whole)


def test_a_group_makes_the_kernel_invariant():
    X, layers = images(3, 6), [Conv(2, stride=2), Relu(), Conv(2), Relu(), Flatten()]
    for group, invariant in (("d4", True), (None, False)):
        kernel = NetworkKernel(Network(layers, group=group))
        assert np.allclose(kernel(np.rot90(X, axes=(1, 2)), X), kernel(X), rtol=1e-5) == invariant


def test_a_new_architecture_compiles_nothing():
    NetworkKernel(MLP)(images(1))
    compiled = len(getattr(loops.run, "signatures", ()))
    NetworkKernel(Network([Conv(4), L.Gelu(), Pool(3), Flatten()], group="flip")).both(images(2), images(3))
    assert len(getattr(loops.run, "signatures", ())) == compiled


def test_large_images_need_little_memory():
    X, network = images(1, 128), Network([Conv(3, stride=2), Relu(), Pool(2), Conv(3), Relu(), GlobalPool()])
    assert NetworkKernel(myrtle(10)).prepare_for(np.zeros((1, 128, 128, 3)), ntk=True).scratch_bytes < 150e6
    NetworkKernel(network)(images(1))
    tracemalloc.start()
    K = NetworkKernel(network)(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    np.testing.assert_allclose(NetworkKernel(network)(X.transpose(0, 2, 1, 3)), K, rtol=1e-5)


@pytest.mark.parametrize("symmetric", [True, False])
def test_tiles_survive_pickling_and_cover_the_matrix(symmetric):
    X, kernel = images(7), NetworkKernel(Network(FLAT.layers, group="flip"))
    Y = X if symmetric else images(5, seed=1)
    tiling = Tiling(len(X), len(Y), 3, symmetric)
    work = pickle.loads(pickle.dumps(TileWork(kernel.prepare(X), OnDemand(kernel.prepare, Y), tiling, ("nngp",))))
    K = np.zeros((1, len(X), len(Y)))
    with ThreadPoolExecutor(2) as pool:
        for number, block in enumerate(pool.map(work, range(len(tiling)))):
            for rows, columns, piece in tiling.pieces(number, block):
                K[:, rows, columns] += piece
    np.testing.assert_allclose(K[0], kernel(X, Y), atol=1e-6)


def test_ridge_searches_saves_and_loads_it(tmp_path):
    X, y = images(40, 6), np.arange(40) % 2
    X[y == 1] = np.cumsum(X[y == 1], axis=2) / 2
    X = X.reshape(40, -1)
    kernel = Normalized(NetworkKernel(myrtle(5), input_shape=(6, 6, 3)))
    search = GridSearchCV(hkm.KernelRidgeClassifier(kernel=kernel), {"kernel__kernel__kind": ["nngp", "ntk"]}, cv=2)
    model = search.fit(X, y).best_estimator_
    assert search.best_score_ > 0.8
    hkm.save(model, tmp_path / "model.hkm")
    assert np.array_equal(hkm.load(tmp_path / "model.hkm").decision_function(X), model.decision_function(X))
    assert clone(kernel).kernel.network == myrtle(5)
