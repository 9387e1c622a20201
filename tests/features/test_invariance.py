"""Stacks of HW modules are invariant under the conditions in docs/networks.md, and not when one is broken."""

import numpy as np
import pytest

import hkm
from hkm.layers import HW, Conv, Dense, Flatten, GlobalPool, Mex, Network, Pool, Relu, SmoothPool, Softmax

D4 = hkm.Group("d4")


def images(side, count=4):
    return np.random.default_rng(0).normal(size=(count, side, side, 2)).astype(np.float32) ** 3


def change(function, X, group=D4):
    """The largest relative change of `function` under an element of the group."""
    plain = function(X)
    moved = (function(group.act(X, element)) for element in range(group.order(X.shape[1:])))
    return max(np.abs(each - plain).max() for each in moved) / np.abs(plain).max()


def change_of(layers, side, under=D4, **options):
    X = images(side)
    return change(hkm.NetworkFeatures(Network(layers, **options), width=8).fit(X).transform, X, under)


def module(size=3, **window):
    return HW(Conv(size, b_std=0.5, **window), Relu(), "d4")


@pytest.mark.parametrize(
    ("side", "size", "stride", "padding"),
    [(28, 3, 1, 1), (28, 4, 1, 0), (29, 3, 2, 1), (28, 4, 2, 1), (28, 2, 2, 0), (7, 3, 2, 0)],
)
def test_centred_windows_keep_invariance(side, size, stride, padding):
    assert change_of([module(size, stride=stride, padding=padding), module(), GlobalPool()], side) < 1e-5


@pytest.mark.parametrize(
    ("side", "layers"),
    [
        (28, [module(3, stride=2, padding=1), GlobalPool()]),
        (7, [module(), Pool(2), GlobalPool()]),
        (28, [module(4, padding="same"), GlobalPool()]),
        (8, [module(), SmoothPool(2), Flatten()]),
        (8, [module(), Conv(3), Relu(), GlobalPool()]),
    ],
    ids=["stride", "odd pooling", "even window", "flat grid", "plain convolution"],
)
def test_controls_break_it_until_the_network_has_the_group(side, layers):
    assert change_of(layers, side) > 1e-3
    assert change_of(layers, side, group="d4") < 1e-5


@pytest.mark.parametrize("pool", ["mean", "sum", "max", Softmax(4), Softmax(2, printed=True), Mex(3.0)], ids=str)
@pytest.mark.parametrize("group", ["d4", "shifts"])
def test_the_papers_module_is_invariant_under_every_pooling(pool, group):
    assert change_of([HW(Dense(b_std=1), Relu(), group, pool=pool)], 5, hkm.Group(group)) < 1e-5


def test_circular_padding_gives_invariance_to_shifts_and_zeros_do_not():
    shifts = hkm.Group("shifts")
    assert change_of([Conv(3, padding="circular"), Relu(), GlobalPool()], 5, shifts) < 1e-5
    assert change_of([Conv(3), Relu(), GlobalPool()], 5, shifts) > 1e-2


@pytest.mark.parametrize("side", [5, 6])
def test_whitening_keeps_invariance_only_if_it_knows_the_group(side):
    X = images(side, 200)
    features = hkm.NetworkFeatures(Network([module(), GlobalPool()]), width=8).fit(X)

    def after(whiten):
        return change(lambda X: features.transform(whiten(X)), X[:4])

    zca = hkm.ZCA(group="d4").fit(X)
    axes = np.linalg.eigh(zca.matrix_)[1]
    assert after(zca.transform) < 1e-5
    assert after(hkm.ZCA().fit(X).transform) > 1e-2
    assert after(lambda X: (zca.transform(X).reshape(len(X), -1) @ axes).reshape(X.shape)) > 1e-2  # PCA coordinates
