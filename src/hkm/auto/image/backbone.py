"""The recipe for images with a pretrained backbone: its stages, averaged over the group, beside our own features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np

from hkm.auto.head import PROBE_ROWS, Head, fit_head, probe, sample_rows
from hkm.auto.image.backbone_features import Backbone, open_backbone
from hkm.auto.image.intake import ImageIntake, resize
from hkm.auto.image.recipe import ImageModel, fit_images
from hkm.auto.image.views import ImageViews
from hkm.auto.recipe import Settings
from hkm.auto.scaler import Scaler
from hkm.data.images import Images
from hkm.features.plan import Plan, plan
from hkm.layers import Group, Network
from hkm.layers.groups import as_group
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import map_tiles, rows_per_tile, stack_tiles

# By effort: how many passes at the backbone's own size an image's whole orbit may cost, and the side below which
# an image is not shrunk for that.
_EFFORTS = {"low": (0.5, 64), "medium": (1.0, 112), "high": (8.0, 224)}
_LEAST_SIDE = 56
_VOTES = 6


@stored
@dataclass(frozen=True)
class BackboneModel(ImageViews):
    """The features are blocks, each times its gain: the backbone's stages, then `network` on inputs resized to `size`.

    A block whose gain is 0 is left out.
    """

    intake: ImageIntake
    backbone: Backbone
    network: Network | None
    size: tuple[int, int]
    gains: tuple[float, ...]
    head: Head
    choices: dict[str, str]
    symmetry_scores: dict[str, float] = field(default_factory=dict)

    @property
    def symmetry(self) -> str | Group | None:
        return self.backbone.group

    @property
    def backbone_name(self) -> str:
        return self.backbone.name

    def inputs(self, X: Any) -> Source:
        self.backbone.pretrained  # noqa: B018  (loaded and checked once, before any thread needs it)
        return super().inputs(X)

    def compute(self, items: np.ndarray) -> np.ndarray:
        return _joined(self.gains, self.backbone(items), self._plan, self.size, items)

    @cached_property
    def _plan(self) -> Plan | None:
        return None if self.network is None else plan(self.network, (*self.size, self.intake.shape[2]))


def fit_backbone(X: Any, task: Task, settings: Settings) -> BackboneModel:
    assert settings.backbone is not None
    if settings.like is not None:
        return _refit(X, task, settings)
    images = Images(X)
    if (bands := images.common_bands()) not in (1, 3):
        raise InputError(f"A backbone takes grey or RGB images; these have {bands} bands. Pass three, or no backbone.")
    pretrained = open_backbone(settings.backbone)  # a wrong name fails before any work
    own = fit_images(X, task, settings)
    size, given = own.intake.size, sqrt(np.median(images.sizes[:, 0] * images.sizes[:, 1]))
    order = 1 if own.symmetry is None else as_group(own.symmetry).order(own.intake.shape)
    passes, kept = _EFFORTS[settings.effort]
    side = pretrained.side_near(max(pretrained.side * sqrt(passes / order), min(given, kept), _LEAST_SIDE))
    zoom = max(1, min(given, side) / sqrt(prod(size)))
    intake = replace(own.intake, size=(round(zoom * size[0]), round(zoom * size[1])))
    backbone, inputs = Backbone.fit(settings.backbone, intake, side, own.symmetry), intake(images, training=True)

    stages, cuts = _stages(backbone, inputs)
    compute = plan(own.network, own.intake.shape)

    def features(gains: Sequence[float], width: int) -> Source:
        def rows(some: np.ndarray) -> np.ndarray:
            return _joined(gains, np.split(stages[some], cuts, axis=1), compute, size, inputs[some])

        return Mapped(rows, np.arange(len(task)), (width,))

    votes, gains, shares = _weigh(features, [*cuts, stages.shape[1]], own, task, settings.seed)
    head = fit_head(features(gains, len(shares)), task, settings.seed, shares=shares)
    parts = [*(f"stage {number}" for number in range(1, len(votes))), "own features"]
    choices = {
        "backbone": f"{backbone.name} at {side}x{side}, fingerprint {backbone.fingerprint[:12]}",
        "features": ", ".join(f"{part} {vote:.0%}" for part, vote in zip(parts, votes) if vote),
        "head": str(head),
    }
    network = own.network if gains[-1] else None
    return BackboneModel(intake, backbone, network, size, gains, head, choices, own.symmetry_scores)


def _refit(X: Any, task: Task, settings: Settings) -> BackboneModel:
    like = settings.like
    if not isinstance(like, BackboneModel):
        raise InputError("like= brings its own features, and that model has no backbone. Leave out one of the two.")
    if Path(str(settings.backbone)).absolute().name != Path(like.backbone.name).name:
        raise InputError(f"like= brings its own backbone, {like.backbone.name}. Leave out backbone=.")
    head = fit_head(like.raw_features(X), task, settings.seed, shares=like.head.scaler.weight**2)
    return replace(like, head=head, choices={**like.choices, "head": str(head)})


def _stages(backbone: Backbone, inputs: Source) -> tuple[Source, list[int]]:
    """All stages side by side, and where they meet. They are expensive, so they are kept if there is room."""
    *cuts, width = np.cumsum([each.shape[1] for each in backbone(inputs[:1])]).tolist()
    stages = Mapped(lambda items: np.hstack(backbone(items)), inputs, (width,))
    if 4 * prod(stages.shape) > current().memory / 2:
        return stages, cuts
    return stack_tiles(stages.__getitem__, stages.shape, 16, label="Backbone", tile_bytes=1e8, portable=True), cuts


def _joined(
    gains: Sequence[float], stages: list[np.ndarray], own: Plan | None, size: tuple[int, int], items: np.ndarray
) -> np.ndarray:
    blocks = stages + ([own(resize(items, size)).reshape(len(items), -1)] if own and gains[-1] else [])
    return np.hstack([gain * block for gain, block in zip(gains, blocks) if gain])


def _weigh(
    features: Any, ends: list[int], own: ImageModel, task: Task, seed: int
) -> tuple[np.ndarray, tuple[float, ...], np.ndarray]:
    """Each block's share of the kernel; gains that bring the chosen blocks to one scale; and their columns' shares."""
    bases = [*map(np.ones, np.diff([0, *ends])), own.head.scaler.weight.astype(np.float64) ** 2]
    width = sum(map(len, bases))
    rows = sample_rows(task, min(PROBE_ROWS, rows_per_tile(width / 2, ideal_bytes=np.inf)), seed)
    source = features([1.0] * len(bases), width)
    sample = stack_tiles(lambda span: source[rows[span]], (len(rows), width), 16, label="Features")
    scalers, grams = [], []
    for block, base in zip(np.split(sample, ends, axis=1), bases):
        scalers.append(Scaler.fit(block, base))
        grams.append(scalers[-1].gram(scalers[-1].to_bytes(block)))
    votes = mix(grams, task[rows])
    gains = tuple(float(1 / scaler.scale.mean()) if vote else 0.0 for scaler, vote in zip(scalers, votes))
    return votes, gains, np.concatenate([vote * scaler.weight**2 for scaler, vote in zip(scalers, votes) if vote])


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
