import numpy as np
import pytest

from hkm.auto.scaler import Scaler
from hkm.runtime import byte_products
from hkm.runtime.byte_products import LARGEST, Segments
from hkm.runtime.simd import HAS_AVX2, HAS_VNNI


def rows(count, width, spread, seed):
    drawn = np.random.default_rng(seed).normal(size=(count, width)) * spread
    return np.clip(np.rint(drawn), -LARGEST, LARGEST).astype(np.int8)


@pytest.mark.parametrize(
    ("loop", "runs"), [(byte_products.avx2_products, HAS_AVX2), (byte_products.vnni_products, HAS_VNNI)]
)
@pytest.mark.parametrize("spread", [6, 22, 1000])  # sums that fit 16 bits, that only just do, and that do not
@pytest.mark.parametrize("width", [3, 130, 2501])
def test_the_compiled_loops_are_exact(loop, runs, spread, width):
    if not runs or byte_products.config.DISABLE_JIT:
        pytest.skip("this loop cannot run here")
    A, B = rows(523, width, spread, 0), rows(37, width, spread, 1)
    A[5], A[6], B[20] = LARGEST, -LARGEST, -LARGEST
    B[:5] = A[10:15]
    whole = Segments.of(np.ones(width))
    np.testing.assert_array_equal(byte_products._compiled(loop, A, B, whole), A.astype(np.int64) @ B.T)
    weighted = Segments.of(np.where(np.arange(width) < width // 3, 0.3, 0.007))
    for other in (A, B):
        expected = byte_products._plain(A, other, weighted)
        np.testing.assert_array_equal(byte_products._compiled(loop, A, other, weighted), expected)


@pytest.mark.parametrize("shares", [np.repeat([1.0, 0.2], [900, 1200]), np.linspace(1, 2, 2100)])
def test_a_scalers_gram_matrix_is_that_of_its_rows(shares):
    features = np.random.default_rng(0).standard_t(3, size=(700, 2100)).astype(np.float32)
    scaler = Scaler.fit(features, shares)
    kept = scaler.to_bytes(features)
    restored = scaler.from_bytes(kept, slice(None)).astype(np.float64)
    np.testing.assert_allclose(scaler.gram(kept), restored @ restored.T, atol=3e-6)
    assert np.mean((restored - scaler(features)) ** 2) < 0.003 * restored.var()
