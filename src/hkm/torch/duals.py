"""The formulas of `kernels.exact.duals` on tensors, written so that their gradients are finite everywhere."""

from itertools import product
from math import pi

import torch
from torch import Tensor

from hkm.kernels.exact import duals
from hkm.torch.plain import root


def deviation(variance: Tensor) -> tuple[Tensor, Tensor]:
    """The root of a variance, and its inverse, which is 0 for a variance of 0."""
    usable = variance > torch.finfo(variance.dtype).tiny
    size = torch.where(usable, variance, 1).sqrt()
    return torch.where(usable, size, variance.detach().relu().sqrt()), torch.where(usable, 1 / size, 0)


def dual(formula: int, k: Tensor, x: Tensor, y: Tensor, inverse: Tensor, numbers: list[float]) -> tuple[Tensor, Tensor]:
    """E f(u) f(v) and E f'(u) f'(v), for the covariance k and the deviations x and y. `inverse` is 1 / (x y)."""
    if formula == duals.SPHERE:
        return k * inverse, inverse
    if formula == duals.BALL:
        inverse = (x * x + numbers[0]).rsqrt() * (y * y + numbers[0]).rsqrt()
        return k * inverse, inverse
    # The formulas are smooth at k = 0 though their parts are not, so every part takes its gradient from k < 0 there.
    positive = k > 0
    size = torch.where(positive, k, -k)
    gap = x * y - size
    gap = torch.where(gap > 8 * torch.finfo(k.dtype).eps * size, gap, gap - gap.detach())
    if formula == duals.MIXTURE:
        return _mixture(k, x, y, gap, gap + 2 * size, numbers)
    if formula in (duals.RELU, duals.RAMP, duals.JUMP):
        varies = inverse > 0
        t = torch.where(varies, gap * inverse, 1)
        sine = root(t * (2 - t))
        if formula == duals.JUMP:
            return torch.where(varies, numbers[0] + numbers[1] * torch.atan2(k * inverse, sine), 0), 0 * k
        angle = torch.atan2(sine, 1 - t) / (2 * pi)
        slope = torch.where(positive, 0.5 - angle, angle)
        # The parts of the gradient that pass through the angle cancel, and would leave only their rounding.
        value, slope = x * y * sine.detach() / (2 * pi) + k * slope.detach(), slope * varies
        if formula == duals.RELU:
            return value, slope
        return numbers[0] * k + numbers[1] * value, numbers[0] + numbers[1] * slope
    determinant = gap * (gap + 2 * size)
    if formula == duals.ERFS:
        return _erfs(k, x, y, determinant, numbers)
    if formula == duals.GELU:
        return _gelu(k, x, y, determinant)
    height, rate, phase = numbers
    near, far = height * torch.exp(-rate * ((x - y) ** 2 / 2 + gap)), torch.expm1(-2 * rate * size)
    same, opposite = torch.where(positive, 0, far), phase * torch.where(positive, far, 0)
    return near * (1 + phase + same + opposite), rate * near * (1 - phase + same - opposite)


def _erfs(k: Tensor, x: Tensor, y: Tensor, determinant: Tensor, numbers: list[float]) -> tuple[Tensor, Tensor]:
    value, slope = 0 * determinant + numbers[0], 0 * determinant
    for (v, a), (w, b) in product(zip(numbers[1::2], numbers[2::2]), repeat=2):
        length = (1 + 2 * ((a * x) ** 2 + (b * y) ** 2) + (2 * a * b) ** 2 * determinant).sqrt()
        value = value + 2 / pi * v * w * torch.atan2(2 * a * b * k, length)
        slope = slope + 4 / pi * v * w * a * b / length
    return value, slope


def _gelu(k: Tensor, x: Tensor, y: Tensor, determinant: Tensor) -> tuple[Tensor, Tensor]:
    square = 1 + x * x + y * y + determinant
    length, over_x, over_y = square.sqrt(), 1 / (1 + x * x), 1 / (1 + y * y)
    angle, alike = torch.atan2(k, length), (k * over_x) * (k * over_y)
    value = k * angle + alike / length + (x * x * over_x) * (y * y * over_y) * length
    slope = angle + k / length * ((3 + x * x + y * y) * over_x * over_y + alike / square)
    return k / 4 + value / (2 * pi), 0.25 + slope / (2 * pi)


def _mixture(k: Tensor, x: Tensor, y: Tensor, gap: Tensor, span: Tensor, numbers: list[float]) -> tuple[Tensor, Tensor]:
    terms = list(zip(numbers[1::3], numbers[2::3], numbers[3::3]))
    means, inverses, slope = [], [], 0 * k + 0.25
    for side in (x, y):
        inverses.append([deviation(side * side + scale * scale)[1] for scale, _, _ in terms])
        rises = [
            even * side * (side * over) / (1 + scale * over) for (scale, even, _), over in zip(terms, inverses[-1])
        ]
        means.append(numbers[0] + sum(rises))
        slope = slope + sum(odd * over for (_, _, odd), over in zip(terms, inverses[-1])) / 2
    value = means[0] * means[1] + k * slope
    for ((r, even_x, odd_x), over_x), ((s, even_y, odd_y), over_y) in product(*(zip(terms, each) for each in inverses)):
        inverse = over_x * over_y
        cosine = root((gap * inverse) * (span * inverse) + (x * s * inverse) ** 2 + (r * over_x) ** 2)
        tangent = k * inverse / (1 + cosine)
        angle = 2 * tangent.atan()
        value, slope = value + even_x * even_y * k * (angle - tangent), slope + even_x * even_y * angle
        if odd := odd_x * odd_y:
            value, slope = value + odd * angle, slope + odd * inverse / cosine
    return value, slope
