"""The recipe for images with a pretrained backbone: its stages, averaged over the group, beside our own features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.gain import gain_choice
from hkm.auto.head import GAMMAS, LINEAR, PROBE_ROWS, Head, fit_head, probe, sample_rows
from hkm.auto.image.backbone_features import Backbone, open_backbone
from hkm.auto.image.backbone_search import BackboneSearch, blend, mix
from hkm.auto.image.intake import ImageIntake, resize
from hkm.auto.image.recipe import ImageModel, fit_images
from hkm.auto.image.views import ImageViews
from hkm.auto.recipe import Settings
from hkm.auto.scaler import Scaler
from hkm.data.images import Images
from hkm.features.plan import Plan, plan
from hkm.layers import Group, Network
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.errors import InputError
from hkm.runtime.resources import current
from hkm.runtime.source import Mapped, Source
from hkm.runtime.tiles import rows_per_tile, stack_tiles

_OWN_MARGIN = 1.0  # standard errors by which a narrow network of our own must help, for a wide one to be drawn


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


@dataclass(frozen=True)
class _Blocks:
    """The training features: the backbone's `stages`, which meet at `cuts`, and then those of `network`."""

    stages: Source
    cuts: list[int]
    inputs: Source
    network: Network | None
    size: tuple[int, int]

    def features(self, gains: Sequence[float], width: int, *, checked: bool = False) -> Source:
        """The images are read again only for the network, or to be `checked`."""
        own = plan(self.network, (*self.size, self.inputs.shape[3])) if self.network is not None and gains[-1] else None

        def rows(some: np.ndarray) -> np.ndarray:
            items = self.inputs[some] if own or checked else np.empty(0)
            return _joined(gains, np.split(self.stages[some], self.cuts, axis=1), own, self.size, items)

        return Mapped(rows, np.arange(len(self.stages)), (width,))


class _Weights(NamedTuple):
    votes: np.ndarray  # each block's share of the kernel
    gains: tuple[float, ...]  # which bring the chosen blocks to one scale
    shares: np.ndarray  # of their columns
    own_helps: bool  # clearly


def fit_backbone(X: Any, task: Task, settings: Settings) -> BackboneModel:
    assert settings.backbone is not None
    if settings.like is not None:
        return _refit(X, task, settings)
    images = Images(X)
    if (bands := images.common_bands()) not in (1, 3):
        raise InputError(f"A backbone takes grey or RGB images; these have {bands} bands. Pass three, or no backbone.")
    open_backbone(settings.backbone)  # a wrong name fails before any work
    if settings.gain == "auto":  # a backbone knows things by their true colours
        settings = replace(settings, gain="keep")

    # A narrow network is enough to find the symmetry, and to see whether our own features add anything.
    narrow = settings.effort == "medium" and settings.network is None
    first = own = fit_images(X, task, replace(settings, effort="low") if narrow else settings)
    intake, backbone = BackboneSearch(images, task, own.intake, settings).choose(own.symmetry)
    blocks = _Blocks(*_stages(backbone, intake, images), intake(images, training=True), own.network, own.intake.size)
    weights = _weigh(blocks, own, task, settings.seed)
    if narrow and weights.own_helps:
        own = fit_images(X, task, replace(settings, symmetry=own.symmetry))
        blocks = replace(blocks, network=own.network, size=own.intake.size)
        weights = _weigh(blocks, own, task, settings.seed)

    votes, gains, shares, _ = weights
    gammas = GAMMAS if settings.keep_examples else LINEAR
    head = fit_head(blocks.features(gains, len(shares)), task, settings.seed, shares=shares, gammas=gammas)
    parts = [*(f"stage {number}" for number in range(1, len(votes))), "own features"]
    choices = {
        "backbone": _described(backbone),
        **gain_choice(intake.gain, settings.gain),
        "features": ", ".join(f"{part} {vote:.0%}" for part, vote in zip(parts, votes) if vote),
        "head": str(head),
    }
    if backbone.group != first.symmetry:
        choices["transforms"] = f"{first.symmetry} suits the labels, but the backbone gains little from all of it"
    network = own.network if gains[-1] else None
    return BackboneModel(intake, backbone, network, blocks.size, gains, head, choices, first.symmetry_scores)


def _refit(X: Any, task: Task, settings: Settings) -> BackboneModel:
    like = settings.like
    if not isinstance(like, BackboneModel):
        raise InputError("like= brings its own features, and that model has no backbone. Leave out one of the two.")
    if not like.backbone.is_called(str(settings.backbone)):
        raise InputError(f"like= brings its own backbone, {like.backbone.name}. Leave out backbone=.")
    inputs = like.inputs(X)
    blocks = _Blocks(*like.backbone.training_stages(like.intake, Images(X)), inputs, like.network, like.size)
    features = blocks.features(like.gains, like.width, checked=True)
    gammas = GAMMAS if settings.keep_examples else LINEAR
    head = fit_head(features, task, settings.seed, shares=like.head.scaler.weight**2, gammas=gammas)
    return replace(like, head=head, choices={**like.choices, "head": str(head)})


def _described(backbone: Backbone) -> str:
    rounding = "" if backbone.precision == "float32" else f" in {backbone.precision}"
    revision = "" if backbone.revision is None else f", revision {backbone.revision[:12]}"
    size = f"{backbone.side}x{backbone.side}"
    return f"{backbone.name} at {size}{rounding}{revision}, fingerprint {backbone.fingerprint[:12]}"


def _stages(backbone: Backbone, intake: ImageIntake, images: Images) -> tuple[Source, list[int]]:
    """All stages side by side, and where they meet. They are expensive, so they are held if there is room."""
    stages, cuts = backbone.training_stages(intake, images)
    if 4 * prod(stages.shape) > current().memory / 2:
        return stages, cuts
    return stack_tiles(stages.__getitem__, stages.shape, 16, label="Backbone", tile_bytes=1e8, portable=True), cuts


def _joined(
    gains: Sequence[float], stages: list[np.ndarray], own: Plan | None, size: tuple[int, int], items: np.ndarray
) -> np.ndarray:
    blocks = stages + ([own(resize(items, size)).reshape(len(items), -1)] if own and gains[-1] else [])
    return np.hstack([gain * block for gain, block in zip(gains, blocks) if gain])


def _weigh(blocks: _Blocks, own: ImageModel, task: Task, seed: int) -> _Weights:
    ends = [*blocks.cuts, blocks.stages.shape[1]]
    bases = [*map(np.ones, np.diff([0, *ends])), own.head.scaler.weight.astype(np.float64) ** 2]
    width = sum(map(len, bases))
    rows = sample_rows(task, min(PROBE_ROWS, rows_per_tile(width / 2, ideal_bytes=np.inf)), seed)
    source, task = blocks.features([1.0] * len(bases), width), task[rows]
    sample = stack_tiles(lambda span: source[rows[span]], (len(rows), width), 16, label="Features")
    scalers, grams = [], []
    for block, base in zip(np.split(sample, ends, axis=1), bases):
        scalers.append(Scaler.fit(block, base))
        grams.append(scalers[-1].gram(scalers[-1].to_bytes(block)))
    votes = mix(grams, task)
    gains = tuple(float(1 / scaler.scale.mean()) if vote else 0.0 for scaler, vote in zip(scalers, votes))
    shares = np.concatenate([vote * scaler.weight**2 for scaler, vote in zip(scalers, votes) if vote])
    return _Weights(votes, gains, shares, _last_helps(grams, votes, task))


def _last_helps(grams: list[np.ndarray], votes: np.ndarray, task: Task) -> bool:
    if votes[-1] in (0, 1):
        return bool(votes[-1])
    falls = probe(blend(grams[:-1], votes[:-1]), task) - probe(blend(grams, votes), task)
    return bool(falls.mean() > _OWN_MARGIN * falls.std() / sqrt(len(falls)))
