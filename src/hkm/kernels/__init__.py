"""Kernels: closed forms, and the exact reading of a network."""

from hkm.kernels.base import Kernel

__all__ = ["Kernel"]
