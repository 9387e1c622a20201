"""Kernels: closed forms, and the exact reading of a network."""

from typing import TYPE_CHECKING, Any

from hkm.kernels.averaging import GroupAverage, Normalized
from hkm.kernels.base import Kernel
from hkm.kernels.elementary import Gaussian, Laplace, Linear
from hkm.kernels.network import NetworkKernel
from hkm.kernels.one_layer import ArcCosine, Polynomial, StepKernel

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """`ScikitKernel` is imported on first use, since it brings in most of scikit-learn."""
    if name == "ScikitKernel":
        from hkm.kernels import scikit

        return scikit.ScikitKernel
    raise AttributeError(f"module 'hkm.kernels' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
