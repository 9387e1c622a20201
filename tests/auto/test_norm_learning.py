import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hkm.auto.table import norm_learning
from hkm.auto.table.kernel import MixedLaplace
from hkm.auto.table.norm import NormFamily
from hkm.auto.table.norm_loss import batch_loss
from hkm.auto.table.norm_shrinking import shrunk
from hkm.machines.classification import Classification
from hkm.machines.regression import Regression


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("split", [3, 7])
def test_the_kernel_is_its_formula(dtype, tolerance, split):
    A, B = np.split(np.random.default_rng(0).normal(0, 0.3, (100, 7)).astype(dtype), [31])
    distances = cdist(A[:, :split], B[:, :split]) + np.abs(A[:, None, split:] - B[:, split:]).sum(axis=2)
    np.testing.assert_allclose(MixedLaplace(split)(A, B), np.exp(-distances), atol=tolerance)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_left_out_error_is_that_of_refitting(grouped):
    random = np.random.default_rng(0)
    X, y, groups = random.normal(size=(12, 2)), random.normal(size=(12, 1)), np.arange(12) // (3 if grouped else 1)
    C = np.exp(-cdist(X, X)) + 1 + 0.1 * np.eye(12)
    residuals = [
        y[out] - C[out][:, ~out] @ np.linalg.solve(C[~out][:, ~out], y[~out])
        for out in np.unique(groups)[:, None] == groups
    ]
    loss = batch_loss(C, Regression(y, groups=groups if grouped else None), 0.0, 1.0, None)
    assert loss.error == pytest.approx(np.mean(np.vstack(residuals) ** 2))


@pytest.mark.parametrize(
    ("classify", "likelihood", "grouped"), [(True, 0.5, False), (True, 0, True), (False, 1, False), (False, 0, True)]
)
def test_gradients_match_finite_differences(classify, likelihood, grouped):
    random = np.random.default_rng(1)
    X = np.column_stack([random.normal(size=(30, 3)), np.eye(2)[random.integers(2, size=30)]])
    X[1] = X[0]
    targets = np.eye(3)[random.integers(3, size=30)] if classify else random.normal(size=(30, 2))
    task = (Classification if classify else Regression)(
        targets, random.uniform(0.5, 2, 30), np.arange(30) // 3 if grouped else None
    )
    family = NormFamily(X, np.array([0, 1, 2, 3, 3]), 0)
    given = {name: random.normal(0, 0.1, part.shape) for name, part in norm_learning.start(family).items()}
    rows = family.norm(given).place(X)

    def at(parameters):
        return norm_learning.batch_gradient(family, parameters, rows, task, likelihood, 1.0)

    for name, gradient in at(given)[1].items():
        step = 1e-6 * random.normal(size=gradient.shape)
        ahead, behind = (at(given | {name: given[name] + sign * step})[0].value for sign in (1, -1))
        assert np.vdot(gradient, step) == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=1e-13), name


@pytest.mark.parametrize(("favoured", "share"), [(0, 1.0), (1, 0.2)])
def test_a_norm_is_shrunk_only_if_it_misleads(favoured, share):
    X = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float32)
    task, family = Regression(np.sin(3 * X[:, :1]).astype(float)), NormFamily(X, np.arange(6), 0)
    given = norm_learning.start(family) | {"column": np.where(np.arange(6) == favoured, 1.0, -1.0)}
    found = shrunk(family, given, X[:300], task[:300], X[300:], task[300:])
    np.testing.assert_allclose(found["column"], share * given["column"])
