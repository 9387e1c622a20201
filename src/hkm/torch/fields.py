"""What `kernels.exact.fields` derives from an input's cells and deviations, on tensors that record their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hkm.kernels.exact import hermite, means
from hkm.kernels.exact.fields import Means, Series
from hkm.kernels.exact.means import Mean
from hkm.layers.activations import Activation
from hkm.layers.structure import HW
from hkm.torch.geometry import Action
from hkm.torch.plain import root

_STEP = 1e-5  # of a central difference in float64, relative: its error and its rounding are then both near 1e-10


def derive(step: Means | Series, known: Any) -> Tensor:
    """(inputs, rows, columns, entries), for a `Known` of tensors."""
    if isinstance(step, Means):
        return known.mean(step.mean, _evaluate)[..., None]
    return _pointwise(lambda x: hermite.expand(step.activation, x).coefficients, known.deviations(step.inputs[0]))


def orbits(module: HW, items: Tensor) -> Tensor:
    """(inputs, order, *shape): every transform of the items, whose channels are last."""
    action = Action(module.group, tuple(items.shape[1:]), items.dtype)
    return action(items.movedim(-1, 1)).movedim(2, -1).transpose(0, 1)


def _evaluate(expression: Mean, known: Any) -> Tensor:
    parts = [known.mean(part, _evaluate) for part in expression.parts]
    match expression:
        case means.InputMean():
            return known.items.mean(-1).reshape(-1, *expression.extent)
        case means.ModuleMean(module=module):
            squares = orbits(module, known.items).flatten(2).square().mean(2)
            each = _activated(module.activation, root(module.linear.w_std**2 * squares + module.linear.b_std**2))
            return (each.sum(1) if module.pool == "sum" else each.mean(1))[:, None, None]
        case means.ActivationMean():
            return _activated(expression.activation, known.deviations(expression.step))
        case means.NormalizedMean():
            sizes = known.deviations(expression.step)
            return parts[0] / torch.where(sizes > 0, sizes, 1)
        case means.PooledMean():
            down, across = (parts[0].new_tensor(matrix.toarray()) for matrix in expression.matrices)
            return down @ parts[0] @ across.T
    assert isinstance(expression, means.SummedMean)
    return torch.stack([weight * part for weight, part in zip(expression.weights, parts)]).sum(0)


def _activated(activation: Activation, deviations: Tensor) -> Tensor:
    return _pointwise(partial(means.activation_mean, activation), deviations)[..., 0]


def _pointwise(function: Callable[[np.ndarray], np.ndarray], deviations: Tensor) -> Tensor:
    """(*shape, numbers): a NumPy function of each deviation. It is a Gaussian mean, and so smooth above 0."""
    x = deviations.detach().double().numpy().ravel()

    def at(factor: float) -> np.ndarray:
        return function(factor * x).reshape(len(x), -1)

    values = deviations.new_tensor(at(1))
    if deviations.requires_grad:
        slopes = (at(1 + _STEP) - at(1 - _STEP)) / (2 * _STEP * np.where(x > 0, x, 1)[:, None])
        values = values + deviations.new_tensor(slopes) * (deviations - deviations.detach()).reshape(-1, 1)
    return values.reshape(*deviations.shape, -1)
