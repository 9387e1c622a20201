"""An ensemble of infinitely wide networks, trained by gradient descent, as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator
from math import inf
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, validate_data

from hkm.kernels.network import KINDS, NetworkKernel
from hkm.layers.base import Shape
from hkm.layers.network import Network
from hkm.machines.flow import GradientFlow
from hkm.machines.supervised import Regressor
from hkm.runtime.arrays import float_array
from hkm.runtime.blas import blas_threads
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError, check_choice, check_number
from hkm.runtime.on_disk import read_whole
from hkm.runtime.resources import check_room, current
from hkm.runtime.tiles import spans

_FLOATS = (np.float64, np.float32)
_MATRICES = 5  # float64 matrices' worth of memory: the two kernels, and an eigendecomposition with its workspace
_ARRAYS_PER_ROW = 16  # with this many float64 rows for each new input, its kernels and weights take half the budget
_UNLEARNED = 1e-2  # of the targets' norm, past which a user should hear that the fit does not reach them


@stored
class InfiniteNetwork(Regressor):
    """The mean and the covariance, over random starts, of an infinitely wide network trained on the squared error.

    Training is gradient flow at rate 1 on half the squared error, summed over the outputs and averaged over the n
    examples. With A = Θ(x, X) Θ⁻¹ (I - exp(-Θ time / n)) the mean is A y, and the covariance is
    K(x, x) + A K Aᵀ - A K(X, x) - K(x, X) Aᵀ, where K is the NNGP kernel. There is no intercept.

    Parameters
    ----------
    network : Network
        One that has an exact kernel, with its last layer.
    kind : {"ntk", "nngp"}, default="ntk"
        With "ntk" every layer is trained, and Θ is the tangent kernel. With "nngp" only a last layer is, so Θ is K,
        and infinite time gives the Bayesian posterior.
    noise : float, default=0.0
        A variance that is added to the diagonals of the training matrices K and Θ.
    dtype : {"float32", "float64"}, default="float32"
        That of the kernels. Solves are in float64.
    input_shape : tuple or None, default=None
        The shape of an item, channels last, for flat rows or for 3-D data that could be grey images or signals.

    Attributes
    ----------
    kernel_ : NetworkKernel
        The kernel Θ.
    inputs_ : ndarray of shape (n, ...)
        The training inputs.
    coef_ : ndarray of shape (n, outputs)
        Θ⁻¹ y: the mean at infinite time is `kernel_(X, inputs_) @ coef_`.

    Examples
    --------
    >>> from hkm.layers import Dense, Erf
    >>> model = InfiniteNetwork(Network([Dense(b_std=1), Erf(), Dense()])).fit([[-1.0], [1.0]], [0.0, 2.0])
    >>> mean, std = model.predict([[1.0]], time=[0, 3, 1000], return_std=True)
    >>> print(mean[:, 0].round(1), std[:, 0].round(1))
    [0.  1.8 2. ] [0.8 0.1 0. ]
    """

    def __init__(
        self,
        network: Network,
        *,
        kind: str = "ntk",
        noise: float = 0.0,
        dtype: str = "float32",
        input_shape: Shape | None = None,
    ) -> None:
        self.network = network
        self.kind = kind
        self.noise = noise
        self.dtype = dtype
        self.input_shape = input_shape

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Compute the kernels of the training inputs, which serve every training time.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Inputs of the network, channels last.
        y : array-like of shape (n,) or (n, outputs)
            The targets. For classes, give centred one-hot rows.

        Returns
        -------
        self
        """
        kind, noise = check_choice("kind", self.kind, KINDS), check_number("noise", self.noise, least=0)
        inputs = validate_data(self, read_whole(X), dtype=_FLOATS, allow_nd=True)
        targets = self._task(y, len(inputs)).targets.copy()
        check_room(f"An infinite network on {len(inputs):,} examples", _MATRICES * 8 * len(inputs) ** 2, "use fewer")
        self.kernel_ = NetworkKernel(self.network, kind=kind, dtype=self.dtype, input_shape=self.input_shape)
        self.flow_ = GradientFlow(*self._kernels(inputs), targets, noise)
        self.inputs_ = inputs.astype(self.flow_.nngp.dtype)
        with blas_threads():
            self.coef_ = self.flow_.coefficients(inf)
            if (share := self.flow_.unlearned_share()) > _UNLEARNED:
                warnings.warn(
                    f"The kernel matrix is singular in {self.inputs_.dtype}, and {share:.0%} of the targets' norm is "
                    "never learned. Equal inputs may have different targets. Else raise noise, or use dtype='float64'.",
                    stacklevel=2,
                )
        return self

    def predict(
        self, X: ArrayLike, *, time: ArrayLike = inf, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """The ensemble's outputs after training for some time.

        Parameters
        ----------
        X : array-like of shape (m, ...)
            Inputs like the training ones.
        time : float or array-like of shape (times,), default=inf
            The learning rate times the number of steps. A list of times adds a first axis to every result.
        return_std : bool, default=False
            Whether to return the deviations too.
        return_cov : bool, default=False
            Whether to return the covariance too, in place of the deviations.

        Returns
        -------
        mean : ndarray of shape (m,) or (m, outputs)
            Shaped like the rows of `y`.
        std : ndarray of the same shape
            Only with `return_std`. It does not include the `noise` of an observation.
        cov : ndarray of shape (m, m)
            Only with `return_cov`. The outputs are independent, and all have this covariance.
        """
        if return_std and return_cov:
            raise InputError("Ask for return_std or for return_cov. The deviations are the roots of cov's diagonal.")
        inputs, times = self._checked(X), _check_times(time)
        with blas_threads():
            if return_cov:
                means, spreads = self._covariances(inputs, times)
            elif return_std:
                means, spreads = self._deviations(inputs, times)
            else:
                means = self._means(inputs, times)
        means = means.reshape(*np.shape(time), len(inputs), *self.target_shape_)
        if return_cov:
            return means, spreads.reshape(*np.shape(time), len(inputs), len(inputs))
        return (means, spreads.reshape(means.shape)) if return_std else means

    def loss(
        self, time: ArrayLike, X: ArrayLike | None = None, y: ArrayLike | None = None, *, of_mean: bool = False
    ) -> Any:
        """The expected loss of a member of the ensemble: half the squared error, averaged over the examples.

        Parameters
        ----------
        time : float or array-like of shape (times,)
            As for `predict`.
        X : array-like of shape (m, ...), default=None
            Test inputs. Without `X` and `y` this is the training loss.
        y : array-like of shape (m,) or (m, outputs), default=None
            Their targets.
        of_mean : bool, default=False
            Whether to give the loss of the ensemble's mean, which is less by half the variance of each output.

        Returns
        -------
        float or ndarray of shape (times,)
        """
        check_is_fitted(self, "coef_")
        flow, times = self.flow_, _check_times(time)
        if X is None and y is None:
            targets, prior = flow.targets, flow.nngp.diagonal()
            parts: Any = [(slice(None), flow.nngp, flow.ntk)]
        elif X is None or y is None:
            raise InputError("Give both X and y for a test loss, or neither for the training loss.")
        else:
            inputs = self._checked(X)
            targets, prior = self._checked_targets(y, len(inputs)), self._prior().diag(inputs)
            parts = self._parts(inputs)
        errors, variances = np.zeros(len(times)), np.full(len(times), prior.sum(dtype=np.float64))
        with blas_threads():
            coefficients = [flow.coefficients(each) for each in times]
            for rows, across, tangents in parts:
                tangents = tangents.astype(np.float64)
                errors += [np.sum((tangents @ each - targets[rows]) ** 2) for each in coefficients]
                if not of_mean:
                    variances += flow.variance_changes(tangents, across, times)
        total = errors if of_mean else errors + targets.shape[1] * np.maximum(variances, 0)
        return (total / (2 * len(targets))).reshape(np.shape(time))[()]

    def log_marginal_likelihood(self) -> float:
        """The log density of the training targets under the untrained networks, N(0, K + noise I), for either `kind`.

        Returns
        -------
        float
            The sum over the outputs. Larger is better, when networks or values of `noise` are compared.
        """
        check_is_fitted(self, "coef_")
        with blas_threads():
            return self.flow_.log_likelihood()

    def _means(self, X: np.ndarray, times: np.ndarray) -> np.ndarray:
        coefficients = np.stack([self.coef_ if time == inf else self.flow_.coefficients(time) for time in times])
        return np.concatenate([tangents @ coefficients for _, _, tangents in self._parts(X)], axis=1)

    def _deviations(self, X: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flow, prior = self.flow_, self._prior().diag(X)
        means, variances = np.empty((2, len(times), len(X), flow.targets.shape[1]))
        for rows, across, tangents in self._parts(X):
            for mean, variance, weights in zip(means, variances, flow.weights(tangents, times)):
                mean[rows] = weights @ flow.targets
                variance[rows] = (prior[rows] + 2 * np.vecdot(flow.half_change(weights, across), weights))[:, None]
        return means, np.sqrt(np.maximum(variances, 0))

    def _covariances(self, X: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        needed = 8 * len(X) * ((len(times) + 2) * len(X) + _MATRICES * len(self.inputs_))
        check_room(f"The covariance of {len(X):,} inputs", needed, "use return_std")
        flow, prior, (across, tangents) = self.flow_, self._prior()(X), self._kernels(X, self.inputs_)
        means, covariances = np.empty((len(times), len(X), flow.targets.shape[1])), np.empty((len(times), *prior.shape))
        for mean, covariance, weights in zip(means, covariances, flow.weights(tangents, times)):
            change = flow.half_change(weights, across) @ weights.T
            mean[:], covariance[:] = weights @ flow.targets, prior + (change + change.T)
            np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
        return means, covariances

    def _parts(self, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows of `X` at a time, with their K and Θ against the training inputs."""
        for rows in spans(len(X), max(1, current().memory // (8 * _ARRAYS_PER_ROW * len(self.inputs_)))):
            yield rows, *self._kernels(X[rows], self.inputs_)

    def _kernels(self, X: np.ndarray, Y: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """K and Θ."""
        if self.kernel_.kind == "ntk":
            return self.kernel_.both(X, Y)
        nngp = self.kernel_(X, Y)
        return nngp, nngp

    def _prior(self) -> NetworkKernel:
        return clone(self.kernel_).set_params(kind="nngp")

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "coef_")
        inputs = validate_data(self, read_whole(X), dtype=_FLOATS, allow_nd=True, reset=False)
        if inputs.shape[1:] != self.inputs_.shape[1:]:
            raise InputError(
                f"The model was fitted on inputs of shape {self.inputs_.shape[1:]}; got {inputs.shape[1:]}."
            )
        return inputs

    def _checked_targets(self, y: ArrayLike, count: int) -> np.ndarray:
        if np.shape(y) != (count, *self.target_shape_):
            raise InputError(f"y must have shape {(count, *self.target_shape_)}, as in fit; got {np.shape(y)}.")
        return float_array("y", np.reshape(y, (count, -1)), dtype=np.float64)


def _check_times(given: ArrayLike) -> np.ndarray:
    """(times,)."""
    times = np.asarray(given)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not times.size or not (times >= 0).all():
        raise InputError(f"time must be a number of at least 0, or inf, or a list of those; got {given!r:.80}.")
    return times.astype(np.float64).ravel()
