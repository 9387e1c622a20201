"""Poolings against values worked out in high precision."""

import numpy as np
import pytest

import hkm
from hkm.layers import Mex, Softmax
from hkm.layers.modes import reduce

S = np.array([0.2, 0.5, 0.9])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        *zip((Softmax(n) for n in (1, 2, 10, 50)), (0.533333, 0.6875, 0.897993, 0.9)),
        *zip((Softmax(n, printed=True) for n in (1, 2, 10)), (0.533333, 0.239130, 9.546e-4)),
    ],
    ids=str,
)
def test_soft_max(mode, expected):
    assert reduce(mode, S, 0) == pytest.approx(expected, rel=1e-4)


def test_the_printed_soft_max_can_blow_up_where_the_lehmer_mean_refuses():
    assert reduce(Softmax(10, printed=True), np.array([-0.9, -0.5]), 0) == pytest.approx(179.02, abs=0.01)
    with pytest.raises(hkm.InputError, match="negative"):
        reduce(Softmax(10), np.array([-0.9, -0.5]), 0)


def test_the_lehmer_mean_of_zeros_and_of_huge_numbers():
    assert reduce(Softmax(3), np.zeros(4), 0) == 0
    assert reduce(Softmax(50), np.float32(S * 1e30), 0) == pytest.approx(0.9e30, rel=1e-5)


@pytest.mark.parametrize(
    ("xi", "expected"),
    [
        (1e-12, 0.5333333333333745),
        (1, 0.574687754956682),
        (-1, 0.493296235984734),
        (1e3, 0.898901387711332),
        (-1e3, 0.201098612288668),
        (0, 1.6 / 3),
        (np.inf, 0.9),
        (-np.inf, 0.2),
    ],
)
def test_mex(xi, expected):
    assert reduce(Mex(xi), S, 0) == pytest.approx(expected, abs=1e-14)
