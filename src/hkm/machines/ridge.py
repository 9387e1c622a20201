"""Ridge regression from a Gram matrix, from features or from a kernel. Each function picks its method."""

from dataclasses import replace
from typing import Any

import numpy as np

from hkm.kernels.base import Kernel
from hkm.machines import spectral
from hkm.machines.solution import Solution
from hkm.machines.task import Task
from hkm.runtime.source import Source


def ridge_from_gram(K: np.ndarray, task: Task, alpha: float | str = "auto", *, seed: int = 0) -> Solution:
    return spectral.solve_dual(K, task, None if isinstance(alpha, str) else alpha)


def ridge_from_features(source: Source, task: Task, alpha: float | str = "auto", *, seed: int = 0) -> Solution:
    F = source[:]
    if len(F) > F.shape[1] + 1:
        return spectral.solve_primal(F, task, None if isinstance(alpha, str) else alpha)
    mean = F.mean(axis=0)
    F = F - mean
    dual = ridge_from_gram(F @ F.T, task, alpha)
    coef = F.T @ dual.coef
    return replace(dual, coef=coef, intercept=dual.intercept - mean @ coef)


def ridge_from_kernel(
    kernel: Kernel, X: Any, task: Task, alpha: float | str = "auto", *, centers: Any = None, seed: int = 0
) -> Solution:
    return replace(ridge_from_gram(kernel(X), task, alpha), centers=X)
