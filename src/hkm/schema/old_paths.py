"""Where hkm 0.1.0 kept the things that its pickles name, and what each of them is.

Pickle imports a module and asks it for a name. An import hook makes both steps succeed for every path here: a module
that is gone is imported as an empty one, and any module answers for the names that it has lost. So classes and
modules can be moved and renamed freely, as long as an old path is not given to something else.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _same(names: str) -> dict[str, str | None]:
    return {name: name for name in names.split()}


def _cached(names: str) -> dict[str, str | None]:
    return dict.fromkeys(names.split())


# Each old name leads to a record, to "module:name" for what has no record, or to None for a part of a cache.
OLD_PATHS: dict[str, dict[str, str | None]] = {
    "hkm.auto.backbone": _same("BackboneModel"),
    "hkm.auto.backbone_features": _same("Backbone"),
    "hkm.auto.estimators": _same("HKMClassifier HKMRegressor"),
    "hkm.auto.head": _same("Head"),
    "hkm.auto.image_input": _same("ImageIntake"),
    "hkm.auto.image_range": _same("Range"),
    "hkm.auto.images": _same("ImageModel"),
    "hkm.auto.scaler": _same("Scaler"),
    "hkm.auto.series": _same("SeriesModel"),
    "hkm.auto.series_input": _same("SeriesIntake"),
    "hkm.auto.table_encoding": _same("LabelColumn NumberColumn TableEncoding"),
    "hkm.auto.table_norm": _same("TableNorm"),
    "hkm.auto.tables": _same("TableModel"),
    "hkm.auto.trust.explanation": {"Example": "TrainingExample", "Explanation": "Explanation"},
    "hkm.auto.trust.labels": _same("LabelAudit"),
    "hkm.auto.trust.training": _same("Training"),
    "hkm.density.distances": _cached("KernelDistance"),
    "hkm.density.grid": _same("ParzenGrid"),
    "hkm.density.histogram": _same("HistogramDensity"),
    "hkm.density.hvq": _same("HVQ"),
    "hkm.density.knn": _same("KNNDensity"),
    "hkm.density.knn_classifier": _same("KNNClassifier"),
    "hkm.density.neighbors": _cached("Search"),
    "hkm.density.parzen": _same("ParzenDensity"),
    "hkm.density.parzen_classifier": _same("ParzenClassifier"),
    "hkm.density.scan": _cached("Scan"),
    "hkm.features.transformer": _same("NetworkFeatures"),
    "hkm.features.whitening": _same("ZCA"),
    "hkm.io.data": {"Data": "ReadData", "Reading": "Reading"},
    "hkm.io.image_formats": {"Header": "ImageHeader"},
    "hkm.io.images": _same("ImageFile ImageFiles"),
    "hkm.io.tables": _same("TableFormat"),
    "hkm.kernels.averaging": _same("GroupAverage Normalized") | _cached("_Orbits _prepare_copy"),
    "hkm.kernels.base": _same("Constant Product Sum") | _cached("Rows"),
    "hkm.kernels.elementary": _same("Gaussian Laplace Linear"),
    "hkm.kernels.exact.recursion": _cached("recursion"),
    "hkm.kernels.network": _same("NetworkKernel") | _cached("Inputs") | {"Kernels": "hkm.kernels.network:Kernels"},
    "hkm.kernels.one_layer": _same("ArcCosine Polynomial StepKernel"),
    "hkm.layers.activations": _same("Abs Cos Elu Erf Gelu Rbf Relu Sigmoid Sign Silu Softplus Step Tanh"),
    "hkm.layers.channels": _same("Normalize Probabilities Ramps Root Winner"),
    "hkm.layers.groups": _same("Group"),
    "hkm.layers.linear": _same("Conv Dense PatchNorm"),
    "hkm.layers.modes": _same("Mex Softmax"),
    "hkm.layers.network": _same("Network"),
    "hkm.layers.pooling": _same("Flatten GlobalPool Pool SmoothPool"),
    "hkm.layers.radial": _same("Radial"),
    "hkm.layers.signals": _same("Difference"),
    "hkm.layers.structure": _same("Add Concat HW"),
    "hkm.machines.backprop": _same("BackpropClassifier BackpropRegressor"),
    "hkm.machines.hyperbf": _same("HyperBFClassifier HyperBFRegressor"),
    "hkm.machines.kernel_ridge": _same("KernelRidgeClassifier KernelRidgeRegressor"),
    "hkm.machines.solution": _same("Solution"),
    "hkm.machines.task": _same("LeftOut"),
    "hkm.runtime.on_disk": {"OnDisk": "hkm.runtime.on_disk:OnDisk"},
}
_OLD_PACKAGES = {module.rsplit(".", up)[0] for module in OLD_PATHS for up in range(1, module.count("."))}


class Discarded:
    """Stands in for a part of a cache, which the migration then drops."""

    def __init__(self, *arguments: Any) -> None:
        pass


def look_up(module: str, name: str) -> Any:
    """What stands for an old path."""
    from hkm.schema.binding import find_binding  # not before it is needed, so that `import hkm` stays instant

    if name not in OLD_PATHS.get(module, ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if (target := OLD_PATHS[module][name]) is None:
        return Discarded
    if ":" in target:
        home, name = target.split(":")
        return vars(import_module(home))[name]
    if (binding := find_binding(target)) is None:
        raise AttributeError(f"This version of hkm has no {target!r}.")
    return binding.cls


class _Loader:
    """Leaves a module to its `real` loader, if it has one, and then lets it answer for its old names."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("real"), name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if self.real is None else self.real.create_module(spec)

    def exec_module(self, module: Any) -> None:
        if self.real is not None:
            module.__loader__ = module.__spec__.loader = self.real
            self.real.exec_module(module)
        if OLD_PATHS.get(module.__name__, {}).keys() - vars(module).keys():
            vars(module).setdefault("__getattr__", partial(look_up, module.__name__))


class _Finder:
    """Takes up only the old modules and their packages."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in OLD_PATHS and name not in _OLD_PACKAGES:
            return None
        # Only the finders behind this one are asked, since one in front may in turn be asking this one.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return ModuleSpec(name, _Loader(None), is_package=name in _OLD_PACKAGES)  # type: ignore[arg-type]


_FINDER = _Finder()


def install() -> None:
    """Put the import hook in place."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
