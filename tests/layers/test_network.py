import dataclasses
import pickle

import numpy as np
import pytest

import hkm
from hkm import layers
from hkm.layers import HW, Add, Concat, Conv, Dense, Flatten, GlobalPool, Mex, Network, Pool, Relu, Softmax, myrtle

NETWORKS = [
    myrtle(5),
    Network([HW(Dense(b_std=1), Relu(), "shifts", pool=Mex(np.inf))]),
    Network([Conv((3, 2)), Add([Relu(), Conv(3)], []), Pool(2, 1, mode=Softmax(2))], group="d4", spread=True),
    Network([Concat([Dense(templates=np.eye(2), bias=[1, 2])], [])], group=hkm.Group(permutations=[[0, 1], [1, 0]])),
]


@pytest.mark.parametrize("network", NETWORKS, ids=range(len(NETWORKS)))
def test_a_network_is_a_value(network):
    for copy in (Network.from_json(network.to_json()), pickle.loads(pickle.dumps(network))):
        assert copy == network
        assert hash(copy) == hash(network)
    assert [other == network for other in NETWORKS].count(True) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        network.group = None


@pytest.mark.parametrize("network", NETWORKS[:3:2], ids=range(2))
def test_what_is_printed_builds_the_network(network):
    assert eval(str(network), vars(layers)) == eval(repr(network), vars(layers)) == network


def test_shapes():
    network = Network([Conv(3, stride=2), Conv((3, 1), padding="valid", dilation=2, width=5), Pool(2), Flatten()])
    assert network.shapes((21, 10, 3), width=7) == [(11, 5, 7), (7, 5, 5), (3, 2, 5), (30,)]


@pytest.mark.parametrize(("depth", "convolutions"), [(5, 4), (7, 6), (10, 9)])
def test_myrtle(depth, convolutions):
    assert sum(isinstance(layer, Conv) for layer in myrtle(depth)) == convolutions


def test_three_axes_are_ambiguous_until_something_settles_them():
    with pytest.raises(hkm.InputError, match="grey images or signals"):
        Network([Conv(3)]).item_shape((9, 8, 4))
    assert Network([Conv((3, 3))]).item_shape((9, 8, 4)) == (8, 4, 1)
    assert Network([Conv(3)]).item_shape((9, 8, 4), (8, 4)) == (8, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Conv(0), "size"),
        (lambda: Conv(3, padding="full"), "padding"),
        (lambda: Pool(2, mode="median"), "mode"),
        (lambda: Network([Relu]), "Relu"),
        (lambda: Network([Relu(), HW(Dense(), Relu(), "flip")]), "come first"),
        (lambda: Network([GlobalPool(), Conv(3)]).shapes((8, 8, 1)), "Layer 1.*needs positions"),
        (lambda: Network([Conv(9, padding="valid")]).shapes((8, 8, 1)), "spans 9"),
        (lambda: Network([Add([Pool(2)], [])]).shapes((8, 8, 1)), "one shape"),
        (lambda: Network([], group="c4").shapes((8, 6, 1)), "square"),
        (lambda: Network.from_json('{"layers": [{"type": "Convv", "size": 3}]}'), "Did you mean 'Conv'"),
        (lambda: Network.from_json("[1, 2"), "not valid JSON"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(hkm.InputError, match=message):
        build()
