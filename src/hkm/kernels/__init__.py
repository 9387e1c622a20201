"""Kernels: closed forms, and the exact reading of a network."""

from hkm.kernels.averaging import GroupAverage, Normalized
from hkm.kernels.base import Kernel
from hkm.kernels.elementary import Gaussian, Laplace, Linear
from hkm.kernels.network import NetworkKernel
from hkm.kernels.one_layer import ArcCosine, Polynomial, StepKernel
from hkm.kernels.scikit import ScikitKernel

__all__ = [
    "ArcCosine",
    "Gaussian",
    "GroupAverage",
    "Kernel",
    "Laplace",
    "Linear",
    "NetworkKernel",
    "Normalized",
    "Polynomial",
    "ScikitKernel",
    "StepKernel",
]
