"""Activations as mixtures of functions whose duals have a closed form.

Blur |s| and sign(s) with Gaussian noise of deviation r: A_r(s) = E |s + r Z| and S_r(s) = E sign(s + r Z). The noise
only adds r^2 to a variance, so the mean product of two such functions is as simple as that of the sharp ones. Logistic
and Laplace variables are Gaussian ones with a random scale, which makes Tanh, Sigmoid, Softplus, Silu and Elu
integrals of A_r and S_r over r. A quadrature over r, unlike one over s, is as good at any variance and correlation.
"""

from collections.abc import Callable
from functools import cache
from math import log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hkm.layers.activations import Elu, Silu, Softplus

MEAN_SIZE = sqrt(2 / pi)  # E |Z|

# The nodes r for float32 and for float64. Each set minimises the residual of `_weights` by nonlinear least squares,
# and is about the smallest that reaches the errors in docs/kernels.md. Elu needs many, as its second derivative jumps.
# fmt: off
_SCALES = {
    Softplus: ((0.9368, 1.382, 2.072, 3.124), (0.73295, 0.967, 1.2764, 1.7025, 2.2836, 3.0507, 4.0792)),
    Silu: ((0.8575, 1.233, 2.684, 3.877), (0.69717, 0.91225, 1.1999, 1.6325, 2.0861, 2.8401, 3.7673, 5.1248)),
    Elu: (
        (4.08e-5, 4.011e-4, 2.029e-3, 7.632e-3, 0.02401, 0.06677, 0.1687, 0.3907, 0.8214, 1.548, 2.655),
        (1.594e-7, 1.504e-6, 7.506e-6, 2.802e-5, 8.775e-5, 2.436e-4, 6.185e-4, 1.465e-3, 3.279e-3, 7.006e-3, 0.01439,
         0.02857, 0.05505, 0.1032, 0.1886, 0.3353, 0.5777, 0.9578, 1.517, 2.294, 3.369),
    ),
}
# fmt: on
_DERIVATIVES: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    Softplus: special.expit,
    Silu: lambda s: special.expit(s) * (1 + s * special.expit(-s)),
    Elu: lambda s: np.exp(np.minimum(s, 0)),
}
_FITTED_DEVIATIONS = np.geomspace(1e-10, 1e6, 241)[:, None]  # past both ends the fitted means are at their limits


class Mixture(NamedTuple):
    """f(s) = at_zero + s / 2 + the sum over the `scales` r of even (A_r(s) - A_r(0)) + odd S_r(s)."""

    at_zero: float
    scales: np.ndarray
    even: np.ndarray
    odd: np.ndarray


def as_mixture(layer: Softplus | Silu | Elu, dtype: np.dtype) -> Mixture:
    """The layer's function, with as many scales as the precision of `dtype` needs."""
    kind: Any = type(layer)
    scales = _SCALES[kind][dtype == np.float64]
    plain = Mixture(0.0, np.array(scales), *_weights(kind, scales))
    if isinstance(layer, Softplus):
        return plain._replace(at_zero=log(2) / layer.beta, scales=plain.scales / layer.beta)
    if isinstance(layer, Elu) and layer.alpha != 1:  # alpha Elu() + (1 - alpha) Relu(), and A_0 is |s|
        even, odd = np.append(layer.alpha * plain.even, (1 - layer.alpha) / 2), np.append(layer.alpha * plain.odd, 0)
        return Mixture(0.0, np.append(plain.scales, 0), even, odd)
    return plain


@cache
def tanh_as_erfs(dtype: np.dtype) -> np.ndarray:
    """Rows (w, b) for which tanh(s) is the sum of w erf(b s), to 2e-7 in float32 and 2e-10 in float64, for all s.

    The logistic's random scale is twice a Kolmogorov variable R, so tanh(s) = E erf(s / (R sqrt 2)). This is Gauss
    quadrature of that mean in log R.
    """
    scales, terms = np.linspace(0.15, 6, 600), np.arange(1, 60)[:, None]
    density = np.maximum(scales * np.sum((-1.0) ** (terms + 1) * terms**2 * np.exp(-2 * (terms * scales) ** 2), 0), 0)
    powers = np.vander(np.log(scales), 8 if dtype == np.float32 else 14, increasing=True)
    basis = np.linalg.qr(np.sqrt(density)[:, None] * powers)[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (np.log(scales)[:, None] * basis))
    return np.stack([vectors[0] ** 2, np.exp(-nodes) / sqrt(2)], axis=1)


@cache
def _weights(kind: type, scales: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The even and the odd weights that best give E Z f'(x Z) and E f'(x Z), over all deviations x.

    Every Hermite coefficient of f(x Z) is a derivative in x of one of these two means.
    """
    z, weights = _normal_rule()
    slopes = _DERIVATIVES[kind](_FITTED_DEVIATIONS * z)
    basis = MEAN_SIZE / np.hypot(_FITTED_DEVIATIONS, scales)
    even = np.linalg.lstsq(basis * _FITTED_DEVIATIONS, slopes @ (weights * z), rcond=None)[0]
    if kind is not Elu:  # the odd part is s / 2
        return even, np.zeros(len(scales))
    return even, np.linalg.lstsq(basis * scales, slopes @ weights - 0.5, rcond=None)[0] * scales


def _normal_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a standard normal mean. The panels halve toward 0, where a large deviation puts a kink."""
    edges = np.concatenate([[0], 2.0 ** np.arange(-30, 0), np.arange(1, 10)])[:, None]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    halves = np.diff(edges, axis=0) / 2
    z = (edges[:-1] + halves * (nodes + 1)).ravel()
    weights = (halves * weights).ravel() * np.exp(-z * z / 2) / sqrt(2 * pi)
    return np.concatenate([-z, z]), np.concatenate([weights, weights])
