"""The dual of any activation, as a series in the correlation.

Expand f(x Z) = sum a_n(x) h_n(Z) in the orthonormal Hermite polynomials. For deviations x and y and correlation c,
E f(u) f(v) = sum a_n(x) a_n(y) c^n (Mehler's formula). So the quadrature is done once for each position of each
input, and a pair of positions costs one polynomial.
"""

import warnings
from functools import lru_cache
from math import ceil, log10, pi, sqrt
from typing import NamedTuple

import numpy as np

from hkm.layers.elementwise import MAX_DEGREE, Elementwise
from hkm.runtime.errors import InputError
from hkm.runtime.tiles import spans

TOLERANCES = {"float32": 1e-5, "float64": 1e-9}  # those of every exact kernel
_VALUES_AT_ONCE = 1 << 15  # they stay in cache
_NOISE = 1e-26  # a mean square, as a share of E f^2, that rounding alone can leave in a derivative


class Expansion(NamedTuple):
    """The series at each deviation x, and the mean squares that say how far to trust it."""

    coefficients: np.ndarray  # (deviations, terms)
    missed: np.ndarray  # (deviations, 2): of f, and of x f', what lies beyond the degree
    total: np.ndarray  # (deviations, 2): E f^2 and x^2 E f'^2


def terms(layer: Elementwise) -> int:
    """The series up to the degree, and two more terms for all that lies beyond, so that variances are exact."""
    return layer.degree + 3


def expand(layer: Elementwise, deviations: np.ndarray) -> Expansion:
    """The series of the layer's function at each of a flat array of deviations."""
    parts = [
        _expand(layer, deviations[span]) for span in spans(len(deviations), _VALUES_AT_ONCE // _nodes(layer.degree))
    ]
    return Expansion(*map(np.concatenate, zip(*parts)))


def coefficients(layer: Elementwise, deviations: np.ndarray, *, ntk: bool) -> np.ndarray:
    """(*shape, terms) for deviations of shape (inputs, ...). Warns if the series is too short for some input."""
    expansion = expand(layer, deviations.ravel())
    missed, total = (part.reshape(len(deviations), -1, 2).max(axis=1) for part in expansion[1:])
    errors = missed / np.maximum(total, np.finfo(np.float64).tiny)
    errors[missed <= _NOISE * total[:, :1]] = 0
    if (error := errors[:, : 1 + ntk].max()) > TOLERANCES[deviations.dtype.name]:
        remedy = "Raise its degree, or scale" if layer.degree < MAX_DEGREE else "Scale"
        warnings.warn(
            f"The series for {layer!r} may be off by up to {10.0 ** ceil(log10(error)):.0e} of the largest entry, most "
            f"where two inputs are nearly alike. {remedy} the inputs or w_std down.",
            stacklevel=2,
        )
    with np.errstate(over="ignore"):  # the kernel reports that
        return expansion.coefficients.reshape(*deviations.shape, -1).astype(deviations.dtype)


def _expand(layer: Elementwise, deviations: np.ndarray) -> Expansion:
    z, weights, polynomials = _rule(layer.degree)
    with np.errstate(all="ignore"):
        values = layer(deviations[:, None].astype(np.float64) * z)
    if not np.isfinite(values).all() and np.isfinite(deviations).all():
        raise InputError(
            f"{layer!r} is not finite everywhere within {z[-1] * deviations.max():.3g} of 0, which its exact kernel "
            "needs. Use a form that cannot overflow, or scale the inputs or w_std down."
        )
    # One product for each deviation, so that no bit depends on the others in its batch.
    series = (values[:, None] @ (polynomials * weights).T)[:, 0]
    rest = values - (series[:, None] @ polynomials)[:, 0]
    by_parity = [np.square((rest + sign * rest[:, ::-1]) / 2) for sign in (1, -1)]
    tails = [(by_parity[(layer.degree + extra) % 2] * weights).sum(axis=1) for extra in (1, 2)]
    missed_slope = np.square(np.diff(rest) / np.diff(z)) @ ((weights[1:] + weights[:-1]) / 2)
    missed = np.stack([tails[0] + tails[1], missed_slope], axis=1)
    kept = np.square(series) @ np.stack([np.ones(layer.degree + 1), np.arange(layer.degree + 1)], axis=1)
    return Expansion(np.column_stack([series, *np.sqrt(tails)]), missed, kept + missed)


def _nodes(degree: int) -> int:
    """Enough to keep the polynomials orthonormal to rounding, and the quadrature's error below the series' own."""
    return 8 * degree + 64


@lru_cache(maxsize=8)
def _rule(degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes and weights for a standard normal mean, and the orthonormal Hermite polynomials there, one in each row.

    It is the trapezoid rule in t, for z = 2 sinh t. On even steps in z a fast wave could pass for a slow one.
    """
    reach = 2 * sqrt(degree) + 7  # the last polynomial stops oscillating at the first term; then the density wins
    t = np.linspace(-1, 1, _nodes(degree)) * np.arcsinh(reach / 2)
    z = 2 * np.sinh(t)
    weights = 2 * np.cosh(t) * (t[1] - t[0]) * np.exp(-z * z / 2) / sqrt(2 * pi)
    polynomials = [np.ones_like(z), z]
    for n in range(1, degree):
        polynomials.append((z * polynomials[n] - sqrt(n) * polynomials[n - 1]) / sqrt(n + 1))
    return z, weights / weights.sum(), np.array(polynomials)
