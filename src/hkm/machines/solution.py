"""What every ridge solver returns, and predictions from it."""

from dataclasses import dataclass

import numpy as np

from hkm.kernels.base import Kernel
from hkm.machines.task import LeftOut
from hkm.runtime.codec import stored
from hkm.runtime.source import Source
from hkm.runtime.tiles import rows_per_tile, stack_tiles


@stored
@dataclass(frozen=True)
class Solution:
    """The minimiser of Σ w_i |y_i - f(x_i) - intercept|² + alpha |f|².

    `coef` has a column per output, and a row per feature or per input in the kernel's sum. A kernel solver puts those
    inputs in `centers`. `loss` is the task's loss on the `left_out` scores, and `solver` names the method.
    """

    coef: np.ndarray
    intercept: np.ndarray
    alpha: float
    left_out: LeftOut
    loss: float
    solver: str
    centers: np.ndarray | None = None

    def predict(self, rows: Source, *, label: str | None = None) -> np.ndarray:
        """Float64 scores for rows of features, or of kernel values against the training inputs."""
        return linear_scores(rows, self.coef, self.intercept, label)

    def predict_kernel(self, kernel: Kernel, X: np.ndarray, *, label: str | None = None) -> np.ndarray:
        """Float64 scores for the inputs `X`, given the kernel that this was solved with."""
        assert self.centers is not None
        return kernel_scores(kernel, X, self.centers, self.coef, self.intercept, label)


def linear_scores(rows: Source, coef: np.ndarray, intercept: np.ndarray, label: str | None) -> np.ndarray:
    """rows @ coef + intercept, in tiles. `label` names the progress bar."""
    shape, size = (len(rows), len(intercept)), rows_per_tile(8 * len(coef))
    return stack_tiles(lambda span: rows[span] @ coef + intercept, shape, size, dtype=np.float64, label=label)


def kernel_scores(
    kernel: Kernel, X: np.ndarray, centers: np.ndarray, coef: np.ndarray, intercept: np.ndarray, label: str | None
) -> np.ndarray:
    """k(X, centers) @ coef + intercept, without holding the whole kernel matrix."""
    return kernel.times(kernel.prepare(X), kernel.prepare(centers), coef, label=label) + intercept
