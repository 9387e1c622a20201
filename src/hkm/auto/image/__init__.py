"""Images: items with two axes or more."""

from typing import Any

from hkm.auto.detection.backbone import detect_any_images
from hkm.auto.image.backbone import fit_backbone
from hkm.auto.image.backbone_advice import with_advice
from hkm.auto.image.drifts import DRIFTS
from hkm.auto.image.recipe import fit_images
from hkm.auto.kinds import Kind, item_shape
from hkm.auto.local.recipe import fit_with_local
from hkm.auto.recipe import Model, Settings
from hkm.auto.sketched_model import fit_with_copies_grouped
from hkm.data.channels import IMAGE_AXES
from hkm.data.images import Images, LazyImages
from hkm.machines.task import Task


def _fit(X: Any, task: Task, settings: Settings) -> Model:
    recipe = fit_images if settings.backbone is None else fit_backbone

    def whole(X: Any, task: Task, settings: Settings) -> Model:
        return with_advice(fit_with_copies_grouped(recipe, X, task, settings), X, task)

    return fit_with_local(whole, X, task, settings, images=True)


def _claims(X: Any, channels_first: bool) -> bool:
    return isinstance(X, LazyImages) or len(item_shape(X)) >= 2


KIND = Kind(
    "image",
    items="images",
    fit=_fit,
    claims=_claims,
    axes=IMAGE_AXES,
    drifts=DRIFTS,
    takes_backbone=True,
    detect=detect_any_images,
    sides=lambda X: Images(X).sizes[:, :2],
)
