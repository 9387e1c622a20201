"""Fitting a radial network with moving centres and a learned norm: what its regressor and classifier share."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.data.copies import first_equal
from hkm.features.kmeans import kmeans
from hkm.kernels.distances import median_distance
from hkm.machines import descent
from hkm.machines.bases import BASES, BasisKernel
from hkm.machines.copies import with_repeats_grouped
from hkm.machines.objective import Objective, Parameters, project
from hkm.machines.regression import Regression
from hkm.machines.ridge import check_alpha, check_centers, counted_rows, ridge_from_kernel
from hkm.machines.solution import kernel_scores
from hkm.machines.task import Task
from hkm.runtime.blas import blas_threads
from hkm.runtime.errors import InputError, check_choice, check_count, check_number
from hkm.runtime.on_disk import in_parts, read_whole
from hkm.runtime.progress import stage
from hkm.runtime.resources import check_room
from hkm.runtime.sampling import RandomState, generator, seed_of, shuffle_rows

NORMS = ("scalar", "diagonal", "full")
_FLOATS = (np.float64, np.float32)
_TRAINING_ALPHA = 0.03  # light: it keeps the coefficients bounded while the centres move, and the final one is chosen
_WIDTHS = (0.7, 1.5, 3.0, 6.0)  # what W may make of the median distance, at the start
_DISTANCE_ROWS = 500  # enough for a median that is only the middle of those widths
_ROWS_PER_CLUSTER = 50  # k-means only gives a start, so a sample will do
_BYTES_PER_PARAMETER = 500  # mostly L-BFGS's history: 40 vectors of float64
_BYTES_PER_CENTER_PAIR = 64  # the normal equations, the penalty and their derivatives


class BaseHyperBF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _task: Callable[..., Any]  # these two come from `Classifier` or `Regressor`
    _calibrate: Callable[..., None]

    def __init__(
        self,
        *,
        centers: int | ArrayLike = 100,
        norm: str | int = "full",
        basis: str = "laplace",
        alpha: float | str = "auto",
        init: str = "kmeans",
        move_centers: bool = True,
        solver: str = "lbfgs",
        noise: float = 0.02,
        max_iter: int = 200,
        early_stopping: bool = True,
        random_state: RandomState = 0,
    ) -> None:
        self.centers = centers
        self.norm = norm
        self.basis = basis
        self.alpha = alpha
        self.init = init
        self.move_centers = move_centers
        self.solver = solver
        self.noise = noise
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn the centres and the norm, then solve for the coefficients on all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite numbers.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Class labels for a classifier, numeric targets for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the loss. Rows of weight zero are ignored.
        groups : array-like of shape (n_samples,), default=None
            Rows that share a value are held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        X = np.asarray(validate_data(self, read_whole(X), dtype=_FLOATS, ensure_min_samples=2))
        task, seed = self._task(y, len(X), sample_weight, groups), seed_of(self.random_state)
        if len(counted := counted_rows(task)) < len(task):
            X, task = X[counted], task[counted]
        self._check_parameters(X, task)
        task = with_repeats_grouped(task, X)
        self.mean_ = X.mean(axis=0, dtype=np.float64)
        factors = _inverse_spreads(X, same=self.norm == "scalar")
        rows = ((X - self.mean_) * factors).astype(np.float32)
        given = check_centers(self.centers, X).astype(np.float64) if np.ndim(self.centers) else None
        with blas_threads(1):
            objective, held = self._objectives(rows, task, seed)
            first = self._draw_centers(objective, seed) if given is None else (given - self.mean_) * factors
            start = self._start(objective, held, first, seed)
            best = self._descend(objective, held, start, seed)
            squares = np.mean(objective.input_gradients(best) ** 2, axis=0, dtype=np.float64) * rows.var(axis=0)
        self.feature_importances_ = squares / (squares.sum() or 1)
        spreads = 1 / np.where(factors > 0, factors, np.inf)
        # Adding only the move keeps given centres to the last digit where they did not move.
        starts = self.mean_ + first * spreads if given is None else given
        self.centers_ = starts + (best.centers - first) * spreads
        self.components_ = best.W * factors
        centers = self._project(self.centers_)
        solution = ridge_from_kernel(
            BasisKernel(self.basis), self._project(X), task, self.alpha, centers=centers, seed=seed
        )
        self.coef_, self.intercept_, self.alpha_ = solution.coef, solution.intercept, solution.alpha
        self._calibrate(task, solution.left_out)
        return self

    @in_parts
    def transform(self, X: ArrayLike) -> np.ndarray:
        """W (x - mean): coordinates in which the learned norm is the Euclidean one.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        ndarray of shape (n_samples, len(components_))
            As many columns as `X`, or as the rank of the norm where one was given.
        """
        return self._project(self._checked(X))

    @in_parts
    def _scores(self, X: ArrayLike) -> np.ndarray:
        # Wide bases have large coefficients that cancel, which float32 would turn into noise.
        rows, centers = self._project(self._checked(X).astype(np.float64)), self._project(self.centers_)
        return kernel_scores(BasisKernel(self.basis), rows, centers, self.coef_, self.intercept_, "Predicting")

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, dtype=_FLOATS, reset=False)

    def _project(self, X: np.ndarray) -> np.ndarray:
        with blas_threads():
            return project(X - self.mean_, self.components_).astype(X.dtype, copy=False)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_parameters(self, X: np.ndarray, task: Task) -> None:
        check_choice("basis", self.basis, BASES)
        check_choice("init", self.init, ("kmeans", "sample"))
        check_choice("solver", self.solver, ("lbfgs", "langevin"))
        check_number("noise", self.noise, least=0)
        check_count("max_iter", self.max_iter, least=0)
        for name in ("move_centers", "early_stopping"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False; got {getattr(self, name)!r}.")
        n, d = X.shape
        m = np.shape(self.centers)[0] if np.ndim(self.centers) else min(n, check_count("centers", self.centers))
        entries, free = self._norm_size(d)
        moving = m * d * self.move_centers
        needed = _BYTES_PER_PARAMETER * (entries + moving) + _BYTES_PER_CENTER_PAIR * m * m
        check_room(f"HyperBF with {m:,} centers and norm={self.norm!r}", needed)
        count = m * task.targets.shape[1] + moving + free
        if count > n:
            warnings.warn(
                f"This network has {count:,} parameters for {n:,} examples, so it may overfit. "
                "Fewer centers or a simpler norm would lower the count.",
                stacklevel=3,
            )

    def _norm_size(self, d: int) -> tuple[int, int]:
        """The entries of W, and their degrees of freedom: rotating W changes no distance."""
        if not isinstance(self.norm, str):
            rank = check_count("norm, as a rank,", self.norm, most=d)
            return rank * d, rank * d - rank * (rank - 1) // 2
        sizes = {"scalar": (1, 1), "diagonal": (d, d), "full": (d * d, d * (d + 1) // 2)}
        return sizes[check_choice("norm, unless it is a rank,", self.norm, NORMS)]

    def _objectives(self, rows: np.ndarray, task: Task, seed: int) -> tuple[Objective, Objective]:
        """For the rows to train on and for the hold-out, with targets of unit size."""
        alpha = check_alpha(self.alpha)
        alpha = _TRAINING_ALPHA if alpha is None else alpha / task.row_weights.mean()
        if task.weights is not None:
            task = replace(task, weights=task.weights / task.weights.mean())
        if isinstance(task, Regression):
            centred = task.targets - task.targets.mean(axis=0)
            task = replace(task, targets=centred / (centred.std() or 1))
        kept, held = task.split(task.hold_out_size, seed)
        kept = kept if self.early_stopping else np.arange(len(task))
        basis = BASES[self.basis]
        return Objective(rows[kept], task[kept], basis, alpha), Objective(rows[held], task[held], basis, alpha)

    def _draw_centers(self, objective: Objective, seed: int) -> np.ndarray:
        """Distinct rows, or the centres that k-means finds from a k-means++ start."""
        from sklearn.cluster import kmeans_plusplus  # slow to import, and no prediction needs it

        count = check_count("centers", self.centers)
        order = shuffle_rows(len(objective.X), seed, most=_ROWS_PER_CLUSTER * count)
        rows = objective.X[order]
        distinct = np.unique(first_equal(rows))
        if self.init == "sample" or len(distinct) <= count:
            return rows[distinct[:count]].astype(np.float64)
        weights = objective.task.row_weights[order]
        start, _ = kmeans_plusplus(rows, count, sample_weight=weights, random_state=seed)
        return kmeans(rows, start, generator(seed), weights=weights[:, None]).astype(np.float64)

    def _start(self, objective: Objective, held: Objective, centers: np.ndarray, seed: int) -> Parameters:
        """The round bases of the best width. A low-rank norm keeps the directions in which they vary most."""

        def best_width(W: np.ndarray) -> Parameters:
            W = W / median_distance(project(objective.strided(_DISTANCE_ROWS), W))
            fits = (Parameters(centers, width * W, objective.best_coef(centers, width * W)) for width in _WIDTHS)
            return min(fits, key=held.loss)

        start, d = best_width(np.ones(1)), centers.shape[1]
        if self.norm == "scalar":
            return start
        if isinstance(self.norm, str):
            return start._replace(W=start.W * (np.eye(d) if self.norm == "full" else np.ones(d)))
        gradients = np.vstack([objective.input_gradients(start), np.zeros((self.norm, d))])
        return best_width(randomized_svd(gradients, self.norm, random_state=seed)[2])

    def _descend(self, objective: Objective, held: Objective, start: Parameters, seed: int) -> Parameters:
        with stage("Training", self.max_iter) as advance:
            watch = descent.Watch(held if self.early_stopping else None, advance, start)
            if self.solver == "langevin":
                descent.langevin(objective, watch, self.max_iter, self.move_centers, self.noise, seed)
            elif self.max_iter:
                descent.lbfgs(objective, watch, self.max_iter, self.move_centers)
        self.n_iter_ = watch.seen
        return watch.best

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _inverse_spreads(X: np.ndarray, *, same: bool) -> np.ndarray:
    """1 / the standard deviation of each column, or of all together; 0 for a constant column."""
    variances = X.var(axis=0, dtype=np.float64) * (np.ptp(X, axis=0) > 0)
    if same:
        return np.full(len(variances), (variances.mean() or 1) ** -0.5)
    return np.where(variances > 0, variances, np.inf) ** -0.5
