"""The kinds of data. Each is a package that registers one `Kind`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hkm.auto.detection.model import DetectorRecipe
from hkm.auto.drifts import Drifts
from hkm.auto.recipe import Recipe, Settings
from hkm.data.batches import is_frame, is_listed
from hkm.data.channels import IMAGE_AXES
from hkm.data.images import LazyImages
from hkm.machines.task import Task
from hkm.runtime.errors import InputError, check_choice

KINDS: dict[str, "Kind"] = {}


@dataclass(frozen=True)
class Kind:
    """A value of the estimators' `kind`, and the recipe that `fit`s it.

    `items` is what its examples are called, in the plural. `claims(X, channels_first)` says whether `kind="auto"`
    should take a batch for this kind. `axes` is how many an item has with its channels, if it has channels and so may
    have symmetries. `merge_copies(X, task, times)` may move the weight of repeated examples to their originals.
    `drifts` are the changes under which a model can be tried. `detect` is the recipe of its detector.
    `sides(X)` gives the shape of each input's mask, if the recipe takes masks.
    """

    name: str
    items: str
    fit: Recipe
    claims: Callable[[Any, bool], bool] = lambda X, channels_first: False
    axes: int | None = None
    takes_backbone: bool = False
    merge_copies: Callable[[Any, Task, np.ndarray | None], Task] = lambda X, task, times: task
    drifts: Drifts | None = None
    detect: DetectorRecipe | None = None
    sides: Callable[[Any], Any] | None = None

    def check(self, settings: Settings) -> None:
        """Refuse settings that mean nothing for this kind."""
        if settings.backbone is not None and not self.takes_backbone:
            raise InputError(f"A backbone takes images, but this is kind={self.name!r}.")
        if settings.gain == "ignore" and self.axes is None:
            raise InputError(f"Only images and series have a gain to ignore, but this is kind={self.name!r}.")
        if settings.resolution is not None and self.axes != IMAGE_AXES:
            raise InputError(f"Only images have a resolution, but this is kind={self.name!r}. Leave it at 'auto'.")


def register(kind: Kind) -> None:
    KINDS[kind.name] = kind


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"This model is for data of kind {name!r}. Import the package that registers that kind.")
    return KINDS[name]


def kind_of(X: Any, channels_first: bool) -> Kind:
    """The last to be registered of those that claim `X`."""
    return next(kind for kind in reversed(KINDS.values()) if kind.claims(X, channels_first))


def kind_for(name: str, X: Any, channels_first: bool) -> Kind:
    """The kind that an estimator's `kind` names, or that "auto" finds."""
    return kind_of(X, channels_first) if check_choice("kind", name, ("auto", *sorted(KINDS))) == "auto" else KINDS[name]


def item_shape(X: Any) -> tuple[int, ...]:
    """That of the first item in a batch; () if there is none."""
    if not len(X):
        return ()
    if isinstance(X, LazyImages):
        return tuple(X.sizes[0])
    if is_frame(X):
        return (len(X.columns),)
    return np.shape(X[0]) if is_listed(X) else X.shape[1:]
