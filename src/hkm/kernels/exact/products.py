"""Where the recursion starts for inputs that it reads whole."""

from typing import Any

import numpy as np

from hkm.kernels.base import Kernel, Rows
from hkm.runtime.jit import jit

_NEARLY_PARALLEL = 0.999


class MeanProduct(Kernel):
    """The mean of x y over all cells.

    Later steps take the root of 1 - correlation. So where BLAS finds two inputs nearly parallel, the product is
    summed again as their own variances were, and duplicates have a correlation of exactly 1.
    """

    def prepare(self, X: np.ndarray) -> Rows:
        rows = np.require(X.reshape(len(X), -1), requirements=["C", "W"])
        return Rows((rows, _variances(rows)))

    def block(self, A: Rows, B: Rows) -> np.ndarray:
        (left, left_variances), (right, right_variances) = A.parts, B.parts
        products = left @ right.T
        _finish(products, left, right, np.sqrt(left_variances), np.sqrt(right_variances))
        return products

    def block_diag(self, A: Rows) -> np.ndarray:
        return A.parts[1]

    def cost(self, A: Rows) -> float:
        return 2.0 * A.parts[0].shape[1]


@jit()
def _mean_product(a: Any, b: Any) -> float:
    total = 0.0
    for k in range(len(a)):
        total += np.float64(a[k]) * b[k]
    return total / len(a)


@jit()
def _variances(rows: Any) -> Any:
    variances = np.empty(len(rows), rows.dtype)
    for i in range(len(rows)):
        variances[i] = _mean_product(rows[i], rows[i])
    return variances


@jit()
def _finish(products: Any, A: Any, B: Any, a_deviations: Any, b_deviations: Any) -> None:
    share = products.dtype.type(1 / A.shape[1])
    for i in range(len(A)):
        row, bound, any_near = products[i], products.dtype.type(_NEARLY_PARALLEL * a_deviations[i]), False
        for j in range(len(B)):
            row[j] *= share
            any_near |= abs(row[j]) > bound * b_deviations[j]
        for j in range(len(B) if any_near else 0):
            if abs(row[j]) > bound * b_deviations[j]:
                row[j] = _mean_product(A[i], B[j])
