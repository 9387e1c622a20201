"""An hkm kernel as one of scikit-learn's Gaussian processes."""

from functools import cached_property

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.gaussian_process import kernels

from hkm.kernels.base import Kernel, check_kernel
from hkm.kernels.elementary import Gaussian, Laplace


class ScikitKernel(kernels.Kernel):
    """Any hkm kernel, for `GaussianProcessRegressor` and `GaussianProcessClassifier`.

    It has no hyperparameters of its own to learn. Multiply it by a `ConstantKernel` and add a `WhiteKernel` to learn
    an amplitude and a noise; the matrix is computed once for all the steps of that search.

    Parameters
    ----------
    kernel : Kernel
        Those estimators take only flat rows, so a kernel of images or signals needs its `input_shape`.

    Examples
    --------
    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> process = GaussianProcessRegressor(ScikitKernel(Laplace(2.0))).fit([[0.0], [1.0]], [1.0, 3.0])
    >>> process.predict([[1.0]]).round(3)
    array([3.])
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The matrix k(x_i, y_j), in float64.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The inputs of the rows.
        Y : array-like of shape (m, d), default=None
            The inputs of the columns, if they are not `X`.
        eval_gradient : bool, default=False
            Whether to return the gradient in the hyperparameters too.

        Returns
        -------
        K : ndarray of shape (n, m)
        gradient : ndarray of shape (n, m, 0)
            Only with `eval_gradient`.
        """
        kernel = check_kernel(self.kernel)
        if not eval_gradient:
            return kernel(X, Y).astype(np.float64)
        # Only a search asks for gradients, and it asks about the same inputs at every step.
        question = joblib.hash((kernel, X, Y))
        if (matrix := self._latest.get(question)) is None:
            self._latest.clear()
            matrix = self._latest[question] = kernel(X, Y)
        return matrix.astype(np.float64), np.empty((*matrix.shape, 0))

    @cached_property
    def _latest(self) -> dict[str, np.ndarray]:
        return {}

    def __sklearn_clone__(self) -> "ScikitKernel":
        """A search may take a clone at each step, so clones share the latest matrix."""
        twin = type(self)(clone(self.kernel, safe=False))
        twin._latest = self._latest
        return twin

    def diag(self, X: ArrayLike) -> np.ndarray:
        """k(x_i, x_i), in float64."""
        return check_kernel(self.kernel).diag(X).astype(np.float64)

    def is_stationary(self) -> bool:
        """Whether the kernel is known to depend only on x - y."""
        return isinstance(self.kernel, Gaussian | Laplace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScikitKernel) and joblib.hash(self.kernel) == joblib.hash(other.kernel)

    def __repr__(self) -> str:
        return f"ScikitKernel({self.kernel!r})"

    def __getstate__(self) -> dict[str, Kernel]:
        return {"kernel": self.kernel}
