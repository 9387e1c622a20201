"""Networks as PyTorch modules, and PyTorch modules as networks and kernels."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("hkm.torch needs PyTorch. Install hkm with its extra 'torch'.", name="torch") from None

from hkm.torch.gradients import kernel
from hkm.torch.importing import from_module
from hkm.torch.module import to_module
from hkm.torch.tangents import empirical_ntk

__all__ = ["empirical_ntk", "from_module", "kernel", "to_module"]
