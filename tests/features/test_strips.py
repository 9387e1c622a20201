"""Winograd's filtering against the direct convolution."""

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm.features.plan import plan
from hkm.features.strips import Strips
from hkm.layers import Abs, Conv, GlobalPool, Network, Pool, Relu, SmoothPool


def fitted(layers, X, width):
    model = hkm.NetworkFeatures(Network(layers), width=width, normalize=False).fit(X)
    assert any(isinstance(step, Strips) for step in plan(model.network_, X.shape[1:]).steps)
    return model


@pytest.mark.parametrize("width", [1, 17, 70])
@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((32, 32, 3), [Conv(5, padding="valid"), Relu(), Pool(7)]),
        ((19, 13, 2), [Conv(5, b_std=0.5), Abs(), GlobalPool()]),
        ((15, 22, 3), [Conv((5, 4), stride=(1, 2), padding="circular"), Relu(slope=0.1)]),
        ((23, 9, 8), [Conv(3, padding="reflect", b_std=1), Relu(), SmoothPool(3)]),
        ((16, 16, 6), [Conv(3), Relu(), Pool(2, mode="max"), Conv(5), Relu(), Pool(3, 2, padding="same")]),
    ],
    ids=str,
)
def test_strips_match_the_definition(shape, layers, width):
    X = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    model = fitted(layers, X, width)
    expected = finite.features(model.network_, X)
    np.testing.assert_allclose(model.transform(X), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_a_blank_patch_beside_bright_ones_is_exactly_zero():
    X = np.zeros((2, 20, 20, 3), np.float32)
    X[:, 9:11, 8:12] = np.random.default_rng(0).uniform(0, 255, (2, 2, 4, 3))
    model = fitted([Conv(5), Abs()], X, 20)
    np.testing.assert_array_equal(model.transform(X) == 0, finite.features(model.network_, X) == 0)


def test_an_image_gives_the_same_bits_in_any_batch():
    X = np.random.default_rng(0).normal(size=(7, 18, 18, 3)).astype(np.float32)
    model = fitted([Conv(5), Relu(), Pool(3)], X, 40)
    np.testing.assert_array_equal(model.transform(X), np.vstack([model.transform(image[None]) for image in X]))
