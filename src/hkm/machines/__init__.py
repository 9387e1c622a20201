"""Machines that learn from kernels, features or rows."""

from hkm.machines.backprop_estimators import BackpropClassifier, BackpropRegressor
from hkm.machines.hyperbf_estimators import HyperBFClassifier, HyperBFRegressor
from hkm.machines.infinite import InfiniteNetwork
from hkm.machines.kernel_ridge import KernelRidgeClassifier, KernelRidgeRegressor

__all__ = [
    "BackpropClassifier",
    "BackpropRegressor",
    "HyperBFClassifier",
    "HyperBFRegressor",
    "InfiniteNetwork",
    "KernelRidgeClassifier",
    "KernelRidgeRegressor",
]
