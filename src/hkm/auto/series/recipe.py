"""The recipe for series: choose a filter bank, or levels, a symmetry and a mix; draw a network; fit a head."""

import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from hkm.auto.gain import gain_choice, gains_help, keeping_is_better
from hkm.auto.head import GAMMAS, LINEAR, Head, fit_head, sample_rows
from hkm.auto.head_room import check_head_room, head_columns
from hkm.auto.network_model import column_shares
from hkm.auto.race import gain
from hkm.auto.recipe import Settings
from hkm.auto.series.bank_blocks import first_bank
from hkm.auto.series.bank_search import choose_bank
from hkm.auto.series.blocks import VIEWS, Designer
from hkm.auto.series.features import SeriesFeatures, resampled
from hkm.auto.series.intake import Batch, Inputs, SeriesIntake, fit_intake
from hkm.auto.series.search import FACTORS, SeriesSearch
from hkm.auto.series.views import SeriesViews
from hkm.data.channels import seems_transposed
from hkm.data.series import Series
from hkm.features.fitting import fit_network
from hkm.layers import Network
from hkm.layers.base import DEFAULT_WIDTH
from hkm.layers.groups import as_group
from hkm.machines.task import Task
from hkm.runtime.codec import stored
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator
from hkm.runtime.source import Mapped


@dataclass(frozen=True)
class Effort:
    columns: int  # features, two or three to a template
    least_columns: int  # however many or long the series are
    work: float  # features times samples, over the training set
    cells: float  # features times series
    probe_rows: int
    gammas: tuple[float, ...]


# Of the series' levels, over the deviation within one: below this they are all alike, and above it they dwarf the rest.
_LEAST_SPREAD, _MOST_SPREAD = 0.02, 10
_MANY = 3000  # examples
_NARROW, _NARROW_FROM = 0.7, 1000  # a gamma that seldom wins with fewer examples, and is not tried there
_EFFORTS = {
    "low": Effort(5120, 1536, 1e10, 1e7, 150, (0.1,)),
    "medium": Effort(10_240, 3072, 4e10, 1.5e7, 500, GAMMAS),
    "high": Effort(49_152, 8192, 3e11, 7e7, 1000, (*GAMMAS, _NARROW)),
}
_INTAKE_ROWS, _INTAKE_WIDTH = 300, 128  # series and templates in the probes of levels and gain


@stored
@dataclass(frozen=True)
class SeriesModel(SeriesViews):
    intake: SeriesIntake
    network: Network
    head: Head
    choices: dict[str, str]
    symmetry_scores: dict[str, float]

    def compute(self, items: Batch) -> np.ndarray:
        return self._features(items)

    @cached_property
    def _features(self) -> SeriesFeatures:
        return SeriesFeatures(self.network, self.intake.shape)


def fit_series(X: Any, task: Task, settings: Settings) -> SeriesModel:
    series, rng, like = Series(X), generator(settings.seed), settings.like
    if like is None:
        with stage("Choosing settings", 1):
            intake, network, choices, scores = _choose(series, task, settings, rng)
    else:
        intake = like.intake.reused(series, sample_rows(task, _INTAKE_ROWS, settings.seed))
        network, choices, scores = like.network, like.choices, {}
    inputs = Inputs(series, intake)
    if settings.network is not None:
        usual = Mapped(lambda batch: resampled(batch, intake.length), inputs, intake.shape)
        network = fit_network(network, usual, DEFAULT_WIDTH, rng)
    compute = SeriesFeatures(network, intake.shape)
    gammas = _gammas(len(task), settings)
    shares = column_shares(network, intake.shape)
    head = fit_head(Mapped(compute, inputs, (compute.width,)), task, settings.seed, shares=shares, gammas=gammas)
    model = SeriesModel(intake, network, head, {**choices, "head": str(head)}, scores)
    vars(model)["_features"] = compute
    return model


def _gammas(count: int, settings: Settings) -> tuple[float, ...]:
    if not settings.keep_examples:
        return LINEAR
    if settings.like is not None:
        return (settings.like.head.gamma,)
    gammas = _EFFORTS[settings.effort].gammas
    return (*gammas, _NARROW) if count > _NARROW_FROM and _NARROW not in gammas else gammas


def _choose(
    series: Series, task: Task, settings: Settings, rng: np.random.Generator
) -> tuple[SeriesIntake, Network, dict[str, str], dict[str, float]]:
    given, group, effort = settings.network, settings.symmetry, _EFFORTS[settings.effort]
    if given is not None and group != "auto":
        given = replace(given, group=group, spread=given.spread and group is not None)
    group = group if given is None else given.group
    affordable = min(effort.columns, effort.work / series.samples)

    def columns_within(most: float) -> float:
        wanted = max(effort.least_columns, min(most, effort.cells / len(task)))
        return head_columns(task, wanted, linear=not settings.keep_examples)

    columns = columns_within(affordable)
    least = 0.4 * columns if given is None and group in ("auto", None) else 0  # a symmetry narrows the network
    check_head_room(task, columns if given is None else 0, least=least)
    by_hand = group not in ("auto", None) and as_group(group).name is None  # such a group may mix the channels
    asked = "keep" if by_hand and settings.gain == "auto" else settings.gain
    levels_kept, spread = fit_intake(series, sample_rows(task, _INTAKE_ROWS, settings.seed))
    if seems_transposed(levels_kept.length, series.channels):
        warnings.warn(
            f"The series have {series.channels:,} channels and a length of only {series.samples // len(series):,}. "
            "If those are the wrong way round, check channels_first.",
            stacklevel=2,
        )
    usual = levels_kept if _keeps_levels(spread) else replace(levels_kept, offset=None)
    levelled = levels_kept if spread >= _LEAST_SPREAD else None
    heard = (
        None
        if given is not None
        else choose_bank(series, task, usual, levelled, settings, columns_within(effort.columns))
    )
    if heard:
        return heard.intake, heard.network, {**_described(heard.intake, asked), **heard.choices}, {}
    if first_bank(given) is None:
        intake = _intake(series, task, levels_kept, spread, asked, settings.seed)
    else:  # a level would leak into the lowest bands
        intake = replace(levels_kept, offset=None, gain="ignore" if asked == "ignore" else "keep")
    if group not in ("auto", None):
        as_group(group).order(intake.shape)
        intake = intake.under(as_group(group))
    if given is not None:
        return intake, given, {**_described(intake, asked), "network": "as given"}, {}

    rows = effort.probe_rows * (2 if len(task) > _MANY else 1)
    search = _search(series, intake, task, rows, max(64, int(affordable / 64)), settings.seed)
    if group == "auto":
        signed = intake.offset is None or not intake.offset.any()
        candidates = [factor for factor in FACTORS if signed or factor != "negate"]
        group = search.symmetry(candidates, score_all=settings.effort != "low")
        intake = intake if group is None else intake.under(as_group(group))
    mix = search.mix(group)
    network = Designer(search.items, intake.shape, rng).network(group, mix, columns)
    views = ", ".join(f"{name} {share:.0%}" for name, share in zip(VIEWS, mix.views))
    return intake, network, {**_described(intake, asked), "views": views, "pooling": str(mix)}, search.symmetry_scores


def _keeps_levels(spread: float) -> bool:
    return _LEAST_SPREAD <= spread < _MOST_SPREAD


def _intake(
    series: Series, task: Task, levels_kept: SeriesIntake, spread: float, asked: str, seed: int
) -> SeriesIntake:
    """Levels that differ are kept, and those that dwarf all else removed, unless the opposite is clearly better.

    Then gain is ignored, unless keeping it is clearly better or was `asked` for.
    """

    @cache
    def option(levels: bool, treatment: str) -> SeriesIntake:
        return replace(levels_kept, offset=levels_kept.offset if levels else None, gain=treatment)

    @cache
    def search(levels: bool, treatment: str) -> SeriesSearch:
        return _search(series, option(levels, treatment), task, _INTAKE_ROWS, _INTAKE_WIDTH, seed)

    @cache
    def losses(levels: bool, treatment: str) -> np.ndarray:
        return search(levels, treatment).losses()

    def needs_gain(levels: bool) -> bool:
        """The gains alone are the steadier test. Templates also see what gain means together with shape."""
        ignored, kept = search(levels, "ignore"), option(levels, "keep")
        unshifted = kept if kept.offset is None else replace(kept, offset=np.zeros_like(kept.offset))
        items = _search(series, unshifted, task, _INTAKE_ROWS, _INTAKE_WIDTH, seed).items
        gains = np.array([np.sqrt(np.mean(item**2, axis=0)) for item in items])
        if gains_help(ignored.gram(None), gains, ignored.task):
            return True
        return keeping_is_better(losses(levels, "ignore"), losses(levels, "keep"))

    treatment, levels = "ignore" if asked == "ignore" else "keep", _keeps_levels(spread)
    if spread >= _LEAST_SPREAD and gain(losses(levels, treatment), losses(not levels, treatment), 1.5) > 0:
        levels = not levels
    if asked == "auto":
        assert levels_kept.range is not None
        alike = not levels and levels_kept.range.has_one_gain
        treatment = "keep" if not alike and needs_gain(levels) else "ignore"
    return option(levels, treatment)


def _search(series: Series, intake: SeriesIntake, task: Task, count: int, width: int, seed: int) -> SeriesSearch:
    """On up to `count` series, and fewer if they would crowd the memory."""
    room = current().memory / (64 * intake.shape[1] * series.samples / len(series))
    rows = sample_rows(task, min(count, max(4, int(room))), seed)
    return SeriesSearch(Inputs(series, intake)[rows], intake.shape, task[rows], width, seed)


def _described(intake: SeriesIntake, asked: str) -> dict[str, str]:
    choices = {"levels": "each series' mean is removed" if intake.offset is None else "kept"}
    choices |= gain_choice(intake.gain, asked)
    if intake.mixing is not None:
        choices["channels"] = f"{intake.shape[1]} principal components of {len(intake.scale):,}"
    return choices
