"""Choosing among options by each example's left-out loss, with a heat on a few examples that drops the losers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from hkm.auto.head import probe_scored
from hkm.machines.task import Task
from hkm.runtime.tiles import map_tiles

Option = TypeVar("Option")

HEAT_ROWS = 250  # a sixteenth of the products of a thousand, with standard errors twice as large
_LEAST_FOR_HEAT = 400  # examples; with fewer, a heat would cost about what it saves

# Standard errors in the heat, by which an option may fall behind and still run the final.
_BEHIND_USUAL = 0.5  # one that is not usual must in the end be ahead by a margin
_BEHIND_LEADER = 1.5
_USUAL_BEHIND_LEADER = 3  # a usual one wins every tie, so it is dropped only when it has plainly lost


class Race(Generic[Option]):
    """A race on the examples of `task`, which are in random order.

    `grams(options, count)` gives those options' Gram matrices on the first `count` examples.
    """

    def __init__(self, task: Task, grams: Callable[[Sequence[Option], int], Sequence[np.ndarray]]) -> None:
        self.task, self.grams = task, grams
        self._heat_scores: dict[Option, float] = {}
        self._final_scores: dict[Option, float] = {}

    def winner(self, usual: Sequence[Option], others: Sequence[Option], margin: float, credit: float = 0) -> Option:
        """The option of least loss. One of the `others` must beat the `usual` ones by `margin` standard errors, and
        by the share `credit` of their loss."""
        if len(usual) + len(others) > 1 and len(self.task) >= _LEAST_FOR_HEAT:
            losses = self._run([*usual, *others], replace(self.task[:HEAT_ROWS], trials=None), self._heat_scores)
            leader, bar = (min((losses[option] for option in some), key=np.mean) for some in (losses, usual))
            usual = [option for option in usual if gain(leader, losses[option], -_USUAL_BEHIND_LEADER) >= 0]
            others = [
                option
                for option in others
                if gain(leader, losses[option], -_BEHIND_LEADER) >= 0 and gain(bar, losses[option], -_BEHIND_USUAL) > 0
            ]
        if len(finalists := [*usual, *others]) == 1:
            return finalists[0]
        losses = self._run(finalists, self.task, self._final_scores)
        if usual:
            bar = min((losses[option] for option in usual), key=np.mean)
            least = credit * bar.mean()
            others = [one for one in others if gain(bar, losses[one], margin) > 0 and gain(bar, losses[one], 0) > least]
        return min([*usual, *others], key=lambda option: losses[option].mean())

    def scores(self, winner: Option) -> dict[Option, float]:
        """Every option's left-out score. One that was dropped is as far from the winner as it was in the heat."""
        if not self._final_scores:
            self._run([winner], self.task, self._final_scores)
        shift = self._final_scores[winner] - self._heat_scores.get(winner, 0)
        return {option: min(score + shift, 1.0) for option, score in self._heat_scores.items()} | self._final_scores

    def _run(self, options: Sequence[Option], task: Task, scores: dict[Option, float]) -> dict[Option, np.ndarray]:
        losses, each = zip(*map_tiles(lambda gram: probe_scored(gram, task), self.grams(options, len(task))))
        scores.update(zip(options, each))
        return dict(zip(options, losses))


def gain(before: np.ndarray, after: np.ndarray, errors: float) -> float:
    """By how much the mean loss falls, less so many standard errors of that."""
    falls = before - after
    return float(falls.mean() - errors * falls.std() / np.sqrt(len(falls)))
