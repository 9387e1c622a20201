"""The loop for signals against the definitions."""

import numpy as np
import pytest
from oracles import finite

import hkm
from hkm.features.plan import plan
from hkm.features.shifts import needed_group
from hkm.layers import *  # noqa: F403

# ruff: noqa: F405

ALL = Concat([Step()], [Relu()], [Winner(4)])


def bank(padding):
    return Concat(
        [Conv(9, padding=padding, width=68, b_std=1)],
        [Conv(4, padding=padding, dilation=3, width=8)],
        [Pool(7, 1, padding=padding, count_padding=False), Conv(5, padding=padding, dilation=11, width=12, b_std=0.2)],
    )


def fitted(layers, shape, group=None):
    X = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    network = Network(layers, group=group, spread=group is not None)
    return hkm.NetworkFeatures(network, width=20, normalize=False, input_shape=shape).fit(X), X


def check(layers, shape, group=None, *, any_length):
    model, X = fitted(layers, shape, group)
    assert plan(model.network_, shape).any_length == any_length
    np.testing.assert_allclose(model.transform(X), finite.features(model.network_, X), rtol=0, atol=2e-5)


@pytest.mark.parametrize("padding", ["same", "circular", "reflect"])
@pytest.mark.parametrize("pooling", [GlobalPool(), SmoothPool(4, sigma=0)], ids=str)
@pytest.mark.parametrize("shape", [(71, 2), (3, 1), (1, 3)], ids=str)
def test_a_bank_matches_its_definition(padding, pooling, shape):
    check([bank(padding), ALL, pooling], shape, any_length=True)


@pytest.mark.parametrize("group", ["reverse", "reverse+negate", "shifts", "shifts+reverse"])
def test_groups_give_the_mean_of_a_pass_per_transform(group):
    layers = [
        Concat(
            [bank("circular"), ALL, GlobalPool()],
            [Difference(padding="circular"), bank("circular"), Relu(), GlobalPool()],
        )
    ]
    check(layers, (13, 2), group, any_length=True)


@pytest.mark.parametrize(
    "layers",
    [
        [Difference(), Conv(3, padding="valid"), ALL, GlobalPool()],
        [Conv(3, stride=2), Step(), GlobalPool()],
        [Concat([Pool(3, 1, padding="same"), Conv(3)]), Relu(), GlobalPool()],
        [Concat([Conv(3, width=6)], [Conv(3, width=2)]), Winner(4), GlobalPool()],
        [Concat([Conv(3)], [Conv(3, padding="circular")]), Relu(), GlobalPool()],
        [Concat([Conv(3), Relu(), GlobalPool()], [Flatten(channels_first=True)])],
    ],
    ids=str,
)
def test_near_misses_take_the_general_path(layers):
    check(layers, (20, 2), "reverse", any_length=False)


def test_one_plan_serves_other_lengths_and_long_sums_stay_accurate():
    model, _ = fitted([Difference(), Conv(3, width=2, b_std=1), Relu(), SmoothPool(2, sigma=0)], (10, 1))
    x = np.random.default_rng(1).normal(size=400_001).astype(np.float32)
    conv = model.network_[1]
    maps = [np.correlate(np.diff(np.float64(x)), t[:, 0], "same") + b for t, b in zip(conv.templates, conv.bias)]
    expected = np.maximum(maps, 0).reshape(2, 2, -1).mean(axis=2).T
    np.testing.assert_allclose(plan(model.network_, (10, 1))(x[None, :, None])[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "layers",
    [
        [Conv(3), Relu(), GlobalPool()],
        [Difference(), Conv(3, padding="circular"), Relu(), GlobalPool()],
        [Pool(3, padding="circular"), Conv(3, padding="circular"), Relu(), GlobalPool()],
        [Conv(3, padding="circular"), Relu(), SmoothPool(2, sigma=0)],
    ],
    ids=str,
)
def test_shifts_are_still_averaged_over_where_the_layers_are_not_invariant(layers):
    assert needed_group(Network(layers, group="shifts"), (12, 1)) == Group("shifts")
    check(layers, (12, 1), "shifts", any_length=False)


def test_layers_refuse_shapes_that_do_not_suit_them():
    with pytest.raises(ValueError, match="multiple of 4"):
        Network([Winner(4)]).shapes((5, 6))
    with pytest.raises(ValueError, match="needs a signal"):
        Network([Difference()]).shapes((5, 5, 1))
