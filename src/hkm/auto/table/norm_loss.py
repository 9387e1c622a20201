"""How well a kernel matrix suits a batch of rows, with the derivative in that matrix.

C = K + 1 + alpha / w is the covariance of the targets; the 1 stands for the intercept. With A = C⁻¹ the ridge
coefficients are c = A y, and the residuals of a group that is left out are A[g, g]⁻¹ c[g].
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from hkm.machines.classification import Classification
from hkm.machines.task import Task

_DOUBT = 0.002  # label smoothing, so that separable classes do not drive the norm without end
_TINY = 1e-9


class BatchLoss(NamedTuple):
    """A loss per row, and its derivatives in the covariance and in the logarithm of the sharpness.

    `error` is the mean squared left-out residual, where that was computed.
    """

    value: float
    covariance: np.ndarray
    sharpness: float = 0.0
    error: float = 0.0


def batch_loss(C: np.ndarray, task: Task, likelihood: float, sharpness: float, usual: float | None) -> BatchLoss:
    """The left-out loss, blended with a share of the `likelihood` loss."""
    A, log_determinant = _inverse(C)
    parts = [(likelihood, _likelihood_loss(A, log_determinant, task))] if likelihood > 0 else []
    parts += [(1 - likelihood, _left_out_loss(A, task, sharpness, usual))] if likelihood < 1 else []
    value, covariance, sharper = (sum(share * loss[index] for share, loss in parts) for index in range(3))
    return BatchLoss(value, np.asarray(covariance), sharper, parts[-1][1].error)


def _likelihood_loss(A: np.ndarray, log_determinant: float, task: Task) -> BatchLoss:
    """Minus the log-likelihood of a Gaussian process, at its best amplitude. It overfits few rows the least."""
    Y = task.targets.astype(A.dtype)
    coef = A @ Y
    fit = float(np.vdot(coef, Y)) + _TINY
    return BatchLoss((np.log(fit) + log_determinant / len(Y)) / 2, (A / len(Y) - coef @ (coef.T / fit)) / 2)


def _left_out_loss(A: np.ndarray, task: Task, sharpness: float, usual: float | None) -> BatchLoss:
    """The leave-one-(group)-out log-loss; or half the squared error, over the `usual` one or its own."""
    Y = task.targets.astype(A.dtype)
    weights = (task.row_weights / task.row_weights.sum()).astype(A.dtype)[:, None]
    coef = A @ Y
    if task.groups is None:
        residuals = coef / A.diagonal()[:, None]
    else:
        together = task.groups[:, None] == task.groups
        blocks = _inverse(A * together)[0]
        residuals = blocks @ coef

    error = float(np.sum(weights * residuals**2))
    if isinstance(task, Classification):
        logits, wanted = sharpness * (Y - residuals), (1 - _DOUBT) * Y + _DOUBT / Y.shape[1]
        logs = special.log_softmax(logits, axis=1)
        excess = weights * (np.exp(logs) - wanted)
        value, slopes, sharper = -np.sum(weights * wanted * logs), -sharpness * excess, np.vdot(excess, logits)
    else:
        unit = (error if usual is None else usual) + _TINY
        value, slopes, sharper = error / unit / 2, weights * residuals / unit, 0.0

    if task.groups is None:
        pulls = slopes / A.diagonal()[:, None]
        inner = A * np.einsum("ij,ij->i", pulls, residuals)
    else:
        pulls = blocks @ slopes
        inner = A @ (pulls @ residuals.T * together)
    slope = inner @ A - A @ pulls @ coef.T
    return BatchLoss(float(value), (slope + slope.T) / 2, float(sharper), error)


def _inverse(C: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and the logarithm of the determinant. Raises LinAlgError if rounding has left C indefinite."""
    potrf, trtri = linalg.get_lapack_funcs(("potrf", "trtri"), (C,))
    factor, failed = potrf(C.T, lower=True)
    if failed:
        raise np.linalg.LinAlgError("not positive definite")
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    root = trtri(factor, lower=True, overwrite_c=True)[0]
    return root.T @ root, log_determinant
