"""The loop that multiplies whole numbers, against the definitions."""

import pickle

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm.features import integers
from hkm.features.integers import IntegerMatch
from hkm.features.plan import plan
from hkm.layers import Dense, Flatten, GlobalPool, Network, PatchNorm, Pool, Ramps, Root, SmoothPool

pytestmark = pytest.mark.skipif(not integers.HAS_AVX2, reason="other processors multiply floats")

DENSE, ROOT = Dense(templates="data"), Root(floor=1e-3)
TWO_LAYERS = [PatchNorm(3), DENSE, Ramps(threshold=0.5), Pool(3), ROOT, PatchNorm(1), DENSE, Ramps(), GlobalPool()]


def fitted(layers, shape, group, width=20):
    X = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    network = Network(layers, group=group, spread=group is not None)
    return hkm.NetworkFeatures(network, width=width).fit(X).network_, X


def loops(compute):
    return sum(isinstance(step, IntegerMatch) for step in compute.steps)


@pytest.mark.parametrize(
    ("shape", "group", "width", "layers"),
    [
        ((12, 12, 3), "d4", 33, [PatchNorm(5), DENSE, Ramps(), Pool(2), SmoothPool(3, sigma=0.4), ROOT, Flatten()]),
        ((10, 10, 2), "c4", 64, [PatchNorm(4, stride=2), DENSE, Ramps(threshold=0), GlobalPool(), Root()]),
        ((7, 21, 1), "flips", 1, [PatchNorm(3, padding="same", dilation=2), DENSE, Ramps(threshold=0.5), Pool(3, 2)]),
        ((9, 14, 2), "flip", 20, [PatchNorm((2, 3), stride=(3, 2), padding="valid"), DENSE, Ramps(), SmoothPool(2)]),
        ((5, 5, 1), None, 8, [PatchNorm(1, padding="circular"), Dense(w_std=300), Ramps(), GlobalPool(mode="sum")]),
        ((9, 9, 3), "d4", 20, TWO_LAYERS),
    ],
    ids=str,
)
def test_whole_numbers_match_the_definition(shape, group, width, layers):
    network, X = fitted(layers, shape, group, width)
    compute, expected = plan(network, shape, integers=True), finite.features(network, X)
    assert loops(compute) == sum(isinstance(layer, Ramps) for layer in layers)
    np.testing.assert_allclose(compute(X).reshape(3, -1), expected.reshape(3, -1), atol=3e-4 * np.abs(expected).max())


@pytest.mark.parametrize("factor", [0, 1e-4, 1e8])
def test_faint_and_strong_images_keep_their_digits(factor):
    norm = PatchNorm(3, mean=np.zeros(9), matrix=np.eye(9))
    network, X = fitted([norm, DENSE, Ramps(), GlobalPool()], (8, 8, 1), None)
    expected = finite.features(network, factor * X)
    np.testing.assert_allclose(plan(network, (8, 8, 1), True)(factor * X), expected, atol=1e-4 * expected.max())


def test_an_image_gives_the_same_bits_in_any_batch_and_process():
    network, X = fitted(TWO_LAYERS, (9, 9, 3), "flip")
    compute = plan(network, (9, 9, 3), integers=True)
    copy = pickle.loads(pickle.dumps(compute))
    np.testing.assert_array_equal(compute(X), np.vstack([copy(image[None]) for image in X]))


def test_floats_are_kept_unless_asked_and_on_other_processors(monkeypatch):
    network, X = fitted(TWO_LAYERS, (9, 9, 3), "flip")
    plain = plan(network, (9, 9, 3))
    assert not loops(plain)
    monkeypatch.setattr(integers, "HAS_AVX2", False)
    np.testing.assert_array_equal(plan(network, (9, 9, 3), integers=True)(X), plain(X))


@pytest.mark.parametrize("first", [[PatchNorm(3, power=1), DENSE], [PatchNorm(3), Dense(b_std=1)]], ids=str)
def test_near_misses_multiply_floats(first):
    assert not loops(plan(fitted([*first, Ramps(), GlobalPool()], (6, 6, 1), None)[0], (6, 6, 1), integers=True))
