"""Logistic regression under a Gaussian prior, with left-out scores and the prior's variances from one fit.

The coefficients B minimise Σ w_i loss(y_i, φ_i B + b) + Σ_j |B_j|² / 2 v_j. Around the minimum this is a ridge problem
whose weights are the rows' curvatures c_i (Laplace's approximation). With A = Φᵀ diag(c) Φ + diag(1 / v):

- Leaving out row i moves its score by -s_i / (1 - c_i s_i) times its residual, where s_i = φ_i A⁻¹ φ_iᵀ.
- The data determine a share 1 - (A⁻¹)_jj / v_j of coefficient j, which gives MacKay's update of the variances.

With several outputs the minimum is exact, but A ignores the coupling between the likelihood's contrasts.
"""

import numpy as np
from scipy import linalg, optimize

from hkm.machines.cholesky import least_ridge, times_upper
from hkm.machines.spectral import equal_groups
from hkm.machines.task import Task
from hkm.runtime.tiles import spans

_INTERCEPT_PRECISION = 1e-2  # next to none, but a class that is absent keeps a finite score
_LEAST_CURVATURE = 1e-6  # keeps float32 products from becoming subnormal, which is slow
_MOST_STEPS, _TOLERANCE = 60, 2e-5  # of L-BFGS; the tolerance is on the relative fall of the objective
_POOL_RATIO, _MOST_POOLS = 3.0, 4  # contrasts whose curvatures lie within this ratio share one matrix A
_LEAST_SLACK = 1e-3  # of 1 - c s, which rounding could bring to zero
_MEMORISED = 2.0  # left-out loss over fitted loss, past which one step was seen to understate the loss by over 10%
_REFIT_ROWS, _MOST_REFITS = 1800, 5  # few rows are refitted in more parts, since they are cheap and each counts
_TILE = 2048


class LogisticMachine:
    """The problem for float32 `features` (n, 1 + width), whose first column is all ones, and the latest solution.

    Each fit starts from the last one's coefficients. All work is on the calling thread.
    """

    def __init__(self, features: np.ndarray, task: Task, start: np.ndarray | None = None) -> None:
        """`start` holds `coef` for the leading features."""
        assert task.likelihood is not None
        self.features, self.task, self.likelihood = features, task, task.likelihood
        constant = self.likelihood.constant(task.targets, task.row_weights)
        self.contrasts = self.likelihood.contrasts(constant)
        start = constant[None] if start is None else start
        self._coef = np.zeros((features.shape[1], self.contrasts.shape[1]))
        self._coef[: len(start)] = start @ self.contrasts

        usual = self.likelihood.curvatures(self.likelihood.means(constant[None]), self.contrasts)[0]
        ranks = np.minimum(np.log(usual.max() / usual) // np.log(_POOL_RATIO), _MOST_POOLS - 1)
        self._pools = [np.flatnonzero(ranks == rank) for rank in np.unique(ranks)]
        self._constant_curvatures = usual * task.row_weights.sum()
        self._precisions = np.ones(features.shape[1])
        self._roots: list[np.ndarray] = []
        self._measure_curvature()

    @property
    def coef(self) -> np.ndarray:
        """(1 + width, outputs), with the intercept first."""
        return self._coef @ self.contrasts.T

    def fit(self, variances: np.ndarray) -> None:
        """Solve for the prior `variances` (width,)."""
        self._precisions = np.append(_INTERCEPT_PRECISION, 1 / variances)
        self._factor()
        self._coef = self._minimum(self.task.row_weights)

    def linearise(self) -> None:
        """Take the curvatures at the solution, which `evidence_sums` and `left_out_scores` rest on."""
        self._measure_curvature()
        self._factor()

    def evidence_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """For each feature, its coefficients' sum of squares and how many of them the data determine.

        For features that share a variance, the ratio of the two totals is the variance that the evidence asks for.
        """
        determined = np.zeros(len(self._precisions))
        for pool, root in zip(self._pools, self._roots):
            determined += len(pool) * np.maximum(1 - np.einsum("ij,ij->i", root, root) * self._precisions, 0)
        return np.sum(self._coef[1:] ** 2, axis=1), determined[1:]

    def left_out_scores(self, rows: np.ndarray) -> np.ndarray:
        """The scores of `rows`, which must be whole groups, each as if its group had been left out.

        One Newton step gives them, unless the fit all but memorises its rows or the groups are very few. The step
        then falls short and would flatter, so the rows are left out for real, a few parts at a time.
        """
        task, features = self.task[rows], self.features[rows]
        fitted = self._scores(self._coef, features)
        scores = self._after_one_step(rows, fitted)
        seen, unseen = (task.row_weights @ self.likelihood.losses(each, task.targets) for each in (fitted, scores))
        few_groups = task.groups is not None and task.units.max() < _MOST_REFITS
        if few_groups or unseen > _MEMORISED * seen:
            parts = task.units % min(1 + _REFIT_ROWS // len(rows), _MOST_REFITS)
            for part in np.unique(parts):
                weights = self.task.row_weights.copy()
                weights[rows[parts == part]] = 0
                scores[parts == part] = self._scores(self._minimum(weights), features[parts == part])
        return scores

    def _after_one_step(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Leaving a row out also makes its class a little rarer.

        Where the features say nothing, that alone would turn every guess wrong. So the step lacks what a model with no
        features would move by, for a row or for a group of up to the mean size.
        """
        task, features = self.task[rows], self.features[rows]
        residuals = task.row_weights[:, None] * (task.targets - self.likelihood.means(scores)) @ self.contrasts
        shifts, mean_size = np.empty(residuals.shape), len(self.task) / (self.task.units.max() + 1)
        for pool, root, curvatures in zip(self._pools, self._roots, self._curvatures):
            whitened, intercept_variance = times_upper(features, root), 1 / self._constant_curvatures[pool].mean()
            for groups in equal_groups(task.units):  # (count, size), for each size
                unmoved = intercept_variance * min(1, mean_size / groups.shape[1])
                shifts[groups[..., None], pool] = _group_shifts(
                    whitened[groups], curvatures[rows[groups]], residuals[groups][..., pool], unmoved
                )
        return scores - shifts @ self.contrasts.T

    def _scores(self, coef: np.ndarray, features: np.ndarray) -> np.ndarray:
        return (features @ coef.astype(np.float32)) @ self.contrasts.T

    def _measure_curvature(self) -> None:
        means = self.likelihood.means(self._scores(self._coef, self.features))
        each = np.maximum(self.likelihood.curvatures(means, self.contrasts), _LEAST_CURVATURE)
        self._curvatures = [self.task.row_weights * each[:, pool].mean(axis=1) for pool in self._pools]
        self._hessians = [weighted_gram(self.features, curvatures) for curvatures in self._curvatures]

    def _factor(self) -> None:
        self._roots = [inverse_root(hessian, self._precisions) for hessian in self._hessians]

    def _minimum(self, weights: np.ndarray) -> np.ndarray:
        """L-BFGS in the coordinates where the latest A is the identity, so that its first step is about Newton's."""
        targets, precisions = self.task.targets, self._precisions[:, None]

        def times_roots(V: np.ndarray, *, transposed: bool) -> np.ndarray:
            product = np.empty(V.shape)
            for pool, root in zip(self._pools, self._roots):
                product[:, pool] = (root.T if transposed else root) @ V[:, pool].astype(np.float32)
            return product

        def moved(step: np.ndarray) -> np.ndarray:
            return self._coef + times_roots(step.reshape(self._coef.shape), transposed=False)

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            coef = moved(step)
            scores = self._scores(coef, self.features)
            slopes = weights[:, None] * (self.likelihood.means(scores) - targets) @ self.contrasts
            gradient = (slopes.T.astype(np.float32) @ self.features).T + precisions * coef
            value = weights @ self.likelihood.losses(scores, targets) + np.sum(precisions * coef**2) / 2
            return float(value), times_roots(gradient, transposed=True).ravel()

        options = {"maxiter": _MOST_STEPS, "ftol": _TOLERANCE}
        return moved(
            optimize.minimize(objective, np.zeros(self._coef.size), method="L-BFGS-B", jac=True, options=options).x
        )


class Responses:
    """The fitted `scores` as a ridge regression on working responses z = score + residual / curvature.

    At the minimum this holds for any curvatures, so one for each row serves all the outputs.
    """

    def __init__(self, features: np.ndarray, task: Task, scores: np.ndarray, variances: np.ndarray) -> None:
        assert task.likelihood is not None
        means = task.likelihood.means(scores)
        curvatures = task.likelihood.curvatures(means, task.likelihood.contrasts(np.zeros(scores.shape[1])))
        curvatures = np.maximum(curvatures.mean(axis=1), _LEAST_CURVATURE)
        self.features, self.weights = features, task.row_weights * curvatures
        self.responses = scores + (task.targets - means) / curvatures[:, None]
        self.root = inverse_root(weighted_gram(features, self.weights), np.append(_INTERCEPT_PRECISION, 1 / variances))

    def parts(self, new: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `new` features, the rows' weights (new, n), and their parts of each new score times its vector."""
        weights = (new @ self.root @ self.root.T @ self.features.T) * self.weights
        return weights, weights * (vectors @ self.responses.T)


def weighted_gram(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Φᵀ diag(weights) Φ."""
    gram = np.zeros((features.shape[1],) * 2, features.dtype)
    for span in spans(len(features), _TILE):
        scaled = features[span] * np.sqrt(weights[span, None]).astype(features.dtype)
        gram += scaled.T @ scaled
    return gram


def inverse_root(matrix: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The upper triangular R with R Rᵀ = (matrix + diag(ridge))⁻¹. The ridge is raised where rounding calls for it."""
    potrf, trtri = linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    least = least_ridge(matrix.diagonal(), matrix.dtype)
    for margin in 10.0 ** np.arange(6):
        system = matrix.copy()
        system.flat[:: len(system) + 1] += np.maximum(ridge, margin * least)
        factor, failed = potrf(system.T, lower=True, overwrite_a=True)
        if not failed:
            return trtri(factor, lower=True, overwrite_c=True)[0].T
    raise np.linalg.LinAlgError("The matrix is not positive semidefinite.")


def _group_shifts(whitened: np.ndarray, curvatures: np.ndarray, residuals: np.ndarray, unmoved: float) -> np.ndarray:
    """What groups of one size added to their own scores: (I - S C)⁻¹ S r, where S = whitened whitenedᵀ.

    The first two axes are the group and its rows. The variance `unmoved` of the intercept is taken out of S.
    """
    size, width = whitened.shape[1:]
    # The first whitened coordinate is the intercept's alone, and is the same in every row.
    whitened[..., 0] = np.sqrt(np.maximum(whitened[..., 0].astype(np.float64) ** 2 - unmoved, 0))
    if size == 1:
        variances = np.einsum("gij,gij->gi", whitened, whitened)
        return (variances / np.maximum(1 - variances * curvatures, _LEAST_SLACK))[..., None] * residuals
    whitened = whitened.astype(np.float64)
    if size <= width:
        covariances = whitened @ whitened.mT
        slack = (1 + _LEAST_SLACK) * np.eye(size) - covariances * curvatures[:, None]
        return np.linalg.solve(slack, covariances @ residuals)
    slack = (1 + _LEAST_SLACK) * np.eye(width) - whitened.mT @ (whitened * curvatures[..., None])
    return whitened @ np.linalg.solve(slack, whitened.mT @ residuals)
