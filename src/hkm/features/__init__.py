"""The finite reading of a network: templates, whitening and the fused loops."""

from hkm.features.transformer import NetworkFeatures
from hkm.features.whitening import ZCA

__all__ = ["ZCA", "NetworkFeatures"]
