"""Networks as values: frozen layers that print, compare, report shapes and round-trip through JSON."""

from hkm.layers.activations import Abs, Cos, Erf, Gelu, Rbf, Relu, Sigmoid, Sign, Step, Tanh
from hkm.layers.channels import Normalize, Ramps, Root, Winner
from hkm.layers.groups import Group
from hkm.layers.linear import Conv, Dense, PatchNorm
from hkm.layers.modes import Mex, Softmax
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten, GlobalPool, Pool, SmoothPool
from hkm.layers.presets import myrtle
from hkm.layers.radial import Radial
from hkm.layers.signals import Difference
from hkm.layers.structure import HW, Add, Concat

__all__ = [
    "HW",
    "Abs",
    "Add",
    "Concat",
    "Conv",
    "Cos",
    "Dense",
    "Difference",
    "Erf",
    "Flatten",
    "Gelu",
    "GlobalPool",
    "Group",
    "Mex",
    "Network",
    "Normalize",
    "PatchNorm",
    "Pool",
    "Radial",
    "Ramps",
    "Rbf",
    "Relu",
    "Root",
    "Sigmoid",
    "Sign",
    "SmoothPool",
    "Softmax",
    "Step",
    "Tanh",
    "Winner",
    "myrtle",
]
