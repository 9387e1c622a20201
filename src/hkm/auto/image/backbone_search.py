"""How a backbone is to see images: under which group, how precisely and how large, each judged on a few of them.

Nearly all the time of a fit goes into passes. Those of the chosen option are remembered, and so cost nothing extra.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from hkm.auto.head import probe, sample_rows, unit_gram
from hkm.auto.image.backbone_features import Backbone, open_backbone
from hkm.auto.image.intake import ImageIntake
from hkm.auto.recipe import Settings
from hkm.data.images import Images
from hkm.layers import Group
from hkm.layers.groups import as_group
from hkm.machines.task import Task
from hkm.runtime.progress import stage
from hkm.runtime.tiles import map_tiles, stack_tiles


class _Effort(NamedTuple):
    passes: float  # at the backbone's own size, which an image's whole orbit may cost
    kept_side: int  # below which an image is not shrunk for that
    economises: bool  # whether anything cheaper is tried


_EFFORTS = {
    "low": _Effort(passes=0.5, kept_side=64, economises=True),
    "medium": _Effort(passes=1.0, kept_side=112, economises=True),
    "high": _Effort(passes=8.0, kept_side=224, economises=False),
}
_LEAST_SIDE = 56  # four of the usual patches
_OWN_SIDE = 128  # images are read no smaller, since hkm's own features may want as much
_VOTES = 6  # so that a stage's weight is known to a sixth; finer weights fit noise

_FEWEST_EXAMPLES = 200  # with fewer, the probes would cost as much as they could save
_COMPARED_ROWS = 16  # for comparing two ways to the same features, where each image gives thousands of numbers
_JUDGED_SHARE, _JUDGED_ROWS = 0.2, (100, 400)  # of the examples, on which ways are judged by left-out loss
_MARGIN = 0.5  # standard errors by which a cheaper way may lose there: few, since what it drops is lost for good
_SUBGROUPS = {"flip": (None,), "c4": (None,), "flips": (None, "flip"), "d4": (None, "flip", "flips", "c4")}

# By what share of their variance cheaper features may differ.
_UNSEEN_TRANSFORMS = 0.05  # DINOv2, which was trained to ignore a flip, has 0.03 for it on photographs
_UNSEEN_ROUNDING = 0.002  # a few times what the head's bytes add anyway


class Viewing(NamedTuple):
    intake: ImageIntake
    backbone: Backbone

    @property
    def cost(self) -> int:
        """The pixels that are passed for each image."""
        return _order(self.backbone.group, self.intake) * self.backbone.side**2


@dataclass(frozen=True)
class BackboneSearch:
    """`intake` is that of hkm's own features for these images."""

    images: Images
    task: Task
    intake: ImageIntake
    settings: Settings

    def choose(self, group: str | Group | None) -> Viewing:
        """For images whose labels do not change under `group`."""
        effort, pretrained = _EFFORTS[self.settings.effort], open_backbone(str(self.settings.backbone))
        affordable = pretrained.side * sqrt(effort.passes / _order(group, self.intake))
        usual = self._viewing(max(affordable, min(self._given_side(), effort.kept_side), _LEAST_SIDE), group)
        if not effort.economises or len(self.task) < _FEWEST_EXAMPLES:
            return usual
        with stage("Probing the backbone", 2) as advance:
            side, usual = usual.backbone.side, self._with_least_group(usual)
            advance(1)
            cheaper = [self._viewing(max(side / sqrt(2), _LEAST_SIDE), usual.backbone.group)]  # half the pixels
            if self._subgroups(usual):  # one look at a larger image, for half of what is affordable
                cheaper.append(self._viewing(max(side, pretrained.side * sqrt(effort.passes / 2)), None))
            return self._rounded(self._cheapest(cheaper, usual))

    def _subgroups(self, viewing: Viewing) -> tuple[str | None, ...]:
        """Those that may stand in for its group, the smallest first. None may for one that the user asked for."""
        asked = self.settings.symmetry != "auto" or self.settings.network is not None
        return () if asked else _SUBGROUPS.get(str(viewing.backbone.group), ())

    def _with_least_group(self, usual: Viewing) -> Viewing:
        """Transforms that the backbone hardly sees are not worth a pass each."""
        options = (usual._replace(backbone=replace(usual.backbone, group=each)) for each in self._subgroups(usual))
        return next((each for each in options if self._departure(each, usual) < _UNSEEN_TRANSFORMS), usual)

    def _cheapest(self, options: list[Viewing], usual: Viewing) -> Viewing:
        """The first by cost that predicts about as well as the usual one."""
        options = sorted((each for each in options if each.cost < usual.cost), key=lambda each: each.cost)
        losses = self._losses(usual) if options else None
        for option in options:
            rises = self._losses(option) - losses
            if rises.mean() <= _MARGIN * rises.std() / sqrt(len(rises)):
                return option
        return usual

    def _rounded(self, usual: Viewing) -> Viewing:
        """bfloat16 if it is faster and hardly shows. Under a group it would, by spoiling the invariance."""
        if usual.backbone.group is not None or not usual.backbone.pretrained.gains_from_bfloat16():
            return usual
        rounded = usual._replace(backbone=replace(usual.backbone, precision="bfloat16"))
        try:
            return rounded if self._departure(rounded, usual) < _UNSEEN_ROUNDING else usual
        except RuntimeError:  # an operation of this model has no such form
            return usual

    def _departure(self, cheaper: Viewing, usual: Viewing) -> float:
        """The mean square difference of their features, over the variance among images; the mean over the stages."""
        rows = sample_rows(self.task, _COMPARED_ROWS, self.settings.seed)
        pairs = zip(self._stages(usual, rows), self._stages(cheaper, rows))
        with np.errstate(divide="ignore", invalid="ignore"):  # images that are all alike show nothing
            return float(np.mean([np.mean((one - other) ** 2) / one.var(axis=0).mean() for one, other in pairs]))

    def _losses(self, viewing: Viewing) -> np.ndarray:
        count = int(np.clip(_JUDGED_SHARE * len(self.task), *_JUDGED_ROWS))
        rows = sample_rows(self.task, count, self.settings.seed)
        grams, task = [unit_gram(each) for each in self._stages(viewing, rows)], self.task[rows]
        return probe(blend(grams, mix(grams, task)), task)

    def _stages(self, viewing: Viewing, rows: np.ndarray) -> list[np.ndarray]:
        stages, cuts = viewing.backbone.training_stages(viewing.intake, self.images)
        shape = (len(rows), stages.shape[1])
        found = stack_tiles(lambda span: stages[rows[span]], shape, 8, label="Backbone", tile_bytes=1e8)
        return np.split(found, cuts, axis=1)

    def _viewing(self, about: float, group: str | Group | None) -> Viewing:
        name = str(self.settings.backbone)
        side = open_backbone(name).side_near(about)
        height, width = self.intake.size
        zoom = max(1, min(self._given_side(), max(side, _OWN_SIDE)) / sqrt(prod(self.intake.size)))
        intake = replace(self.intake, size=(round(zoom * height), round(zoom * width)))
        return Viewing(intake, Backbone.fit(name, intake, side, group))

    def _given_side(self) -> float:
        return sqrt(np.median(self.images.sizes[:, 0] * self.images.sizes[:, 1]))


def _order(group: str | Group | None, intake: ImageIntake) -> int:
    return 1 if group is None else as_group(group).order(intake.shape)


def mix(grams: Sequence[np.ndarray], task: Task) -> np.ndarray:
    """Weights for the mean of `grams`, given one vote at a time to the one that lowers the left-out loss most."""
    votes, total = np.zeros(len(grams)), np.zeros_like(grams[0])
    best = np.inf, votes

    def loss(gram: np.ndarray) -> float:
        return float(probe((total + gram) / np.float32(votes.sum() + 1), task).mean())

    with stage("Weighing features", _VOTES) as advance:
        for _ in range(_VOTES):
            losses = list(map_tiles(loss, grams))
            votes[chosen := int(np.argmin(losses))] += 1
            total += grams[chosen]
            best = (losses[chosen], votes / votes.sum()) if losses[chosen] < best[0] else best
            advance(1)
    return best[1]


def blend(grams: Sequence[np.ndarray], votes: np.ndarray) -> np.ndarray:
    """The mean of `grams`, weighted by `votes`."""
    return np.tensordot(np.float32(votes / votes.sum()), grams, 1)
