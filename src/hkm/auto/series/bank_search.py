"""Whether series are better read through a filter bank than as waveforms, and through which.

Leaving out one example cannot see a change of speaker or load. So the search starts from the most invariant reading,
the bank as a picture pooled over all time with gain ignored, and leaves it only for one that is clearly better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from hkm.auto.head import probe, sample_rows, unit_gram
from hkm.auto.race import gain
from hkm.auto.recipe import Settings
from hkm.auto.series.bank_blocks import COARSE, FINE, STRETCHES, BankDesign, bank_for, usual_bank
from hkm.auto.series.blocks import factors
from hkm.auto.series.features import SeriesFeatures
from hkm.auto.series.intake import Batch, Inputs, SeriesIntake
from hkm.auto.series.search import SeriesSearch
from hkm.data.series import Series
from hkm.features.fitting import fit_network
from hkm.layers import FilterBank, Group, Network
from hkm.layers.base import Layer, Shape
from hkm.machines.task import Task
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import map_tiles, rows_per_tile, spans

_LEAST_LENGTH = 256  # samples; fewer give too small a picture
_LEAST_CYCLES = 32  # in a series, at its typical frequency; with fewer it has a shape rather than a spectrum
_GAUGED_ITEMS = 16  # series whose cycles are counted
_STEADY = 0.7  # a swing of 3 dB, which a running machine stays under
_SWING_STRETCHES, _SILENCE = 8, 1e-3  # so few that each holds several of a machine's knocks; a share of the mean power
_TEMPLATE_VALUES = 2e6  # of the pictures that templates are drawn from
_TILE_ROWS = 16  # at most, so that a probe keeps several threads busy
_FEWEST_ROWS = 24  # in a probe, however long the series are, if the memory allows
_SAMPLE_BYTES = 64  # of the budget, for each sample that the probes see
_WAVEFORM_WORK, _WAVEFORM_WIDTHS = 2e7, (32, 128)  # templates times samples, and the bounds of the former

# Margins, in standard errors of the mean fall in loss.
_HOPELESS = 2.5  # a lead of the waveform that no other window or pooling will make up
_CLEAR = 1.5
_CLEAR_IN_GROUPS = 0.5  # groups do show how a candidate copes with a new source
_TRIFLE = 0.002  # a fall that changes no prediction, as where every candidate gets all examples right


class _Effort(NamedTuple):
    rows: int  # that the probes see at most,
    samples: float  # and their samples in all
    work: float  # multiply-adds of the network, over the training set


_EFFORTS = {"low": _Effort(150, 1e7, 4e10), "medium": _Effort(500, 2.5e7, 2e11), "high": _Effort(1000, 1e8, 1e12)}


class Heard(NamedTuple):
    """What the recipe needs of a bank that was chosen."""

    intake: SeriesIntake
    network: Network
    choices: dict[str, str]


def choose_bank(
    series: Series, task: Task, intake: SeriesIntake, levelled: SeriesIntake | None, settings: Settings, columns: float
) -> Heard | None:
    """A network of about `columns` features; or None if the waveform, through `intake`, is the better reading.

    A bank is blind to levels. Where they differ, the waveform is also tried through `levelled`, which keeps them.
    """
    effort, group, seed = _EFFORTS[settings.effort], settings.symmetry, settings.seed
    if intake.length < _LEAST_LENGTH or not _can_keep_to(group):
        return None
    gauged = Inputs(series, intake)[sample_rows(task, _GAUGED_ITEMS, seed)]
    if np.median([_cycles(item) for item in gauged]) < _LEAST_CYCLES:
        return None
    size = intake.shape[1] * series.samples / len(series)
    count = min(effort.rows, max(effort.samples / size, _FEWEST_ROWS), max(current().memory / _SAMPLE_BYTES / size, 4))
    rows = sample_rows(task, int(count), seed)
    usual = BankDesign(usual_bank(intake.shape, steady=bool(np.mean([_swing(item) for item in gauged]) < _STEADY)))
    search = _BankSearch(series, rows, task[rows], intake, usual, seed)
    if (treatment := search.gain(settings.gain)) is None or (design := search.design(treatment)) is None:
        return None
    if levelled is not None:
        fullest = _BankSearch(series, rows, task[rows], levelled, usual, seed)
        if search.loses_to(design, treatment, fullest, "ignore" if settings.gain == "ignore" else "keep"):
            return None
    group = "negate" if group == "auto" else group  # which costs nothing, since a bank is blind to the sign
    passes = 2 if "reverse" in factors(group) else 1
    layers = search.layers(design, treatment, effort.work / len(task) / passes, columns / passes)
    network = Network([design.bank, *layers], group=group, spread=passes > 1)
    return Heard(replace(intake, offset=None, gain=treatment), network, design.described())


def _can_keep_to(group: str | Group | None) -> bool:
    """Frames do not follow a shift by one sample, and a group that is given by its elements may do anything."""
    return group in ("auto", None) or {*factors(group)} in ({"negate"}, {"reverse"}, {"reverse", "negate"})


def _cycles(item: np.ndarray) -> float:
    """In the fastest channel. A wave of f cycles a sample has differences 2 sin(pi f) times its own size."""
    sizes = item.std(axis=0)
    ratios = np.diff(item, axis=0).std(axis=0) / np.where(sizes > 0, sizes, np.inf)
    return len(item) * float(np.arcsin(min(ratios.max() / 2, 1))) / np.pi


def _swing(item: np.ndarray) -> float:
    """The deviation of the log power over stretches of a series."""
    powers = np.array([part.var(axis=0).sum() for part in np.array_split(item, min(_SWING_STRETCHES, len(item)))])
    return float(np.log(_SILENCE + powers / (powers.mean() or 1)).std())


def _summary(picture: np.ndarray) -> np.ndarray:
    """For each band: the mean, the deviation and the mean change; and the trend and the glide, which see order."""
    changes, frames = picture[1:] - picture[:-1], len(picture)
    slopes = np.diff(picture[1:] + picture[:-1], axis=1)
    glides = (slopes * (changes[:, 1:] + changes[:, :-1])).sum(axis=0)  # their sign tells a rising tone from a falling
    trends = np.tensordot(np.linspace(-1, 1, frames, dtype=np.float32), picture, 1)
    sums = picture.sum(axis=0), np.abs(changes).sum(axis=0), trends, glides
    return np.concatenate([picture.std(axis=0), *(each / frames for each in sums)], axis=None)


@dataclass
class _BankSearch:
    """Probes on the `series` at `rows`, whose task is `task`. A `treatment` says whether gain is kept or ignored."""

    series: Series
    rows: np.ndarray
    task: Task
    intake: SeriesIntake
    usual: BankDesign
    seed: int
    _held: dict[tuple[bool, str], Batch] = field(default_factory=dict)
    _pictures: dict[tuple[FilterBank, str], list[np.ndarray]] = field(default_factory=dict)
    _known: dict[tuple[BankDesign | str, str], np.ndarray] = field(default_factory=dict)

    def gain(self, asked: str) -> str | None:
        """The treatment for a bank; None if summaries of its bands already show that the waveform is far better."""
        treatment = "keep" if asked == "keep" else "ignore"
        if asked == "auto" and not (self.intake.range is not None and self.intake.range.has_one_gain):
            kept = self._summary_losses("keep")
            treatment = "keep" if self._lead(self._summary_losses("ignore"), kept) > 0 else "ignore"
        if gain(self._summary_losses(treatment), self._waveform_losses(treatment), _HOPELESS) > _TRIFLE:
            return None
        if asked == "auto" and treatment == "keep":  # templates may find what summaries needed the gain for
            kept = self._losses(self.usual, "keep")
            return "keep" if self._lead(self._losses(self.usual, "ignore"), kept) > 0 else "ignore"
        return treatment

    def design(self, treatment: str) -> BankDesign | None:
        """The best, changing one thing at a time; None if the waveform is clearly better."""
        design = self.usual
        for changes in (self._other_bands, self._other_windows, self._other_pooling, self._other_form):
            losses = self._losses(design, treatment)
            leads = {other: self._lead(losses, self._losses(other, treatment)) for other in changes(design)}
            design = max(leads, key=leads.__getitem__) if max(leads.values()) > 0 else design
        return None if self._lead(self._losses(design, treatment), self._waveform_losses(treatment)) > 0 else design

    def loses_to(self, design: BankDesign, treatment: str, other: "_BankSearch", its_treatment: str) -> bool:
        """Whether the waveform in an `other` search on the same rows is clearly better."""
        return self._lead(self._losses(design, treatment), other._waveform_losses(its_treatment)) > 0

    def layers(self, design: BankDesign, treatment: str, work: float, columns: float) -> Network:
        """What follows the bank, fitted."""
        return self._fitted([design.layers(self._shape(design.bank), work, columns)], design.bank, treatment)

    def _other_pooling(self, design: BankDesign) -> Iterator[BankDesign]:
        yield replace(design, stretches=STRETCHES)

    def _other_bands(self, design: BankDesign) -> Iterator[BankDesign]:
        for bands in (COARSE, FINE):
            yield replace(design, bank=bank_for(self.intake.shape, design.bank.size, bands))

    def _other_windows(self, design: BankDesign) -> Iterator[BankDesign]:
        for window in (design.bank.size // 2, design.bank.size * 2):
            yield replace(design, bank=bank_for(self.intake.shape, window, design.bank.bands))

    def _other_form(self, design: BankDesign) -> Iterator[BankDesign]:
        yield replace(design, picture=False)

    def _lead(self, usual: np.ndarray, other: np.ndarray) -> float:
        """Above 0 if the `other` losses are clearly lower."""
        margin = _CLEAR if self.task.groups is None else _CLEAR_IN_GROUPS
        return min(gain(usual, other, margin), gain(usual, other, 0) - _TRIFLE)

    def _waveform_losses(self, treatment: str) -> np.ndarray:
        if ("waveform", treatment) not in self._known:
            items = self._items(treatment, levels=self.intake.offset is not None)
            width = int(np.clip(_WAVEFORM_WORK / sum(map(len, items)), *_WAVEFORM_WIDTHS))
            search = SeriesSearch(items, self.intake.shape, self.task, width, self.seed)
            self._known["waveform", treatment] = search.losses()
        return self._known["waveform", treatment]

    def _summary_losses(self, treatment: str) -> np.ndarray:
        """On a few figures for each band, which need no templates and cost next to nothing."""
        if ("summary", treatment) not in self._known:
            features = np.stack([_summary(picture) for picture in self._pictures_of(self.usual.bank, treatment)])
            self._known["summary", treatment] = probe(unit_gram(features), self.task)
        return self._known["summary", treatment]

    def _losses(self, design: BankDesign, treatment: str) -> np.ndarray:
        if (design, treatment) not in self._known:
            shape = self._shape(design.bank)
            compute = SeriesFeatures(self._fitted(design.probe(shape), design.bank, treatment), shape)
            pictures = self._pictures_of(design.bank, treatment)
            order = np.argsort([len(picture) for picture in pictures], kind="stable")  # so that tiles share plans
            features = compute.map([pictures[place] for place in order])[np.argsort(order)]
            self._known[design, treatment] = probe(unit_gram(features), self.task)
        return self._known[design, treatment]

    def _fitted(self, layers: Sequence[Layer], bank: FilterBank, treatment: str) -> Network:
        """Fitted on some of the pictures, each cut or repeated to the usual number of frames."""
        pictures, shape = self._pictures_of(bank, treatment), self._shape(bank)
        some = pictures[:: ceil(len(pictures) * prod(shape) / _TEMPLATE_VALUES)]
        sample = np.stack([picture.take(np.arange(shape[0]), axis=0, mode="wrap") for picture in some])
        return fit_network(Network(layers), sample, 1, generator(self.seed))

    def _shape(self, bank: FilterBank) -> Shape:
        return bank.output_shape(self.intake.shape, 0)

    def _pictures_of(self, bank: FilterBank, treatment: str) -> list[np.ndarray]:
        if (bank, treatment) not in self._pictures:
            items = self._items(treatment, levels=False)  # a level would leak into the lowest bands
            if isinstance(items, list):
                batches = [item[None] for item in items]
            else:
                batches = [items[span] for span in spans(len(items), rows_per_tile(items[0].nbytes, most=_TILE_ROWS))]
            self._pictures[bank, treatment] = [picture for batch in map_tiles(bank, batches) for picture in batch]
        return self._pictures[bank, treatment]

    def _items(self, treatment: str, *, levels: bool) -> Batch:
        """Only the last are held, since they may be large."""
        if (levels, treatment) not in self._held:
            self._held.clear()
            intake = replace(self.intake, offset=self.intake.offset if levels else None, gain=treatment)
            self._held[levels, treatment] = Inputs(self.series, intake)[self.rows]
        return self._held[levels, treatment]
