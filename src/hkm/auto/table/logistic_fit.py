"""Fit a table's logistic head by cross-fitting.

Much is learned from the labels before the head itself: a norm, and a prior variance for each column's effect. Left-out
scores under those would be flattered. So each member learns them without one fold of the rows, is then fitted to all
rows, and gives left-out scores for that fold alone. The scores of all folds together choose the amplitudes of the
kernel's two parts, and the model is the mean of the members.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from hkm.auto.table.additive import AdditiveBasis
from hkm.auto.table.importances import Judge
from hkm.auto.table.logistic_head import Design, LogisticHead, Member
from hkm.auto.table.norm import TableNorm
from hkm.machines.logistic import LogisticMachine
from hkm.machines.task import LeftOut, Task
from hkm.runtime.progress import stage
from hkm.runtime.resources import current
from hkm.runtime.sampling import generator, shuffle_rows
from hkm.runtime.tiles import map_tiles

START_VARIANCE = 0.03  # a faint effect of each feature, from which the evidence climbs in a few rounds
EVIDENCE_ROUNDS = 6  # more changed no log-loss by a thousandth
POOLING = 0.5  # coefficients' worth of pull towards the kind's variance, so that no weak column is switched off
_VARIANCE_RANGE = (1e-4, 1e2)  # from no effect to one that decides alone
# The loss is flat near its best, so coarse steps lose little. Past the top amplitude the solves are slow, and
# the ridge head that joins such clean classes does as well.
AMPLITUDE_START, AMPLITUDE_STEP, _AMPLITUDE_RANGE = 2.0, 4.0, (0.03, 32.0)
SCALE_STEP, _SCALE_RANGE = 4.0, (0.05, 20.0)
GAIN = 2e-3  # the share of the loss that a step must save for another to be tried
CENTER_FLOOR = 0.1  # of the mean doubt is given to every row, since the additive model can be sure and wrong
_MOST_ROWS = 40_000  # for two classes; a few hundred centres learn little from more


@dataclass(frozen=True)
class Sizes:
    """How many `centers` and `rows` a member has, and how many features its basis may have."""

    centers: int
    rows: int
    basis: int


def sizes_for(task: Task, centers: int, members: int) -> Sizes:
    """As much as is worth its time, or as the memory budget allows."""
    memory = current().memory / members
    widest = int(np.sqrt(memory / 100))  # a member holds up to about ten float32 matrices of this side
    centers, basis = min(centers, widest // 2), min(1000, widest // 2)
    outputs = task.targets.shape[1]
    rows = min(_MOST_ROWS / np.sqrt(max(outputs - 1, 1)), memory / 2 / (4 * (centers + basis) + 64 * outputs))
    return Sizes(centers=centers, rows=int(rows), basis=basis)


class FoldFit:
    """The member that judges the rows `fold`. Its `norm` must not have seen their labels."""

    def __init__(
        self,
        basis: AdditiveBasis,
        norm: TableNorm,
        X: np.ndarray,
        task: Task,
        fold: np.ndarray,
        sizes: Sizes,
        seed: int,
    ) -> None:
        random = generator(seed)
        self.judged = np.sort(shuffle_rows(fold, random, most=sizes.rows // 2))
        others = shuffle_rows(np.setdiff1d(np.arange(len(X)), fold), random, most=sizes.rows - len(self.judged))
        rows = np.concatenate([self.judged, others])
        self.own = np.arange(len(self.judged))  # where the judged rows are among `rows`

        features = np.column_stack([np.ones(len(rows), np.float32), basis(X[rows])])
        features[:, 1:] -= features[:, 1:].mean(axis=0)
        additive = LogisticMachine(features[len(self.own) :], task[others])
        self.variances = _evidence_variances(additive, basis)

        # Centres go where the additive model is unsure, since the other rows hardly bear on the solution.
        means = additive.likelihood.means(features @ additive.coef)
        doubts = np.maximum(additive.likelihood.curvatures(means, additive.contrasts).sum(axis=1), 1e-12)
        doubts += CENTER_FLOOR * doubts.mean()
        chosen = random.choice(rows, min(sizes.centers, len(rows)), replace=False, p=doubts / doubts.sum())
        start = additive.coef
        del features, additive
        self.design = Design(basis, norm, norm(X[chosen]), X[rows])
        self.task = task[rows]
        self.machine = LogisticMachine(self.design.features[len(self.own) :], task[others], start)
        self.coefs: dict[tuple[float, float], np.ndarray] = {}

    def held_out_scores(self, amplitude: float, scale: float) -> np.ndarray:
        """Those of a fit without the fold, for the norm's `amplitude` and a `scale` of the additive variances."""
        self.machine.fit(self.design.prior(scale * self.variances, amplitude))
        self.coefs[amplitude, scale] = coef = self.machine.coef
        return (self.design.features[: len(self.own)] @ coef.astype(np.float32)).astype(np.float64)

    def finish(self, amplitude: float, scale: float) -> tuple[Member, np.ndarray, Judge]:
        """Let the fold join. Returns the member, the fold's left-out scores, and the member as it was without them."""
        design, variances, start = self.design, scale * self.variances, self.coefs[amplitude, scale]
        without = design.member(start, variances, amplitude)
        machine = LogisticMachine(design.features, self.task, start)
        machine.fit(design.prior(variances, amplitude))
        machine.linearise()
        scores = machine.left_out_scores(self.own)
        basis = design.basis
        judge = Judge(lambda X: without.scores(X, basis(X)), self.judged)
        return design.member(machine.coef, variances, amplitude), scores, judge


def _evidence_variances(machine: LogisticMachine, basis: AdditiveBasis) -> np.ndarray:
    """Each feature's prior variance, by MacKay's updates. A block's is drawn towards that of its kind."""
    variances = np.full(len(basis), START_VARIANCE)
    for turn in range(EVIDENCE_ROUNDS):
        machine.fit(variances)
        if turn % 2 == 0:  # the curvatures change slowly, and are the expensive part
            machine.linearise()
        squares, determined = (np.bincount(basis.blocks, sums) for sums in machine.evidence_sums())
        of_kind = np.bincount(basis.kinds, squares) / np.maximum(np.bincount(basis.kinds, determined), 1e-9)
        of_block = (squares + POOLING * of_kind[basis.kinds]) / (determined + POOLING)
        variances = np.clip(of_block, *_VARIANCE_RANGE)[basis.blocks]
    return variances


def best_head(fits: list[FoldFit], task: Task) -> tuple[LogisticHead, LeftOut, list[Judge]]:
    """The head whose amplitudes predict the folds best, its left-out scores, and its members without their folds."""
    rows = np.concatenate([fit.judged for fit in fits])
    judged, likelihood = task[rows], fits[0].machine.likelihood

    @cache
    def loss(amplitude: float, scale: float) -> float:
        scores = np.vstack(list(map_tiles(lambda fit: fit.held_out_scores(amplitude, scale), fits)))
        judged.losses(scores)  # tells the trials; but it refits the temperature, which would hide a wrong scale
        return float(np.average(likelihood.losses(scores, judged.targets), weights=judged.weights))

    with stage("Fitting the head", 3) as advance:
        amplitude = _descend(lambda amplitude: loss(amplitude, 1.0), AMPLITUDE_START, AMPLITUDE_STEP, _AMPLITUDE_RANGE)
        advance(1)
        scale = 1.0
        if amplitude < _AMPLITUDE_RANGE[1]:  # or else the additive part hardly counts
            scale = _descend(lambda scale: loss(amplitude, scale), scale, SCALE_STEP, _SCALE_RANGE)
        advance(1)
        members, parts, judges = zip(*map_tiles(lambda fit: fit.finish(amplitude, scale), fits))
        advance(1)
    order = np.argsort(rows)
    return LogisticHead(fits[0].design.basis, members), LeftOut(rows[order], np.vstack(parts)[order]), list(judges)


def _descend(loss: Callable[[float], float], start: float, step: float, bounds: tuple[float, float]) -> float:
    """From `start`, go down or else up by factors of `step` while the loss falls, and stop once it hardly does."""
    best = start
    loss(start)
    for factor in (1 / step, step):
        while bounds[0] <= best * factor <= bounds[1] and (ratio := loss(best * factor) / loss(best)) < 1:
            best *= factor
            if ratio > 1 - GAIN:
                break
        if best != start:
            break
    return best
