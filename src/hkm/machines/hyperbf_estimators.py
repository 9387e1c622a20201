"""Radial networks with moving centres and a learned norm, as scikit-learn estimators."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from hkm.machines.hyperbf import BaseHyperBF
from hkm.machines.supervised import Classifier, Regressor
from hkm.runtime.codec import stored
from hkm.runtime.sampling import RandomState


@stored
class HyperBFRegressor(BaseHyperBF, Regressor):
    """A radial network f(x) = Σ c_a φ(|W (x - t_a)|) + b, whose centres t_a and norm W are learned with the c_a.

    Parameters
    ----------
    centers : int or array-like of shape (n_centers, n_features), default=100
        How many centres t_a there are, or where they start.
    norm : {"scalar", "diagonal", "full"} or int, default="full"
        The form of W. A whole number is its rank.
    basis : {"laplace", "gaussian", "matern", "cauchy", "inverse_multiquadric"}, default="laplace"
        The radial function φ.
    alpha : float or "auto", default="auto"
        The ridge penalty on the summed loss. "auto" chooses the final one by left-out loss.
    init : {"kmeans", "sample"}, default="kmeans"
        Where a count of centres starts.
    move_centers : bool, default=True
        False with `norm="scalar"` is the classical RBF network.
    solver : {"lbfgs", "langevin"}, default="lbfgs"
        L-BFGS with the coefficients solved for at each point, or annealed noisy gradient descent.
    noise : float, default=0.02
        For "langevin": the share of the starting objective that the first noise would add in equilibrium.
    max_iter : int, default=200
        The most steps.
    early_stopping : bool, default=True
        Whether to keep the iterate that does best on a hold-out, and stop L-BFGS once that no longer improves.
    random_state : int, RandomState or None, default=0
        Seeds the first centres, the hold-out and the noise.

    Attributes
    ----------
    centers_ : ndarray of shape (n_centers, n_features)
        The t_a, in the units of the input.
    components_ : ndarray of shape (rank, n_features) or (n_features,)
        W, or its diagonal for a scalar or diagonal norm.
    mean_ : ndarray of shape (n_features,)
        The mean of the training rows.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean squared slope of f times its variance, as shares of 1.
    coef_ : ndarray of shape (n_centers, n_outputs)
        The c_a.
    intercept_ : ndarray of shape (n_outputs,)
        The b.
    alpha_ : float
        The penalty of the final coefficients.
    n_iter_ : int
        The iterates seen, counting the start.
    validation_score_ : float
        R² on the hold-out. It is a little high, since the same rows chose the iterate.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = HyperBFRegressor(centers=8, max_iter=20).fit(X, np.sin(X[:, 0]))
    >>> int(model.feature_importances_.argmax())
    0
    """


@stored
class HyperBFClassifier(BaseHyperBF, Classifier):
    """A radial network with moving centres and a learned norm: `HyperBFRegressor` on one-hot targets.

    Parameters
    ----------
    centers : int or array-like of shape (n_centers, n_features), default=100
        How many centres t_a there are, or where they start.
    norm : {"scalar", "diagonal", "full"} or int, default="full"
        The form of W. A whole number is its rank.
    basis : {"laplace", "gaussian", "matern", "cauchy", "inverse_multiquadric"}, default="laplace"
        The radial function φ.
    alpha : float or "auto", default="auto"
        The ridge penalty on the summed loss. "auto" chooses the final one by left-out loss.
    init : {"kmeans", "sample"}, default="kmeans"
        Where a count of centres starts.
    move_centers : bool, default=True
        False with `norm="scalar"` is the classical RBF network.
    solver : {"lbfgs", "langevin"}, default="lbfgs"
        L-BFGS with the coefficients solved for at each point, or annealed noisy gradient descent.
    noise : float, default=0.02
        For "langevin": the share of the starting objective that the first noise would add in equilibrium.
    max_iter : int, default=200
        The most steps.
    early_stopping : bool, default=True
        Whether to keep the iterate that does best on a hold-out, and stop L-BFGS once that no longer improves.
    class_weight : "balanced" or dict, default=None
        A weight for each class, which multiplies those of its rows.
    random_state : int, RandomState or None, default=0
        Seeds the first centres, the hold-out and the noise.

    Attributes
    ----------
    centers_ : ndarray of shape (n_centers, n_features)
        The t_a, in the units of the input.
    components_ : ndarray of shape (rank, n_features) or (n_features,)
        W, or its diagonal for a scalar or diagonal norm.
    mean_ : ndarray of shape (n_features,)
        The mean of the training rows.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's mean squared slope of f times its variance, as shares of 1.
    coef_ : ndarray of shape (n_centers, n_outputs)
        The c_a.
    intercept_ : ndarray of shape (n_outputs,)
        The b.
    alpha_ : float
        The penalty of the final coefficients.
    n_iter_ : int
        The iterates seen, counting the start.
    validation_score_ : float
        The accuracy on the hold-out. It is a little high, since the same rows chose the iterate.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, one for each output.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = HyperBFClassifier(centers=8, max_iter=20).fit(X, np.hypot(*X.T) > 1)
    >>> model.predict([[0, 0], [2, 0]]).tolist()
    [False, True]
    """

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
        class_weight: str | Mapping[Any, float] | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(
            centers=centers,
            norm=norm,
            basis=basis,
            alpha=alpha,
            init=init,
            move_centers=move_centers,
            solver=solver,
            noise=noise,
            max_iter=max_iter,
            early_stopping=early_stopping,
            random_state=random_state,
        )
        self.class_weight = class_weight
