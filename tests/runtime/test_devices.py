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


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "not available"), ("gpu", "'cuda'"), ("cuda:x", "'cuda'")])
def test_a_device_that_is_not_there(device, message):
    with pytest.raises(hkm.InputError, match=message), hkm.resources(device=device):
        pass
