"""The code for a GPU, on PyTorch's CPU device, against the compiled loops."""

from functools import partial

import numpy as np
import pytest
from oracles.jobs import JOBS, assert_alike

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import *  # noqa: F403

# ruff: noqa: F405

torch = pytest.importorskip("torch")

ACTIVATIONS = [Relu(slope=0.2), Abs(), Step(), Sign(), Erf(), Tanh(), Gelu(), Cos(1.3, 0.8, 0.4), Normalize()]
NETWORKS = [
    *(((5, 2), [Conv(3, b_std=0.2), f, Pool(2), Dense(), Flatten()]) for f in ACTIVATIONS),
    ((6, 5, 2), [Conv((5, 2), stride=2, dilation=(1, 2)), Relu(), Conv(3, padding="circular"), Relu(), GlobalPool()]),
    ((4, 4, 1), [Conv(3), Add([Relu(), Conv(3)], []), Concat([Relu()], [Dense()]), Pool(3, 1), Flatten(), Dense()]),
    ((4, 1), [Add([Conv(3, width=1)], []), Flatten()]),
    ((6,), [HW(Dense(b_std=1), Relu(), "shifts"), Dense(), Relu()]),
]
FINITE_NETWORKS = [
    ((6, 6, 3), [PatchNorm(3), Dense(), Ramps(), SmoothPool(2), Root(), Flatten()]),
    ((6, 6, 1), [HW(Conv(3), Relu(), "c8"), Pool(3, padding="same", mode=Mex(2.0)), Radial(size=1), GlobalPool()]),
    ((9, 1), [Difference(), Conv(3, padding="reflect"), Winner(2), GlobalPool(mode="max")]),
]
PRIMITIVES = {"exact": "sweep", "radial": "radial", "direct": "factor", "cg": "radial", "nystrom": "add_rows"}


@pytest.mark.parametrize("name", JOBS)
def test_jobs_use_the_device_and_agree(name, monkeypatch):
    from hkm.torch.device import TorchDevice

    primitive, calls = PRIMITIVES.get(name, "add_rows" if name == "normal equations" else "features"), []
    real = getattr(TorchDevice, primitive)
    monkeypatch.setattr(TorchDevice, primitive, lambda *arguments: calls.append(1) or real(*arguments))
    job, tolerance = JOBS[name]
    expected = job()
    assert not calls
    with hkm.resources(device="torch:cpu"):
        assert_alike(job(), expected, max(tolerance, 1e-5))
    assert calls


@pytest.mark.parametrize(("shape", "layers"), NETWORKS, ids=str)
def test_exact_kernels(shape, layers):
    X = np.random.default_rng(0).normal(size=(5, *shape))
    X[3], X[4] = 0, X[0]
    kernel = NetworkKernel(Network(layers), dtype="float64", input_shape=shape)
    expected = np.array(kernel.both(X)), np.array(kernel.both(X[:2], X))
    with hkm.resources(device=torch.device("cpu"), memory="1MB"):
        assert_alike(np.array(kernel.both(X)), expected[0], 1e-9)
        assert_alike(np.array(kernel.both(X[:2], X)), expected[1], 1e-9)


@pytest.mark.parametrize(("shape", "layers"), [*NETWORKS, *FINITE_NETWORKS], ids=str)
def test_no_tensor_is_left_on_the_host(shape, layers, monkeypatch):
    """PyTorch's "meta" device holds no numbers, but like a GPU it is not the host."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    from hkm.torch.device import TorchDevice

    places = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
            places.add(frozenset(each.device.type for each in tensors if each.ndim))
            return operation(*arguments, **options or {})

    X = np.random.default_rng(0).normal(size=(5, *shape))
    features = hkm.NetworkFeatures(Network(layers), width=4, input_shape=shape).fit(X)
    device = TorchDevice(torch.device("meta"))
    monkeypatch.setattr("hkm.torch.device.open_device", lambda _: device)
    monkeypatch.setattr(TorchDevice, "memory", 10**9)
    monkeypatch.setattr(TorchDevice, "_working", lambda _: Watch())
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.ones(self.shape, dtype=self.dtype))
    with hkm.resources(device="cuda"):
        features.transform(X)
        if (shape, layers) in NETWORKS:
            NetworkKernel(Network(layers), input_shape=shape).both(X)
    assert {"meta"} in places and {"meta", "cpu"} not in places


def test_the_users_torch_settings_change_nothing(request):
    job, tolerance = JOBS["features"]
    with hkm.resources(threads=1, device="torch:cpu"):
        expected = job(), JOBS["radial"][0]()
        with torch.autocast("cpu"):
            assert_alike(job(), expected[0], tolerance)
            assert_alike(JOBS["radial"][0](), expected[1], tolerance)
        request.addfinalizer(partial(torch.set_default_dtype, torch.get_default_dtype()))
        torch.set_default_dtype(torch.float64)
        assert_alike(job(), expected[0], tolerance)


def test_a_reversed_axis_of_length_one():
    X = np.random.default_rng(0).normal(size=(3, 4, 4, 1)).astype(np.float32)
    features = hkm.NetworkFeatures(Network([Conv(3), Relu()]), width=4).fit(X)
    expected = features.transform(X)
    with hkm.resources(device="torch:cpu"):
        assert_alike(features.transform(X[..., ::-1]), expected, 1e-5)


def test_tf32_is_off_inside_and_the_users_setting_comes_back(request):
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for switch in switches:
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
        switch.fp32_precision = "tf32"
    with hkm.resources(device="torch:cpu"):
        with hkm.resources(device="torch:cpu"):
            pass
        assert [switch.fp32_precision for switch in switches] == ["ieee"] * 2
    assert [switch.fp32_precision for switch in switches] == ["tf32"] * 2


def test_the_older_switches_can_be_read_inside_and_come_back(request):
    request.addfinalizer(partial(torch.set_float32_matmul_precision, "highest"))
    torch.set_float32_matmul_precision("high")

    def older():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    with hkm.resources(device="torch:cpu"):
        assert older() == (False, False)
    assert older() == (True, True) and torch.get_float32_matmul_precision() == "high"


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:200", "not available"), ("gpu", "'cuda'"), ("cuda:x", "cuda:N")]
)
def test_a_device_that_is_not_there(device, message):
    with pytest.raises(hkm.InputError, match=message), hkm.resources(device=device):
        pass
