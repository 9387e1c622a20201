"""When to tell the user that a pretrained backbone would do far better."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np

from hkm.auto.recipe import Model
from hkm.data.images import Images
from hkm.machines.classification import Classification
from hkm.machines.task import Task

# On colour photographs hkm's own features reach 65 to 80% and a backbone about 95%. Where they reach 90%, as on
# cells, leaves and surfaces, and on grey images, a backbone is no better.
_MODEST = 0.85
_MARGIN = 2  # standard errors by which the left-out accuracy must lie below that
_LEAST_SIDE = 32  # pixels: in a smaller image a backbone finds no objects
_SHOWN = 8  # images that are looked at for colour
_SUGGESTION = "on photographs a pretrained backbone does far better: try --backbone facebook/dinov2-small (backbone=)"


def with_advice(model: Model, X: Any, task: Task) -> Model:
    """The model, with a line in its `choices` if a backbone would plainly help it."""
    choices = {name: text for name, text in model.choices.items() if name != "suggestion"}
    if model.backbone_name is None and _is_modest(model, task) and _are_pictures(Images(X)):
        choices["suggestion"] = _SUGGESTION
    return model if choices == model.choices else replace(model, choices=choices)  # type: ignore[type-var]


def _is_modest(model: Model, task: Task) -> bool:
    if not isinstance(task, Classification):
        return False
    judged = task[model.left_out.rows]
    accuracy = judged.score(model.left_out.scores)
    return accuracy + _MARGIN * sqrt(_MODEST * (1 - _MODEST) / len(judged)) < _MODEST


def _are_pictures(images: Images) -> bool:
    """Whether they are of some size, and hold colours as a camera's files do."""
    if images.common_bands() != 3 or np.median(images.sizes[:, :2]) < _LEAST_SIDE:
        return False
    rows = np.unique(np.linspace(0, len(images) - 1, _SHOWN).astype(int))
    shown = [block.pixels for block in images.blocks(rows, (_LEAST_SIDE, _LEAST_SIDE))]
    return all(pixels.min() >= 0 for pixels in shown) and any(np.ptp(pixels, axis=3).any() for pixels in shown)
