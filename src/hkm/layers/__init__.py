"""Networks as values: frozen layers that print, compare, report shapes and round-trip through JSON."""

from hkm.layers.activations import Abs, Cos, Elu, Erf, Gelu, Rbf, Relu, Sigmoid, Sign, Silu, Softplus, Step, Tanh
from hkm.layers.attention import Attention
from hkm.layers.channels import Dropout, LayerNorm, Normalize, Probabilities, Ramps, Root, Winner
from hkm.layers.elementwise import Elementwise
from hkm.layers.filter_bank import FilterBank
from hkm.layers.groups import Group
from hkm.layers.linear import Conv, Dense, PatchNorm
from hkm.layers.modes import Mex, Softmax
from hkm.layers.network import Network
from hkm.layers.pooling import Flatten, GlobalPool, Pool, SmoothPool
from hkm.layers.presets import myrtle, wide_resnet
from hkm.layers.radial import Radial
from hkm.layers.signals import Difference
from hkm.layers.structure import HW, Add, Concat

__all__ = [
    "HW",
    "Abs",
    "Add",
    "Attention",
    "Concat",
    "Conv",
    "Cos",
    "Dense",
    "Difference",
    "Dropout",
    "Elementwise",
    "Elu",
    "Erf",
    "FilterBank",
    "Flatten",
    "Gelu",
    "GlobalPool",
    "Group",
    "LayerNorm",
    "Mex",
    "Network",
    "Normalize",
    "PatchNorm",
    "Pool",
    "Probabilities",
    "Radial",
    "Ramps",
    "Rbf",
    "Relu",
    "Root",
    "Sigmoid",
    "Sign",
    "Silu",
    "SmoothPool",
    "Softmax",
    "Softplus",
    "Step",
    "Tanh",
    "Winner",
    "myrtle",
    "wide_resnet",
]
