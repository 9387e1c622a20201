"""What the automatic estimators, the diagnostics and the report ask of a recipe and of the model that it fits.

A recipe is a function `(X, task, settings) -> Model`. It always gets its channels last, and regression targets with
mean 0 and deviation 1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hkm.auto.maps import EvidenceMap
from hkm.auto.previews import Preview
from hkm.auto.trust.duplicates import Copies, equal_rows
from hkm.auto.trust.evidence import Evidence
from hkm.data.masks import Masks
from hkm.layers import Group, Network
from hkm.machines.task import LeftOut, Task
from hkm.runtime.errors import InputError

if TYPE_CHECKING:
    from hkm.auto.trust.examples import Examples
    from hkm.auto.trust.training import Training

EFFORTS = ("low", "medium", "high")


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked. `like` is a model of the same kind, whose choices are to be reused."""

    symmetry: str | Group | None = "auto"
    effort: str = "medium"
    network: Network | None = None
    seed: int = 0
    like: Any = None
    backbone: str | None = None
    keep_examples: bool = True
    gain: str = "auto"
    resolution: int | None = None
    masks: Masks | None = None


class Model(ABC):
    """A fitted recipe: a stored, frozen dataclass that holds all its preprocessing.

    Every `X` is a batch as the user gave it, with its channels last. `choices` says what the recipe chose or left out,
    as short labelled lines for people to read.
    """

    choices: dict[str, str]
    network: Network | None

    searches: ClassVar[bool] = False  # whether it looks for things all over an input, and so has fine maps at no cost

    @property
    @abstractmethod
    def left_out(self) -> LeftOut:
        """Scores of training examples, each by a fit that did not see it."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of `features`."""

    @abstractmethod
    def features(self, X: Any) -> np.ndarray:
        """The representation (n, width) in which inputs are compared."""

    @abstractmethod
    def scores(self, X: Any) -> np.ndarray:
        """Estimates of the task's targets, (n, outputs), computed a tile at a time."""

    @abstractmethod
    def examples(self, training: Training) -> Examples | None:
        """The kept examples that carry weight; None if the model keeps none."""

    @abstractmethod
    def evidence(self, X: Any) -> Evidence:
        """How each input's scores divide among its parts."""

    @abstractmethod
    def previews(self, X: Any, rows: np.ndarray) -> list[Preview]:
        """Something for people to look at, for each input at `rows`."""

    def locate(self, X: Any) -> list[EvidenceMap]:
        """For each input, where the evidence for each output lies."""
        raise InputError("Only images and series have places to locate. For the columns of a table, use explain.")

    @property
    def background(self) -> int | None:
        """The class, if there is one, whose map only says that the other classes are absent."""
        return None

    @property
    def full_evidence(self) -> float:
        """A value of the maps that leaves little doubt; 0 if they have no scale of their own."""
        return 0.0

    def copies(self, X: Any, other: Any = None) -> Copies:
        """The inputs of `X` that copy an earlier one, and those of `other` that copy one of `X`."""
        return equal_rows(self.features(X), None if other is None else self.features(other))

    def left_out_groups(self, task: Task) -> np.ndarray | None:
        """The rows that were left out together: the groups of the training `task`, or larger ones."""
        return task.groups

    def extra_examples(self, X: Any, task: Task, seed: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Training rows and their features that `examples` will need, if the model itself does not hold them."""
        return None

    def without_examples(self, task: Task, seed: int) -> Self:
        """A model for the same training `task` that holds none of its examples."""
        raise InputError("This kind of model cannot do without its examples. Drop keep_examples=False (--no-examples).")

    @property
    def symmetry(self) -> str | Group | None:
        """The group under which the scores do not change."""
        return None if self.network is None else self.network.group

    @property
    def gain(self) -> str | None:
        """Whether the scores "ignore" or "keep" a factor on each channel; None if inputs have no channels."""
        return None

    @property
    def symmetry_trials(self) -> dict[str, float]:
        """The left-out score of each symmetry that was tried."""
        return {}

    @property
    def gives_logits(self) -> bool:
        """Whether the scores come from a logistic head, and so are on the scale of log-probabilities."""
        return False

    @property
    def backbone_name(self) -> str | None:
        return None

    @property
    def column_count(self) -> int | None:
        """If an input is a row of columns, how many training had. They are then the parts of its `evidence`."""
        return None

    @property
    def column_importances(self) -> np.ndarray | None:
        """Each column's share of what the columns add to left-out predictions."""
        return None

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return None


Recipe = Callable[[Any, Task, Settings], Model]
