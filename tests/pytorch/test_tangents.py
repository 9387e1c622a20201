import numpy as np
import pytest

import hkm
from hkm import Network
from hkm import layers as L
from hkm.kernels import NetworkKernel

torch = pytest.importorskip("torch")
nn = torch.nn


def by_definition(module, X, Y, per_output=False):
    def jacobian(batch):
        parts = torch.func.jacrev(lambda own: torch.func.functional_call(module, own, batch))(trained)
        return torch.cat([part.reshape(*part.shape[:2], -1) for part in parts.values()], 2).detach()

    trained = {name: part for name, part in module.named_parameters() if part.requires_grad}
    whole = torch.einsum("iap,jbp->ijab", jacobian(X), jacobian(Y))
    return (whole if per_output else whole.diagonal(0, 2, 3).mean(2)).numpy()


@pytest.mark.parametrize("per_output", [False, True])
@pytest.mark.parametrize("memory", ["1MB", "2MB", "4MB", "1GB"])
def test_any_memory_budget_gives_the_definition(memory, per_output):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(100, 300), nn.BatchNorm1d(300), nn.Tanh(), nn.Dropout(), nn.Linear(300, 3)
    ).double()
    module[0].bias.requires_grad_(False)
    X, Y = torch.randn(9, 100).double(), torch.randn(4, 100).double()
    with hkm.resources(memory=memory), torch.no_grad():
        own = hkm.torch.empirical_ntk(module, X, per_output=per_output)
        crossed = hkm.torch.empirical_ntk(module, X.numpy(), Y, per_output=per_output)
    assert module.training and module[0].weight.grad is None
    np.testing.assert_allclose(own, by_definition(module.eval(), X, X, per_output), rtol=1e-10)
    np.testing.assert_allclose(crossed, by_definition(module, X, Y, per_output), rtol=1e-10)


def test_one_array_may_be_both_arguments():
    module, X = nn.Linear(100, 300), np.random.default_rng(0).normal(size=(20, 100)).astype(np.float32)
    module = nn.Sequential(module, nn.Tanh(), nn.Linear(300, 1))
    with hkm.resources(memory="1MB"):
        found = hkm.torch.empirical_ntk(module, X, X)
    np.testing.assert_allclose(found, by_definition(module, *[torch.from_numpy(X)] * 2), atol=1e-3)


def test_tokens_stay_whole_numbers():
    found = hkm.torch.empirical_ntk(nn.Embedding(5, 3), torch.tensor([[1, 2], [2, 2], [0, 4]]))
    np.testing.assert_array_equal(found, [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    np.testing.assert_array_equal(hkm.torch.empirical_ntk(nn.Linear(1, 1), torch.tensor([[2]])), [[5]])


def test_the_gradients_held_at_once_fit_the_budget():
    module, X = nn.Linear(500, 100), torch.ones(12, 500)
    module = nn.Sequential(module, nn.Linear(100, 1))
    with hkm.resources(memory="1MB"), torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        hkm.torch.empirical_ntk(module, X)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    assert 0.5e6 < held.max() <= 1e6


@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (Network([L.Dense(w_std=1.5, b_std=0.5), L.Relu(), L.Dense(b_std=0.2), L.Erf(), L.Dense(width=1)]), (5,)),
        (Network([L.Conv(3, b_std=0.3), L.Relu(), L.Pool(2), L.Flatten(), L.Dense(width=1)], group="flip"), (4, 4, 2)),
    ],
    ids=["dense", "convolution"],
)
def test_the_mean_over_wide_modules_is_the_exact_kernel(network, shape):
    X = np.random.default_rng(0).normal(size=(4, *shape))
    exact = NetworkKernel(network, kind="ntk")(X)

    def error(width):
        modules = (hkm.torch.to_module(network, shape, width, random_state=seed) for seed in range(40))
        kernels = np.array([hkm.torch.empirical_ntk(module, np.moveaxis(X, -1, 1)) for module in modules]) - exact
        return np.linalg.norm(kernels.mean(0)) / np.linalg.norm(exact), kernels.std()

    (_, narrow), (mean, wide) = error(16), error(256)
    assert mean < 0.04
    assert wide < 0.4 * narrow


def test_mistakes_are_named():
    with pytest.raises(hkm.InputError, match="no trainable parameters"):
        hkm.torch.empirical_ntk(nn.ReLU(), np.ones((2, 3)))
    with pytest.raises(hkm.InputError, match="NaN"):
        hkm.torch.empirical_ntk(nn.Linear(1, 1), [[np.nan]])
    with hkm.resources(memory="1MB"), pytest.raises(hkm.InputError, match="resources"):
        hkm.torch.empirical_ntk(nn.Linear(400, 400), np.ones((2, 400)))
