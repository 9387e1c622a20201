"""Dropout, attention and the improved standard parameterisation, as modules and on a device."""

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm import layers as L
from hkm.kernels import NetworkKernel
from hkm.layers import Add, Attention, Conv, Dense, Dropout, Flatten, GlobalPool, LayerNorm, Network, Relu

torch = pytest.importorskip("torch")

STANDARD = {"parameterization": "improved_standard"}
X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
BATCH = torch.from_numpy(X).movedim(-1, 1)


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


def sampled_kernels(network, width, draws):
    """The mean over wide modules in training mode. An input's output and gradient come from one draw of its masks."""
    torch.manual_seed(0)
    total = 0
    for _ in range(draws):
        module = hkm.torch.to_module(network, X.shape[1:], width)
        outputs = [module(item[None])[0] for item in BATCH]
        signs = (2.0 * torch.randint(2, outputs[0].shape) - 1) / len(outputs[0]) ** 0.5
        gradients = [torch.autograd.grad(output @ signs, list(module.parameters())) for output in outputs]
        F = torch.stack(outputs).detach() / len(signs) ** 0.5
        G = torch.stack([torch.cat([part.flatten() for part in gradient]) for gradient in gradients])
        total = total + torch.stack([F @ F.T, G @ G.T]).numpy()
    return total / draws


@pytest.mark.parametrize(
    "layers",
    [
        [Conv(2), Relu(), Dropout(0.5), Conv(2), L.Silu(), Dropout(0.3), GlobalPool(), Dense()],
        [Conv(2), Relu(), Add([Dense(), Relu()], []), LayerNorm(), Dense(), L.Elu(), Flatten()],
        [Dense(), Relu(), Attention(keys=Dense(w_std=2), heads=2), Dense(b_std=0.3), Relu(), Flatten()],
        [Conv(2, w_std=0.2, b_std=0.1, **STANDARD), Relu(), Dense(w_std=3, **STANDARD), Relu(), GlobalPool()],
    ],
)
def test_wide_modules_have_both_exact_kernels_for_their_mean(layers):
    exact = NetworkKernel(Network(layers), dtype="float64", input_shape=X.shape[1:]).both(X)
    for sampled, expected in zip(sampled_kernels(Network(layers), 400, 16), exact):
        assert error(sampled, expected) < 0.08


def test_dropout_acts_in_training_alone_and_is_not_imported():
    network = Network([Conv((2,)), Add([Relu(), Dropout(0.5), Dense()], []), Dropout(0.5)])
    features = hkm.NetworkFeatures(network, width=64, normalize=False).fit(X)
    module = hkm.torch.to_module(features.network_, X.shape[1:])
    torch.manual_seed(0)
    assert 0.4 < (module(BATCH) == 0).float().mean() < 0.6
    imported = hkm.torch.from_module(module)
    assert "Dropout" not in repr(imported)
    for outputs in (module.eval()(BATCH).detach().movedim(1, -1).flatten(1).numpy(), finite.features(imported, X)):
        np.testing.assert_allclose(outputs, features.transform(X), atol=1e-5)


@pytest.mark.parametrize("queries", [None, Dense(b_std=1)])
def test_attention_is_pytorchs_own_and_survives_a_file(queries, tmp_path):
    network = Network([Attention(queries=queries, heads=2), LayerNorm(), Dropout(0.1), Dense(**STANDARD)])
    hkm.save(hkm.NetworkFeatures(network, width=6, normalize=False, input_shape=(4, 2)).fit(X), tmp_path / "a.hkm")
    features = hkm.load(tmp_path / "a.hkm")
    np.testing.assert_allclose(features.transform(X), finite.features(features.network_, X), atol=1e-4)
    layer = features.network_[0]
    q, k, v = (
        torch.tensor(finite.apply(part, X)).unflatten(2, (2, 3)).transpose(1, 2)
        for part in (layer.queries or layer.keys, layer.keys, layer.values)
    )
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=None if queries else 1 / 3)
    module = hkm.torch.to_module(Network([layer]), X.shape[1:])
    torch.testing.assert_close(module(BATCH), expected.transpose(2, 3).flatten(1, 2))
    assert hkm.torch.from_module(module) == Network([layer])


def test_a_function_of_numpy_arrays_alone_is_refused_by_name():
    with pytest.raises(hkm.InputError, match=r"Elementwise\(sin\) has no PyTorch reading.*torch_function"):
        hkm.torch.to_module(Network([Dense(), L.Elementwise(np.sin)]), (2,))
    module = hkm.torch.to_module(Network([L.Elementwise(lambda s: s / (1 + abs(s)))]), (2,))
    assert module(torch.tensor([[1.0, -3.0]])).tolist() == [[0.5, -0.75]]


@pytest.mark.parametrize("middle", [[], [Attention(heads=2)]])
def test_a_device_gives_the_same_kernel_and_features(middle):
    own = L.Elementwise(np.sin, torch_function=torch.sin)
    body = [Conv((2,), b_std=0.2, **STANDARD), L.Elu(alpha=0.5), Dropout(0.2), LayerNorm(), *middle]
    network = Network([*body, Add([Dense(), own], [Dense(), L.Softplus()]), GlobalPool(), Dense(), L.Silu()])
    kernel, features = NetworkKernel(network, dtype="float64"), hkm.NetworkFeatures(network, width=8).fit(X)
    expected = kernel.both(X), features.transform(X)
    with hkm.resources(device="torch:cpu"):
        np.testing.assert_allclose(kernel.both(X), expected[0], rtol=1e-11)
        np.testing.assert_allclose(features.transform(X), expected[1], atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"elementwise_affine": False}])
def test_layer_norm_is_imported(options):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 5), torch.nn.LayerNorm(5, eps=0.1, **options))
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    expected = module(torch.from_numpy(X[0])).detach()
    np.testing.assert_allclose(finite.features(hkm.torch.from_module(module), X[0]), expected, atol=1e-5)
