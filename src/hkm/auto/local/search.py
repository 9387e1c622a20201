"""Whether a local reading is worth fitting, and how fine it can be, by a trial on a few examples."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from hkm.auto.image.recipe import MOST_SIDE
from hkm.auto.local.banks import BANKS, pieces_of
from hkm.auto.local.feature_maps import FeatureMaps
from hkm.auto.local.joining import guessing_loss, join
from hkm.auto.local.layouts import Layout, image_layout, own_side, series_layout
from hkm.auto.local.learning import deal_folds
from hkm.auto.local.reading import fit_reading, item_reader, varied_rows
from hkm.auto.recipe import Settings
from hkm.machines.classification import Classification
from hkm.machines.task import Task
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator
from hkm.runtime.tiles import map_tiles


class Effort(NamedTuple):
    """Work is counted as by `Layout.work`."""

    work: float  # for all the examples together, as far as `_LEAST_SIDE` allows
    most_side: int
    trial_work: float  # times the root of the number of examples, as the global reading's time grows
    steps: int  # of learning


EFFORTS = {
    "low": Effort(work=8e6, most_side=256, trial_work=0, steps=15),
    "medium": Effort(work=2.6e7, most_side=512, trial_work=1.3e5, steps=25),
    "high": Effort(work=1.3e8, most_side=1280, trial_work=6e5, steps=40),
}

# Shares of the loss of guessing that the global reading leaves.
_SOLVED = 0.1  # below this there is too little to gain
_POOR = 0.55  # above this it has missed what matters, and a larger trial is in order
_POOR_GROWTH = 2  # of that trial's work

_LEAST_EXAMPLES = 20
_MOST_OUTPUTS = 20  # each has templates of its own, and a trial needs examples of each
_SMALL_SIDE, _SHORT_LENGTH = 48, 400  # of inputs in which nothing is small enough to be drowned
_LEAST_SIDE = 96  # the global reading's own is 64
_FINER, _LONG_LENGTH = 2, 2000  # times the global reading's pixels, and samples, for a trial beside a fair global one
_LEAST_TRIAL_ROWS, _TRIAL_ROWS, _MOST_TRIAL_ROWS = 48, 64, 160  # with fewer, the spread of the loss hides any gain
_TRIAL_STEPS = 12  # half the usual number, which shows whether there is anything to learn
_PROMISING = 0.03  # the share of the loss that a trial must save; or else
_NEAR = 0.7  # the share of the global reading's gain over guessing that it must reach by itself,
_PEAKED = 0.85  # with at most this share of the loss under mean pooling, which shows that the evidence is local
_DRAWN_FROM = 48  # examples, or fewer if they have more work than `_DRAWN_WORK`
_DRAWN_WORK = 3e6


@dataclass(frozen=True)
class LocalSearch:
    """`whole` is the global reading of the inputs `X`, which are `images` or series, for the `task`."""

    whole: Any
    X: Any
    task: Task
    settings: Settings
    images: bool

    def promising(self, group: str | None) -> dict[str, FeatureMaps]:
        """The feature maps on which templates should be learned from all examples; often none."""
        settings, effort, count = self.settings, EFFORTS[self.settings.effort], np.count_nonzero(self.task.row_weights)
        if self.asked:
            layout = self._layout(effort.work / count, group)
            return self._drawn(layout, group, list(BANKS))
        small = own_side(self.X) < _SMALL_SIDE if self.images else self.whole.intake.shape[0] < _SHORT_LENGTH
        if small or count < _LEAST_EXAMPLES or self.task.targets.shape[1] > _MOST_OUTPUTS or settings.network:
            return {}
        if self._share_left < _SOLVED and not self.for_maps:
            return {}
        allowed = effort.trial_work * sqrt(count)
        if self._share_left > _POOR:
            layout, names = self._layout(effort.work / count, group), list(BANKS)
            rows = np.clip(_POOR_GROWTH * allowed // layout.work, _LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS)
            rows = min(rows, max(_LEAST_EXAMPLES, effort.work // layout.work))
        else:  # a speck would not show at all in a shrunk image, but a click does in the global reading of a series
            layout = self._layout(min(effort.work / count, allowed / _TRIAL_ROWS), group)
            names = ["textures" if self.images else "spots"]
            rows = min(allowed // layout.work, _MOST_TRIAL_ROWS)
            finer = (
                prod(layout.shape) > _FINER * prod(self.whole.intake.shape)
                if self.images
                else layout.shape[0] >= _LONG_LENGTH
            )
            if not (finer or (self.images and self.for_maps)) or rows < min(int(count), _LEAST_TRIAL_ROWS):
                return {}
        return self._drawn(layout, group, self._passed(layout, names, int(rows)))

    @property
    def asked(self) -> bool:
        """Whether the user has called for a local reading, by outlines or by more pixels than the global one takes."""
        resolution = self.settings.resolution
        finer = resolution is not None and resolution > MOST_SIDE
        return finer or self.settings.masks is not None

    @property
    def for_maps(self) -> bool:
        """Whether two classes are already told apart, so that only a map is to be gained."""
        two = isinstance(self.task, Classification) and self.task.targets.shape[1] == 2
        return two and self._share_left < _SOLVED

    def _layout(self, work: float, group: str | None) -> Layout:
        if not self.images:
            return series_layout(self.whole)
        affordable = sqrt(2 * work / (1 + self.whole.intake.shape[-1]))
        side = self.settings.resolution or np.clip(affordable, _LEAST_SIDE, EFFORTS[self.settings.effort].most_side)
        return image_layout(self.whole, self.X, side, group)

    @cached_property
    def _share_left(self) -> float:
        known = self.whole.left_out
        task = self.task[known.rows]
        folds = np.zeros(len(task), int)  # so few weights need no folds for so rough a figure
        return float(join(task, known.scores, [], folds).losses.mean() / max(guessing_loss(task, folds), 1e-12))

    def _passed(self, layout: Layout, names: list[str], count: int) -> list[str]:
        """Those of the banks `names` that show promise when templates are learned from only `count` examples."""
        known, seed = self.whole.left_out, self.settings.seed
        count = min(count, max(_LEAST_EXAMPLES, current().memory // (16 * prod(layout.shape))))
        places = varied_rows(self.task[known.rows], count, seed)
        rows, whole = known.rows[places], known.scores[places]
        task = replace(self.task[rows], trials=None)
        task = task if task.units.max() else replace(task, groups=None)
        folds, everyone = deal_folds(task, seed), np.arange(len(rows))
        items = list(map_tiles(item_reader(self.whole, self.X, layout.size), rows.tolist(), label="Reading in detail"))
        pieces = pieces_of([items[row] for row in varied_rows(task, _drawn_count(layout) // 2, seed)], layout)

        def loss(whole: np.ndarray, *local: np.ndarray) -> float:
            return float(join(task, whole, local, folds).losses.mean())

        usual, nothing, passed, beside = loss(whole), np.zeros_like(whole), [], list[np.ndarray]()
        guessing = loss(nothing)
        for name in names:
            maps = BANKS[name](pieces, layout, None, generator(seed))
            fit = fit_reading(name, maps, items.__getitem__, task, folds, everyone, None, _TRIAL_STEPS, seed)
            helps = not self.for_maps and loss(whole, *beside, fit.scores) < (1 - _PROMISING) * loss(whole, *beside)
            # The global reading has learned from many more examples, so one that comes near it may yet pass it.
            alone = loss(nothing, fit.scores)
            near = (
                not beside and guessing - alone > _NEAR * (guessing - usual) > 0 and len(fit.mean_scores) == len(rows)
            )
            if helps or (near and alone < _PEAKED * loss(nothing, fit.mean_scores)):
                passed.append(name)
                beside.append(fit.scores)
        return passed

    def _drawn(self, layout: Layout, group: str | None, names: list[str]) -> dict[str, FeatureMaps]:
        if not names:
            return {}
        rows = varied_rows(self.task, _drawn_count(layout), self.settings.seed)
        pieces = pieces_of(list(map_tiles(item_reader(self.whole, self.X, layout.size), rows.tolist())), layout)
        return {name: BANKS[name](pieces, layout, group, generator(self.settings.seed)) for name in names}


def _drawn_count(layout: Layout) -> int:
    return int(np.clip(_DRAWN_WORK // layout.work, 4, _DRAWN_FROM))
