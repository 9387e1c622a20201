"""Hierarchical kernel machines. Names are imported on first use, so that `import hkm` is instant."""

from importlib import import_module
from typing import Any

from hkm.runtime import devices as _devices
from hkm.schema import old_paths as _old_paths

__version__ = "0.1.0"

_old_paths.install()
_devices.register_backend(
    _devices.Backend(names=("cuda", "cuda:N", "torch:cpu"), opener="hkm.torch.device:open_device", package="torch")
)

_HOMES = {
    "hkm.auto": ("HKMClassifier", "HKMDetector", "HKMRegressor"),
    "hkm.density": (
        "HVQ",
        "HistogramDensity",
        "KNNClassifier",
        "KNNDensity",
        "ParzenClassifier",
        "ParzenDensity",
    ),
    "hkm.exporting.writing": ("export",),
    "hkm.features": ("ZCA", "NetworkFeatures"),
    "hkm.store.model_file": ("load", "save"),
    "hkm.io.reading": ("read",),
    "hkm.layers": ("Group", "Network"),
    "hkm.machines": (
        "BackpropClassifier",
        "BackpropRegressor",
        "HyperBFClassifier",
        "HyperBFRegressor",
        "InfiniteNetwork",
        "KernelRidgeClassifier",
        "KernelRidgeRegressor",
    ),
    "hkm.report.page": ("write_report",),
    "hkm.runtime.errors": ("InputError",),
    "hkm.runtime.resources": ("resources",),
}
_HOME = {name: module for module, names in _HOMES.items() for name in names}
_PACKAGES = ("kernels", "layers")

__all__ = [*sorted(_HOME), *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES or name == "torch":  # optional, so `import *` leaves it out
        return import_module(f"hkm.{name}")
    if name in _HOME:
        return getattr(import_module(_HOME[name]), name)
    raise AttributeError(f"module 'hkm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
