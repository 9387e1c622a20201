"""Any JSON gives a network that computes, or a clear error."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import hkm
from hkm.kernels import NetworkKernel
from hkm.layers import *  # noqa: F403

# ruff: noqa: F405

X = np.random.default_rng(0).normal(size=(3, 6, 6, 2))
SEEDS = [
    Network([Conv(3, b_std=0.1), Relu(), Pool(2), Add([Conv(1)], [Dense()]), Cos(1, 1, 0), GlobalPool()], group="flip"),
    Network([HW(Conv(3), Relu(), "c4", pool=Softmax(2)), Concat([SmoothPool(2)], [Pool(3, mode=Mex(1))]), Flatten()]),
    Network([PatchNorm(2), Dense(templates=np.eye(8)), Ramps(), Root(), Radial(1)], group="d4", spread=True),
]
WORDS = [
    "Conv",
    "Relu",
    "Group",
    "array",
    "dict",
    "float",
    "scalar",
    "list",
    "Gaussian",
    "max",
    "same",
    "shifts",
    "nan",
]
ATOMS = st.sampled_from([None, True, 0, 1, 2, -1, 7, 0.5, 10**12, 10**400, 1e308, "", *WORDS])
KEYS = st.sampled_from(["type", "size", "name", "items", "text", "layers", "shape", "dtype", "x"])
VALUES = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 8)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


@settings(max_examples=600)
@given(st.sampled_from(SEEDS), st.data(), VALUES | st.just(...))
def test_a_changed_description(seed, data, value):
    tree = json.loads(seed.to_json())
    everywhere = list(places(tree))
    holder, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    if value is ...:
        del holder[key]
    else:
        holder[key] = value
    try:
        network = Network.from_json(json.dumps(tree))
        assert Network.from_json(network.to_json()) == network
        with hkm.resources(memory="50MB"), np.errstate(all="ignore"):
            features = hkm.NetworkFeatures(network, width=4).fit_transform(X)
            assert features.shape == (3, np.prod(network.output_shape(X.shape[1:], width=4)))
            assert np.isfinite(features).all()
            assert np.isfinite(NetworkKernel(network)(X)).all()
    except hkm.InputError as error:
        assert len(str(error)) > 15
