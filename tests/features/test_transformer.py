import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import hkm
from hkm.layers import Conv, Dense, Flatten, Network, PatchNorm, Pool, Ramps, Relu

X = np.random.default_rng(0).normal(size=(70, 10, 10, 3)).astype(np.float32)
NETWORK = Network([PatchNorm(3), Dense(templates="data"), Ramps(), Pool(5), Conv(2), Relu(), Flatten()], group="d4")


@parametrize_with_checks([hkm.NetworkFeatures(Network([Dense(b_std=1), Relu()]), width=8), hkm.ZCA()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_no_bit_depends_on_the_threads():
    def features(threads, seed=0):
        with hkm.resources(threads=threads):
            return hkm.NetworkFeatures(NETWORK, width=24, random_state=seed).fit_transform(X)

    np.testing.assert_array_equal(features(1), features(3))
    assert not np.allclose(features(1), features(1, seed=1))


def test_a_row_depends_on_neither_its_batch_nor_the_budget():
    model = hkm.NetworkFeatures(NETWORK, width=24).fit(X)
    whole = model.transform(X)
    np.testing.assert_allclose(model.transform(X[37:38])[0], whole[37], atol=1e-6)
    with hkm.resources(memory="1MB"):
        np.testing.assert_allclose(model.transform(X), whole, atol=1e-6)


def test_given_templates_are_used_unscaled():
    network = Network([Dense(templates=[[1, 2], [-3, 0]], bias=[1, 1]), Relu()])
    assert hkm.NetworkFeatures(network, normalize=False).fit_transform([[1, 1]]).tolist() == [[4, 0]]
    np.testing.assert_allclose(hkm.NetworkFeatures(network).fit_transform([[1, 1]]), [[4 / 2**0.5, 0]], rtol=1e-6)


@pytest.mark.parametrize("source", ["data", "kmeans"])
def test_templates_from_data_point_along_it(source):
    rows = np.repeat([[3.0, 0, 0], [0, 0, -3.0]], 50, axis=0)
    templates = hkm.NetworkFeatures(Network([Dense(templates=source)]), width=2).fit(rows).network_[0].templates
    assert {tuple(row) for row in templates.round(5)} <= {(1, 0, 0), (0, 0, -1)}
    assert source == "data" or len(np.unique(templates, axis=0)) == 2


def test_zca_whitens():
    rows = np.random.default_rng(0).normal(size=(500, 4)) @ np.tri(4) + 7
    white = hkm.ZCA(shrink=1e-9).fit_transform(rows)
    np.testing.assert_allclose(white.T @ white / 500, np.eye(4), atol=1e-6)
    np.testing.assert_allclose(white.T @ rows, rows.T @ white, atol=1e-6)  # the root is the symmetric one


def test_channels_first_is_refused_until_it_is_confirmed():
    network, first = Network([Conv(1), Flatten()]), np.moveaxis(X, -1, 1)
    with pytest.raises(hkm.InputError, match="channels first"):
        hkm.NetworkFeatures(network).fit(first)
    assert hkm.NetworkFeatures(network, width=1, input_shape=(3, 10, 10)).fit_transform(first).shape == (70, 30)


def test_another_shape_is_refused():
    with pytest.raises(ValueError, match="10"):
        hkm.NetworkFeatures(NETWORK, width=8).fit(X).transform(X[:, :8, :8])
