import numpy as np
import pytest

from hkm.runtime.simd import HAS_AVX2
from hkm.runtime.word_products import word_products

pytestmark = pytest.mark.skipif(not HAS_AVX2, reason="other processors multiply floats")


@pytest.mark.parametrize(("count", "others", "width"), [(1, 1, 1), (17, 245, 1027), (33, 7, 512)])
def test_products_match_float64(count, others, width):
    rng = np.random.default_rng(0)
    rows = np.float32(rng.normal(size=(count, width)) * 10.0 ** rng.integers(-9, 9, (count, 1)))
    rows[1:2] = 0
    weights, kept = np.float32(rng.random(width)), rng.integers(-127, 128, (others, width), np.int8)
    weighted = np.float64(rows) * weights
    errors = word_products(rows, weights, kept) - weighted @ kept.T
    assert np.all(np.abs(errors) <= 1e-4 * np.abs(weighted).max(axis=1)[:, None] * np.linalg.norm(kept, axis=1))


def test_the_largest_sums_do_not_overflow():
    ones = np.ones((1, 2048), np.float32)
    assert word_products(ones, ones[0], np.full((1, 2048), -127, np.int8)) == pytest.approx(-127 * 2048)
