"""Machines that learn from kernels, features or rows."""

from hkm.machines.kernel_ridge import KernelRidgeClassifier, KernelRidgeRegressor

__all__ = ["KernelRidgeClassifier", "KernelRidgeRegressor"]
