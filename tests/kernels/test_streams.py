"""The CPU's fused loops against the naive recursion, in each of their cases."""

import numpy as np
import pytest
from oracles import infinite

from hkm.kernels import NetworkKernel
from hkm.kernels.exact.streams import STREAM
from hkm.layers import Add, Conv, Flatten, GlobalPool, Network, Pool, Relu, myrtle

BLOCK = [Conv(3, w_std=1.3, b_std=0.2), Relu()]


@pytest.mark.parametrize(
    ("layers", "shape", "streams"),
    [  # for each stream, the channels of pixels that it multiplies, and whether it pools
        ([*BLOCK * 2, Pool(2), *BLOCK, GlobalPool()], (10, 10, 3), [(3, 0), (0, 1), (0, 0)]),
        ([*BLOCK * 2, Pool(2, mode="sum"), GlobalPool()], (7, 9, 1), [(1, 0), (0, 1)]),
        ([*BLOCK, Pool((2, 1)), GlobalPool()], (8, 6, 2), [(0, 1)]),
        ([*BLOCK * 2, Pool(2, 1), GlobalPool()], (6, 6, 3), [(3, 0), (0, 0)]),
        ([*[Conv(3, padding="circular"), Relu()] * 2, Pool(2), GlobalPool()], (6, 8, 3), [(3, 0), (0, 1)]),
        (
            [Conv(3, padding="valid"), Relu(), Conv(3, padding="reflect"), Relu(), Flatten()],
            (9, 8, 3),
            [(3, 0), (0, 0)],
        ),
        ([Add([*BLOCK, Conv(1)], [Conv(1)]), GlobalPool()], (6, 7, 3), [(0, 0)]),
    ],
)
def test_streams_give_the_naive_recursion(layers, shape, streams):
    network, X = Network(layers), np.random.default_rng(0).normal(size=(3, *shape))
    X[1, :4] = 0
    expected = np.array(infinite.kernels(network, X))
    for dtype, tolerance in (("float64", 1e-12), ("float32", 1e-5)):
        kernel = NetworkKernel(network, dtype=dtype)
        roles = kernel.prepare(X[:1]).engine.program.streams.roles
        assert roles[roles["kind"] == STREAM][["channels", "pooled"]].tolist() == streams
        both, paired = np.array(kernel.both(X, np.tile(X, (6, 1, 1, 1)))), kernel.diag(X)
        np.testing.assert_allclose(both, np.tile(expected, 6), rtol=tolerance)
        assert np.array_equal(kernel(X, np.tile(X, (6, 1, 1, 1))), both[0])
        assert np.array_equal(paired, both[0].diagonal())


def test_an_input_and_itself_have_a_correlation_of_one_after_pooling():
    """The variances come from the ordinary loops. Were they a few roundings off, the NTK would be off by their root."""
    X = np.random.default_rng(0).uniform(size=(16, 16, 16, 3)).astype(np.float32)
    X[:8] = X[:8, :1, :1]
    network = Network([*myrtle(10).layers[:-2], Flatten()])
    single, double = (NetworkKernel(network, kind="ntk", dtype=dtype).diag(X) for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single, double, rtol=5e-6)
