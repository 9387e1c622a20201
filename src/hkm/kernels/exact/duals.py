"""Dual activations: E f(u) f(v) and E f'(u) f'(v), for centred Gaussians u and v.

A formula takes the covariance k and the two deviations x and y, as vectors of lanes, and returns both means.
Its numbers come from `constants`, so a new slope or frequency compiles nothing.
"""

from collections.abc import Callable
from math import cos, factorial, log, pi
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from hkm.kernels.exact.mixtures import MEAN_SIZE, as_mixture, tanh_as_erfs
from hkm.layers.activations import Abs, Cos, Elu, Erf, Gelu, Rbf, Relu, Sigmoid, Sign, Silu, Softplus, Step, Tanh
from hkm.layers.base import Layer
from hkm.layers.channels import LayerNorm, Normalize
from hkm.runtime import simd
from hkm.runtime.simd import absolute, add_product, by_precision, inlined, maximum, minimum, polynomial, where_above

NONE, RELU, RAMP, SPHERE, JUMP, ERFS, GELU, WAVE, BALL, MIXTURE = range(10)

_KINDS = {Relu: RAMP, Abs: RAMP, Step: JUMP, Sign: JUMP, Erf: ERFS, Tanh: ERFS, Sigmoid: ERFS, Gelu: GELU}
_KINDS |= {Cos: WAVE, Rbf: WAVE, Softplus: MIXTURE, Silu: MIXTURE, Elu: MIXTURE, LayerNorm: BALL}


def has_dual(layer: Layer) -> bool:
    return type(layer) in _KINDS


def kind(layer: Layer | None) -> int:
    """Which formula serves the layer."""
    if layer is None or isinstance(layer, Normalize):
        return NONE if layer is None else SPHERE
    return RELU if layer == Relu() else _KINDS[type(layer)]


def constants(layer: Layer | None, dtype: np.dtype) -> list[float]:
    """The numbers that the layer's formula takes."""
    match layer:
        case Relu() | Abs():
            slope = layer.slope if isinstance(layer, Relu) else -1.0
            return [slope, (1 - slope) * (1 - slope)]
        case Step():
            return [1 / 4, 1 / (2 * pi)]
        case Sign():
            return [0.0, 2 / pi]
        case Erf():
            return [0.0, 1.0, 1.0]
        case Tanh():
            return [0.0, *tanh_as_erfs(dtype).ravel()]
        case Sigmoid():
            return [1 / 4, *(tanh_as_erfs(dtype) / 2).ravel()]
        case Cos():
            return [layer.a * layer.a / 2, layer.b * layer.b, cos(2 * layer.c)]
        case Rbf():
            return [1.0, 2 * layer.gamma, 0.0]
        case Softplus() | Silu() | Elu():
            at_zero, scales, even, odd = as_mixture(layer, dtype)
            return [at_zero, *np.column_stack([scales, MEAN_SIZE * even, MEAN_SIZE * odd]).ravel().tolist()]
        case LayerNorm():
            return [layer.eps]
    return []


def work(layer: Layer | None, dtype: np.dtype) -> float:
    """Roughly the arithmetic operations of the layer's formula."""
    if kind(layer) == ERFS:
        return 80.0 * (len(constants(layer, dtype)) // 2) ** 2
    if kind(layer) == MIXTURE:
        return 50.0 * (len(constants(layer, dtype)) // 3) ** 2
    return {NONE: 0.0, SPHERE: 3.0, BALL: 30.0, RELU: 20.0, RAMP: 30.0}.get(kind(layer), 100.0)


def _fit(function: Callable[[np.ndarray], np.ndarray], *degrees: int, weight: float = 0.0) -> Any:
    """Polynomials close to `function` on [0, 1]: that for float32, and the two halves of that for float64.

    The short one minimises the error times t^`weight`, since it will be multiplied by that.
    """
    nodes = (1 + np.polynomial.chebyshev.chebpts1(32)) / 2
    short = Chebyshev.fit(nodes, function(nodes), degrees[0], domain=(0, 1), w=nodes**weight)
    long = Chebyshev.interpolate(function, degrees[1], domain=(0, 1))
    single, double = (tuple(fit.convert(kind=Polynomial).coef.tolist()) for fit in (short, long))
    return single, double[::2], double[1::2]


def _arc(t: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(t / 2)) / (pi * np.sqrt(t))


def _arc_integral(t: np.ndarray) -> np.ndarray:
    nodes, weights = np.polynomial.legendre.leggauss(24)
    roots = (nodes + 1) / 2
    return _arc(t[:, None] * roots**2) @ (weights * roots**2)


# For a correlation of 1 - t, the angle over 2 pi is t^0.5 _ARC(t), and its integral in t is t^1.5 _ARC_INTEGRAL(t).
_ARC = _fit(_arc, 5, 15, weight=0.5)
_ARC_INTEGRAL = _fit(_arc_integral, 3, 13, weight=1.5)
# The same over its last coefficient in float32, which saves a multiplication.
_LEADING = _ARC_INTEGRAL[0][-1]
_MONIC_ARC_INTEGRAL = (tuple(number / _LEADING for number in _ARC_INTEGRAL[0]), *_ARC_INTEGRAL[1:])
# Twice _ARC, by its even and its odd powers, for each precision.
_ARC_EVENS, _ARC_ODDS = (
    tuple(tuple(2 * number for number in part) for part in (_ARC[0][odd::2], _ARC[1 + odd])) for odd in (0, 1)
)
_ARCTAN = _fit(lambda square: np.arctan(np.sqrt(square)) / np.sqrt(square), 8, 18)
_EXPM1 = tuple(tuple(1 / factorial(n + 1) for n in range(count)) for count in (7, 13))
_LOG2 = log(2)

# A correlation this close to 1 is taken for 1, since the root of a rounding error would be a large error.
_SNAP = tuple(8 * float(np.finfo(dtype).eps) for dtype in (np.float32, np.float64))
_TINY = tuple(float(np.finfo(dtype).tiny) for dtype in (np.float32, np.float64))


@inlined
def _series(t: Any, fits: Any) -> Any:
    """A polynomial from `_fit`. The long one of float64 runs as two chains, of even and of odd powers."""
    square = t * t
    double = add_product(polynomial(square, fits[1]), t, polynomial(square, fits[2]))
    return by_precision(t, (polynomial(t, fits[0]), double))


@inlined
def deviation(variance: Any) -> Any:
    """The root of a variance, and its inverse, which is 0 for a variance of 0."""
    root = simd.sqrt(maximum(0.0, variance))
    return root, where_above(variance, by_precision(root, _TINY), 1.0 / root, 0.0)


@inlined
def relu(k: Any, x: Any, y: Any, inverse: Any) -> Any:
    """By one square root and no arccos. `inverse` is 1 / (x y)."""
    gap = x * y - absolute(k)
    t = gap * inverse
    root = simd.sqrt(absolute(t))
    value = (gap * root) * _series(t, _ARC_INTEGRAL) + maximum(0.0, 0.5 * k)
    angle = where_above(t, by_precision(t, _SNAP), root * _series(t, _ARC), 0.0)
    return value, where_above(k, 0.0, 0.5 - angle, angle)


def relu_factors(weight: float, dtype: np.dtype) -> np.ndarray:
    """What `scaled_relu` wants the first input's deviation and its inverse multiplied by."""
    return np.array([weight * (_LEADING if dtype == np.float32 else 1), -2 / weight])


@inlined
def scaled_relu(half: Any, tangent: Any, x: Any, over_x: Any, y: Any, over_y: Any, base: Any) -> Any:
    """`relu` in the fewest steps: its value times a weight, and `tangent` times twice its derivative, added to `base`.

    `half` is k times half the weight. The constants that are left come with `x` and `over_x`, by `relu_factors`. The
    root takes longest, so each result has only one operation after it.
    """
    gap = add_product(y, absolute(half), over_x)
    t = gap * over_y
    root, square = simd.sqrt(absolute(t)), t * t
    value = add_product(base[0] + maximum(half, 0.0), (gap * x) * _series(t, _MONIC_ARC_INTEGRAL), root)
    passed = where_above(half, 0.0, tangent, 0.0)
    signed = where_above(x, 0.0, tangent - (passed + passed), 0.0)
    evens, odds = polynomial(square, by_precision(t, _ARC_EVENS)), polynomial(square, by_precision(t, _ARC_ODDS))
    turned = where_above(t, by_precision(t, _SNAP), signed, 0.0) * add_product(evens, t, odds)
    return value, add_product(base[1] + passed, turned, root)


@inlined
def gap_to_parallel(k: Any, x: Any, y: Any) -> Any:
    """x y - |k|, exactly 0 for variables that are proportional."""
    gap = x * y - absolute(k)
    return where_above(gap, by_precision(k, _SNAP) * absolute(k), gap, 0.0)


@inlined
def _determinant(k: Any, x: Any, y: Any) -> Any:
    gap = gap_to_parallel(k, x, y)
    return gap * (gap + 2.0 * absolute(k))


@inlined
def small_arctan(ratio: Any) -> Any:
    """For a ratio from -1 to 1."""
    return ratio * _series(ratio * ratio, _ARCTAN)


@inlined
def _arctan(above: Any, below: Any) -> Any:
    """arctan(above / below) for below >= 0, and 0 for 0 / 0."""
    size = absolute(above)
    ratio = minimum(size, below) / maximum(by_precision(size, _TINY), maximum(size, below))
    angle = small_arctan(ratio)
    angle = where_above(size, below, pi / 2 - angle, angle)
    return where_above(above, 0.0, angle, 0.0 - angle)


@inlined
def _decay(rate: Any) -> Any:
    """exp(-rate) and exp(-rate) - 1, for rate >= 0."""
    limit = by_precision(rate, (87.0, 708.0))
    exponent = 0.0 - minimum(limit, rate)
    whole = simd.rounded(exponent * (1 / _LOG2))
    rest = exponent - whole * _LOG2
    power = where_above(rate, limit, 0.0, simd.power_of_two(whole))
    excess = power * rest * polynomial(rest, by_precision(rest, _EXPM1))
    return power + excess, (power - 1.0) + excess


@inlined
def _jump(k: Any, x: Any, y: Any, inverse: Any, numbers: Any) -> Any:
    """numbers[0] + numbers[1] arcsin(correlation), or 0 where a variable is always 0."""
    t = gap_to_parallel(k, x, y) * inverse
    value = numbers[0] + numbers[1] * _arctan(k * inverse, simd.sqrt(t * (2.0 - t)))
    return where_above(inverse, 0.0, value, 0.0), 0.0 * k


@inlined
def _erfs(k: Any, x: Any, y: Any, numbers: Any) -> Any:
    """f(s) = sqrt(numbers[0]) + the sum of w erf(b s), for the pairs (w, b) that follow."""
    determinant = _determinant(k, x, y)
    value = slope = 0.0 * determinant  # NaN if that overflows
    for i in range(1, len(numbers), 2):
        for j in range(1, len(numbers), 2):
            a, b, both = x * numbers[i + 1], y * numbers[j + 1], 2.0 * numbers[i + 1] * numbers[j + 1]
            root = simd.sqrt(1.0 + 2.0 * (a * a + b * b) + both * both * determinant)
            weight = 2 / pi * numbers[i] * numbers[j]
            value += weight * _arctan(both * k, root)
            slope += weight * both / root
    return value + numbers[0], slope


@inlined
def _gelu(k: Any, x: Any, y: Any) -> Any:
    a, b = x * x, y * y
    square = 1.0 + a + b + _determinant(k, x, y)
    root, over_a, over_b = simd.sqrt(square), 1.0 / (1.0 + a), 1.0 / (1.0 + b)
    angle, alike = _arctan(k, root), (k * over_a) * (k * over_b)
    value = k * angle + alike / root + (a * over_a) * (b * over_b) * root
    slope = angle + k / root * ((3.0 + a + b) * over_a * over_b + alike / square)
    return 0.25 * k + 0.5 / pi * value, 0.25 + 0.5 / pi * slope


@inlined
def _wave(k: Any, x: Any, y: Any, numbers: Any) -> Any:
    """f(s) = a cos(b s + c), for numbers a^2 / 2, b^2 and cos 2c."""
    size, rate, phase = numbers[0], numbers[1], numbers[2]
    near = size * _decay(rate * (0.5 * (x - y) * (x - y) + gap_to_parallel(k, x, y)))[0]
    far = _decay(2.0 * rate * absolute(k))[1]
    same, opposite = where_above(k, 0.0, 0.0, far), phase * where_above(k, 0.0, far, 0.0)
    return near * ((1.0 + phase) + (same + opposite)), rate * near * ((1.0 - phase) + (same - opposite))


@inlined
def dual(formula: int, k: Any, x: Any, y: Any, inverse: Any, numbers: Any) -> Any:
    """Any formula but NONE, and MIXTURE, which is in `rare_loops`."""
    if formula == RELU:
        return relu(k, x, y, inverse)
    if formula == RAMP:  # f(s) = numbers[0] s + sqrt(numbers[1]) relu(s)
        value, derivative = relu(k, x, y, inverse)
        return numbers[0] * k + numbers[1] * value, numbers[0] + numbers[1] * derivative
    if formula == SPHERE:
        return k * inverse, inverse
    if formula == BALL:
        inverse = 1.0 / (simd.sqrt(x * x + numbers[0]) * simd.sqrt(y * y + numbers[0]))
        return k * inverse, inverse
    if formula == JUMP:
        return _jump(k, x, y, inverse, numbers)
    if formula == ERFS:
        return _erfs(k, x, y, numbers)
    if formula == GELU:
        return _gelu(k, x, y)
    return _wave(k, x, y, numbers)
