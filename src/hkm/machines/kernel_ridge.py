"""Kernel ridge as scikit-learn estimators."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.kernels.base import Kernel, check_kernel
from hkm.kernels.distances import median_distance
from hkm.kernels.elementary import Gaussian, Linear
from hkm.machines.ridge import check_alpha, ridge_from_features, ridge_from_gram, ridge_from_kernel
from hkm.machines.solution import Solution, kernel_scores, linear_scores
from hkm.machines.supervised import Classifier, Regressor
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.resources import check_room
from hkm.runtime.sampling import seed_of

_FLOATS = (np.float64, np.float32)
_LEAST_SINGLE = 1e-4  # of the kernel's diagonal: a smaller penalty is lost in float32's rounding


class _KernelRidge(BaseEstimator):
    _task: Any
    _calibrate: Any

    def __init__(
        self, *, kernel: Any = None, alpha: float | str = "auto", centers: Any = None, random_state: Any = 0
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.centers = centers
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Any:
        """Fit to inputs that the kernel takes. Those with one value in `groups` are left out together."""
        X = validate_data(self, read_whole(X), dtype=_FLOATS, allow_nd=True, ensure_min_samples=2)
        task = self._task(y, len(X), sample_weight, groups)
        solution = self._solve(X, task)
        self.input_shape_, self.alpha_, self.solver_ = X.shape[1:], solution.alpha, solution.solver
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.centers_ = None if solution.centers is None else solution.centers.copy()
        self._calibrate(task, solution.left_out)
        return self

    def _solve(self, X: np.ndarray, task: Task) -> Solution:
        alpha, seed = check_alpha(self.alpha), seed_of(self.random_state)
        if self._precomputed:
            _check_gram(X, self.centers)
            check_room(f"Factoring a kernel matrix of {len(X):,} rows", X.nbytes, "use fewer")
            self.kernel_: Any = self.kernel
            return ridge_from_gram(X, task, self.alpha, seed=seed)
        if self.kernel is None:
            self.kernel_ = Gaussian(median_distance(X.reshape(len(X), -1)[task.row_weights > 0]))
        else:
            self.kernel_ = clone(check_kernel(self.kernel))
        if type(self.kernel_) is Linear and self.centers is None:
            return ridge_from_features(X.reshape(len(X), -1), task, self.alpha, seed=seed)
        if alpha is not None and X.dtype == np.float32 and alpha < _LEAST_SINGLE * self.kernel_.diag(X[:4]).mean():
            X = X.astype(np.float64)
        return ridge_from_kernel(self.kernel_, X, task, self.alpha, centers=self.centers, seed=seed)

    @in_parts
    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, dtype=_FLOATS, allow_nd=True, reset=False)
        if X.shape[1:] != self.input_shape_:
            raise InputError(f"The model was fitted on inputs of shape {self.input_shape_}; got {X.shape[1:]}.")
        if isinstance(self.kernel_, Kernel) and self.centers_ is not None:
            return kernel_scores(self.kernel_, X, self.centers_, self.coef_, self.intercept_, "Predicting")
        return linear_scores(X.reshape(len(X), -1), self.coef_, self.intercept_, "Predicting")

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags


@stored
class KernelRidgeRegressor(_KernelRidge, Regressor):
    """f(x) = Σ c_j k(x, z_j) + b, minimising Σ w_i |y_i - f(x_i)|² + alpha |f - b|².

    `kernel` is one from `hkm.kernels`, "precomputed", or None for a Gaussian at the median distance. `alpha="auto"`
    takes the penalty of least left-out error. The z_j are the training inputs, unless `centers` gives an array of them
    or a number to draw. `solver_` names the method that the size and the memory budget called for.
    """


@stored
class KernelRidgeClassifier(_KernelRidge, Classifier):
    """`KernelRidgeRegressor` on one-hot targets, with the penalty chosen by left-out log-loss.

    `class_weight` is "balanced" or a dict from class to weight.
    """

    def __init__(
        self,
        *,
        kernel: Any = None,
        alpha: float | str = "auto",
        centers: Any = None,
        class_weight: Any = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(kernel=kernel, alpha=alpha, centers=centers, random_state=random_state)
        self.class_weight = class_weight


def _check_gram(K: np.ndarray, centers: Any) -> None:
    if centers is not None:
        raise InputError("centers cannot be used with kernel='precomputed'. Pass the kernel itself and the inputs.")
    if K.shape != (len(K), len(K)):
        raise InputError(f"With kernel='precomputed', X must be a square kernel matrix; got shape {K.shape}.")
    step = 1 + len(K) // 200
    if np.abs(K[::step] - K[:, ::step].T).max() > 1e-3 * np.abs(K[::step]).max():
        raise InputError("With kernel='precomputed', X must be symmetric: the kernel between the training inputs.")
    if not K.diagonal().any() and K[::step].any():
        raise InputError(
            "With kernel='precomputed', X must hold similarities, but its diagonal is zero, as that of distances is. "
            "For distances D, pass np.exp(-D / scale)."
        )
