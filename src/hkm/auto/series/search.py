"""The series recipe's choices, each made on the features of a few templates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from hkm.auto.head import Scaler, probe_scored, unit_gram
from hkm.auto.race import gain
from hkm.auto.series.blocks import ROOT, VIEWS, Designer, FeatureMix, factors
from hkm.auto.series.features import SeriesFeatures
from hkm.auto.series.intake import Batch
from hkm.layers import Concat, Group, Network, Relu, Step
from hkm.machines.regression import Regression
from hkm.machines.task import Task
from hkm.runtime.sampling import generator, shuffle_rows
from hkm.runtime.tiles import map_tiles

_Move = Callable[[np.ndarray], np.ndarray]  # of one series, or of a stack of them

CELLS = 4  # the most stretches that a series is pooled over; a probe merges them to judge fewer
FACTORS = ("shifts", "reverse", "negate")
_MIRRORS: dict[object, _Move] = {"reverse": lambda series: series[..., ::-1, :], "negate": np.negative}

_LEAST_UNITS = 12  # examples, or groups of them, below which no symmetry can be told from chance
_LEAST_FOR_ENVELOPE = 500  # samples; shorter series seldom hold a carrier and a rhythm in its strength
_ASYMMETRIC = 4.5  # deviations; chance passes that less than once in a hundred times
_HEAT_ROWS = 80  # most sets are so plainly asymmetric that this many series show it
_DESIGN_ITEMS = 64  # series that a probe's thresholds are drawn from
_DESIGN_SAMPLES = 2e6  # and their samples at most, whose sums are held in float64
_WITH_RAMPS = (2 / 3, 1 / 3)  # the shares of steps and of ramps: the final network has as many wins as either

# Margins in standard errors of the mean gain. A probe is noisy, and many options are tried.
_NO_HARM = -2  # a symmetry that the examples plainly have is dropped only if it clearly hurts
_SECOND_FACTOR = 2  # each further factor costs passes, and so templates: it must clearly help
_OTHER_MIX = 1.5

# The alternatives to the usual mix. Each leans one way but keeps some of the rest, so a wrong choice costs little.
_LEANING_VIEWS = ((0.8, 0.2), (0.2, 0.8))
_ENVELOPE_VIEWS = (0.2, 0.2, 0.6)
_LOCAL_SHARE = 0.6


class _Part(NamedTuple):
    """Some of a probe's features: one view, steps (0) or ramps (1), and the stretches that they are pooled over."""

    view: int
    activation: int
    cells: int


@dataclass
class SeriesSearch:
    """Probes on `items`, which have passed the intake, with `width` templates on them and as many on differences."""

    items: Batch
    shape: tuple[int, int]
    task: Task
    width: int
    seed: int
    symmetry_scores: dict[str, float] = field(default_factory=dict)
    _layers: dict[tuple[bool, tuple[int, ...]], Concat] = field(default_factory=dict)
    _plans: dict[tuple[str | Group | None, tuple[int, ...]], SeriesFeatures] = field(default_factory=dict)
    _known: dict[str | Group | None, np.ndarray] = field(default_factory=dict)

    def losses(self, group: str | None = None) -> np.ndarray:
        """Each example's left-out loss with global pooling."""
        losses, self.symmetry_scores[group or "none"] = probe_scored(self.gram(group), self.task)
        return losses

    def gram(self, group: str | None) -> np.ndarray:
        """The `unit_gram` that `losses` judges."""
        return _gram(self._features(group).swapaxes(1, 2), 1)

    def symmetry(self, candidates: Sequence[str], *, score_all: bool) -> str | None:
        """A first factor is taken if the examples look the same under it and it does no harm; more must help.

        With `score_all`, those that are ruled out by their looks get a score too, for people to see: it is as far
        from the plain score as it was in the heat.
        """
        if len(np.unique(self.task.units)) < _LEAST_UNITS:
            return None
        heat = self._heat()
        finalists = heat._plausible(candidates)
        plausible = finalists if heat is self else self._plausible(finalists)
        losses = self._losses_of([None, *plausible])
        if score_all and (dropped := [factor for factor in candidates if factor not in plausible]):
            heat._losses_of([None, *dropped])
            shift = self.symmetry_scores["none"] - heat.symmetry_scores["none"]
            self.symmetry_scores |= {factor: min(heat.symmetry_scores[factor] + shift, 1.0) for factor in dropped}
        names = ["none", *(candidates if score_all else plausible)]
        self.symmetry_scores = {name: self.symmetry_scores[name] for name in names}  # threads add them in any order
        chosen: str | None = None
        for factor in sorted(plausible, key=lambda factor: (factor != "shifts", losses[factor].mean())):
            if gain(losses[None], losses[factor], _NO_HARM) < 0:
                continue
            if chosen is None:
                chosen = factor
                continue
            joined = "+".join(name for name in FACTORS if name in (*factors(chosen), factor))
            losses[joined] = self.losses(joined)
            chosen = joined if gain(losses[chosen], losses[joined], _SECOND_FACTOR) > 0 else chosen
        return chosen

    def mix(self, group: str | Group | None) -> FeatureMix:
        """The usual mix, unless another is clearly better. Regression always gets ramps, which follow amplitudes."""
        usual = FeatureMix(ramps=isinstance(self.task, Regression))
        mixes = [usual, replace(usual, ramps=True), *(replace(usual, views=views) for views in _LEANING_VIEWS)]
        if "shifts" not in factors(group):
            mixes += [replace(usual, cells=cells, local=_LOCAL_SHARE) for cells in (2, CELLS)]
        features = self._features(group)
        if self.shape[0] >= _LEAST_FOR_ENVELOPE:
            mixes.append(replace(usual, views=_ENVELOPE_VIEWS))
            envelope = self._compute(group, self.items, views=(VIEWS.index("envelope"),))
            features = np.concatenate([features, envelope], axis=1)
        mixes = list(dict.fromkeys(mixes))

        def part_gram(part: _Part) -> np.ndarray:
            return _gram(features[:, part.view, :, part.activation], part.cells)

        needed = list({part for mix in mixes for part in _parts(mix)})
        grams = dict(zip(needed, map_tiles(part_gram, needed)))

        def losses(mix: FeatureMix) -> np.ndarray:
            gram = np.sum([share * grams[part] for part, share in _parts(mix).items()], axis=0)
            return probe_scored(gram, self.task)[0]

        each = list(map_tiles(losses, mixes))
        return mixes[int(np.argmax([gain(each[0], other, _OTHER_MIX) for other in each]))]

    def _heat(self) -> "SeriesSearch":
        """The same probes on a few of the series, or this search itself if it has few."""
        if len(self.task) < 2 * _HEAT_ROWS:
            return self
        rows = shuffle_rows(len(self.task), generator(self.seed), most=_HEAT_ROWS)
        task = replace(self.task[rows], trials=None)
        if len(np.unique(task.units)) < _LEAST_UNITS:
            return self
        items = self.items[rows] if isinstance(self.items, np.ndarray) else [self.items[row] for row in rows]
        plain = self._features(None)[rows]  # which also draws the templates that both share
        return replace(self, items=items, task=task, symmetry_scores={}, _known={None: plain})

    def _plausible(self, candidates: Sequence[str]) -> list[str]:
        return [factor for factor in candidates if self._asymmetry(factor) <= _ASYMMETRIC]

    def _losses_of(self, groups: Sequence[str | None]) -> dict[str | None, np.ndarray]:
        for group in groups:  # each on all threads
            self._features(group)
        return dict(zip(groups, map_tiles(self.losses, groups)))

    def _asymmetry(self, factor: str) -> float:
        """How plainly, in deviations, the transformed examples differ from the examples with the same targets.

        Were they alike, each example's change under a mirror, or a shift by half its length, would be as likely as
        its opposite, and so the products of two examples' changes would sum to zero but for chance.
        """
        plain = self._features(None)
        if factor == "shifts":
            other = self._compute(None, _each(lambda series: np.roll(series, series.shape[-2] // 2, -2), self.items))
        else:
            other = self._features(factor)
        changes = (plain - other).reshape(len(plain), -1)
        changes /= Scaler.fit(plain.reshape(len(plain), -1)).scale
        products = (changes @ changes.T).astype(np.float64)
        worst = 0.0
        for alike in (1, self.task.targets @ self.task.targets.T):  # over all pairs, and over those with like targets
            pairs = products * alike
            if self.task.groups is not None:
                members = np.eye(self.task.units.max() + 1)[self.task.units]
                pairs = members.T @ pairs @ members
            np.fill_diagonal(pairs, 0)
            worst = max(worst, pairs.sum() / np.sqrt(2 * np.sum(pairs**2) + 1e-300))
        return worst

    def _features(self, group: str | Group | None) -> np.ndarray:
        if group not in self._known:
            if group in _MIRRORS:  # the other half of the mean over the group is known
                mirrored = self._compute(None, _each(_MIRRORS[group], self.items))
                self._known[group] = (self._features(None) + mirrored) / 2
            else:
                self._known[group] = self._compute(group, self.items)
        return self._known[group]

    def _compute(self, group: str | Group | None, items: Batch, views: tuple[int, ...] = (0, 1)) -> np.ndarray:
        """(n, views, cells, 2, width): steps and ramps, averaged over the group."""
        cyclic = "shifts" in factors(group)
        cells = 1 if cyclic else CELLS
        if (cyclic, views) not in self._layers:
            stride = ceil(len(self.items) * max(1 / _DESIGN_ITEMS, self.shape[0] / _DESIGN_SAMPLES))
            designer = Designer(self.items[::stride], self.shape, generator(self.seed))
            blocks = [designer.block(view, cyclic, cells, self.width, [Step(), Relu()]) for view in views]
            self._layers[cyclic, views] = Concat(*blocks)
        if (group, views) not in self._plans:
            self._plans[group, views] = SeriesFeatures(Network([self._layers[cyclic, views]], group=group), self.shape)
        return self._plans[group, views].map(items).reshape(len(items), len(views), cells, 2, -1)


def _each(move: _Move, items: Batch) -> Batch:
    return move(items) if isinstance(items, np.ndarray) else [move(item) for item in items]


def _gram(features: np.ndarray, cells: int) -> np.ndarray:
    """Of features (n, stretches, ...) whose stretches are merged into `cells`."""
    merged = features.reshape(len(features), cells, features.shape[1] // cells, -1).mean(axis=2)
    return unit_gram(ROOT(merged.reshape(len(features), -1)))


def _parts(mix: FeatureMix) -> dict[_Part, float]:
    """The share of each part of a probe's features. Steps stand in for wins."""
    pooled = {mix.cells: mix.local, 1: 1 - mix.local}
    activations = _WITH_RAMPS if mix.ramps else (1.0,)
    return {
        _Part(view, activation, cells): view_share * activation_share * cells_share
        for view, view_share in enumerate(mix.views)
        for activation, activation_share in enumerate(activations)
        for cells, cells_share in pooled.items()
    }
