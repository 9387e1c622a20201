"""The recipe for series: choose levels, a symmetry and a pooling; draw a network; fit a head."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hkm.auto.head import Head, fit_head, sample_rows
from hkm.auto.network_model import NetworkModel, column_shares
from hkm.auto.recipe import Settings
from hkm.auto.series_blocks import Block
from hkm.auto.series_features import SeriesFeatures, resampled
from hkm.auto.series_input import Batch, Inputs, Series, SeriesIntake, fit_intake
from hkm.features.fitting import fit_network
from hkm.layers import Concat, Group, Network
from hkm.layers.base import DEFAULT_WIDTH
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.source import Mapped


@stored
@dataclass(frozen=True)
class SeriesModel(NetworkModel):
    intake: SeriesIntake
    network: Network
    head: Head
    choices: dict[str, str]

    @property
    def symmetry(self) -> str | Group | None:
        return self.network.group

    def inputs(self, X: Any) -> Inputs:
        return Inputs(Series(X), self.intake)

    def compute(self, items: Batch) -> np.ndarray:
        return self._features(items)

    @cached_property
    def _features(self) -> SeriesFeatures:
        return SeriesFeatures(self.network, self.intake.shape)


def fit_series(X: Any, task: Task, settings: Settings) -> SeriesModel:
    series, rng = Series(X), np.random.default_rng(settings.seed)
    rows = sample_rows(task, 256, settings.seed)
    if settings.like is not None:
        intake, network = settings.like.intake, settings.like.network
    else:
        group = None if settings.symmetry == "auto" else settings.symmetry
        intake = fit_intake(series, rows)[0]
        intake = replace(
            intake, cyclic="shifts" in str(group), offset=None if "negate" in str(group) else intake.offset
        )
        items = Inputs(series, intake)[rows]
        padding = "circular" if intake.cyclic else "same"
        blocks = [Block(difference, padding).layers(items, intake.length, 2048, rng) for difference in (False, True)]
        network = settings.network or Network([Concat(*blocks)], group=group)
    inputs = Inputs(series, intake)
    fixed = Mapped(lambda batch: resampled(batch, intake.length), inputs, intake.shape)
    network = fit_network(network, fixed, DEFAULT_WIDTH, rng)
    compute = SeriesFeatures(network, intake.shape)
    features = Mapped(compute, inputs, (compute.width,))
    head = fit_head(features, task, settings.seed, shares=column_shares(network, intake.shape))
    return SeriesModel(intake, network, head, {"head": str(head)})
