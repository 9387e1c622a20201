"""Kernels: closed forms, and the exact reading of a network."""

from hkm.kernels.base import Kernel
from hkm.kernels.elementary import Gaussian, Laplace, Linear

__all__ = ["Gaussian", "Kernel", "Laplace", "Linear"]
