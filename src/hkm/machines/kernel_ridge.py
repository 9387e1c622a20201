"""Kernel ridge as scikit-learn estimators."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.data.copies import copied_examples
from hkm.kernels.base import Kernel, check_kernel
from hkm.kernels.distances import median_distance
from hkm.kernels.elementary import Gaussian, Linear
from hkm.machines.copies import first_alike, with_copies_grouped, with_repeats_grouped
from hkm.machines.nystrom import Keeper
from hkm.machines.posterior import ExactPosterior, SpanPosterior
from hkm.machines.ridge import (
    check_alpha,
    counted_rows,
    normal_equations,
    ridge_from_features,
    ridge_from_gram,
    ridge_from_kernel,
)
from hkm.machines.solution import Solution, kernel_scores, linear_scores
from hkm.machines.supervised import Classifier, Regressor
from hkm.machines.task import LeftOut, Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.resources import check_room
from hkm.runtime.sampling import seed_of

_FLOATS = (np.float64, np.float32)
_LEAST_FLOAT32_ALPHA = 1e-4  # of the kernel's diagonal: a smaller penalty is lost in float32's rounding
_CHECKED_ROWS = 200  # of a precomputed matrix, enough to notice one that is not a kernel's
_ROUNDING = 1e-6  # of its diagonal: the squared distance that rounding leaves between equal inputs
_ASYMMETRY = 1e-3  # of its largest entry, far more than rounding leaves


class _KernelRidge(BaseEstimator):
    _task: Callable[..., Any]
    _calibrate: Callable[[Task, LeftOut], None]

    def __init__(
        self,
        *,
        kernel: Kernel | str | None = None,
        alpha: float | str = "auto",
        centers: int | ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.centers = centers
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Solve for the coefficients, having chosen the penalty if it is "auto".

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Inputs that the kernel takes, or the (n, n) matrix of a precomputed one.
        y : array-like of shape (n,) or (n, outputs)
            The labels of a classifier, or the targets of a regressor.
        sample_weight : array-like of shape (n,), default=None
            The w_i.
        groups : array-like of shape (n,), default=None
            Examples with one value here are left out together.

        Returns
        -------
        self
        """
        inputs = validate_data(self, read_whole(X), dtype=_FLOATS, allow_nd=True, ensure_min_samples=2)
        task = self._task(y, len(inputs), sample_weight, groups)
        self._fit(inputs, task)
        return self

    def _fit(self, X: np.ndarray, task: Task, keep: Keeper | None = None) -> Solution:
        solution = self._solve(X, task, keep)
        self.input_shape_, self.alpha_, self.solver_ = X.shape[1:], solution.alpha, solution.solver
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.centers_ = None if solution.centers is None else solution.centers.copy()
        self._calibrate(task, solution.left_out)
        return solution

    def _solve(self, X: np.ndarray, task: Task, keep: Keeper | None) -> Solution:
        alpha, seed = check_alpha(self.alpha), seed_of(self.random_state)
        if self._precomputed:
            _check_gram(X, self.centers)
            check_room(f"Factoring a kernel matrix of {len(X):,} rows", X.nbytes, "use fewer")
            self.kernel_: Kernel | str = "precomputed"
            inputs = first_alike(X, _ROUNDING * np.median(np.abs(X.diagonal())))
            task = with_copies_grouped(task, copied_examples(inputs, task.targets))
            return ridge_from_gram(X, task, self.alpha, seed=seed)
        task = with_repeats_grouped(task, X)
        if self.kernel is None:
            kernel: Kernel = Gaussian(median_distance(X.reshape(len(X), -1)[task.row_weights > 0]))
        else:
            kernel = clone(check_kernel(self.kernel))
        self.kernel_ = kernel
        if type(kernel) is Linear and self.centers is None:
            return ridge_from_features(X.reshape(len(X), -1), task, self.alpha, seed=seed)
        if alpha is not None and X.dtype == np.float32 and alpha < _LEAST_FLOAT32_ALPHA * kernel.diag(X[:4]).mean():
            X = X.astype(np.float64)
        return ridge_from_kernel(kernel, X, task, self.alpha, centers=self.centers, seed=seed, keep=keep)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "coef_")
        inputs = validate_data(self, X, dtype=_FLOATS, allow_nd=True, reset=False)
        if inputs.shape[1:] != self.input_shape_:
            raise InputError(f"The model was fitted on inputs of shape {self.input_shape_}; got {inputs.shape[1:]}.")
        return inputs

    @in_parts
    def _scores(self, X: ArrayLike) -> np.ndarray:
        inputs = self._checked(X)
        if isinstance(self.kernel_, Kernel) and self.centers_ is not None:
            return kernel_scores(self.kernel_, inputs, self.centers_, self.coef_, self.intercept_, "Predicting")
        return linear_scores(inputs.reshape(len(inputs), -1), self.coef_, self.intercept_, "Predicting")

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        return tags


@stored
class KernelRidgeRegressor(_KernelRidge, Regressor):
    """f(x) = Σ c_j k(x, z_j) + b, minimising Σ w_i |y_i - f(x_i)|² + alpha |f - b|².

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        One from `hkm.kernels`. None is a Gaussian at the median distance between the training inputs.
    alpha : float or "auto", default="auto"
        The penalty on the summed loss. "auto" takes that of least left-out squared error.
    centers : int, array-like of shape (m, ...) or None, default=None
        The z_j: a number of training inputs to draw, an array of inputs, or None for all the training inputs.
    random_state : int, RandomState or None, default=0
        Seeds the hold-out and the drawn centres.

    Attributes
    ----------
    kernel_ : Kernel or "precomputed"
        The kernel that was used.
    alpha_ : float
        The penalty that was used.
    solver_ : str
        "direct", "cg", "nystrom", "nystrom-cg" or "primal", as the size and the memory budget called for.
    centers_ : ndarray of shape (m, ...) or None
        The z_j. None for a precomputed kernel, and for `Linear()` without centres.
    coef_ : ndarray of shape (m, outputs)
        The c_j. For `Linear()` without centres there is a row for each input column.
    intercept_ : ndarray of shape (outputs,)
        The b.
    validation_score_ : float
        The left-out R².

    Examples
    --------
    >>> X = np.linspace(0, 3, 20)[:, None]
    >>> model = KernelRidgeRegressor(kernel=Gaussian(1.0), alpha=1e-3).fit(X, np.sin(X[:, 0]))
    >>> mean, std = model.predict([[1.5], [9.0]], return_std=True)
    >>> print(mean[0].round(2), std[1] > 10 * std[0])
    1.0 True
    """

    def predict(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """The estimates f(x) and, if asked, how uncertain they are.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Inputs, or a precomputed kernel's values against the training inputs.
        return_std : bool, default=False
            Whether to return the deviations too. The first such call factors a matrix, as `fit` did.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, outputs)
            Shaped like the rows of `y`.
        std : ndarray of the same shape
            Only with `return_std`. The posterior deviation of f(x), without the noise of an observation, under the
            Gaussian process whose mean this is. Its amplitude is fitted, so `std` has the units of `y`.
        """
        mean = super().predict(X)
        return (mean, np.sqrt(self._variances(X)).reshape(mean.shape)) if return_std else mean

    def _fit(self, X: np.ndarray, task: Task, keep: Keeper | None = None) -> Solution:
        in_span: list[SpanPosterior] = []
        solution = super()._fit(X, task, in_span.append)
        self.posterior_: ExactPosterior | SpanPosterior | None = None
        if in_span:
            self.posterior_ = replace(in_span[0], centers=self.centers_)
        elif isinstance(self.kernel_, Kernel) and self.centers_ is not None:
            self.posterior_ = ExactPosterior.of_kernel(self.kernel_, self.centers_, task[counted_rows(task)], solution)
        elif isinstance(self.kernel_, Kernel):
            self.posterior_ = _linear_posterior(self.kernel_, X.reshape(len(X), -1), task, solution)
        return solution

    @in_parts
    def _variances(self, X: ArrayLike) -> np.ndarray:
        if not isinstance(self.kernel_, Kernel):
            raise InputError(
                "return_std needs k(x, x), which a precomputed matrix does not hold. Pass the kernel and the inputs."
            )
        if (posterior := getattr(self, "posterior_", None)) is None:
            raise InputError("This model was saved by an hkm that did not keep what return_std needs. Refit it.")
        return posterior.variance(self._checked(X))


@stored
class KernelRidgeClassifier(_KernelRidge, Classifier):
    """`KernelRidgeRegressor` on one-hot targets. Its probabilities are a softmax of the scores.

    Parameters
    ----------
    kernel : Kernel, "precomputed" or None, default=None
        One from `hkm.kernels`. None is a Gaussian at the median distance between the training inputs.
    alpha : float or "auto", default="auto"
        The penalty on the summed loss. "auto" takes that of least left-out log-loss.
    centers : int, array-like of shape (m, ...) or None, default=None
        The z_j: a number of training inputs to draw, an array of inputs, or None for all the training inputs.
    class_weight : "balanced", dict or None, default=None
        A factor on the weights of each class.
    random_state : int, RandomState or None, default=0
        Seeds the hold-out and the drawn centres.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    kernel_ : Kernel or "precomputed"
        The kernel that was used.
    alpha_ : float
        The penalty that was used.
    solver_ : str
        "direct", "cg", "nystrom", "nystrom-cg" or "primal", as the size and the memory budget called for.
    centers_ : ndarray of shape (m, ...) or None
        The z_j. None for a precomputed kernel, and for `Linear()` without centres.
    coef_ : ndarray of shape (m, classes)
        The c_j. For `Linear()` without centres there is a row for each input column.
    intercept_ : ndarray of shape (classes,)
        The b.
    validation_score_ : float
        The left-out accuracy.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> KernelRidgeClassifier().fit(X, np.where(X[:, 0] > 0, "high", "low")).predict([[-0.5], [0.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        *,
        kernel: Kernel | str | None = None,
        alpha: float | str = "auto",
        centers: int | ArrayLike | None = None,
        class_weight: str | dict[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(kernel=kernel, alpha=alpha, centers=centers, random_state=random_state)
        self.class_weight = class_weight


def _linear_posterior(kernel: Kernel, X: np.ndarray, task: Task, solution: Solution) -> ExactPosterior | SpanPosterior:
    """From the rows themselves or from their normal matrix, whichever is smaller."""
    rows = counted_rows(task)
    if len(rows) <= X.shape[1] + 1:
        return ExactPosterior.of_wide_rows(kernel, X[rows], task[rows], solution)
    normal = normal_equations(X, task, X.dtype)
    normal.stream(rows)
    return SpanPosterior.of(kernel, normal, solution)


def _check_gram(K: np.ndarray, centers: object) -> None:
    if centers is not None:
        raise InputError("centers cannot be used with kernel='precomputed'. Pass the kernel itself and the inputs.")
    if K.shape != (len(K), len(K)):
        raise InputError(f"With kernel='precomputed', X must be a square kernel matrix; got shape {K.shape}.")
    step = 1 + len(K) // _CHECKED_ROWS
    if np.abs(K[::step] - K[:, ::step].T).max() > _ASYMMETRY * np.abs(K[::step]).max():
        raise InputError("With kernel='precomputed', X must be symmetric: the kernel between the training inputs.")
    if not K.diagonal().any() and K[::step].any():
        raise InputError(
            "With kernel='precomputed', X must hold similarities, but its diagonal is zero, as that of distances is. "
            "For distances D, pass np.exp(-D / scale)."
        )
