import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import hkm
from hkm import HVQ, InputError


@pytest.fixture(scope="module")
def digits():
    return load_digits().images[:600]


def test_four_vectors_decode_exactly_from_n_plus_eight_numbers():
    a, b = np.random.default_rng(0).standard_normal((2, 50))
    X = np.array([np.r_[first, second] for first in (a, b) for second in (a, b)])
    model, flat = HVQ(code_bytes=1).fit(X), HVQ(code_bytes=1, levels=1).fit(X)
    assert_array_equal(model.decode(model.encode(X)), X)
    assert model.parts_.size + model.spellings_[0].size == 108
    assert (model.codebook_bytes_, flat.codebook_bytes_) == (100 * 8 + 8, 400 * 8)


def test_three_levels_find_the_smallest_parts():
    rng = np.random.default_rng(0)
    pairs = rng.standard_normal((3, 5))[rng.integers(0, 3, (6, 2))].reshape(6, 10)
    X = pairs[rng.integers(0, 6, (200, 4))].reshape(200, 40)
    model = HVQ(code_bytes=2, levels=3).fit(X)
    assert model.parts_.shape == (3, 5)
    assert_array_equal(model.decode(model.encode(X)), X)


def test_one_level_is_k_means(digits):
    X = digits.reshape(600, -1)
    model = HVQ(code_bytes=1, levels=1, words=20).fit(X)
    assert -model.score(X) == pytest.approx(KMeans(20, random_state=0).fit(X).inertia_ / X.size, rel=0.06)
    squares = ((X[:, None] - model.parts_[0].astype(float)) ** 2).sum(axis=2)
    assert_array_equal(model.encode(X)[:, 0], squares.argmin(axis=1))


def test_spelling_saves_bytes_at_little_cost(digits, tmp_path):
    flat, spelled = (HVQ(code_bytes=4, levels=levels, words=64, parts=128).fit(digits[:500]) for levels in (1, 2))
    assert spelled.codebook_bytes_ <= flat.codebook_bytes_ / 4
    assert -spelled.score(digits[500:]) < -1.15 * flat.score(digits[500:])
    hkm.save(spelled, tmp_path / "model.hkm")
    assert sum(array.nbytes for array in load_file(tmp_path / "model.hkm").values()) == spelled.codebook_bytes_


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize(
    ("shape", "code_bytes", "input_shape"),
    [((13,), 4, None), ((3,), 16, None), ((7, 5), 7, None), ((6, 9, 3), 4, None), ((11, 2), 3, (11, 2))],
)
def test_every_number_of_an_awkward_shape_is_coded(shape, code_bytes, input_shape, levels):
    X = np.random.default_rng(0).standard_normal((3, *shape)) + 1e6
    model = HVQ(code_bytes=code_bytes, levels=levels, parts=2000, input_shape=input_shape).fit(X)
    codes = model.encode(X)
    assert (codes.shape, codes.dtype) == ((3, code_bytes), np.uint8)
    assert_allclose(model.decode(codes), X, atol=1e-6, rtol=0)


def test_units_and_offsets_do_not_matter(digits):
    errors = [-HVQ(code_bytes=4, words=16).fit(X).score(X) for X in (digits, 1e6 * digits + 1e12)]
    assert errors[1] == pytest.approx(1e12 * errors[0], rel=0.05)


def test_soft_assignments_tend_to_the_table(digits):
    model = HVQ(code_bytes=4, words=16).fit(digits)
    assert_allclose(model.soft_encode(digits, 1e-200), np.eye(16)[model.encode(digits)])
    assert_allclose(model.soft_encode(digits, 1e9), 1 / 16)
    corners = model.decode(np.arange(16)[:, None].repeat(4, axis=1))[:, :4, :4]
    units = np.exp(-((digits[0, :4, :4] - corners) ** 2).sum(axis=(1, 2)) / (2 * 9**2))
    assert_allclose(model.soft_encode(digits[:1], 9)[0, 0], units / units.sum())


def test_threads_change_nothing(digits):
    with hkm.resources(threads=1):
        alone = HVQ(code_bytes=4, words=16, parts=16).fit(digits)
    with hkm.resources(threads=3):
        assert_array_equal(HVQ(code_bytes=4, words=16, parts=16).fit(digits).parts_, alone.parts_)


def test_mistakes_are_named(digits):
    model = HVQ(code_bytes=4, words=8).fit(digits[:50])
    with pytest.raises(InputError, match="from 0 to 7"):
        model.decode([[0, 1, 2, 8]])
    with pytest.raises(InputError, match=r"\(n, 4\)"):
        model.decode([[0, 1]])
    with pytest.raises(InputError, match=r"shape \(8, 8\)"):
        model.encode(digits[:, :, :4])
    with pytest.raises(InputError, match="at most 256"):
        HVQ(words=300).fit(digits)
